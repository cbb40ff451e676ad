package redlock

import (
	"time"

	"github.com/redlock/redlock/internal/members"
)

// An instant is a reading of both local clocks. The monotonic one stops while
// the machine is suspended and the wall clock can be set back, so time has
// passed as soon as either says so.
type instant struct {
	mono time.Time
	wall int64 // Unix nanoseconds
}

func readClock() instant {
	now := time.Now()
	return instant{now, now.UnixNano()}
}

// since is never negative, though another goroutine may have read the clocks later.
func (t instant) since(earlier instant) time.Duration {
	// Rule monotonic-clock: a wall clock that was set back would stretch the validity.
	mono := t.mono.Sub(earlier.mono)
	// Rule wall-clock: a machine that was suspended would wake up and trust its lock.
	wall := time.Duration(t.wall - earlier.wall)
	return max(mono, wall, 0)
}

// validity is how long a grant or renewal is good for, counted from when it was
// sent: no node can have started its expiry before that.
func validity(ttl time.Duration) time.Duration {
	// Rule drift: a node whose clock runs fast would free the name early.
	ttl -= members.Drift(ttl)
	return ttl
}
