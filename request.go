package redlock

import (
	"cmp"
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
	gate      *gate
	report    *reporter
	closed    <-chan struct{}
	timeout   time.Duration // of a node
	heartbeat time.Duration

	caller    context.Context
	terms     terms
	names     []string // sorted
	all       bool     // every name is wanted, rather than one
	began     time.Time
	ticket    int64 // its turn in every queue; 0 until the nodes' time is known
	rounds    int
	admitted  int  // names that the gate has room for already
	behind    bool // others of this client are before it in line, and stand for it in the queue
	waited    bool
	announced bool     // its waiting event was delivered
	last      *failure // the latest that the nodes gave
}

// run gathers the names into a hold and confirms it, as often as it takes.
func (r *request) run() (*Lock, error) {
	// Callers that wait for room do so before they take any memory.
	first := 1
	if r.all {
		first = len(r.names)
	}
	for !r.enter(first) {
		if pace.IsClosed(r.closed) {
			return nil, ErrClosed
		} else if r.caller.Err() != nil || r.gateLimit() <= 0 {
			return nil, withCause(overloaded.err, r.caller.Err())
		}
		pace.Sleep(r.caller, r.gateLimit(), nil, r.closed) // its deadline is near
	}
	r.admitted = first
	defer r.leaveGate()
	ctx := r.caller
	if r.terms.maxWait > 0 && r.terms.maxWait < pace.Forever {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, r.began.Add(r.terms.maxWait))
		defer cancel()
	}
	for pause := (pace.Backoff{}); ; {
		h := r.holds.newHold(r.caller, &r.terms)
		failed := r.take(ctx, h)
		if failed == nil {
			failed = h.confirm(Event{Kind: EventAcquired, Waited: r.announced, Rounds: r.rounds}, r.began)
		}
		if failed == nil {
			return &h.first, nil
		}
		h.abandon()
		r.leaveGate()
		if failed.outcome == vote.Misconfigured {
			return nil, failed.err
		}
		if r.terms.maxWait == 0 || !pace.Sleep(ctx, pause.Next(r.heartbeat), nil, r.closed) {
			if pace.IsClosed(r.closed) {
				return nil, ErrClosed
			}
			return nil, withCause(failed.err, r.caller.Err())
		}
	}
}

// take adds what the request wants to the hold. A new kind of lock starts here.
func (r *request) take(ctx context.Context, h *hold) *failure {
	if err := r.quorum.nodes.Discover(r.caller); err != nil {
		return failureOf(err)
	}
	if r.terms.receipt != nil {
		return resume(ctx, r, h)
	}
	return r.takeNames(ctx, h)
}

func (r *request) takeNames(ctx context.Context, h *hold) *failure {
	switch {
	case len(r.names) == 1:
		return r.wait(ctx, h, &oneName{request: r, claim: r.newClaim(r.names[0])}, r.names)
	case r.all:
		return takeAll(ctx, r, h)
	}
	return r.wait(ctx, h, &anyName{request: r}, r.names)
}

func (r *request) newClaim(name string) *claim { return r.quorum.newClaim(name, &r.terms) }

// gateLimit returns how much longer the call may wait for room. One that does not wait for holders gets a few timeouts.
func (r *request) gateLimit() time.Duration {
	return cmp.Or(r.terms.maxWait, 4*r.timeout) - time.Since(r.began)
}

// leaveGate gives back room that was got and not used.
func (r *request) leaveGate() {
	if r.admitted > 0 {
		r.gate.leave(r.admitted)
		r.admitted = 0
	}
}

// enter waits for room to ask for n names. The caller must leave the gate again.
func (r *request) enter(n int) bool {
	if r.admitted == n {
		r.admitted = 0
		return true
	}
	r.leaveGate()
	entered := r.gate.enter(r.caller, n, r.gateLimit)
	if entered && pace.IsClosed(r.closed) {
		r.gate.leave(n)
		return false
	}
	return entered
}

// acquire makes one attempt on the claims.
func (r *request) acquire(ctx context.Context, claims ...*claim) (grant, *failure) {
	if !r.enter(len(claims)) {
		return grant{}, overloaded
	}
	defer r.gate.leave(len(claims))
	// Rule first-attempt-finishes: a MaxWait below the round trip would never get a free lock.
	if r.rounds == 0 {
		ctx = r.caller
	}
	// Rule plain-ttl: with its MinHold here, a loser that crashed would block the name for all of it.
	ttl := r.terms.ttl
	g, failed := r.quorum.acquire(ctx, ttl, claims...)
	r.rounds += g.rounds
	return g, failed
}

// wait adds the goal to the hold, waiting for it as the request allows.
func (r *request) wait(ctx context.Context, h *hold, g goal, names []string) (failed *failure) {
	w := &waiter{request: r, goal: g, names: names}
	if r.terms.maxWait == 0 || r.terms.receipt != nil { // those in the queue wait for the receipt's bearer
		failed = w.tryNow(ctx)
	} else {
		failed = w.waitInLine(ctx)
	}
	g.leaveQueues()
	if failed == nil {
		h.add(w.won.grant, w.won.claim)
		if len(names) > 1 {
			// Rule fill-gaps: a node that takes the name for free admits waiters out of turn.
			h.fillGaps(w.won.grant.first, stragglers)
			h.onRelease = func() { r.lines.Offer(names, h.name()) }
		}
	}
	return failed
}
