package members

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// Health is how a node was doing when it was last heard from.
type Health uint8

// The states of health.
const (
	Unknown  Health = iota
	Voting          // it could take a lock
	Out             // it answers, but is no member as it stands
	Refusing        // it is a member, but refuses writes
	Failing         // it cannot be reached or used
)

const (
	clockPeriod = 2 * time.Millisecond // between samples of a node's clock
	// A node is swept once it has accepted this many operations, or fewer as time passes.
	sweepEvery = 2048
)

// A roster is the listed nodes, and what is known of each. It hears from their goroutines.
type roster struct {
	set   *Set
	nodes []*node.Node
	clock *Clock

	mu        sync.Mutex // guards seen, and changes to the set's record
	seen      []sighting
	listening int // nodes, when one last began to
}

// A sighting is what a node said last.
type sighting struct {
	state      script.State // with the latest Report of its incarnation, if there is one
	record     *Record
	health     Health
	hasVoted   bool
	subscribed bool // ever
	sampled    time.Time
	swept      time.Time
	unswept    int // operations since
}

func newRoster(s *Set, sources []node.Source) *roster {
	r := &roster{set: s, clock: newClock(len(sources)), seen: make([]sighting, len(sources))}
	for i, source := range sources {
		r.nodes = append(r.nodes, node.New(i, source, &s.cfg, r))
	}
	return r
}

// Heard notes a node's state, and starts whatever that calls for.
func (r *roster) Heard(i int, outcome *script.Outcome, sent time.Time) {
	state, now := outcome.State, time.Now()
	r.mu.Lock()
	seen := &r.seen[i]
	news := outcome.Heard && seen.note(state)
	if news {
		r.adopt()
	}
	record := r.set.Record()
	health, err := r.assess(i, record, outcome)
	sample := !state.Clock.IsZero() && (now.Sub(seen.sampled) >= clockPeriod || news)
	if sample {
		seen.sampled = now
	}
	for _, reply := range outcome.Replies {
		if reply.Code == script.OK { // a refusal leaves nothing to sweep
			seen.unswept++
		}
	}
	sweep := health == Voting && (seen.swept.IsZero() || float64(seen.unswept)*(1+32*now.Sub(seen.swept).Seconds()) > sweepEvery)
	if sweep {
		seen.swept, seen.unswept = now, 0
	}
	unsettled := outcome.Heard && (health == Out || needsRepair(state, r.nodes[i].Addr, record))
	misled := health == Out && (seen.hasVoted || state.Voter != "") && r.isWrongServer(i, record)
	r.change(i, health, err)
	r.mu.Unlock()
	if sample {
		r.clock.observe(i, state.Clock, sent, now)
	}
	if sweep {
		r.nodes[i].SubmitWithNext(r.sweep())
	}
	if misled {
		r.nodes[i].Reconnect()
	}
	if unsettled {
		r.set.repairer.start(news)
	}
}

func needsRepair(state script.State, addr string, record *Record) bool {
	if record == nil {
		return state.Voter == ""
	}
	place := record.placeOf(state.Voter)
	return place < 0 || state.Stamp != record.Stamp || record.Removing || !record.Places[place].admits(addr, nil)
}

// note reports whether the node is another incarnation, or has another record.
func (s *sighting) note(state script.State) (news bool) {
	old := s.state
	news = state.Voter != old.Voter || state.Stamp != old.Stamp
	if state.Report == nil && state.Voter == old.Voter {
		state.Report = old.Report
	} else if state.Report != nil && (old.Report == nil || state.Nonce != old.Nonce || state.Record != old.Record) {
		s.record, news = parseRecord(state.Record), true
	}
	s.state = state
	return news
}

// adopt takes up the best record that the nodes have shown. The caller holds mu.
func (r *roster) adopt() {
	current := r.set.Record()
	for _, seen := range r.seen {
		if other := seen.record; other == nil {
			continue
		} else if other.Stamp.Set() == current.stamp().Set() {
			if current.Stamp.Before(other.Stamp) {
				current = other
			}
		} else if (current == nil || seen.health != Failing) && r.pointsTo(other, current) {
			current = other
		}
	}
	r.set.record.Store(current)
	for i, seen := range r.seen { // those that answered before the record was known
		if seen.health == Unknown && current.placeOf(seen.state.Voter) >= 0 && seen.state.Report != nil && seen.state.Refusal == nil && r.twin(i) < 0 {
			r.change(i, Voting, nil)
		}
	}
}

// pointsTo reports whether the client's list is one of the record's set: a majority
// of it fits, or all of it has answered and none belongs elsewhere. A client that
// already has a set leaves it only for a majority that has the other record, or that
// fits it once no node that answers has the client's own.
func (r *roster) pointsTo(record, current *Record) bool {
	attached := current != nil && slices.ContainsFunc(r.seen, func(seen sighting) bool {
		return seen.health != Failing && seen.state.Stamp.Set() == current.Stamp.Set()
	})
	fits, blank := 0, 0
	for i, seen := range r.seen {
		switch {
		case seen.state.Stamp.Set() == record.Stamp.Set():
			fits++
		case attached || seen.state.Report == nil || seen.state.Stamp != "":
		case slices.ContainsFunc(record.Places, func(p Place) bool { return p.admits(r.nodes[i].Addr, nil) }):
			fits++
		default:
			blank++
		}
	}
	// Rule adopt-by-majority: one node of another set would lead the client there.
	return fits >= vote.Majority(len(r.seen)) || (current == nil && fits+blank == len(r.seen))
}

