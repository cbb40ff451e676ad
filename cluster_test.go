package redlock

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/testbed"
)

func TestClusterKeepsLocksThroughFailoversAndResharding(t *testing.T) {
	t.Parallel()
	needServer(t)
	nodes, err := testbed.Cluster(true)
	b := newBed(t, nodes, true)
	b.must(err)
	cfg := Config{MaxTTL: 30 * time.Second, Logger: quiet, Prefix: "p:"}
	c, err := Open(nodes.Addrs()[4:5], &cfg)
	b.must(err)
	defer func() { _ = c.Close() }()
	b.must(c.Init(b.ctx))
	b.exercise(c)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: nodes.Addrs()})
	defer func() { _ = rdb.Close() }()
	borrowed, err := NewCluster(rdb, &cfg)
	b.must(err)
	defer func() { _ = borrowed.Close() }()
	b.is(c.RemoveNode(b.ctx, "cluster{um}"), ErrConfig)
	_, err = b.direct(nodes.Addrs()[:1], Config{Prefix: "{a}"})
	b.says(err, "brace")
	b.is(err, ErrConfig)

	held := map[*Client]*Lock{}
	for i, client := range []*Client{c, borrowed} {
		held[client], err = client.Lock(b.ctx, fmt.Sprint("held", i), TTL(30*time.Second))
		b.must(err)
	}
	settled := func() {
		for client, l := range held {
			b.eventually("all three", func() bool {
				s, _ := client.Inspect(b.ctx, "")
				return !slices.ContainsFunc(s.Nodes, func(n NodeStatus) bool { return !n.Voting }) && l.Extend(b.ctx) == nil
			})
			_, err := c.TryLock(b.ctx, l.Name())
			b.is(err, ErrTaken)
		}
	}
	ctx, stop := context.WithCancel(b.ctx)
	var load sync.WaitGroup
	load.Go(func() {
		for ctx.Err() == nil {
			if err := c.Do(ctx, "busy", func(context.Context, int64) error { time.Sleep(time.Millisecond); return nil }); err != nil && ctx.Err() == nil {
				b.Error(err)
			}
		}
	})
	b.moveSlot(2727, 0, 1)
	settled()
	if s, _ := c.Inspect(b.ctx, ""); !strings.Contains(fmt.Sprint(s.Nodes[1].Warnings), "same server") {
		b.Errorf("%+v", s.Nodes)
	}
	b.moveSlot(2727, 1, 0)
	settled()
	nodes[0].Kill()
	settled()
	nodes[1].Freeze()
	settled()
	stop()
	load.Wait()
}

func (b *bed) moveSlot(slot, from, to int) {
	source, target := b.raw(from), b.raw(to)
	id := func(rdb *redis.Client) string { return rdb.ClusterMyID(b.ctx).Val() }
	b.must(target.Do(b.ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", id(source)).Err())
	b.must(source.Do(b.ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", id(target)).Err())
	host, port, _ := net.SplitHostPort(b.nodes[to].Addr())
	for keys := []string{""}; len(keys) > 0; time.Sleep(20 * time.Millisecond) {
		if keys = source.ClusterGetKeysInSlot(b.ctx, slot, 1).Val(); len(keys) > 0 {
			b.must(source.Migrate(b.ctx, host, port, keys[0], 0, 5*time.Second).Err())
		}
	}
	for _, i := range []int{to, from, 3 - to - from} {
		b.must(b.raw(i).Do(b.ctx, "CLUSTER", "SETSLOT", slot, "NODE", id(target)).Err())
	}
}
