package redlock

import (
	"context"
	"errors"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/testbed"
)

func (p *peer) reserve(name string, d time.Duration) string {
	p.b.Helper()
	receipt, err := p.take(name).Detach(p.b.ctx, d)
	p.b.must(err)
	return receipt
}

func (p *peer) resume(receipt string) *Lock {
	p.b.Helper()
	l, err := p.Resume(p.b.ctx, receipt)
	p.b.must(err)
	return l
}

func (p *peer) findsGone(receipt string) {
	p.b.Helper()
	_, err := p.Resume(p.b.ctx, receipt)
	p.b.is(err, ErrLost)
	p.b.says(err, "has expired or was ended")
}

func TestReservationPassesFromProcessToProcess(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		web, worker, rival := b.warm(), b.warm(), b.warm()
		l, err := web.LockAll(b.ctx, []string{"x", "y \x00"}, Value("order 7"))
		b.must(err)
		_, err = l.Detach(b.ctx, 0)
		b.is(err, ErrConfig)
		receipt, err := l.Detach(b.ctx, time.Hour)
		b.must(errors.Join(err, l.Unlock(), web.Close()))
		waiting := rival.begin("x")
		rival.awaitWaiters("x", 1)
		s := rival.status("x")
		if !regexp.MustCompile(`^[\w-]+$`).MatchString(receipt) || !s.Reserved || s.Value != "order 7" || s.Token != l.Token() || s.Left < 59*time.Minute {
			b.Fatalf("%s: %+v", receipt, s)
		}
		for _, damaged := range []string{"", "x", receipt[:len(receipt)-1], receipt[:10] + "_" + receipt[10:]} {
			_, err := worker.Resume(b.ctx, damaged)
			b.is(err, ErrConfig)
		}
		worker.findsGone(newReceipt([]string{"x"}).String())

		first := worker.resume(" " + receipt + "\n")
		_, err = rival.Resume(b.ctx, receipt, MaxWait(0))
		b.is(err, ErrTaken)
		same, err := first.Detach(b.ctx, 0)
		b.must(err)
		last := worker.resume(same)
		if same != receipt || first.Token() <= l.Token() || last.Token() <= first.Token() || waiting.isDone() || worker.status("x").Value != "" {
			b.Fatal("another receipt, a token that did not rise, or a rival that got in")
		}
		b.must(last.Unlock())
		waiting.granted()
		worker.findsGone(receipt)
	})
}

func TestReservationExpiresAndSurvivesACrash(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c, crashed := b.warm(), b.warm()
		short, long := c.reserve("short", 100*time.Millisecond), c.reserve("long", time.Hour)
		crashed.resume(long)
		b.must(crashed.Close())
		c.token("short")
		c.findsGone(short)
		_, err := c.resume(long).Detach(b.ctx, 0)
		b.must(err)
		b.must(c.Break(b.ctx, "long", c.cfg.Label))
		c.findsGone(long)
		c.take("long", MaxWait(testTTL/2))
	})
}

func TestEndedReservationDoesNotComeBack(t *testing.T) {
	t.Parallel()
	for how, end := range map[string]func(*Lock) error{
		"ended": (*Lock).Unlock,
		"shortened": func(l *Lock) error {
			_, err := l.Detach(context.Background(), time.Second)
			return err
		},
	} {
		t.Run(how, func(t *testing.T) {
			simulated(t, 3, func(b *bed) {
				c := b.warm()
				receipt := c.reserve("x", time.Hour)
				l := c.resume(receipt)
				time.Sleep(time.Millisecond)
				c.cut(2)
				b.must(errors.Join(end(l), c.Close(), b.nodes[0].Restart()))
				time.Sleep(10 * time.Second)
				next := b.warm()
				next.cut(1)
				next.findsGone(receipt)
			})
		})
	}
}

func TestResumeLooksAgainUnderTheLock(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		c, late := b.warm(), b.warm()
		receipt := c.reserve("x", time.Hour)
		l := c.resume(receipt)
		late.before("acquire", func() { _ = l.Unlock() })
		_, err := late.Resume(b.ctx, receipt)
		b.says(err, "has expired or was ended")
		b.awaitGone("x")
	})
}

func TestResumeWritesTheReservationBack(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		maker := b.warm()
		maker.cut(2)
		receipt := maker.reserve("x", time.Hour)
		b.must(maker.Close())
		c := b.warm()
		c.cut(0)
		_, err := c.Resume(b.ctx, receipt, MaxWait(0))
		b.must(errors.Join(err, c.Close()))
		if time.Sleep(2 * testTTL); b.copies("x", 2) != 1 {
			b.Fatal("the node that missed it still lacks it")
		}
	})
}

// detachOnOne resumes a reservation, and fails to give it a new time on any node but one.
func (b *bed) detachOnOne(receipt string, d time.Duration, reached int) (*peer, *Lock) {
	c := b.warm(func(cfg *Config) { cfg.NodeTimeout = 50 * time.Millisecond })
	l := c.resume(receipt)
	time.Sleep(time.Millisecond)
	c.cut((reached+1)%3, (reached+2)%3)
	_, err := l.Detach(b.ctx, d)
	b.is(err, ErrNoQuorum)
	return c, l
}

