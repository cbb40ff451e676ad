package redlock

import (
	"testing"
	"time"

	"github.com/redlock/redlock/internal/testbed"
)

func TestAcquireFollowsTheThirdFastestNode(t *testing.T) {
	t.Parallel()
	simulated(t, 5, func(b *bed) {
		c := b.warm()
		for i, ms := range []time.Duration{1, 1, 2, 10, 40} {
			c.set(testbed.Faults{Delay: ms * time.Millisecond}, i)
		}
		time.Sleep(time.Millisecond)
		began := time.Now()
		c.take("x")
		b.took("Lock", began, 2*time.Millisecond, 0)
	})
}

func TestConcurrentCallersPayOneRoundTrip(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		const trip = 8 * time.Millisecond
		c := b.client()
		c.set(testbed.Faults{Delay: trip})
		c.awaitAllVoting()
		for _, prefix := range []string{"opens connections ", "uses them "} {
			var calls []*pending
			for _, name := range names(prefix, 6) {
				time.Sleep(time.Millisecond)
				calls = append(calls, c.begin(name))
			}
			last := time.Now()
			for _, call := range calls {
				call.granted()
			}
			if prefix == "uses them " {
				b.took("the last Lock", last, trip, 0)
			}
			time.Sleep(trip)
		}
	})
}

func TestTieDoesNotWaitForAFrozenNode(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		patient := func(cfg *Config) { cfg.NodeTimeout, cfg.MaxTTL = 10*time.Second, time.Minute }
		alice, bob := b.warm(patient), b.warm(patient)
		b.nodes[4].Freeze()
		alice.onFirst("acquire", testbed.Fate{Delay: 50 * time.Millisecond}, 2, 3)
		bob.onFirst("acquire", testbed.Fate{Delay: 50 * time.Millisecond}, 0, 1)
		began := time.Now()
		a, z := alice.begin("x"), bob.begin("x")
		b.eventually("a winner", func() bool { return a.isDone() || z.isDone() })
		b.took("the split vote", began, 200*time.Millisecond, 3*time.Second)
		if z.isDone() {
			a, z = z, a
		}
		b.must(a.granted().Unlock())
		z.granted()
		b.nodes[4].Thaw()
	})
}

func TestGrantPastItsValidityIsRefused(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		c.set(testbed.Faults{Delay: 120 * time.Millisecond})
		_, err := c.TryLock(b.ctx, "x", TTL(100*time.Millisecond))
		b.is(err, ErrNoQuorum)
		b.says(err, "too slowly")
	})
}

func TestLateDropSparesTheNextAttempt(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		alice, bob, carol := b.warm(), b.warm(), b.warm()
		bob.cut(0)
		first := bob.take("x")
		// Alice gets node 0 alone and gives it back; that release runs again later.
		alice.onFirst("release", testbed.Fate{Repeat: 100 * time.Millisecond}, 0)
		alice.set(testbed.Faults{Delay: time.Millisecond}, 1, 2)
		waiting := alice.begin("x")
		carol.awaitWaiters("x", 1)
		alice.cut(2)
		b.must(first.Unlock())
		l := waiting.granted()
		time.Sleep(150 * time.Millisecond)
		if b.must(l.Err()); b.copies("x", 0, 1) != 2 {
			b.Fatal("the holder is left without a majority")
		}
	})
}

func TestReleaseWaitsForItsAttempt(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm(longTTL)
		c.onFirst("acquire", testbed.Fate{Delay: 300 * time.Millisecond}, 0)
		l := c.take("x")
		time.Sleep(100 * time.Millisecond) // the attempt is overdue, so another connection may be used
		b.must(l.Unlock())
		time.Sleep(250 * time.Millisecond)
		b.awaitGone("x")
	})
}
