package redlock

import (
	"context"
	"slices"

	"github.com/redlock/redlock/internal/script"
)

// heldKey is the context key of a client's innermost lock.
type heldKey struct{ client *holds }

// nest deals with a request whose context comes from a holder of its names. It
// returns a further handle, or an error instead of waiting for itself. A LockAny
// that is not reentrant goes on with the names that are left.
func nest(ctx context.Context, r *request) (*Lock, error) {
	key := heldKey{r.holds}
	for outer, _ := ctx.Value(key).(*Lock); outer != nil; outer, _ = outer.caller.Value(key).(*Lock) {
		h := outer.hold
		i := slices.IndexFunc(r.names, h.covers)
		if i < 0 || h.countHandles() == 0 {
			continue
		}
		name := r.names[i]
		rest := slices.DeleteFunc(slices.Clone(r.names), h.covers)
		joins := r.terms.reentrant && (r.terms.shared || !h.terms.shared)
		switch {
		case joins && (!r.all || len(rest) == 0):
			return h.addHandle(ctx, name)
		case !r.all && len(rest) > 0:
			r.names = rest
		case !r.terms.reentrant:
			return nil, script.ConfigErrorf("the caller already holds %q and would wait for itself; use Reentrant", name)
		case !joins:
			return nil, script.ConfigErrorf("the caller holds %q as a reader and would wait for itself; take it exclusively from the start", name)
		default:
			return nil, script.ConfigErrorf("the caller holds %q, but not together with %q, and could deadlock; take both in one LockAll", name, rest[0])
		}
	}
	return nil, nil
}
