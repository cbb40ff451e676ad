package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
)

// Status is a snapshot of a lock and the nodes, for people. It is out of date
// when it is returned, so decide nothing by it.
type Status struct {
	Name     string
	Holders  []string      // each a label and an id, as [Client.Break] takes them; oldest first
	Token    int64         // of the holder, or of the lock that was detached
	Value    string        // of the oldest holder; see [Value]
	Held     bool          // somebody has the lock, and not only a reservation of it
	Shared   bool          // the holders are readers
	Reserved bool          // it has a reservation or a [MinHold], whose maker is in Holders unless it is Held
	Broken   bool          // every holder was broken; the name frees after Left
	Age      time.Duration // of the oldest hold
	Left     time.Duration // until the name frees, unless it is renewed
	Waiters  int           // as of their last heartbeats
	Waiting  []string      // the labels of their clients, the next first

	// The rest is filled in only by [Client.Inspect].
	Nodes    []NodeStatus // in the order given to Dial or New
	Set      string       // the id of the set; empty before its first use
	Members  int          // how many it has
	Quorum   int          // how many votes a lock needs
	Unlisted []string     // members of the set that this client's list lacks
}

// NodeStatus is a snapshot of one node.
type NodeStatus struct {
	Addr       string
	Voting     bool          // it could take a lock
	Stranger   bool          // it is listed, but has no place in the set
	Err        error         // why it does not vote
	RoundTrip  time.Duration // 0 if it did not answer
	Quarantine time.Duration // how long it must still wait; 0 if it is being recovered
	Holder     string        // of the name on this node; of readers, one
	Warnings   []string      // what is unsafe about its set-up, each with the fix
}

// An inspector reads the nodes for people.
type inspector struct {
	quorum *quorum
	cfg    *Config
}

func (in inspector) inspect(ctx context.Context, name string) (Status, error) {
	survey := in.quorum.nodes.Survey(ctx, true)
	status, err := Status{Name: name}, survey.Err()
	var seen snapshot
	if name != "" && survey.Record != nil {
		var failed error
		seen, failed = in.look(ctx, in.start(name, 0), name)
		status, err = seen.status, cmp.Or(err, failed)
	}
	status.Nodes, status.Quorum, status.Unlisted = in.describeNodes(survey), survey.Need, survey.Unlisted()
	if status.Members = survey.Places(); survey.Record != nil {
		status.Set = survey.Record.Stamp.Set()
	}
	for _, r := range seen.count.Replies {
		if r.Err == nil {
			if i := slices.IndexFunc(r.Holds, isHolder); i >= 0 && r.Node < len(status.Nodes) {
				status.Nodes[r.Node].Holder = r.Holds[i].String()
			}
		}
	}
	if err != nil {
		err = withCause(err, ctx.Err())
	}
	return status, err
}

func (in inspector) describeNodes(survey *members.Survey) []NodeStatus {
	addrs := in.quorum.nodes.Addrs()
	nodes := make([]NodeStatus, len(addrs))
	for i := range nodes {
		nodes[i] = NodeStatus{Addr: addrs[i], Err: members.ErrPending}
	}
	var answers []members.Reply
	for _, r := range survey.Replies {
		s := &nodes[r.Node]
		if s.Err = r.Err; r.Detail != nil {
			answers, s.Err = append(answers, r), cmp.Or(r.Err, r.State.Refusal)
			s.RoundTrip, s.Quarantine = max(r.Took, 1), survey.NodeWait(r.Node)
		}
		_, s.Stranger = errors.AsType[*members.Stranger](s.Err)
		s.Voting = s.Err == nil
	}
	slices.SortFunc(answers, func(a, b members.Reply) int { return a.State.Clock.Compare(b.State.Clock) })
	for _, r := range answers {
		nodes[r.Node].Warnings = in.warnings(r.State, answers[len(answers)/2].State.Clock)
		for _, other := range answers {
			if in.quorum.nodes.IsCluster() && other.Node < r.Node && other.State.Server == r.State.Server {
				nodes[r.Node].Warnings = append(nodes[r.Node].Warnings, fmt.Sprintf("it is on the same server as %s, so one failover stops locks for MaxTTL; use three or more even shards", addrs[other.Node]))
			}
		}
	}
	return nodes
}

func (in inspector) warnings(s script.State, median time.Time) (warnings []string) {
	if strings.HasPrefix(s.Policy, "allkeys") {
		warnings = append(warnings, fmt.Sprintf("maxmemory-policy is %s, which may evict the ledger of an idle node, and with a majority's the reservations; use a volatile-* policy or noeviction", s.Policy))
	}
	if !s.HasInfo {
		warnings = append(warnings, "without INFO, a restart from an old file or a failover goes unnoticed; allow INFO, or turn off persistence and replicas")
	}
	if s.Longest > in.cfg.MaxTTL {
		warnings = append(warnings, fmt.Sprintf("another client uses a TTL of %v, above this one's MaxTTL of %v; give every client the same MaxTTL", s.Longest, in.cfg.MaxTTL))
	}
	if skew := s.Clock.Sub(median).Abs(); skew > in.cfg.MaxTTL/2+in.cfg.NodeTimeout {
		warnings = append(warnings, fmt.Sprintf("its clock is %v from the others'; run NTP, slewing rather than stepping", skew.Round(time.Millisecond)))
	}
	return warnings
}
