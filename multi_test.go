package redlock

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/testbed"
)

func TestLockAllDoesNotDeadlock(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		var inside atomic.Int32 // every call wants a
		var last atomic.Int64
		var wg sync.WaitGroup
		for _, set := range [][]string{{"a", "b"}, {"b", "a"}, {"a", "a"}, {"c", "b", "a"}} {
			c := b.warm()
			for range 2 {
				wg.Go(func() {
					for range 8 {
						l, err := c.LockAll(b.ctx, set, MaxWait(15*time.Second))
						if err != nil {
							b.Error(err)
							return
						}
						if inside.Add(1) != 1 || last.Swap(l.Token()) >= l.Token() {
							b.Error("two holders, or a token that did not rise")
						}
						time.Sleep(time.Millisecond)
						inside.Add(-1)
						if err := l.Unlock(); err != nil {
							b.Error(err)
						}
					}
				})
			}
		}
		wg.Wait()
	})
}

func TestLockAllIsAllOrNone(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, c := b.warm(), b.warm()
		l := holder.take("b")
		for _, wait := range []time.Duration{0, 200 * time.Millisecond} {
			_, err := c.LockAll(b.ctx, []string{"a", "b", "c"}, MaxWait(wait))
			b.is(err, ErrTaken)
			b.awaitGone("a")
			b.awaitGone("c")
		}
		call := b.begin(func() (*Lock, error) { return c.LockAll(b.ctx, []string{"c", "b", "a"}) })
		holder.awaitWaiters("b", 1)
		time.Sleep(testTTL + 100*time.Millisecond)
		_, err := holder.TryLock(b.ctx, "a") // renewed during the wait
		b.is(err, ErrTaken)
		holder.token("c") // not held out of order
		b.must(l.Unlock())
		all := call.granted()
		c.cut()
		b.awaitLoss(all)
	})
}

func TestLockAllNamesTheHolderAfterOneRefusal(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, c := b.warm(longTTL), b.warm(longTTL)
		holder.take("b")
		c.set(testbed.Faults{Delay: 100 * time.Millisecond}) // its time is up after the first attempt
		_, err := c.LockAll(b.ctx, []string{"a", "b"}, MaxWait(50*time.Millisecond))
		b.is(err, ErrTaken)
		b.says(err, holder.cfg.Label)
	})
}

func TestLockAllRaisesEveryName(t *testing.T) {
	t.Parallel()
	for _, high := range []string{"a", "b"} {
		everywhere(t, 1, func(b *bed) {
			c := b.warm()
			before := c.leap(high, 0)
			b.must(b.raw(0).HSet(b.ctx, metaKey, "floor", 0).Err()) // only that name's mark is high now
			blocker := c.take("b")
			call := b.begin(func() (*Lock, error) { return c.LockAll(b.ctx, []string{"a", "b"}) })
			c.awaitWaiters("b", 1)
			b.must(blocker.Unlock())
			l := call.granted()
			b.must(l.Unlock())
			if a, z := c.token("a"), c.token("b"); l.Token() <= before || a <= l.Token() || z <= l.Token() {
				b.Fatalf("%d, then %d for both, then %d and %d", before, l.Token(), a, z)
			}
		})
	}
}

func TestLockAllOfTheMostNames(t *testing.T) {
	t.Parallel()
	b := realBed(t, 3)
	c, all := b.warm(longTTL), names("n", maxNames)
	l, err := c.LockAll(b.ctx, all)
	b.must(err)
	_, err = c.LockAny(b.ctx, all, MaxWait(0))
	b.is(err, ErrTaken)
	b.must(errors.Join(l.Extend(b.ctx), l.Unlock()))
}

func TestLockAnyFillsTheGapOnASlowNode(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c, rdb, slots := b.warm(longTTL), b.raw(0), names("slot", 2)
		for _, name := range slots {
			b.must(rdb.Set(b.ctx, name, "a rival's attempt", 500*time.Millisecond).Err())
		}
		c.set(testbed.Faults{Delay: 20 * time.Millisecond}, 0)
		l, err := c.LockAny(b.ctx, slots, TTL(time.Minute))
		b.must(err)
		b.within(10*time.Second, "the copy, before the first renewal", func() bool { return rdb.HExists(b.ctx, metaKey, "="+l.Name()).Val() })
	})
}

func TestLockAnyIsASemaphore(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		slots, p := names("slot", 12), b.crowd(3, longTTL)
		var held []*Lock
		var order []string
		for i := range slots {
			l, err := p[i%3].LockAny(b.ctx, slots, MaxWait(0))
			b.must(err)
			held, order = append(held, l), append(order, l.Name())
		}
		if sorted := slices.Sorted(slices.Values(order)); slices.Equal(order, sorted) || len(slices.Compact(sorted)) != len(slots) {
			b.Fatalf("took %v", order)
		}
		_, err := p[0].LockAny(b.ctx, slots, MaxWait(0))
		b.is(err, ErrTaken)

		var calls []*pending
		for i, c := range p {
			time.Sleep(20 * time.Millisecond)
			calls = append(calls, b.begin(func() (*Lock, error) { return c.LockAny(b.ctx, slots) }))
			p[0].awaitWaiters(slots[0], i+1)
		}
		nodes := []*redis.Client{b.raw(0), b.raw(1), b.raw(2)}
		lacksASlot := func(rdb *redis.Client) bool { return rdb.Exists(b.ctx, slots...).Val() < int64(len(slots)) }
		began := time.Now()
		for i, call := range calls {
			// A node that a grant has not reached yet counts one free name too many.
			b.eventually("every copy", func() bool { return !b.real || !slices.ContainsFunc(nodes, lacksASlot) })
			b.must(held[i].Unlock())
			if got := call.granted().Name(); got != held[i].Name() {
				b.Fatalf("took %s, want %s", got, held[i].Name())
			}
		}
		b.took("three hand-offs", began, 0, 2*time.Second)
		b.within(time.Second, "the places to go", func() bool { return p[0].status(held[5].Name()).Waiters == 0 })
	})
}

func TestOneNodeCannotCallAWaiterOutOfTurn(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		slots, p := names("slot", 2), b.crowd(3, longTTL)
		l, _ := p[0].take(slots[0]), p[0].take(slots[1])
		var calls []*pending
		for _, c := range p[1:] {
			b.eventually("the subscription", c.listen)
			calls = append(calls, b.begin(func() (*Lock, error) { return c.LockAny(b.ctx, slots) }))
			time.Sleep(20 * time.Millisecond)
		}
		p[1].set(testbed.Faults{Delay: 100 * time.Millisecond})
		b.must(l.Unlock())
		rdb := b.raw(0)
		second := rdb.ZRange(b.ctx, rdb.Keys(b.ctx, "__redlock:group:*").Val()[0], 1, 1).Val()[0][17:43]
		b.must(rdb.Publish(b.ctx, "__redlock:client:"+second[:16], "wake "+second+" "+slots[0]).Err())
		if time.Sleep(time.Second); !calls[0].isDone() || calls[1].isDone() {
			b.Fatal("the second waiter passed the first")
		}
	})
}

func TestLeavingAQueueSparesItsHolder(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, c, slots := b.warm(longTTL), b.warm(longTTL), names("slot", 3)
		_, err := holder.LockAll(b.ctx, slots)
		b.must(err)
		_, err = c.LockAny(b.ctx, slots, MaxWait(200*time.Millisecond)) // it has places on names that it never tried
		b.is(err, ErrTaken)
		b.must(c.Close())
		_, err = holder.LockAny(b.ctx, slots, MaxWait(0))
		b.is(err, ErrTaken)
	})
}
