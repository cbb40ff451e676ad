// Package pace has the small pieces that every layer waits with.
package pace

import (
	"context"
	"math/rand/v2"
	"time"
)

// Forever stands for a wait or a hold without a limit.
const Forever = time.Duration(1<<63 - 1)

// A Backoff yields growing, jittered pauses. The zero value starts at about 1ms.
type Backoff struct{ step time.Duration }

// Next returns the next pause, which is below the limit.
func (b *Backoff) Next(limit time.Duration) time.Duration {
	b.step = min(max(b.step+b.step/2, 2*time.Millisecond), limit)
	return b.step/4 + rand.N(b.step-b.step/4)
}

// Signal wakes the reader of a channel with room for one, now or when it next reads.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// IsClosed reports whether a channel that is only ever closed has been.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Sleep waits for d or a signal on wake. It returns false if ctx has ended or
// stop is closed. Either channel may be nil.
func Sleep(ctx context.Context, d time.Duration, wake, stop <-chan struct{}) bool {
	var timer <-chan time.Time
	if d < Forever {
		timer = time.After(d)
	}
	select {
	case <-timer:
	case <-wake:
	case <-ctx.Done():
	case <-stop:
	}
	return ctx.Err() == nil && !IsClosed(stop)
}
