package redlock

import "time"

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
	EventNodeOut  EventKind = "node_out"  // Node stopped voting because of Err
	EventNodeBack EventKind = "node_back" // Node votes again
)

// An Event is passed to [Config.OnEvent]. Each acquired is followed by one
// released or lost; a reentrant handle adds no events.
type Event struct {
	Kind     EventKind
	Name     string // of the lock; the first, if there are several
	Holder   string // waiting: who is in the way, if known
	Node     string // the address, for the node events
	Rounds   int    // acquired: how many times a token was offered; normally 1
	Duration time.Duration
	Err      error
}
