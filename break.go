package redlock

import (
	"context"
	"fmt"
	"slices"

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
	found := false
	for _, h := range seen.holds {
		// Rule foreign-holds: their clients know no markers.
		if h.Kind == script.Foreign {
			return fmt.Errorf("redlock: %q is held by another Redlock client, whose hold cannot be broken safely; stop that client", name)
		}
		label, _ := h.About.Split()
		matches := h.String() == holder || label == holder
		if found = found || matches; (matches || h.Kind == script.Reservation) && !slices.Contains(ids, h.Owner) {
			ids = append(ids, h.Owner)
		}
	}
	if len(seen.holds) == 0 {
		return fmt.Errorf("redlock: nobody holds %q", name)
	} else if !found {
		return fmt.Errorf("redlock: %q is held by %q, not %q", name, seen.holds[0], holder)
	}
	// The markers refuse the hold's renewal wherever it goes, and keep rivals out until it
	// expires. Deleting it instead would admit a second holder while the first is at work.
	for _, id := range ids {
		res, err := in.quorum.findReservation(ctx, id, []string{name})
		if err == nil {
			// Rule break-outlasts-hold: a renewal that has just succeeded could be followed by another.
			lasts := 2 * (survey.Longest() + in.cfg.NodeTimeout)
			err = confirmFinish(ctx, in.quorum.finish(name, id, script.AllTokens, max(in.quorum.markerMillis(res.latest), script.Millis(lasts))))
		}
		if err != nil {
			return withCause(err, ctx.Err())
		}
	}
	return nil
}
