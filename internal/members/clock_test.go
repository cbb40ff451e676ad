package members

import (
	"testing"
	"time"
)

func TestClockNeverRunsAheadOfAMajority(t *testing.T) {
	start := time.Now()
	at := start.Add
	truth := time.Unix(1_800_000_000, 0)
	c := newClock(5)
	c.epoch = start

	c.observe(0, truth.Add(time.Hour), start, start)
	c.observe(1, truth.Add(time.Minute), start, start)
	if got := c.Token(start); got != 0 {
		t.Fatalf("guessed %d from a minority", got)
	}
	c.observe(2, truth, start, start)
	if got := c.Token(start); got != truth.UnixMicro() {
		t.Fatalf("guessed %d, want the third clock, %d", got, truth.UnixMicro())
	}
	// A day by our clock, which runs as fast as is allowed, without a reply.
	if got, most := c.Token(at(24*time.Hour)), truth.Add(24*time.Hour*100/101).UnixMicro(); got > most {
		t.Fatalf("guessed %d when the nodes may be at %d", got, most)
	}
	for i := range 5 {
		c.observe(i, truth.Add(-time.Hour), at(time.Second), at(time.Second))
	}
	if got := c.Token(at(time.Second)); got != truth.Add(-time.Hour).UnixMicro() {
		t.Fatalf("guessed %d after the nodes were set back", got)
	}
	for i := range 5 {
		c.observe(i, time.UnixMicro(maxClock+1), at(time.Second), at(time.Second))
	}
	if got := c.Token(at(time.Second)); got != 0 {
		t.Fatalf("guessed %d from clocks past 2^52", got)
	}
}

func TestLateAnswerDoesNotSetTheClockBack(t *testing.T) {
	c, truth := newClock(1), time.Unix(1_800_000_000, 0)
	at := c.epoch.Add
	c.observe(0, truth, at(0), at(0))
	c.observe(0, truth.Add(10*time.Millisecond), at(10*time.Millisecond), at(90*time.Millisecond))
	if got, want := c.Ticket(at(100*time.Millisecond)), truth.Add(100*time.Millisecond).UnixMicro(); got != want {
		t.Fatalf("the ticket is %dµs early", want-got)
	}
}
