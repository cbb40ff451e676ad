package redlock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// follow returns what a Watch yields.
func (p *peer) follow(name string) <-chan Status {
	ctx, cancel := context.WithCancel(p.b.ctx)
	seen := make(chan Status, 100)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for s, err := range p.Watch(ctx, name) {
			if err == nil {
				seen <- s
			}
		}
	})
	p.b.Cleanup(func() { cancel(); watcher.Wait() })
	return seen
}

func (b *bed) awaitValue(seen <-chan Status, value string) Status {
	b.Helper()
	for {
		select {
		case s := <-seen:
			if s.Value == value {
				return s
			}
		case <-time.After(20 * time.Second):
			b.Fatalf("never saw %q", value)
		}
	}
}

func TestFollowerLearnsOfEachLeader(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		p := b.crowd(3)
		seen := p[0].follow("leader")
		b.awaitValue(seen, "")
		first := p[1].take("leader", Value("one"))
		b.eventually("every copy", func() bool { return b.copies("leader") == 3 })
		standby := p[2].begin("leader", Value("two"))
		if s := b.awaitValue(seen, "one"); s.Token != first.Token() {
			b.Fatalf("%+v", s)
		}
		time.Sleep(200 * time.Millisecond)
		calls := p[0].countCalls()
		if time.Sleep(2 * testTTL); calls.Load() > 0 && !b.real || calls.Load() > 3 || len(seen) > 0 {
			b.Fatalf("%d calls while nothing changed", calls.Load())
		}
		b.must(b.nodes[0].Restart())
		p[0].awaitAllVoting()
		b.nodes[1].Kill()
		b.must(first.Extend(b.ctx))
		began := time.Now()
		b.must(first.Unlock())
		b.awaitValue(seen, "two")
		b.took("the news", began, 100*time.Millisecond, 2*time.Second)
		if standby.granted(); strings.Contains(p[2].logged(), "WARN msg=\"redlock: long") {
			b.Fatal(p[2].logged())
		}
		p[2].cut()
		b.awaitValue(seen, "") // a crash, which no node announces
	})
}

func TestWatchNeverGoesBack(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		c, rdb := b.warm(), b.raw(0)
		seen := c.follow("x")
		l := c.take("x", Value("old"))
		b.awaitValue(seen, "old")
		record := rdb.HGet(b.ctx, metaKey, "=x").Val()
		b.must(l.Unlock())
		c.take("x", Value("new"))
		b.awaitValue(seen, "new")
		b.must(errors.Join(rdb.HSet(b.ctx, metaKey, "=x", record).Err(), rdb.Del(b.ctx, "x").Err()))
		b.must(rdb.Publish(b.ctx, "__redlock:watch:x", "changed").Err())
		if time.Sleep(100 * time.Millisecond); len(seen) > 0 {
			b.Fatalf("%+v", <-seen)
		}
	})
}

func TestListShowsWhatIsHeldOrReserved(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c, other := b.warm(longTTL), b.warm(longTTL)
		b.holdQuietly("a:bare", 1, 2)
		l := c.take("a:*", Value("v"))
		c.take("a:read", Shared())
		c.reserve("a:reserved", time.Hour)
		c.take("b")
		c.token("a:released")
		other.begin("a:*")
		c.awaitWaiters("a:*", 1)
		found := map[string]Status{}
		for s, err := range c.List(b.ctx, "a:") {
			if _, twice := found[s.Name]; err != nil || twice {
				b.Fatal(s.Name, err)
			}
			found[s.Name] = s
		}
		if s := found["a:*"]; len(found) != 4 || s.Token != l.Token() || s.Value != "v" || !slices.Equal(s.Waiting, []string{other.cfg.Label}) ||
			!found["a:read"].Shared || !found["a:reserved"].Reserved {
			b.Fatalf("%+v", found)
		}
		for _, err := range c.List(b.ctx, "") {
			b.must(err)
			break
		}
	})
}

func TestShutdownLetsHoldersUnlock(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c, next := b.warm(), b.warm()
		l, waiting := c.take("x"), c.begin("x")
		next.awaitWaiters("x", 1)
		done := b.begin(func() (*Lock, error) { return nil, c.Shutdown(b.ctx) })
		<-l.Context().Done()
		<-waiting.done
		b.is(context.Cause(l.Context()), ErrClosed)
		b.is(waiting.err, ErrClosed)
		if time.Sleep(testTTL); done.isDone() {
			b.Fatal("it did not wait")
		}
		b.must(l.Unlock())
		done.granted()
		l = next.take("x", MaxWait(testTTL/3))
		b.is(next.Shutdown(b.timeout(50*time.Millisecond)), context.DeadlineExceeded)
		b.is(l.Err(), ErrLost, ErrClosed)
	})
}

func TestEventsCarryTheCall(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		c, ctx := b.warm(), context.WithValue(b.ctx, heldKey{}, "mine")
		first := c.take("x")
		call := b.begin(func() (*Lock, error) { return c.Lock(ctx, "x") })
		c.awaitWaiters("x", 1)
		b.must(first.Unlock())
		l := call.granted()
		b.must(l.Unlock())
		acquired, released := c.seen(EventAcquired), c.seen(EventReleased)[1]
		if acquired[0].Waited || !acquired[1].Waited || released.Token != l.Token() || released.Context.Value(heldKey{}) != "mine" || len(c.seen(EventNodeUp)) != 3 {
			b.Fatalf("%+v", c.events)
		}
	})
}
