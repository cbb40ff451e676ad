package redlock

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/testbed"
)

func TestTokensRiseAcrossChangingMajorities(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		var last int64
		for i, unreached := range [][]int{{3, 4}, {1, 2}, {3, 4}, {1, 2}, {0, 4}} {
			c := b.client()
			c.cut(unreached...)
			if i == 0 {
				last = c.leap("x", 0)
			}
			token := c.token("x")
			if token <= last {
				b.Fatalf("token %d after %d", token, last)
			}
			last = token
		}
	})
}

func TestTokensKeepAllTheirDigits(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		c := b.warm()
		const floor = 1<<53 - 6
		b.must(b.raw(0).HSet(b.ctx, metaKey, "floor", floor, "top", floor).Err())
		for want := int64(floor + 1); want < 1<<53; want++ {
			if got := c.token("x"); got != want {
				b.Fatalf("token %d, want %d", got, want)
			}
			// A recovered node gets this as its floor.
			if top := b.raw(0).HGet(b.ctx, metaKey, "top").Val(); top != fmt.Sprint(want) {
				b.Fatalf("top is %s, want %d", top, want)
			}
		}
		_, err := c.Lock(b.ctx, "x")
		b.says(err, "largest token")
	})
}

func TestTokenTakesOneRound(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		c := b.warm()
		for _, name := range names("n", 20) {
			time.Sleep(time.Millisecond)
			c.token(name)
		}
		for _, e := range c.seen(EventAcquired) {
			if e.Rounds != 1 {
				b.Fatalf("%+v", e)
			}
		}
	})
}

func TestBusyNameDoesNotStarveItsNeighbour(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		neighbour := ""
		for i := 0; neighbour == ""; i++ {
			if name := fmt.Sprint("n", i); crc32.ChecksumIEEE([]byte(name))%16384 == crc32.ChecksumIEEE([]byte("busy"))%16384 {
				neighbour = name
			}
		}
		near, far := b.warm(), b.warm(func(cfg *Config) { cfg.MaxTTL, cfg.NodeTimeout = 3*testTTL, testTTL })
		far.set(testbed.Faults{Delay: 600 * time.Millisecond})
		far.status("")
		call := b.begin(func() (*Lock, error) { return far.TryLock(b.ctx, neighbour) })
		for !call.isDone() {
			near.token("busy")
			time.Sleep(10 * time.Millisecond)
		}
		call.granted()
		if rounds := far.seen(EventAcquired)[0].Rounds; rounds != 2 {
			b.Fatalf("%d rounds, want one to fall behind and one to catch up", rounds)
		}
	})
}

func TestStorageDoesNotGrowWithNames(t *testing.T) {
	b := realBed(t, 1)
	c, err := b.direct(b.nodes.Addrs(), Config{MaxTTL: time.Minute, NodeTimeout: 10 * time.Second})
	b.must(err)
	total := sized[int64](100_000, 1_000_000) // enough to use every mark
	var next atomic.Int64
	var wg sync.WaitGroup
	for range 256 {
		wg.Go(func() {
			for i := next.Add(1); i <= total && !b.Failed(); i = next.Add(1) {
				if err := c.Do(b.ctx, fmt.Sprint("order:", i), func(context.Context, int64) error { return nil }); err != nil {
					b.Error(err)
				}
			}
		})
	}
	wg.Wait()
	rdb := b.raw(0)
	size, err := rdb.MemoryUsage(b.ctx, metaKey, 0).Result()
	b.must(err)
	b.Logf("%d bytes after %d names", size, total)
	if keys, fields := rdb.DBSize(b.ctx).Val(), rdb.HLen(b.ctx, metaKey).Val(); keys != 1 || fields > 16384+30 || size > 2_000_000 {
		b.Fatalf("%d keys, %d fields, %d bytes", keys, fields, size)
	}
}

// withdraw takes an amount off the balance, calling between after the read.
func withdraw(ctx context.Context, rdb *redis.Client, token int64, amount int, between func()) error {
	return Fence(ctx, rdb, "fence", token, func(r redis.Cmdable, w redis.Pipeliner) error {
		balance, err := r.Get(ctx, "balance").Int()
		if between != nil {
			between()
		}
		w.Set(ctx, "balance", balance-amount, 0)
		return err
	}, "balance")
}

