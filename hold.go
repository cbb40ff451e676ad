package redlock

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// A hold is what the nodes see as one holder, from its grant to its loss or release.
// It has no goroutine: timers renew it, and the nodes' goroutines count the replies.
type hold struct {
	client *holds
	terms  terms
	token  int64 // fixed once confirmed
	first  Lock  // the handle of the call that took it

	mu        sync.Mutex // guards the rest, and the leases; may be taken under a Lock's
	leases    []*lease   // by name; fixed once confirmed
	handles   []*Lock    // those not yet unlocked
	onLoss    func(error)
	confirmed bool    // it is the caller's to use
	pinned    bool    // renewals keep the name for MinHold
	began     instant // of the grant
	extended  instant // of the grant or the last Extend
	err       error   // why it ended; final
}

// A lease is one name of a hold.
type lease struct {
	claim *claim
	sent  instant // when the last successful grant or renewal was sent
	timer *time.Timer
}

func (h *hold) now() instant { return h.client.quorum.now() }

// add gives the hold the grant's token, and starts renewing the claims.
func (h *hold) add(g grant, claims ...*claim) {
	h.token = g.token
	for _, cl := range claims {
		l := &lease{claim: cl, sent: g.sent}
		if !h.client.add(cl.owner, h) {
			h.lose(ErrClosed)
		}
		h.mu.Lock()
		h.leases = append(h.leases, l)
		l.timer = time.AfterFunc(h.terms.ttl/3-time.Since(g.sent.mono), func() { h.tick(l) })
		h.mu.Unlock()
	}
}

// cancelOnLoss ends a wait for more names if those already taken are lost.
func (h *hold) cancelOnLoss(cancel func(error)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onLoss = cancel
}

// confirm makes the hold fit to return to the caller.
func (h *hold) confirm(ctx context.Context) *failure {
	now, renew := h.now(), false
	h.mu.Lock()
	h.began, h.pinned = now, h.terms.minHold > 0
	// Rule pin-min-hold: attempts use the plain TTL, so a crash would end a MinHold early.
	if h.pinned {
		renew = true
	}
	// Rule renew-late-grant: the caller would get a lock that is about to be lost.
	if h.left(now) < h.terms.ttl/2 {
		renew = true
	}
	h.mu.Unlock()
	if renew {
		if err := h.renewAll(ctx); err != nil {
			return &failure{outcome: vote.NoQuorum, err: err}
		}
		now = h.now()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil || h.left(now) <= h.terms.ttl/3 {
		return tooSlow
	}
	h.confirmed, h.extended = true, now
	if h.terms.maxHold < h.terms.ttl/3 { // it ends before the next tick
		h.leases[0].timer.Reset(0)
	}
	return nil
}

func (h *hold) name() string { return h.leases[0].claim.name }

func (h *hold) covers(name string) bool {
	_, found := slices.BinarySearchFunc(h.leases, name, func(l *lease, name string) int { return strings.Compare(l.claim.name, name) })
	return found
}

// firstHandle returns the handle of a hold that was just confirmed.
func (h *hold) firstHandle(caller context.Context) *Lock {
	h.first.hold, h.first.name, h.first.caller = h, h.name(), caller
	h.mu.Lock()
	defer h.mu.Unlock()
	h.handles = append(h.handles, &h.first)
	return &h.first
}

// addHandle returns a further handle, for a reentrant call.
func (h *hold) addHandle(caller context.Context, name string) (*Lock, error) {
	h.check(h.now())
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil {
		return nil, h.err
	}
	l := &Lock{hold: h, name: name, caller: caller}
	h.handles = append(h.handles, l)
	return l, nil
}

func (h *hold) hasHandles() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.handles) > 0
}

// Time.

// left returns the validity that remains. The caller holds mu.
func (h *hold) left(now instant) time.Duration {
	left := pace.Forever
	for _, l := range h.leases {
		left = min(left, h.leftOf(l, now))
	}
	return left
}

func (h *hold) leftOf(l *lease, now instant) time.Duration {
	return validity(h.terms.ttl) - now.since(l.sent)
}

// until returns the end of the validity.
func (h *hold) until(now instant) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	oldest := slices.MinFunc(h.leases, func(a, b *lease) int { return a.sent.mono.Compare(b.sent.mono) })
	until := oldest.sent.mono.Add(validity(h.terms.ttl))
	// The two clocks always differ by a little; by more, the machine has slept.
	if byEither := now.mono.Add(h.left(now)); until.Sub(byEither) > time.Millisecond {
		return byEither
	}
	return until
}

// keep returns what remains of MinHold. The caller holds mu.
func (h *hold) keep(now instant) time.Duration {
	if !h.pinned {
		return 0
	}
	return max(h.terms.minHold-now.mono.Sub(h.began.mono), 0)
}

// allowance returns how much longer the hold may go on, given the validity left, and
// why it must end then. It ends with a third of the TTL to spare, so that the work
// can stop before a rival starts. The caller holds mu.
func (h *hold) allowance(now instant, left time.Duration) (time.Duration, error) {
	if !h.confirmed {
		return left, errUnrenewed
	}
	if allowed := h.terms.maxHold - now.since(h.extended); allowed < left-h.terms.ttl/3 {
		return allowed, errMaxHold
	}
	return left - h.terms.ttl/3, errUnrenewed
}

// check ends the hold if the clock says so, and returns why it has ended, if it has.
func (h *hold) check(now instant) error {
	h.mu.Lock()
	allowed, why := h.allowance(now, h.left(now))
	h.mu.Unlock()
	if allowed <= 0 {
		h.lose(why)
	}
	return h.ended()
}

