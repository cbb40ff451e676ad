package redlock

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// anyName is the goal of a LockAny: a free name among some.
type anyName struct {
	request  *request
	names    []string
	claims   []*claim   // of the names tried so far, which come first in names
	refusals []*failure // of the latest try
	won      *claim
}

// sampleGrowth is how fast a search widens. Most calls find a free name among
// the first few, and do not pay for the rest.
const sampleGrowth = 8

func newAnyName(r *request) *anyName { return &anyName{request: r, names: slices.Clone(r.names)} }

// widen makes claims on up to n names in all, picking the new ones at random.
func (a *anyName) widen(n int) {
	for i := len(a.claims); i < min(n, len(a.names)); i++ {
		j := i + rand.N(len(a.names)-i)
		a.names[i], a.names[j] = a.names[j], a.names[i]
		a.claims = append(a.claims, a.request.newClaim(a.names[i]))
	}
}

func (a *anyName) try(ctx context.Context, entry script.Entry) (win, *failure) {
	for a.widen(1); ; a.widen(len(a.claims) * sampleGrowth) {
		a.refusals = a.refusals[:0]
		widest, at := len(a.claims) == len(a.names), entry
		if !widest {
			at = entry.Leaving()
		}
		free, failed := a.peek(ctx, at)
		for i := 0; i < len(free) && (failed == nil || failed.outcome == vote.Taken); i++ {
			var g grant
			free[i].entry = at
			if g, failed = a.request.acquire(ctx, free[i]); failed == nil {
				a.won = free[i]
				return win{a.won, g, (len(free) - i - 1) * len(a.names) / len(a.claims)}, nil
			}
			a.refusals = append(a.refusals, failed)
		}
		if failed.outcome != vote.Taken {
			return win{}, failed
		}
		if widest {
			for _, other := range a.refusals {
				failed.retry, failed.silent = min(failed.retry, other.retry), failed.silent || other.silent
			}
			return win{}, failed
		}
	}
}

// peek returns the claims that look free, in random order, and the last failure.
func (a *anyName) peek(ctx context.Context, entry script.Entry) (free []*claim, failed *failure) {
	if len(a.claims) == 1 {
		return a.claims, nil // taking it is as cheap as looking
	}
	rounds := make([]*members.Round, len(a.claims))
	for i, cl := range a.claims {
		cl.entry = entry
		rounds[i] = a.request.quorum.nodes.Start(cl.op(script.Peek, 0), cl.lanes, time.Now(), nil)
	}
	for i, round := range rounds {
		count, outcome := decide(ctx, round)
		if outcome == vote.Granted {
			free = append(free, a.claims[i])
			continue
		}
		if failed = newFailure(round, count, outcome, a.claims[i].name); outcome != vote.Taken {
			return nil, failed
		}
		a.refusals = append(a.refusals, failed)
	}
	rand.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	return free, failed
}

func (a *anyName) isTaken(ctx context.Context) bool {
	return !slices.ContainsFunc(a.refusals, func(f *failure) bool { return !f.isCertain(ctx) })
}

func (a *anyName) leaveQueues() {
	for _, cl := range a.claims {
		leaveQueue(a.request.quorum, cl, cl == a.won)
	}
}
