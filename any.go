package redlock

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// anyName is the goal of a LockAny: a free name among some. Its waiters share one queue
// for the whole group of names. The nodes keep a list of the names that come free and
// point each waiter to one, so only the first waiter ever looks through them all.
type anyName struct {
	request  *request
	group    string // the id of its queue; made on first need
	next     string // the name to try next, if one is likely to be free
	pointed  bool   // a majority has said so
	pointers int    // the nodes that have woken it for a name since its last try
	queued   *claim // the last to be refused with a place in the queue
	won      *members.Round
	refusals []*failure // of the latest try
}

const (
	// sampleGrowth is how fast a newcomer's search widens. Most find a free name among
	// the first few, and do not pay for the rest.
	sampleGrowth = 8
	// lookPerName spaces the first waiter's looks, so that they load the nodes alike whatever the number of names.
	lookPerName = 2 * time.Millisecond
	// mostHints is how many a try follows, as each may be out of date.
	mostHints = 3
	// stragglers is how long after a majority the other nodes usually answer.
	stragglers = 5 * time.Millisecond
)

func (a *anyName) try(ctx context.Context, w script.Waiter) (won win, failed *failure) {
	r := a.request
	if w.ID != "" {
		if a.group == "" {
			a.group = script.Digest(append([]string{strconv.FormatBool(w.Shared)}, r.names...)...)
		}
		w.Group, w.Period = a.group, max(r.heartbeat, lookPerName*time.Duration(len(r.names)))
	}
	a.refusals, a.pointers = a.refusals[:0], 0
	name := cmp.Or(a.next, r.names[rand.N(len(r.names))])
	var told advice
	for hints := 0; name != "" && hints < mostHints; hints++ {
		at := w
		at.Pointed = a.pointed && a.queued != nil
		if won, failed = a.attempt(ctx, name, at); failed == nil || failed.outcome != vote.Taken {
			return won, failed
		}
		if r.behind { // many such callers would follow the same hints, and collide
			a.next, a.pointed = "", false
			return win{}, failed
		}
		told = adviceOf(failed.round.Count(), name)
		name = a.own(told.hint)
		a.pointed = name != ""
	}
	a.next = name
	failed.retry, failed.silent = min(failed.retry, max(told.look, time.Millisecond)), failed.silent || name != "" || failed.round.Count().Yes > 0
	switch {
	case w.Callers > 0 && told.look == 0:
		failed.retry = pace.Forever
		return a.search(ctx, r.names, w, w.Entry(), failed)
	case w.Callers > 0 || told.ahead:
		return win{}, failed
	}
	// A caller that will wait leaves the rest of the search to the head of the queue.
	for size := sampleGrowth; ; size *= sampleGrowth {
		won, failed = a.search(ctx, sample(r.names, size), w, script.Entry{}, failed)
		if failed == nil || failed.outcome != vote.Taken || size >= len(r.names) || r.terms.maxWait > 0 {
			return won, failed
		}
	}
}

func sample(names []string, size int) []string {
	if size >= len(names) {
		return names
	}
	some := make([]string, size)
	for i, start := 0, rand.N(len(names)); i < size; i++ {
		some[i] = names[(start+i*len(names)/size)%len(names)]
	}
	return some
}

// own returns the name if it is one of the group's, and otherwise "".
func (a *anyName) own(name string) string {
	if _, found := slices.BinarySearch(a.request.names, name); found {
		return name
	}
	return ""
}

func (a *anyName) attempt(ctx context.Context, name string, w script.Waiter) (win, *failure) {
	cl := a.request.newClaim(name)
	cl.waiter = w
	g, failed := a.request.acquire(ctx, cl)
	if failed == nil {
		cl.waiter = script.Waiter{}
		if a.won = g.first; w.Callers > 0 && !w.Pointed { // a minority may have queued it
			cl.waiter = w
			leaveQueue(a.request.quorum, cl, true)
		}
		return win{claim: cl, grant: g}, nil
	}
	if a.refusals = append(a.refusals, failed); w.Callers > 0 && !w.Pointed && failed != overloaded {
		a.queued = cl
	}
	return win{}, failed
}

