package redlock

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// heartbeatsPerLapse leaves a waiter room for one attempt that times out.
const heartbeatsPerLapse = 3

// farBack is the place in a queue from which a waiter refreshes its entry as seldom as it can.
const farBack = 32

// heartbeat is how often a waiter refreshes its queue entry, and so the longest
// that a lost wake-up delays it.
func heartbeat(nodeTimeout time.Duration) time.Duration {
	return max(nodeTimeout, 250*time.Millisecond)
}

// A waiter tries for a goal until it wins or cannot go on. It runs on the caller's
// goroutine.
type waiter struct {
	request *request
	goal    goal
	names   []string
	place   line.Waiter // among the callers of this client
	id      string      // in the nodes' queues; given on first need
	pause   pace.Backoff
	took    time.Duration // its last try; to poll faster would only add to an overload
	won     win
	inbox   []script.Message
}

func (w *waiter) try(ctx context.Context, entry script.Waiter) (failed *failure) {
	began := time.Now()
	if w.won, failed = w.goal.try(ctx, entry); failed != nil {
		w.took = time.Since(began)
		// Rule give-back-late-grant: a holder on a bare majority could not repair that node.
		if failed.unreleased {
			failed.round.Follow(w)
		}
	}
	return failed
}

// Counted wakes the waiter if a slow node grants what the others have refused. Its
// next try then releases that. It runs on the node's goroutine.
func (w *waiter) Counted(count members.Count) {
	if hasGrant(count) {
		w.place.Wake()
	}
}

// tryNow tries without waiting for a holder. It retries only what should settle
// by itself: a split vote, or a set that is just being repaired.
func (w *waiter) tryNow(ctx context.Context) *failure {
	r, nodes, began := w.request, w.request.quorum.nodes, time.Now()
	// The rival of a LockAll may be another that is about to let go.
	for doubt := r.all; ; doubt = false {
		record := nodes.Record()
		failed := w.try(ctx, script.Waiter{})
		if failed == nil {
			return nil
		}
		if failed.outcome == vote.Open {
			return cmp.Or(r.last, failed)
		}
		split := failed.outcome == vote.Taken && (doubt || !w.goal.isTaken(ctx))
		if !split && (failed.outcome != vote.NoQuorum || !nodes.AwaitRepair(ctx, record)) {
			return failed
		}
		r.last = failed
		left := 2*r.timeout - time.Since(began)
		if left <= 0 || !pace.Sleep(ctx, min(w.pause.Next(r.timeout/4), left), nil, r.closed) {
			return failed
		}
	}
}

// waitInLine tries whenever its turn may have come.
func (w *waiter) waitInLine(ctx context.Context) *failure {
	r := w.request
	r.lines.Join(&w.place, w.names, r.terms.shared)
	defer r.lines.Leave(&w.place)
	for {
		callers, mayTry := r.lines.Turn(&w.place)
		delay := pace.Forever
		if mayTry {
			var entry script.Waiter
			if r.last != nil || r.lines.Contended(r.began) { // otherwise it is unlikely to need one
				entry = w.entry(callers)
			}
			r.behind = callers == 0
			failed := w.try(ctx, entry)
			switch {
			case failed == nil:
				w.admitOthers()
				return nil
			case failed.outcome == vote.Misconfigured, failed == tooSlow: // the latter starts again behind the others
				return failed
			case failed.outcome == vote.Open:
				return w.obstacle(failed)
			}
			r.last = failed
			r.lines.Refused(&w.place, failed)
			if failed.outcome == vote.NoQuorum {
				if failed := w.awaitVoters(ctx); failed != nil {
					return failed
				}
				continue
			}
			if callers > 0 {
				delay = w.retryAfter(failed, entry)
			}
		}
		r.leaveGate()
		w.announce(callers > 0)
		if !w.sleep(ctx, delay) {
			return w.obstacle(unanswered)
		}
		if w.won.claim != nil {
			r.rounds++
			w.admitOthers()
			return nil
		}
	}
}