func (h *hold) ended() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

// Renewal.

// tick renews a lease from a third of its TTL on, and again every twelfth until
// one renewal succeeds. It runs on the lease's timer.
func (h *hold) tick(l *lease) {
	now := h.now()
	h.mu.Lock()
	allowed, why := h.allowance(now, h.leftOf(l, now))
	early := h.terms.ttl/3 - now.since(l.sent)
	live, next := h.err == nil, early
	if early <= 0 {
		next = h.terms.ttl / 12
	}
	if live {
		l.timer.Reset(min(next, allowed))
	}
	h.mu.Unlock()
	if live && allowed <= 0 {
		// Rule loss-does-not-release: a rival would start while the work goes on.
		h.lose(why)
	} else if live && early <= 0 {
		h.renew(l, now)
	}
}

func (h *hold) renew(l *lease, now instant) *members.Round {
	kind := script.Renew
	h.mu.Lock()
	d := max(h.terms.ttl, h.keep(now))
	if h.pinned && !h.confirmed {
		kind = script.Pin
	}
	h.mu.Unlock()
	return h.client.quorum.renew(l.claim, kind, d, now, func(count members.Count) { h.countRenewal(l, now, count) })
}

// countRenewal moves the validity on, unless the renewal came too late: by then a
// caller may have been told that the lock is lost.
func (h *hold) countRenewal(l *lease, sent instant, count members.Count) {
	if count.Broken > 0 {
		h.lose(errBroken)
	}
	if vote.Renewed(count.Tally) != vote.Yes {
		return
	}
	now := h.now()
	h.mu.Lock()
	allowed, _ := h.allowance(now, h.leftOf(l, now))
	counts := h.err == nil && allowed > 0 && sent.mono.After(l.sent.mono)
	if counts {
		l.sent = sent
	}
	confirmed := h.confirmed
	h.mu.Unlock()
	if counts && confirmed {
		h.client.report.emit(Event{Kind: EventRenewed, Name: l.claim.name, Duration: now.mono.Sub(sent.mono)})
	}
}

// renewAll renews every lease now, and waits for the outcome.
func (h *hold) renewAll(ctx context.Context) error {
	now, rounds := h.now(), make([]*members.Round, len(h.leases))
	for i, l := range h.leases {
		rounds[i] = h.renew(l, now)
	}
	for i, round := range rounds {
		count := round.Wait(ctx, func(c members.Count) bool { return vote.Renewed(c.Tally) != vote.Undecided })
		h.countRenewal(h.leases[i], now, count) // the goroutine that got the last vote may not have got to it yet
		if vote.Renewed(count.Tally) != vote.Yes {
			return count.Err()
		}
	}
	return nil
}

// extend renews the hold and restarts MaxHold.
func (h *hold) extend(ctx context.Context) error {
	if err := h.renewAll(ctx); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.extended = h.now()
	return nil
}

// The end.

// stop ends renewal, and reports whether the hold was live until now. The caller holds mu.
func (h *hold) stop(why error) bool {
	for _, l := range h.leases {
		l.timer.Stop()
	}
	h.client.remove(h.leases)
	live := h.err == nil
	h.err = cmp.Or(h.err, why)
	return live
}

// lose ends the hold without releasing it, and says so. Its work may still be
// running, so only Unlock or the expiry may free the name.
func (h *hold) lose(why error) {
	h.mu.Lock()
	live, confirmed, handles, onLoss := h.stop(why), h.confirmed, slices.Clone(h.handles), h.onLoss
	h.mu.Unlock()
	if !live {
		return
	}
	if onLoss != nil {
		onLoss(why)
	}
	if !confirmed {
		return
	}
	if !errors.Is(why, ErrClosed) {
		h.client.report.log(slog.LevelWarn, "redlock: lock lost", "name", h.name(), "err", why)
	}
	h.client.report.emit(Event{Kind: EventLost, Name: h.name(), Duration: time.Since(h.began.mono), Err: why})
	for _, l := range handles {
		l.cancelContext(why)
	}
}

// abandon releases a hold that was never returned to the caller.
func (h *hold) abandon() {
	h.mu.Lock()
	h.stop(errUnlocked)
	h.mu.Unlock()
	h.startRelease(nil, 0)
}

// unlock gives up a handle, and with the last one releases the hold.
func (h *hold) unlock(l *Lock, now instant) error {
	h.mu.Lock()
	h.handles = slices.DeleteFunc(h.handles, func(other *Lock) bool { return other == l })
	lost := h.err
	// Rule last-unlock-releases: an outer handle's Unlock would free the name under an inner one.
	if len(h.handles) > 0 {
		h.mu.Unlock()
		return lost
	}
	// Rule unlock-keeps-min-hold: the job would run again on the next host.
	keep := h.keep(now)
	h.stop(errUnlocked)
	h.mu.Unlock()

	var buf [1]*members.Round
	rounds := h.startRelease(buf[:0], keep)
	if lost != nil { // there is nothing to confirm
		return lost
	}
	var err error
	for _, round := range rounds {
		if failed := confirmRelease(round); err == nil || errors.Is(failed, ErrLost) {
			err = failed
		}
	}
	h.client.report.emit(Event{Kind: EventReleased, Name: h.name(), Duration: now.mono.Sub(h.began.mono), Err: err})
	return err
}

// startRelease appends a round for each lease.
func (h *hold) startRelease(rounds []*members.Round, keep time.Duration) []*members.Round {
	for _, l := range h.leases {
		rounds = append(rounds, h.client.quorum.release(l.claim, keep))
	}
	return rounds
}
