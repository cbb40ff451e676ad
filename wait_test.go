package redlock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/testbed"
)

func (b *bed) crowd(n int, adjust ...func(*Config)) []*peer {
	peers := make([]*peer, n)
	for i := range peers {
		peers[i] = b.warm(adjust...)
	}
	return peers
}

func longTTL(cfg *Config) { cfg.MaxTTL = time.Minute }

func TestWaitersAreServedInArrivalOrder(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		holder := b.warm()
		l := holder.take("x")
		var calls []*pending
		for i, p := range b.crowd(16) {
			time.Sleep(20 * time.Millisecond)
			calls = append(calls, p.begin("x"))
			holder.awaitWaiters("x", i+1)
		}
		_, err := holder.TryLock(b.ctx, "x")
		b.is(err, ErrTaken)
		began := time.Now()
		for i, call := range calls {
			b.must(l.Unlock())
			b.eventually("the next holder", func() bool { return slices.ContainsFunc(calls[i:], (*pending).isDone) })
			if !call.isDone() {
				b.Fatalf("waiter %d was passed over", i)
			}
			l = call.granted()
		}
		b.took("16 hand-offs", began, 20*time.Millisecond, 2*time.Second) // by heartbeats they would take 4s
	})
}

func TestReleaserCannotBargeBackIn(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		near, far := b.warm(), b.warm()
		l := near.take("x")
		waiting := far.begin("x")
		near.awaitWaiters("x", 1)
		time.Sleep(150 * time.Millisecond) // too long for a hand-off
		far.set(testbed.Faults{Delay: 100 * time.Millisecond})
		b.must(l.Unlock())
		_, err := near.Lock(b.ctx, "x", MaxWait(50*time.Millisecond))
		b.is(err, ErrTaken)
		waiting.granted()
	})
}

func TestContendersGetEvenShares(t *testing.T) {
	b := realBed(t, 5)
	peers := b.crowd(16)
	gate := peers[0].take("x")
	shares := make([]int, len(peers))
	total := 0 // guarded by the lock, for the test's logic, and by mu for the race detector
	var mu sync.Mutex
	var wg sync.WaitGroup
	for i, p := range peers {
		wg.Go(func() {
			for more := true; more; {
				if err := p.Do(b.ctx, "x", func(context.Context, int64) error {
					time.Sleep(time.Millisecond)
					mu.Lock()
					defer mu.Unlock()
					total++
					shares[i]++
					more = total < 20*len(peers)
					return nil
				}); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	peers[0].awaitWaiters("x", len(peers))
	b.must(gate.Unlock())
	wg.Wait()
	if slices.Max(shares)*10 > slices.Min(shares)*12 {
		b.Fatalf("shares %v", shares)
	}
}

func TestWaiterFollowsACrashedHolderAtOnce(t *testing.T) {
	everywhere(t, 5, func(b *bed) {
		// A busy machine may hold up one hand-off. Waiting for a heartbeat would hold up all.
		var delays []time.Duration
		for _, name := range names("n", 3) {
			holder, c := b.warm(), b.warm()
			l := holder.take(name)
			time.Sleep(130 * time.Millisecond) // out of step with the heartbeat
			call := c.begin(name)
			holder.cut()
			if left := call.granted().Until().Sub(call.at); left < testTTL*9/10 {
				b.Fatalf("granted with %v left", left)
			}
			delay := call.at.Sub(l.Until().Add(members.Drift(testTTL)))
			if delays = append(delays, delay); delay <= 2*time.Millisecond || (b.real && delay <= 50*time.Millisecond) {
				return
			}
		}
		b.Fatalf("granted %v after the expiry", delays)
	})
}

func TestWaiterThatGivesUpPassesOnTheExpiry(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		p := b.crowd(3, func(cfg *Config) { cfg.NodeTimeout = 10 * time.Second }) // so heartbeats are no help
		began := time.Now()
		l := p[0].take("x", MinHold(400*time.Millisecond))
		p[1].begin("x", MaxWait(300*time.Millisecond))
		time.Sleep(50 * time.Millisecond)
		second := p[2].begin("x")
		time.Sleep(50 * time.Millisecond)
		b.must(l.Unlock())
		second.granted()
		b.took("the hand-off", began, 405*time.Millisecond, 3*time.Second)
	})
}

func TestDeadWaitersCostOneLapse(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, dead, last := b.warm(), b.crowd(20), b.warm()
		l := holder.take("x")
		for _, p := range dead {
			p.begin("x")
		}
		holder.awaitWaiters("x", 20)
		time.Sleep(20 * time.Millisecond)
		call := last.begin("x", MaxWait(15*time.Second))
		holder.awaitWaiters("x", 21)
		for _, p := range dead {
			p.cut()
		}
		died := time.Now()
		b.must(l.Unlock())
		call.granted()
		b.took("the hand-off", died, heartbeatsPerLapse*last.heartbeat()+2*time.Millisecond, 500*time.Millisecond)
		var wg sync.WaitGroup
		for _, p := range dead {
			wg.Go(func() { _ = p.Close() })
		}
		wg.Wait()
	})
}

