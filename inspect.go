package redlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// Status is a snapshot of a lock and the nodes, for people. It is out of date
// when it is returned, so decide nothing by it.
type Status struct {
	Holders []string      // each a label and an id, as [Client.Break] takes them; oldest first
	Shared  bool          // the holders are readers
	Broken  bool          // every holder was broken; the name frees after Left
	Age     time.Duration // of the oldest hold; less if every node has restarted since
	Left    time.Duration // until the name frees, unless it is renewed
	Waiters int           // as of their last heartbeats
	Nodes   []NodeStatus  // in the order given to Dial or New
}

// NodeStatus is a snapshot of one node.
type NodeStatus struct {
	Addr       string
	Voting     bool
	Err        error         // why it does not vote
	RoundTrip  time.Duration // 0 if it did not answer
	Quarantine time.Duration // what is left of it
	Holder     string        // of the name on this node; of readers, one
	Warnings   []string      // what is unsafe about its set-up, each with the fix
}

// An inspector reads the nodes for people.
type inspector struct {
	nodes *members.Set
	cfg   *Config
}

func (in inspector) inspect(ctx context.Context, name string) (Status, []sighting, error) {
	n := in.nodes.Survey(script.Inspect, name).WaitForAll(ctx)
	status := Status{Nodes: in.describeNodes(n)}
	holders := sightings(n)
	status.describeLock(n, holders)

	err := in.nodes.Duplicate()
	if err == nil && vote.Answered(n.Tally) != vote.Yes {
		err = withCause(n.Err(), ctx.Err())
	}
	data := slices.DeleteFunc(slices.Clone(n.Replies), func(a members.Reply) bool { return a.Detail == nil || !a.Data })
	if err == nil && len(data) > len(status.Nodes)-n.Need {
		return Status{Nodes: status.Nodes}, nil, fmt.Errorf("redlock: %w", script.ErrData)
	}
	return status, holders, err
}

func (in inspector) describeNodes(n members.Count) []NodeStatus {
	addrs := in.nodes.Addrs()
	nodes := make([]NodeStatus, len(addrs))
	for i := range nodes {
		nodes[i] = NodeStatus{Addr: addrs[i], Err: members.ErrPending}
	}
	maxTTL, clocks := in.cfg.MaxTTL, []time.Time{}
	for _, a := range n.Replies {
		if a.Detail != nil {
			maxTTL, clocks = max(maxTTL, a.MaxTTL), append(clocks, a.State.Clock)
		}
	}
	slices.SortFunc(clocks, time.Time.Compare)
	for _, a := range n.Replies {
		s := &nodes[a.Node]
		s.Voting, s.Err = a.Code == script.OK, a.Err
		if a.Detail == nil {
			continue
		}
		s.RoundTrip, s.Warnings = a.Took, in.warnings(a, clocks[len(clocks)/2])
		if !s.Voting {
			s.Quarantine = max(members.Quarantine(maxTTL)-a.State.Waited, 0)
		}
		if len(a.Holds) > 0 {
			s.Holder = a.Holds[0].String()
		}
	}
	return nodes
}

func (in inspector) warnings(a members.Reply, median time.Time) (warnings []string) {
	if a.Policy != "" && a.Policy != "noeviction" {
		warnings = append(warnings, fmt.Sprintf("maxmemory-policy is %s, and every eviction puts the node out; set it to noeviction", a.Policy))
	}
	if !a.HasInfo {
		warnings = append(warnings, "without INFO, a restart from an old file, a failover or an eviction goes unnoticed; allow INFO, or turn off persistence, replicas and eviction")
	}
	if a.MaxTTL > in.cfg.MaxTTL {
		warnings = append(warnings, fmt.Sprintf("another client uses a MaxTTL of %v, not %v; give every client the same", a.MaxTTL, in.cfg.MaxTTL))
	}
	if skew := a.State.Clock.Sub(median).Abs(); skew > in.cfg.MaxTTL/2+in.cfg.NodeTimeout {
		warnings = append(warnings, fmt.Sprintf("its clock is %v from the others'; run NTP, slewing rather than stepping", skew.Round(time.Millisecond)))
	}
	return warnings
}

// A sighting is one owner's hold as the nodes see it.
type sighting struct {
	script.Hold
	age    time.Duration
	lefts  []time.Duration // on each node that has it
	broken int             // on how many it is a tombstone
}

// sightings returns the owners that have a majority, or may have with the nodes
// that do not vote, oldest first.
func sightings(n members.Count) (holders []sighting) {
	byOwner := map[string]sighting{}
	for _, a := range n.Replies {
		if a.Code != script.OK {
			continue
		}
		for _, h := range a.Holds {
			s := byOwner[h.Owner]
			s.Hold, s.lefts = h, append(s.lefts, h.Left)
			if h.Broken {
				s.broken++
			}
			if !h.Foreign {
				s.age = max(s.age, a.State.Clock.Sub(h.Since))
			}
			byOwner[h.Owner] = s
		}
	}
	for _, s := range byOwner {
		if len(s.lefts)+n.Absent+n.Unusable+n.Pending >= n.Need {
			holders = append(holders, s)
		}
	}
	slices.SortFunc(holders, func(a, b sighting) int {
		return cmp.Or(cmp.Compare(b.age, a.age), strings.Compare(a.Owner, b.Owner))
	})
	return holders
}

func (s *Status) describeLock(n members.Count, holders []sighting) {
	s.Broken = len(holders) > 0
	for _, h := range holders {
		s.Holders, s.Shared = append(s.Holders, h.String()), h.Shared
		s.Broken = s.Broken && h.broken > 0
		s.Age, s.Left = max(s.Age, h.age), max(s.Left, agreed(h.lefts, n.Need))
	}
	var waiters []int
	for _, a := range n.Replies {
		if a.Code == script.OK {
			waiters = append(waiters, a.Waiters)
		}
	}
	if len(waiters) > 0 {
		s.Waiters = agreed(waiters, n.Need)
	}
}

// agreed returns the most that a majority reports, or with fewer reports the least.
func agreed[T cmp.Ordered](reports []T, need int) T {
	slices.Sort(reports)
	return reports[max(len(reports)-need, 0)]
}
