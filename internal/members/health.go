package members

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// health is what a client knows of its nodes. It hears from their senders.
type health struct {
	set       *Set
	observer  Observer
	duplicate atomic.Pointer[duplicate]

	mu    sync.Mutex // guards nodes
	nodes []nodeHealth
}

type nodeHealth struct {
	state  script.State // as last heard
	heard  time.Time
	status status
}

type status uint8

const (
	voting status = iota // assumed until a node is heard from
	quarantined
	failing
)

// A duplicate is one server that was found at two addresses.
type duplicate struct {
	err  error
	seen time.Time
}

// SameServer is the error of two addresses that lead to one server.
func SameServer(a, b string) error {
	return &script.ConfigError{Reason: fmt.Sprintf("%s and %s are the same server, which must vote only once; list each server once", a, b)}
}

// Heard notes a node's state. It refuses a server that has answered under
// another address recently enough for both votes to count towards one lock.
func (h *health) Heard(i int, state script.State) error {
	s, now := h.set, time.Now()
	var same error
	h.mu.Lock()
	for j, other := range h.nodes {
		// Rule one-vote-a-server: two of its databases would pass for a majority.
		if j != i && other.state.Server == state.Server && now.Sub(other.heard) < s.cfg.MaxTTL {
			same = SameServer(s.nodes[min(i, j)].Addr, s.nodes[max(i, j)].Addr)
		}
	}
	h.nodes[i].state, h.nodes[i].heard = state, now
	wasVoting := h.nodes[i].status == voting
	h.mu.Unlock()
	if same != nil {
		h.duplicate.Store(&duplicate{fmt.Errorf("redlock: %w", same), now})
		return same
	}
	s.Clock.observe(i, state.Clock, now)
	switch {
	case !state.Voting:
		h.change(i, quarantined, &script.Quarantine{Why: state.Why, Waited: state.Waited})
		s.admission.consider(state)
	case !wasVoting:
		h.change(i, voting, nil)
	}
	return nil
}

// Failed notes that a node does not answer.
func (h *health) Failed(i int, err error) { h.change(i, failing, err) }

func (h *health) change(i int, now status, err error) {
	h.mu.Lock()
	before := h.nodes[i].status
	h.nodes[i].status = now
	h.mu.Unlock()
	if now != before {
		h.observer.NodeChanged(h.set.nodes[i].Addr, before == voting, err)
	}
}

func (h *health) states() []script.State {
	h.mu.Lock()
	defer h.mu.Unlock()
	states := make([]script.State, len(h.nodes))
	for i, n := range h.nodes {
		states[i] = n.state
	}
	return states
}

// Duplicate returns an error if one server was lately found at two addresses.
func (s *Set) Duplicate() error {
	if d := s.health.duplicate.Load(); d != nil && time.Since(d.seen) < s.cfg.MaxTTL {
		return d.err
	}
	return nil
}
