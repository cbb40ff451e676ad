package node

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

const (
	maxBatch   = 256     // operations in a script call, which blocks the node for a millisecond or so
	maxSenders = 8       // batches on their way at once, so that a slow link does not cost two round trips
	maxBacklog = 1 << 18 // calls that wait for a sender, and are not urgent

	// What a call takes a node: a plain one at best, and a reader's on a busy machine.
	leastWork = 10 * time.Microsecond
	mostWork  = 300 * time.Microsecond

	slowLink  = 500 * time.Microsecond
	idleLimit = 30 * time.Second // after which all senders but one end
)

// traffic is the state of a node's senders.
type traffic struct {
	backlog     backlog
	batches     []*batch
	rider       *Call // goes with the next
	senders     int
	idle        []*sender // the last to have worked is the last of them, and works next
	senderWoken bool      // a sender is on its way to the backlog
	connecting  int       // senders that are
	submitted   time.Time // when a call last was
	used        bool      // it has been sent more than reads
	closed      bool
	retiring    bool
	retirement  *time.Timer

	session    context.Context // of the present connections
	endSession context.CancelFunc
	dropped    time.Time     // when the last one ended
	borrowed   *redis.Client // the caller's client, if it has been used in this session
	health
}

func (t *traffic) hasWork() bool { return t.backlog.len()+len(t.batches)+len(t.pendingReleases) > 0 }

func (t *traffic) callsInFlight() (calls int) {
	for _, b := range t.batches {
		calls += len(b.calls)
	}
	return calls
}

// A batch is calls that await their replies.
type batch struct {
	calls []*Call
	sent  time.Time
}

// A sender is a goroutine with a connection. It puts whatever is waiting into one write.
type sender struct {
	node    *Node
	wake    chan struct{}
	conn    *connection
	batch   batch
	ops     []*script.Op
	outcome script.Outcome
}

// Submit sends a call with the next batch. It never blocks.
func (n *Node) Submit(call *Call, now time.Time) {
	var buf [2]delivery
	done := buf[:0]
	call.submitted = now
	n.mu.Lock()
	n.submitted = now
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

// SubmitWithNext sends a call that can wait, whenever the next batch leaves. A later one replaces it.
func (n *Node) SubmitWithNext(call *Call) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rider = call
}

func (n *Node) deliver(done []delivery) {
	for _, d := range done {
		if d.call.To != nil {
			d.call.To.Receive(n.index, d.call.Op, d.reply)
		}
	}
}

// wakeSender gets a sender going, if there is work and room for another batch.
func (n *Node) wakeSender() {
	if n.backlog.len() == 0 || n.closed {
		return
	}
	n.arm()
	switch last := len(n.idle) - 1; {
	case n.senderWoken || !n.hasRoom():
	case last >= 0:
		n.senderWoken = true
		n.idle[last].wake <- struct{}{}
		n.idle = n.idle[:last]
	case n.senders < maxSenders && (n.connecting == 0 || (n.rtt > 0 && n.failure == nil && n.connecting < n.backlog.len())):
		n.senders++
		n.senderWoken = true
		n.goroutines.Go((&sender{node: n, wake: make(chan struct{}, 1)}).run)
	}
}

// hasRoom reports whether another batch may leave before those under way are
// back. On a slow link that saves a round trip, until the node has work for all of
// one. Beyond that, unless a batch is stuck, they would only queue on the node, where
// their time runs out. A node that has never answered gets one: if it is frozen,
// Dial's read then holds back the locks, and Close owes it nothing.
func (n *Node) hasRoom() bool {
	if len(n.batches) == 0 {
		return n.connecting == 0 || len(n.idle) > 0
	}
	calls, waited := time.Duration(n.callsInFlight()), n.submitted.Sub(n.batches[len(n.batches)-1].sent)
	return n.rtt > 0 && (n.fastest > slowLink+calls*leastWork || waited > n.patience()+calls*mostWork)
}

