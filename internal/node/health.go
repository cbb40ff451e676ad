package node

import (
	"runtime"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/script"
)

const (
	firstPatience      = 10 * time.Millisecond  // for a node whose round trip is unknown
	maxRest            = 100 * time.Millisecond // between tries of a node that fails at once
	maxPendingReleases = 4096
	smallBatch         = 4 // calls, whose work is nothing beside a slow link
)

// health is what a node's senders know of how it has been answering.
type health struct {
	rtt             time.Duration // smoothed; 0 until the first answer
	fastest         time.Duration // the link's own share of that: the least of late
	silentSince     time.Time     // since when an answer is outstanding, if one is
	failure         error         // of the last batch
	voter           string        // the nonce that it last voted under, if it did
	hasVoted        bool
	failures        int       // in a row
	restUntil       time.Time // calls before this fail at once
	pendingReleases []*Call   // releases that failed, to be tried again
	watchdog        *time.Timer
	armed           bool
}

// note records how a batch of so many calls ended.
func (n *Node) note(sent time.Time, calls int, err error) {
	now := time.Now()
	n.failure, n.silentSince, n.restUntil = err, time.Time{}, time.Time{}
	if len(n.batches) > 0 {
		n.silentSince = now
	}
	took := max(now.Sub(sent), 1)
	switch {
	case err != nil:
		// Timeouts pace themselves, but a refused port would be dialled in a loop.
		if n.failures++; took < n.cfg.Timeout {
			n.restUntil = now.Add(min((1<<min(n.failures-1, 8)-1)*time.Millisecond, maxRest))
		}
	case n.rtt == 0:
		n.failures, n.rtt, n.fastest = 0, took, took
	default:
		n.failures, n.rtt, n.fastest = 0, n.rtt+(took-n.rtt)/4, min(took, n.fastest)
		if calls <= smallBatch { // a large one is slow on any link
			n.fastest += (took - n.fastest) / 64
		}
	}
}

// rejects returns why an operation must fail at once, if it must.
func (n *Node) rejects(op *script.Op, now time.Time) error {
	switch {
	case n.closed:
		return errClosed
	case op.Ends(): // it is sent again if it fails, and its lane must learn of it
		return nil
	case op.Kind < script.Inspect && now.Before(n.restUntil):
		return n.failure
	case !op.Urgent() && n.backlog.ordinary.len >= maxBacklog:
		return errBacklog
	}
	return nil
}

// Due returns when the answer to a call submitted at the given time is overdue.
func (n *Node) Due(submitted time.Time) time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.silentSince.IsZero() && n.silentSince.Before(submitted) {
		submitted = n.silentSince
	}
	return submitted.Add(n.patience())
}

// patience is how long an answer may take before it is overdue.
func (n *Node) patience() time.Duration {
	switch {
	case n.failure != nil:
		return 0
	case n.rtt == 0:
		return firstPatience
	}
	return 3*n.rtt + 5*time.Millisecond
}

// arm makes sure that the watchdog will run. One timer serves all calls: the
// caller's client may ignore deadlines, and a timer for each call is slow.
func (n *Node) arm() {
	switch {
	case n.armed:
	case n.watchdog == nil:
		n.watchdog = time.AfterFunc(n.cfg.Timeout, n.watch)
	default:
		n.watchdog.Reset(n.cfg.Timeout)
	}
	n.armed = true
}

// schedulerLag returns what to allow for goroutines that are slow to get their turn.
// A busy process reads its answers late, which is no fault of the nodes.
func schedulerLag() time.Duration {
	began := time.Now()
	runtime.Gosched()
	return 4 * time.Since(began)
}

// watch fails what the node has not answered in time, and resends pending releases.
func (n *Node) watch() {
	lag := schedulerLag()
	n.mu.Lock()
	if n.closed {
		n.mu.Unlock()
		return
	}
	now, pending := time.Now(), n.pendingReleases
	n.pendingReleases = nil
	stuck := len(n.batches)
	done := n.abandon(nil, now.Add(-n.cfg.Timeout-lag), n.errTimeout)
	if len(n.batches) < stuck {
		// Rule drop-all-connections: each dead one would cost a renewal.
		n.drop(n.session)
	}
	for _, call := range pending {
		n.backlog.push(call)
	}
	oldest := now
	if len(n.batches) > 0 {
		oldest = n.batches[0].sent
	}
	if n.isStalled() {
		for call := range n.backlog.all {
			if call.To != nil && call.submitted.Before(oldest) {
				oldest = call.submitted
			}
		}
	}
	if n.armed = n.hasWork(); n.armed {
		n.watchdog.Reset(max(oldest.Add(n.cfg.Timeout).Sub(now), n.cfg.Timeout/16))
	}
	n.wakeSender()
	n.mu.Unlock()
	if len(done) > 0 {
		n.watcher.Failed(n.index, n.errTimeout)
	}
	n.deliver(done)
}

// isStalled reports whether the backlog waits for more than a node that has much to
// do. Calls do wait for the first connection, whose set-up has its own limits.
func (n *Node) isStalled() bool {
	return n.closed || n.failure != nil || (n.rtt > 0 && n.connecting > 0 && len(n.batches) == 0)
}

// abandon fails the batches sent by the cutoff, and if the node is stalled, the calls
// that were waiting by then too.
func (n *Node) abandon(done []delivery, cutoff time.Time, err error) []delivery {
	for len(n.batches) > 0 && !n.batches[0].sent.After(cutoff) {
		n.failure = err
		for _, call := range n.batches[0].calls {
			done = n.settle(done, failure(call, err))
		}
		n.batches = slices.Delete(n.batches, 0, 1)
	}
	for again := n.isStalled(); again; { // failing one call may let the next of its lane in
		again = false
		for call := range n.backlog.all {
			if call.submitted.After(cutoff) && !n.closed {
				continue
			}
			again = true
			n.backlog.remove(call)
			n.retryLater(call)
			done = append(done, failure(call, err))
			if call.Lane != nil {
				call.Lane.forget(call)
				done = n.advance(done, call.Lane)
			}
		}
	}
	return done
}

// retryLater keeps a failed release for the watchdog to resend until what it ends must
// have expired. A short outage would otherwise block the name for a whole TTL.
func (n *Node) retryLater(call *Call) {
	life := max(n.cfg.MaxTTL, time.Duration(call.Op.Millis)*time.Millisecond)
	if !call.Op.Ends() || n.closed || len(n.pendingReleases) >= maxPendingReleases || time.Since(call.submitted) > life {
		return
	}
	n.pendingReleases = append(n.pendingReleases, &Call{Op: new(*call.Op), submitted: call.submitted, noEntry: true})
	n.arm()
}
