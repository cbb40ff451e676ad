package redlock

import (
	"context"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/vote"
)

// The methods of a hold that renew it. They use its mutex as those in hold.go do.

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

// fillGaps renews the hold shortly if rivals kept it off some nodes. Those would go on
// pointing the waiters of a LockAny to its name.
func (h *hold) fillGaps(grant *members.Round) {
	time.AfterFunc(stragglers, func() {
		if grant.Count().No > 0 {
			h.renewSoon()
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
