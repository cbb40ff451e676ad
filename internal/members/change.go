package members

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// An InUseError is the refusal of an Init.
type InUseError struct{ Hold script.Hold }

func (e *InUseError) Error() string { return fmt.Sprintf("%q is held by %q", e.Hold.Name, e.Hold) }

// persist calls f with a new survey for as long as it is only interrupted.
func (s *Set) persist(ctx context.Context, f func(*Survey) error) error {
	for pause, end := (pace.Backoff{}), time.Now().Add(time.Minute); ; {
		s.repairer.await(ctx)
		err := f(s.Survey(ctx, true))
		if !errors.Is(err, errInterrupted) || time.Now().After(end) || !pace.Sleep(ctx, pause.Next(s.cfg.Timeout/4), nil, s.repairer.ctx.Done()) {
			return err
		}
	}
}

// Init founds the set without waiting, unless a node has a live hold.
func (s *Set) Init(ctx context.Context) error {
	checked := false
	return s.persist(ctx, func(v *Survey) (err error) {
		if slices.ContainsFunc(v.all, func(p *peer) bool { return p.Why == script.Older }) && !v.Votes() {
			return v.Err()
		}
		// Rule init-sees-holds: it would let a second holder in. Every try that may found the set
		// looks, as an earlier one may not have read every node. Once it votes, new holds are in order.
		if !checked || !v.Votes() {
			err = s.checkUnused(ctx, v)
		}
		switch checked = true; {
		case err != nil:
		case v.Votes() && slices.ContainsFunc(v.lost, func(p *peer) bool { return v.dueIn(p) == 0 }):
			s.repairer.start(true)
			err = errInterrupted
		case v.Votes():
		case v.isFirstUse():
			err = cmp.Or(s.foundAnew(ctx, v), errInterrupted)
		case v.Record == nil:
			err = v.Err()
		default:
			// The caller vouches for nodes at new addresses too.
			err = cmp.Or(s.foundAgain(ctx, v, slices.DeleteFunc(slices.Clone(v.lost), v.hasSuccessor), func(*peer) time.Duration { return 0 }), errInterrupted)
		}
		return err
	})
}

func (s *Set) checkUnused(ctx context.Context, v *Survey) (err error) {
	for _, p := range v.all {
		complete := s.scan(ctx, p.node, script.Op{}, "", func(r script.Reply) bool {
			if i := slices.IndexFunc(r.Holds, func(h script.Hold) bool { return h.Kind.Held() }); i >= 0 {
				err = &InUseError{r.Holds[i]}
			}
			return err == nil
		})
		if !complete {
			return cmp.Or(err, errInterrupted)
		}
	}
	return nil
}

// Add gives a listed node a place, and returns once it votes.
func (s *Set) Add(ctx context.Context, addr string) error {
	return s.persist(ctx, func(v *Survey) error {
		index := slices.Index(s.Addrs(), addr)
		p := v.peer(index)
		switch {
		case index < 0:
			return script.ConfigErrorf("%s is not in this client's list of nodes; add it to every client's list first", addr)
		case !v.Votes():
			return v.Err()
		case slices.Contains(v.voters, p):
			return nil
		case slices.Contains(v.lost, p): // it has a place, and is being recovered
			s.repairer.start(true)
			return errInterrupted
		case p == nil || p.Voter != "" || p.Why == script.Older || v.isForeign(p) || v.hasTwin(p):
			return fmt.Errorf("redlock: %s cannot be added: %w", addr, v.errOf(index))
		case len(v.Record.Places) == MaxNodes:
			return script.ConfigErrorf("the set has %d nodes, which is the most", MaxNodes)
		case p.Claim != "":
			s.askPeer(ctx, p, script.Op{Kind: script.Erase}, script.Step{})
			return errInterrupted
		}
		return cmp.Or(s.write(ctx, v, v.voters, func(w *writer) error { return w.add(p) }), errInterrupted)
	})
}

func (v *Survey) errOf(node int) error {
	i := slices.IndexFunc(v.Replies, func(r Reply) bool { return r.Node == node })
	if i < 0 || v.Replies[i].Err == nil {
		return ErrPending
	} else if err := v.Replies[i].Err; !errors.Is(err, script.ErrConfig) {
		return fmt.Errorf("%w (%w)", err, ErrNoQuorum)
	}
	return v.Replies[i].Err
}

func (w *writer) add(p *peer) error {
	targets, err := w.rewrite(p)
	if err != nil {
		return err
	}
	if !w.finishRemoval() {
		return w.unfinished()
	}
	if targets, err = w.copy(w.set.store(w.ctx, w.record, targets), w.record.Need(), 0); err != nil || len(targets) == 0 {
		return errInterrupted
	}
	w.store(func(r *Record) { r.Places = append(r.Places, newPlace(p.addr, p.Nonce)) }, p)
	return nil
}

func (w *writer) unfinished() error {
	var silent []string
	for _, place := range w.record.Places {
		if !slices.ContainsFunc(w.peers, func(p *peer) bool { return p.Nonce == place.Nonce }) {
			silent = append(silent, place.Addr())
		}
	}
	return fmt.Errorf("%w: a removal has not reached %s; it finishes once that votes again, or is removed too", ErrNoQuorum, strings.Join(silent, ", "))
}

// Remove takes the place of the node at an address out of the set. The node may be dead.
func (s *Set) Remove(ctx context.Context, addr string) error {
	id := "" // of the place, once it is found
	return s.persist(ctx, func(v *Survey) error {
		if !v.Votes() {
			return v.Err()
		}
		place := slices.IndexFunc(v.Record.Places, func(p Place) bool { return p.ID == id || (id == "" && p.admits(addr, nil)) })
		if p := v.peer(slices.Index(s.Addrs(), addr)); id == "" && p != nil && p.place >= 0 {
			place = p.place
		}
		switch {
		case place < 0 && id == "":
			return script.ConfigErrorf("%s is no member of the set, which has %s", addr, v.Record.members())
		case place < 0 && !v.Record.Removing:
			return nil
		case place < 0:
			return s.write(ctx, v, v.voters, func(w *writer) error {
				if _, err := w.rewrite(); err != nil || w.finishRemoval() {
					return cmp.Or(err, errInterrupted)
				}
				return w.unfinished()
			})
		case len(v.Record.Places) == 1:
			return script.ConfigErrorf("%s is the only node of the set; add another first", addr)
		}
		id = v.Record.Places[place].ID
		return cmp.Or(s.write(ctx, v, v.voters, func(w *writer) error { return w.remove(place) }), errInterrupted)
	})
}

func (w *writer) remove(place int) error {
	if _, err := w.rewrite(); err != nil {
		return err
	}
	// A dead member could otherwise keep an earlier removal, and so its own, from ever finishing.
	staying := slices.DeleteFunc(slices.Clone(w.peers), func(p *peer) bool { return p.place == place })
	if w.record.Removing && len(staying) < len(w.record.Places)-1 {
		return w.unfinished()
	}
	if len(staying) < vote.Majority(len(w.record.Places)-1) {
		return fmt.Errorf("%w: too few of the other nodes vote to do without it", ErrNoQuorum)
	}
	// Rule copy-before-removal: after two removals, a hold's majority might be gone.
	if copied, err := w.copy(w.peers, w.record.Need(), 0); err != nil || len(copied) < w.record.Need() {
		return errInterrupted
	}
	w.store(func(r *Record) { r.Places, r.Removing = slices.Delete(r.Places, place, place+1), true })
	return nil
}
