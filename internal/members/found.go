package members

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// found gives a set without a voting majority one, once its wait is over.
func (s *Set) found(ctx context.Context, v *Survey) error {
	if v.isFirstUse() {
		return s.foundAnew(ctx, v)
	}
	return s.foundAgain(ctx, v, v.evidence(), v.waitOf)
}

// foundAnew makes the first record. Every node that answers takes a claim to it before
// any votes, so founders of the same nodes end with one record.
func (s *Set) foundAnew(ctx context.Context, v *Survey) error {
	if slices.ContainsFunc(v.all, v.hasTwin) {
		return v.Err()
	}
	record := &Record{Stamp: script.NewStamp(newID(), 0, 0)}
	for i, n := range v.roster.nodes {
		place := newPlace(n.Addr, "")
		if p := v.peer(i); p != nil {
			place.Nonce = p.Nonce
		}
		record.Places = append(record.Places, place)
	}
	for _, p := range v.all {
		if claimed := parseRecord(p.Claim); claimed != nil && v.canFinish(claimed) {
			record = claimed
		} else if claimed != nil {
			return errInterrupted
		}
	}
	// Rivals meet at the first node, as all go in the order of the nonces.
	named := slices.DeleteFunc(slices.Clone(v.all), func(p *peer) bool { return record.placeOf(p.Nonce) < 0 })
	slices.SortFunc(named, func(a, b *peer) int { return strings.Compare(a.Nonce, b.Nonce) })
	step := script.Step{Record: record.text(), Floor: v.floor()}
	for _, some := range [][]*peer{named[:1], named[1:]} {
		// Rule claim-all-first: a node could vote for a set that loses elsewhere.
		if len(s.askEach(ctx, some, script.Op{Kind: script.Claim}, step)) < len(some) {
			return errInterrupted
		}
	}
	if len(s.store(ctx, record, named)) == 0 {
		return errInterrupted
	}
	return nil
}

// canFinish reports whether every incarnation that a claim names answers, and has no other.
func (v *Survey) canFinish(claim *Record) bool {
	return !slices.ContainsFunc(claim.Places, func(place Place) bool {
		return place.Nonce != "" && !slices.ContainsFunc(v.all, func(p *peer) bool {
			return p.Nonce == place.Nonce && (p.Claim == "" || parseRecord(p.Claim).stamp() == claim.Stamp)
		})
	})
}

// eraseLeftovers makes blank the nodes that a founder claimed and has abandoned, and those
// of this set's places that still have an earlier set. To any set that might count on
// such a node, that is a loss of data like any other.
func (s *Set) eraseLeftovers(ctx context.Context, v *Survey) bool {
	return len(those(v.all, func(p *peer) bool {
		claim := parseRecord(p.Claim)
		abandoned := claim != nil && p.Claimed > 3*s.cfg.Timeout && (p.place >= 0 || (v.isFirstUse() && !v.canFinish(claim)))
		return (abandoned || v.isOfDeadSet(p)) && s.askPeer(ctx, p, script.Op{Kind: script.Erase, Stamp: p.Stamp}, script.Step{}).Code == script.OK
	})) > 0
}

// isOfDeadSet reports whether the node has, from its silence or an old file, a set that has lost all and
// was founded anew: a place waits for it, and a majority of its old set votes in this one.
func (v *Survey) isOfDeadSet(p *peer) bool {
	old := parseRecord(p.Record)
	awaitsIt := func(place Place) bool {
		return place.admits(p.addr, nil) && !slices.ContainsFunc(v.voters, func(voter *peer) bool { return voter.Nonce == place.Nonce })
	}
	if !v.Votes() || !v.isForeign(p) || old == nil || !slices.ContainsFunc(v.Record.Places, awaitsIt) {
		return false
	}
	gone := slices.DeleteFunc(slices.Clone(old.Places), func(place Place) bool {
		return !slices.ContainsFunc(v.voters, func(voter *peer) bool { return place.admits(voter.addr, nil) })
	})
	// Rule spare-other-sets: a mistake in a list would wipe a node that others use.
	return len(old.Places)-len(gone) < old.Need()
}

// noteStall starts the further wait of a set that has silent places.
func (s *Set) noteStall(ctx context.Context, v *Survey) {
	if _, possible := v.Wait(); possible && v.Record != nil && !v.isFirstUse() && v.isPartial() {
		s.askEach(ctx, slices.DeleteFunc(v.evidence(), func(p *peer) bool { return p.Stalled >= 0 }), script.Op{Kind: script.Stall}, script.Step{})
	}
}

// foundAgain gives a set that has lost its majority a new one, under the same id. Every
// old majority has a voter, whose locks are copied, or a lost node that has waited, so
// that its locks have expired.
func (s *Set) foundAgain(ctx context.Context, v *Survey, evidence []*peer, waitOf func(*peer) time.Duration) error {
	all := slices.DeleteFunc(union(v.voters, evidence), func(p *peer) bool { return p.Refusal != nil })
	lost := common(v.lost, all)
	settled := slices.DeleteFunc(slices.Clone(all), func(p *peer) bool { return p.Voter == "" && waitOf(p) > 0 })
	if v.Record == nil || len(settled) < v.Record.Need() {
		return v.Err()
	}
	// Taking the lock asks each node a second time: it must be the same incarnation, and
	// have no newer record. Nodes that were out at different times are no majority.
	return s.write(ctx, v, all, func(w *writer) error {
		return w.replace(lost, func(lost []*peer) ([]*peer, error) {
			// Rule ask-twice: see above.
			if len(w.peers) < len(all) {
				return nil, errInterrupted
			}
			copied, err := w.copy(w.peers, len(w.peers), v.floor())
			return common(lost, copied), err
		})
	})
}