func TestFailedDetachCostsNoReservation(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(b *bed, receipt string){
		"a later Resume": func(b *bed, receipt string) {
			c, _ := b.detachOnOne(receipt, 50*time.Minute, 2)
			c.cut()
			time.Sleep(2 * testTTL)
			next := b.warm()
			next.delay("inspect", time.Millisecond, nil, 2)
			next.delay("reserve", 5*time.Millisecond, nil, 0, 1)
			next.resume(receipt)
		},
		"another try with another time": func(b *bed, receipt string) {
			c, l := b.detachOnOne(receipt, 10*time.Second, 2)
			c.heal()
			c.cut(2)
			b.eventually("the second try", func() bool { _, err := l.Detach(b.ctx, 30*time.Minute); return err == nil })
			time.Sleep(2 * testTTL)
			next := b.warm()
			next.cut(0)
			l = next.resume(receipt)
			time.Sleep(12 * time.Second)
			_, err := l.Detach(b.ctx, 0)
			b.must(err)
		},
		"a removal": func(b *bed, receipt string) {
			c, _ := b.detachOnOne(receipt, 50*time.Minute, 0)
			c.cut()
			time.Sleep(2 * testTTL)
			operator, scans := b.warm(), atomic.Int32{}
			operator.delay("scan", time.Hour, func() bool { return scans.Add(1) > 1 }, 0)
			b.must(operator.RemoveNode(b.ctx, nodeAddr(0)))
			b.staysTaken("x")
		},
	} {
		t.Run(name, func(t *testing.T) { simulated(t, 3, func(b *bed) { test(b, b.warm().reserve("x", time.Hour)) }) })
	}
}

func TestDetachCanBeTriedAgain(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		c := b.warm()
		l := c.take("x")
		c.set(testbed.Faults{Script: func(args []string) testbed.Fate {
			return testbed.Fate{Delay: map[string]time.Duration{"reserve": 2, "finish": 300}[script.NameOf(args[1])] * time.Millisecond}
		}})
		_, err := l.Detach(b.timeout(time.Millisecond), time.Hour)
		b.is(err, ErrNoQuorum, context.DeadlineExceeded)
		time.Sleep(5 * time.Millisecond)
		receipt, err := l.Detach(b.ctx, time.Hour)
		b.must(err)
		time.Sleep(2 * testTTL)
		b.warm().resume(receipt)
	})
}

func TestMinHoldIsNotRoundedDown(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		c := b.warm()
		time.Sleep(time.Until(time.Now().Truncate(time.Millisecond).Add(1900 * time.Microsecond)))
		b.must(c.take("x", MinHold(time.Second)).Unlock())
		time.Sleep(time.Second - time.Microsecond)
		_, err := c.TryLock(b.ctx, "x")
		b.is(err, ErrTaken)
	})
}

func TestDetachAfterAPauseFails(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		c := b.warm()
		l := c.take("x")
		c.before("reserve", func() { c.shift.Add(int64(2 * testTTL)) })
		_, err := l.Detach(b.ctx, time.Hour)
		b.is(err, ErrLost)
	})
}

// breakSlowly starts a Break of x whose first markers take 100ms to arrive, and returns half-way.
func (p *peer) breakSlowly(holder *peer) (wait func()) {
	p.onFirst("finish", testbed.Fate{Delay: 100 * time.Millisecond}, 1, 2)
	p.cut(0)
	done := make(chan error)
	go func() { done <- p.Break(p.b.ctx, "x", holder.cfg.Label) }()
	time.Sleep(50 * time.Millisecond)
	return func() { p.b.must(<-done) }
}

func TestBreakEndsAReservationThatIsMadeMeanwhile(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		holder, operator := b.warm(), b.warm()
		l := holder.take("x")
		wait := operator.breakSlowly(holder)
		_, err := l.Detach(b.ctx, time.Hour)
		b.must(err)
		wait()
		operator.take("x", MaxWait(2*testTTL))
	})
}

func TestBrokenReservationDoesNotComeBackLonger(t *testing.T) {
	t.Parallel()
	for _, breakFirst := range []bool{false, true} {
		simulated(t, 3, func(b *bed) {
			bearer, operator, late := b.warm(), b.warm(), b.warm()
			receipt, err := bearer.take("x").Detach(b.ctx, time.Second)
			b.must(err)
			wait := operator.breakSlowly(bearer)
			bearer.cut(2)
			l, err := bearer.Resume(b.ctx, receipt)
			if b.must(err); breakFirst {
				wait()
				_, err = l.Detach(b.ctx, time.Hour)
				b.is(err, ErrLost)
			} else {
				_, err = l.Detach(b.ctx, time.Hour)
				b.must(err)
				wait()
			}
			time.Sleep(20 * time.Second)
			late.cut(1)
			_, err = late.Resume(b.ctx, receipt)
			b.is(err, ErrLost)
		})
	}
}
