package redlock

import (
	"context"

	"github.com/redlock/redlock/internal/script"
)

// A goal is what a waiter tries for: one name, or any of several.
type goal interface {
	// try makes an attempt. If it is refused, it leaves the entry in the nodes' queues.
	try(ctx context.Context, entry script.Entry) (win, *failure)
	// isTaken reports whether the last try met holders or waiters, and no mere split vote.
	isTaken(ctx context.Context) bool
	// leaveQueues gives up the entries that no grant has used.
	leaveQueues()
}

// A win is a name that was granted.
type win struct {
	claim *claim
	grant grant
	spare int // an estimate of the other names of the goal that are free
}

// oneName is the goal of a plain Lock.
type oneName struct {
	request *request
	claim   *claim
	failed  *failure // the last try
}

func (o *oneName) try(ctx context.Context, entry script.Entry) (win, *failure) {
	o.claim.entry = entry
	g, failed := o.request.acquire(ctx, o.claim)
	o.failed = failed
	return win{claim: o.claim, grant: g}, failed
}

func (o *oneName) isTaken(ctx context.Context) bool { return o.failed.isCertain(ctx) }

func (o *oneName) leaveQueues() { leaveQueue(o.request.quorum, o.claim, o.failed == nil) }

// leaveQueue gives up a claim's queue entry. That of a granted claim went with the
// grant, or is on a minority and goes with the release.
func leaveQueue(q *quorum, cl *claim, granted bool) {
	kept := cl.entry.Kept()
	cl.entry = cl.entry.Leaving()
	if kept && !granted {
		q.withdraw(cl)
	}
}
