package redlock

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/vote"
)

// maxInFlight is how many calls for one name a client has under way, and how many names
// its other calls ask for at once. That fills every sender's batches; more would only
// take memory and delay the answers.
const maxInFlight = 2048

// shortWait is the limit up to which callers that are turned away come back often enough to crowd out the rest.
const shortWait = 2 * time.Second

var overloaded = &failure{outcome: vote.Open, err: fmt.Errorf("%w: this client has more calls than the nodes can answer in time", ErrNoQuorum)}

// A gate bounds the attempts in flight, and admits them in order of arrival. Under
// overload most callers only wait here and leave, so for one name that is kept cheap.
type gate struct {
	single  chan struct{}
	several *semaphore.Weighted
	alarms  pace.Alarms
}

func newGate() *gate {
	return &gate{single: make(chan struct{}, maxInFlight), several: semaphore.NewWeighted(maxInFlight)}
}

// enter waits for room to ask for n names, while ctx and the limit allow. It turns away a
// caller whose deadline would probably cut the attempt short, which would waste it.
func (g *gate) enter(ctx context.Context, n int, limit func() time.Duration) bool {
	if n == 1 {
		select {
		case g.single <- struct{}{}:
			return true
		default:
		}
	}
	began := time.Now()
	if !g.await(ctx, n, limit()) {
		return false
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < time.Since(began)/2 {
		g.leave(n)
		return false
	}
	return true
}

func (g *gate) await(ctx context.Context, n int, limit time.Duration) bool {
	if n > 1 {
		if g.several.TryAcquire(int64(n)) {
			return true
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		return g.several.Acquire(ctx, int64(n)) == nil
	}
	var alarm <-chan struct{}
	var timer <-chan time.Time
	if limit <= shortWait {
		alarm = g.alarms.After(limit)
	} else {
		timer = time.After(limit)
	}
	select {
	case g.single <- struct{}{}:
		return true
	case <-alarm:
	case <-timer:
	case <-ctx.Done():
	}
	return false
}

func (g *gate) leave(n int) {
	if n == 1 {
		<-g.single
	} else {
		g.several.Release(int64(n))
	}
}
