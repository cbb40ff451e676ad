package members

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// admission brings nodes back from quarantine. Any client may do it, and any
// reply that shows a finished quarantine starts it, on one goroutine at a time.
type admission struct {
	set      *Set
	ctx      context.Context // ends when Close will wait no longer
	cancel   context.CancelFunc
	finished atomic.Int64 // runs that admitted a node

	mu        sync.Mutex    // guards the rest
	running   chan struct{} // closed when the current run ends; nil if there is none
	notBefore time.Time     // paces runs that cannot succeed yet
	stopped   bool
}

func newAdmission(s *Set) *admission {
	a := &admission{set: s}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	return a
}

func (a *admission) isDue(state script.State) bool {
	return !state.Voting && state.Waited >= Quarantine(a.set.cfg.MaxTTL)
}

// consider starts a run if the node's quarantine is over.
func (a *admission) consider(state script.State) {
	if !a.isDue(state) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.running != nil || a.stopped || time.Now().Before(a.notBefore) {
		return
	}
	done := make(chan struct{})
	a.running = done
	go func() {
		defer close(done)
		admitted := a.run()
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.running = nil; admitted {
			a.finished.Add(1)
		} else {
			a.notBefore = time.Now().Add(min(a.set.cfg.Timeout, a.set.cfg.MaxTTL) / 4)
		}
	}()
}

// awaitAfter waits for the current run, if any, and reports whether a node has
// been admitted since finished had the given value.
func (a *admission) awaitAfter(ctx context.Context, finished int64) bool {
	a.mu.Lock()
	running := a.running
	a.mu.Unlock()
	if running != nil {
		select {
		case <-running:
		case <-ctx.Done():
			return false
		}
	}
	return a.finished.Load() > finished
}

// finish gives the current run time to end. Otherwise clients that live for a
// moment would never bring a node back.
func (a *admission) finish() {
	a.mu.Lock()
	a.stopped = true
	a.mu.Unlock()
	defer a.cancel()
	defer time.AfterFunc(3*a.set.cfg.Timeout, a.cancel).Stop()
	a.awaitAfter(context.Background(), 0)
}

// run admits the nodes whose quarantine is over, and reports whether there were any.
func (a *admission) run() bool {
	s := a.set
	for retries := 2; ; retries-- {
		// The order matters. A token can be in the making until a node's
		// quarantine ends, so the others must be read after it has said so.
		candidates := s.health.states()
		survey := s.Survey(script.Read, "")
		survey.Wait(a.ctx, func(n Count) bool { return n.majorityVotes() || n.majorityLost() })
		n := survey.WaitUntilOverdue(a.ctx, Count.majorityVotes)
		if a.ctx.Err() != nil {
			return false
		}
		// Nodes that went out together come back together. If only some did
		// while another is down, the rest would have too few to read from.
		if wait, ok := a.nearlyDue(n, candidates); ok && retries > 0 && !n.majorityVotes() {
			select {
			case <-time.After(wait):
			case <-a.ctx.Done():
			}
			s.Survey(script.Read, "").WaitUntilOverdue(a.ctx, Count.Complete)
			continue
		}
		// Rule survey-after-quarantine: see above.
		return a.admit(n, candidates)
	}
}

// nearlyDue returns how long to wait for nodes that are about to be candidates too.
func (a *admission) nearlyDue(n Count, candidates []script.State) (wait time.Duration, found bool) {
	for _, answer := range n.Replies {
		if answer.Code != script.Out || a.isDue(candidates[answer.Node]) {
			continue
		}
		if left := Quarantine(a.set.cfg.MaxTTL) - answer.State.Waited; left < min(a.set.cfg.Timeout, a.set.cfg.MaxTTL/2) {
			wait, found = max(wait, left+time.Millisecond), true
		}
	}
	return wait, found
}

func (a *admission) admit(n Count, candidates []script.State) (admitted bool) {
	var replies []<-chan script.Reply
	for i, state := range candidates {
		if !a.isDue(state) {
			continue
		}
		if op, ok := reseed(n, state, a.set.cfg.MaxTTL); ok {
			op.Target = script.NewTarget(a.set.cfg.Prefix, "")
			replies = append(replies, a.set.Ask(i, op))
		}
	}
	for _, next := range replies {
		select {
		case reply := <-next:
			admitted = admitted || reply.Code == script.OK
		case <-a.ctx.Done():
		}
	}
	return admitted
}

