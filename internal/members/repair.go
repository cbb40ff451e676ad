package members

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

// closeLimit is how long Close waits for a repair. Without that wait, clients that
// live for a moment would never bring a node back.
const closeLimit = 10 * time.Second

// A repairer founds the set and brings nodes back. Any reply that shows a need
// starts it, on one goroutine at a time.
type repairer struct {
	set     *Set
	ctx     context.Context // ends when Close will wait no longer
	cancel  context.CancelFunc
	spelled atomic.Bool // this client has put its addresses into the record

	mu        sync.Mutex    // guards the rest
	running   chan struct{} // closed when the current run ends; nil if there is none
	again     bool          // there was news during it
	notBefore time.Time     // paces runs that cannot succeed yet
	stopped   bool
}

func newRepairer(s *Set) *repairer {
	r := &repairer{set: s}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// start begins a run, unless one is under way, or the last found nothing to do yet
// and there is no news.
func (r *repairer) start(news bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running != nil {
		r.again = r.again || news
	} else if !r.stopped && (news || !time.Now().Before(r.notBefore)) {
		r.running = make(chan struct{})
		go r.run()
	}
}

func (r *repairer) run() {
	const mostSteps = 8 // so that a run ends even if others undo its work
	for step := 0; ; step++ {
		changed, pause := r.step(r.set.Survey(r.ctx, false))
		r.mu.Lock()
		if (changed || r.again) && step < mostSteps && r.ctx.Err() == nil {
			r.again = false
			r.mu.Unlock()
			continue
		}
		close(r.running)
		r.running, r.again, r.notBefore = nil, false, time.Now().Add(min(pause, time.Second))
		r.mu.Unlock()
		return
	}
}

// step does the next thing that a survey calls for. It reports whether that has
// changed anything, and otherwise when to look again.
func (r *repairer) step(v *Survey) (changed bool, pause time.Duration) {
	s, ctx := r.set, r.ctx
	soon := 5*time.Millisecond + rand.N(min(s.cfg.Timeout, s.cfg.MaxTTL)/8)
	if s.passOn(ctx, v) || s.eraseLeftovers(ctx, v) {
		return true, soon
	}
	if !v.Votes() {
		s.noteStall(ctx, v)
		wait, possible := v.Wait()
		if !possible || wait > 0 {
			return false, cmp.Or(wait, soon)
		}
		return s.found(ctx, v) == nil, soon
	}
	pause = pace.Forever
	var due []*peer
	for _, p := range v.lost {
		if wait := v.dueIn(p); wait > 0 {
			pause = min(pause, wait)
		} else if p.Claim != "" {
			pause = soon
		} else {
			due = append(due, p)
		}
	}
	if len(due) == 0 && !v.isUntidy(!r.spelled.Load()) {
		return false, min(pause, 4*soon)
	}
	err := s.write(ctx, v, v.voters, func(w *writer) error {
		if len(due) > 0 {
			return w.recover(due)
		}
		err := w.tidy()
		r.spelled.CompareAndSwap(false, err == nil)
		return err
	})
	return err == nil, soon
}

// await waits for the current run, if there is one.
func (r *repairer) await(ctx context.Context) {
	r.mu.Lock()
	running := r.running
	r.mu.Unlock()
	if running != nil {
		pace.Sleep(ctx, pace.Forever, running, nil)
	}
}

func (r *repairer) finish() {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	defer r.cancel()
	defer time.AfterFunc(closeLimit, r.cancel).Stop()
	r.await(context.Background())
}

// passOn gives the record to the nodes that have an older one, or a claim to it.
// That also finishes an enrolment that was cut short.
func (s *Set) passOn(ctx context.Context, v *Survey) bool {
	if v.Record == nil {
		return false
	}
	lagging := slices.DeleteFunc(slices.Clone(v.all), func(p *peer) bool {
		return !p.Stamp.Before(v.Record.Stamp) && parseRecord(p.Claim).stamp().Set() != v.Record.Stamp.Set()
	})
	return len(s.store(ctx, v.Record, lagging)) > 0
}

// store returns the nodes that have taken the record.
func (s *Set) store(ctx context.Context, record *Record, peers []*peer) []*peer {
	return s.askEach(ctx, peers, script.Op{Kind: script.Store, Stamp: record.Stamp}, script.Step{Record: record.text()})
}

// askEach sends a step to each of the incarnations, and returns those that took it.
func (s *Set) askEach(ctx context.Context, peers []*peer, op script.Op, step script.Step) []*peer {
	return those(peers, func(p *peer) bool { return s.askPeer(ctx, p, op, step).Code == script.OK })
}

func (s *Set) askPeer(ctx context.Context, p *peer, op script.Op, step script.Step) script.Reply {
	step.Nonce, op.Step = p.Nonce, &step
	return s.ask(ctx, p.node, op)
}

// those calls f for all peers at once, and returns those for which it succeeds.
func those(peers []*peer, f func(*peer) bool) []*peer {
	kept := make([]*peer, len(peers))
	var wg sync.WaitGroup
	for i, p := range peers {
		wg.Go(func() {
			if f(p) {
				kept[i] = p
			}
		})
	}
	wg.Wait()
	return slices.DeleteFunc(kept, func(p *peer) bool { return p == nil })
}

// Discover learns the record, if the client has none yet. An error means that no lock
// can be taken for now.
func (s *Set) Discover(ctx context.Context) error {
	if s.Record() != nil {
		return nil
	}
	v := s.Survey(ctx, false)
	if wait, possible := v.Wait(); v.Record == nil && possible && wait == 0 {
		s.AwaitRepair(ctx, nil)
	}
	if s.Record() != nil {
		return nil
	}
	return v.Err()
}

// AwaitRepair waits for the repair under way, if any, and reports whether the
// client has a newer record by then than the one given.
func (s *Set) AwaitRepair(ctx context.Context, since *Record) bool {
	s.repairer.await(ctx)
	return s.Record() != since
}

// AwaitVoters returns nil once a lock could be taken. It gives up if the nodes are
// unusable, ctx ends or stop is closed, and unless persistent, if too few answer for
// waiting to help. It returns last if no survey gets far enough to say more.
func (s *Set) AwaitVoters(ctx context.Context, stop <-chan struct{}, last error, persistent bool) error {
	for pause := (pace.Backoff{}); ; {
		began := time.Now()
		v := s.Survey(ctx, false)
		err := v.Err()
		if err != nil && last != nil && ctx.Err() != nil {
			return last
		}
		if err == nil && v.isUntidy(true) && !v.isUntidy(false) { // or it could not recover a node that failed at once
			s.repairer.start(true)
			s.repairer.await(ctx)
		}
		wait, possible := v.Wait()
		if last = err; err == nil || errors.Is(err, script.ErrConfig) || (!persistent && (!possible || v.Votes())) {
			return err
		}
		// Nodes that are slow to answer may be overloaded by clients that ask again.
		rest := max(pause.Next(s.cfg.Lapse/6), rand.N(2*time.Since(began)+1))
		if !s.AwaitRepair(ctx, v.Record) && !pace.Sleep(ctx, min(rest, cmp.Or(wait, pace.Forever)), nil, stop) {
			return last
		}
	}
}
