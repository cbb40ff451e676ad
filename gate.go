package redlock

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/redlock/redlock/internal/vote"
)

// maxInFlight is how many names a client asks for at once. It fills every sender's
// batches; more would only take memory and delay the answers.
const maxInFlight = 2048

var overloaded = &failure{outcome: vote.Open, err: fmt.Errorf("%w: this client has more calls than the nodes can answer in time", ErrNoQuorum)}

// A gate bounds the attempts in flight, and admits them in order of arrival.
type gate struct {
	names   *semaphore.Weighted
	tryWait time.Duration // for a call that does not wait for holders
}

func newGate(nodeTimeout time.Duration) *gate {
	return &gate{semaphore.NewWeighted(maxInFlight), 4 * nodeTimeout}
}

// enter waits, as long as ctx allows, for room to ask for n names. It turns away a caller
// whose own deadline would probably cut the attempt short, which would waste it.
func (g *gate) enter(ctx, caller context.Context, n int, patient bool) bool {
	if g.names.TryAcquire(int64(n)) {
		return true
	}
	if !patient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.tryWait)
		defer cancel()
	}
	began := time.Now()
	if g.names.Acquire(ctx, int64(n)) != nil {
		return false
	}
	if deadline, ok := caller.Deadline(); ok && time.Until(deadline) < time.Since(began)/2 {
		g.leave(n)
		return false
	}
	return true
}

func (g *gate) leave(n int) { g.names.Release(int64(n)) }
