package redlock

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/testbed"
	"github.com/redlock/redlock/internal/vote"
)

// A climate is the faults that a schedule may use, which decide the promises
// that it must keep.
type climate struct {
	calm   bool // no faults but breaks
	losses losses
	clocks clocks
}

type losses string

const (
	noLoss  losses = "no node loses data"
	anyLoss losses = "any nodes lose data"
)

type clocks string

const (
	steady  clocks = "steady"
	skewed  clocks = "set apart by less than MaxTTL"
	jumping clocks = "jumping"
)

func climateOf(seed uint64) climate { return climates[seed%uint64(len(climates))] }

var climates = []climate{
	{calm: true, losses: noLoss, clocks: steady},
	{losses: anyLoss, clocks: steady},
	{losses: noLoss, clocks: jumping},
	{losses: anyLoss, clocks: skewed},
	{losses: noLoss, clocks: steady},
	{losses: anyLoss, clocks: steady},
	{losses: anyLoss, clocks: skewed},
}

// promises returns what must hold in the climate. Tokens, fences and progress
// must hold in all of them.
func (c climate) promises() promises {
	return promises{exclusion: c.clocks != jumping, fairness: c.calm}
}

// skewClocks sets the nodes' clocks apart before any lock is taken.
func (s *schedule) skewClocks(random *rand.Rand) {
	for _, n := range s.nodes {
		s.must(n.ShiftClock(upTo(random, s.ttl*9/10)))
	}
}

// inject causes one fault that the climate allows, or ends some.
func (s *schedule) inject(random *rand.Rand) {
	faults := []func(*rand.Rand){s.breakHolder}
	if !s.calm {
		faults = append(faults, s.partition, s.partition, s.garble, s.garble, s.freeze, s.stall, s.jumpClient, s.recover, s.recover, s.recover)
	}
	if s.losses == anyLoss {
		faults = append(faults, s.loseData, s.loseData, s.loseData, s.kill, s.save)
	}
	if s.clocks == jumping {
		faults = append(faults, s.jumpNodes, s.jumpNodes, s.jumpNodes)
	}
	faults[random.IntN(len(faults))](random)
}

// some picks nodes: mostly a minority, sometimes a majority or all.
func (s *schedule) some(random *rand.Rand) []int {
	n := len(s.nodes)
	return random.Perm(n)[:[]int{1, 1, 1, (n - 1) / 2, (n - 1) / 2, vote.Majority(n), n}[random.IntN(7)]]
}

func (s *schedule) somePeer(random *rand.Rand) *peer { return s.peers[random.IntN(len(s.peers))] }

func (s *schedule) partition(random *rand.Rand) {
	p, nodes, ways := s.somePeer(random), s.some(random), 1+random.IntN(3)
	faults := testbed.Faults{CutRequests: ways&1 != 0, CutReplies: ways&2 != 0}
	s.history.fault("cut %s from nodes %v: requests %t, replies %t", p.cfg.Label, nodes, faults.CutRequests, faults.CutReplies)
	p.set(faults, nodes...)
}

// garble makes links slow, and delays, repeats or loses the reply of some calls.
func (s *schedule) garble(random *rand.Rand) {
	p, nodes, seed := s.somePeer(random), s.some(random), random.Uint64()
	var calls atomic.Uint64
	faults := testbed.Faults{Delay: upTo(random, s.patience/8), Script: func([]string) (fate testbed.Fate) {
		switch random := rand.New(rand.NewPCG(seed, calls.Add(1))); random.IntN(8) {
		case 0:
			fate.Delay = upTo(random, s.patience)
		case 1:
			fate.Delay = upTo(random, 3*s.ttl)
		case 2:
			fate.Repeat = upTo(random, s.patience)
		case 3:
			fate.Repeat = upTo(random, 3*s.ttl)
		case 4:
			fate.LoseReply = true
		}
		return fate
	}}
	s.history.fault("garble the links of %s to nodes %v", p.cfg.Label, nodes)
	p.set(faults, nodes...)
}

func (s *schedule) each(random *rand.Rand, what string, do func(testbed.Node) error) {
	nodes := s.some(random)
	s.history.fault("%s nodes %v", what, nodes)
	for _, i := range nodes {
		if err := do(s.nodes[i]); err != nil {
			s.Errorf("%s node %d: %v", what, i, err)
		}
	}
}

func (s *schedule) freeze(random *rand.Rand) {
	s.each(random, "freeze", func(n testbed.Node) error { n.Freeze(); return nil })
}

func (s *schedule) kill(random *rand.Rand) {
	s.each(random, "kill", func(n testbed.Node) error { n.Kill(); s.dead[n] = true; return nil })
}

func (s *schedule) save(*rand.Rand) {
	s.history.remedy("snapshot every node")
	for _, n := range s.nodes {
		s.must(n.Save())
	}
}

func (s *schedule) loseData(random *rand.Rand) {
	switch random.IntN(7) {
	case 0, 1:
		s.each(random, "restart blank", testbed.Node.Restart)
	case 2, 3:
		s.each(random, "restart from an old file", testbed.Node.Restore)
	case 4:
		s.each(random, "flush", testbed.Node.Flush)
	case 5:
		s.each(random, "evict from", testbed.Node.Evict)
	case 6:
		s.each(random, "promote a replica of", testbed.Node.Promote)
	}
}

func (s *schedule) jumpNodes(random *rand.Rand) {
	by := s.jump(random)
	s.each(random, fmt.Sprint("jump by ", by, " the clocks of"), func(n testbed.Node) error { return n.ShiftClock(by) })
}

func (s *schedule) jumpClient(random *rand.Rand) {
	p, by := s.somePeer(random), s.jump(random)
	s.history.fault("jump the clock of %s by %v", p.cfg.Label, by)
	p.shift.Add(int64(by))
}

// jump returns how far to move a clock. Keys outlive a jump back by as much,
// which the wait for progress must be able to sit out.
func (s *schedule) jump(random *rand.Rand) time.Duration {
	return []time.Duration{time.Hour, s.ttl, s.ttl / 3, -s.ttl / 3, -2 * s.ttl}[random.IntN(5)]
}

func (s *schedule) stall(*rand.Rand) {
	s.history.fault("pause the next holder")
	s.stalls.Add(1)
}

func (s *schedule) breakHolder(random *rand.Rand) {
	p, name := s.somePeer(random), chaosNames[random.IntN(len(chaosNames))]
	if holders := p.status(name).Holders; len(holders) > 0 {
		s.history.fault("break %s's hold on %s: %v", holders[0], name, p.Break(s.ctx, name, holders[0]))
	}
}

func (s *schedule) recover(*rand.Rand) {
	s.history.remedy("heal every link, and start or thaw every node")
	for _, p := range s.peers {
		p.heal()
	}
	for _, n := range s.nodes {
		if n.Thaw(); s.dead[n] {
			s.must(n.Restore())
		}
	}
	clear(s.dead)
}

// relent ends the faults, but may leave a minority of the nodes frozen for good.
func (s *schedule) relent(random *rand.Rand) {
	s.stalls.Store(0)
	s.recover(random)
	if frozen := random.Perm(len(s.nodes))[:random.IntN((len(s.nodes)+1)/2)]; !s.calm && len(frozen) > 0 {
		s.history.fault("freeze nodes %v for good", frozen)
		for _, i := range frozen {
			s.nodes[i].Freeze()
		}
	}
}
