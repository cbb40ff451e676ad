package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
)

// A feature is a job whose size can grow. Its time and memory should grow no faster.
type feature struct {
	title string // with %d for the size
	sizes []int
	// prepare returns the job, which is timed, and optionally what ends it.
	prepare func(w *workshop, n int) (job, finish func() error, err error)
}

// A workshop is what features run on: two clients of five nodes.
type workshop struct {
	*servers
	ctx      context.Context
	c, other *redlock.Client
}

// A timing is the outcome of a feature at one size.
type timing struct {
	Title     string
	Size      int
	Millis    []float64
	Kilobytes []float64 // allocated
}

func freshNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = strconv.FormatInt(lastName.Add(1), 10)
	}
	return names
}

func together(n int, f func(i int) error) error {
	var g errgroup.Group
	for i := range n {
		g.Go(func() error { return f(i) })
	}
	return g.Wait()
}

func release(l *redlock.Lock, err error) error {
	if err != nil {
		return err
	}
	return l.Unlock()
}

func nothing(context.Context, int64) error { return nil }

var features = []feature{
	{"Do, %d at once", []int{1, 100, 1000, 10_000}, func(w *workshop, n int) (job, finish func() error, err error) {
		names := freshNames(n)
		return func() error { return together(n, func(i int) error { return w.c.Do(w.ctx, names[i], nothing) }) }, nil, nil
	}},
	{"TryLock on a taken name, %d at once", []int{1, 100, 1000}, func(w *workshop, n int) (job, finish func() error, err error) {
		l, err := w.other.Lock(w.ctx, freshNames(1)[0])
		return func() error {
			return together(n, func(int) error {
				if _, err := w.c.TryLock(w.ctx, l.Name()); !errors.Is(err, redlock.ErrTaken) {
					return fmt.Errorf("want ErrTaken, got %w", err)
				}
				return nil
			})
		}, l.Unlock, err
	}},
	{"Shared, %d in and then out", []int{1, 100, 1000, 10_000}, func(w *workshop, n int) (job, finish func() error, err error) {
		name, locks := freshNames(1)[0], make([]*redlock.Lock, n)
		return func() error {
			if err := together(n, func(i int) (err error) {
				locks[i], err = w.c.Lock(w.ctx, name, redlock.Shared())
				return err
			}); err != nil {
				return err
			}
			return together(n, func(i int) error { return locks[i].Unlock() })
		}, nil, nil
	}},
	{"LockAll of %d names", []int{2, 20, 100, 1000}, func(w *workshop, n int) (job, finish func() error, err error) {
		names := freshNames(n)
		return func() error { return release(w.c.LockAll(w.ctx, names)) }, nil, nil
	}},
	{"LockAny of %d free names", []int{2, 20, 100, 1000}, func(w *workshop, n int) (job, finish func() error, err error) {
		names := freshNames(n)
		return func() error { return release(w.c.LockAny(w.ctx, names)) }, nil, nil
	}},
	{"LockAny of %d names, one free", []int{2, 20, 100, 1000}, func(w *workshop, n int) (job, finish func() error, err error) {
		names := freshNames(n)
		l, err := w.other.LockAll(w.ctx, names[1:])
		return func() error { return release(w.c.LockAny(w.ctx, names)) }, l.Unlock, err
	}},
	{"%d waiters for one name, all served", []int{10, 100, 1000, 10_000}, func(w *workshop, n int) (job, finish func() error, err error) {
		name := freshNames(1)[0]
		return func() error { return together(n, func(int) error { return w.c.Do(w.ctx, name, nothing) }) }, nil, nil
	}},
	{"Detach, Resume and Unlock, %d at once", []int{1, 100, 1000}, func(w *workshop, n int) (job, finish func() error, err error) {
		names := freshNames(n)
		return func() error {
			return together(n, func(i int) error {
				l, err := w.c.Lock(w.ctx, names[i])
				if err != nil {
					return err
				}
				receipt, err := l.Detach(w.ctx, 10*time.Second)
				if err != nil {
					return err
				}
				return release(w.other.Resume(w.ctx, receipt))
			})
		}, nil, nil
	}},
	{"List of %d holds", []int{100, 1000, 10_000}, func(w *workshop, n int) (job, finish func() error, err error) {
		group, locks := freshNames(1)[0]+":", make([]*redlock.Lock, n)
		err = together(n, func(i int) (err error) {
			locks[i], err = w.other.Lock(w.ctx, group+strconv.Itoa(i))
			return err
		})
		return func() error {
			missing := n
			for _, err := range w.c.List(w.ctx, group) {
				if missing--; err != nil {
					return err
				}
			}
			if missing != 0 {
				return fmt.Errorf("%d were missed", missing)
			}
			return nil
		}, func() error { return together(n, func(i int) error { return locks[i].Unlock() }) }, err
	}},
	{"Watch, until %d have seen a new Value", []int{1, 10, 100}, func(w *workshop, n int) (job, finish func() error, err error) {
		name := freshNames(1)[0]
		var ready, told sync.WaitGroup
		ready.Add(n)
		for range n {
			told.Go(func() {
				isReady := sync.OnceFunc(ready.Done)
				for s, err := range w.c.Watch(w.ctx, name) {
					if isReady(); err != nil || s.Value != "" {
						return
					}
				}
			})
		}
		ready.Wait()
		var l *redlock.Lock
		return func() (err error) {
			if l, err = w.other.Lock(w.ctx, name, redlock.Value("leader")); err == nil {
				told.Wait()
			}
			return err
		}, func() error { return release(l, nil) }, nil
	}},
	{"Shutdown with %d holders", []int{10, 100, 1000}, func(w *workshop, n int) (job, finish func() error, err error) {
		c, err := redlock.Dial(w.ctx, w.addrs, config())
		if names := freshNames(n); err == nil {
			err = together(n, func(i int) error {
				l, err := c.Lock(w.ctx, names[i])
				if err == nil {
					context.AfterFunc(l.Context(), func() { _ = l.Unlock() })
				}
				return err
			})
		}
		return func() error { return c.Shutdown(w.ctx) }, nil, err
	}},
	{"RemoveNode and AddNode with %d holds", []int{100, 1000}, func(w *workshop, n int) (job, finish func() error, err error) {
		l, err := w.other.LockAll(w.ctx, freshNames(n))
		return func() error { return errors.Join(w.c.RemoveNode(w.ctx, w.addrs[4]), w.c.AddNode(w.ctx, w.addrs[4])) }, l.Unlock, err
	}},
	{"Fence, watching and writing %d", []int{1, 10, 100, 1000}, func(w *workshop, n int) (job, finish func() error, err error) {
		keys := freshNames(n)
		return func() error {
			return redlock.Fence(w.ctx, w.admin[0], prefix+"fence", lastName.Add(1), func(r redis.Cmdable, writes redis.Pipeliner) error {
				for _, key := range keys {
					writes.Incr(w.ctx, key)
				}
				return r.MGet(w.ctx, keys...).Err()
			}, keys...)
		}, nil, nil
	}},
}

