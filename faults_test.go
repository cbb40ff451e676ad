package redlock

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/script"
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
	noLoss     losses = "no node loses data"
	anyLoss    losses = "any nodes lose data"
	oneAtATime losses = "one node at a time fails in any way, under steady eviction"
	changing   losses = "members change and brains split, with other lists and MaxTTLs"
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
	{losses: oneAtATime, clocks: steady},
	{losses: changing, clocks: steady},
	{losses: changing, clocks: steady},
	{losses: changing, clocks: steady},
}

// promises returns what must hold in the climate. Tokens, fences and progress
// must hold in all of them.
func (c climate) promises() promises {
	return promises{exclusion: c.clocks != jumping, fairness: c.calm, keeping: c.losses == oneAtATime,
		reservations: c.clocks != jumping && c.losses != anyLoss, usable: c.losses != changing}
}

// skewClocks sets the nodes' clocks apart before any lock is taken.
func (s *schedule) skewClocks(random *rand.Rand) {
	for _, n := range s.nodes {
		s.must(n.ShiftClock(random.N(s.ttl * 9 / 10)))
	}
}

// inject causes one fault that the climate allows, or ends some.
func (s *schedule) inject(random *rand.Rand) {
	faults := []func(*rand.Rand){s.breakHolder}
	if s.losses == oneAtATime {
		faults = append(faults, s.nextVictim, s.nextVictim, s.nextVictim, s.loseData, s.loseData, s.loseData, s.kill, s.freeze, s.partition, s.blackHole, s.refuseWrites, s.flood)
	} else if !s.calm {
		faults = append(faults, s.blackHole, s.refuseWrites, s.evict, s.partition, s.partition, s.garble, s.garble, s.freeze, s.stall, s.jumpClient, s.recover, s.recover, s.recover)
	}
	if s.losses == anyLoss {
		faults = append(faults, s.loseData, s.loseData, s.loseData, s.loseData, s.kill, s.save, s.hinderRepair)
	}
	if s.losses == changing {
		faults = append(faults, s.loseData, s.loseData, s.loseData, s.save, s.split, s.split, s.split, s.hinderRepair, s.hinderRepair, s.hinderRepair,
			s.changeMembers, s.changeMembers, s.changeMembers, s.changeMembers)
	}
	if s.clocks == jumping {
		faults = append(faults, s.jumpNodes, s.jumpNodes, s.jumpNodes)
	}
	faults[random.IntN(len(faults))](random)
}

