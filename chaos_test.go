package redlock

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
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
	chaosSchedules = flag.Int("schedules", 0, "how many schedules TestSimulatedChaos runs (default 33, or 11 with -short)")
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
			climate, start := climateOf(seed), func(n int) (testbed.Nodes, error) { return testbed.Real(n) }
			// Other schedules would starve the renewals and heartbeats that these promises rest on.
			if p := climate.promises(); *chaosSoak == 0 && !p.keeping && !p.fairness {
				t.Parallel()
			}
			if climate.clocks != steady {
				testbed.Need(t, testbed.CanShiftClocks())
				start = testbed.RealWithClocks
			}
			nodes, err := start(5)
			if err != nil {
				t.Fatal(err)
			}
			b := newBed(t, nodes, true)
			size := size
			if climate.losses == oneAtATime { // a busy machine must not cost it a lock
				size.ttl, size.patience = 3*time.Second, 500*time.Millisecond
			}
			sum.add(runSchedule(b, freshBed(t, 1), seed, size))
		})
	}
}

func TestSimulatedChaos(t *testing.T) {
	schedules := 33
	if *chaosSchedules > 0 {
		schedules = *chaosSchedules
	} else if testing.Short() {
		schedules = 11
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
			simulatedFresh(t, []int{3, 3, 3, 5, 4}[seed%5], func(b *bed) {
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
	store      *redis.Client // the data that the locks protect; it has no faults
	peers      []*peer
	stalls     atomic.Int32 // holders that are to pause
	dead       map[testbed.Node]bool
	victim     int           // the node that faults hit, if they hit one at a time
	others     testbed.Nodes // that have been behind the nodes' addresses
	background sync.WaitGroup
	stuck      atomic.Bool // the faults have left no majority, and none is due
	history    *history
}

var chaosNames = []string{"a", "b", "c"}

func runSchedule(b, store *bed, seed uint64, size scale) *history {
	s := &schedule{bed: b, scale: size, climate: climateOf(seed), store: store.raw(0), dead: map[testbed.Node]bool{}}
	s.history = &history{began: time.Now(), promises: s.promises(), slack: size.slack}
	random := rand.New(rand.NewPCG(seed, 0))
	if s.clocks == skewed {
		s.skewClocks(random)
	}
	s.connect(random)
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
				time.Sleep(random.N(s.work))
			}
			if !s.stuck.Load() {
				s.operate(i, random, true)
			}
		})
	}
	workers.Go(func() {
		for random := rand.New(rand.NewPCG(seed, 99)); s.losses == oneAtATime && !calm.Load(); time.Sleep(s.gap / 4) {
			_ = s.nodes[random.IntN(len(s.nodes))].Evict() // it may be restarting
		}
	})
	for range s.faults {
		time.Sleep(random.N(s.gap))
		s.inject(random)
	}
	time.Sleep(random.N(s.gap))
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

// connect founds the set and makes the clients. Where members change, the last node
// starts as a stranger, and one client has a shorter list.
func (s *schedule) connect(random *rand.Rand) {
	all := make([]int, len(s.nodes))
	for i := range all {
		all[i] = i
	}
	founders := all
	if s.losses == changing && len(all) > 3 {
		founders = all[:len(all)-1]
	}
	s.found(founders...)
	for i := range s.clients {
		listed, maxTTL := all, s.ttl
		if s.losses == changing {
			maxTTL = time.Duration(2+i) * time.Minute // so the set is never founded again
			if i == 1 {
				listed = random.Perm(len(all))[1:]
			}
		}
		// go-redis's pools cannot be used in simulated time.
		p := s.clientOf(listed, s.real && i == 2, func(cfg *Config) {
			cfg.MaxTTL, cfg.NodeTimeout, cfg.Logger, cfg.OnEvent = maxTTL, s.patience, quiet, func(Event) {}
		})
		p.status("")
		s.peers = append(s.peers, p)
	}
}

