package redlock

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// subscribeDelay keeps a client that holds a lock for a moment from subscribing to breaks.
const subscribeDelay = 50 * time.Millisecond

// holds is the live holds of one client, so that Close and breaks can find them.
type holds struct {
	quorum *quorum
	report *reporter

	mu        sync.Mutex       // guards the rest
	byOwner   map[string]*hold // nil once the client is closed
	subscribe *time.Timer
	releasing int // holds that have left byOwner, and whose Unlock has not returned
}

func (hs *holds) newHold(caller context.Context, t *terms) *hold {
	h := &hold{client: hs, terms: t}
	h.first.hold, h.first.caller = h, caller
	return h
}

// add reports false if the client is closed.
func (hs *holds) add(owner string, h *hold) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.byOwner == nil {
		return false
	}
	hs.byOwner[owner] = h
	if hs.subscribe == nil {
		hs.subscribe = time.AfterFunc(subscribeDelay, func() { hs.quorum.nodes.Listen() })
	}
	return true
}

func (hs *holds) remove(leases []*lease) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	for _, l := range leases {
		delete(hs.byOwner, l.claim.owner)
	}
}

// broken ends the owner's hold, if it is one of these.
func (hs *holds) broken(owner string) {
	hs.mu.Lock()
	h := hs.byOwner[owner]
	hs.mu.Unlock()
	if h != nil {
		h.lose(errBroken)
	}
}

// close ends every hold, without releasing it.
func (hs *holds) close() {
	hs.mu.Lock()
	all := hs.byOwner
	hs.byOwner = nil
	if hs.subscribe != nil {
		hs.subscribe.Stop()
	}
	hs.mu.Unlock()
	for _, h := range all {
		h.lose(errLostToClose)
	}
}

func (hs *holds) all() []*hold {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	set := map[*hold]bool{}
	for _, h := range hs.byOwner {
		set[h] = true
	}
	return slices.Collect(maps.Keys(set))
}

// isUnheld reports whether the owner is an attempt of this client that is no hold, or not yet.
func (hs *holds) isUnheld(owner string) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return hs.quorum.ids.Made(owner) && hs.byOwner[owner] == nil
}

// renewSoon renews every hold, without waiting.
func (hs *holds) renewSoon() {
	for _, h := range hs.all() {
		h.renewSoon()
	}
}

// interrupt ends the context of every hold, which is renewed all the same.
func (hs *holds) interrupt() {
	for _, h := range hs.all() {
		h.interrupt()
	}
}

func (hs *holds) countRelease(change int) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.releasing += change
}

// isBusy reports whether any hold is live or being released.
func (hs *holds) isBusy() bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return len(hs.byOwner)+hs.releasing > 0
}
