package redlock

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/testbed"
)

func TestFoundersEndWithOneSet(t *testing.T) {
	t.Parallel()
	everywhereFresh(t, 3, func(b *bed) {
		var calls []*pending
		var peers []*peer
		for i := range 4 {
			p := b.client()
			p.set(testbed.Faults{Delay: time.Duration(i) * time.Millisecond}, i%3)
			peers, calls = append(peers, p), append(calls, p.begin(fmt.Sprint(i)))
		}
		for i, call := range calls {
			if call.granted(); peers[i].status("").Set != peers[0].status("").Set {
				b.Fatal("two sets")
			}
		}
	})
}

func TestNobodyVotesUntilAllHaveTheClaim(t *testing.T) {
	t.Parallel()
	simulatedFresh(t, 5, func(b *bed) {
		second := b.clientOf([]int{2, 3, 4}, false)
		second.before("found", func() { b.admitAll(0, 1, 2) }, 2, 3, 4)
		_, err := second.Lock(b.ctx, "x", MaxWait(10*time.Second))
		b.is(err, ErrConfig)
	})
}

func TestInitRefusesWhileALockIsHeld(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm(longTTL)
		l := b.holdQuietly("x", 1, 2)
		b.must(errors.Join(b.nodes[0].Restart(), b.nodes[1].Restart()))
		b.is(c.Init(b.ctx), ErrTaken)
		b.must(b.nodes[2].Flush())
		b.must(c.Init(b.ctx))
		if token := c.token("x"); token <= l.Token() && b.real {
			b.Fatalf("token %d after %d", token, l.Token())
		}
	})
}

func TestInitLooksAgainAfterAFailedRead(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm(longTTL)
		b.holdQuietly("x", 1, 2)
		b.must(errors.Join(b.nodes[0].Restart(), b.nodes[1].Restart()))
		var delayed atomic.Bool
		c.delay("scan", 3*c.cfg.NodeTimeout, func() bool { return !delayed.Swap(true) }, 2)
		b.is(c.Init(b.ctx), ErrTaken)
	})
}

func TestLossOfAMajorityWaitsForTheLongestRecentTTL(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		long, c := b.warm(func(cfg *Config) { cfg.MaxTTL = 20 * time.Second }), b.warm()
		earlier := long.take("earlier", TTL(20*time.Second))
		b.eventually("the survivor to grant it too", func() bool { return b.copies("earlier", 2) == 1 }) // Unlock withdraws what is unsent
		b.must(earlier.Unlock())
		b.must(c.take("job", MinHold(time.Hour)).Unlock())
		long.cut(2)
		l, set := long.take("x", TTL(20*time.Second)), c.status("").Set
		long.cut()
		b.must(errors.Join(b.nodes[0].Restart(), b.nodes[1].Restart()))
		if c.take("x"); time.Now().Before(l.Until()) {
			b.Fatal("a second holder")
		} else if c.status("").Set != set {
			b.Fatal("another set")
		}
		b.staysTaken("job", 2)
	})
}

func TestNodesThatWereOutAtDifferentTimesAreNoMajority(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		b.must(b.nodes[0].Restart())
		b.clientOf([]int{0}, false).status("")
		time.Sleep(2 * testTTL)
		b.must(b.nodes[1].Restart())
		c, flushed := b.client(), time.Now()
		c.before("promise", func() { _ = b.nodes[2].Flush() }, 2) // which leaves only one that has waited
		if c.take("x"); time.Since(flushed) < testTTL {
			b.Fatalf("voting %v after a loss", time.Since(flushed))
		}
	})
}

// wipeAndFound flushes every node, and founds another set on them.
func (b *bed) wipeAndFound() {
	for _, n := range b.nodes {
		b.must(n.Flush())
	}
	b.admitAll()
}

func TestNodeOfAnEarlierSetMakesNoMajority(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		b.must(b.nodes[2].Save())
		b.wipeAndFound()
		c := b.warm()
		before := c.token("x")
		c.cut(1)
		b.must(b.nodes[2].Restore())
		_, err := c.Lock(b.ctx, "x", MaxWait(3*testTTL))
		b.is(err, ErrNoQuorum)
		b.says(err, "another set")

		b.must(b.nodes[2].Flush()) // the operator's remedy
		if after := c.token("x"); after <= before {
			b.Fatalf("token %d after %d", after, before)
		}
	})
}

func TestSilentNodeJoinsASetThatWasFoundedAnew(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		old := b.warm()
		before := old.token("x")
		b.must(errors.Join(b.nodes[0].Restart(), b.nodes[1].Restart()))
		c := b.client()
		c.cut(2)
		if after := c.token("x"); after <= before {
			b.Fatalf("token %d after %d", after, before)
		}
		old.awaitAllVoting()
	})
}

func TestNodeWithTheFileOfAnEarlierSetRecovers(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		b.must(b.nodes[0].Save())
		b.wipeAndFound()
		b.must(b.nodes[0].Restore())
		b.client().awaitAllVoting()
	})
}

func TestClientLeavesASetThatNoNodeHasAnyMore(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		old := b.warm()
		b.wipeAndFound()
		b.must(b.nodes[1].Flush())
		b.nodes[2].Kill()
		old.take("x", MaxWait(20*time.Second))
	})
}

func TestFounderThatDiedDoesNotFenceTheNext(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		old := b.warm()
		b.nodes[2].Kill()
		b.must(errors.Join(b.nodes[0].Restart(), b.nodes[1].Restart()))
		var died atomic.Bool
		old.delay("store", time.Hour, func() bool { died.Store(true); return true })
		b.eventually("its strike", func() bool { old.status(""); return died.Load() })
		old.cut()
		b.must(old.Close())
		b.client().take("x", MaxWait(20*time.Second))
	})
}

func TestCopiesOfMembersAreNoSignOfLoss(t *testing.T) {
	t.Parallel()
	simulatedFresh(t, 5, func(b *bed) {
		b.admitAll(0, 1, 2)
		holder, rival := b.clientOf([]int{0, 1, 2}, false), b.clientOf([]int{2, 3, 4}, false)
		for i := range 2 {
			clone, err := b.nodes[i].Split()
			b.must(err)
			defer clone.Close()
			rival.links[3+i].MoveTo(clone)
		}
		holder.cut(2)
		holder.take("x")
		_, err := rival.Lock(b.ctx, "x", MaxWait(5*testTTL))
		b.is(err, ErrNoQuorum)
	})
}

func TestFloorComesFromTheClocks(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		c := b.warm()
		before := c.token("x")
		b.must(b.nodes[0].Restart())
		c.awaitAllVoting()
		b.must(b.nodes[0].ShiftClock(-time.Hour))
		if after := b.client().token("x"); after <= before {
			b.Fatalf("token %d after %d", after, before)
		}
	})
}
