package redlock

import (
	"context"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// takeAll adds every name of a LockAll to the hold. It waits only for a name that
// sorts after all those it has, so no two calls can wait for each other. Between
// waits it tries as many names at once as recent luck suggests.
func takeAll(caller context.Context, r *request, h *hold) *failure {
	claims := make([]*claim, len(r.names))
	for i, name := range r.names {
		claims[i] = r.newClaim(name)
	}
	ctx, cancel := context.WithCancelCause(caller)
	defer cancel(nil)
	h.cancelOnLoss(cancel)
	for rest, window := claims, len(claims); len(rest) > 0; {
		some := rest[:min(window, len(rest))]
		g, failed := r.acquire(ctx, some...)
		if failed == nil {
			h.add(g, some...)
			if len(some) == len(claims) {
				return nil
			}
			rest, window = rest[len(some):], 2*window
			continue
		}
		h.add(g, some[:failed.granted]...)
		if failed.outcome == vote.Misconfigured || failed.outcome == vote.Open {
			return failed
		}
		r.last = failed // the reason to give, if the wait ends before another answer
		next := some[failed.granted]
		rest, window = rest[failed.granted+1:], failed.granted+1
		if failed := r.wait(ctx, h, &oneName{request: r, claim: next}, []string{next.name}); failed != nil {
			return failed
		}
	}
	// Rule one-token-for-all: the names were granted with different tokens, and the
	// highest of them was not accepted for the others.
	if !r.terms.shared {
		g, failed := r.quorum.propose(ctx, script.Raise, r.terms.ttl, 0, claims)
		r.rounds += g.rounds
		h.add(g)
		return failed
	}
	return nil
}
