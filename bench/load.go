package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sys/unix"

	"github.com/redlock/redlock"
)

const (
	warmUp = 120 * time.Millisecond
	hung   = 1500 * time.Millisecond // a call still running this long after its window has hung
)

// A load is what callers do, and on what.
type load struct {
	title       string
	contenders  []contender
	nodes       int             // default 5
	onCluster   bool            // instead: a cluster of three masters
	delays      []time.Duration // of the links, if there are any
	fault       func(*servers)  // happens once the clients are warm
	clients     int             // default 1
	callers     int             // of each client, each starting as its last call ends
	rate        int             // instead of callers: calls a second, started on time whatever the others do
	hold        time.Duration   // if set, all want one name and hold it for this long
	slots       int             // if set, they want any one of this many names instead
	maxWait     time.Duration   // if set, a call gives up after this long, and 100 other locks are held meanwhile
	settle      time.Duration   // more time for the calls under way, if there is a long queue
	repeats     int             // if set, at most this many
	windows     int             // length of a measurement; default 1
	countRounds bool
}

// A sample is one measurement.
type sample struct {
	Pairs          float64 // of lock and unlock, a second
	P50, P99, P999 float64 // milliseconds to acquire
	HealthyP99     float64 // in a window just before the fault
	Allocs         float64 // for each pair
	NodeCPU        float64 // microseconds for each pair, on all nodes together
	HeapMB         float64 // live at the end, above the start
	Unevenness     float64 // the largest client's share over the smallest's
	FirstRound     float64 // percent of tokens
	InUse          float64 // percent of the slots
	PeakMB         float64 // of heap and stacks
	Lost           float64 // of the locks that were held meanwhile
	Errors, Hung   int64
}

// A trial is a load on one contender.
type trial struct {
	load
	*servers
	bench        *bench
	secondRounds atomic.Int64
}

// A meter collects what the callers of one phase saw.
type meter struct {
	end          time.Time
	errors, busy atomic.Int64
	pairs        []atomic.Int64 // by client, ended before end
	late         atomic.Int64   // ended after
	heldFor      atomic.Int64   // the sum of the holds, up to end

	mu    sync.Mutex // guards waits
	waits *hdrhistogram.Histogram
}

// millis returns a percentile of the waits.
func (m *meter) millis(percentile float64) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return float64(m.waits.ValueAtQuantile(percentile)) / 1000
}

var lastName atomic.Int64

// pair locks and unlocks once. Its wait counts from when it was due.
func (t *trial) pair(ctx context.Context, m *meter, c client, index int, due time.Time) {
	m.busy.Add(1)
	defer m.busy.Add(-1)
	name := "contended"
	if t.hold == 0 {
		name = strconv.FormatInt(lastName.Add(1), 10)
	}
	unlock, err := c.lock(ctx, name)
	waited := time.Since(due)
	m.mu.Lock()
	_ = m.waits.RecordValue(waited.Microseconds())
	m.mu.Unlock()
	if err == nil {
		m.heldFor.Add(int64(max(min(t.hold, time.Until(m.end)), 0)))
		switch {
		case t.slots > 0:
			time.Sleep(t.hold)
		case t.hold < 100*time.Microsecond: // too short to sleep for
			for end := time.Now().Add(t.hold); t.hold > 0 && time.Now().Before(end); {
				continue
			}
		default:
			sleepExactly(t.hold)
		}
		err = unlock()
	}
	switch {
	case err != nil && t.maxWait > 0 && unlock == nil: // turned away, as it should be
	case err != nil:
		m.errors.Add(1)
	case time.Now().Before(m.end):
		m.pairs[index].Add(1)
	default:
		m.late.Add(1)
	}
}

// sleepExactly sleeps in the kernel. Go's timers round up to a whole millisecond
// after any network event, which would lengthen some contenders' holds by half.
func sleepExactly(d time.Duration) {
	for end := time.Now().Add(d); time.Until(end) > 0; {
		_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(max(time.Until(end), 0).Nanoseconds())))
	}
}

// drive runs the load for d, then waits for the calls that are under way.
func (t *trial) drive(ctx context.Context, clients []client, d time.Duration) *meter {
	began := time.Now()
	m := &meter{end: began.Add(d), pairs: make([]atomic.Int64, len(clients)), waits: hdrhistogram.New(1, time.Minute.Microseconds(), 3)}
	var wg sync.WaitGroup
	// Each caller has a context of its own, as a request would.
	start := func(call func(context.Context)) {
		wg.Go(func() {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			call(ctx)
		})
	}
	for i, c := range clients {
		for range t.callers {
			start(func(ctx context.Context) {
				for now := time.Now(); now.Before(m.end); now = time.Now() {
					t.pair(ctx, m, c, i, now)
				}
			})
		}
	}
	for due := began; t.rate > 0 && due.Before(m.end); due = due.Add(time.Second / time.Duration(t.rate)) {
		time.Sleep(time.Until(due))
		at := due
		start(func(ctx context.Context) { t.pair(ctx, m, clients[0], 0, at) })
	}
	waitUntil(m.end.Add(hung+t.settle+2*t.hold), wg.Wait)
	return m
}

