package redlock

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// A failure is why an attempt failed, and what that means for the next.
type failure struct {
	outcome vote.Attempt
	err     error
	round   *members.Round // that gave the outcome, if one did
	granted int            // how many claims before the failed one were granted
	retry   time.Duration  // when the first obstacle lapses by itself
	ahead   int            // waiters
	silent  bool           // no wake-up will announce its end

	unreleased bool // the claim awaits a hand-off
}

func (f *failure) Error() string { return f.err.Error() }

var (
	tooSlow      = &failure{outcome: vote.NoQuorum, err: fmt.Errorf("%w: the nodes answered too slowly for this TTL; use a longer one", ErrNoQuorum)}
	unanswered   = &failure{outcome: vote.NoQuorum, err: fmt.Errorf("%w: %w", ErrNoQuorum, members.ErrPending)}
	tokensUsedUp = failureOf(script.ConfigErrorf("the nodes' marks have reached the largest token; use another prefix"))
)

// failureOf returns the failure for an error of the nodes as a whole.
func failureOf(err error) *failure {
	if errors.Is(err, ErrConfig) || errors.Is(err, ErrLost) {
		return &failure{outcome: vote.Misconfigured, err: err}
	}
	return &failure{outcome: vote.NoQuorum, err: err}
}

// newFailure explains a round that did not grant the name.
func newFailure(round *members.Round, count members.Count, outcome vote.Attempt, name string) *failure {
	if outcome != vote.Taken {
		return &failure{outcome: outcome, err: count.Err(), round: round}
	}
	by, _ := rival(count)
	f := &failure{outcome: outcome, err: &takenError{name, by}, round: round, retry: pace.Forever, silent: vote.Split(count.Tally)}
	for _, r := range count.Replies {
		if r.Code == script.Taken {
			f.retry = min(f.retry, min(r.Left, time.Hour)+time.Millisecond)
			f.silent = f.silent || (by.Kind == script.Foreign && r.Ahead == 0)
			f.ahead = max(f.ahead, r.Ahead)
		}
	}
	return f
}

// rival returns the holder that most nodes named, with all readers as one. It is
// certain if it and earlier waiters have a majority; otherwise the vote may just
// be split between attempts.
func rival(count members.Count) (by script.Hold, certain bool) {
	refusals := func(h script.Hold, orAhead bool) (total int) {
		for _, r := range count.Replies {
			if r.Code != script.Taken {
				continue
			}
			if (orAhead && r.Ahead > 0) || (len(r.Holds) > 0 && (r.Holds[0].Owner == h.Owner || (r.Holds[0].Kind.Shared() && h.Kind.Shared()))) {
				total++
			}
		}
		return total
	}
	most := 0
	for _, r := range count.Replies {
		if r.Code != script.Taken || len(r.Holds) == 0 {
			continue
		}
		if votes := refusals(r.Holds[0], false); votes > most {
			by, most = r.Holds[0], votes
		}
	}
	return by, refusals(by, true) >= count.Need
}

// isCertain reports whether the name is really taken. To tell, it waits for the replies
// that are not yet overdue. It is not if the rival is an attempt of this very client.
func (f *failure) isCertain(ctx context.Context, hs *holds) bool {
	certain := func(count members.Count) bool {
		_, certain := rival(count)
		return certain
	}
	if f.outcome != vote.Taken {
		return false
	}
	by, isCertain := rival(f.round.Review(ctx, certain))
	// Rule own-leftover: a call that was just cancelled would make the name look taken.
	if by.Kind.Held() && hs.isUnheld(by.Owner) {
		return false
	}
	return isCertain
}

// unconfirmed is the error of a round for a hold that exists, which only needs a quorum.
func unconfirmed(count members.Count) error {
	err := count.Err()
	if errors.Is(err, ErrNoQuorum) {
		return err
	}
	return fmt.Errorf("%w: %s", ErrNoQuorum, strings.TrimPrefix(err.Error(), "redlock: "))
}

func (f *failure) holder() string {
	if err, ok := errors.AsType[*takenError](f.err); ok {
		return err.holder()
	}
	return ""
}
