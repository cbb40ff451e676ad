package redlock

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/testbed"
)

func TestRenewalSurvivesAShortOutage(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		c, rival := b.warm(), b.warm()
		l := c.take("x")
		time.Sleep(testTTL/3 - testTTL/12)
		c.cut()
		time.Sleep(testTTL / 6)
		c.heal()
		time.Sleep(3 * testTTL)
		b.must(l.Err())
		_, err := rival.TryLock(b.ctx, "x")
		b.is(err, ErrTaken)
		if len(c.seen(EventRenewed)) < 6 {
			b.Fatalf("renewals: %v", c.seen(EventRenewed))
		}
	})
}

func TestCutOffHolderStopsBeforeARivalStarts(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		c, rival := b.warm(), b.warm()
		l := c.take("x")
		waiting := rival.begin("x")
		c.cut()
		b.awaitLoss(l)
		if left := time.Until(l.Until()); waiting.isDone() || left < testTTL/6 {
			b.Fatalf("the context ended with %v left", left)
		}
		c.heal() // too late: loss is final
		next := waiting.granted()
		if waiting.at.Before(l.Until()) || next.Token() <= l.Token() {
			b.Fatalf("granted %v before Until, token %d after %d", l.Until().Sub(waiting.at), next.Token(), l.Token())
		}
		b.is(l.Unlock(), ErrLost)
		b.is(l.Unlock(), ErrLost)
		if len(c.seen(EventLost)) != 1 || len(c.seen(EventReleased)) != 0 || strings.Count(c.logged(), `msg="redlock: lock lost"`) != 1 {
			b.Fatalf("events %v, log %s", c.events, &c.log)
		}
	})
}

func TestExtend(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c, rival := b.warm(), b.warm()
		l := c.take("x")
		before := l.Until()
		time.Sleep(10 * time.Millisecond)
		b.must(l.Extend(b.ctx))
		if !l.Until().After(before) {
			b.Fatal("Until did not move")
		}
		c.cut()
		b.is(l.Extend(b.timeout(50*time.Millisecond)), ErrNoQuorum, context.DeadlineExceeded)
		b.must(l.Err())
		rival.token("x")
		c.heal()
		b.is(l.Extend(b.ctx), ErrLost)
		b.awaitGone("x")
	})
}

func TestLateGrantIsRenewedFirst(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm(func(cfg *Config) { cfg.NodeTimeout = testTTL })
		time.Sleep(time.Millisecond)
		c.onFirst("acquire", testbed.Fate{Delay: testTTL * 2 / 3})
		l, err := c.TryLock(b.ctx, "x")
		b.must(err)
		if left := time.Until(l.Until()); left < testTTL/2 {
			b.Fatalf("returned with %v left", left)
		}
	})
}

func TestUnlockEndsValidityFirst(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		l := b.warm().take("x")
		b.must(l.Unlock())
		if l.Until().After(time.Now()) {
			b.Fatal("Until is still ahead")
		}
	})
}

func TestMaxHold(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c, rival := b.warm(), b.warm()
		const limit = 800 * time.Millisecond
		l := c.take("x", MaxHold(limit))
		waiting := rival.begin("x")
		time.Sleep(limit / 2)
		extended := time.Now()
		b.must(l.Extend(b.ctx))
		b.awaitLoss(l)
		if held := time.Since(extended); held < limit {
			b.Fatalf("lost %v after Extend", held)
		}
		b.took("the loss", extended, limit, 500*time.Millisecond)
		b.says(l.Err(), "MaxHold")
		if waiting.granted(); waiting.at.Before(l.Until()) {
			b.Fatal("the name was freed while its holder may have been at work")
		}

		began := time.Now()
		b.awaitLoss(c.take("short", MaxHold(10*time.Millisecond)))
		b.took("a short MaxHold", began, 10*time.Millisecond, 500*time.Millisecond)
	})
}

func TestMinHoldRunsAJobOnce(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		const tick = 2 * testTTL
		began, runs := time.Now(), 0
		for range 3 {
			err := b.client().Do(b.ctx, "cron", func(context.Context, int64) error {
				runs++
				time.Sleep(10 * time.Millisecond)
				return nil
			}, MaxWait(0), MinHold(tick))
			if runs != 1 {
				b.Fatalf("%d runs, error %v", runs, err)
			}
			time.Sleep(200 * time.Millisecond)
		}
		b.client().take("cron")
		if time.Since(began) < tick {
			b.Fatalf("free after %v", time.Since(began))
		}
		b.took("the next tick", began, tick+5*time.Millisecond, time.Second)
	})
}

func TestMinHoldOutlivesACrashButNotALoser(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		winner, loser, judge := b.warm(), b.warm(), b.warm()
		winner.take("won", MinHold(time.Hour))
		time.Sleep(testTTL / 2) // past a renewal, which must not shorten it
		b.must(winner.Close())
		if left := judge.status("won").Left; left < 59*time.Minute {
			b.Fatalf("%v left", left)
		}

		loser.set(testbed.Faults{CutReplies: true})
		_, err := loser.TryLock(b.ctx, "lost", MinHold(time.Hour))
		b.is(err, ErrNoQuorum)
		if left := judge.status("lost").Left; left > testTTL {
			b.Fatalf("a failed attempt blocks the name for %v", left)
		}

		// A short MinHold frees the name when it ends, not when the TTL does.
		began := time.Now()
		b.must(judge.take("short", MinHold(100*time.Millisecond)).Unlock())
		judge.take("short")
		b.took("a short MinHold", began, 105*time.Millisecond, 700*time.Millisecond)
	})
}

