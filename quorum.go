package redlock

import (
	"context"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// This file is the Redlock algorithm. Every kind of lock, and all waiting, is
// built on its three steps: acquire, renew and release.

// A quorum takes locks on a majority of one set of nodes.
type quorum struct {
	nodes  *members.Set
	prefix string
	maxTTL time.Duration
	ids    *script.IDs
	now    func() instant
}

// A claim is one caller's stake in one name. Until it is granted, it belongs to
// that caller's goroutine.
type claim struct {
	name   string
	target script.Target
	terms  *terms
	owner  string         // the random value that the nodes know it by
	waiter script.Waiter  // its place in the name's queue, if it waits
	lanes  members.Lanes  // keep its operations in order on the way to each node
	last   *members.Round // its latest attempt, while the nodes may answer that with a hand-off
}

func (q *quorum) newClaim(name string, t *terms) *claim {
	return &claim{name: name, target: script.NewTarget(q.prefix, name), terms: t, owner: q.ids.Next()}
}

func (cl *claim) op(kind script.Kind, d time.Duration, token int64) script.Op {
	op := script.Op{Kind: kind, Shared: cl.terms.shared, Target: cl.target, Owner: cl.owner, Millis: script.Millis(d), Token: token, About: cl.terms.about}
	if kind == script.Acquire || kind == script.Release {
		op.Entry = cl.waiter.Entry()
	}
	if kind == script.Acquire && cl.terms.receipt != nil {
		op.Reservation = cl.terms.receipt.id()
	}
	return op
}

// A grant is a token that a majority accepted, and when its validity starts.
type grant struct {
	token  int64
	sent   instant
	rounds int
	first  *members.Round // of the last offer
}

// acquire makes one attempt on the claims, of which a plain Lock has one. On
// failure it releases them, except that a LockAll keeps those before the one that
// failed. It runs on the caller's goroutine.
func (q *quorum) acquire(ctx context.Context, ttl time.Duration, claims ...*claim) (grant, *failure) {
	g, failed := q.propose(ctx, script.Acquire, ttl, 0, claims)
	if failed != nil && !claims[0].awaitsHandOff(failed) {
		// Release everywhere: a node whose reply was lost may have the key too.
		for _, cl := range claims[failed.granted:] {
			q.withdraw(cl)
		}
	}
	return g, failed
}

// awaitsHandOff reports whether a refused claim can stay as it is: no node has given it
// the name, and they may hand it off to this owner.
func (cl *claim) awaitsHandOff(failed *failure) bool {
	if cl.waiter.Attempt == 0 || failed.outcome != vote.Taken || hasGrant(failed.round.Count()) || (cl.last != nil && hasGrant(cl.last.Count())) {
		return false
	}
	cl.last, failed.unreleased = failed.round, true
	return true
}

func hasGrant(count members.Count) bool { return count.Yes+count.Behind > 0 }

// propose gets a majority to give the claims' keys and accept one token, no lower than least.
// fencing.go says why that makes tokens rise.
func (q *quorum) propose(ctx context.Context, kind script.Kind, ttl time.Duration, least int64, claims []*claim) (grant, *failure) {
	g := grant{sent: q.now()}
	g.token = max(least, q.firstToken(claims[0].terms.shared, g.sent))
	for now := g.sent; ; {
		// 1. SET NX PX on every node at once, and offer the token.
		var buf [1]*members.Round
		rounds := buf[:0]
		for _, cl := range claims {
			rounds = append(rounds, q.nodes.Start(cl.op(kind, ttl, g.token), &cl.lanes, now.mono, nil))
		}
		g.rounds, g.first = g.rounds+1, rounds[0]

		// 2. Count the votes.
		accepted, mark := true, g.token
		for i, round := range rounds {
			count, outcome := decide(ctx, round)
			if outcome != vote.Granted && outcome != vote.TokenTooLow {
				failed := newFailure(round, count, outcome, claims[i].name)
				failed.granted = i
				return g, failed
			}
			// Rule token-needs-majority: the next holder's majority might know only lower ones.
			if outcome == vote.TokenTooLow {
				accepted, mark = false, max(mark, highestMark(count))
			}
		}

		// 3. Check the time. The keys may have begun to expire as soon as they were sent.
		if now = q.now(); now.since(g.sent) >= validity(ttl) {
			return g, tooSlow
		}
		if accepted {
			return g, nil
		}
		if mark >= script.MaxToken {
			return g, tokensUsedUp
		}
		g.token = max(mark+1, q.nodes.Clock().Token(now.mono))
	}
}

// decide waits for the outcome of an attempt, which is Open only if ctx ends first.
// A split vote waits only until the missing nodes are overdue, and then counts as
// taken: trying again is quicker than waiting out a frozen node.
func decide(ctx context.Context, round *members.Round) (members.Count, vote.Attempt) {
	decided := func(c members.Count) bool { return vote.Acquired(c.Tally) != vote.Open }
	count := round.Wait(ctx, func(c members.Count) bool { return vote.Acquired(c.Tally) != vote.Open || vote.Split(c.Tally) })
	if vote.Split(count.Tally) {
		count = round.WaitUntilOverdue(ctx, decided)
	}
	if vote.Split(count.Tally) && ctx.Err() == nil {
		return count, vote.Taken
	}
	return count, vote.Acquired(count.Tally)
}

// renew starts to extend a granted claim on every node, and to put it back where
// it is missing. The nodes' goroutines tell the listener of each reply.
func (q *quorum) renew(cl *claim, token int64, now instant, listener members.Listener) *members.Round {
	return q.nodes.Start(cl.op(script.Renew, cl.terms.ttl, token), &cl.lanes, now.mono, listener)
}

// release starts to end the claim on every node. Each deletes the key only if it is
// still this owner's. With a token, it may hand the name off to the next waiter.
func (q *quorum) release(cl *claim, next int64, now time.Time) *members.Round {
	return q.nodes.Start(cl.op(script.Release, 0, next), &cl.lanes, now, nil)
}

// withdraw releases a claim that was not granted, and readies it for another
// attempt. Its queue entry stays if it is one to be kept.
func (q *quorum) withdraw(cl *claim) {
	cl.waiter.Pointed = false
	q.release(cl, 0, time.Now())
	cl.last = nil
	// Rule fresh-owner: a late release of the last attempt would delete the key of the next.
	cl.owner = q.ids.Next()
}

// confirmRelease waits until a majority is rid of the hold.
func confirmRelease(round *members.Round) error {
	count := round.Wait(context.Background(), func(c members.Count) bool { return vote.Released(c.Tally) != vote.Undecided })
	switch {
	case count.Broken > 0:
		return errBroken
	case vote.Released(count.Tally) == vote.Yes:
		return nil
	}
	return unconfirmed(count)
}
