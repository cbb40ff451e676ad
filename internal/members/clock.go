package members

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/vote"
)

// Drift is what clocks that run at different rates may disagree by over d. The
// 2ms cover the whole milliseconds in which nodes count.
func Drift(d time.Duration) time.Duration { return d/100 + 2*time.Millisecond }

// Quarantine is how long a node that may have forgotten locks stays out, so that
// all of them have expired.
func Quarantine(maxTTL time.Duration) time.Duration { return maxTTL + Drift(maxTTL) }

// maxClock, in microseconds, is in the year 2112.
const maxClock = 1 << 52

// micros returns a node's clock as a token, or 0 if it is not credible.
func micros(clock time.Time) int64 {
	// Rule credible-clock: a node that claims more would use up the tokens.
	if s := clock.Unix(); s < 0 || s >= maxClock/1_000_000 {
		return 0
	}
	return clock.UnixMicro()
}

// A Clock estimates the time that a majority of the nodes has reached, in
// microseconds. The client's own wall clock plays no part in it.
type Clock struct {
	epoch  time.Time
	anchor atomic.Pointer[sample] // the least advanced of the most advanced majority
	heard  atomic.Int64           // when any sample last arrived, since the epoch

	mu      sync.Mutex // guards samples
	samples []sample   // the best recent one of each node
}

// A sample is a node's clock, and the time since the epoch at which it arrived.
type sample struct {
	clock int64
	at    time.Duration
}

// floor is the least that the node's clock can show at the given time, however
// long ago the sample was and however fast our own clock runs.
func (s sample) floor(now time.Duration) int64 {
	if s.clock == 0 {
		return 0
	}
	elapsed := now - s.at
	return s.clock + min(elapsed, elapsed-elapsed/100).Microseconds()
}

func newClock(nodes int) *Clock {
	c := &Clock{epoch: time.Now(), samples: make([]sample, nodes)}
	c.anchor.Store(&sample{})
	return c
}

// observe takes in a clock that a node read between sent and now.
func (c *Clock) observe(node int, clock, sent, now time.Time) {
	at := now.Sub(c.epoch)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard.Store(int64(at))
	// An answer that was read late would set the estimate back, and give a waiter too early a turn.
	old, latest := c.samples[node], sample{micros(clock), at}
	// Rule follow-clocks: an estimate that stayed ahead of clocks that were set back would push tokens ahead.
	consistent := old.floor(sent.Sub(c.epoch)) <= latest.clock
	if consistent && old.floor(at) > latest.clock {
		return
	}
	c.samples[node] = latest
	var buf [MaxNodes]sample
	sorted := append(buf[:0], c.samples...)
	slices.SortFunc(sorted, func(a, b sample) int { return cmp.Compare(b.floor(at), a.floor(at)) })
	// Rule majority-clock: one fast clock would push every token ahead of the rest.
	rank := vote.Majority(len(sorted)) - 1
	c.anchor.Store(new(sorted[rank]))
}

// Token guesses the next fencing token, or 0 before a majority has answered. A
// low guess costs a round. A high one would be accepted, and could then be above
// the tokens that are taken from the clocks after all data is lost.
func (c *Clock) Token(now time.Time) int64 { return c.anchor.Load().floor(now.Sub(c.epoch)) }

// Ticket returns the node time at which a wait began, or 0 if the estimate is
// too old to be fair to other waiters.
func (c *Clock) Ticket(began time.Time) int64 {
	s, at := c.anchor.Load(), began.Sub(c.epoch)
	if s.clock == 0 || at-time.Duration(c.heard.Load()) > time.Minute {
		return 0
	}
	return s.clock + (at - s.at).Microseconds()
}
