package redlock

import (
	"context"
	"time"
)

// An EventKind says what happened. Its text suits a metric's label.
type EventKind string

// The kinds of [Event].
const (
	EventWaiting  EventKind = "waiting"   // a call found the lock taken, and waits
	EventAcquired EventKind = "acquired"  // a call got the lock after waiting for Duration
	EventGaveUp   EventKind = "gave_up"   // a call failed with Err after waiting for Duration
	EventRenewed  EventKind = "renewed"   // a renewal took Duration
	EventReleased EventKind = "released"  // the lock was unlocked after being held for Duration
	EventLost     EventKind = "lost"      // the lock was lost to Err after being held for Duration
	EventNodeUp   EventKind = "node_up"   // Node votes when the client first hears from it
	EventNodeOut  EventKind = "node_out"  // Node does not vote because of Err, at first or any more
	EventNodeBack EventKind = "node_back" // Node votes again
)

// An Event is passed to [Config.OnEvent]. Each waiting is followed by one acquired or
// gave_up that has Waited set, and each acquired by one released or lost. A reentrant
// handle adds no events. If OnEvent falls far behind, events are dropped, but only
// those that no delivered event has promised.
type Event struct {
	Kind     EventKind
	Context  context.Context // of the call that asked for the lock; never nil
	Time     time.Time       // when it happened
	Name     string          // of the lock; the first, if there are several
	Token    int64           // from acquired on
	Waited   bool            // acquired, gave_up: there was a waiting event
	Holder   string          // waiting: who is in the way, if known
	Node     string          // the address, for the node events
	Rounds   int             // acquired: how many times a token was offered; normally 1
	Duration time.Duration
	Err      error
}
