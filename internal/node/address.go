package node

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/redis/go-redis/v9"
)

var (
	hostName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.-]*$`)
	wholeURL = regexp.MustCompile(`^\s*(?i:rediss?|valkeys?|unix)://`)
)

// SplitAddresses splits a list at commas and white space.
func SplitAddresses(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// An Address is where a node is, and how to log in.
type Address struct {
	*redis.Options
	Sentinel *Sentinels // if these are to be asked for the master
}

// String returns what to call the node in errors and reports.
func (a Address) String() string { return name(a.Options, 0) }

// ParseAddresses reads node addresses: host, host:port, the path of a socket,
// or a redis, rediss, valkey, valkeys or unix URL, which may name Sentinels. Blank entries are skipped.
// An error names the entry and never shows a password.
func ParseAddresses(addrs []string) ([]Address, error) {
	var all []Address
	for i, addr := range addrs {
		if addr = strings.TrimSpace(addr); addr == "" {
			continue
		}
		a, err := parseAddress(addr)
		if err != nil {
			return nil, fmt.Errorf("node %d%s: %w", i+1, excerpt(addrs, i), err)
		}
		all = append(all, a)
	}
	return all, nil
}

// excerpt quotes the part of a faulty entry that cannot be a password: nothing
// before an @, in this entry or a later one, and nothing after a ? or a colon.
func excerpt(addrs []string, i int) string {
	addr := strings.TrimSpace(addrs[i])
	for _, later := range addrs[i+1:] {
		if strings.Contains(later, "@") && !wholeURL.MatchString(later) {
			return "" // a comma or space may have split a password
		}
	}
	addr, query, _ := strings.Cut(addr, "?")
	if _, rest, ok := strings.CutLast(addr, "@"); ok {
		addr = rest
	} else if _, rest, ok := strings.Cut(addr, "://"); ok {
		addr = rest
	}
	if host, _, _ := strings.Cut(addr, ":"); host != "" && !strings.Contains(query, "@") {
		return fmt.Sprintf(" (%.60q)", host)
	}
	return ""
}

func parseAddress(addr string) (a Address, err error) {
	base, rest, _ := strings.Cut(addr, "?")
	query, err := url.ParseQuery(rest)
	if err != nil || !query.Has("master_name") {
		a.Options, err = parseServer(addr)
		return a, err
	}
	// As go-redis has it, what comes before the host is for the Sentinels, and the
	// user name and password in the query are for the master.
	take := func(key string) []string { defer query.Del(key); return append(query[key], "") }
	master, user, password, others := take("master_name")[0], take("username")[0], take("password")[0], take("addr")
	first, err := parseServer(base + "?" + query.Encode())
	if err != nil || master == "" || first.Network == "unix" {
		return a, cmp.Or(err, errors.New("want redis://host:26379?master_name=NAME"))
	}
	if host, port, _ := net.SplitHostPort(first.Addr); port == "6379" && !strings.Contains(base, ":6379") {
		first.Addr = net.JoinHostPort(host, "26379")
	}
	a = Address{at(first, "sentinel:"+master), &Sentinels{Master: master, Servers: []*redis.Options{first}}}
	a.Username, a.Password, a.TLSConfig, first.DB = user, password, first.TLSConfig, 0
	for _, other := range others[:len(others)-1] {
		if _, _, err := net.SplitHostPort(other); err != nil {
			other = net.JoinHostPort(other, "26379")
		}
		a.Sentinel.Servers = append(a.Sentinel.Servers, at(first, other))
	}
	return a, nil
}

func parseServer(addr string) (*redis.Options, error) {
	if ip, err := netip.ParseAddr(addr); err == nil {
		return &redis.Options{Network: "tcp", Addr: netip.AddrPortFrom(ip, 6379).String()}, nil
	}
	switch {
	case !strings.ContainsAny(addr, "@/?") && strings.ContainsAny(addr, ",; "):
		return nil, errors.New("it looks like several nodes; give each an entry of its own, which on a command line means commas")
	case strings.HasPrefix(addr, "/"):
		addr = "unix://" + addr
	case strings.Contains(addr, "://") || strings.HasPrefix(strings.ToLower(addr), "unix:/"):
	case strings.Contains(addr, "@"):
		// It may be the end of a password that was split at a comma or a space, whose
		// other pieces would then be shown as hosts.
		return nil, errors.New("write a password as redis://:password@host, with a comma or space in it percent-encoded")
	default:
		addr = "redis://" + addr
	}
	// The errors of both parsers quote their input, so they are never passed on.
	u, err := url.Parse(addr)
	if err != nil || u.Fragment != "" || strings.Contains(u.RawQuery, "@") || (u.Host != "" && strings.Contains(u.Path, "@")) {
		return nil, errors.New("want host:port or redis://user:password@host:port, with a numeric port and a percent-encoded password")
	}
	if _, ok := u.User.Password(); u.User != nil && !ok {
		return nil, errors.New("write a password as redis://:password@host or redis://user:password@host")
	}
	switch u.Scheme = strings.Replace(u.Scheme, "valkey", "redis", 1); u.Scheme {
	case "redis", "rediss":
		if err := checkHost(u); err != nil {
			return nil, err
		}
		u.Host = strings.ToLower(u.Host)
	case "unix":
		if u.Host != "" || u.Path == "" {
			return nil, errors.New("want the whole path of the socket, as in unix:///run/redis.sock")
		}
	default:
		return nil, errors.New("unknown scheme; use redis, rediss, valkey, valkeys or unix")
	}
	opt, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, errors.New("after the port may come only a database number, as in /2, and go-redis's options")
	}
	if opt.MinIdleConns != 0 {
		return nil, errors.New("min_idle_conns does not apply, as the client keeps its own few connections; leave it out")
	}
	if u.Scheme != "unix" && u.Port() == "" {
		opt.Addr = net.JoinHostPort(u.Hostname(), "6379")
		if opt.TLSConfig != nil {
			opt.TLSConfig.ServerName = u.Hostname()
		}
	}
	return opt, nil
}

func checkHost(u *url.URL) error {
	if _, err := netip.ParseAddr(u.Hostname()); err != nil && !hostName.MatchString(u.Hostname()) {
		return errors.New("the host is missing or malformed")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return errors.New("the port must be from 1 to 65535")
	}
	return nil
}

func name(opt *redis.Options, index int) string {
	name := opt.Addr
	if name == "FailoverClient" { // what go-redis calls every Sentinel client
		name = fmt.Sprintf("sentinel-%d", index+1)
	}
	if opt.DB != 0 {
		name += "/" + strconv.Itoa(opt.DB)
	}
	return name
}