// sleep waits until it is worth trying again, or the name has been handed off to the
// waiter. It returns false if the wait is over.
func (w *waiter) sleep(ctx context.Context, d time.Duration) bool {
	for w.won = (win{}); d > 0; {
		if !pace.Sleep(ctx, d, w.place.Wakeups(), w.request.closed) {
			return false
		}
		w.inbox = w.request.lines.Messages(&w.place, w.inbox[:0])
		w.won, d = w.goal.hear(w.inbox)
	}
	return w.won.claim != nil || ctx.Err() == nil && !pace.IsClosed(w.request.closed)
}

// admitOthers lets those behind a winner try, if there is room for them too.
func (w *waiter) admitOthers() {
	r := w.request
	r.lines.Granted(&w.place, func() error {
		return &failure{outcome: vote.Taken, err: &takenError{w.won.claim.name, script.Hold{Owner: w.won.claim.owner, About: r.terms.about}}}
	})
	if len(w.won.spare) > 0 {
		r.lines.Offer(w.names, w.won.spare...)
	}
}

// awaitVoters waits outside the queues until a majority votes again.
func (w *waiter) awaitVoters(ctx context.Context) *failure {
	r := w.request
	// Rule step-aside: its entries would hold up those that can reach a majority.
	w.goal.leaveQueues()
	if !pace.Sleep(ctx, w.pause.Next(r.heartbeat), nil, r.closed) {
		return r.last
	}
	if err := r.quorum.nodes.AwaitVoters(ctx, r.closed, r.last.err, true); err != nil {
		return failureOf(err)
	}
	return nil
}

// entry returns the waiter's queue entry. Its ticket is taken once, so that all
// nodes agree on the order and a waiter that must start again keeps its turn.
func (w *waiter) entry(callers int) script.Waiter {
	r := w.request
	if r.ticket == 0 {
		// Rule arrival-order: waiters would be served by their random ids.
		r.ticket = r.quorum.nodes.Clock().Ticket(r.began)
	}
	if r.ticket == 0 {
		return script.Waiter{}
	}
	if w.id == "" {
		w.id = r.quorum.ids.Next()
		r.lines.Register(&w.place, w.id)
	}
	return script.Waiter{ID: w.id, Ticket: r.ticket, Shared: r.terms.shared, Callers: callers}
}

// retryAfter returns how long a waiter at the front may sleep if nobody wakes it.
func (w *waiter) retryAfter(failed *failure, entry script.Waiter) time.Duration {
	r := w.request
	if entry.Callers == 0 && w.entry(1).Callers > 0 {
		return 0 // to join the queue
	}
	if !r.quorum.nodes.MustPoll() && (!failed.silent || failed.ahead > 1) && entry.Callers > 0 {
		w.pause = pace.Backoff{}
		if failed.ahead > farBack { // it will be told to speak up, so need only stay in the queue
			return heartbeatsPerLapse*r.heartbeat - r.heartbeat/4 - rand.N(r.heartbeat/2) // spread out, as they came together
		}
		return min(failed.retry, r.heartbeat)
	}
	return min(failed.retry, max(w.pause.Next(r.heartbeat), w.took))
}

// obstacle returns the best account of why the waiter had to wait.
func (w *waiter) obstacle(otherwise *failure) *failure {
	latest, _ := errors.AsType[*failure](w.request.lines.Obstacle(&w.place))
	return cmp.Or(latest, w.request.last, otherwise)
}

// announce makes contention visible: an event for each call that waits, and a
// log line from the first in line once it has waited for longer than the TTL. That is
// no warning, as a standby may rightly wait for days.
func (w *waiter) announce(first bool) {
	r := w.request
	if !r.waited && r.report.wantsEvents() {
		r.waited = true
		r.announced = r.report.emit(Event{Kind: EventWaiting, Context: r.caller, Name: w.names[0], Holder: w.obstacle(unanswered).holder()}, false)
	}
	if waited := time.Since(r.began); first && waited > r.terms.ttl && r.last.outcome == vote.Taken && r.lines.FirstWarning(&w.place) {
		r.report.log(slog.LevelInfo, "redlock: long wait", "name", w.names[0], "holder", r.last.holder(), "waited", waited.Round(time.Millisecond))
	}
}