// operate takes one lock of a random kind, works under it, and records it all.
// The last call of each worker comes after the faults, and must succeed.
func (s *schedule) operate(worker int, random *rand.Rand, final bool) {
	p := s.peers[worker%s.clients]
	order := random.Perm(len(chaosNames))
	c := &call{worker: worker, kind: "Lock", wanted: []string{chaosNames[order[0]]}, final: final}
	take, opts := p.LockAny, []Option{MaxWait(4 * s.ttl), TTL(s.ttl)}
	if final {
		p = s.peers[0] // whose list is whole
		take = p.LockAny
		opts[0] = MaxWait(30 * time.Second)
	}
	switch random.IntN(14) {
	case 0, 1:
		c.kind, opts = "Shared", append(opts, Shared())
	case 2, 3:
		c.kind, c.all, c.wanted, take = "LockAll", true, append(c.wanted, chaosNames[order[1]]), p.LockAll
	case 4:
		c.kind, c.wanted = "LockAny", append(c.wanted, chaosNames[order[1]])
	case 5:
		if !final {
			c.kind, opts[0] = "TryLock", MaxWait(0)
		}
	case 6:
		c.minHold = s.work + random.N(s.work)
		opts = append(opts, MinHold(c.minHold))
	case 8:
		c.kind, c.wanted, opts = "Shared", append(c.wanted, chaosNames[order[1]]), append(opts, Shared())
		if c.all = random.IntN(2) == 0; c.all {
			take = p.LockAll
		}
	case 9, 10:
		c.kind = "Detach"
	case 7:
		opts = append(opts, MaxHold(s.ttl/2), TTL(s.ttl/2))
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	if !final && random.IntN(20) == 0 {
		defer time.AfterFunc(random.N(s.work), cancel).Stop()
	}

	defer s.history.record(c)
	c.began = time.Now()
	l, err := take(ctx, c.wanted, opts...)
	c.returned, c.err = time.Now(), err
	if err != nil {
		return
	}
	c.token, c.held = l.Token(), []string{l.Name()}
	if c.all {
		c.held = c.wanted
	}
	if random.IntN(8) == 0 { // the rest is done through a reentrant handle
		if inner, err := take(l.Context(), c.held, append(opts, Reentrant())...); err == nil {
			_ = l.Unlock()
			l = inner
		}
	}
	if s.use(l, c, random); c.kind == "Detach" {
		s.detach(l, c, random)
	}
	c.unlockErr = l.Unlock()
}

// use works under a lock, and notes how long it has relied on it.
func (s *schedule) use(l *Lock, c *call, random *rand.Rand) {
	c.until = l.Until()
	s.workUnder(l, c, random)
	// That is up to now, or as far as Until ever allowed.
	c.until = slices.MaxFunc([]time.Time{c.until, l.Until()}, time.Time.Compare)
	c.until = slices.MinFunc([]time.Time{c.until, time.Now()}, time.Time.Compare)
}

// detach reserves the name, resumes it through any client, ends it, and tries the receipt again.
func (s *schedule) detach(l *Lock, c *call, random *rand.Rand) {
	d, asked := s.ttl/2+random.N(2*s.ttl), time.Now()
	receipt, err := l.Detach(s.ctx, d)
	if err != nil {
		return
	}
	c.reservedUntil = asked.Add(d - 5*time.Millisecond)
	for ended := false; ; {
		time.Sleep(random.N(s.work))
		next := &call{worker: c.worker, kind: "Resume", wanted: c.held, resumes: c, afterEnd: ended, began: time.Now()}
		l, next.err = s.somePeer(random).Resume(s.ctx, receipt, MaxWait(s.ttl), TTL(s.ttl))
		if next.returned = time.Now(); next.err == nil {
			next.token, next.held = l.Token(), c.held
			s.use(l, next, random)
			c.reservedUntil = slices.MinFunc([]time.Time{c.reservedUntil, time.Now()}, time.Time.Compare)
			next.unlockErr = l.Unlock()
		}
		if s.history.record(next); ended || next.err != nil || next.unlockErr != nil {
			return
		}
		ended = true
	}
}

// workUnder adds one to the counter of each held name, through a fence.
func (s *schedule) workUnder(l *Lock, c *call, random *rand.Rand) {
	dally := sync.OnceFunc(func() {
		if n := s.stalls.Load(); n > 0 && s.stalls.CompareAndSwap(n, n-1) {
			s.pause(s.peers[c.worker%s.clients], s.ttl/2+random.N(2*s.ttl))
		} else if time.Sleep(random.N(s.work)); random.IntN(10) == 0 {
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