func TestOneOfSimultaneousTryLocksWins(t *testing.T) {
	b := realBed(t, 5)
	var clients []*Client
	for range 20 {
		c, err := b.direct(b.nodes.Addrs(), Config{MaxTTL: time.Minute})
		b.must(err)
		clients = append(clients, c)
	}
	rounds := 300
	if testing.Short() {
		rounds = 100
	}
	for _, name := range names("n", rounds) {
		var calls []*pending
		start := make(chan struct{})
		for _, c := range clients {
			calls = append(calls, b.begin(func() (*Lock, error) {
				<-start
				return c.TryLock(b.ctx, name)
			}))
		}
		close(start)
		winners := slices.DeleteFunc(calls, func(p *pending) bool {
			<-p.done
			return errors.Is(p.err, ErrTaken)
		})
		if len(winners) != 1 {
			b.Fatalf("%s: %d winners", name, len(winners))
		}
		b.must(winners[0].granted().Unlock())
	}
}

func TestManyLocalWaitersLoadTheNodesLikeOne(t *testing.T) {
	everywhere(t, 3, func(b *bed) {
		holder, c := b.warm(longTTL), b.warm(longTTL)
		l := holder.take("x")
		ctx, cancel := context.WithCancel(b.ctx)
		calls := c.countCalls()
		began := time.Now()
		var served atomic.Int32
		var wg sync.WaitGroup
		const waiters = 10_000
		for range waiters {
			wg.Go(func() {
				_ = c.Do(ctx, "x", func(context.Context, int64) error {
					if served.Add(1) == 20 {
						cancel()
					}
					return nil
				})
			})
		}
		holder.awaitWaiters("x", waiters)
		time.Sleep(time.Second)
		if n, most := calls.Load(), 10+int64(3*time.Since(began).Seconds()); n > most {
			b.Errorf("%d calls in %v", n, time.Since(began))
		}
		b.must(l.Unlock())
		wg.Wait()
		holder.awaitWaiters("x", 0)
		cancel()
	})
}

func TestUncontendedLockTouchesNoQueue(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1)
	holder, c := b.warm(longTTL), b.warm(longTTL, func(cfg *Config) { cfg.NodeTimeout = time.Minute })
	holder.take("contended")
	c.begin("contended")
	holder.awaitWaiters("contended", 1)
	time.Sleep(2 * subscribeDelay) // both have subscribed
	rdb := b.raw(0)
	b.must(rdb.ConfigResetStat(b.ctx).Err())
	holder.token("quiet")
	stats := rdb.Info(b.ctx, "commandstats").Val()
	for _, command := range []string{"zadd", "zrem", "zrangebylex", "publish"} {
		if strings.Contains(stats, "cmdstat_"+command+":") {
			b.Fatalf("%s was used:\n%s", command, stats)
		}
	}
}

func TestWaitingSurvivesLostWakeUps(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, c := b.warm(longTTL), b.warm(longTTL)
		l := holder.take("x")
		call := c.begin("x")
		b.eventually("the subscription", c.listen)
		holder.awaitWaiters("x", 1)
		time.Sleep(100 * time.Millisecond)
		c.cut()
		b.must(l.Unlock())
		time.Sleep(50 * time.Millisecond)
		c.heal()
		healed := time.Now()
		call.granted()
		b.took("the hand-off", healed, c.heartbeat(), 2*time.Second)
	})
}

func TestWaitersKeepTheirOrderAcrossARestartOfAllNodes(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		holder, first, second := b.warm(), b.warm(), b.warm()
		holder.take("x")
		a := first.begin("x")
		time.Sleep(10 * time.Millisecond)
		z := second.begin("x")
		for _, n := range b.nodes {
			b.must(n.Restart())
			holder.awaitAllVoting()
		}
		holder.awaitWaiters("x", 2)
		b.must(holder.Close())
		l := a.granted()
		time.Sleep(time.Second)
		released := time.Now()
		b.must(l.Unlock())
		z.granted()
		b.took("a hand-off on the new subscriptions", released, 0, 0)
	})
}