// assess returns a node's health after an outcome. The caller holds mu.
func (r *roster) assess(i int, record *Record, outcome *script.Outcome) (Health, error) {
	seen := &r.seen[i]
	switch {
	case outcome.Heard && (record.placeOf(seen.state.Voter) < 0 || r.twin(i) >= 0):
		if record == nil && (seen.state.Voter != "" || seen.state.NeedsNoWait()) { // it is about to vote
			return seen.health, nil
		}
		return Out, r.explain(i, record)
	case outcome.Refusal != nil:
		return Refusing, outcome.Refusal
	case !outcome.Heard || (seen.health == Refusing && !outcome.Wrote):
		return seen.health, nil
	}
	seen.hasVoted = true
	return Voting, nil
}

// twin returns another listed node that is the same server and should vote instead, or -1.
func (r *roster) twin(i int) int {
	mine := r.seen[i].state
	for j, other := range r.seen {
		if j == i || other.health == Failing || r.nodes[i].Tag != "" {
			continue
		}
		if mine.Voter != "" && mine.Voter == other.state.Voter && j < i {
			return j
		}
		if mine.Voter == "" && sameServer(mine.Report, other.state.Report) {
			return j
		}
	}
	return -1
}

func sameServer(a, b *script.Report) bool {
	// Rule one-vote-a-server: two of its databases would pass for a majority.
	return a != nil && b != nil && a.Why != script.Older && (a.Nonce == b.Nonce || (a.Server != "" && a.Server == b.Server))
}

// SameServer is the error of two addresses that lead to one server.
func SameServer(a, b string) error {
	return &script.ConfigError{Reason: fmt.Sprintf("%s and %s are the same server, which must vote only once; list each server once", a, b)}
}

func (r *roster) isWrongServer(i int, record *Record) bool {
	state := r.seen[i].state
	return state.Voter != "" || r.twin(i) >= 0 || (state.Report != nil && state.Why == script.Struck) ||
		(state.Stamp != "" && state.Stamp.Set() != record.stamp().Set())
}

// explain says why a node that answers does not vote. The caller holds mu.
func (r *roster) explain(i int, record *Record) error {
	seen, addr := r.seen[i], r.nodes[i].Addr
	state := seen.state
	var mistake error
	switch j := r.twin(i); {
	case j >= 0:
		mistake = SameServer(r.nodes[min(i, j)].Addr, r.nodes[max(i, j)].Addr)
	case seen.record != nil && record == nil:
		return fmt.Errorf("it belongs to a set of %s, which too little of this client's list is known to share", seen.record.members())
	case seen.record != nil && seen.record.Stamp.Set() != record.Stamp.Set():
		mistake = &script.ConfigError{Reason: "it belongs to another set, of " + seen.record.members()}
	case record.placeOf(state.Voter) >= 0:
		return errors.New("the set's members have just changed")
	case state.Report == nil || state.Voter != "":
		return &script.Quarantine{Why: script.Struck}
	case state.Why != script.Older && record != nil && !slices.ContainsFunc(record.Places, func(p Place) bool { return p.admits(addr, state.Report) }):
		mistake = &Stranger{addr}
	default:
		return &script.Quarantine{Why: state.Why, Waited: state.Waited}
	}
	if _, stranger := errors.AsType[*Stranger](mistake); seen.hasVoted && !stranger {
		return errors.New(mistake.Error()) // its address may lead back to the member
	}
	return mistake
}

// A Stranger is the error of a listed node that has no place in the set.
type Stranger struct{ addr string }

func (s *Stranger) Error() string {
	return "it is no member of the set; take it off the list, or run: redlock nodes add " + s.addr
}

func (*Stranger) Unwrap() error { return script.ErrConfig }

func (r *roster) whyNot(i int, record *Record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.explain(i, record)
}

// Failed notes that a node cannot be reached or used.
func (r *roster) Failed(i int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !errors.Is(err, script.ErrCluster) || r.set.cluster == nil {
		r.change(i, Failing, err)
		r.adopt() // it may have been the last with the client's record
	}
}

// change tells the observer of a new state of health. The caller holds mu, which keeps such calls in order.
func (r *roster) change(i int, health Health, err error) {
	if before := r.seen[i].health; health != before {
		r.seen[i].health = health
		r.set.observer.NodeChanged(r.nodes[i].Addr, before, err)
	}
}

func (r *roster) listeners() (count int) {
	for _, n := range r.nodes {
		if n.Listen() {
			count++
		}
	}
	return count
}

// Subscribed also has a look at a node that was subscribed to before. It may have restarted while the client was idle.
func (r *roster) Subscribed(i int, name string) {
	if name != "" {
		r.set.observer.Subscribed(name)
		return
	}
	listeners, need := r.listeners(), r.set.Need()
	r.mu.Lock()
	again, before := r.seen[i].subscribed, r.listening
	r.seen[i].subscribed, r.listening = true, listeners
	r.mu.Unlock()
	if listeners >= need && (before < need || (again && listeners == need)) {
		r.set.observer.Subscribed("")
	}
	if again {
		r.nodes[i].Submit(&node.Call{Op: &script.Op{Kind: script.Read}}, time.Now())
	}
}

func (r *roster) Message(m script.Message) { r.set.observer.Message(m) }

func (r *roster) sweep() *node.Call { return &node.Call{Op: &script.Op{Kind: script.Sweep}, To: r} }

// Receive goes on with a sweep that has found much to clear.
func (r *roster) Receive(i int, _ *script.Op, reply script.Reply) {
	if reply.Code == script.More {
		r.nodes[i].Submit(r.sweep(), time.Now())
	}
}
