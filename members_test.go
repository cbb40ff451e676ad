package redlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/testbed"
)

// holdQuietly takes a lock on just the given nodes, for a holder that then stops
// talking. Nothing but a copy can put it on another node.
func (b *bed) holdQuietly(name string, nodes ...int) *Lock {
	holder := b.client(longTTL)
	holder.status("")
	for i := range b.nodes {
		if !slices.Contains(nodes, i) {
			holder.cut(i)
		}
	}
	l := holder.take(name, TTL(time.Minute))
	holder.cut()
	return l
}

// staysTaken fails if a client that reaches all but some nodes gets the lock.
func (b *bed) staysTaken(name string, unreached ...int) {
	b.Helper()
	rival := b.client(longTTL)
	if rival.status(""); len(unreached) > 0 {
		rival.cut(unreached...)
	}
	_, err := rival.TryLock(b.ctx, name)
	b.is(err, ErrTaken)
	rival.heal()
}

// before runs f once, before the first call of a script reaches one of the nodes.
func (p *peer) before(name string, f func(), nodes ...int) {
	var used atomic.Bool
	p.set(testbed.Faults{Script: func(args []string) testbed.Fate {
		if script.NameOf(args[1]) == name && !used.Swap(true) {
			f()
		}
		return testbed.Fate{}
	}}, nodes...)
}

// delay holds up the calls of a script for which when, if given, returns true.
func (p *peer) delay(name string, d time.Duration, when func() bool, nodes ...int) {
	p.set(testbed.Faults{Script: func(args []string) testbed.Fate {
		if script.NameOf(args[1]) == name && (when == nil || when()) {
			return testbed.Fate{Delay: d}
		}
		return testbed.Fate{}
	}}, nodes...)
}

func patient(cfg *Config) { cfg.MaxTTL, cfg.NodeTimeout = time.Minute, 5*time.Second }

func TestSplitBrainGivesOneHolder(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		old, moved := b.warm(longTTL), b.client(longTTL)
		replica, err := b.nodes[0].Split()
		b.must(err)
		defer replica.Close()
		moved.links[0].MoveTo(replica)
		// The old master's client tries just after the others were read for the copy.
		old.cut(2)
		var first *Lock
		moved.before("install", func() { first, _ = old.TryLock(b.ctx, "x") }, 0)
		moved.awaitAllVoting()
		moved.cut(1)
		if _, err := moved.TryLock(b.ctx, "x"); first != nil || err != nil {
			b.Fatalf("the old side got %v, and the new side %v", first, err)
		}
		old.heal()
		b.eventually("the old master to learn", func() bool { return old.status("").Nodes[0].Quarantine > 50*time.Second })
		if moved.heal(); !moved.status("").Nodes[0].Voting {
			b.Fatal("the old master struck back")
		}
	})
}

func TestRecoveryCopiesWhatABareMajorityHas(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		b.holdQuietly("x", 0, 3, 4)
		b.must(b.nodes[0].Restart())
		began := time.Now()
		b.warm(func(cfg *Config) { cfg.MaxTTL = 24 * time.Hour })
		b.took("recovery", began, 10*time.Millisecond, 5*time.Second)
		b.staysTaken("x", 3, 4)
	})
}

func TestReservationsSurviveARollingRestart(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		c := b.warm()
		b.must(c.take("job", MinHold(30*time.Minute)).Unlock())
		receipt, err := c.take("x").Detach(b.ctx, time.Hour)
		b.must(err)
		for _, n := range b.nodes {
			b.must(n.Restart())
			c.awaitAllVoting()
		}
		b.staysTaken("job")
		if left := c.status("job").Left; left > 30*time.Minute+time.Second {
			b.Fatalf("it has grown to %v", left)
		}
		_, err = c.Resume(b.ctx, receipt)
		b.must(err)
	})
}

func TestHoldReleasedDuringACopyDoesNotStay(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		holder, c := b.warm(patient), b.client(patient)
		l := holder.take("x")
		holder.cut(0)
		b.must(b.nodes[0].Flush())
		c.before("install", func() { _ = l.Unlock() }, 0)
		if c.awaitAllVoting(); b.copies("x", 0) != 0 {
			b.Fatal("the hold stayed behind")
		}
		holder.heal()
	})
}

func TestReleaseReachesANodeThatWasCopiedTo(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		c := b.warm(longTTL)
		b.must(b.raw(0).Set(b.ctx, "x", "another's", time.Minute).Err()) // so node 0 refuses, and is owed no release
		l := c.take("x")
		synctest.Sleep(time.Millisecond) // for that refusal to arrive
		b.must(b.nodes[0].Flush())
		c.awaitAllVoting()
		b.must(l.Unlock())
		b.awaitGone("x")
	})
}

