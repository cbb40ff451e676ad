// Package redlockgocron lets gocron schedulers on many hosts run each tick of a job once.
package redlockgocron

import (
	"context"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/redlock/redlock"
)

// NewLocker returns a locker for [gocron.WithDistributedLocker]. Each run takes the lock
// "gocron:" plus the job's name, so give each job a name of its own with [gocron.WithName], the
// same on every host. Unnamed jobs that have the same function share one lock.
//
// tick is the shortest interval of the jobs. A run keeps its lock for nine tenths of that
// even if it ends sooner, or a scheduler that is a little late would run the same tick again.
// The hosts' clocks must agree to within a tenth of it.
func NewLocker(locks *redlock.Client, tick time.Duration) gocron.Locker { return locker{locks, tick} }

type locker struct {
	locks *redlock.Client
	tick  time.Duration
}

func (l locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	if l.tick <= 0 {
		return nil, &redlock.SettingError{Setting: "tick", Problem: "must be the shortest interval of the jobs"}
	}
	lock, err := l.locks.TryLock(ctx, "gocron:"+job, redlock.MinHold(l.tick-l.tick/10))
	if err != nil {
		return nil, err
	}
	return run{lock}, nil
}

type run struct{ lock *redlock.Lock }

func (r run) Unlock(context.Context) error { return r.lock.Unlock() }

// An Elector has one scheduler run every job. Give it to [gocron.WithDistributedElector].
// It leads from the first tick at which the lock is free until it is lost or given up.
// If the leader changes within a tick, both may run it.
type Elector struct {
	locks *redlock.Client
	name  string
	opts  []redlock.Option

	mu   sync.Mutex // has jobs that are due together ask in turn, and guards lock
	lock *redlock.Lock
}

// NewElector returns an elector that leads while it holds the named lock.
func NewElector(locks *redlock.Client, name string, opts ...redlock.Option) *Elector {
	return &Elector{locks: locks, name: name, opts: opts}
}

// IsLeader returns nil if this scheduler leads, or has just begun to.
func (e *Elector) IsLeader(ctx context.Context) (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lock != nil && e.lock.Err() == nil {
		return nil
	}
	// A lock that was lost is left to expire, as its jobs may still be running.
	e.lock, err = e.locks.TryLock(ctx, e.name, e.opts...)
	return err
}

// Resign lets another scheduler lead at once. Call it once this one has shut down.
func (e *Elector) Resign() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lock == nil {
		return nil
	}
	return e.lock.Unlock()
}
