package node

import (
	"slices"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A Receiver gets exactly one reply for each call. It must not block, and may
// be called before Submit returns.
type Receiver interface {
	Receive(node int, reply script.Reply)
}

// A Call is one operation on its way to one node.
type Call struct {
	Op   *script.Op
	Lane *Lane // nil if the operation need not keep any order
	To   Receiver

	submitted  time.Time
	queued     bool
	life       time.Duration // for a Release: how long the key may last without it, if past MaxTTL
	noEntry    bool          // a Release that has no place to keep or give up
	prev, next *Call         // in the backlog
}

// operation returns what to send for the call.
func (c *Call) operation() *script.Op {
	if !c.noEntry || c.Op.Entry == (script.Entry{}) {
		return c.Op
	}
	op := *c.Op
	op.Entry = script.Entry{}
	return &op
}

// A Lane keeps in order what one caller does with one name on one node. Batches
// travel on several connections and overtake each other, and a Release that
// overtook its Acquire would leave the key behind. So a lane sends one call at a
// time. Only a renewal goes at once, as it may be the resend of one that is stuck.
type Lane struct {
	unsent   []*Call  // oldest first; those that may go are in the backlog too
	room     [1]*Call // for unsent, which is seldom longer
	inFlight int32
	holds    int32  // Acquires and Renews since their Release that may have taken the key
	longest  int64  // of their times, in ms
	taker    string // the owner of the last of them
	dropped  string // the owner of the last Release, which must never take the key again
	hasEntry bool   // the node may be keeping a place
}

// A delivery is a reply to hand over once the node's mutex is released.
type delivery struct {
	to    Receiver
	reply script.Reply
}

func failure(call *Call, err error) delivery {
	return delivery{call.To, script.Reply{Code: script.Failed, Err: err}}
}

// enter adds a call to its lane. A caller that is leaving or trying again
// withdraws what it has not sent yet, so that a slow node does not fall ever
// further behind.
func (t *traffic) enter(done []delivery, call *Call) []delivery {
	lane, op := call.Lane, call.Op
	switch {
	// Rule released-owner: a hold taken after its release would stay until it expires.
	case op.Takes() && op.Owner == lane.dropped:
		return append(done, failure(call, errWithdrawn))
	case op.Renews():
		t.backlog.push(call)
	case op.Kind != script.Release || !op.Entry.Kept():
		lane.unsent = slices.DeleteFunc(lane.unsent, func(earlier *Call) bool {
			if earlier.Op.Kind == script.Release {
				return false
			}
			t.backlog.remove(earlier)
			done = append(done, failure(earlier, errWithdrawn))
			return true
		})
	}
	if op.Kind == script.Release {
		lane.dropped, call.life = op.Owner, time.Duration(lane.longest)*time.Millisecond
	}
	if lane.unsent == nil {
		lane.unsent = lane.room[:0]
	}
	lane.unsent = append(lane.unsent, call)
	return t.advance(done, lane)
}

// advance moves the lane's next call to the backlog, if its turn has come.
func (t *traffic) advance(done []delivery, lane *Lane) []delivery {
	for len(lane.unsent) > 0 && !lane.unsent[0].queued {
		// Rule release-follows-attempt: one that overtook it would leave the key behind.
		if lane.inFlight > 0 {
			break
		}
		call := lane.unsent[0]
		if op := call.Op; op.Kind != script.Release || lane.holds > 0 || (lane.hasEntry && !op.Entry.Kept()) {
			t.backlog.push(call)
			break
		}
		lane.forget(call)
		done = append(done, delivery{call.To, script.Reply{Code: script.Skipped}})
	}
	return done
}

func (l *Lane) forget(call *Call) {
	i := slices.Index(l.unsent, call)
	l.unsent = slices.Delete(l.unsent, i, i+1)
}

func (l *Lane) sent(call *Call) {
	l.forget(call)
	l.inFlight++
	op := call.Op
	if op.Takes() {
		l.holds, l.taker, l.longest = l.holds+1, op.Owner, max(l.longest, op.Millis)
	}
	if op.Kind == script.Release {
		call.noEntry = !l.hasEntry && !op.Entry.Kept()
		l.hasEntry = false
		if op.Owner == l.taker { // a later owner's renewal may have gone ahead
			l.holds = 0
		}
	}
	l.hasEntry = l.hasEntry || op.Entry.Kept()
}

func (l *Lane) answered(op *script.Op, code script.Code) {
	l.inFlight--
	switch {
	case op.Takes() && (code == script.Taken || code == script.Out):
		l.holds--
	case op.Kind == script.Acquire && (code == script.OK || code == script.Behind):
		l.hasEntry = l.hasEntry && op.Entry == script.Entry{}
	}
}

// backlog is the calls that wait for a sender, oldest first. It links the calls
// themselves, so that adding and withdrawing one allocate nothing.
type backlog struct {
	first, last *Call
	len         int
}

func (b *backlog) push(call *Call) {
	call.queued, call.prev = true, b.last
	if b.last == nil {
		b.first = call
	} else {
		b.last.next = call
	}
	b.last = call
	b.len++
}

func (b *backlog) remove(call *Call) {
	if !call.queued {
		return
	}
	if call.prev == nil {
		b.first = call.next
	} else {
		call.prev.next = call.next
	}
	if call.next == nil {
		b.last = call.prev
	} else {
		call.next.prev = call.prev
	}
	call.queued, call.prev, call.next = false, nil, nil
	b.len--
}