func TestRecoveryUnderLoad(t *testing.T) {
	b := realBed(t, 5)
	c, err := b.direct(b.nodes.Addrs(), Config{MaxTTL: time.Minute})
	b.must(err)
	holds := sized(100, 100_000)
	check := b.holdMany(c, holds, TTL(time.Minute))
	ctx, stop := context.WithCancel(b.ctx)
	var load sync.WaitGroup
	var stall atomic.Int64
	for i := range 8 {
		load.Go(func() {
			for ctx.Err() == nil {
				began := time.Now()
				if err := c.Do(b.ctx, fmt.Sprint("busy", i%2), func(context.Context, int64) error { return nil }, TTL(time.Minute), MaxWait(20*time.Second)); err != nil {
					b.Error(err)
					return
				}
				stall.Store(max(stall.Load(), int64(time.Since(began))))
			}
		})
	}
	for _, n := range b.nodes {
		b.must(n.Restart())
		began := time.Now()
		b.eventually("the node", func() bool {
			s, _ := c.Inspect(b.ctx, "")
			return !slices.ContainsFunc(s.Nodes, func(n NodeStatus) bool { return !n.Voting })
		})
		b.Logf("back after %v with %d locks held", time.Since(began), holds)
	}
	stop()
	load.Wait()
	b.Logf("the longest wait was %v", time.Duration(stall.Load()))
	listed, began := 0, time.Now()
	for _, err := range c.List(b.ctx, "held") {
		b.must(err)
		listed++
	}
	if b.Logf("listed in %v", time.Since(began)); listed != holds {
		b.Fatalf("%d were listed", listed)
	}
	check()
}

func TestAddingAndRemovingKeepsLocksAndTokens(t *testing.T) {
	t.Parallel()
	everywhereFresh(t, 5, func(b *bed) {
		b.admitAll(0, 1, 2)
		c := b.client(longTTL)
		c.status("")
		c.cut(2)
		before := c.leap("tokens", 0, 1)
		c.heal()
		b.holdQuietly("x", 0, 1)
		b.is(c.AddNode(b.ctx, "elsewhere"), ErrConfig)
		b.is(c.RemoveNode(b.ctx, nodeAddr(4)), ErrConfig)
		b.must(c.RemoveNode(b.ctx, nodeAddr(0)))
		b.must(c.RemoveNode(b.ctx, " REDIS://"+nodeAddr(1)))
		b.staysTaken("x")
		b.is(c.RemoveNode(b.ctx, nodeAddr(2)), ErrConfig)
		b.must(errors.Join(c.AddNode(b.ctx, nodeAddr(3)), c.AddNode(b.ctx, nodeAddr(4)), c.AddNode(b.ctx, nodeAddr(4))))
		b.nodes[2].Kill()
		b.staysTaken("x")
		b.must(c.RemoveNode(b.ctx, nodeAddr(2)))
		if after, s := c.token("tokens"), c.status(""); after <= before || !s.Nodes[0].Stranger || s.Quorum != 2 {
			b.Fatalf("token %d after %d, %+v", after, before, s)
		}
	})
}

func TestRemovalWaitsForEveryMember(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		c := b.warm(longTTL)
		b.nodes[4].Kill()
		b.says(c.RemoveNode(b.ctx, nodeAddr(0)), "has not reached "+nodeAddr(4))
		b.says(c.AddNode(b.ctx, nodeAddr(0)), "has not reached")
		b.must(b.nodes[4].Restart())
		b.eventually("the change", func() bool { return c.AddNode(b.ctx, nodeAddr(0)) == nil })
	})
}

func TestChangeStartsWithARewriteOnAMajority(t *testing.T) {
	t.Parallel()
	simulatedFresh(t, 4, func(b *bed) {
		b.admitAll(0, 1, 2)
		c := b.client(longTTL)
		var stores atomic.Int32
		c.delay("store", time.Hour, nil, 1, 2)
		c.delay("scan", 0, func() bool { return stores.Add(1) > 0 }, 0)
		c.delay("store", 0, func() bool { return stores.Add(1) > 0 }, 3)
		if err := c.AddNode(b.timeout(700*time.Millisecond), nodeAddr(3)); err == nil || stores.Load() != 1 {
			b.Fatalf("%v, after %d steps", err, stores.Load())
		}
	})
}

func TestOtherListsGiveNoSecondHolder(t *testing.T) {
	t.Parallel()
	everywhereFresh(t, 5, func(b *bed) {
		b.admitAll(0, 1, 2)
		first := b.clientOf([]int{0, 1, 2}, false)
		l := first.take("x")
		for _, list := range [][]int{{2, 3, 4}, {0}} {
			_, err := b.clientOf(list, false).Lock(b.ctx, "x")
			b.is(err, ErrConfig)
			b.says(err, "the set has node0:1, node1:1, node2:1")
		}
		b.must(l.Unlock())
		longer := b.clientOf([]int{1, 2, 3}, false)
		longer.token("x")
		if s := longer.status(""); !s.Nodes[2].Stranger || !slices.Equal(s.Unlisted, []string{nodeAddr(0)}) || s.Quorum != 2 {
			b.Fatalf("%+v", s)
		}
	})
}

func TestNodeOfAnotherSetIsOnlyThatNodesError(t *testing.T) {
	t.Parallel()
	everywhereFresh(t, 4, func(b *bed) {
		b.admitAll(0)
		_, err := b.clientOf([]int{0, 1, 2}, false).TryLock(b.ctx, "x") // this list is the one node's set, and two strangers
		b.must(err)
		b.admitAll(1, 2, 3)
		c := b.clientOf([]int{0, 1, 2}, false)
		c.cut(1, 2)
		_, err = c.TryLock(b.ctx, "y")
		b.is(err, ErrNoQuorum)
		c.heal()
		c.token("y")
		b.says(c.status("").Nodes[0].Err, "another set")
	})
}

func TestVoterThatRefusesWritesHoldsUpNoRecovery(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		c := b.warm(longTTL)
		b.must(errors.Join(b.nodes[0].RefuseWrites(true), b.nodes[4].Restart()))
		b.eventually("node 4", func() bool { return c.status("").Nodes[4].Voting })
	})
}
