// Package members treats the nodes as one. It knows the set's [Record], sends an
// operation to all nodes as a [Round] and counts the votes by that record, estimates
// the nodes' time, and repairs the set when a node has lost its data.
package members

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/script"
)

// MaxNodes is the most nodes that a set may have.
const MaxNodes = 31

// An Observer hears what the nodes say apart from their replies. It is called
// on their goroutines, so it must not block.
type Observer interface {
	// NodeChanged says that a node votes, if err is nil, or why it does not.
	NodeChanged(addr string, before Health, err error)
	// Subscribed says that messages may have been missed: about a watched name, or with ""
	// to the client, which a majority has just begun to send them.
	Subscribed(name string)
	Message(m script.Message)
}

// A Set is one client's view of the set.
type Set struct {
	cfg      node.Config
	observer Observer
	roster   atomic.Pointer[roster]
	record   atomic.Pointer[Record] // nil until one is adopted
	repairer *repairer
	cluster  []node.Source // to use instead, if the nodes turn out to be a cluster's

	mu      sync.Mutex // guards the rest, and replacing the roster
	retired *roster
	closed  bool
}

// New returns the set at the sources. If these prove to be servers of a cluster, it
// uses the cluster's sources instead, if there are any. It does no I/O.
func New(sources, cluster []node.Source, cfg node.Config, observer Observer) *Set {
	s := &Set{cfg: cfg, observer: observer, cluster: cluster}
	s.repairer = newRepairer(s)
	s.roster.Store(newRoster(s, sources))
	return s
}

func (s *Set) nodes() []*node.Node { return s.roster.Load().nodes }

// Clock returns the estimate of the nodes' time.
func (s *Set) Clock() *Clock { return s.roster.Load().clock }

// Record returns the latest record that the client has seen, or nil.
func (s *Set) Record() *Record { return s.record.Load() }

// Addrs returns what to call each listed node.
func (s *Set) Addrs() (addrs []string) {
	for _, n := range s.nodes() {
		addrs = append(addrs, n.Addr)
	}
	return addrs
}

// IsCluster reports whether the nodes are the slots of a cluster.
func (s *Set) IsCluster() bool { return s.nodes()[0].Tag != "" }

// Lanes keep one caller's operations on one name in order. The zero value is ready for use.
type Lanes struct{ each []node.Lane }

// Listen subscribes to the client's messages, and reports whether a majority sends them.
func (s *Set) Listen() bool { return s.roster.Load().listeners() >= s.Need() }

// MustPoll subscribes as Listen does, and reports whether too many nodes refuse that. Otherwise
// a waiter can sleep, as it is woken once the messages arrive.
func (s *Set) MustPoll() bool {
	hearing := 0
	for _, n := range s.nodes() {
		if n.Listen(); !n.Deaf() {
			hearing++
		}
	}
	return hearing < s.Need()
}

// Patience returns how long after one node's message those of the others may take.
func (s *Set) Patience() (longest time.Duration) {
	now := time.Now()
	for _, n := range s.nodes() {
		longest = max(longest, n.Due(now).Sub(now))
	}
	return longest
}

// Need returns how many nodes are a majority.
func (s *Set) Need() int { return s.roster.Load().need(s.Record()) }

// Watch subscribes to the messages about a name, until stop is called.
func (s *Set) Watch(name string) (stop func()) {
	nodes := s.nodes()
	for _, n := range nodes {
		n.Watch(name, 1)
	}
	return func() {
		for _, n := range nodes {
			n.Watch(name, -1)
		}
	}
}

// ask sends op to one node, and waits for its reply.
func (s *Set) ask(ctx context.Context, index int, op script.Op) script.Reply {
	reply := make(replyChannel, 1)
	s.nodes()[index].Submit(&node.Call{Op: &op, To: reply}, time.Now())
	select {
	case r := <-reply:
		return r
	case <-ctx.Done():
		return script.Reply{Code: script.Failed, Err: ErrPending}
	}
}

type replyChannel chan script.Reply

func (c replyChannel) Receive(_ int, _ *script.Op, reply script.Reply) { c <- reply }

// useCluster replaces the nodes by those of their cluster, if every one that answers is a cluster's.
func (s *Set) useCluster(ctx context.Context, r *Round, count Count) bool {
	if len(s.cluster) == 0 || count.roster.nodes[0].Tag != "" || !count.metCluster() {
		return false
	}
	if count = r.WaitForAll(ctx); slices.ContainsFunc(count.Replies, Reply.answered) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired == nil && !s.closed {
		s.retired = s.roster.Swap(newRoster(s, s.cluster))
		for _, n := range s.retired.nodes {
			n.Close()
		}
	}
	return !s.closed
}

// Close sends the releases that were asked for, finishes a repair, and stops the nodes.
func (s *Set) Close() {
	s.mu.Lock()
	s.closed = true
	nodes := s.nodes()
	s.mu.Unlock()
	// A release may have to wait for its attempt to time out.
	node.Drain(nodes, s.Need(), time.Now().Add(2*s.cfg.Timeout))
	s.repairer.finish()
	for _, n := range nodes {
		n.Close()
	}
	if s.retired != nil {
		nodes = slices.Concat(nodes, s.retired.nodes)
	}
	deadline := time.Now().Add(s.cfg.Timeout)
	for _, n := range nodes {
		n.Wait(deadline)
	}
}
