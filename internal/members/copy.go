package members

import (
	"context"
	"slices"
	"sync"

	"github.com/redlock/redlock/internal/script"
)

// page is how many entries one call installs, which blocks the node for a few milliseconds.
const page = 500

// A ledger is the live entries of some nodes, each with the most time that any gives it.
type ledger struct {
	mu      sync.Mutex // guards the rest while it is being read
	top     int64
	entries map[entryKey][]script.Hold
}

type entryKey struct{ name, owner string }

func (l *ledger) add(holds []script.Hold, top int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.top = max(l.top, top)
	for _, h := range holds {
		key := entryKey{h.Name, h.Owner}
		known := l.entries[key]
		i := slices.IndexFunc(known, func(k script.Hold) bool { return k.Kind == h.Kind && (k.Kind.Held() || k.Token == h.Token) })
		if i < 0 {
			l.entries[key] = append(known, h)
		} else {
			known[i].Left, known[i].Token = max(known[i].Left, h.Left), max(known[i].Token, h.Token)
		}
	}
}

func (l *ledger) all(yield func(script.Hold) bool) {
	for _, holds := range l.entries {
		for _, h := range holds {
			if !yield(h) {
				return
			}
		}
	}
}

// has reports whether the ledger has the hold, broken or not, or the reservation.
func (l *ledger) has(h script.Hold) bool {
	return slices.ContainsFunc(l.entries[entryKey{h.Name, h.Owner}], func(k script.Hold) bool { return k.Kind == h.Kind || (k.Kind.Held() && h.Kind.Held()) })
}

// scan passes on each page of a node's ledger until f returns false, and reports
// whether it got to the end.
func (s *Set) scan(ctx context.Context, index int, op script.Op, nonce string, f func(script.Reply) bool) bool {
	for cursor := ""; ; {
		op.Kind, op.Step = script.Scan, &script.Step{Nonce: nonce, Cursor: cursor}
		reply := s.ask(ctx, index, op)
		if reply.Code != script.OK || !f(reply) {
			return false
		}
		if cursor = reply.Cursor; cursor == "" {
			return true
		}
	}
}

// read returns the entries of enough of the peers, without this writer's own copies. It
// reads no more peers than it needs, and fails if too few show the writer's last step.
func (w *writer) read(peers []*peer, enough int) (*ledger, error) {
	l := &ledger{entries: map[entryKey][]script.Hold{}}
	// Rule copy-from-majority: a hold on a bare majority would be missed.
	missing := enough
	for missing > 0 {
		if len(peers) < missing {
			return nil, errInterrupted
		}
		some := peers[:missing]
		peers = peers[missing:]
		missing -= len(those(some, func(p *peer) bool {
			return w.set.scan(w.ctx, p.node, script.Op{Stamp: w.record.Stamp, Token: w.token}, p.Nonce, func(r script.Reply) bool {
				l.add(slices.DeleteFunc(r.Holds, func(h script.Hold) bool { return h.Copy == w.token || h.Kind == script.Readers }), r.Token)
				return true
			})
		}))
	}
	return l, nil
}

// copy gives the targets every live entry that any of enough of the writer's peers
// has, and a floor above their tokens. It returns the targets that took it all.
func (w *writer) copy(targets []*peer, enough int, floor int64) ([]*peer, error) {
	found, err := w.read(w.peers, enough)
	if err != nil {
		return nil, err
	}
	var holds []script.Hold
	for h := range found.all {
		// The target's clock may run faster than the source's. Exclusion does not rest
		// on a reservation, whose allowance would add up over many copies.
		if h.Kind.Held() {
			h.Left += Drift(h.Left)
		} else {
			h.Left += Drift(min(h.Left, w.set.cfg.MaxTTL))
		}
		// Rule copy-markers: with only holds and reservations, one that was ended would come back.
		holds = append(holds, h)
	}
	// Rule copy-top: the node would accept a token that it has forgotten.
	floor = max(floor, found.top)
	stale := make([][]script.Hold, len(w.survey.roster.nodes)) // what each remembers from before its loss
	targets = those(targets, func(p *peer) bool {
		if !slices.Contains(w.peers, p) {
			remembered, err := w.read([]*peer{p}, 1)
			if err != nil {
				return false
			}
			stale[p.node] = slices.Collect(remembered.all)
		}
		return w.apply(p, script.Install, holds, floor)
	})
	if len(holds) == 0 && !slices.ContainsFunc(stale, func(holds []script.Hold) bool { return len(holds) > 0 }) {
		return targets, nil
	}

	// What was released meanwhile, or was only an attempt, would block its name.
	still, err := w.read(w.peers, enough)
	if err != nil {
		return nil, err
	}
	return those(targets, func(p *peer) bool {
		ended := slices.DeleteFunc(slices.Concat(holds, stale[p.node]), func(h script.Hold) bool {
			// Rule recheck: a rolling restart would carry a released hold from node to node.
			return still.has(h) || h.Kind == script.Marker || h.Kind == script.Watch
		})
		return len(ended) == 0 || w.apply(p, script.Drop, ended, floor)
	}), nil
}

func (w *writer) apply(p *peer, kind script.Kind, holds []script.Hold, floor int64) bool {
	for first := true; first || len(holds) > 0; first = false {
		some := holds[:min(page, len(holds))]
		holds = holds[len(some):]
		op := script.Op{Kind: kind, Stamp: w.record.Stamp, Token: w.token}
		if w.set.askPeer(w.ctx, p, op, script.Step{Holds: some, Floor: floor}).Code != script.OK {
			return false
		}
	}
	return true
}