func TestReentrant(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c, rival := b.warm(), b.warm()
		outer := c.take("x")
		between, err := c.Lock(outer.Context(), "y", Shared())
		b.must(err)
		ctx := between.Context()

		_, err = c.Lock(ctx, "x")
		b.is(err, ErrConfig)
		b.says(err, "use Reentrant")
		_, err = c.Lock(ctx, "y", Reentrant())
		b.says(err, "as a reader")
		_, err = c.LockAll(ctx, []string{"x", "z"}, Reentrant())
		b.says(err, "could deadlock")
		other, err := c.LockAny(ctx, []string{"x", "z"})
		if b.must(err); other.Name() != "z" {
			b.Fatalf("took %q", other.Name())
		}
		_, err = c.TryLock(b.ctx, "x", Reentrant()) // not through the holder's context
		b.is(err, ErrTaken)

		inner, err := c.Lock(ctx, "x", Reentrant())
		if b.must(err); inner.Token() != outer.Token() {
			b.Fatalf("tokens %d and %d", inner.Token(), outer.Token())
		}
		b.must(outer.Unlock())
		b.must(outer.Unlock()) // must not count twice
		time.Sleep(testTTL + 100*time.Millisecond)
		b.must(withCause(inner.Err(), inner.Context().Err()))
		_, err = rival.TryLock(b.ctx, "x")
		b.is(err, ErrTaken)
		b.must(inner.Unlock())
		b.awaitGone("x")
	})
}

func TestLateAttemptDoesNotShortenAMinHold(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		c := b.warm()
		c.onFirst("acquire", testbed.Fate{Repeat: 50 * time.Millisecond})
		c.take("x", MinHold(time.Hour))
		time.Sleep(100 * time.Millisecond)
		if left := c.status("x").Left; left < 59*time.Minute {
			b.Fatalf("%v left", left)
		}
	})
}

func TestClockReadJustBeforeAnExtendIsNoLoss(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		c := b.warm()
		l, read := c.take("x"), c.quorum.now()
		time.Sleep(time.Millisecond)
		b.must(l.Extend(b.ctx))
		_ = l.hold.check(read)
		b.must(l.Err())
	})
}

func TestFailedMinHoldDoesNotBlockTheName(t *testing.T) {
	t.Parallel()
	t.Run("its renewal comes twice after its release", func(t *testing.T) {
		everywhere(t, 3, func(b *bed) {
			c := b.warm()
			returned := make(chan struct{})
			c.set(testbed.Faults{Script: func(args []string) testbed.Fate {
				if script.NameOf(args[1]) != "reserve" {
					return testbed.Fate{}
				}
				<-returned // a busy client would still count an answer that was only late
				return testbed.Fate{Delay: 200 * time.Millisecond, Repeat: 10 * time.Millisecond}
			}})
			_, err := c.TryLock(b.ctx, "job", MinHold(time.Hour))
			close(returned)
			b.is(err, ErrNoQuorum)
			time.Sleep(500 * time.Millisecond)
			b.warm().take("job", MaxWait(2*testTTL))
		})
	})
	t.Run("its release is cut off for longer than MaxTTL", func(t *testing.T) {
		simulated(t, 3, func(b *bed) {
			c := b.warm()
			for i, link := range c.links {
				c.set(testbed.Faults{Script: func(args []string) testbed.Fate {
					if script.NameOf(args[1]) == "reserve" {
						link.Cut()
					}
					return testbed.Fate{}
				}}, i)
			}
			call := c.begin("job", MinHold(time.Hour))
			time.Sleep(3 * testTTL)
			c.heal()
			call.granted()
		})
	})
}

func TestLateRenewalDoesNotBringBackAMinHold(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		c := b.warm()
		l := c.take("job", MinHold(time.Hour))
		c.onFirst("renew", testbed.Fate{Repeat: 2 * testTTL})
		b.must(l.Extend(b.ctx))
		b.must(c.Break(b.ctx, "job", c.cfg.Label))
		time.Sleep(2*testTTL + 200*time.Millisecond)
		c.take("job", MaxWait(2*testTTL))
	})
}

func TestLostAndUnlockedHoldIsNoLongerNested(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		p := b.warm()
		a := p.take("a", MaxHold(100*time.Millisecond))
		inner, err := p.Lock(a.Context(), "b")
		b.must(err)
		b.awaitLoss(a)
		b.is(a.Unlock(), ErrLost)
		_, err = p.TryLock(inner.Context(), "a")
		b.must(err)
	})
}

func TestRenewalRepairsABareMajority(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm(longTTL)
		c.cut(2)
		l := c.take("x")
		c.heal()
		b.nodes[0].Kill()
		b.eventually("a renewal", func() bool { return l.Extend(b.ctx) == nil })
	})
}
