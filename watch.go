package redlock

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

const (
	watchLife   = 10 * time.Minute // of the nodes' note that a name is watched
	watchPeriod = time.Minute      // between looks at a name that nothing happens to
)

// Watch yields the status of a name now, and again whenever its holder changes, until ctx
// ends or the client is closed. The nodes announce changes, so it does not poll. It may
// skip a holder that came and went, but never yields an older one after a newer one.
//
// While no majority votes it yields one error that matches [ErrNoQuorum], and goes on if
// the loop does. Any other error is the last thing that it yields.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		err := checkName(name)
		if err == nil {
			w := &watch{in: c.inspector(), name: name, closed: c.closed, wake: make(chan struct{}, 1)}
			defer c.watches.add(w)()
			err = w.run(ctx, yield)
		}
		if err != nil {
			yield(Status{}, err)
		}
	}
}

// A watch is one call of Watch.
type watch struct {
	in     inspector
	name   string
	closed <-chan struct{}
	wake   chan struct{}

	mu      sync.Mutex // guards the rest
	owner   string
	need    int
	expires map[string]time.Time // the owner's hold, by the nonce of each node
}

// run returns the error that ends the watch, or nil if its consumer has had enough.
func (w *watch) run(ctx context.Context, yield func(Status, error) bool) error {
	nodes, limit := w.in.quorum.nodes, heartbeat(w.in.cfg.NodeTimeout)
	var last *Status // nil at first, and after an error
	var highest int64
	subscribed, failing := false, false
	for pause := (pace.Backoff{}); !pace.IsClosed(w.closed) && ctx.Err() == nil; {
		var seen snapshot
		err := nodes.Discover(ctx)
		if err == nil {
			if !subscribed {
				subscribed = true
				defer nodes.Watch(w.name)()
			}
			seen, err = w.in.look(ctx, w.in.start(w.name, watchLife), w.name)
		}
		s := seen.status
		// Rule watch-tokens-rise: nodes that lag could show the last leader after the new one.
		older := s.Token != 0 && s.Token < highest
		switch {
		case ctx.Err() != nil || pace.IsClosed(w.closed):
		case err != nil && !errors.Is(err, ErrNoQuorum):
			return err
		case err != nil:
			if last = nil; !failing && !yield(Status{}, err) {
				return nil
			}
		case older, len(seen.holds) > 0 && seen.holds[0].isPending():
		case last == nil || (seen.certain && (s.Token != last.Token || s.Reserved != last.Reserved || !sameHolders(s, *last))):
			if last = &s; seen.certain {
				highest = max(highest, s.Token)
			}
			if !yield(s, nil) {
				return nil
			}
		}
		if failing = err != nil; failing || !seen.certain || !nodes.Listen() {
			pace.Sleep(ctx, pause.Next(limit), w.wake, w.closed)
		} else {
			pause = pace.Backoff{}
			w.awaitChange(ctx, seen)
		}
	}
	return cmp.Or(ctx.Err(), ErrClosed)
}

func sameHolders(a, b Status) bool {
	return slices.Equal(slices.Sorted(slices.Values(a.Holders)), slices.Sorted(slices.Values(b.Holders)))
}

// awaitChange returns when a node announces one, or when the hold expires, which none does.
func (w *watch) awaitChange(ctx context.Context, seen snapshot) {
	now := time.Now()
	w.mu.Lock()
	w.owner, w.need, w.expires = "", seen.count.Need, map[string]time.Time{}
	if len(seen.holds) > 0 {
		first := seen.holds[0]
		w.owner = first.Owner
		for _, r := range seen.count.Replies {
			if r.Err != nil {
				continue
			}
			if i := slices.IndexFunc(r.Holds, func(h script.Hold) bool { return h.Owner == first.Owner && h.Kind.Held() == first.Kind.Held() }); i >= 0 {
				w.expires[r.Voter] = now.Add(r.Holds[i].Left)
			}
		}
	}
	w.mu.Unlock()
	for end := now.Add(watchPeriod); ; {
		left := min(time.Until(end), w.left())
		if left <= 0 {
			return
		}
		select {
		case <-time.After(left):
			continue
		case <-w.wake:
		case <-ctx.Done():
		case <-w.closed:
		}
		return
	}
}

// left returns how long a majority will have the hold.
func (w *watch) left() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.expires) == 0 {
		return pace.Forever
	}
	var lefts []time.Duration
	for _, expires := range w.expires {
		lefts = append(lefts, time.Until(expires)+time.Millisecond)
	}
	return agreed(lefts, w.need)
}

func (w *watch) hear(m script.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if m.Kind == script.Changed || w.owner == "" {
		pace.Signal(w.wake)
	} else if m.ID == w.owner {
		w.expires[m.Voter] = time.Now().Add(m.TTL)
	}
}

// watches is the calls of Watch on one client.
type watches struct {
	mu     sync.Mutex // guards byName
	byName map[string][]*watch
}

func (ws *watches) add(w *watch) (remove func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byName == nil {
		ws.byName = map[string][]*watch{}
	}
	ws.byName[w.name] = append(ws.byName[w.name], w)
	return func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		if ws.byName[w.name] = slices.DeleteFunc(ws.byName[w.name], func(other *watch) bool { return other == w }); len(ws.byName[w.name]) == 0 {
			delete(ws.byName, w.name)
		}
	}
}

func (ws *watches) deliver(m script.Message) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.byName[m.Name] {
		w.hear(m)
	}
}
