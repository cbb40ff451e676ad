package redlock

import (
	"context"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
)

// A goal is what a waiter tries for: one name, or any of several.
type goal interface {
	// try makes an attempt. If it is refused, it leaves the waiter in the nodes' queues.
	try(ctx context.Context, w script.Waiter) (win, *failure)
	// hear takes in what the nodes have published to the waiter. That may be a win. If it
	// is part of one, hear returns how long to wait for the rest.
	hear(messages []script.Message) (won win, patience time.Duration)
	// isTaken reports whether the last try met holders or waiters, and no mere split vote.
	isTaken(ctx context.Context) bool
	// leaveQueues gives up the entries that no grant has used.
	leaveQueues()
}

// A win is a name that was granted.
type win struct {
	claim *claim
	grant grant
	spare []string // other names of the goal that were seen to be free
}

// oneName is the goal of a plain Lock.
type oneName struct {
	request *request
	claim   *claim
	failed  *failure // the last try, unless a hand-off has made up for it

	attempts int
	sent     instant // the last of them
	handOff  members.HandOff
}

func (o *oneName) try(ctx context.Context, w script.Waiter) (win, *failure) {
	if w.Callers > 0 && !w.Shared && o.request.quorum.nodes.Listen() {
		o.attempts++
		w.Attempt = o.attempts
	}
	o.claim.waiter = w
	g, failed := o.request.acquire(ctx, o.claim)
	if o.failed, o.sent = failed, g.sent; failed == overloaded {
		o.attempts++ // no vote answers this one
	} else if failed != nil && o.claim.last != nil {
		o.handOff = o.claim.last.Count().HandOff()
	}
	return win{claim: o.claim, grant: g}, failed
}

// hear counts the votes of a hand-off.
func (o *oneName) hear(messages []script.Message) (won win, patience time.Duration) {
	for _, m := range messages {
		// Rule hand-off-answers-attempt: the validity would count from the wrong time, or for an owner that was released.
		if m.Kind != script.Vote || o.claim.last == nil || m.Owner != o.claim.owner || m.Attempt != o.attempts {
			continue
		}
		granted := o.handOff.Add(m)
		if granted && o.request.quorum.now().since(o.sent) < validity(o.request.terms.ttl)/2 {
			o.failed = nil
			return win{claim: o.claim, grant: grant{token: m.Token, sent: o.sent}}, 0
		} else if granted {
			return win{}, 0
		}
		patience = o.request.quorum.nodes.Patience()
	}
	return win{}, patience
}

func (o *oneName) isTaken(ctx context.Context) bool { return o.failed.isCertain(ctx, o.request.holds) }

func (o *oneName) leaveQueues() { leaveQueue(o.request.quorum, o.claim, o.failed == nil) }

// leaveQueue gives up a claim's queue entry. That of a granted claim went with the
// grant, or is on a minority and goes with the release.
func leaveQueue(q *quorum, cl *claim, granted bool) {
	kept := cl.waiter.Callers > 0
	cl.waiter.Callers, cl.waiter.Attempt, cl.last = 0, 0, nil
	if kept && !granted {
		q.withdraw(cl)
	}
}
