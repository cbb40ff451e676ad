package redlock

import (
	"testing"
	"time"
)

func TestValidityEndsByEitherClock(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		l := c.take("suspended")
		c.shift.Add(int64(time.Hour)) // the monotonic clock slept through it
		if l.Until().After(time.Now()) {
			b.Fatal("Until is still ahead")
		}
		b.is(l.Err(), ErrLost)

		l = c.take("set back")
		c.cut()
		c.shift.Add(-int64(time.Hour))
		b.awaitLoss(l)
	})
}

func TestValidityAllowsForDrift(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		c := b.warm()
		began := time.Now()
		if got, want := c.take("x", TTL(time.Second)).Until().Sub(began), 988*time.Millisecond; got != want {
			b.Fatalf("valid for %v, want %v", got, want)
		}
	})
}
