package members

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// A Survey is what the listed nodes say about themselves, read against the latest record.
type Survey struct {
	Count
	Record *Record // nil if there is none

	all    []*peer // the nodes that answered
	voters []*peer // that the record names, one for each place
	lost   []*peer // that are out, and may take a place that no voter has
}

// A peer is a node that has answered a survey.
type peer struct {
	script.State
	node  int
	addr  string
	place int // -1 if it has none
}

// Survey reads every node. Unless patient, it does not wait for nodes that are
// overdue once a majority is seen to vote.
func (s *Set) Survey(ctx context.Context, patient bool) *Survey {
	for {
		r := s.Start(script.Op{Kind: script.Read}, nil, time.Now(), nil)
		count := r.Wait(ctx, func(c Count) bool {
			return !patient && (c.Yes >= c.Need || c.Misconfigured() || c.metCluster())
		})
		if s.useCluster(ctx, r, count) {
			continue
		}
		if count.Yes < count.Need && !count.Misconfigured() {
			r.WaitForAll(ctx)
		}
		return s.classify(r.WaitUntilOverdue(ctx, Count.Complete))
	}
}

func (s *Set) classify(count Count) *Survey {
	v := &Survey{Count: count, Record: s.Record()}
	taken := map[int]bool{-1: true}
	for _, r := range slices.SortedFunc(slices.Values(count.Replies), func(a, b Reply) int { return a.Node - b.Node }) {
		if !r.answered() {
			continue
		}
		p := &peer{State: r.State, node: r.Node, addr: count.roster.nodes[r.Node].Addr, place: -1}
		v.all = append(v.all, p)
		if place := v.Record.placeOf(p.Voter); !taken[place] {
			p.place, taken[place], v.voters = place, true, append(v.voters, p)
		}
	}
	for _, p := range v.all {
		if v.Record == nil || p.Voter != "" || p.Why == script.Older || v.isForeign(p) || v.hasTwin(p) {
			continue
		}
		for i, place := range v.Record.Places {
			if p.place < 0 && !taken[i] && place.admits(p.addr, p.Report) {
				p.place, taken[i], v.lost = i, true, append(v.lost, p)
			}
		}
	}
	return v
}

func (v *Survey) isForeign(p *peer) bool {
	return p.Stamp != "" && p.Stamp.Set() != v.Record.stamp().Set()
}

// hasTwin reports whether another listed node is the same server. A cluster's nodes may be.
func (v *Survey) hasTwin(p *peer) bool {
	return v.roster.nodes[p.node].Tag == "" && slices.ContainsFunc(v.all, func(other *peer) bool { return other != p && sameServer(p.Report, other.Report) })
}

// Votes reports whether a majority votes.
func (v *Survey) Votes() bool { return v.Record != nil && len(v.voters) >= v.Record.Need() }

// Err returns nil if a lock could be taken, and otherwise says why not.
func (v *Survey) Err() error {
	count := v.Count
	count.Replies = slices.Clone(count.Replies)
	for i, r := range count.Replies {
		if r.Code == script.Refused { // more may be known by now than when it came
			count.Replies[i].Err = v.roster.whyNot(r.Node, v.Record)
		}
		if v.Record == nil && r.answered() && v.hasTwin(v.peer(r.Node)) {
			return fmt.Errorf("redlock: %w", count.Replies[i].Err)
		}
		if r.Err == nil && r.State.Refusal != nil {
			count.Replies[i].Err, count.Yes, count.Absent = r.State.Refusal, count.Yes-1, count.Absent+1
		}
	}
	if count.Yes >= count.Need {
		return nil
	}
	return count.Err()
}

func (v *Survey) peer(index int) *peer {
	if i := slices.IndexFunc(v.all, func(p *peer) bool { return p.node == index }); i >= 0 {
		return v.all[i]
	}
	return nil
}

// Longest returns the longest that a lock may last: MaxTTL, or a TTL that a node has granted lately.
func (v *Survey) Longest() time.Duration {
	longest := v.roster.set.cfg.MaxTTL
	for _, p := range v.all {
		longest = max(longest, p.Longest)
	}
	return longest
}

// floor returns what is above every token that may have been forgotten, if no voting majority can say.
func (v *Survey) floor() (floor int64) {
	for _, p := range v.all {
		// Rule floor-from-clocks: tokens would start again from what the survivors know.
		floor = max(floor, p.Top, micros(p.Clock))
	}
	return floor
}

