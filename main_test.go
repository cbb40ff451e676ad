package redlock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
	"go.uber.org/goleak"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/testbed"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testbed.RunManyAtOnce()
	debug.SetGCPercent(600) // miniredis builds a Lua machine for each call
	goleak.VerifyTestMain(outlastingProbes{m})
}

// outlastingProbes gives go-redis's dial probe, and nothing else, time to end. It
// sleeps for a second before it sees that its client was closed.
type outlastingProbes struct{ *testing.M }

func (m outlastingProbes) Run() int {
	status := m.M.Run()
	probe := goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial")
	if goleak.Find() != nil && goleak.Find(probe) == nil {
		time.Sleep(time.Second)
	}
	return status
}

var quiet = slog.New(slog.DiscardHandler)

// testTTL is MaxTTL, and so the default TTL, of a bed's clients.
const testTTL = 1500 * time.Millisecond

// sized returns the full size of a case if REDLOCK_TEST_LONG is set.
func sized[T any](quick, full T) T {
	if os.Getenv("REDLOCK_TEST_LONG") != "" {
		return full
	}
	return quick
}

// A bed is a set of nodes for one test.
type bed struct {
	*testing.T
	nodes  testbed.Nodes
	real   bool
	ctx    context.Context // ends if the test hangs
	labels atomic.Int32
}

// everywhere runs a test on embedded nodes in simulated time, and on real servers.
func everywhere(t *testing.T, n int, test func(*bed)) {
	t.Helper()
	t.Run("embedded", func(t *testing.T) { simulated(t, n, test) })
	t.Run("real", func(t *testing.T) { test(realBed(t, n)) })
}

// simulated runs a test on embedded nodes, where time passes only when every
// goroutine waits. Timing is exact there, so it can be asserted.
func simulated(t *testing.T, n int, test func(*bed)) {
	t.Helper()
	simulatedFresh(t, n, func(b *bed) {
		b.admitAll()
		test(b)
	})
}

func simulatedFresh(t *testing.T, n int, test func(*bed)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newBed(t, testbed.Embedded(n), false)) })
}

// everywhereFresh is everywhere on nodes that are in no set.
func everywhereFresh(t *testing.T, n int, test func(*bed)) {
	t.Helper()
	t.Run("embedded", func(t *testing.T) { simulatedFresh(t, n, test) })
	t.Run("real", func(t *testing.T) { test(freshBed(t, n)) })
}

func nodeAddr(i int) string { return fmt.Sprint("node", i, ":1") }

func needServer(t *testing.T) {
	t.Helper()
	testbed.ForTest(t, 0)
}

// freshBed starts real servers that have never been used.
func freshBed(t *testing.T, n int, args ...string) *bed {
	t.Helper()
	return newBed(t, testbed.ForTest(t, n, args...), true)
}

// realBed starts real servers that vote.
func realBed(t *testing.T, n int, args ...string) *bed {
	t.Helper()
	b := freshBed(t, n, args...)
	b.admitAll()
	return b
}

// found founds the set on new nodes, without the wait.
func (b *bed) found(nodes ...int) {
	c := b.clientOf(nodes, false)
	b.must(c.Init(b.ctx))
	c.awaitAllVoting()
	b.must(c.Close())
}

// admitAll also loads the scripts, so that a first call takes as long as any other.
func (b *bed) admitAll(nodes ...int) {
	b.found(nodes...)
	for i := range b.nodes {
		rdb := b.raw(i)
		for _, source := range script.Sources() {
			b.must(rdb.ScriptLoad(b.ctx, source).Err())
		}
		b.must(rdb.Close())
	}
}

func newBed(t *testing.T, nodes testbed.Nodes, isReal bool) *bed {
	t.Cleanup(nodes.Close)
	ctx, cancel := context.WithTimeout(context.Background(), sized(time.Minute, 5*time.Minute))
	t.Cleanup(cancel)
	return &bed{T: t, nodes: nodes, real: isReal, ctx: ctx}
}

// A peer is a client with links of its own to the nodes.
type peer struct {
	*Client
	b      *bed
	links  []*testbed.Link
	shift  atomic.Int64 // of its wall clock
	log    logBuffer
	mu     sync.Mutex // guards events
	events []Event
}

func (b *bed) client(adjust ...func(*Config)) *peer {
	b.Helper()
	return b.clientOf(nil, false, adjust...)
}

