package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/redlock/redlock"
)

// acquire takes the lock, unless a signal comes first.
func (r *runner) acquire(names []string, opts []redlock.Option) (lock *redlock.Lock, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		lock, err = r.lock(ctx, names, opts)
	}()
	chatty := r.verbose || term.IsTerminal(int(os.Stderr.Fd()))
	if sig := r.await(done, chatty); sig != nil {
		cancel()
		if <-done; err == nil {
			_ = lock.Unlock()
		}
		return nil, exit{status: exitAfterSignal + int(sig.(syscall.Signal))}
	}
	switch {
	case errors.Is(err, redlock.ErrTaken) && chatty:
		err = exit{r.conflict, err}
	case errors.Is(err, redlock.ErrTaken): // as expected, from cron
		err = exit{status: r.conflict}
	case err == nil && r.verbose:
		say("holding %q with token %d", lock.Name(), lock.Token())
	}
	return lock, err
}

// lock asks the nodes once, and then waits: first for new nodes, then for the holder.
func (r *runner) lock(ctx context.Context, names []string, opts []redlock.Option) (*redlock.Lock, error) {
	try := func(limit time.Duration) (*redlock.Lock, error) {
		return r.client.LockAny(ctx, names, append(opts, redlock.MaxWait(limit))...)
	}
	lock, err := try(0)
	for told := false; errors.Is(err, redlock.ErrNoQuorum) && ctx.Err() == nil; told = true {
		status, _ := r.client.Inspect(ctx, "")
		wait, ok := timeToQuorum(status)
		if !ok {
			return nil, err
		}
		if !told && wait > time.Second {
			say("the nodes are new or may have lost data, so they wait once for %v before they vote", r.cfg.MaxTTL)
		}
		select {
		case <-time.After(max(wait, 10*time.Millisecond)):
		case <-ctx.Done():
		}
		lock, err = try(0)
	}
	switch {
	case !errors.Is(err, redlock.ErrTaken) || (r.limited && r.timeout == 0):
		return lock, err
	case r.limited:
		return try(time.Duration(r.timeout))
	}
	return r.client.LockAny(ctx, names, opts...)
}

// timeToQuorum returns when a majority is due to vote, if one answers at all.
func timeToQuorum(s redlock.Status) (time.Duration, bool) {
	var waits []time.Duration
	for _, n := range s.Nodes {
		if n.RoundTrip > 0 {
			waits = append(waits, n.Quarantine)
		}
	}
	if len(waits) <= len(s.Nodes)/2 {
		return 0, false
	}
	slices.Sort(waits)
	return waits[len(s.Nodes)/2], true
}

// await explains a long wait until it is done, or returns the signal that ends it.
func (r *runner) await(done <-chan struct{}, chatty bool) os.Signal {
	const long = time.Second
	var tell <-chan time.Time
	var holder string
	for {
		select {
		case <-done:
			return nil
		case sig := <-r.signals:
			if slices.Contains(endsWait, sig) {
				return sig
			}
			beforeStart(sig)
		case holder = <-r.holder:
			if r.verbose {
				tell = time.After(0)
			} else if chatty {
				tell = time.After(long)
			}
		case <-tell:
			if holder == "" {
				say("waiting for %q", r.name)
			} else {
				say("waiting for %q, held by %s", r.name, holder)
			}
		}
	}
}

func (r *runner) observe(e redlock.Event) {
	switch e.Kind {
	case redlock.EventWaiting:
		r.holder <- e.Holder
	case redlock.EventNodeOut:
		if errors.Is(e.Err, redlock.ErrConfig) { // it will not mend by itself
			r.unusable.Store(new(fmt.Errorf("%s: %w", e.Node, e.Err)))
		}
	case redlock.EventRenewed:
		select {
		case r.renewed <- struct{}{}:
		default:
		}
	}
}