// waitUntil runs f, and leaves it behind if it is not done by the deadline.
func waitUntil(deadline time.Time, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-time.After(time.Until(deadline)):
	}
}

func memory() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

func (t *trial) measure(c contender) (sample, error) {
	var clients []client
	ctx, cancel := context.WithCancel(context.Background())
	defer func() {
		cancel()
		if t.fault != nil {
			t.servers.nodes.Close() // frees the goroutines of a contender that hangs
		}
		waitUntil(time.Now().Add(hung), func() {
			for _, c := range clients {
				c.close()
			}
		})
	}()
	for range max(t.clients, 1) {
		opened, err := c.open(t)
		if err != nil {
			return sample{}, err
		}
		clients = append(clients, opened)
	}
	t.drive(ctx, clients, warmUp+4*slices.Max(append(t.delays, 0)))

	window := t.bench.window * time.Duration(max(t.windows, 1))
	cpu := func() time.Duration { return 0 }
	var healthyP99 float64
	if t.fault != nil {
		runtime.GC() // as before the other window, or garbage of the last trial would put off collections
		healthyP99 = t.drive(ctx, clients, window).millis(99)
		t.fault(t.servers)
	} else if c.name != etcdMutex.name {
		cpu = t.cpu
	}
	t.secondRounds.Store(0)
	lost, err := t.holdOthers(ctx, clients[0])
	if err != nil {
		return sample{}, err
	}
	before, cpuBefore := memory(), cpu()
	peak := t.watchMemory()
	m := t.drive(ctx, clients, window)
	peakMB := peak()
	cpuAfter, after := cpu(), memory()

	var shares []float64
	var pairs float64
	for i := range m.pairs {
		shares = append(shares, float64(m.pairs[i].Load()))
		pairs += shares[i]
	}
	all := max(pairs+float64(m.late.Load()), 1)
	return sample{
		Pairs: pairs / window.Seconds(), P50: m.millis(50), P99: m.millis(99), P999: m.millis(99.9), HealthyP99: healthyP99,
		Allocs:     float64(after.Mallocs-before.Mallocs) / all,
		NodeCPU:    float64((cpuAfter - cpuBefore).Microseconds()) / all,
		HeapMB:     max(float64(after.HeapAlloc+after.StackInuse)-float64(before.HeapAlloc+before.StackInuse), 0) / 1e6,
		Unevenness: slices.Max(shares) / max(slices.Min(shares), 1),
		FirstRound: 100 - 100*float64(t.secondRounds.Load())/all,
		InUse:      100 * float64(m.heldFor.Load()) / float64(window) / float64(max(t.slots, 1)), PeakMB: peakMB, Lost: lost(),
		Errors: m.errors.Load(), Hung: m.busy.Load(),
	}, nil
}

func bytesAllocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}

func (t *trial) slotNames() (names []string) {
	for i := range t.slots {
		names = append(names, fmt.Sprint("slot:", i))
	}
	return names
}

// holdOthers takes the locks that an overload must not cost. Its result unlocks them and counts the lost.
func (t *trial) holdOthers(ctx context.Context, c client) (lost func() float64, err error) {
	var unlocks []func() error
	for i := 0; i < 100 && t.maxWait > 0 && err == nil; i++ {
		var unlock func() error
		unlock, err = c.lock(ctx, freshNames(1)[0])
		unlocks = append(unlocks, unlock)
	}
	return func() (count float64) {
		for _, unlock := range unlocks {
			if errors.Is(unlock(), redlock.ErrLost) {
				count++
			}
		}
		return count
	}, err
}

// watchMemory samples the heap and stacks of a heavy load. Its result stops that and returns the peak in MB.
func (t *trial) watchMemory() (peak func() float64) {
	var most uint64
	var sampler sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	sampler.Go(func() {
		samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
		for ; (t.slots > 0 || t.maxWait > 0) && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			metrics.Read(samples)
			most = max(most, samples[0].Value.Uint64()+samples[1].Value.Uint64())
		}
	})
	return func() float64 {
		stop()
		sampler.Wait()
		return float64(most) / 1e6
	}
}
