package redlock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/testbed"
)

func (b *bed) holdMany(c *Client, n int, opts ...Option) (check func()) {
	b.Helper()
	held := make([]*Lock, n)
	b.together(min(n, 200), func(first int) {
		for i := first; i < n; i += 200 {
			var err error
			if held[i], err = c.Lock(b.ctx, fmt.Sprint("held", i), opts...); err != nil {
				b.Error(err)
			}
		}
	})
	return func() {
		b.Helper()
		for _, l := range held {
			b.must(l.Err())
		}
	}
}

func TestFloodsCostNoHeldLock(t *testing.T) {
	b := realBed(t, 3)
	ttl := sized(3*time.Second, 2*time.Second) // the race detector makes all work several times as slow
	c, err := b.direct(b.nodes.Addrs(), Config{MaxTTL: ttl})
	b.must(err)
	check, slots := b.holdMany(c, 100), names("slot", 1000)
	for _, flood := range []struct {
		callers int
		call    func(ctx context.Context, i int) (*Lock, error)
	}{
		{200, func(ctx context.Context, i int) (*Lock, error) {
			return c.LockAll(ctx, names(fmt.Sprint(i, ":"), 1000))
		}},
		{2000, func(ctx context.Context, _ int) (*Lock, error) { return c.LockAny(ctx, slots) }},
		{sized(7000, 50_000), func(ctx context.Context, i int) (*Lock, error) { return c.Lock(ctx, strconv.Itoa(i)) }},
	} {
		var grants atomic.Int64
		ctx := b.timeout(sized(ttl*3/4, 3*ttl))
		b.together(flood.callers, func(i int) {
			for ctx.Err() == nil {
				if l, err := flood.call(ctx, i); err == nil {
					grants.Add(1)
					_ = l.Unlock()
				}
			}
		})
		if check(); grants.Load() == 0 {
			b.Fatalf("none of %d callers was served", flood.callers)
		}
	}
}

func TestOverloadTurnsCallersAway(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		c := b.warm(longTTL)
		c.set(testbed.Faults{Delay: 300 * time.Millisecond})
		var calls []*pending
		for _, group := range []string{"a", "b"} {
			calls = append(calls, b.begin(func() (*Lock, error) { return c.LockAll(b.ctx, names(group, maxInFlight/2)) }))
		}
		time.Sleep(time.Millisecond)
		_, err := c.LockAll(b.ctx, names("late", 2), MaxWait(100*time.Millisecond))
		b.is(err, ErrNoQuorum)
		b.says(err, "more calls than the nodes can answer")
		for _, call := range calls {
			call.granted()
		}
	})
}

func TestBusyProcessKeepsItsLock(t *testing.T) {
	b := realBed(t, 3)
	c, err := b.direct(b.nodes.Addrs(), sized(Config{MaxTTL: 4 * time.Second, NodeTimeout: 100 * time.Millisecond}, Config{MaxTTL: DefaultTTL}))
	b.must(err)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	b.must(c.Do(b.ctx, "x", func(ctx context.Context, _ int64) error {
		end := time.Now().Add(sized(3500*time.Millisecond, 2*DefaultTTL))
		b.together(sized(16, 64), func(int) {
			for time.Now().Before(end) {
				_ = ctx.Err()
			}
		})
		return context.Cause(ctx)
	}))
}

type slowWriter struct{}

func (slowWriter) Write(p []byte) (int, error) {
	time.Sleep(600 * time.Millisecond)
	return len(p), nil
}

func TestSlowUserCodeDelaysNoVote(t *testing.T) {
	t.Parallel()
	b := realBed(t, 3)
	c := b.warm(func(cfg *Config) {
		cfg.MaxTTL, cfg.Logger = 4*time.Second, slog.New(slog.NewTextHandler(slowWriter{}, nil))
		cfg.OnEvent = func(Event) { pace.Sleep(b.Context(), time.Minute, nil, nil) }
	})
	l := c.take("x")
	for _, n := range b.nodes {
		n.Freeze()
	}
	b.is(l.Extend(b.ctx), ErrNoQuorum)
	for _, n := range b.nodes {
		n.Thaw()
	}
	c.token("y")
	b.must(l.Extend(b.ctx))
	b.eventually("the log", func() bool { return !c.report.lines.isBusy() })
}

func TestEventsKeepTheirPairsWhenDropped(t *testing.T) {
	t.Parallel()
	open, got := make(chan struct{}), 0
	r := newReporter(&Config{Logger: quiet, OnEvent: func(Event) { <-open; got++ }})
	sent := 0
	for r.emit(Event{}, false) {
		if sent++; sent > 2*maxBacklog {
			t.Fatal("the backlog has no bound")
		}
	}
	owed := r.emit(Event{}, true)
	close(open)
	if r.flush(time.Minute); !owed || got != sent+1 {
		t.Fatalf("%d of %d were delivered", got, sent+1)
	}
}

func TestDeniedNameHarmsOnlyItsCaller(t *testing.T) {
	t.Parallel()
	b := realBed(t, 3)
	c, err := b.direct(b.addUser("jobs", "~jobs:* ~__redlock:* &* +@all"), Config{MaxTTL: time.Minute})
	b.must(err)
	b.together(16, func(i int) {
		for range 30 {
			name := fmt.Sprint([]string{"jobs:", "other:"}[i%2], i)
			err := c.Do(b.ctx, name, func(context.Context, int64) error { return nil })
			if errors.Is(err, ErrConfig) != (i%2 == 1) || (i%2 == 0 && err != nil) {
				b.Errorf("%s: %v", name, err)
			}
		}
	})
}
