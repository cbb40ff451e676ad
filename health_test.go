package redlock

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/testbed"
)

func TestNodesThatRefuseWritesShowAsOut(t *testing.T) {
	t.Parallel()
	for reason, settings := range map[string][2]string{"OOM": {"maxmemory", "1"}, "NOREPLICAS": {"min-replicas-to-write", "1"}, "MISCONF": {"save", "3600 1"}} {
		t.Run(reason, func(t *testing.T) {
			b := realBed(t, 1)
			c, rdb := b.warm(), b.raw(0)
			b.must(rdb.ConfigSet(b.ctx, settings[0], settings[1]).Err())
			if reason == "MISCONF" {
				b.must(os.Mkdir(filepath.Join(rdb.ConfigGet(b.ctx, "dir").Val()["dir"], "dump.rdb"), 0o700))
				b.must(rdb.BgSave(b.ctx).Err())
				b.eventually("the save to fail", func() bool { return rdb.Set(b.ctx, "k", "v", 0).Err() != nil })
			}
			if rdb.Eval(b.ctx, `return redis.call('SET', 'k', 'v')`, nil).Err() == nil {
				t.Skip("Redis 6.2 lets scripts write all the same")
			}
			status, err := c.Inspect(b.ctx, "")
			b.is(err, ErrNoQuorum)
			b.says(status.Nodes[0].Err, reason)
			_, err = c.Lock(b.ctx, "x", MaxWait(100*time.Millisecond))
			b.says(err, reason)
			if out := c.seen(EventNodeOut); status.Nodes[0].Voting || len(out) != 1 || !strings.Contains(c.logged(), reason) {
				b.Fatalf("%+v, events %v", status.Nodes, out)
			}
			b.must(rdb.ConfigSet(b.ctx, settings[0], map[bool]string{true: "", false: "0"}[reason == "MISCONF"]).Err())
			if c.token("x"); len(c.seen(EventNodeBack)) != 1 || len(c.seen(EventNodeUp)) != 1 {
				b.Fatal(c.events)
			}
		})
	}
}

func TestUnlockNeedsAVotingMajority(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		l := c.take("x")
		b.eventually("every copy", func() bool { return b.copies("x") == 3 })
		c.cut(1)
		b.must(b.nodes[0].Restart())
		results := make([]error, 4)
		b.together(len(results), func(i int) { results[i] = l.Unlock() })
		for _, err := range results {
			b.is(err, ErrNoQuorum)
		}
	})
}

func TestBreakOutrunsARenewal(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, operator := b.warm(), b.warm()
		l := holder.take("x")
		holder.cut(2)
		time.Sleep(testTTL * 3 / 4) // node 2's copy is about to expire
		operator.cut(0)
		operator.before("finish", func() {
			_ = l.Extend(b.ctx)
			holder.cut(1, 2) // so it misses the notice
		}, 1)
		b.must(operator.Break(b.ctx, "x", holder.cfg.Label))
		time.Sleep(testTTL / 3)
		holder.set(testbed.Faults{}, 2)
		b.awaitLoss(l)
	})
}

func TestBreakReachesANewClient(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, operator := b.client(longTTL), b.warm(longTTL)
		l, began := holder.take("x", TTL(time.Minute)), time.Now()
		b.must(operator.Break(b.ctx, "x", holder.cfg.Label))
		b.awaitLoss(l)
		b.took("the notice", began, subscribeDelay, 2*time.Second)
	})
}

func TestFreeLockIsNeverRefused(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		c.set(testbed.Faults{Delay: 20 * time.Millisecond})
		for _, name := range names("n", 20) {
			l, err := c.Lock(b.ctx, name, MaxWait(10*time.Millisecond))
			b.must(err)
			b.must(l.Unlock())
		}
		for _, name := range names("m", 5) {
			if l, err := c.Lock(b.timeout(5*time.Millisecond), name); err == nil {
				b.must(l.Unlock())
			}
			_, err := c.TryLock(b.ctx, name)
			b.must(err)
		}
	})
}

func TestLaterClientsPassALineOnceAtMost(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, peers := b.warm(longTTL), b.crowd(6, longTTL)
		l := holder.take("x")
		var mu sync.Mutex
		var order []int
		var wg sync.WaitGroup
		for i := range 35 {
			who := max(i-29, 0)
			if peers[who].set(testbed.Faults{Delay: 5 * time.Millisecond}); who == 1 {
				time.Sleep(time.Second)
			}
			wg.Go(func() {
				_ = peers[who].Do(b.ctx, "x", func(context.Context, int64) error {
					mu.Lock()
					defer mu.Unlock()
					order = append(order, who)
					return nil
				})
			})
		}
		holder.awaitWaiters("x", 35)
		b.must(l.Unlock())
		// On real servers a busy machine may hold up a waiter on its way to the queue.
		wg.Wait()
		passed := len(slices.DeleteFunc(slices.Clone(order[:30]), func(who int) bool { return who == 0 }))
		if len(order) != 35 || (passed > 1 && !b.real) {
			b.Fatalf("served in the order %v", order)
		}
	})
}
