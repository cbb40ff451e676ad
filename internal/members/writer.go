package members

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

var errInterrupted = fmt.Errorf("%w: another client is changing the set, or a node failed meanwhile; try again", ErrNoQuorum)

// A writer has the lock on the set's record. Its token fences it: each node refuses
// a writer once it has promised itself to a later one. It belongs to one goroutine.
type writer struct {
	set    *Set
	ctx    context.Context
	survey *Survey
	token  int64
	steps  int
	record *Record // the last that it made, or found
	peers  []*peer // that have taken each of its steps
}

// write takes the lock on a majority of the peers, and runs change under it.
func (s *Set) write(ctx context.Context, v *Survey, peers []*peer, change func(*writer) error) error {
	if slices.ContainsFunc(peers, func(p *peer) bool { return p.Busy }) {
		return errInterrupted
	}
	w := &writer{set: s, ctx: ctx, survey: v, record: v.Record, token: max(s.Clock().Token(time.Now()), v.Record.Stamp.Token()+1)}
	for _, p := range v.all {
		w.token = max(w.token, p.Promise+1)
	}
	op := script.Op{Kind: script.Promise, Stamp: v.Record.Stamp, Owner: s.cfg.IDs.Next(), Token: w.token}
	promise := func(ctx context.Context, peers []*peer, lease time.Duration) []*peer {
		op := op
		op.Millis = script.Millis(lease)
		return s.askEach(ctx, peers, op, script.Step{})
	}
	// Rivals ask the same node first, so that they do not split the vote.
	lease := 3 * s.cfg.Timeout
	order := func(p *peer) int {
		if p.Refusal != nil { // it may refuse the promise too
			return MaxNodes + p.place
		}
		return p.place
	}
	peers = slices.SortedFunc(slices.Values(peers), func(a, b *peer) int { return order(a) - order(b) })
	if w.peers = promise(ctx, peers[:1], lease); len(w.peers) == 0 {
		return errInterrupted
	}
	w.peers = append(w.peers, promise(ctx, peers[1:], lease)...)

	done, granted := make(chan struct{}), slices.Clone(w.peers)
	var renewals sync.WaitGroup
	renewals.Go(func() {
		for pace.Sleep(ctx, lease/4, nil, done) {
			granted = promise(ctx, granted, lease)
		}
		promise(context.WithoutCancel(ctx), granted, 0)
	})
	defer renewals.Wait()
	defer close(done)
	if len(w.peers) < v.Record.Need() {
		return errInterrupted
	}
	return change(w)
}

// store makes the next version of the record, and gives it to the writer's peers and
// the others. It returns those of the others that took it.
func (w *writer) store(edit func(*Record), others ...*peer) []*peer {
	next := &Record{script.NewStamp(w.record.Stamp.Set(), w.token, w.steps), slices.Clone(w.record.Places), w.record.Removing}
	edit(next)
	w.record = next
	w.steps++
	took := w.set.store(w.ctx, next, union(w.peers, others))
	w.peers = common(w.peers, took)
	return common(others, took)
}

// rewrite stores the record unchanged, under the writer's own version, on a majority.
func (w *writer) rewrite(others ...*peer) ([]*peer, error) {
	others = w.store(func(*Record) {}, others...)
	// Rule rewrite-first: two changes from different records could each reach a few nodes.
	if len(w.peers) < w.record.Need() {
		return nil, errInterrupted
	}
	return others, nil
}

func union(a, b []*peer) []*peer {
	return append(slices.Clone(a), slices.DeleteFunc(slices.Clone(b), func(p *peer) bool { return slices.Contains(a, p) })...)
}

func common(a, b []*peer) []*peer {
	return slices.DeleteFunc(slices.Clone(a), func(p *peer) bool { return !slices.Contains(b, p) })
}

// recover brings lost nodes back while a majority votes: strike, copy, enrol.
func (w *writer) recover(lost []*peer) error {
	return w.replace(lost, func(lost []*peer) ([]*peer, error) { return w.copy(lost, w.record.Need(), 0) })
}

// replace empties the places of lost nodes, has them copied to, and names those that were.
func (w *writer) replace(lost []*peer, copyTo func([]*peer) ([]*peer, error)) (err error) {
	lost = w.store(func(r *Record) {
		for _, p := range lost {
			// Rule strike: the old incarnation, if it lives on, could still complete a round that the copy misses.
			r.Places[p.place].Nonce = ""
		}
	}, lost...)
	// Rule copy-before-vote: the node would grant a name that is held.
	if len(lost) > 0 {
		lost, err = copyTo(lost)
	}
	if err != nil || len(lost) == 0 {
		return errInterrupted
	}
	lost = w.store(func(r *Record) {
		for _, p := range lost {
			r.Places[p.place].Nonce = p.Nonce
			r.Places[p.place].addAddr(p.addr)
		}
	}, lost...)
	if len(lost) == 0 {
		return errInterrupted
	}
	return nil
}

// isUntidy reports whether the record should be stored anew, although no node is lost:
// a voter refuses it, a removal can be finished, or, if spelling, it lacks an address.
func (v *Survey) isUntidy(spelling bool) bool {
	return (v.Record.Removing && len(v.voters) == len(v.Record.Places)) || slices.ContainsFunc(v.voters, func(p *peer) bool {
		return p.Stamp != v.Record.Stamp || (spelling && !v.Record.Places[p.place].admits(p.addr, nil))
	})
}

// tidy notes this client's addresses, and finishes a removal that has reached every member.
func (w *writer) tidy() error {
	w.store(func(r *Record) {
		for _, p := range w.peers {
			r.Places[p.place].addAddr(p.addr)
		}
	})
	w.finishRemoval()
	if len(w.peers) < w.record.Need() {
		return errInterrupted
	}
	return nil
}

// finishRemoval follows a store. It reports whether no removal is left unfinished.
func (w *writer) finishRemoval() bool {
	// Rule removal-reaches-all: removed nodes and one that lags could found the old set again.
	if w.record.Removing && len(w.peers) == len(w.record.Places) {
		w.store(func(r *Record) { r.Removing = false })
	}
	return !w.record.Removing
}
