package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	client    *holds
	terms     *terms
	token     int64        // fixed once confirmed; until then under mu
	first     Lock         // the handle of the call that took it
	version   int64        // of its last try to detach
	reserved  *reservation // that it has made or resumed; it belongs to whoever ends the hold
	onRelease func()       // tells the waiters of its LockAny, if it came from one

	mu          sync.Mutex // guards the rest, and the leases; may be taken under a Lock's
	leases      []*lease   // by name; fixed once confirmed
	handles     []*Lock    // those not yet unlocked
	onLoss      func(error)
	confirmed   bool    // it is the caller's to use
	reported    bool    // its acquired event was delivered
	interrupted bool    // by Shutdown
	began       instant // of the grant
	extended    instant // of the grant or the last Extend
	err         error   // why it ended; final
}

// A lease is one name of a hold.
type lease struct {
	claim   *claim
	sent    instant // when the last successful grant or renewal was sent
	timer   *time.Timer
	retried instant // the last renewal that a new record has cut short
}

func (h *hold) now() instant { return h.client.quorum.now() }

// add gives the hold the grant's token, and starts renewing the claims.
func (h *hold) add(g grant, claims ...*claim) {
	h.mu.Lock()
	h.token = g.token
	h.mu.Unlock()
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

// confirm makes the hold fit to return to the caller, who has waited since the given time.
func (h *hold) confirm(acquired Event, since time.Time) *failure {
	ctx, now := h.first.caller, h.now()
	began := now
	h.mu.Lock()
	late := h.left(now) < h.terms.ttl/2
	h.mu.Unlock()
	// Rule renew-late-grant: the caller would get a lock that is about to be lost.
	if late {
		if err := h.renewAll(ctx); err != nil {
			return &failure{outcome: vote.NoQuorum, err: err}
		}
		now = h.now()
	}
	// Rule reserve-min-hold: attempts use the plain TTL, so a crash would end a MinHold early.
	if h.terms.minHold > 0 {
		h.reserved = &reservation{token: h.token}
		if err := h.reserved.store(ctx, h, h.terms.minHold, false); err != nil {
			return &failure{outcome: vote.NoQuorum, err: fmt.Errorf("%w: MinHold could not be set: %v", ErrNoQuorum, err.Error())}
		}
		now = h.now()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil || h.left(now) <= h.terms.ttl/3 {
		return tooSlow
	}
	h.confirmed, h.began, h.extended = true, began, now
	h.first.name, h.handles = h.name(), append(h.handles, &h.first)
	if h.terms.maxHold < h.terms.ttl/3 { // it ends before the next tick
		h.leases[0].timer.Reset(0)
	}
	acquired.Duration = now.mono.Sub(since)
	h.reported = h.emit(acquired, acquired.Waited)
	return nil
}

func (h *hold) emit(e Event, owed bool) bool {
	e.Context, e.Name, e.Token = h.first.caller, cmp.Or(e.Name, h.name()), h.token
	return h.client.report.emit(e, owed)
}

func (h *hold) name() string { return h.leases[0].claim.name }

func (h *hold) names() (names []string) {
	for _, l := range h.leases {
		names = append(names, l.claim.name)
	}
	return names
}

func (h *hold) covers(name string) bool {
	_, found := slices.BinarySearchFunc(h.leases, name, func(l *lease, name string) int { return strings.Compare(l.claim.name, name) })
	return found
}

// addHandle returns a further handle, for a reentrant call.
func (h *hold) addHandle(caller context.Context, name string) (*Lock, error) {
	_ = h.check(h.now()) // it sets err
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil {
		return nil, h.err
	}
	l := &Lock{hold: h, name: name, caller: caller}
	h.handles = append(h.handles, l)
	return l, nil
}

func (h *hold) countHandles() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.handles)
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
	h.mu.Lock()
	token := h.token
	h.mu.Unlock()
	return h.client.quorum.renew(l.claim, token, now, &renewal{h, l, now})
}

// A renewal listens to its round.
type renewal struct {
	hold  *hold
	lease *lease
	sent  instant
}

func (r *renewal) Counted(count members.Count) { r.hold.countRenewal(r.lease, r.sent, count) }

// fillGaps renews a hold of one name, at growing intervals, while rivals keep it off some nodes.
func (h *hold) fillGaps(round *members.Round, delay time.Duration) {
	time.AfterFunc(delay, func() {
		switch count := round.Count(); {
		case delay > h.terms.ttl/3 || h.ended() != nil:
		case count.No > 0:
			h.fillGaps(h.renew(h.leases[0], h.now()), 2*delay)
		case count.Pending > 0:
			h.fillGaps(round, 2*delay)
		}
	})
}

