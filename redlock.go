package redlock

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

// A Client takes locks on one set of nodes. It is safe for concurrent use, and
// a process needs only one: the more callers share it, the better it batches.
type Client struct {
	cfg     Config
	quorum  *quorum
	lines   *line.Lines
	holds   *holds
	watches *watches
	gate    *gate
	report  *reporter
	names   nameCache
	about   script.About // of a lock without a Value

	mu     sync.Mutex // orders calls.Add before the closing of closed
	closed chan struct{}
	calls  sync.WaitGroup // those that are acquiring
	close  sync.Once
}

// Nodes returns the nodes' addresses as errors and reports show them, without credentials.
func (c *Client) Nodes() []string { return c.quorum.nodes.Addrs() }

// Do takes the lock as [Client.Lock] does, calls fn with the fencing token, and
// unlocks when fn returns or panics, never sooner. The context given to fn ends
// with ctx or when the lock is lost.
//
// Do returns fn's error, joined with [ErrLost] if the lock was lost meanwhile.
func (c *Client) Do(ctx context.Context, name string, fn func(ctx context.Context, token int64) error, opts ...Option) (err error) {
	l, err := c.Lock(ctx, name, opts...)
	if err != nil {
		return err
	}
	defer func() {
		switch failure := l.Unlock(); {
		case errors.Is(failure, ErrLost):
			err = withCause(err, failure)
		case failure != nil:
			c.report.log(slog.LevelWarn, "redlock: release unconfirmed; the lock will expire", "name", name, "err", failure)
		}
	}()
	return fn(l.contextUnder(ctx), l.Token())
}

// Lock waits for its turn and takes the lock, which is then renewed until
// [Lock.Unlock]. ctx bounds only the wait.
//
// After an error nothing is held. If the wait ended, the error matches the last
// obstacle, [ErrTaken] or [ErrNoQuorum], and also ctx.Err() if that ended it.
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (*Lock, error) {
	return c.lock(ctx, []string{name}, false, opts)
}

// TryLock is [Client.Lock] with MaxWait(0): it fails with [ErrTaken] if the name
// is held or others are waiting for it. Of simultaneous callers, one wins.
func (c *Client) TryLock(ctx context.Context, name string, opts ...Option) (*Lock, error) {
	return c.Lock(ctx, name, append(slices.Clip(opts), MaxWait(0))...)
}

// LockAny takes one of the names, chosen at random among the free ones, and
// otherwise waits for the first to come free. K names make a semaphore of K.
// [Lock.Name] tells which was taken; the tokens of different names are unrelated.
func (c *Client) LockAny(ctx context.Context, names []string, opts ...Option) (*Lock, error) {
	return c.lock(ctx, names, false, opts)
}

// LockAll takes all the names or none, with one token that is valid for each.
// Calls cannot deadlock each other, whatever the order of their names.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Lock, error) {
	return c.lock(ctx, names, true, opts)
}

func (c *Client) lock(ctx context.Context, names []string, all bool, opts []Option) (*Lock, error) {
	r := &request{
		quorum: c.quorum, lines: c.lines, holds: c.holds, gate: c.gate, caller: ctx, report: c.report, closed: c.closed,
		timeout: c.cfg.NodeTimeout, heartbeat: heartbeat(c.cfg.NodeTimeout), began: time.Now(),
	}
	err := r.terms.set(&c.cfg, opts)
	if err == nil {
		r.names, err = c.names.sorted(names)
	}
	if err != nil {
		return nil, err
	}
	if r.terms.about = c.about; r.terms.value != "" {
		r.terms.about = script.NewAbout(c.cfg.Label, r.terms.value)
	}
	r.all = all && len(r.names) > 1
	if l, err := nest(ctx, r); l != nil || err != nil {
		return l, err
	}
	if err := c.enter(ctx); err != nil {
		return nil, err
	}
	defer c.calls.Done()

	l, err := r.run()
	if err != nil {
		e := Event{Kind: EventGaveUp, Context: ctx, Name: r.names[0], Waited: r.announced, Duration: time.Since(r.began), Err: err}
		c.report.emit(e, r.announced)
	}
	return l, err
}

// enter starts a call that Close must wait for.
func (c *Client) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if pace.IsClosed(c.closed) {
		return ErrClosed
	}
	c.calls.Add(1)
	return nil
}

// Inspect reports who holds a name and how the nodes are doing; for the name "",
// only the nodes. It waits for each node to answer or time out. Even with an
// error, such as [ErrNoQuorum], the Status holds what could be learned.
func (c *Client) Inspect(ctx context.Context, name string) (Status, error) {
	if name != "" {
		if err := checkName(name); err != nil {
			return Status{}, err
		}
	}
	if pace.IsClosed(c.closed) {
		return Status{}, ErrClosed
	}
	return c.inspector().inspect(ctx, name)
}

func (c *Client) inspector() inspector { return inspector{c.quorum, &c.cfg} }

// Break ends a hold without breaking exclusion. The holder is told, its context
// ends and its renewals are refused, and the name frees when it unlocks or its
// TTL runs out. A reservation or [MinHold] of the name ends at once.
//
// holder is an entry of [Status.Holders], or just a label for all of that
// label's holds on the name. Naming it keeps Break from hitting a successor.
func (c *Client) Break(ctx context.Context, name, holder string) error {
	if err := checkName(name); err != nil {
		return err
	}
	if pace.IsClosed(c.closed) {
		return ErrClosed
	}
	return breakHolder(ctx, c.inspector(), name, holder)
}

// Close fails the calls that are waiting, ends the contexts of held locks, and
// sends the releases already asked for. It does not release held locks, since
// their work may still be running; they expire.
//
// Close leaves no goroutine, except one that is stuck inside a connection
// given to [New], for ten node timeouts at most, or inside Logger or OnEvent. It always returns nil.
func (c *Client) Close() error {
	c.close.Do(func() {
		c.refuseCalls()
		c.holds.close()
		c.calls.Wait()
		c.quorum.nodes.Close()
		c.report.flush(2 * c.cfg.NodeTimeout)
	})
	return nil
}

// Shutdown closes the client without leaving locks to expire. It fails the calls that
// are waiting and ends the contexts of held locks, with a cause that matches
// [ErrClosed]. It goes on renewing those locks until they are unlocked, and then closes.
//
// If ctx ends first, Shutdown closes the client as [Client.Close] does, and returns ctx.Err().
func (c *Client) Shutdown(ctx context.Context) (err error) {
	c.refuseCalls()
	c.calls.Wait()
	c.holds.interrupt()
	for pause := (pace.Backoff{}); err == nil && c.holds.isBusy(); err = ctx.Err() {
		pace.Sleep(ctx, pause.Next(20*time.Millisecond), nil, nil)
	}
	return cmp.Or(err, c.Close())
}

func (c *Client) refuseCalls() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !pace.IsClosed(c.closed) {
		close(c.closed)
	}
}
