package redlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// A snapshot is one name as the nodes see it.
type snapshot struct {
	status  Status
	count   members.Count
	holds   []sighting // that have a majority, or may have with the nodes that do not vote; holds before reservations, oldest first
	certain bool       // a majority agrees on each of them
}

// A sighting is one hold or reservation as the nodes see it.
type sighting struct {
	script.Hold
	lefts  []time.Duration // on each node that has it
	agreed int             // how many of them have its highest token
}

// isPending reports whether it is an attempt whose token has not been accepted yet.
func (s sighting) isPending() bool { return s.Kind == script.Writer && s.Token == 0 }

// start asks every node about a name, and to tell watchers of its changes for a time.
func (in inspector) start(name string, watch time.Duration) *members.Round {
	op := script.Op{Kind: script.Inspect, Target: script.NewTarget(in.cfg.Prefix, name), Millis: script.Millis(watch)}
	return in.quorum.nodes.Start(op, nil, time.Now(), nil)
}

// look reads the answers to start. It does not wait for a minority that is overdue.
func (in inspector) look(ctx context.Context, round *members.Round, name string) (snapshot, error) {
	round.Wait(ctx, func(c members.Count) bool { return vote.Answered(c.Tally) != vote.Undecided })
	count := round.WaitUntilOverdue(ctx, members.Count.Complete)
	if dataVotes(count) > 0 {
		count = round.WaitForAll(ctx) // a slow node may decide whether it is a lock at all
	}
	seen := snapshot{status: Status{Name: name}, count: count, holds: sightings(count), certain: true}
	seen.describe()
	switch {
	case vote.Answered(count.Tally) != vote.Yes:
		return seen, withCause(count.Err(), ctx.Err())
	case dataVotes(count) >= count.Need:
		return snapshot{}, fmt.Errorf("redlock: %w", script.ErrData)
	}
	return seen, nil
}

// dataVotes returns how many voters have a key of the name that is no lock.
func dataVotes(count members.Count) (n int) {
	for _, r := range count.Replies {
		if r.Err == nil && r.Data {
			n++
		}
	}
	return n
}

func isHolder(h script.Hold) bool {
	return h.Kind.Held() || h.Kind == script.Reservation || h.Kind == script.Foreign
}

// holdsOf returns the entries that the voters of an Inspect have reported.
func holdsOf(count members.Count) (holds []script.Hold) {
	for _, r := range count.Replies {
		if r.Err == nil {
			holds = append(holds, r.Holds...)
		}
	}
	return holds
}

func sightings(count members.Count) (all []sighting) {
	type key struct {
		owner    string
		reserved bool
	}
	index := map[key]int{}
	for _, h := range holdsOf(count) {
		if !isHolder(h) {
			continue
		}
		k := key{h.Owner, h.Kind == script.Reservation}
		if _, known := index[k]; !known {
			index[k], all = len(all), append(all, sighting{Hold: h})
		}
		s := &all[index[k]]
		s.lefts, s.Age = append(s.lefts, h.Left), max(s.Age, h.Age)
		if h.Kind.Broken() {
			s.Kind = h.Kind
		}
		if h.Token > s.Token {
			s.Token, s.About, s.agreed = h.Token, h.About, 0
		}
		if h.Token == s.Token {
			s.agreed++
		}
	}
	unknown := count.Places() - count.Voters()
	all = slices.DeleteFunc(all, func(s sighting) bool { return len(s.lefts)+unknown < count.Need })
	slices.SortFunc(all, func(a, b sighting) int {
		if aLast, bLast := a.Kind == script.Reservation, b.Kind == script.Reservation; aLast && !bLast {
			return 1
		} else if bLast && !aLast {
			return -1
		}
		return cmp.Or(cmp.Compare(b.Age, a.Age), strings.Compare(a.Owner, b.Owner))
	})
	return all
}

func (seen *snapshot) describe() {
	s, need := &seen.status, seen.count.Need
	for i, h := range seen.holds {
		reservation := h.Kind == script.Reservation
		if i == 0 {
			_, s.Value = h.About.Split()
			s.Token, s.Age, s.Shared, s.Broken = h.Token, h.Age, h.Kind.Shared(), true
		}
		if i == 0 || !reservation {
			s.Holders, s.Broken = append(s.Holders, h.String()), s.Broken && h.Kind.Broken()
			seen.certain = seen.certain && h.agreed >= need && !h.isPending()
		}
		s.Held, s.Reserved, s.Left = s.Held || !reservation, s.Reserved || reservation, max(s.Left, agreed(h.lefts, need))
	}
	var waiters []int
	var longest []script.Queued
	for _, r := range seen.count.Replies {
		if r.Err != nil {
			continue
		}
		callers := 0
		for _, queued := range r.Queue {
			callers += queued.Callers
		}
		if waiters = append(waiters, callers); len(r.Queue) > len(longest) {
			longest = r.Queue
		}
	}
	if len(waiters) > 0 {
		s.Waiters = agreed(waiters, need)
	}
	slices.SortFunc(longest, func(a, b script.Queued) int { return cmp.Compare(a.Ticket, b.Ticket) })
	listed := map[string]bool{"": true}
	for _, queued := range longest {
		if s.Waiters > 0 && !listed[queued.Label] {
			listed[queued.Label], s.Waiting = true, append(s.Waiting, queued.Label)
		}
	}
}

// agreed returns the most that a majority reports, or with fewer reports the least.
func agreed[T cmp.Ordered](reports []T, need int) T {
	slices.Sort(reports)
	return reports[max(len(reports)-need, 0)]
}
