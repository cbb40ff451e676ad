package redlock

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/testbed"
)

func TestLockExcludesAndTokensRise(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 2, 3, 4, 5} {
		t.Run(fmt.Sprint(n, " nodes"), func(t *testing.T) {
			everywhere(t, n, func(b *bed) {
				const name = "any \x00 bytes\r\n*{}"
				alice, bob := b.client(), b.client()
				l := alice.take(name)
				if l.Name() != name || l.Token() <= 0 || l.Err() != nil || !l.Until().After(time.Now()) {
					b.Fatalf("got %q, token %d, %v, until %v", l.Name(), l.Token(), l.Err(), l.Until())
				}
				_, err := bob.TryLock(b.ctx, name)
				b.is(err, ErrTaken)
				b.says(err, alice.cfg.Label)
				b.must(l.Unlock())
				b.must(l.Unlock())
				b.is(l.Err(), context.Canceled)
				b.is(l.Context().Err(), context.Canceled)
				b.awaitGone(name)
				if next := bob.token(name); next <= l.Token() {
					b.Fatalf("token %d after %d", next, l.Token())
				}
			})
		})
	}
}

func TestMajorityIsOfConfiguredNodes(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 2, 4, 5} {
		t.Run(fmt.Sprint(n, " nodes"), func(t *testing.T) {
			everywhere(t, n, func(b *bed) {
				c := b.client()
				for _, node := range b.nodes[n/2+1:] {
					node.Kill()
				}
				c.token("x")
				b.nodes[0].Kill()
				_, err := c.TryLock(b.ctx, "x")
				b.is(err, ErrNoQuorum)
				b.says(err, "node0")
			})
		})
	}
}

func TestPlainMiniredisVotesAtOnce(t *testing.T) {
	t.Parallel()
	b := newBed(t, nil, true)
	var nodes []*redis.Client
	for range 3 {
		rdb := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
		defer func() { b.must(rdb.Close()) }()
		nodes = append(nodes, rdb)
	}
	c, err := New(nodes, nil)
	b.must(err)
	l, err := c.TryLock(b.ctx, "x")
	b.must(err)
	b.must(l.Unlock())
	b.must(c.Close())
	b.must(nodes[0].Ping(b.ctx).Err()) // Close left the caller's connections open
}

func TestBadInputIsRefusedBeforeAnyIO(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		c := b.client()
		calls := c.countCalls()
		for _, tc := range []struct {
			names []string
			opts  []Option
			says  string
		}{
			{[]string{"x"}, []Option{TTL(-time.Second)}, "at least 50ms"},
			{[]string{"x"}, []Option{TTL(0)}, "at least 50ms"},
			{[]string{"x"}, []Option{TTL(500 * time.Microsecond)}, "at least 50ms"},
			{[]string{"x"}, []Option{TTL(math.MaxInt64)}, "raise MaxTTL"},
			{[]string{"x"}, []Option{MaxWait(-1)}, "MaxWait"},
			{[]string{"x"}, []Option{MaxHold(0)}, "MaxHold"},
			{[]string{"x"}, []Option{MinHold(-1)}, "MinHold"},
			{[]string{"x"}, []Option{MinHold(1), Shared()}, "only with an exclusive lock"},
			{[]string{""}, nil, "empty"},
			{[]string{strings.Repeat("x", 1<<20)}, nil, "at most 1024"},
			{[]string{"__redlock:meta"}, nil, "reserved"},
			{nil, nil, "0 names"},
			{make([]string, 1025), nil, "1025 names"},
		} {
			_, err := c.LockAll(b.ctx, tc.names, tc.opts...)
			b.is(err, ErrConfig)
			b.says(err, tc.says)
		}
		if calls.Load() != 0 {
			b.Fatal("a refused call reached a node")
		}
		c.token(strings.Repeat("x", 1024))

		_, err := New(nil, nil)
		b.says(err, "0 nodes")
		_, err = New([]*redis.Client{nil}, nil)
		b.says(err, "node 1 is nil")
		_, err = Dial(b.ctx, []string{" ", ""}, nil)
		b.says(err, "0 nodes")
		_, err = Dial(b.ctx, names("127.0.0.1:1", 32), nil)
		b.says(err, "32 nodes")
		for _, cfg := range []Config{{MaxTTL: -1}, {MaxTTL: math.MaxInt64}, {NodeTimeout: -1}, {Label: strings.Repeat("x", 2000)}} {
			_, err = Dial(b.ctx, []string{"127.0.0.1:1"}, &cfg)
			b.is(err, ErrConfig)
		}
	})
}

func names(prefix string, n int) []string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprint(prefix, i)
	}
	return list
}

