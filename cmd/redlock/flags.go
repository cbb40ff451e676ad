package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/redlock/redlock"
)

// A duration is a flag in seconds, or with units.
type duration time.Duration

func (*duration) Type() string { return "D" }

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	text = strings.ToLower(strings.Join(strings.Fields(text), ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	} else if days, err := strconv.ParseFloat(strings.TrimSuffix(text, "d"), 64); err == nil {
		text = strconv.FormatFloat(24*days, 'f', -1, 64) + "h"
	}
	value, err := time.ParseDuration(text)
	if err != nil || value < 0 {
		return errors.New("want seconds such as 90 or 1.5, or a duration such as 500ms, 2h30m or 7d")
	}
	*d = duration(value)
	return nil
}

// A connection is the flags that say where the nodes are and how to use them.
type connection struct {
	nodes []string
	cfg   redlock.Config
}

// addTo gives the command the flags, each with its environment variable.
func (c *connection) addTo(cmd *cobra.Command) {
	c.cfg = redlock.Config{MaxTTL: redlock.DefaultTTL, NodeTimeout: redlock.DefaultNodeTimeout, Logger: slog.New(slog.DiscardHandler)}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	// There is no default: hosts that each fell back to their own node would all win.
	lists := flags.StringArray("nodes", nil, "the Redis servers: a `LIST` of host:port or URLs")
	flags.Var((*duration)(&c.cfg.MaxTTL), "max-ttl", "the longest TTL of any client of these nodes")
	flags.Var((*duration)(&c.cfg.NodeTimeout), "node-timeout", "how long one node may take to answer")
	flags.StringVar(&c.cfg.Prefix, "prefix", "", "`TEXT` to put before every key")
	flags.StringVar(&c.cfg.Label, "label", "", "`TEXT` to show as the holder, instead of host:pid")
	flags.BoolVar(&c.cfg.TrustNodes, "trust-nodes", false, "accept nodes that deny INFO; unsafe if they have replicas or save files")
	variable := func(f *pflag.Flag) string { return "REDLOCK_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_")) }
	flags.VisitAll(func(f *pflag.Flag) { f.Usage += " [$" + variable(f) + "]" })
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(flags)

	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		flags.VisitAll(func(f *pflag.Flag) {
			value := os.Getenv(variable(f))
			if f.Value.Type() == "bool" {
				value = strings.ToLower(strings.TrimSpace(value))
			}
			if f.Changed || value == "" {
				return
			}
			if bad := f.Value.Set(value); bad != nil && f.Value.Type() == "bool" {
				err = fmt.Errorf("%s: want true or false", variable(f))
			} else if bad != nil {
				err = fmt.Errorf("%s: %w", variable(f), bad)
			}
		})
		c.cfg.MaxTTL, c.cfg.NodeTimeout = cmp.Or(c.cfg.MaxTTL, redlock.DefaultTTL), cmp.Or(c.cfg.NodeTimeout, redlock.DefaultNodeTimeout)
		c.nodes = strings.FieldsFunc(strings.Join(*lists, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if err == nil && len(c.nodes) == 0 {
			err = errors.New("no nodes given; list the Redis servers in --nodes or REDLOCK_NODES, as in db1,db2,db3:6380")
		}
		if err == nil && len(args) > 0 && cmd.Parent().Name() != "nodes" && c.isStrayNode(os.Args[:len(os.Args)-len(args)], args[0]) {
			err = errors.New("the name looks like one more node; quote a list that has spaces, or put -- before a name like that")
		}
		return err
	}
}

// isStrayNode reports whether the name is really the rest of an unquoted list of
// nodes. Going on would take the wrong lock on too few of them.
func (c *connection) isStrayNode(before []string, name string) bool {
	n := len(before)
	if n < 2 || (before[n-2] != "--nodes" && !strings.HasPrefix(before[n-1], "--nodes=")) {
		return false
	}
	if strings.HasSuffix(name, ",") || strings.Contains(name, "://") || strings.Contains(name, "@") && strings.Contains(name, ":") {
		return true
	}
	lastHost, lastPort := hostAndPort(c.nodes[len(c.nodes)-1])
	host, port := hostAndPort(name)
	return net.ParseIP(host) != nil || strings.EqualFold(host, lastHost) || (port == lastPort && strings.Contains(name, ":"))
}

func hostAndPort(addr string) (host, port string) {
	if u, err := url.Parse(addr); err == nil && u.Host != "" {
		addr = u.Host
	}
	if host, port, err := net.SplitHostPort(addr); err == nil {
		return host, port
	}
	return strings.Trim(addr, "[]"), "6379"
}

// withClient calls f with a client that has not waited for any node.
func (c *connection) withClient(f func(*redlock.Client) error) error {
	client, err := redlock.Open(c.nodes, &c.cfg)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	return f(client)
}

// arguments checks the number of a command's arguments.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
