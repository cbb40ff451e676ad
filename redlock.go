package redlock

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

// A Client takes locks on one set of nodes. It is safe for concurrent use, and
// a process needs only one: the more callers share it, the better it batches.
type Client struct {
	cfg    Config
	quorum *quorum
	lines  *line.Lines
	holds  *holds
	report *reporter

	mu     sync.Mutex // orders calls.Add before the closing of closed
	closed chan struct{}
	calls  sync.WaitGroup // those that are acquiring
}

// Dial connects to independent Redis servers and returns once a majority votes.
// An address is host, host:port, the path of a socket, or a redis://,
// rediss://, valkey:// or unix:// URL.
//
// A node that has never been used cannot be told from one that lost its data,
// so the first Dial to new nodes waits for [Config.MaxTTL]. ctx bounds that
// wait and nothing after it. If no majority answers, the error matches
// [ErrNoQuorum].
func Dial(ctx context.Context, addrs []string, cfg *Config) (*Client, error) {
	c, err := Open(addrs, cfg)
	if err != nil {
		return nil, err
	}
	if err := c.quorum.nodes.Connect(ctx); err != nil {
		_ = c.Close()
		return nil, withCause(err, ctx.Err())
	}
	return c, nil
}

// Open is like [Dial], but does no I/O: the client connects when it is first
// used. It suits a program that must start while the nodes are down, or look at
// nodes that do not vote.
func Open(addrs []string, cfg *Config) (*Client, error) {
	options, err := node.ParseAddresses(addrs)
	if err != nil {
		return nil, badSetting("Nodes", "has a mistake in %v", err)
	}
	return open(options, cfg)
}

func open(options []*redis.Options, cfg *Config) (*Client, error) {
	for i, opt := range options {
		if j := slices.IndexFunc(options[:i], func(o *redis.Options) bool { return o.Addr == opt.Addr }); j >= 0 {
			return nil, configError("%v", members.SameServer(node.Name(options[j], j), node.Name(opt, i)))
		}
	}
	return newClient(len(options), cfg, func(i int, shared *node.Config) *node.Node {
		return node.Open(i, options[i], shared)
	})
}

// New returns a client that uses the given connections, one for each
// independent server. It does no I/O, and never changes or closes them.
func New(nodes []*redis.Client, cfg *Config) (*Client, error) {
	for i, rdb := range nodes {
		if rdb == nil {
			return nil, badSetting("Nodes", "has a mistake: node %d is nil", i+1)
		}
		if j := slices.Index(nodes[:i], rdb); j >= 0 {
			return nil, configError("%v", members.SameServer(node.Name(rdb.Options(), j), node.Name(rdb.Options(), i)))
		}
	}
	return newClient(len(nodes), cfg, func(i int, shared *node.Config) *node.Node {
		return node.Borrow(i, nodes[i], shared)
	})
}

func newClient(n int, cfg *Config, connect func(int, *node.Config) *node.Node) (*Client, error) {
	if n < 1 || n > members.MaxNodes {
		return nil, badSetting("Nodes", "lists %d nodes; list from 1 to %d independent servers, usually 3 or 5", n, members.MaxNodes)
	}
	settled, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	c := &Client{cfg: settled, lines: line.New(), closed: make(chan struct{})}
	c.report = &reporter{label: settled.Label, maxTTL: settled.MaxTTL, logger: settled.Logger, onEvent: settled.OnEvent}
	c.quorum = &quorum{prefix: settled.Prefix, ids: script.NewIDs(), now: readClock}
	c.holds = &holds{quorum: c.quorum, report: c.report, byOwner: map[string]*hold{}}
	c.quorum.nodes = members.New(n, node.Config{
		Settings: script.Settings{
			Prefix: settled.Prefix, Label: settled.Label, Trust: settled.TrustNodes,
			MaxTTL: settled.MaxTTL, Lapse: heartbeatsPerLapse * heartbeat(settled.NodeTimeout),
		},
		Timeout: settled.NodeTimeout, IDs: c.quorum.ids,
	}, observer{c.lines, c.holds, c.report}, connect)
	return c, nil
}

// Nodes returns the nodes' addresses as errors and reports show them, without credentials.
func (c *Client) Nodes() []string { return c.quorum.nodes.Addrs() }

// Do takes the lock as [Client.Lock] does, calls fn with the fencing token, and
// unlocks when fn returns or panics, never sooner. The context given to fn ends
// with ctx or when the lock is lost.
//
// Do returns fn's error, joined with [ErrLost] if the lock was lost meanwhile.
func (c *Client) Do(ctx context.Context, name string, fn func(ctx context.Context, token int64) error, opts ...Option) (err error) {
	l, err := c.Lock(ctx, name, opts...)
	if err != nil {
		return err
	}
	defer func() {
		switch failure := l.Unlock(); {
		case errors.Is(failure, ErrLost):
			err = withCause(err, failure)
		case failure != nil:
			c.report.log(slog.LevelWarn, "redlock: release unconfirmed; the lock will expire", "name", name, "err", failure)
		}
	}()
	return fn(l.contextUnder(ctx), l.Token())
}