func TestFailuresCanBeToldApart(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		holder, c := b.warm(), b.warm()
		holder.take("x")
		_, err := c.Lock(b.timeout(300*time.Millisecond), "x")
		b.is(err, ErrTaken, context.DeadlineExceeded)
		b.says(err, holder.cfg.Label)
		_, err = c.Lock(b.ctx, "x", MaxWait(300*time.Millisecond))
		b.is(err, ErrTaken)

		b.nodes[0].Kill()
		b.nodes[1].Freeze()
		b.nodes[2].Freeze()
		_, err = c.Lock(b.timeout(100*time.Millisecond), "y")
		b.is(err, ErrNoQuorum, context.DeadlineExceeded)
		_, err = c.TryLock(b.ctx, "y") // here it is the nodes that time out
		b.is(err, ErrNoQuorum)
		b.says(err, "node0:1: ", "node1:1: no answer within 500ms")
	})
}

func TestWrongPasswordFailsAtOnce(t *testing.T) {
	t.Parallel()
	b := freshBed(t, 3, "--requirepass", "right-secret")
	with := func(passwords ...string) (addrs []string) {
		for i, password := range passwords {
			addrs = append(addrs, "redis://:"+password+"@"+b.nodes[i].Addr())
		}
		return addrs
	}
	for _, addrs := range [][]string{with("right-secret", "bad-secret", "bad-secret"), b.nodes.Addrs()[1:2]} {
		_, err := b.direct(addrs, Config{})
		b.is(err, ErrConfig)
		b.says(err, "password", b.nodes[1].Addr())
		if strings.Contains(err.Error(), "secret") {
			b.Fatal(err)
		}
	}
	c, err := b.direct(with("right-secret", "right-secret", "bad-secret"), Config{MaxTTL: 300 * time.Millisecond})
	b.must(err)
	b.must(c.Do(b.ctx, "x", func(context.Context, int64) error { return nil }))
}

func TestUserDataIsNotALock(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.client()
		for i := range 2 {
			b.must(b.raw(i).Set(b.ctx, "text", "precious", 0).Err())
			b.must(b.raw(i).RPush(b.ctx, "list", "precious").Err())
		}
		for _, name := range []string{"text", "list"} {
			for _, opt := range []Option{nil, Shared()} {
				_, err := c.Lock(b.ctx, name, opt)
				b.is(err, ErrConfig)
				b.says(err, "holds data")
			}
			_, err := c.Inspect(b.ctx, name)
			b.says(err, "holds data")
		}
		rdb := b.raw(0)
		if rdb.Get(b.ctx, "text").Val() != "precious" || rdb.LIndex(b.ctx, "list", 0).Val() != "precious" || rdb.PTTL(b.ctx, "text").Val() != -1 {
			b.Fatal("the data was changed")
		}
		b.must(rdb.Del(b.ctx, "text").Err())
		c.token("text") // on a minority it is only that node's error
	})
}

func TestCancellationLeavesNoKey(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		c := b.warm()
		ctx, cancel := context.WithCancel(context.WithValue(b.ctx, heldKey{}, "kept"))
		l, err := c.Lock(ctx, "x")
		b.must(err)
		cancel()
		if l.Context().Err() != nil || l.Context().Value(heldKey{}) != "kept" {
			b.Fatal("the lock's context must keep the caller's values, and not its cancellation")
		}
		b.must(l.Unlock())
		b.awaitGone("x")

		// The release must not overtake the attempt on another connection.
		c.onFirst("acquire", testbed.Fate{Delay: 200 * time.Millisecond})
		_, err = c.Lock(b.timeout(50*time.Millisecond), "x")
		b.is(err, ErrNoQuorum, context.DeadlineExceeded)
		time.Sleep(200 * time.Millisecond) // until the attempt has arrived
		b.awaitGone("x")
	})
}

func TestLostReplyIsHarmless(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		c := b.warm()
		c.onFirst("acquire", testbed.Fate{LoseReply: true})
		l, err := c.TryLock(b.ctx, "x")
		b.must(err)
		c.onFirst("release", testbed.Fate{LoseReply: true})
		b.must(l.Unlock())
		b.awaitGone("x")
	})
}

func TestUnconfirmedReleaseIsResent(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm(func(cfg *Config) { cfg.MaxTTL = time.Minute })
		l := c.take("x")
		c.cut()
		b.is(l.Unlock(), ErrNoQuorum)
		c.heal()
		b.within(5*time.Second, "the release", func() bool { return b.copies("x") == 0 })
	})
}

func TestDo(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		failure := errors.New("out of stock")

		ctx, cancel := context.WithCancel(b.ctx)
		err := c.Do(ctx, "x", func(ctx context.Context, _ int64) error {
			cancel()
			<-ctx.Done()
			_, err := c.TryLock(b.ctx, "x")
			b.is(err, ErrTaken) // still held, as fn has not returned
			return failure
		})
		if b.is(err); !errors.Is(err, failure) {
			b.Fatal(err)
		}

		func() {
			defer func() { _ = recover() }()
			_ = c.Do(b.ctx, "x", func(context.Context, int64) error { panic(failure) })
		}()
		b.awaitGone("x")

		err = c.Do(b.ctx, "x", func(ctx context.Context, _ int64) error {
			c.cut()
			<-ctx.Done()
			return failure
		})
		if b.is(err, ErrLost); !errors.Is(err, failure) {
			b.Fatal(err)
		}
	})
}

