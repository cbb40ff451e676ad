package node

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/script"
)

const (
	maxBatch   = 256     // operations in a script call, which blocks the node for a millisecond or so
	maxSenders = 8       // batches on their way at once, so that a slow link does not cost two round trips
	maxBacklog = 1 << 18 // calls that wait for a sender

	slowLink = 500 * time.Microsecond
)

// traffic is the state of a node's senders.
type traffic struct {
	backlog     backlog
	batches     []*batch
	senders     int  // started; they run until Close
	idle        int  // of those, waiting for work
	senderWoken bool // a sender is on its way to the backlog
	used        bool // it has been sent more than reads
	closed      bool
	health
}

func (t *traffic) hasWork() bool { return t.backlog.len+len(t.batches)+len(t.pendingReleases) > 0 }

// A batch is a batch that awaits its reply.
type batch struct {
	calls, scratch []*Call
	sent           time.Time
}

// Submit sends a call with the next batch. It never blocks.
func (n *Node) Submit(call *Call, now time.Time) {
	var buf [2]delivery
	done := buf[:0]
	call.submitted = now
	n.mu.Lock()
	switch err := n.rejects(call.Op, now); {
	case err != nil:
		done = append(done, failure(call, err))
	case call.Lane == nil:
		n.backlog.push(call)
	default:
		done = n.enter(done, call)
	}
	n.wakeSender()
	n.mu.Unlock()
	n.deliver(done)
}

func (n *Node) deliver(done []delivery) {
	for _, d := range done {
		if d.to != nil {
			d.to.Receive(n.index, d.reply)
		}
	}
}

// wakeSender gets a sender going, if there is work and room for another batch.
func (n *Node) wakeSender() {
	if n.backlog.len == 0 || n.closed {
		return
	}
	n.arm()
	switch {
	case n.senderWoken || !n.hasRoom():
	case n.idle > 0:
		n.idle--
		n.senderWoken = true
		n.work <- struct{}{}
	case n.senders < maxSenders:
		n.senders++
		n.senderWoken = true
		n.goroutines.Go(n.send)
	}
}

// hasRoom reports whether another batch may leave before those under way are
// back. On a slow link that saves a round trip. On a fast one it only makes the
// batches smaller, unless a batch is stuck. A node that has never answered gets
// one: if it is frozen, Dial's read then holds back the locks, and Close owes it
// nothing.
func (n *Node) hasRoom() bool {
	if len(n.batches) == 0 {
		return true
	}
	waited := n.backlog.last.submitted.Sub(n.batches[len(n.batches)-1].sent)
	return n.rtt > 0 && (n.fastest > slowLink || waited > n.patience())
}

// send is a sender: it puts whatever is waiting into one script call.
func (n *Node) send() {
	var (
		f    batch
		args []any
		ops  []*script.Op
		r    result
		done []delivery
	)
	for n.fillBatch(&f) {
		ops = ops[:0]
		for _, call := range f.calls {
			ops = append(ops, call.operation())
		}
		args = n.encoder.Command(args[:0], ops)
		r = n.exchange(args, ops, r.replies[:0])
		done = n.finish(&f, r, done[:0])
		n.deliver(done)
		clear(f.calls)
		clear(ops)
		clear(done)
		if n.owned {
			clear(args)
		} else {
			args = nil // the caller's hooks may keep the command
		}
		if !n.rest() {
			return
		}
	}
}