func (s *sender) run() {
	defer func() { s.conn.close() }()
	var done []delivery
	for more := true; more; more = s.rest() {
		if !s.prepare() || !s.fill() {
			continue
		}
		done = s.finish(s.exchange(), done[:0])
		s.node.deliver(done)
		clear(done)
		clear(s.ops)
	}
}

// prepare makes sure of a connection before any call is taken from the backlog. A
// slow look-up or handshake then has its own time, and other senders carry on.
func (s *sender) prepare() bool {
	n := s.node
	if s.conn != nil && s.conn.session.Err() == nil {
		return true
	}
	began := time.Now()
	n.mu.Lock()
	n.senderWoken = false
	if n.connecting++; n.silentSince.IsZero() {
		n.silentSince = began
	}
	session := n.session
	n.mu.Unlock()
	err := s.connect(session)
	if err != nil {
		err = n.describe(err)
	}
	var done []delivery
	n.mu.Lock()
	n.connecting--
	failed := err != nil && session.Err() == nil
	if failed && len(n.batches) == 0 {
		n.note(began, 0, err)
		done = n.abandon(nil, time.Now(), err)
	} else if failed { // the calls can go by the connections that work
		n.mu.Unlock()
		pace.Sleep(session, maxRest, nil, nil)
		return false
	}
	n.mu.Unlock()
	if failed {
		n.watcher.Failed(n.index, err)
	}
	n.deliver(done)
	return err == nil
}

func (s *sender) connect(session context.Context) error {
	n := s.node
	s.conn.close()
	s.conn = nil
	c, err := n.open(session, n.cfg.Timeout)
	if err != nil {
		return err
	}
	c.runner = script.NewRunner(n.cfg.Settings, n.keys, c.socket != nil)
	rdb, ctx := c.rdb, session
	if c.socket == nil {
		n.mu.Lock()
		n.borrowed = rdb
		n.mu.Unlock()
		var cancel context.CancelFunc
		limit := n.cfg.Timeout + schedulerLag()
		ctx, cancel = context.WithTimeout(session, max(limit, min(rdb.Options().DialTimeout, 10*limit))) // stops that client's own retries
		defer cancel()
		rdb = rdb.WithTimeout(limit)
	}
	switch err = c.runner.Audit(ctx, rdb); {
	case err == nil:
		c.ready()
		s.conn = c
		return nil
	case script.IsRedirect(err) && n.Tag == "":
		err = script.ErrCluster
	case c.socket != nil && isHangUp(err):
		err = c.socket.rejection()
	case n.reload != nil:
		n.reload()
	}
	c.close()
	return err
}

// fill takes a batch from the backlog, and reports whether there was one.
func (s *sender) fill() bool {
	n, b := s.node, &s.batch
	n.mu.Lock()
	defer n.mu.Unlock()
	// Callers that are ready to run go first and join this batch, for as long as any
	// do. That would only cost time after a lone caller's batch, or with a renewal waiting.
	for seen := 0; len(b.calls) > 1 && seen < n.backlog.len() && n.backlog.len() < maxBatch && !n.backlog.next().Op.Renews(); {
		seen = n.backlog.len()
		n.mu.Unlock()
		runtime.Gosched()
		n.mu.Lock()
	}
	n.senderWoken = false
	if len(n.batches) > 0 && !n.hasRoom() { // others have used it while this sender connected
		return false
	}
	clear(b.calls)
	b.calls, s.ops = b.calls[:0], s.ops[:0]
	for n.backlog.len() > 0 && len(b.calls) < maxBatch {
		call := n.backlog.next()
		n.backlog.remove(call)
		if call.Lane != nil {
			call.Lane.sent(call)
			n.used = true
		}
		b.calls, s.ops = append(b.calls, call), append(s.ops, call.operation())
	}
	if len(b.calls) == 0 {
		return false
	}
	if n.rider != nil && b.calls[0].Lane != nil {
		b.calls, s.ops, n.rider = append(b.calls, n.rider), append(s.ops, n.rider.Op), nil
	}
	if b.sent = time.Now(); len(n.batches) == 0 {
		n.silentSince = b.sent
	}
	n.batches = append(n.batches, b)
	n.wakeSender()
	return true
}

