package members

import (
	"errors"
	"fmt"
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

	set     *Set
	replied uint32 // a bit for each node
}

// A Reply is one node's part of a round.
type Reply struct {
	script.Reply
	Node int
	Took time.Duration
}

func newCount(s *Set) Count {
	return Count{set: s, Tally: vote.Tally{Need: vote.Majority(len(s.nodes)), Pending: len(s.nodes)}}
}

func (c *Count) add(from int, reply script.Reply, sent time.Time) {
	c.replied |= 1 << from
	c.Pending--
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
	if reply.Code != script.Skipped && reply != (script.Reply{Code: script.OK}) {
		c.Replies = append(c.Replies, Reply{reply, from, time.Since(sent)})
	}
}

func (c Count) hasReplied(node int) bool { return c.replied&(1<<node) != 0 }

// Complete reports whether every node has replied or failed.
func (c Count) Complete() bool { return c.Pending == 0 }

// Err explains, node by node, a round that did not find a majority. It matches
// either [ErrNoQuorum] or [script.ErrConfig].
func (c Count) Err() error {
	reasons := make([]error, len(c.set.nodes))
	hint := ""
	for _, r := range c.Replies {
		reasons[r.Node] = r.Err
		switch r.Code {
		case script.Taken:
			reasons[r.Node] = errRival
		case script.Out:
			hint = fmt.Sprintf(" (a node that is new or may have lost data waits once for MaxTTL, %v, before it votes)", c.set.cfg.MaxTTL)
		}
	}
	all := &multierror.Error{ErrorFormat: oneLine}
	for i, err := range reasons {
		if !c.hasReplied(i) && !c.Misconfigured() {
			err = ErrPending
		}
		if err != nil {
			all = multierror.Append(all, fmt.Errorf("%s: %w", c.set.nodes[i].Addr, err))
		}
	}
	switch {
	case all.Len() == 0: // the replies came as the caller gave up
		return ErrNoQuorum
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
