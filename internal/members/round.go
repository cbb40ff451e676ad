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
	op       script.Op
	sent     time.Time
	onReply  func(Count)
	progress chan struct{} // signals the goroutine that waits

	mu     sync.Mutex // guards the rest
	count  Count
	enough func(Count) bool // what that goroutine waits for; nil if there is none
}

// Start sends op to all nodes at once, through the lanes if there are any. If
// onReply is not nil, it is called after each reply and must not block.
func (s *Set) Start(op script.Op, lanes []node.Lane, now time.Time, onReply func(Count)) *Round {
	r := &Round{set: s, op: op, sent: now, onReply: onReply, progress: make(chan struct{}, 1), count: newCount(s)}
	calls := make([]node.Call, len(s.nodes))
	for i, n := range s.nodes {
		calls[i].Op, calls[i].To = &r.op, r
		if lanes != nil {
			calls[i].Lane = &lanes[i]
		}
		n.Submit(&calls[i], now)
	}
	return r
}

// Receive counts one node's reply.
func (r *Round) Receive(from int, reply script.Reply) {
	r.mu.Lock()
	r.count.add(from, reply, r.sent)
	count := r.count
	done := r.enough != nil && (count.Pending == 0 || r.enough(count))
	r.mu.Unlock()
	if r.onReply != nil {
		r.onReply(count)
	}
	if done {
		pace.Signal(r.progress)
	}
}

// Wait returns the count once it is enough, every node has replied or failed, or
// ctx has ended. enough must be pure. One goroutine at a time may wait.
func (r *Round) Wait(ctx context.Context, enough func(Count) bool) Count {
	return r.wait(ctx, enough, false)
}

// WaitUntilOverdue is like Wait, but also returns once the missing nodes have taken
// much longer than they usually do.
func (r *Round) WaitUntilOverdue(ctx context.Context, enough func(Count) bool) Count {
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
	for i, n := range r.set.nodes {
		if count.hasReplied(i) {
			continue
		}
		if due := n.Due(r.sent); due.After(last) {
			last = due
		}
	}
	return last
}
