package redlock

import (
	"context"
	"errors"
	"fmt"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
)

// The errors that a caller may act on; test for them with [errors.Is].
var (
	// ErrTaken means that someone else holds the lock or is waiting for it.
	ErrTaken = errors.New("redlock: lock is taken")
	// ErrNoQuorum means that no majority of the nodes voted in time.
	ErrNoQuorum = members.ErrNoQuorum
	// ErrLost means that the lock ended before Unlock. Loss is final.
	ErrLost = errors.New("redlock: lock lost")
	// ErrStale means that a later holder has claimed the fence.
	ErrStale = errors.New("redlock: stale fencing token")
	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("redlock: client closed")
	// ErrConfig means that waiting cannot help: a bad option, a wrong password, a
	// name that is a data key. The text says what can.
	ErrConfig = script.ErrConfig
)

var (
	errUnrenewed   = fmt.Errorf("%w: it could not be renewed on a majority in time", ErrLost)
	errMaxHold     = fmt.Errorf("%w: it was held for MaxHold", ErrLost)
	errBroken      = fmt.Errorf("%w: it was broken", ErrLost)
	errUnlocked    = fmt.Errorf("redlock: unlocked: %w", context.Canceled)
	errShutdown    = fmt.Errorf("%w: it is shutting down, so finish and unlock", ErrClosed)
	errUnreserved  = fmt.Errorf("%w: the reservation has expired or was ended, or is of other nodes", ErrLost)
	errLostToClose = fmt.Errorf("%w: %w", ErrLost, ErrClosed)
)

// A SettingError is an [ErrConfig] in the arguments of a call, found before any I/O.
type SettingError struct {
	Setting string // a field of [Config], an [Option], "Name", "Nodes" or "Receipt"
	Problem string // what is wrong with it and what to do; it reads on from the setting
}

func (e *SettingError) Error() string { return "redlock: " + e.Setting + " " + e.Problem }

// Unwrap returns [ErrConfig].
func (e *SettingError) Unwrap() error { return ErrConfig }

func badSetting(setting, format string, args ...any) error {
	return &SettingError{setting, fmt.Sprintf(format, args...)}
}

// A takenError names the holder. It is formatted only if someone reads it.
type takenError struct {
	name string
	by   script.Hold // zero if only waiters are in the way
}

func (e *takenError) Unwrap() error { return ErrTaken }

func (e *takenError) holder() string {
	if e.by.Owner == "" {
		return ""
	}
	return e.by.String()
}

func (e *takenError) Error() string {
	if e.by.Owner == "" {
		return fmt.Sprintf("%v: others are waiting for %q", ErrTaken, e.name)
	}
	if e.by.Kind == script.Reservation {
		return fmt.Sprintf("%v: %q is reserved by %q", ErrTaken, e.name, e.holder())
	}
	return fmt.Sprintf("%v: %q is held by %q", ErrTaken, e.name, e.holder())
}

// withCause joins two errors on one line. Either may be nil.
func withCause(err, cause error) error {
	switch {
	case err == nil:
		return cause
	case cause == nil || errors.Is(err, cause):
		return err
	}
	return fmt.Errorf("%w (%w)", err, cause)
}
