package redlock

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/testbed"
)

func TestLocksOnACacheThatEvicts(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl", "allkeys-lru", "allkeys-lfu", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			b := realBed(t, 1, "--maxmemory", "6mb", "--maxmemory-policy", policy)
			c, rival, rdb := b.warm(), b.warm(), b.raw(0)
			var last *Lock
			for i := range 100 {
				l := c.take("x")
				b.must(rdb.Set(b.ctx, fmt.Sprint("page", i), strings.Repeat("x", 100_000), time.Hour).Err())
				second, err := rival.TryLock(b.ctx, "x")
				if (err == nil && time.Now().Before(l.Until())) || (last != nil && l.Token() <= last.Token()) {
					b.Fatal("a second holder, or a token that did not rise")
				} else if err == nil {
					_ = second.Unlock()
				}
				// Of the policies that may evict meta itself, only lru is sure to spare a busy key.
				if err := l.Unlock(); !strings.HasPrefix(policy, "allkeys") {
					b.must(err)
				}
				last = l
			}
			warned := strings.Contains(fmt.Sprint(c.status("").Nodes[0].Warnings), "may evict the ledger")
			if strings.Contains(rdb.Info(b.ctx, "stats").Val(), "evicted_keys:0") || warned != strings.HasPrefix(policy, "allkeys") {
				b.Fatalf("nothing was evicted, or the warning is wrong: %t", warned)
			}
		})
	}
}

func TestDeletedKeysAdmitNobody(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c, rival := b.warm(), b.warm()
		for name, opt := range map[string]Option{"writer": nil, "reader": Shared(), "reserved": MinHold(time.Hour)} {
			l := c.take(name, opt)
			b.eventually("every copy", func() bool { return b.copies(name) == 3 })
			for _, n := range b.nodes {
				b.must(n.Evict())
			}
			_, err := rival.TryLock(b.ctx, name)
			b.is(err, ErrTaken)
			if b.must(l.Extend(b.ctx)); b.copies(name) < 2 {
				b.Fatal("the key was not put back")
			}
		}
	})
}

func TestBackupIsNoLoss(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1, "--repl-backlog-ttl", "1")
	c, rdb := b.warm(longTTL), b.raw(0)
	if !strings.Contains(rdb.Info(b.ctx, "stats").Val(), "total_net_repl_input_bytes") {
		t.Skip("before Redis 7, a backup cannot be told from a failover and back")
	}
	l := c.take("x")
	id := func() string { return rdb.InfoMap(b.ctx, "replication").Item("Replication", "master_replid") }
	first := id()
	replica, err := b.nodes[0].Split() // it takes a snapshot as a backup does, and leaves
	b.must(err)
	replica.Close()
	second := id()
	b.must(l.Extend(b.ctx))
	b.eventually("the backlog to be freed", func() bool { return id() != second })
	if b.must(l.Extend(b.ctx)); first == second {
		b.Fatal("the replication id did not change")
	}
}

func TestFailoverAndBackIsALoss(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1, "--repl-backlog-ttl", "1")
	c, rdb := b.warm(longTTL), b.raw(0)
	stale, err := b.nodes[0].Split()
	b.must(err)
	defer stale.Close()
	b.admitAll() // on Redis 6.2, its first replica has put it out
	c.take("x")
	b.must(c.Close())
	b.replicate(rdb, stale)
	b.eventually("the old data", func() bool {
		return strings.Contains(rdb.Info(b.ctx, "replication").Val(), "master_link_status:up")
	})
	b.must(rdb.Do(b.ctx, "REPLICAOF", "NO", "ONE").Err())
	_, err = b.client(longTTL).TryLock(b.ctx, "x")
	b.is(err, ErrNoQuorum)
}

func TestCrashedHoldersAreSwept(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1)
	crashed, err := b.direct(b.nodes.Addrs(), Config{MaxTTL: 6 * time.Second})
	b.must(err)
	holders := sized(5000, 100_000)
	b.holdMany(crashed, holders)
	for range 50 {
		_, err := crashed.Lock(b.ctx, "read", Shared())
		b.must(err)
	}
	b.must(crashed.Close())
	c, rdb := b.warm(longTTL), b.raw(0)
	live := c.take("live")
	b.eventually("the sweep", func() bool {
		for range 100 { // the last few are swept only as the client works
			c.token("x")
		}
		return rdb.Eval(b.ctx, `local n = 0 for _, f in ipairs(redis.call('HKEYS', KEYS[1])) do if f:find('^[=+]') then n = n + 1 end end return n`, []string{metaKey}).Val() == int64(1)
	})
	size := rdb.MemoryUsage(b.ctx, metaKey, 0).Val()
	if b.Logf("%d bytes after %d holders", size, holders); size > 4<<20 || len(c.status(live.Name()).Holders) != 1 {
		b.Fatal("too much is left, or too little")
	}
}

func TestSuccessorOfAMasterWithAReplicaIsALoss(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1)
	c := b.warm()
	first, err := b.nodes[0].Split() // which gives the master a lasting replication id
	b.must(err)
	first.Close()
	c.token("y")
	replica, err := b.nodes[0].Split()
	b.must(errors.Join(err, b.nodes[0].Save()))
	defer replica.Close()
	c.take("x")
	b.must(errors.Join(c.Close(), b.nodes[0].Restore()))
	for _, successor := range []testbed.Node{replica, b.nodes[0]} {
		rival := b.client()
		rival.links[0].MoveTo(successor)
		_, err = rival.TryLock(b.ctx, "x")
		b.is(err, ErrNoQuorum)
	}
}
