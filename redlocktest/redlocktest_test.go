package redlocktest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

func TestLockLostInTheMiddleOfWork(t *testing.T) {
	nodes := redlocktest.Start(t, 3)
	locks := nodes.Client()
	err := locks.Do(t.Context(), "report", func(ctx context.Context, _ int64) error {
		nodes.Partition(locks)
		<-ctx.Done() // your work, which must stop here
		return ctx.Err()
	})
	if !errors.Is(err, redlock.ErrLost) {
		t.Fatalf("got %v, want ErrLost", err)
	}
}

func TestFaults(t *testing.T) {
	nodes := redlocktest.Start(t, 3)
	locks := nodes.Client(func(cfg *redlock.Config) { cfg.MaxTTL = time.Second })
	expect := func(want error, opts ...redlock.Option) {
		t.Helper()
		if err := locks.Do(t.Context(), "x", func(context.Context, int64) error { return nil }, opts...); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	nodes.Kill(0)
	expect(nil)
	nodes.Freeze(1)
	expect(redlock.ErrNoQuorum, redlock.MaxWait(0))
	nodes.Heal()
	expect(nil)
	nodes.Partition(locks, 2)
	expect(redlock.ErrNoQuorum, redlock.MaxWait(0))
	nodes.Heal()
	nodes.Restart()
	expect(redlock.ErrNoQuorum, redlock.MaxWait(0))
	expect(nil)

	own, err := redlock.Dial(t.Context(), redlocktest.Start(t, 1).Addrs(), nil)
	if err != nil {
		t.Fatal(err)
	}
	_ = own.Close()
}

func TestRealServersVoteAtOnce(t *testing.T) {
	nodes := redlocktest.StartServers(t, 3)
	for range 2 {
		l, err := redlocktest.Dial(t, nodes.Addrs(), nil).TryLock(t.Context(), "x")
		if err != nil {
			t.Fatal(err)
		}
		_ = l.Unlock()
		nodes.Restart()
	}
}
