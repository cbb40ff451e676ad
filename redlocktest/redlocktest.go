// Package redlocktest runs lock nodes inside a test, so that it can show what
// its code does when a lock is taken, lost or out of reach. [Start] needs no Redis;
// [StartServers] and [Dial] use real servers, without their wait at first use.
//
// Nodes are numbered from 0. A method that takes nodes acts on all of them if
// none is given.
package redlocktest

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/testbed"
)

// A Cluster is a set of embedded nodes. Its methods are safe for concurrent use.
type Cluster struct {
	t     testing.TB
	nodes testbed.Nodes

	mu    sync.Mutex // guards links
	links map[*redlock.Client][]*testbed.Link
}

// Start returns n nodes that vote at once, and are stopped when the test ends.
func Start(t testing.TB, n int) *Cluster {
	t.Helper()
	if n < 1 {
		t.Fatalf("redlocktest: %d nodes asked for; start at least 1", n)
	}
	nodes := testbed.Embedded(n)
	t.Cleanup(nodes.Close)
	return &Cluster{t: t, nodes: nodes, links: map[*redlock.Client][]*testbed.Link{}}
}

// StartServers is like [Start], with real servers on loopback. It skips the test if
// redis-server is not on PATH. Locks without a Prefix can be taken at once.
func StartServers(t testing.TB, n int) *Cluster {
	t.Helper()
	c := &Cluster{t: t, nodes: testbed.ForTest(t, n), links: map[*redlock.Client][]*testbed.Link{}}
	_ = Dial(t, c.Addrs(), nil).Close()
	return c
}

// Dial returns a client of servers that the test has to itself, such as those of a CI
// job. If they are fresh or flushed, they vote at once. It is closed when the test ends.
func Dial(t testing.TB, addrs []string, cfg *redlock.Config) *redlock.Client {
	t.Helper()
	if cfg == nil {
		cfg = &redlock.Config{Logger: slog.New(slog.DiscardHandler)}
	}
	client, err := redlock.Open(addrs, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	if _, err := client.Inspect(t.Context(), ""); err != nil {
		if err := client.Init(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	return client
}

// Addrs returns the nodes' addresses, for code that calls [redlock.Dial] itself.
func (c *Cluster) Addrs() []string { return c.nodes.Addrs() }

// Client returns a new client, which is closed when the test ends. It logs to
// the test, and its MaxTTL is 600ms, so that a lock out of reach is lost within
// 400ms. The functions, if any, may change that Config.
func (c *Cluster) Client(adjust ...func(*redlock.Config)) *redlock.Client {
	c.t.Helper()
	cfg := &redlock.Config{
		MaxTTL:      600 * time.Millisecond,
		NodeTimeout: 200 * time.Millisecond,
		Logger:      slog.New(slog.NewTextHandler(c.t.Output(), nil)),
	}
	for _, f := range adjust {
		f(cfg)
	}
	// The set is founded, and waited for, under the addresses that every client shares.
	quiet := *cfg
	quiet.Logger, quiet.OnEvent = slog.New(slog.DiscardHandler), nil
	founder, err := redlock.Dial(context.Background(), c.Addrs(), &quiet)
	if err != nil {
		c.t.Fatal(err)
	}
	_ = founder.Close()
	var links []*testbed.Link
	var clients []*redis.Client
	for _, node := range c.nodes {
		link := testbed.NewLink(node)
		dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, _ := link.Dial(ctx, network, addr) // one to a dead node fails at its first use, which go-redis does not log
			return conn, nil
		}
		rdb := redis.NewClient(&redis.Options{Addr: node.Addr(), Dialer: dial, Protocol: 2, DisableIdentity: true, MaxRetries: -1})
		c.t.Cleanup(func() { link.Close(); _ = rdb.Close() })
		links, clients = append(links, link), append(clients, rdb)
	}
	client, err := redlock.New(clients, cfg)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() {
		c.Heal() // or Close would wait for releases that cannot arrive
		_ = client.Close()
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.links[client] = links
	return client
}

// Kill crashes nodes. They refuse connections until Restart.
func (c *Cluster) Kill(nodes ...int) {
	c.t.Helper()
	c.each(nodes, func(i int) { c.nodes[i].Kill() })
}

// Restart brings nodes back without their data. Like real ones, they are then recovered
// by a voting majority, or if there is none, do not vote for MaxTTL.
func (c *Cluster) Restart(nodes ...int) {
	c.t.Helper()
	c.each(nodes, func(i int) {
		if err := c.nodes[i].Restart(); err != nil {
			c.t.Error(err)
		}
	})
}

// Freeze stops nodes from answering, without closing their connections, until Heal.
func (c *Cluster) Freeze(nodes ...int) {
	c.t.Helper()
	c.each(nodes, func(i int) { c.nodes[i].Freeze() })
}

// Partition silently cuts one client, from [Cluster.Client], off from nodes until Heal.
func (c *Cluster) Partition(client *redlock.Client, nodes ...int) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	links := c.links[client]
	if links == nil {
		c.t.Error("redlocktest: Partition needs a client from this cluster's Client")
		return
	}
	c.each(nodes, func(i int) { links[i].Cut() })
}

// Heal ends every Freeze and Partition.
func (c *Cluster) Heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, node := range c.nodes {
		node.Thaw()
		for _, links := range c.links {
			links[i].Heal()
		}
	}
}

func (c *Cluster) each(nodes []int, do func(int)) {
	c.t.Helper()
	for i := 0; len(nodes) == 0 && i < len(c.nodes); i++ {
		do(i)
	}
	for _, i := range nodes {
		if i < 0 || i >= len(c.nodes) {
			c.t.Errorf("redlocktest: there is no node %d; they are numbered from 0 to %d", i, len(c.nodes)-1)
			continue
		}
		do(i)
	}
}
