package redlock

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// A Lock is one acquisition of a lock. It is renewed in the background until
// [Lock.Unlock], which must be called even after a loss. Its methods are safe
// for concurrent use.
type Lock struct {
	hold   *hold
	name   string
	caller context.Context // of the call that returned it

	released bool  // guarded by ending, as is result
	result   error // of Unlock

	mu     sync.Mutex // guards the rest
	ending bool       // an Unlock or Detach is under way; they take turns
	ended  sync.Cond
	ctx    context.Context // made on first use
	cancel context.CancelCauseFunc
	until  time.Time // as fixed by Unlock
	err    error     // why it ended, once it is unlocked
}

// Name returns the name of the lock: for LockAny the one taken, and for LockAll
// the first in sorted order.
func (l *Lock) Name() string { return l.name }

// Token returns the fencing token, which is above every token that was returned
// for this name before the call began. It is fixed for the hold, and between 0
// and 2^53. A shared lock has the token 0.
func (l *Lock) Token() int64 { return l.hold.token }

// Until returns the time before which nobody else can be granted the lock. It
// moves on with each renewal, and back to the present at Unlock.
func (l *Lock) Until() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Rule unlock-ends-validity: the name is free to others once it is released.
	if l.err != nil {
		return l.until
	}
	return l.hold.until(l.hold.now())
}

// Context returns a context that ends at Unlock or when the lock is lost, then
// with a cause that matches [ErrLost]. Unless the process was paused, a third of
// the TTL or so remains in which to stop. It has the values of the context that
// the lock was taken with, but not its deadline or cancellation.
func (l *Lock) Context() context.Context { return l.contextUnder(context.WithoutCancel(l.caller)) }

func (l *Lock) contextUnder(parent context.Context) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx != nil {
		return l.ctx
	}
	l.ctx, l.cancel = context.WithCancelCause(context.WithValue(parent, heldKey{l.hold.client}, l))
	if err := cmp.Or(l.err, l.hold.cause()); err != nil {
		l.cancel(err)
	}
	return l.ctx
}

func (l *Lock) cancelContext(why error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancel != nil {
		l.cancel(why)
	}
}

// Err returns nil while the lock is held, and afterwards why it is not: an error
// that matches [ErrLost], or [context.Canceled] after Unlock. It reads the clock
// itself, so it is right even just after the process was paused.
func (l *Lock) Err() error {
	lost := l.hold.check(l.hold.now())
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.err, lost)
}

// Extend renews the lock now and restarts [MaxHold]. Locks are renewed without
// it; use it to show progress under MaxHold. After [ErrNoQuorum] the lock is
// still held, and after [ErrLost] it is not.
func (l *Lock) Extend(ctx context.Context) error {
	if err := l.Err(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := l.hold.extend(ctx)
	if ended := l.Err(); ended != nil || err == nil {
		return ended
	}
	return withCause(err, ctx.Err())
}

// Unlock releases the lock. It takes no context, so that a cancelled request
// cannot leave a lock behind, and returns within two node timeouts or so.
//
// The error matches [ErrLost] if the lock was lost before, or [ErrNoQuorum] if
// no majority confirmed the release, in which case the lock expires. Calling
// Unlock again does nothing and returns the same. After [Client.Resume], Unlock also
// ends the reservation, unless the lock was lost.
func (l *Lock) Unlock() error {
	l.takeTurn()
	defer l.passTurn()
	return l.release(false)
}

// takeTurn waits for any other Unlock or Detach. It is no mutex, because those wait for the
// nodes, and testing/synctest cannot let time pass while a goroutine waits for a mutex.
func (l *Lock) takeTurn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended.L == nil {
		l.ended.L = &l.mu
	}
	for l.ending {
		l.ended.Wait()
	}
	l.ending = true
}

func (l *Lock) passTurn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ending = false
	l.ended.Signal()
}

func (l *Lock) release(detached bool) error {
	if !l.released {
		l.released = true
		now := l.hold.now()
		l.end(now)
		l.result = l.hold.unlock(l, now, detached)
	}
	return l.result
}

// end brings Until back to now and ends the context, before anything is released.
func (l *Lock) end(now instant) {
	why := cmp.Or(l.hold.check(now), errUnlocked)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err, l.until = why, now.mono
	if until := l.hold.until(now); until.Before(l.until) {
		l.until = until
	}
	if l.cancel != nil {
		l.cancel(why)
	}
}
