package members

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

var (
	// ErrNoQuorum means that no majority voted, for reasons that may pass.
	ErrNoQuorum = errors.New("redlock: no quorum")
	// ErrPending is the error of a node that has neither replied nor failed.
	ErrPending = errors.New("no answer yet")

	errRival = errors.New("another owner has the key")
)

// A Count is a round as it stood at one moment.
type Count struct {
	vote.Tally
	Replies []Reply // all but the plain OKs

	roster  *roster
	record  *Record // that it counts by
	replied uint32  // a bit for each node
	voted   uint32  // and for each place
}

// A Reply is one node's part of a round. Its Err is nil only if it is a vote.
type Reply struct {
	script.Reply
	Node int
	Took time.Duration
}

func (r Reply) answered() bool { return r.Detail != nil && r.State.Report != nil }

func newCount(r *roster, record *Record) Count {
	return Count{roster: r, record: record, Need: r.need(record), Pending: len(r.nodes)}
}

// need returns a majority of the record, or before there is one, of the list.
func (r *roster) need(record *Record) int {
	// Rule count-by-record: clients with different lists would both find a majority.
	if record != nil {
		return record.Need()
	}
	return vote.Majority(len(r.nodes))
}

// admit reports whether a vote of the incarnation counts, which it does once.
func (c *Count) admit(voter string) bool {
	place := c.record.placeOf(voter)
	// Rule named-incarnation: one that was struck lacks what was granted since.
	if place < 0 {
		return false
	}
	// Rule once-a-place: one server at two addresses would vote twice.
	if c.voted&(1<<place) != 0 {
		return false
	}
	c.voted |= 1 << place
	return true
}

func (c *Count) add(from int, reply script.Reply, sent time.Time) {
	c.replied |= 1 << from
	c.Pending--
	if reply.Code != script.Failed && (reply.Code == script.Refused || !c.admit(reply.Voter)) {
		reply.Code, reply.Err = script.Refused, c.roster.whyNot(from, c.record)
	}
	switch {
	case reply.Code == script.OK:
		c.Yes++
	case reply.Code == script.Behind:
		c.Behind++
	case reply.Code == script.Broken:
		c.Broken++
	case reply.Err == nil:
		c.No++
	case errors.Is(reply.Err, script.ErrConfig):
		c.Unusable++
	default:
		c.Absent++
	}
	if reply.Detail != nil || (reply.Code != script.OK && reply.Code != script.Skipped) {
		c.Replies = append(c.Replies, Reply{reply, from, time.Since(sent)})
	}
}

// Places returns how many votes the set has.
func (c Count) Places() int {
	if c.record == nil {
		return len(c.roster.nodes)
	}
	return len(c.record.Places)
}

// Outdated reports whether the client has a newer record by now.
func (c Count) Outdated() bool { return c.roster.set.Record() != c.record }

func (c Count) hasReplied(node int) bool { return c.replied&(1<<node) != 0 }

// metCluster reports whether a listed node has turned out to be a cluster's server.
func (c Count) metCluster() bool {
	return slices.ContainsFunc(c.Replies, func(r Reply) bool { return errors.Is(r.Err, script.ErrCluster) })
}

// Complete reports whether every node has replied or failed.
func (c Count) Complete() bool { return c.Pending == 0 }

// Err explains, node by node, a round that did not find a majority. It matches
// either [ErrNoQuorum] or [script.ErrConfig].
func (c Count) Err() error {
	reasons := make([]error, len(c.roster.nodes))
	hint := ""
	for _, r := range c.Replies {
		reasons[r.Node] = r.Err
		if r.Code == script.Taken {
			reasons[r.Node] = errRival
		} else if q, ok := errors.AsType[*script.Quarantine](r.Err); ok && q.Why != script.Older {
			hint = fmt.Sprintf(" (if most nodes are new or may have lost data, the set waits once for MaxTTL, %v)", c.roster.set.cfg.MaxTTL)
		}
	}
	all := &multierror.Error{ErrorFormat: oneLine}
	for i, err := range reasons {
		if !c.hasReplied(i) && !c.Misconfigured() {
			err = ErrPending
		}
		if err != nil {
			all = multierror.Append(all, fmt.Errorf("%s: %w", c.roster.nodes[i].Addr, err))
		}
	}
	switch {
	case c.record != nil && len(c.roster.nodes) < c.Need:
		return script.ConfigErrorf("a lock needs %d of the set's nodes, and this client lists %d; the set has %s", c.Need, len(c.roster.nodes), c.record.members())
	case all.Len() == 0: // the replies came as the caller gave up
		return ErrNoQuorum
	case c.Misconfigured() && c.record != nil:
		return fmt.Errorf("redlock: too many nodes are unusable: %w; the set has %s", all, c.record.members())
	case c.Misconfigured():
		return fmt.Errorf("redlock: too many nodes are unusable: %w", all)
	}
	// A mistake on a minority is only those nodes' error, so it is not wrapped.
	return fmt.Errorf("%w%s: %s", ErrNoQuorum, hint, all.Error())
}

func oneLine(errs []error) string {
	texts := make([]string, len(errs))
	for i, err := range errs {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}

// A HandOff counts the votes that nodes publish in answer to one attempt.
type HandOff struct {
	count  Count
	tokens []int64 // of the votes so far; a node that got two releases out of order offers another
}

// HandOff starts a count by the record of this round.
func (c Count) HandOff() HandOff { return HandOff{count: newCount(c.roster, c.record)} }

// Add counts a vote, and reports whether a majority has now accepted its token.
func (h *HandOff) Add(m script.Message) (granted bool) {
	// Rule hand-off-by-record: a round of the old record could be completed after a copy.
	known := m.Stamp == h.count.record.Stamp || m.Stamp.Before(h.count.record.Stamp)
	if !known || !h.count.admit(m.Voter) {
		return false
	}
	h.tokens = append(h.tokens, m.Token)
	votes := 0
	for _, token := range h.tokens {
		// Rule hand-off-one-token: no token would have a majority.
		if token == m.Token {
			votes++
		}
	}
	return votes >= h.count.Need
}