// clientOf returns a client that lists some of the nodes, or all. It has links to all.
// If borrowed, it is made by New.
func (b *bed) clientOf(listed []int, borrowed bool, adjust ...func(*Config)) *peer {
	b.Helper()
	p := &peer{b: b}
	cfg := &Config{
		MaxTTL: testTTL,
		Label:  fmt.Sprint("client", b.labels.Add(1)),
		Logger: slog.New(slog.NewTextHandler(&p.log, nil)),
	}
	for _, f := range adjust {
		f(cfg)
	}
	if cfg.OnEvent == nil {
		cfg.OnEvent = p.record
	}
	var options []node.Address
	var clients []*redis.Client
	for i, n := range b.nodes {
		link := testbed.NewLink(n)
		b.Cleanup(link.Close)
		p.links = append(p.links, link)
		opt := &redis.Options{Addr: nodeAddr(i), Dialer: link.Dial, Protocol: 2, DisableIdentity: true}
		if listed != nil && !slices.Contains(listed, i) {
			continue
		} else if options = append(options, node.Address{Options: opt}); borrowed {
			opt.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
			rdb := redis.NewClient(opt)
			b.Cleanup(func() { _ = rdb.Close() })
			clients = append(clients, rdb)
		}
	}
	var err error
	if borrowed {
		p.Client, err = New(clients, cfg)
	} else {
		p.Client, err = open(options, cfg)
	}
	b.must(err)
	p.quorum.now = func() instant {
		now := readClock()
		now.wall += p.shift.Load()
		return now
	}
	b.Cleanup(func() { _ = p.Close() })
	return p
}

// warm returns a client that is connected to every node and knows their time.
func (b *bed) warm(adjust ...func(*Config)) *peer {
	b.Helper()
	p := b.client(adjust...)
	p.awaitAllVoting()
	return p
}

// direct returns a client made by Dial, with no links in between.
func (b *bed) direct(addrs []string, cfg Config) (*Client, error) {
	if cfg.MaxTTL == 0 {
		cfg.MaxTTL = testTTL
	}
	cfg.Logger = quiet
	c, err := Dial(b.ctx, addrs, &cfg)
	if err == nil {
		b.Cleanup(func() { _ = c.Close() })
	}
	return c, err
}

// raw returns a plain connection to a node.
func (b *bed) raw(i int) *redis.Client {
	link := testbed.NewLink(b.nodes[i])
	b.Cleanup(link.Close)
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1", Dialer: link.Dial, Protocol: 2, DisableIdentity: true})
	b.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// copies returns on how many of the nodes, or of all, a key exists.
func (b *bed) copies(key string, nodes ...int) (n int) {
	b.Helper()
	for i := range b.nodes {
		if len(nodes) == 0 || slices.Contains(nodes, i) {
			rdb := b.raw(i)
			found, err := rdb.Exists(b.ctx, key).Result()
			b.must(errors.Join(err, rdb.Close()))
			n += int(found)
		}
	}
	return n
}

// awaitGone fails unless the key goes from every node well before it would expire.
func (b *bed) awaitGone(key string) {
	b.Helper()
	b.within(testTTL*2/3, key+" to go", func() bool { return b.copies(key) == 0 })
}

func (b *bed) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// is fails unless err matches all of want and none of the other sentinels.
func (b *bed) is(err error, want ...error) {
	b.Helper()
	if err == nil {
		b.Fatalf("no error, want %v", want)
	}
	for _, sentinel := range []error{ErrTaken, ErrNoQuorum, ErrLost, ErrStale, ErrClosed, ErrConfig, context.Canceled, context.DeadlineExceeded} {
		if got := errors.Is(err, sentinel); got != slices.Contains(want, sentinel) {
			b.Fatalf("errors.Is(%q, %q) = %t", err, sentinel, got)
		}
	}
}

func (b *bed) says(err error, parts ...string) {
	b.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			b.Fatalf("got error %q, want one line with %q", err, part)
		}
	}
}

func (b *bed) eventually(what string, done func() bool) {
	b.Helper()
	b.within(30*time.Second, what, done)
}

func (b *bed) within(limit time.Duration, what string, done func() bool) {
	b.Helper()
	for deadline, pause := time.Now().Add(limit), time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("waited %v for %s", limit, what)
		}
		time.Sleep(pause)
	}
}