func TestWaiterWithoutAMajorityStepsAside(t *testing.T) {
	t.Parallel()
	simulated(t, 5, func(b *bed) {
		holder, stuck, c := b.warm(), b.warm(), b.warm()
		l := holder.take("x")
		first := stuck.begin("x")
		time.Sleep(10 * time.Millisecond)
		second := c.begin("x")
		holder.awaitWaiters("x", 2)
		stuck.cut(2, 3, 4)
		c.cut(3, 4) // it needs the two nodes that the stuck waiter still reaches
		time.Sleep(stuck.heartbeat() + stuck.cfg.NodeTimeout + 50*time.Millisecond)
		if places := b.raw(0).ZCard(b.ctx, "__redlock:queue:x").Val(); places != 1 {
			b.Fatalf("%d places after its first failed heartbeat", places)
		}
		b.must(l.Unlock())
		l = second.granted()

		// The stuck waiter kept its ticket, so it goes before a newer one.
		holder.begin("x")
		stuck.heal()
		time.Sleep(2 * time.Second)
		b.must(l.Unlock())
		first.granted()
	})
}

func TestWaitingForAForeignHolder(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		for i := range b.nodes {
			b.must(b.raw(i).Set(b.ctx, "x", "private", time.Minute).Err())
		}
		_, err := c.TryLock(b.ctx, "x")
		b.is(err, ErrTaken)
		b.says(err, "another Redlock client")
		b.says(c.Break(b.ctx, "x", c.status("x").Holders[0]), "cannot be broken")
		call := c.begin("x")
		c.awaitWaiters("x", 1)
		for i := range b.nodes {
			b.must(b.raw(i).Del(b.ctx, "x").Err())
		}
		freed := time.Now()
		call.granted()
		b.took("noticing the release", freed, 20*time.Millisecond, time.Second)
	})
}

func TestContentionIsVisible(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, c := b.warm(), b.warm()
		l := holder.take("x")
		call := c.begin("x", TTL(time.Second))
		time.Sleep(3 * time.Second)
		b.must(l.Unlock())
		b.must(call.granted().Unlock())
		if log := c.logged(); strings.Count(log, "long wait") != 1 || !strings.Contains(log, holder.cfg.Label) {
			b.Fatal(log)
		}
		waiting, acquired := c.seen(EventWaiting), c.seen(EventAcquired)
		if len(waiting) != 1 || !strings.HasPrefix(waiting[0].Holder, holder.cfg.Label) ||
			acquired[0].Duration < 2*time.Second || holder.seen(EventReleased)[0].Duration < 3*time.Second {
			b.Fatalf("%+v\n%+v", c.events, holder.events)
		}
	})
}

func TestReadersAndWritersTakeTurns(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		p := b.crowd(4)
		one, two := p[0].take("x", Shared()), p[1].take("x", Shared())
		writer := p[2].begin("x")
		p[0].awaitWaiters("x", 1)
		time.Sleep(20 * time.Millisecond)            // arrivals that the clocks cannot tell apart go in any order
		_, err := p[3].TryLock(b.ctx, "x", Shared()) // a waiting writer holds back later readers
		b.is(err, ErrTaken)
		readers := []*pending{p[3].begin("x", Shared()), p[3].begin("x", Shared()), p[0].begin("x", Shared())}
		p[0].awaitWaiters("x", 4)
		time.Sleep(testTTL) // the readers renew
		if s := p[0].status("x"); !s.Shared || len(s.Holders) != 2 || one.Token() != 0 {
			b.Fatalf("%+v, token %d", s, one.Token())
		}
		last := p[1].begin("x")
		p[0].awaitWaiters("x", 5)

		b.must(one.Unlock())
		if time.Sleep(50 * time.Millisecond); writer.isDone() {
			b.Fatal("the writer joined a reader")
		}
		began := time.Now()
		b.must(two.Unlock())
		l := writer.granted()
		if slices.ContainsFunc(readers, (*pending).isDone) {
			b.Fatal("a reader joined the writer")
		}
		b.must(l.Unlock())
		for _, r := range readers {
			r.granted()
		}
		for _, r := range readers {
			if last.isDone() {
				b.Fatal("the last writer joined the readers")
			}
			b.must(r.lock.Unlock())
		}
		b.must(last.granted().Unlock())
		b.took("three hand-offs", began, 0, 2*time.Second)
		b.eventually("only meta to remain", func() bool { return b.raw(0).DBSize(b.ctx).Val() == 1 })
	})
}