// account sets the balance to 100.
func (b *bed) account() (rdb *redis.Client, expect func(int)) {
	rdb = b.raw(0)
	b.must(rdb.Set(b.ctx, "balance", 100, 0).Err())
	return rdb, func(want int) {
		b.Helper()
		if got, err := rdb.Get(b.ctx, "balance").Int(); got != want {
			b.Fatalf("balance %d (%v), want %d", got, err, want)
		}
	}
}

func TestFenceClaimsAtTheRead(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		rdb, expect := b.account()
		bRead, aWrote, bDone := make(chan struct{}), make(chan struct{}), make(chan error)
		err := withdraw(b.ctx, rdb, 9, 10, sync.OnceFunc(func() { // A has read 100, and stalls
			go func() { bDone <- withdraw(b.ctx, rdb, 10, 20, sync.OnceFunc(func() { close(bRead); <-aWrote })) }()
			<-bRead
		}))
		close(aWrote)
		b.must(<-bDone)
		b.is(err, ErrStale)
		expect(80)

		b.must(withdraw(b.ctx, rdb, 10, 5, nil)) // an equal token
		b.must(withdraw(b.ctx, rdb, math.MaxInt64, 5, nil))
		b.is(withdraw(b.ctx, rdb, math.MaxInt64-1, 5, nil), ErrStale)
		b.says(withdraw(b.ctx, rdb, 0, 5, nil), "cannot fence")
		expect(70)
	})
}

func TestFenceIsAnOptimisticLock(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		rdb, expect := b.account()
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 10 {
					if err := withdraw(b.ctx, rdb, 1, 1, func() { time.Sleep(time.Millisecond) }); err != nil {
						b.Error(err)
					}
				}
			})
		}
		wg.Wait()
		expect(60)
	})
}

func TestFenceOwnsExec(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		rdb, expect := b.account()
		runs := 0
		fence := func(key string, fn func(r redis.Cmdable, w redis.Pipeliner) error) error {
			return Fence(b.ctx, rdb, key, 1, func(r redis.Cmdable, w redis.Pipeliner) error {
				runs++
				return fn(r, w)
			})
		}
		b.says(fence("fence", func(_ redis.Cmdable, w redis.Pipeliner) error {
			w.Decr(b.ctx, "balance")
			_, _ = w.Exec(b.ctx)
			return nil
		}), "runs EXEC itself")
		if err := fence("fence", func(_ redis.Cmdable, w redis.Pipeliner) error {
			w.Decr(b.ctx, "balance")
			return redis.TxFailedErr
		}); !errors.Is(err, redis.TxFailedErr) || runs != 2 {
			b.Fatalf("%v after %d runs", err, runs)
		}
		b.is(fence("fence", func(redis.Cmdable, redis.Pipeliner) error { // it only reads, and is overtaken
			return withdraw(b.ctx, rdb, 2, 0, nil)
		}), ErrStale)
		b.says(fence("other", func(_ redis.Cmdable, w redis.Pipeliner) error {
			w.Get(b.ctx, "missing")
			w.LPush(b.ctx, "balance", 1)
			return nil
		}), "WRONGTYPE")
		b.must(rdb.Set(b.ctx, "text", "precious", 0).Err())
		b.says(fence("text", nil), "holds data")
		expect(100)
	})
}

func TestFenceDoesNotRepeatALostCommit(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1)
	_, expect := b.account()
	link := testbed.NewLink(b.nodes[0])
	defer link.Close()
	rdb := redis.NewClient(&redis.Options{Addr: link.Addr(), ReadTimeout: 300 * time.Millisecond})
	defer func() { b.must(rdb.Close()) }()
	err := Fence(b.ctx, rdb, "fence", 1, func(_ redis.Cmdable, w redis.Pipeliner) error {
		w.Decr(b.ctx, "balance")
		link.Set(testbed.Faults{CutReplies: true})
		time.AfterFunc(150*time.Millisecond, link.Heal)
		return nil
	})
	b.is(err)
	expect(99)
}
