package redlock

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/testbed"
	"github.com/redlock/redlock/internal/vote"
)

// The chaos tests run clients that do fenced read-modify-writes under every kind
// of lock while a seeded schedule of faults (faults_test.go) hits the nodes, the
// network and the clients. One checker (history_test.go) judges what happened.

var (
	chaosSoak      = flag.Duration("soak", 0, "run TestChaos on real servers for this long (default: one schedule of each climate)")
	chaosSchedules = flag.Int("schedules", 0, "how many schedules TestSimulatedChaos runs (default 42, or 14 with -short)")
	chaosSeed      = flag.Uint64("seed", 0, "the first seed of the chaos tests (default 1, or from the clock with -soak or -schedules)")
)

func firstSeed() uint64 {
	if *chaosSeed == 0 && (*chaosSoak > 0 || *chaosSchedules > 0) {
		return uint64(time.Now().Unix()) * 100_000
	}
	return max(*chaosSeed, 1)
}

// A scale sizes a schedule.
type scale struct {
	ttl, patience time.Duration // MaxTTL and NodeTimeout
	clients       int
	workers       int           // for each client
	faults        int           // in a schedule
	gap           time.Duration // between faults, at most
	work          time.Duration // under a lock and between locks, at most
	slack         time.Duration // by which a busy machine may reorder waiters
}

func TestChaos(t *testing.T) {
	needServer(t)
	size := scale{
		ttl: 400 * time.Millisecond, patience: 150 * time.Millisecond, clients: 4, workers: 3,
		faults: 24, gap: 300 * time.Millisecond, work: 2 * time.Millisecond, slack: 500 * time.Millisecond,
	}
	var sum totals
	t.Cleanup(func() { t.Log(&sum) })
	first := firstSeed()
	for seed, end := first, time.Now().Add(*chaosSoak); (seed < first+uint64(len(climates)) || time.Now().Before(end)) && !t.Failed(); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			if *chaosSoak == 0 {
				t.Parallel()
			}
			climate, start := climateOf(seed), func(n int) (testbed.Nodes, error) { return testbed.Real(n) }
			if climate.clocks != steady {
				testbed.Need(t, testbed.CanShiftClocks())
				start = testbed.RealWithClocks
			}
			nodes, err := start(5)
			if err != nil {
				t.Fatal(err)
			}
			b := newBed(t, nodes, true)
			b.admitAll()
			sum.add(runSchedule(b, realBed(t, 1), seed, size))
		})
	}
}

func TestSimulatedChaos(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // miniredis builds a Lua machine for each call
	schedules := 42
	if *chaosSchedules > 0 {
		schedules = *chaosSchedules
	} else if testing.Short() {
		schedules = 14
	}
	size := scale{
		ttl: 600 * time.Millisecond, patience: 100 * time.Millisecond, clients: 3, workers: 1,
		faults: 7, gap: 500 * time.Millisecond, work: 300 * time.Millisecond, slack: time.Millisecond,
	}
	var sum totals
	t.Cleanup(func() { t.Log(&sum) })
	for i, first := 0, firstSeed(); i < schedules; i++ {
		seed := first + uint64(i)
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			size := size
			if seed%3 == 0 { // waiters also line up within a client
				size.clients, size.workers = 2, 2
			}
			simulated(t, []int{3, 3, 3, 5, 4}[seed%5], func(b *bed) {
				sum.add(runSchedule(b, newBed(b.T, testbed.Embedded(1), false), seed, size))
			})
		})
	}
}

type totals struct{ schedules, holds, commits, refused, faults atomic.Int64 }

func (t *totals) add(h *history) {
	t.schedules.Add(1)
	t.faults.Add(int64(len(h.faults)))
	for _, c := range h.calls {
		t.holds.Add(int64(min(len(c.held), 1)))
		t.commits.Add(int64(len(c.wrote)))
		t.refused.Add(int64(c.stale))
	}
}

func (t *totals) String() string {
	return fmt.Sprintf("%d schedules, %d faults, %d holds, %d fenced writes, %d stale ones refused",
		t.schedules.Load(), t.faults.Load(), t.holds.Load(), t.commits.Load(), t.refused.Load())
}

// A schedule is one run: its nodes and clients, and the history so far.
type schedule struct {
	*bed
	scale
	climate
	store   *redis.Client // the data that the locks protect; it has no faults
	peers   []*peer
	stalls  atomic.Int32 // holders that are to pause
	dead    map[testbed.Node]bool
	history *history
}

var chaosNames = []string{"a", "b", "c"}