// rest waits until this sender is needed. It returns false if it is to end.
func (s *sender) rest() bool {
	n := s.node
	n.mu.Lock()
	if n.backlog.len() > 0 && !n.senderWoken && !n.closed && n.hasRoom() {
		n.senderWoken = true
		n.mu.Unlock()
		return true
	}
	if n.closed || (s.conn == nil && n.senders > 1) {
		n.senders--
		n.wakeSender()
		n.mu.Unlock()
		return false
	}
	n.idle = append(n.idle, s)
	spare := len(n.idle) > 1 && !n.retiring
	if spare {
		n.retiring = true
		n.retirement = time.AfterFunc(idleLimit, n.retire)
	}
	n.mu.Unlock()
	_, ok := <-s.wake
	return ok
}

// retire ends the idle senders but one, and so closes the connections of a burst.
func (n *Node) retire() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.retiring = false
	n.endIdle(len(n.idle) - 1)
}

func (n *Node) endIdle(count int) {
	for ; count > 0; count-- {
		close(n.idle[0].wake)
		n.idle = n.idle[1:]
		n.senders--
	}
}

// exchange runs the batch, and returns the error of the node as a whole, if there is one.
func (s *sender) exchange() error {
	n := s.node
	err := s.conn.runner.Run(s.conn.session, s.conn.rdb, s.ops, &s.outcome)
	// After a restart every connection is dead, and a reply may have been lost.
	// Operations are safe to repeat.
	if isHangUp(err) {
		n.mu.Lock()
		session, awaited := n.session, slices.Contains(n.batches, &s.batch)
		n.mu.Unlock()
		if !awaited {
			return n.errTimeout
		}
		if err = s.connect(session); err == nil {
			err = s.conn.runner.Run(session, s.conn.rdb, s.ops, &s.outcome)
		}
	}
	if err != nil {
		s.outcome = script.Outcome{Fault: err}
	}
	if s.outcome.Fault == nil {
		n.watcher.Heard(n.index, &s.outcome, s.batch.sent)
		return nil
	}
	return n.describe(s.outcome.Fault)
}

// finish ends the batch and returns its replies, unless the watchdog has failed it already.
func (s *sender) finish(err error, done []delivery) []delivery {
	n, b := s.node, &s.batch
	n.mu.Lock()
	i := slices.Index(n.batches, b)
	if i >= 0 {
		n.batches = slices.Delete(n.batches, i, i+1)
		if n.note(b.sent, len(b.calls), err); s.outcome.Heard {
			n.voter = s.outcome.State.Voter
			n.hasVoted = n.hasVoted || n.voter != ""
		}
		for i, call := range b.calls {
			if err != nil {
				done = n.settle(done, failure(call, err))
			} else {
				done = n.settle(done, delivery{call, s.outcome.Replies[i]})
			}
		}
	}
	if err != nil && s.conn != nil {
		// Rule reconnect: the address may lead to another server by now.
		n.drop(s.conn.session)
	}
	n.mu.Unlock()
	if err != nil && i >= 0 {
		n.watcher.Failed(n.index, err)
	}
	return done
}

// settle does the bookkeeping for a call that was sent and has its reply.
func (n *Node) settle(done []delivery, d delivery) []delivery {
	done = append(done, d)
	if d.reply.Code == script.Failed && !errors.Is(d.reply.Err, script.ErrConfig) {
		n.retryLater(d.call)
	}
	if d.call.Lane == nil {
		return done
	}
	d.call.Lane.answered(d.call.Op, d.reply)
	return n.advance(done, d.call.Lane)
}
