package redlock

import (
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
}

func (hs *holds) newHold(t terms) *hold { return &hold{client: hs, terms: t} }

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