// Lock waits for its turn and takes the lock, which is then renewed until
// [Lock.Unlock]. ctx bounds only the wait.
//
// After an error nothing is held. If the wait ended, the error matches the last
// obstacle, [ErrTaken] or [ErrNoQuorum], and also ctx.Err() if that ended it.
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (*Lock, error) {
	return c.lock(ctx, []string{name}, false, opts)
}

// TryLock is [Client.Lock] with MaxWait(0): it fails with [ErrTaken] if the name
// is held or others are waiting for it. Of simultaneous callers, one wins.
func (c *Client) TryLock(ctx context.Context, name string, opts ...Option) (*Lock, error) {
	return c.Lock(ctx, name, append(slices.Clip(opts), MaxWait(0))...)
}

// LockAny takes one of the names, chosen at random among the free ones, and
// otherwise waits for the first to come free. K names make a semaphore of K.
// [Lock.Name] tells which was taken; the tokens of different names are unrelated.
func (c *Client) LockAny(ctx context.Context, names []string, opts ...Option) (*Lock, error) {
	return c.lock(ctx, names, false, opts)
}

// LockAll takes all the names or none, with one token that is valid for each.
// Calls cannot deadlock each other, whatever the order of their names.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Lock, error) {
	return c.lock(ctx, names, true, opts)
}

func (c *Client) lock(ctx context.Context, names []string, all bool, opts []Option) (*Lock, error) {
	r := &request{
		quorum: c.quorum, lines: c.lines, holds: c.holds, report: c.report, closed: c.closed,
		timeout: c.cfg.NodeTimeout, heartbeat: heartbeat(c.cfg.NodeTimeout), began: time.Now(),
	}
	err := r.terms.set(&c.cfg, opts)
	if err == nil {
		r.names, err = sortedNames(names)
	}
	if err != nil {
		return nil, err
	}
	r.all = all && len(r.names) > 1
	if l, err := nest(ctx, r); l != nil || err != nil {
		return l, err
	}
	if err := c.enter(ctx); err != nil {
		return nil, err
	}
	defer c.calls.Done()

	l, err := r.run(ctx)
	if c.report.wantsEvents() {
		e := Event{Kind: EventGaveUp, Name: r.names[0], Duration: time.Since(r.began), Err: err}
		if err == nil {
			e.Kind, e.Name, e.Rounds = EventAcquired, l.name, r.rounds
		}
		c.report.emit(e)
	}
	return l, err
}

// enter starts a call that Close must wait for.
func (c *Client) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if pace.IsClosed(c.closed) {
		return ErrClosed
	}
	c.calls.Add(1)
	return nil
}

// Inspect reports who holds a name and how the nodes are doing; for the name "",
// only the nodes. It waits for each node to answer or time out. Even with an
// error, such as [ErrNoQuorum], the Status holds what could be learned.
func (c *Client) Inspect(ctx context.Context, name string) (Status, error) {
	if name != "" {
		if err := checkName(name); err != nil {
			return Status{}, err
		}
	}
	if pace.IsClosed(c.closed) {
		return Status{}, ErrClosed
	}
	status, _, err := c.inspector().inspect(ctx, name)
	return status, err
}

func (c *Client) inspector() inspector { return inspector{c.quorum.nodes, &c.cfg} }

// Break ends a hold without breaking exclusion. The holder is told, its context
// ends and its renewals are refused, and the name frees when it unlocks or its
// TTL runs out. A [MinHold] is cut to [Config.MaxTTL].
//
// holder is an entry of [Status.Holders], or just a label for all of that
// label's holds on the name. Naming it keeps Break from hitting a successor.
func (c *Client) Break(ctx context.Context, name, holder string) error {
	if err := checkName(name); err != nil {
		return err
	}
	if pace.IsClosed(c.closed) {
		return ErrClosed
	}
	return breakHolder(ctx, c.inspector(), name, holder)
}

// Close fails the calls that are waiting, ends the contexts of held locks, and
// sends the releases already asked for. It does not release held locks, since
// their work may still be running; they expire.
//
// Close leaves no goroutine, except one that is stuck inside a connection given
// to [New] until that connection's own timeout. It always returns nil.
func (c *Client) Close() error {
	c.mu.Lock()
	wasClosed := pace.IsClosed(c.closed)
	if !wasClosed {
		close(c.closed)
	}
	c.mu.Unlock()
	if wasClosed {
		return nil
	}
	c.holds.close()
	c.calls.Wait()
	c.quorum.nodes.Close()
	return nil
}
