package members

import (
	"context"
	"fmt"
	"iter"

	"github.com/redlock/redlock/internal/script"
)

// Names yields, a page at a time, the names under a prefix that are held or reserved on
// enough voters to include one of every majority. A name may come more than once.
func (s *Set) Names(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		v := s.Survey(ctx, false)
		if !v.Votes() {
			yield(nil, v.Err())
			return
		}
		missing, more := len(v.Record.Places)-v.Record.Need()+1, true
		op := script.Op{Target: script.NewTarget(s.cfg.Prefix, prefix)}
		for _, p := range v.voters {
			if s.scan(ctx, p.node, op, "", func(r script.Reply) bool {
				var names []string
				for _, h := range r.Holds {
					if h.Kind != script.Marker && h.Kind != script.Watch {
						names = append(names, h.Name)
					}
				}
				more = yield(names, nil)
				return more && r.Voter == p.Voter
			}) {
				missing--
			}
			if !more || missing == 0 {
				return
			}
		}
		yield(nil, fmt.Errorf("%w: too many nodes failed while the names were listed", ErrNoQuorum))
	}
}
