package redlock

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/script"
)

// Dial connects to independent Redis servers, or to a Redis Cluster through any of its
// servers, and returns once a majority votes. An address is host, host:port, the path of
// a socket, or a redis://, rediss://, valkey:// or unix:// URL. A URL with master_name
// in its query names Sentinels.
//
// Nodes that have never been used cannot be told from nodes that lost their data, so the
// first Dial to them waits for [Config.MaxTTL], unless [Client.Init] has been called. ctx
// bounds that wait and nothing after it. If no majority answers, the error matches
// [ErrNoQuorum].
func Dial(ctx context.Context, addrs []string, cfg *Config) (*Client, error) {
	c, err := Open(addrs, cfg)
	if err != nil {
		return nil, err
	}
	if err := c.quorum.nodes.AwaitVoters(ctx, nil, nil, false); err != nil {
		_ = c.Close()
		return nil, withCause(err, ctx.Err())
	}
	return c, nil
}

// Open is like [Dial], but does no I/O: the client connects when it is first
// used. It suits a program that must start while the nodes are down, or look at
// nodes that do not vote.
func Open(addrs []string, cfg *Config) (*Client, error) {
	parsed, err := node.ParseAddresses(addrs)
	if err != nil {
		return nil, badSetting("Nodes", "has a mistake in %v", err)
	}
	return open(parsed, cfg)
}

func open(addrs []node.Address, cfg *Config) (*Client, error) {
	var sources []node.Source
	for i, a := range addrs {
		if j := slices.IndexFunc(addrs[:i], func(other node.Address) bool { return other.Addr == a.Addr }); j >= 0 {
			return nil, script.ConfigErrorf("%v", members.SameServer(addrs[j].String(), a.String()))
		}
		sources = append(sources, node.Own(a))
	}
	return newClient(sources, node.OwnCluster(addrs), cfg)
}

// New returns a client that uses the given connections, one for each
// independent server. It does no I/O, and never changes or closes them.
func New(nodes []*redis.Client, cfg *Config) (*Client, error) {
	var sources []node.Source
	for i, rdb := range nodes {
		if rdb == nil {
			return nil, badSetting("Nodes", "has a mistake: node %d is nil", i+1)
		}
		sources = append(sources, node.Borrow(rdb, i))
		if j := slices.Index(nodes[:i], rdb); j >= 0 {
			return nil, script.ConfigErrorf("%v", members.SameServer(sources[j].Addr, sources[i].Addr))
		}
	}
	return newClient(sources, nil, cfg)
}

// NewCluster is like [New] for a Redis Cluster, which counts as three nodes: three
// slots that lie on different shards if there are three or more.
func NewCluster(cluster *redis.ClusterClient, cfg *Config) (*Client, error) {
	if cluster == nil {
		return nil, badSetting("Nodes", "has a mistake: the cluster is nil")
	}
	if cfg != nil && strings.ContainsAny(cfg.Prefix, "{}") {
		return nil, badSetting("Prefix", "has a brace, which on a cluster would choose the slot; leave it out")
	}
	return newClient(node.BorrowCluster(cluster), nil, cfg)
}

func newClient(sources, cluster []node.Source, given *Config) (*Client, error) {
	if n := len(sources); n < 1 || n > members.MaxNodes {
		return nil, badSetting("Nodes", "lists %d nodes; list from 1 to %d independent servers, usually 3 or 5", n, members.MaxNodes)
	}
	cfg, err := given.withDefaults()
	if err != nil {
		return nil, err
	}
	c := &Client{
		cfg: cfg, lines: line.New(), watches: &watches{}, gate: newGate(), report: newReporter(&cfg),
		about: script.NewAbout(cfg.Label, ""), closed: make(chan struct{}),
	}
	c.quorum = &quorum{prefix: cfg.Prefix, maxTTL: cfg.MaxTTL, ids: script.NewIDs(), now: readClock}
	c.holds = &holds{quorum: c.quorum, report: c.report, byOwner: map[string]*hold{}}
	c.quorum.nodes = members.New(sources, cluster, node.Config{
		Prefix: cfg.Prefix, Trust: cfg.TrustNodes, Lapse: heartbeatsPerLapse * heartbeat(cfg.NodeTimeout),
		MaxTTL: cfg.MaxTTL, Timeout: cfg.NodeTimeout, IDs: c.quorum.ids,
	}, observer{c.lines, c.holds, c.watches, c.report})
	return c, nil
}

// An observer passes on what the nodes say apart from their replies.
type observer struct {
	lines   *line.Lines
	holds   *holds
	watches *watches
	*reporter
}

func (o observer) Subscribed(name string) {
	if name != "" {
		o.watches.deliver(script.Message{Kind: script.Changed, Name: name})
		return
	}
	o.lines.WakeAll()
	// Rule renew-on-subscribing: a Break that came before would go unnoticed until the next renewal.
	o.holds.renewSoon()
}

func (o observer) Message(m script.Message) {
	switch m.Kind {
	case script.Wake, script.Vote:
		o.lines.Deliver(m)
	case script.WasBroken:
		o.holds.broken(m.ID)
	case script.Changed, script.Renewed:
		o.watches.deliver(m)
	}
}
