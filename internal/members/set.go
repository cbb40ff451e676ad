// Package members treats the nodes as one: it sends an operation to all of them
// as a [Round], estimates their time, and brings back a node that lost its data.
package members

import (
	"time"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// MaxNodes is the most nodes that a set may have.
const MaxNodes = 31

// An Observer hears what the nodes say apart from their replies. It is called
// on their goroutines, so it must not block.
type Observer interface {
	// NodeChanged says that a node votes again, if err is nil, or why it does not.
	NodeChanged(addr string, wasVoting bool, err error)
	node.Listener
}

// A Set is the nodes of one client.
type Set struct {
	Clock *Clock

	cfg       node.Config
	nodes     []*node.Node
	health    *health
	admission *admission
}

// New returns a set of n nodes, each made by connect. It does no I/O.
func New(n int, cfg node.Config, observer Observer, connect func(index int, cfg *node.Config) *node.Node) *Set {
	s := &Set{Clock: newClock(n), cfg: cfg}
	s.admission = newAdmission(s)
	s.health = &health{set: s, observer: observer, nodes: make([]nodeHealth, n)}
	s.cfg.Watcher, s.cfg.Listener = s.health, observer
	for i := range n {
		s.nodes = append(s.nodes, connect(i, &s.cfg))
	}
	return s
}

// Addrs returns what to call each node.
func (s *Set) Addrs() []string {
	addrs := make([]string, len(s.nodes))
	for i, n := range s.nodes {
		addrs[i] = n.Addr
	}
	return addrs
}

// NewLanes returns a lane to each node, for one caller's operations on one name.
func (s *Set) NewLanes() []node.Lane { return make([]node.Lane, len(s.nodes)) }

// Listen subscribes to wake-ups, and reports whether a majority sends them.
func (s *Set) Listen() bool {
	listening := 0
	for _, n := range s.nodes {
		if n.Listen() {
			listening++
		}
	}
	return listening >= vote.Majority(len(s.nodes))
}

// Survey asks every node for a report.
func (s *Set) Survey(kind script.Kind, name string) *Round {
	return s.Start(script.Op{Kind: kind, Target: script.NewTarget(s.cfg.Prefix, name)}, nil, time.Now(), nil)
}

// Ask sends op to one node, and returns where its reply will arrive.
func (s *Set) Ask(i int, op script.Op) <-chan script.Reply {
	reply := make(replyChannel, 1)
	s.nodes[i].Submit(&node.Call{Op: &op, To: reply}, time.Now())
	return reply
}

type replyChannel chan script.Reply

func (c replyChannel) Receive(_ int, reply script.Reply) { c <- reply }

// Close sends the releases that were asked for, and then stops the nodes.
func (s *Set) Close() {
	// A release may have to wait for its attempt to time out.
	node.Drain(s.nodes, vote.Majority(len(s.nodes)), time.Now().Add(2*s.cfg.Timeout))
	s.admission.finish()
	for _, n := range s.nodes {
		n.Close()
	}
	deadline := time.Now().Add(s.cfg.Timeout)
	for _, n := range s.nodes {
		n.Wait(deadline)
	}
}