// hasSuccessor reports whether the node was struck while alive, and another has its place.
func (v *Survey) hasSuccessor(p *peer) bool {
	return p.Why == script.Struck && !slices.Contains([]string{"", p.Nonce}, v.Record.Places[p.place].Nonce)
}

// isFirstUse reports whether a majority of the list answers, and nothing survives of any set.
// A client that remembers a record keeps to it while a node that may have it is silent.
func (v *Survey) isFirstUse() bool {
	listed := len(v.roster.nodes)
	if v.Record != nil && (listed < v.Record.Need() || len(v.all) < listed) {
		return false
	}
	// Rule found-only-on-blanks: a second set would overlap the first.
	used := slices.ContainsFunc(v.all, func(p *peer) bool { return p.Stamp != "" })
	return !used && len(v.all) >= vote.Majority(listed)
}

// evidence returns the lost nodes that show that their places have lost data.
func (v *Survey) evidence() []*peer {
	return slices.DeleteFunc(slices.Clone(v.lost), func(p *peer) bool {
		// Rule struck-is-no-loss: the old side of a split brain would found the set again.
		struck := v.hasSuccessor(p)
		// Rule evidence-at-address: a copy of a member, elsewhere, says nothing of the member.
		elsewhere := !v.Record.Places[p.place].admits(p.addr, nil)
		return struck || elsewhere
	})
}

// waitOf returns how long until every lock that the node may have forgotten has
// expired. While a place is silent, and may be voting for others, it is a further
// MaxTTL, during which no voting majority was found.
func (v *Survey) waitOf(p *peer) time.Duration {
	quarantine := Quarantine(v.Longest())
	wait := quarantine - p.Waited
	// Rule silence-is-no-loss: reservations and tokens that only silent nodes know would be given up at once.
	if !v.isFirstUse() && v.isPartial() {
		wait = max(wait+quarantine, quarantine-max(p.Stalled, 0))
	}
	return max(wait, 0)
}

func (v *Survey) isPartial() bool {
	return len(v.all) < len(v.roster.nodes) || len(v.voters)+len(v.evidence()) < len(v.Record.Places)
}

// Wait returns how long it is until a majority can vote, if enough nodes answer for that.
func (v *Survey) Wait() (time.Duration, bool) {
	var peers []*peer
	var missing int
	switch {
	case v.Votes():
		return 0, true
	case v.isFirstUse():
		peers, missing = v.all, vote.Majority(len(v.roster.nodes))
	case v.Record != nil:
		peers, missing = v.evidence(), v.Record.Need()-len(v.voters)
	}
	var waits []time.Duration
	var older time.Duration
	for _, p := range peers {
		waits = append(waits, v.waitOf(p))
	}
	for _, p := range v.all {
		if p.Why == script.Older {
			older = max(older, time.Millisecond-p.Waited)
		}
	}
	if missing == 0 || len(waits) < missing {
		return older, older > 0
	}
	slices.Sort(waits)
	if older > 0 && v.isFirstUse() {
		return older, true
	}
	// Rule wait-for-majority: a lock that the lost nodes granted may still be held.
	return waits[missing-1], true
}

// dueIn returns how long a lost node must wait to be recovered by a voting majority.
func (v *Survey) dueIn(p *peer) time.Duration {
	// Rule struck-waits: the two sides of a split brain would strike each other without pause.
	if v.hasSuccessor(p) {
		return max(Quarantine(v.roster.set.cfg.MaxTTL)-p.Waited, 0)
	}
	return 0
}

// NodeWait returns how long it is until a node that is out can vote, if that is known.
func (v *Survey) NodeWait(index int) time.Duration {
	p := v.peer(index)
	switch {
	case p == nil || p.Voter != "":
		return 0
	case p.Why == script.Older:
		return -p.Waited
	case !v.Votes():
		wait, _ := v.Wait()
		return wait
	case p.place >= 0:
		return v.dueIn(p)
	}
	return 0
}

// Unlisted returns the members that the client's list lacks.
func (v *Survey) Unlisted() (addrs []string) {
	for i := 0; v.Record != nil && i < len(v.Record.Places); i++ {
		place := v.Record.Places[i]
		if !slices.ContainsFunc(v.all, func(p *peer) bool { return p.place == i }) &&
			!slices.ContainsFunc(v.roster.nodes, func(n *node.Node) bool { return place.admits(n.Addr, nil) }) {
			addrs = append(addrs, place.Addr())
		}
	}
	return addrs
}