// took checks a duration that the protocol promises. It is exact in simulated
// time; on real servers a busy machine may add the slack.
func (b *bed) took(what string, since time.Time, limit, slack time.Duration) {
	b.Helper()
	if b.real {
		limit += slack
	}
	if d := time.Since(since); d > limit {
		b.Fatalf("%s took %v, want at most %v", what, d, limit)
	}
}

func (b *bed) timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(b.ctx, d)
	b.Cleanup(cancel)
	return ctx
}

func (b *bed) awaitLoss(l *Lock) {
	b.Helper()
	select {
	case <-l.Context().Done():
		b.is(context.Cause(l.Context()), ErrLost)
	case <-time.After(5 * testTTL):
		b.Fatal("the lock was never lost")
	}
}

func (p *peer) take(name string, opts ...Option) *Lock {
	p.b.Helper()
	l, err := p.Lock(p.b.ctx, name, opts...)
	p.b.must(err)
	return l
}

// token takes and releases the lock, and returns its token.
func (p *peer) token(name string) int64 {
	p.b.Helper()
	l := p.take(name)
	p.b.must(l.Unlock())
	return l.Token()
}

// A pending is a Lock call on another goroutine.
type pending struct {
	b    *bed
	done chan struct{}
	lock *Lock
	err  error
	at   time.Time
}

func (b *bed) begin(call func() (*Lock, error)) *pending {
	p := &pending{b: b, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.lock, p.err = call()
		p.at = time.Now()
	}()
	return p
}

func (p *peer) begin(name string, opts ...Option) *pending {
	return p.b.begin(func() (*Lock, error) { return p.Lock(p.b.ctx, name, opts...) })
}

func (p *pending) granted() *Lock {
	p.b.Helper()
	<-p.done
	p.b.must(p.err)
	return p.lock
}

func (p *pending) isDone() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *peer) status(name string) Status {
	status, _ := p.Inspect(p.b.ctx, name)
	return status
}

func (p *peer) awaitWaiters(name string, n int) {
	p.b.Helper()
	p.b.eventually(fmt.Sprint(n, " waiters"), func() bool { return p.status(name).Waiters == n })
}

func (p *peer) awaitAllVoting() {
	p.b.Helper()
	p.b.eventually("every node to vote", func() bool {
		return !slices.ContainsFunc(p.status("").Nodes, func(n NodeStatus) bool { return !n.Voting })
	})
}

// set gives faults to the links to some nodes, or to all.
func (p *peer) set(faults testbed.Faults, nodes ...int) {
	for i, link := range p.links {
		if len(nodes) == 0 || slices.Contains(nodes, i) {
			link.Set(faults)
		}
	}
}

func (p *peer) cut(nodes ...int) {
	p.set(testbed.Faults{CutRequests: true, CutReplies: true}, nodes...)
}

func (p *peer) heal() { p.set(testbed.Faults{}) }

// onFirst gives a fate to the first call of the given script.
func (p *peer) onFirst(kind string, fate testbed.Fate, nodes ...int) {
	for i := range p.links {
		var used atomic.Bool
		if len(nodes) > 0 && !slices.Contains(nodes, i) {
			continue
		}
		p.set(testbed.Faults{Script: func(args []string) testbed.Fate {
			if script.NameOf(args[1]) == kind && !used.Swap(true) {
				return fate
			}
			return testbed.Fate{}
		}}, i)
	}
}

// countCalls counts the calls of some scripts, or of all, that reach node 0 from now on.
func (p *peer) countCalls(scripts ...string) *atomic.Int64 {
	var n atomic.Int64
	p.set(testbed.Faults{Script: func(args []string) testbed.Fate {
		if len(scripts) == 0 || slices.Contains(scripts, script.NameOf(args[1])) {
			n.Add(1)
		}
		return testbed.Fate{}
	}}, 0)
	return &n
}

func (p *peer) record(e Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events = append(p.events, e)
}

func (p *peer) seen(kind EventKind) []Event {
	p.report.flush(time.Minute)
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.events), func(e Event) bool { return e.Kind != kind })
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (c *Client) listen() bool { return c.quorum.nodes.Listen() }

func (p *peer) heartbeat() time.Duration { return heartbeat(p.cfg.NodeTimeout) }

func (p *peer) logged() string {
	p.report.flush(time.Minute)
	return p.log.String()
}
