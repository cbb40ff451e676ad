package redlock

import (
	"context"
	"time"

	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/vote"
)

// A request is one call that takes a lock. It belongs to the calling goroutine.
type request struct {
	quorum    *quorum
	lines     *line.Lines
	holds     *holds
	report    *reporter
	closed    <-chan struct{}
	timeout   time.Duration // of a node
	heartbeat time.Duration

	terms  terms
	names  []string // sorted
	all    bool     // every name is wanted, rather than one
	began  time.Time
	ticket int64 // its turn in every queue; 0 until the nodes' time is known
	rounds int
	waited bool     // it has been reported as waiting
	last   *failure // the latest that the nodes gave
}

// run gathers the names into a hold and confirms it, as often as it takes.
func (r *request) run(caller context.Context) (*Lock, error) {
	if err := r.quorum.nodes.Duplicate(); err != nil {
		return nil, err
	}
	ctx := caller
	if r.terms.maxWait > 0 && r.terms.maxWait < pace.Forever {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.terms.maxWait)
		defer cancel()
	}
	for pause := (pace.Backoff{}); ; {
		h := r.holds.newHold(r.terms)
		failed := r.take(ctx, h)
		if failed == nil {
			failed = h.confirm(ctx)
		}
		if failed == nil {
			return h.firstHandle(caller), nil
		}
		h.abandon()
		if failed.outcome == vote.Misconfigured {
			return nil, failed.err
		}
		if r.terms.maxWait == 0 || !pace.Sleep(ctx, pause.Next(r.heartbeat), nil, r.closed) {
			if pace.IsClosed(r.closed) {
				return nil, ErrClosed
			}
			return nil, withCause(failed.err, caller.Err())
		}
	}
}

// take adds what the request wants to the hold. A new kind of lock starts here.
func (r *request) take(ctx context.Context, h *hold) *failure {
	switch {
	case len(r.names) == 1:
		return r.wait(ctx, h, &oneName{request: r, claim: r.newClaim(r.names[0])}, r.names)
	case r.all:
		return takeAll(ctx, r, h)
	}
	return r.wait(ctx, h, newAnyName(r), r.names)
}

func (r *request) newClaim(name string) *claim { return r.quorum.newClaim(name, r.terms.shared) }

// acquire makes one attempt on the claims.
func (r *request) acquire(ctx context.Context, claims ...*claim) (grant, *failure) {
	// Rule plain-ttl: with its MinHold here, a loser that crashed would block the name for all of it.
	ttl := r.terms.ttl
	g, failed := r.quorum.acquire(ctx, ttl, claims...)
	r.rounds += g.rounds
	return g, failed
}

// wait adds the goal to the hold, waiting for it as the request allows.
func (r *request) wait(ctx context.Context, h *hold, g goal, names []string) (failed *failure) {
	w := &waiter{request: r, goal: g, names: names}
	if r.terms.maxWait == 0 {
		failed = w.tryNow(ctx)
	} else {
		failed = w.waitInLine(ctx)
	}
	g.leaveQueues()
	if failed == nil {
		h.add(w.won.grant, w.won.claim)
	}
	return failed
}