func TestClose(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c, other := b.warm(), b.warm()
		held := c.take("held")
		other.take("wanted")
		first, second := c.begin("wanted"), c.begin("wanted")
		other.awaitWaiters("wanted", 2)
		b.must(c.Close())
		for _, p := range []*pending{first, second} {
			<-p.done
			b.is(p.err, ErrClosed)
		}
		b.is(context.Cause(held.Context()), ErrLost, ErrClosed)
		if status := other.status("wanted"); status.Waiters != 0 || len(other.status("held").Holders) != 1 {
			b.Fatalf("Close must give up places and keep holds: %+v", status)
		}
		b.is(held.Unlock(), ErrLost, ErrClosed)
		_, err := c.Lock(b.ctx, "x")
		b.is(err, ErrClosed)
		b.must(c.Close())
	})
}

func TestTwoFrozenNodesCostNothing(t *testing.T) {
	b := realBed(t, 5)
	before, others := goleak.IgnoreCurrent(), runtime.NumGoroutine()
	c, err := b.direct(b.nodes.Addrs(), Config{})
	b.must(err)
	const callers = 32
	load := func(d time.Duration) (pairs, slow int) {
		var mu sync.Mutex
		var wg sync.WaitGroup
		for _, name := range names("n", callers) {
			wg.Go(func() {
				for end := time.Now().Add(d); time.Now().Before(end); {
					began := time.Now()
					if err := c.Do(b.ctx, name, func(context.Context, int64) error { return nil }); err != nil {
						b.Error(err)
					}
					mu.Lock()
					if pairs++; time.Since(began) >= c.cfg.NodeTimeout {
						slow++
					}
					mu.Unlock()
				}
			})
		}
		wg.Wait()
		return pairs, slow
	}
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	load(300 * time.Millisecond)
	healthy := heap()
	b.nodes[0].Freeze()
	b.nodes[1].Freeze()
	if pairs, slow := load(2 * time.Second); slow > 0 {
		b.Fatalf("%d of %d calls waited for a frozen node", slow, pairs)
	}
	if grown, goroutines := heap()-healthy, runtime.NumGoroutine()-others; grown > 8<<20 || goroutines > 100 {
		b.Fatalf("the heap grew by %d bytes, and the goroutines by %d", grown, goroutines)
	}
	late, err := b.direct(b.nodes.Addrs(), Config{})
	b.must(err)
	b.must(errors.Join(late.Close(), c.Close()))
	goleak.VerifyNone(t, before)
}

func TestHeldLocksHaveNoGoroutine(t *testing.T) {
	b := realBed(t, 3)
	c, err := b.direct(b.nodes.Addrs(), Config{MaxTTL: time.Minute})
	b.must(err)
	before := runtime.NumGoroutine()
	for _, name := range names("n", 1000) {
		l, err := c.Lock(b.ctx, name)
		b.must(err)
		l.Context()
	}
	if more := runtime.NumGoroutine() - before; more > 50 {
		b.Fatalf("1,000 locks added %d goroutines", more)
	}
}

func TestDialWithoutMajority(t *testing.T) {
	t.Parallel()
	b := realBed(t, 3)
	addrs := b.nodes.Addrs()
	b.nodes[0].Kill()
	b.nodes[1].Freeze()
	_, err := b.direct(addrs, Config{})
	b.is(err, ErrNoQuorum)
	b.says(err, addrs[0]+": connect: connection refused", addrs[1]+": no answer")
}

func TestCloseSendsTheReleaseOfAFirstAttempt(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		b.warm() // loads the script
		p := b.client()
		p.set(testbed.Faults{Delay: 40 * time.Millisecond})
		_, err := p.Lock(b.timeout(70*time.Millisecond), "a")
		b.is(err, ErrNoQuorum, context.DeadlineExceeded)
		b.must(p.Close())
		time.Sleep(200 * time.Millisecond)
		if n := b.copies("a"); n > 0 {
			b.Fatalf("the key is left on %d nodes", n)
		}
	})
}

func TestCloseSendsAReleaseAfterATimeout(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		slow := testbed.Faults{Delay: 2 * time.Millisecond}
		for i, link := range c.links {
			c.set(testbed.Faults{Script: func(args []string) testbed.Fate {
				if script.NameOf(args[1]) == "reserve" { // it runs, and only its reply is lost
					link.Set(testbed.Faults{CutReplies: true})
					time.AfterFunc(100*time.Millisecond, func() { link.Set(slow) })
				}
				return testbed.Fate{}
			}}, i)
		}
		_, err := c.TryLock(b.ctx, "job", MinHold(time.Hour))
		b.is(err, ErrNoQuorum)
		b.must(c.Close())
		b.warm().take("job", MaxWait(2*testTTL))
	})
}

func TestServerThatEchoesThePassword(t *testing.T) {
	t.Parallel()
	b := freshBed(t, 1, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
	_, err := b.direct([]string{"redis://:medieval-secret@" + b.nodes[0].Addr()}, Config{})
	if err == nil || strings.Contains(err.Error(), "medieval-secret") {
		b.Fatal(err)
	}
}