func (b *bench) features() error {
	s, err := startServers(5, nil)
	if err != nil {
		return err
	}
	defer s.close()
	w := &workshop{servers: s, ctx: context.Background()}
	for _, c := range []**redlock.Client{&w.c, &w.other} {
		if *c, err = redlock.Dial(w.ctx, s.addrs, config()); err != nil {
			return err
		}
		defer func() { _ = (*c).Close() }()
	}
	for _, f := range features {
		for _, n := range f.sizes {
			if err := b.time(w, f, n); err != nil {
				return err
			}
		}
	}
	return b.command(w)
}

// time repeats a quick job more often, and leaves out the first run of any.
func (b *bench) time(w *workshop, f feature, n int) error {
	t := timing{Title: strings.ReplaceAll(f.title, "%d", number(float64(n))), Size: n}
	b.progress(t.Title)
	for run, began := 0, time.Now(); run <= b.repeats || time.Since(began) < b.window/2; run++ {
		job, finish, err := f.prepare(w, n)
		if err != nil {
			return fmt.Errorf("%s: %w", t.Title, err)
		}
		allocated, start := bytesAllocated(), time.Now()
		err = job()
		took := time.Since(start)
		if run > 0 {
			t.Millis, t.Kilobytes = append(t.Millis, took.Seconds()*1000), append(t.Kilobytes, float64(bytesAllocated()-allocated)/1000)
		}
		if finish != nil {
			err = errors.Join(err, finish())
		}
		if err != nil {
			return fmt.Errorf("%s: %w", t.Title, err)
		}
	}
	b.report.Timings = append(b.report.Timings, t)
	return nil
}

// command times the redlock command, built from the checkout around this folder.
func (b *bench) command(w *workshop) error {
	dir, err := os.MkdirTemp("", "redlock-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary := filepath.Join(dir, "redlock")
	b.progress("building the command")
	if out, err := exec.Command("go", "build", "-C", "..", "-o", binary, "./cmd/redlock").CombinedOutput(); err != nil {
		return fmt.Errorf("building the command: %w\n%s", err, out)
	}
	for _, state := range []struct {
		title string
		fault func()
	}{{"healthy", func() {}}, {"one node frozen", w.nodes[0].Freeze}, {"one node dead", w.nodes[0].Kill}} {
		state.fault()
		job := func() error {
			return exec.Command(binary, "run", "--nodes", strings.Join(w.addrs, ","), "--prefix", prefix, "job", "true").Run()
		}
		f := feature{title: "`redlock run job true`, " + state.title, prepare: func(*workshop, int) (_, _ func() error, _ error) { return job, nil, nil }}
		if err := b.time(w, f, 0); err != nil {
			return err
		}
	}
	return nil
}

// A holding is the outcome of holding many locks for a long time.
type holding struct {
	Locks, Lost     int
	Seconds         float64
	HeapBytes       float64 // for each lock, at the end
	RenewalsPerLock float64
}

func (b *bench) held() error {
	const locks, takers = 50_000, 250
	s, err := startServers(5, nil)
	if err != nil {
		return err
	}
	defer s.close()
	var renewals atomic.Int64
	cfg := config()
	cfg.OnEvent = func(e redlock.Event) {
		if e.Kind == redlock.EventRenewed {
			renewals.Add(1)
		}
	}
	c, err := redlock.Dial(context.Background(), s.addrs, cfg)
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	names, held := freshNames(locks), make([]*redlock.Lock, locks)
	before := memory()
	if err := together(takers, func(taker int) (err error) {
		for i := taker; i < locks && err == nil; i += takers {
			if held[i], err = c.Lock(context.Background(), names[i]); err == nil {
				held[i].Context()
			}
		}
		return err
	}); err != nil {
		return err
	}
	length := 150 * b.window
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(min(time.Second, time.Until(end))) {
		b.progress(fmt.Sprintf("holding %d locks for another %.0fs", locks, time.Until(end).Seconds()))
	}
	h := &holding{Locks: locks, Seconds: length.Seconds(), RenewalsPerLock: float64(renewals.Load()) / locks}
	h.HeapBytes = (float64(memory().HeapAlloc) - float64(before.HeapAlloc)) / locks
	for _, l := range held {
		if l.Err() != nil {
			h.Lost++
		}
	}
	b.report.Holding = h
	return nil
}