func runSchedule(b, store *bed, seed uint64, size scale) *history {
	s := &schedule{bed: b, scale: size, climate: climateOf(seed), store: store.raw(0), dead: map[testbed.Node]bool{}}
	s.history = &history{began: time.Now(), promises: s.promises(), slack: size.slack}
	random := rand.New(rand.NewPCG(seed, 0))
	if s.clocks == skewed {
		s.skewClocks(random)
	}
	for range s.clients {
		s.peers = append(s.peers, b.warm(func(cfg *Config) {
			cfg.MaxTTL, cfg.NodeTimeout, cfg.Logger, cfg.OnEvent = s.ttl, s.patience, quiet, func(Event) {}
		}))
	}
	if s.losses == noLoss { // the clocks must not be what keeps these tokens rising
		s.peers[0].leap("a", random.Perm(len(s.nodes))[:vote.Majority(len(s.nodes))]...)
	}

	var calm atomic.Bool
	var workers sync.WaitGroup
	for i := range s.clients * s.workers {
		random := rand.New(rand.NewPCG(seed, uint64(i)+1))
		workers.Go(func() {
			for !calm.Load() {
				s.operate(i, random, false)
				time.Sleep(upTo(random, s.work))
			}
			s.operate(i, random, true)
		})
	}
	for range s.faults {
		time.Sleep(upTo(random, s.gap))
		s.inject(random)
	}
	time.Sleep(upTo(random, s.gap))
	s.relent(random)
	calm.Store(true)
	workers.Wait()

	s.history.counters = map[string]int{}
	for _, name := range chaosNames {
		s.history.counters[name], _ = s.store.Get(s.ctx, name).Int()
	}
	if v := s.history.check(); v != nil {
		b.Fatalf("%s\nclimate: %+v; to run it again: -seed %d\n%s", v, s.climate, seed, s.history.timeline(v))
	}
	return s.history
}

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

// operate takes one lock of a random kind, works under it, and records it all.
// The last call of each worker comes after the faults, and must succeed.
func (s *schedule) operate(worker int, random *rand.Rand, final bool) {
	p := s.peers[worker%s.clients]
	order := random.Perm(len(chaosNames))
	c := &call{worker: worker, kind: "Lock", wanted: []string{chaosNames[order[0]]}, final: final}
	take, opts := p.LockAny, []Option{MaxWait(4 * s.ttl)}
	if final {
		opts[0] = MaxWait(30 * time.Second)
	}
	switch random.IntN(12) {
	case 0, 1:
		c.kind, opts = "Shared", append(opts, Shared())
	case 2, 3:
		c.kind, c.wanted, take = "LockAll", append(c.wanted, chaosNames[order[1]]), p.LockAll
	case 4:
		c.kind, c.wanted = "LockAny", append(c.wanted, chaosNames[order[1]])
	case 5:
		if !final {
			c.kind, opts[0] = "TryLock", MaxWait(0)
		}
	case 6:
		c.minHold = s.work + upTo(random, s.work)
		opts = append(opts, MinHold(c.minHold))
	case 7:
		opts = append(opts, MaxHold(s.ttl/2), TTL(s.ttl/2))
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	if !final && random.IntN(20) == 0 {
		defer time.AfterFunc(upTo(random, s.work), cancel).Stop()
	}

	defer s.history.record(c)
	c.began = time.Now()
	l, err := take(ctx, c.wanted, opts...)
	c.returned, c.err = time.Now(), err
	if err != nil {
		return
	}
	c.token, c.held = l.Token(), []string{l.Name()}
	if c.kind == "LockAll" {
		c.held = c.wanted
	}
	if random.IntN(8) == 0 { // the rest is done through a reentrant handle
		if inner, err := take(l.Context(), c.held, append(opts, Reentrant())...); err == nil {
			_ = l.Unlock()
			l = inner
		}
	}
	c.until = l.Until()
	s.workUnder(l, c, random)
	// It has relied on the lock up to now, or as far as Until ever allowed.
	c.until = slices.MaxFunc([]time.Time{c.until, l.Until()}, time.Time.Compare)
	c.until = slices.MinFunc([]time.Time{c.until, time.Now()}, time.Time.Compare)
	c.unlockErr = l.Unlock()
}

// workUnder adds one to the counter of each held name, through a fence.
func (s *schedule) workUnder(l *Lock, c *call, random *rand.Rand) {
	dally := sync.OnceFunc(func() {
		if n := s.stalls.Load(); n > 0 && s.stalls.CompareAndSwap(n, n-1) {
			s.pause(s.peers[c.worker%s.clients], s.ttl/2+upTo(random, 2*s.ttl))
		} else if time.Sleep(upTo(random, s.work)); random.IntN(10) == 0 {
			_ = l.Extend(s.ctx)
		}
	})
	if c.token == 0 {
		dally()
		return
	}
	for _, name := range c.held {
		err := Fence(s.ctx, s.store, "fence:"+name, c.token, func(r redis.Cmdable, w redis.Pipeliner) error {
			n, _ := r.Get(s.ctx, name).Int()
			dally()
			w.Set(s.ctx, name, strconv.Itoa(n+1), 0)
			return nil
		})
		switch {
		case err == nil:
			c.wrote = append(c.wrote, name)
		case errors.Is(err, ErrStale):
			c.stale++
		default:
			s.Errorf("the store failed: %v", err)
		}
	}
}

// pause stalls a holder between its read and its write. To the nodes and the
// store it looks like a stopped process: silent, then carrying on regardless.
func (s *schedule) pause(p *peer, d time.Duration) {
	p.cut()
	time.Sleep(d)
	p.heal()
}
