package node

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A Receiver gets exactly one reply for each call. It must not block, and may
// be called before Submit returns.
type Receiver interface {
	Receive(node int, op *script.Op, reply script.Reply)
}

// A Call is one operation on its way to one node.
type Call struct {
	Op   *script.Op
	Lane *Lane // nil if the operation need not keep any order
	To   Receiver

	submitted  time.Time
	queued     bool
	noEntry    bool  // a Release that has no place to keep or give up
	prev, next *Call // in the backlog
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
	holds    int32        // Acquires and Renews since their Release that may have taken the key
	stamp    script.Stamp // of its first call
	taker    string       // the owner of the last of them
	dropped  string       // the owner of the last Release, which must never take the key again
	hasEntry bool         // the node may be keeping a place
}

// A delivery is a reply to hand over once the node's mutex is released.
type delivery struct {
	call  *Call
	reply script.Reply
}

func failure(call *Call, err error) delivery {
	return delivery{call, script.Reply{Code: script.Failed, Err: err}}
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
	case op.Kind == script.Reserve:
	case op.Kind != script.Release || !op.Entry.Kept():
		lane.unsent = slices.DeleteFunc(lane.unsent, func(earlier *Call) bool {
			if earlier.Op.Ends() || earlier.Op.Kind == script.Reserve {
				return false
			}
			t.backlog.remove(earlier)
			done = append(done, failure(earlier, errWithdrawn))
			return true
		})
	}
	if op.Kind == script.Release {
		lane.dropped = op.Owner
	}
	lane.stamp = cmp.Or(lane.stamp, op.Stamp)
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
		needless := call.Op.Kind == script.Release && lane.holds == 0 && (!lane.hasEntry || call.Op.Entry.Kept())
		// Rule release-after-change: the node may have been given a copy of the hold.
		sameRecord := lane.stamp == call.Op.Stamp
		switch {
		case needless && t.failure != nil:
			done = append(done, failure(call, t.failure))
		case needless && sameRecord && t.voter != "":
			done = append(done, delivery{call, script.Reply{Code: script.Skipped, Voter: t.voter}})
		default:
			t.backlog.push(call)
			return done
		}
		lane.forget(call)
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
		l.holds, l.taker = l.holds+1, op.Owner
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

func (l *Lane) answered(op *script.Op, reply script.Reply) {
	l.inFlight--
	switch code := reply.Code; {
	// Rule hand-off-may-follow: the node may yet grant the name, and must get the release.
	case op.Entry.TakesHandOff() && code == script.Taken:
	case op.Takes() && (code == script.Taken || (code == script.Failed && errors.Is(reply.Err, script.ErrConfig))):
		l.holds--
	case op.Kind == script.Acquire && (code == script.OK || code == script.Behind):
		l.hasEntry = l.hasEntry && op.Entry == script.Entry{}
	}
}