// fillBatch fills a batch from the backlog. It returns false once the node is closed.
func (n *Node) fillBatch(f *batch) bool {
	for {
		n.mu.Lock()
		// Callers that are ready to run go first and join this batch, for as long
		// as any do. If the last batch was a lone caller's, that would only cost time.
		for seen := 0; len(f.calls) > 1 && seen < n.backlog.len && n.backlog.len < maxBatch; {
			seen = n.backlog.len
			n.mu.Unlock()
			runtime.Gosched()
			n.mu.Lock()
		}
		n.senderWoken = false
		f.calls = f.calls[:0]
		for n.backlog.len > 0 && len(f.calls) < maxBatch {
			call := n.backlog.first
			n.backlog.remove(call)
			if call.Lane != nil {
				call.Lane.sent(call)
				n.used = true
			}
			f.calls = append(f.calls, call)
		}
		if len(f.calls) > 0 {
			f.scratch = releasesFirst(f.calls, f.scratch)
			f.sent = time.Now()
			if n.silentSince.IsZero() {
				n.silentSince = f.sent
			}
			n.batches = append(n.batches, f)
			n.wakeSender()
			n.mu.Unlock()
			return true
		}
		n.mu.Unlock()
		if !n.rest() {
			return false
		}
	}
}

// rest waits until this sender is needed. It returns false once the node is closed.
func (n *Node) rest() bool {
	n.mu.Lock()
	if n.backlog.len > 0 && !n.senderWoken && n.hasRoom() {
		n.senderWoken = true
		n.mu.Unlock()
		return true
	}
	n.idle++
	n.mu.Unlock()
	select {
	case <-n.work:
		return true
	case <-n.ctx.Done():
		return false
	}
}

// releasesFirst moves a batch's releases to the front, where the script expects
// them. That keeps each lane's order, as a release never shares a batch with
// another call of its lane that is for the same owner.
func releasesFirst(batch, scratch []*Call) []*Call {
	drops, others := batch[:0], scratch[:0]
	for _, call := range batch {
		if call.Op.Kind == script.Release {
			drops = append(drops, call)
		} else {
			others = append(others, call)
		}
	}
	copy(batch[len(drops):], others)
	clear(others)
	return others
}

// A result is the outcome of one script call.
type result struct {
	replies []script.Reply
	state   script.State
	err     error
}

func (n *Node) exchange(args []any, ops []*script.Op, replies []script.Reply) (r result) {
	var raw []any
	ctx := n.ctx
	if !n.owned {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, n.cfg.Timeout) // stops that client's own retries
		defer cancel()
	}
	raw, r.err = script.Run(ctx, n.rdb, args)
	// After a restart every pooled connection is dead, and a reply may have
	// been lost. Operations are safe to repeat.
	for try := 0; try < maxSenders && isHangUp(r.err) && ctx.Err() == nil; try++ {
		raw, r.err = script.Run(ctx, n.rdb, args)
	}
	if r.err == nil {
		r.state, r.replies, r.err = script.Decode(replies, raw, ops)
	}
	if r.err == nil && r.state.Server != "" {
		r.err = n.cfg.Watcher.Heard(n.index, r.state)
	}
	if r.err != nil && n.ctx.Err() == nil {
		r.err = n.describe(r.err)
		n.cfg.Watcher.Failed(n.index, r.err)
	}
	return r
}

// finish ends a batch and returns its replies, unless the watchdog has failed it already.
func (n *Node) finish(f *batch, r result, done []delivery) []delivery {
	for i, call := range f.calls {
		if r.err != nil {
			done = append(done, failure(call, r.err))
		} else {
			done = append(done, delivery{call.To, r.replies[i]})
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	i := slices.Index(n.batches, f)
	if i < 0 {
		clear(done)
		done = done[:0]
	} else {
		n.batches = slices.Delete(n.batches, i, i+1)
		for i, call := range f.calls {
			done = n.settle(done, call, done[i].reply.Code)
		}
	}
	n.note(f.sent, r.err)
	return done
}

// settle does the bookkeeping for a call that was sent and has its reply.
func (n *Node) settle(done []delivery, call *Call, code script.Code) []delivery {
	if code == script.Failed {
		n.retryLater(call)
	}
	if call.Lane == nil {
		return done
	}
	call.Lane.answered(call.Op, code)
	return n.advance(done, call.Lane)
}
