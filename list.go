package redlock

import (
	"context"
	"hash/maphash"
	"iter"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/pace"
)

// List yields the status of each name under a prefix that is held or reserved, in no
// order. It reads the nodes a page at a time, and keeps only a few bytes for each name. A
// name that is held throughout comes exactly once. An error ends the sequence.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		if pace.IsClosed(c.closed) {
			yield(Status{}, ErrClosed)
			return
		} else if len(prefix) > maxNameSize {
			yield(Status{}, badSetting("Name", "prefix has %d bytes; use at most %d", len(prefix), maxNameSize))
			return
		}
		in, seed, listed := c.inspector(), maphash.MakeSeed(), map[uint64]struct{}{}
		for names, err := range c.quorum.nodes.Names(ctx, prefix) {
			if err != nil {
				yield(Status{}, withCause(err, ctx.Err()))
				return
			}
			var fresh []string
			var rounds []*members.Round
			for _, name := range names {
				hash := maphash.String(seed, name)
				if _, done := listed[hash]; !done {
					listed[hash] = struct{}{}
					fresh, rounds = append(fresh, name), append(rounds, in.start(name, 0))
				}
			}
			for i, round := range rounds {
				seen, err := in.look(ctx, round, fresh[i])
				if (err != nil || len(seen.holds) > 0) && (!yield(seen.status, err) || err != nil) {
					return
				}
			}
		}
	}
}