// some picks nodes: mostly a minority, sometimes a majority or all.
func (s *schedule) some(random *rand.Rand) []int {
	n := len(s.nodes)
	if s.losses == oneAtATime {
		return []int{s.victim}
	} else if s.losses == changing && random.IntN(8) > 0 {
		return []int{random.IntN(n)}
	}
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
	faults := testbed.Faults{Delay: random.N(s.patience / 8), Script: func([]string) (fate testbed.Fate) {
		switch random := rand.New(rand.NewPCG(seed, calls.Add(1))); random.IntN(8) {
		case 0:
			fate.Delay = random.N(s.patience)
		case 1:
			fate.Delay = random.N(3 * s.ttl)
		case 2:
			fate.Repeat = random.N(s.patience)
		case 3:
			fate.Repeat = random.N(3 * s.ttl)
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
	s.history.remedy("back up and snapshot every node")
	for _, n := range s.nodes {
		s.must(n.Save())
		// From then on a real server has a lasting replication id, which its successors show too.
		if replica, _ := n.Split(); replica != nil {
			replica.Close()
		}
	}
}

func (s *schedule) loseData(random *rand.Rand) {
	switch random.IntN(6) {
	case 0, 1:
		s.each(random, "restart blank", testbed.Node.Restart)
	case 2, 3:
		s.each(random, "restart from an old file", testbed.Node.Restore)
	case 4:
		s.each(random, "flush", testbed.Node.Flush)
	case 5:
		s.each(random, "promote a replica of", testbed.Node.Promote)
	}
}

func (s *schedule) evict(random *rand.Rand) {
	s.each(random, "evict all but meta from", testbed.Node.Evict)
}

func (s *schedule) refuseWrites(random *rand.Rand) {
	s.each(random, "refuse writes on", func(n testbed.Node) error { return n.RefuseWrites(true) })
}

func (s *schedule) blackHole(random *rand.Rand) {
	p, nodes := s.somePeer(random), s.some(random)
	s.history.fault("black-hole the connections of %s to nodes %v", p.cfg.Label, nodes)
	for _, i := range nodes {
		p.links[i].BlackHole()
	}
}

// flood has many callers of one client ask for other names at once.
func (s *schedule) flood(random *rand.Rand) {
	p, callers := s.somePeer(random), 30
	if s.real {
		callers = 3000
	}
	s.history.fault("flood %s with %d callers", p.cfg.Label, callers)
	for _, name := range names("flood", callers) {
		s.background.Go(func() { _ = p.Do(s.ctx, name, func(context.Context, int64) error { return nil }, MaxWait(s.patience)) })
	}
}

// nextVictim ends the faults, and moves on once every node votes for every client.
func (s *schedule) nextVictim(random *rand.Rand) {
	s.recover(random)
	for _, p := range s.peers {
		p.awaitAllVoting()
	}
	s.victim = random.IntN(len(s.nodes))
}

// split moves an address to a promoted replica, for some clients. The old master lives on.
func (s *schedule) split(random *rand.Rand) {
	i := random.IntN(len(s.nodes))
	replica, err := s.nodes[i].Split()
	if s.must(err); replica == nil {
		return
	}
	s.Cleanup(replica.Close)
	s.others, s.nodes[i] = append(s.others, s.nodes[i]), replica
	moved := random.Perm(len(s.peers))[:1+random.IntN(len(s.peers))]
	s.history.fault("split node %d, and move its address for clients %v", i, moved)
	for _, j := range moved {
		s.peers[j].links[i].MoveTo(replica)
		s.peers[j].links[i].BlackHole()
	}
}

// hinderRepair has a client stall or die at a random step of its next repair.
func (s *schedule) hinderRepair(random *rand.Rand) {
	p, step, dies, late := s.somePeer(random), 1+random.Int64N(int64(5*len(s.nodes))), random.IntN(2) == 0, random.N(3*s.ttl)
	s.history.fault("hinder %s at step %d of a repair: dies %t, or is %v late", p.cfg.Label, step, dies, late)
	var steps atomic.Int64
	p.set(testbed.Faults{Script: func(args []string) testbed.Fate {
		if !slices.Contains([]string{"promise", "store", "scan", "install", "found"}, script.NameOf(args[1])) {
			return testbed.Fate{}
		}
		if n := steps.Add(1); n == step && dies {
			p.cut()
		} else if n >= step && n < step+3 {
			return testbed.Fate{Delay: late, Repeat: late}
		}
		return testbed.Fate{}
	}})
	s.loseData(random)
}

func (s *schedule) changeMembers(random *rand.Rand) {
	p, addr := s.somePeer(random), nodeAddr(random.IntN(len(s.nodes)))
	what, change := "remove", p.RemoveNode
	if status := p.status(""); random.IntN(3) > 0 {
		if i := slices.IndexFunc(status.Nodes, func(n NodeStatus) bool { return n.Stranger }); i >= 0 {
			what, change, addr = "add", p.AddNode, status.Nodes[i].Addr
		}
	}
	s.history.fault("%s %s through %s", what, addr, p.cfg.Label)
	ctx := s.timeout(3 * s.ttl)
	s.background.Go(func() { _ = change(ctx, addr) })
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
		defer s.history.noteBreak(name, time.Now())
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
		s.must(n.RefuseWrites(false))
	}
	clear(s.dead)
}

// relent ends the faults, but may leave a minority of the nodes frozen for good.
func (s *schedule) relent(random *rand.Rand) {
	s.stalls.Store(0)
	s.recover(random)
	s.background.Wait()
	if s.losses == changing {
		s.others.Close()
		for i, n := range s.nodes {
			s.peers[0].links[i].MoveTo(n)
		}
		time.Sleep(3 * s.ttl) // for what was delayed
		_, err := s.peers[0].Inspect(s.ctx, "")
		s.stuck.Store(err != nil)
	} else if s.losses == oneAtATime {
		return
	} else if frozen := random.Perm(len(s.nodes))[:random.IntN((len(s.nodes)+1)/2)]; !s.calm && len(frozen) > 0 && !s.dividesSets(frozen) {
		s.history.fault("freeze nodes %v for good", frozen)
		for _, i := range frozen {
			s.nodes[i].Freeze()
		}
	}
}

// dividesSets reports whether the nodes other than these belong to several sets, of which none
// has a majority. That looks like a wrong list, so it waits for the rest or for an operator.
func (s *schedule) dividesSets(without []int) bool {
	members, most := map[string]int{}, 0
	for i := range s.nodes {
		if slices.Contains(without, i) {
			continue
		}
		if set := script.Stamp(s.raw(i).HGet(s.ctx, metaKey, "stamp").Val()).Set(); set != "" {
			members[set]++
			most = max(most, members[set])
		}
	}
	return len(members) > 1 && most < vote.Majority(len(s.nodes))
}
