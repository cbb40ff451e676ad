package node

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock/internal/script"
)

// A Source is the way to one server.
type Source struct {
	Addr string // free of credentials
	Tag  string // the hash tag of its keys, on a cluster

	// One of these is set: own for connections of ours, borrow for a caller's client.
	own    func(ctx context.Context, timeout time.Duration) (*redis.Options, error)
	borrow func(ctx context.Context) (*redis.Client, error)
	reload func() // has a caller's client find the server again
}

// Borrow returns the source that uses the caller's client as it is.
func Borrow(rdb *redis.Client, index int) Source {
	return Source{Addr: name(rdb.Options(), index), borrow: func(context.Context) (*redis.Client, error) { return rdb, nil }}
}

// Own returns the source that connects to an address itself.
func Own(a Address) Source {
	s := Source{Addr: a.String(), own: func(context.Context, time.Duration) (*redis.Options, error) { return a.Options, nil }}
	if sentinels := a.Sentinel; sentinels != nil {
		s.own = func(ctx context.Context, timeout time.Duration) (*redis.Options, error) {
			master, err := askAny(ctx, sentinels.Servers, timeout, sentinels.master)
			return at(a.Options, master), err
		}
	}
	return s
}

// tags have slots near 1/6, 1/2 and 5/6 of the range, so that on three or more even
// shards no two share a server. They are part of the stored format.
var tags = [...]struct {
	text string
	slot int
}{{"um", 2727}, {"sm", 8193}, {"pm", 13650}}

// BorrowCluster returns the three nodes of a caller's cluster.
func BorrowCluster(cluster *redis.ClusterClient) (sources []Source) {
	for _, tag := range tags {
		key := "{" + tag.text + "}"
		sources = append(sources, Source{
			Addr: "cluster" + key, Tag: tag.text,
			borrow: func(ctx context.Context) (*redis.Client, error) { return cluster.MasterForKey(ctx, key) },
			reload: func() { cluster.ReloadState(context.Background()) },
		})
	}
	return sources
}

// OwnCluster returns the three nodes of the cluster that the addresses belong to.
func OwnCluster(seeds []Address) (sources []Source) {
	var known atomic.Pointer[[]*redis.Options] // the seeds, and the servers that were last heard of
	var given []*redis.Options
	for _, seed := range seeds {
		given = append(given, seed.Options)
	}
	known.Store(&given)
	for _, tag := range tags {
		find := func(ctx context.Context, rdb *redis.Client) (master string, err error) {
			slots, err := rdb.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 lacks its successor
			servers := slices.Clone(given)
			for _, slot := range slots {
				for i, server := range slot.Nodes {
					if strings.HasPrefix(server.Addr, ":") { // it does not know its own host
						host, _, _ := net.SplitHostPort(rdb.Options().Addr)
						server.Addr = host + server.Addr
					}
					if i == 0 && slot.Start <= tag.slot && tag.slot <= slot.End {
						master = server.Addr
					}
					if !slices.ContainsFunc(servers, func(o *redis.Options) bool { return o.Addr == server.Addr }) {
						servers = append(servers, at(given[0], server.Addr))
					}
				}
			}
			if err == nil && master == "" {
				return "", fmt.Errorf("no server of the cluster has slot %d", tag.slot)
			} else if err == nil {
				known.Store(&servers)
			}
			return master, err
		}
		own := func(ctx context.Context, timeout time.Duration) (*redis.Options, error) {
			master, err := askAny(ctx, *known.Load(), timeout, find)
			return at(given[0], master), err
		}
		sources = append(sources, Source{Addr: "cluster{" + tag.text + "}", Tag: tag.text, own: own})
	}
	return sources
}

// Sentinels know where one master is.
type Sentinels struct {
	Master  string
	Servers []*redis.Options
}

func (s *Sentinels) master(ctx context.Context, rdb *redis.Client) (string, error) {
	addr, err := rdb.Do(ctx, "sentinel", "get-master-addr-by-name", s.Master).StringSlice()
	if errors.Is(err, redis.Nil) || (err == nil && len(addr) != 2) {
		return "", &script.ConfigError{Reason: "its Sentinels know no master of that name"}
	} else if err != nil {
		return "", err
	}
	return net.JoinHostPort(addr[0], addr[1]), nil
}

// at returns the options for another address.
func at(opt *redis.Options, addr string) *redis.Options {
	moved := &redis.Options{Network: "tcp", Addr: addr, Username: opt.Username, Password: opt.Password, DB: opt.DB, DialTimeout: opt.DialTimeout}
	if moved.TLSConfig = opt.TLSConfig; opt.TLSConfig != nil {
		moved.TLSConfig = opt.TLSConfig.Clone()
		if host, _, _ := net.SplitHostPort(addr); net.ParseIP(host) == nil {
			moved.TLSConfig.ServerName = host
		}
	}
	return moved
}

// askAny puts a question to a few of the servers at once, and returns the first answer.
func askAny(ctx context.Context, servers []*redis.Options, timeout time.Duration, ask func(context.Context, *redis.Client) (string, error)) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answer atomic.Pointer[string]
	var g errgroup.Group
	g.SetLimit(3)
	for _, i := range rand.Perm(len(servers)) {
		g.Go(func() error {
			c, err := dial(ctx, servers[i], timeout)
			if err != nil {
				return err
			}
			defer c.close()
			text, err := ask(ctx, c.rdb)
			if err == nil && answer.CompareAndSwap(nil, &text) {
				cancel()
			}
			return err
		})
	}
	if err := g.Wait(); answer.Load() == nil {
		return "", err
	}
	return *answer.Load(), nil
}