// reseed decides what to tell a node in quarantine, given a survey that was taken
// after it reported the state.
//
// Its floor must be above every token that it may have forgotten. A voting
// majority includes a node that knows each of them. Without one, only the clocks
// can vouch for the floor, which is a weaker promise: so they are used only if
// no voting majority exists, or none was found for a whole further quarantine.
func reseed(n Count, state script.State, maxTTL time.Duration) (op script.Op, ok bool) {
	var top, clock int64
	for _, a := range n.Replies {
		if a.Detail != nil {
			clock = max(clock, micros(a.State.Clock))
			// Rule reseed: the node would accept a token that it has forgotten.
			top = max(top, a.Token)
			// Rule largest-max-ttl: another client's locks may last longer than ours.
			maxTTL = max(maxTTL, a.MaxTTL)
		}
	}
	wait := Quarantine(maxTTL)
	op = script.Op{Kind: script.Admit, Owner: state.Nonce, Millis: script.Millis(wait), Token: script.NewToken(top)}
	switch {
	case state.Waited < wait: // some client holds locks for longer than this one does
		return op, false
	case n.majorityVotes():
	// Rule silence-is-no-loss: a node that is cut off may be voting for others.
	case !n.majorityLost() && state.Stalled < wait:
		op.Kind = script.Stall
	case n.majorityAnswered():
		op.Token = script.NewToken(max(top, clock))
	default:
		op.Kind = script.Stall
	}
	return op, true
}

// out returns how many nodes answered a survey from quarantine.
func (c Count) out() (out int) {
	for _, r := range c.Replies {
		if r.Code == script.Out {
			out++
		}
	}
	return out
}

func (c Count) majorityVotes() bool    { return vote.Answered(c.Tally) == vote.Yes }
func (c Count) majorityAnswered() bool { return c.Yes+c.out() >= c.Need }

// majorityLost reports whether the nodes' own answers rule out a voting majority.
// Silence does not: a node that is cut off may be voting for others.
func (c Count) majorityLost() bool {
	return c.majorityAnswered() && c.out() > len(c.set.nodes)-c.Need
}

// Admissions returns how often this client has admitted nodes.
func (s *Set) Admissions() int64 { return s.admission.finished.Load() }

// AwaitAdmission waits for the admission under way, if any, and reports whether a
// node has been admitted since Admissions had the given value.
func (s *Set) AwaitAdmission(ctx context.Context, since int64) bool {
	return s.admission.awaitAfter(ctx, since)
}

// AwaitVoters returns nil once a majority votes. It gives up if the nodes are
// unusable, ctx ends or stop is closed, and if giveUp says so of a survey. It returns
// last if no survey gets far enough to say more.
func (s *Set) AwaitVoters(ctx context.Context, stop <-chan struct{}, last error, giveUp func(*Round) bool) error {
	for pause := (pace.Backoff{}); ; {
		admissions := s.Admissions()
		r := s.Survey(script.Read, "")
		n := r.Wait(ctx, func(n Count) bool { return vote.Acquired(n.Tally) != vote.Open })
		if err := s.Duplicate(); err != nil || n.majorityVotes() {
			return err
		}
		outcome := vote.Acquired(n.Tally)
		if outcome == vote.Open && last != nil {
			return last
		}
		final := outcome != vote.NoQuorum || (giveUp != nil && giveUp(r))
		if last = r.Wait(ctx, func(Count) bool { return true }).Err(); final {
			return last
		}
		if !s.AwaitAdmission(ctx, admissions) && !pace.Sleep(ctx, pause.Next(s.cfg.Lapse/6), nil, stop) {
			return last
		}
	}
}

// Connect is AwaitVoters for a new client, which gives up if no majority even answers.
func (s *Set) Connect(ctx context.Context) error {
	return s.AwaitVoters(ctx, nil, nil, func(r *Round) bool { return !r.Wait(ctx, Count.majorityAnswered).majorityAnswered() })
}