// advice is what the nodes that refused one name say about its group.
type advice struct {
	hint  string        // the name that most of them point to, if a majority points to any
	look  time.Duration // until the waiter should look through all
	ahead bool          // earlier waiters come first
}

func adviceOf(count members.Count, tried string) advice {
	told := advice{look: pace.Forever}
	var hints []string
	for _, r := range count.Replies {
		if r.Code != script.Taken {
			continue
		}
		told.look, told.ahead = min(told.look, r.Look), told.ahead || r.Ahead > 0
		if r.Hint != "" && r.Hint != tried {
			hints = append(hints, r.Hint)
		}
	}
	if slices.Sort(hints); len(hints)+count.Yes >= count.Need && len(hints) > 0 {
		told.hint = hints[len(hints)/2]
	}
	return told
}

// search looks at the names, and tries a few of those that are free. If it wins none, it
// returns the earlier failure, with the soonest that any of the names may come free.
func (a *anyName) search(ctx context.Context, names []string, w script.Waiter, entry script.Entry, earlier *failure) (win, *failure) {
	free, failed := a.peek(ctx, names, entry, earlier)
	rand.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	for i := 0; i < len(free) && failed.outcome == vote.Taken && (i < mostHints || w.Callers == 0); i++ {
		won, refused := a.attempt(ctx, free[i], w)
		if refused == nil {
			won.spare = free[i+1:]
			return won, nil
		} else if failed.silent = true; refused.outcome != vote.Taken {
			return win{}, refused
		}
	}
	return win{}, failed
}

func (a *anyName) peek(ctx context.Context, names []string, entry script.Entry, earlier *failure) (free []string, _ *failure) {
	r := a.request
	if !r.enter(len(names)) {
		return nil, overloaded
	}
	defer r.gate.leave(len(names))
	rounds := make([]*members.Round, len(names))
	for i, name := range names {
		op := script.Op{Kind: script.Peek, Shared: r.terms.shared, Target: script.NewTarget(r.quorum.prefix, name), Entry: entry}
		rounds[i] = r.quorum.nodes.Start(op, nil, time.Now(), nil)
	}
	for i, round := range rounds {
		count, outcome := decide(ctx, round)
		if outcome == vote.Granted {
			free = append(free, names[i])
			continue
		}
		failed := newFailure(round, count, outcome, names[i])
		if outcome != vote.Taken {
			return nil, failed
		}
		if failed.retry < earlier.retry {
			earlier.retry, a.next, a.pointed = failed.retry, names[i], false
		}
		if r.terms.maxWait == 0 {
			a.refusals = append(a.refusals, failed)
		}
	}
	return free, earlier
}

// hear notes which name has come free.
func (a *anyName) hear(messages []script.Message) (_ win, patience time.Duration) {
	nodes, offered := a.request.quorum.nodes, ""
	for _, m := range messages {
		if name := a.own(m.Name); m.Kind == script.Offered {
			offered = name
		} else if name != "" {
			a.next, a.pointers = name, a.pointers+1
			patience = nodes.Patience()
		}
	}
	if offered != "" { // nobody else is about to try that one
		a.next, a.pointed = offered, false
		return win{}, 0
	}
	if a.pointers > 0 {
		// Rule pointed-by-majority: one node's lists may lag, and call a waiter out of turn.
		a.pointed = a.pointers >= nodes.Need()
		if a.pointed {
			patience = 0
		}
	}
	return win{}, patience
}

func (a *anyName) isTaken(ctx context.Context) bool {
	return !slices.ContainsFunc(a.refusals, func(f *failure) bool { return !f.isCertain(ctx, a.request.holds) })
}

// leaveQueues spares the nodes the call if each has granted a name, which ends the wait there.
func (a *anyName) leaveQueues() {
	queued, won := a.queued, a.won
	if a.queued = nil; queued == nil {
		return
	} else if won == nil {
		leaveQueue(a.request.quorum, queued, false)
		return
	}
	time.AfterFunc(stragglers, func() {
		if count := won.Count(); count.Yes < count.Places() {
			leaveQueue(a.request.quorum, queued, false)
		}
	})
}
