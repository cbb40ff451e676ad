package redlock

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// breakHolder ends the holds on the name that match holder.
func breakHolder(ctx context.Context, in inspector, name, holder string) error {
	status, holders, err := in.inspect(ctx, name)
	if err != nil {
		return err
	}
	found := false
	for _, h := range holders {
		// Rule foreign-holds: their clients know no tombstone.
		if h.Foreign {
			return fmt.Errorf("redlock: %q is held by another Redlock client, whose hold cannot be broken safely; stop that client", name)
		}
		if h.String() == holder || h.Label == holder {
			if err := breakHold(ctx, in, name, h); err != nil {
				return err
			}
			found = true
		}
	}
	switch {
	case found:
		return nil
	case len(holders) == 0:
		return fmt.Errorf("redlock: nobody holds %q", name)
	}
	return fmt.Errorf("redlock: %q is held by %q, not %q", name, status.Holders[0], holder)
}

// breakHold gets a majority to refuse the hold's renewal. Deleting the key instead
// would admit a second holder while the first is still at work.
func breakHold(ctx context.Context, in inspector, name string, h sighting) error {
	op := script.Op{Kind: script.Break, Shared: h.Shared, Target: script.NewTarget(in.cfg.Prefix, name), Owner: h.Owner}
	op.Millis = max(script.Millis(min(slices.Max(h.lefts), in.cfg.MaxTTL)), 1)
	broken := func(c members.Count) bool { return vote.Broken(c.Tally) == vote.Yes }
	count := in.nodes.Start(op, nil, time.Now(), nil).Wait(ctx, broken)
	answered := vote.Answered(count.Tally) == vote.Yes
	if answered && count.Yes == 0 { // it has let go by itself
		return nil
	}
	if answered && !broken(count) {
		// Rule break-everywhere: it lacks a majority for now, but could renew itself onto the free nodes.
		op.Kind = script.BreakEverywhere
		count = in.nodes.Start(op, nil, time.Now(), nil).Wait(ctx, broken)
	}
	if broken(count) || (vote.Answered(count.Tally) == vote.Yes && count.Yes == 0) {
		return nil
	}
	return withCause(count.Err(), ctx.Err())
}