func (h *hold) renewSoon() {
	h.mu.Lock()
	var leases []*lease
	if h.confirmed && h.err == nil {
		leases = h.leases
	}
	h.mu.Unlock()
	for _, l := range leases {
		h.renew(l, h.now())
	}
}

// countRenewal moves the validity on, unless the renewal came too late: by then a
// caller may have been told that the lock is lost.
func (h *hold) countRenewal(l *lease, sent instant, count members.Count) {
	if count.Broken > 0 {
		h.lose(errBroken)
	}
	if vote.Renewed(count.Tally) != vote.Yes {
		if count.Outdated() { // try again at once, by the new record
			h.mu.Lock()
			defer h.mu.Unlock()
			if h.err == nil && !l.retried.mono.Equal(sent.mono) {
				l.retried = sent
				l.timer.Reset(0)
			}
		}
		return
	}
	now := h.now()
	h.mu.Lock()
	allowed, _ := h.allowance(now, h.leftOf(l, now))
	counts := h.err == nil && allowed > 0 && sent.mono.After(l.sent.mono)
	if counts {
		l.sent = sent
	}
	if counts && h.confirmed {
		h.emit(Event{Kind: EventRenewed, Name: l.claim.name, Duration: now.mono.Sub(sent.mono)}, false)
	}
	h.mu.Unlock()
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
			return unconfirmed(count)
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
	h.emitEnd(Event{Kind: EventLost, Duration: time.Since(h.began.mono), Err: why})
	for _, l := range handles {
		l.cancelContext(why)
	}
}

func (h *hold) emitEnd(e Event) {
	if h.reported {
		h.emit(e, true)
	}
}

// interrupt asks the holder to finish.
func (h *hold) interrupt() {
	h.mu.Lock()
	h.interrupted = true
	handles := slices.Clone(h.handles)
	h.mu.Unlock()
	for _, l := range handles {
		l.cancelContext(errShutdown)
	}
}

// cause returns why the holder should stop, if it should.
func (h *hold) cause() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err == nil && h.interrupted {
		return errShutdown
	}
	return h.err
}

// abandon releases a hold that was never returned to the caller.
func (h *hold) abandon() {
	h.mu.Lock()
	h.stop(errUnlocked)
	h.mu.Unlock()
	// Rule end-failed-min-hold: a call that failed would block the name for all of it.
	if h.reserved != nil && h.terms.minHold > 0 {
		h.reserved.finish(h, script.AllTokens)
	}
	h.startRelease(nil, time.Now())
}

// unlock gives up a handle, and with the last one releases the hold. Unless it is
// detached, that also ends the reservation that it has resumed.
func (h *hold) unlock(l *Lock, now instant, detached bool) error {
	h.mu.Lock()
	h.handles = slices.DeleteFunc(h.handles, func(other *Lock) bool { return other == l })
	lost := h.err
	// Rule last-unlock-releases: an outer handle's Unlock would free the name under an inner one.
	if len(h.handles) > 0 {
		h.mu.Unlock()
		return lost
	}
	h.client.countRelease(1)
	defer h.client.countRelease(-1)
	h.stop(errUnlocked)
	h.mu.Unlock()

	var err error
	// Rule unlock-keeps-min-hold: the job would run again on the next host.
	if h.terms.receipt != nil && lost == nil && !detached {
		err = confirmFinish(context.Background(), h.reserved.finish(h, script.AllTokens)...)
	}
	var buf [1]*members.Round
	rounds := h.startRelease(buf[:0], now.mono)
	if lost != nil { // there is nothing to confirm
		return lost
	}
	for _, round := range rounds {
		if failed := confirmRelease(round); err == nil || errors.Is(failed, ErrLost) {
			err = failed
		}
	}
	if h.onRelease != nil && !detached {
		h.onRelease()
	}
	h.emitEnd(Event{Kind: EventReleased, Duration: now.mono.Sub(h.began.mono), Err: err})
	return err
}

// startRelease appends a round for each lease. Each offers a token for the next holder.
func (h *hold) startRelease(rounds []*members.Round, now time.Time) []*members.Round {
	q := h.client.quorum
	next := min(max(q.nodes.Clock().Token(now), h.token+1), script.MaxToken)
	for _, l := range h.leases {
		rounds = append(rounds, q.release(l.claim, next, now))
	}
	return rounds
}