func TestWriterBehindItsClientsReaderHoldsBackLaterReaders(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, one, other := b.warm(), b.warm(), b.warm()
		l := holder.take("x")
		ahead := one.begin("x", Shared()) // so that the writer is not the second of its client
		holder.awaitWaiters("x", 1)
		var calls []*pending
		for i, next := range []struct {
			*peer
			mode Option
		}{{one, Shared()}, {one, nil}, {other, Shared()}} {
			calls = append(calls, next.begin("x", next.mode))
			holder.awaitWaiters("x", i+2)
			time.Sleep(20 * time.Millisecond)
		}
		for i, call := range calls {
			if b.must(l.Unlock()); i == 0 {
				b.must(ahead.granted().Unlock())
			}
			b.eventually("the next holder", func() bool { return slices.ContainsFunc(calls[i:], (*pending).isDone) })
			if time.Sleep(50 * time.Millisecond); slices.ContainsFunc(calls[i+1:], (*pending).isDone) {
				b.Fatalf("a later waiter got in before or beside waiter %d", i)
			}
			l = call.granted()
		}
	})
}

func TestMarkerLivesAsLongAsTheLongestReader(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		long, short, writer := b.warm(), b.warm(), b.warm()
		l := long.take("x", Shared())
		long.cut()
		short.take("x", Shared(), TTL(300*time.Millisecond))
		short.cut()
		if writer.take("x"); time.Now().Before(l.Until()) {
			b.Fatal("the writer got in beside a reader")
		}
	})
}

func TestLateReaderDropSparesAWriter(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		reader, writer := b.warm(), b.warm()
		l := reader.take("x", Shared())
		reader.onFirst("release", testbed.Fate{Repeat: 50 * time.Millisecond})
		b.must(l.Unlock())
		writer.take("x")
		time.Sleep(100 * time.Millisecond)
		_, err := reader.TryLock(b.ctx, "x")
		b.is(err, ErrTaken)
	})
}

func TestWaitersDoNotWakeEachOtherForEver(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		for _, mode := range []Option{Shared(), nil} {
			holder, p := b.warm(longTTL), b.crowd(2, longTTL)
			holder.cut(0) // node 0 stays free, so each attempt takes it and gives it back
			l := holder.take("x")
			calls := p[0].countCalls("acquire", "release")
			for _, w := range p {
				w.set(testbed.Faults{Delay: 2 * time.Millisecond}, 1, 2)
				w.begin("x", mode)
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(time.Second)
			// On a busy machine late answers look like ties, which are retried. Waking takes hundreds.
			if n := calls.Load(); n > 16 && (!b.real || n > 80) {
				b.Fatalf("%d calls in a second", calls.Load())
			}
			b.must(errors.Join(p[0].Close(), p[1].Close(), l.Unlock()))
		}
	})
}

func TestWaiterDoesNotFallBehindOnASlowNode(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		holder, c := b.warm(), b.warm()
		holder.cut(2) // so each heartbeat takes node 2 and gives it back
		l := holder.take("x")
		c.set(testbed.Faults{Delay: 400 * time.Millisecond}, 2)
		call := c.begin("x")
		// Out of step with the heartbeat. At the same instant the scheduler would decide
		// whether a second connection is opened, which on this link outlasts the timeout.
		time.Sleep(30*time.Second + 130*time.Millisecond)
		b.nodes[0].Kill()
		released := time.Now()
		_ = l.Unlock() // it has no majority left
		call.granted()
		b.took("the hand-off", released, 3*time.Second, 0)
	})
}

func TestTooShortATTLDoesNotBlockTheLine(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		p := b.warm()
		p.set(testbed.Faults{Delay: 60 * time.Millisecond})
		p.begin("a", TTL(50*time.Millisecond))
		time.Sleep(time.Second)
		_, err := p.Lock(b.timeout(20*time.Second), "a")
		b.must(err)
	})
}

func TestDistantExpiryIsNoReasonToSpin(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1)
	b.must(b.raw(0).Do(b.ctx, "SET", "a", "v", "EXAT", "253402300799").Err()) // the year 9999
	p := b.warm()
	calls := p.countCalls()
	_, _ = p.Lock(b.timeout(500*time.Millisecond), "a")
	if n := calls.Load(); n > 100 {
		b.Fatalf("%d script calls in 500ms", n)
	}
}

func TestWaiterFarBackWakesAFreeNamesFirst(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		holder, peers := b.warm(patient), b.crowd(10, patient)
		l := holder.take("x")
		var calls []*pending
		for i, p := range peers {
			calls = append(calls, p.begin("x"))
			holder.awaitWaiters("x", i+1)
		}
		time.Sleep(150 * time.Millisecond)
		b.must(b.raw(0).HSet(b.ctx, metaKey, "=x", "q 0 0 0 9000000000000 0 0 ").Err()) // as if its release had woken nobody
		b.must(b.raw(0).Del(b.ctx, l.Name()).Err())
		_, err := b.warm().TryLock(b.ctx, "x")
		b.is(err, ErrTaken)
		b.within(3*time.Second, "the first waiter", func() bool { return slices.ContainsFunc(calls, (*pending).isDone) })
	})
}
