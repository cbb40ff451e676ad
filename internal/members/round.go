package members

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

// A Round is one operation sent to every node. It has no goroutine: the nodes'
// senders count the replies as they arrive.
type Round struct {
	set      *Set
	first    script.Op
	lanes    *Lanes
	over     bool          // it is only being reviewed
	progress chan struct{} // signals the goroutine that waits

	mu       sync.Mutex // guards the rest
	op       *script.Op // as last sent
	sent     time.Time
	count    Count
	listener Listener
	enough   func(Count) bool // what that goroutine waits for; nil if there is none
}

// A Listener is told of each reply to a round. It must not block.
type Listener interface{ Counted(Count) }

// Start sends op to all nodes at once. The lanes and the listener may be nil.
func (s *Set) Start(op script.Op, lanes *Lanes, now time.Time, listener Listener) *Round {
	r := &Round{set: s, first: op, lanes: lanes, listener: listener, progress: make(chan struct{}, 1)}
	r.send(&r.first, now)
	return r
}

// send starts the count, by the latest record.
func (r *Round) send(op *script.Op, now time.Time) {
	count := newCount(r.set.roster.Load(), r.set.Record())
	op.Stamp = count.record.stamp()
	r.mu.Lock()
	r.op, r.sent, r.count = op, now, count
	r.mu.Unlock()
	nodes := count.roster.nodes
	if r.lanes != nil && len(r.lanes.each) != len(nodes) {
		r.lanes.each = make([]node.Lane, len(nodes))
	}
	calls := make([]node.Call, len(nodes))
	for i, n := range nodes {
		calls[i].Op, calls[i].To = op, r
		if r.lanes != nil {
			calls[i].Lane = &r.lanes.each[i]
		}
		n.Submit(&calls[i], now)
	}
}

// Receive counts one node's reply.
func (r *Round) Receive(from int, op *script.Op, reply script.Reply) {
	r.mu.Lock()
	// Rule new-record-new-round: votes under two records could add up to a majority of neither.
	if op != r.op {
		r.mu.Unlock()
		return
	}
	r.count.add(from, reply, r.sent)
	count, listener := r.count, r.listener
	done := r.enough != nil && (count.Pending == 0 || r.enough(count) || count.Outdated())
	r.mu.Unlock()
	if listener != nil {
		listener.Counted(count)
	}
	if done {
		pace.Signal(r.progress)
	}
}

// Follow tells the listener of the count so far, and of each later reply.
func (r *Round) Follow(listener Listener) {
	r.mu.Lock()
	r.listener = listener
	count := r.count
	r.mu.Unlock()
	listener.Counted(count)
}

// Wait returns the count once it is enough, every node has replied or failed, or
// ctx has ended. enough must be pure. One goroutine at a time may wait.
//
// If a newer record turns up before a majority has said yes, the round starts again.
func (r *Round) Wait(ctx context.Context, enough func(Count) bool) Count {
	return r.wait(ctx, enough, false)
}

// WaitUntilOverdue is like Wait, but also returns once the missing nodes have taken
// much longer than they usually do.
func (r *Round) WaitUntilOverdue(ctx context.Context, enough func(Count) bool) Count {
	return r.wait(ctx, enough, true)
}

// Review is WaitUntilOverdue for a round that has been given up, and must not start again.
func (r *Round) Review(ctx context.Context, enough func(Count) bool) Count {
	r.over = true
	return r.wait(ctx, enough, true)
}

// WaitForAll waits until every node has replied or failed, or ctx has ended.
func (r *Round) WaitForAll(ctx context.Context) Count { return r.Wait(ctx, Count.Complete) }

func (r *Round) wait(ctx context.Context, enough func(Count) bool, untilOverdue bool) Count {
	for ended := false; ; {
		r.mu.Lock()
		count := r.count
		count.Replies = slices.Clip(count.Replies)
		r.enough = enough
		r.mu.Unlock()
		if !ended && !r.over && count.Yes < count.Need && count.Outdated() {
			r.send(new(r.first), time.Now())
			continue
		}
		if ended || count.Pending == 0 || enough(count) {
			return count
		}
		var overdue <-chan time.Time
		if untilOverdue {
			left := time.Until(r.due(count))
			if left <= 0 {
				return count
			}
			overdue = time.After(left)
		}
		select {
		case <-r.progress:
		case <-overdue:
		case <-ctx.Done():
			ended = true
		}
	}
}

// due returns when all the nodes missing from a count are overdue.
func (r *Round) due(count Count) (last time.Time) {
	for i, n := range count.roster.nodes {
		if count.hasReplied(i) {
			continue
		}
		if due := n.Due(r.sent); due.After(last) {
			last = due
		}
	}
	return last
}

// Count returns the count so far.
func (r *Round) Count() Count {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count
}
