package redlock

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// breakHolder ends the holds on the name that match holder, and with them any reservation.
func breakHolder(ctx context.Context, in inspector, name, holder string) error {
	survey := in.quorum.nodes.Survey(ctx, false)
	if !survey.Votes() {
		return withCause(survey.Err(), ctx.Err())
	}
	seen, err := in.look(ctx, in.start(name, 0), name)
	if err != nil {
		return err
	}
	var ids []string
	var broken []int64 // tokens
	found := false
	for _, h := range seen.holds {
		// Rule foreign-holds: their clients know no markers.
		if h.Kind == script.Foreign {
			return fmt.Errorf("redlock: %q is held by another Redlock client, whose hold cannot be broken safely; stop that client", name)
		}
		label, _ := h.About.Split()
		matches := h.String() == holder || label == holder
		if found = found || matches; (matches || h.Kind == script.Reservation) && !slices.Contains(ids, h.Owner) {
			ids, broken = append(ids, h.Owner), append(broken, h.Token)
		}
	}
	if len(seen.holds) == 0 {
		return fmt.Errorf("redlock: nobody holds %q", name)
	} else if !found {
		return fmt.Errorf("redlock: %q is held by %q, not %q", name, seen.holds[0], holder)
	}
	// Rule break-outlasts-hold: a renewal that has just succeeded could be followed by another.
	least := 2 * (survey.Longest() + in.cfg.NodeTimeout)
	if err := in.quorum.markEnded(ctx, name, ids, least); err != nil {
		return err
	}
	// Before the markers came, the holder may have reserved the name, or for longer.
	// Afterwards it cannot, so one more look is enough.
	if seen, err = in.look(ctx, in.start(name, 0), name); err != nil {
		return err
	}
	var reserved []string
	for _, h := range holdsOf(seen.count) {
		if h.Kind == script.Reservation && slices.Contains(broken, h.Token) && !slices.Contains(ids, h.Owner) {
			reserved = append(reserved, h.Owner)
		}
	}
	// Rule break-looks-again: a reservation that was made or lengthened meanwhile would outlive the Break.
	return in.quorum.markEnded(ctx, name, slices.Concat(ids, slices.Compact(reserved)), least)
}

// markEnded leaves a marker for each hold or reservation. It refuses the hold's renewal wherever
// that goes, and keeps rivals out until the hold expires. Deleting the hold instead would admit a
// second holder while the first is at work.
func (q *quorum) markEnded(ctx context.Context, name string, ids []string, least time.Duration) error {
	for _, id := range ids {
		res, err := q.findReservation(ctx, id, []string{name})
		if err == nil {
			err = confirmFinish(ctx, q.finish(name, id, script.AllTokens, max(q.markerMillis(res.latest), script.Millis(least))))
		}
		if err != nil {
			return withCause(err, ctx.Err())
		}
	}
	return nil
}
