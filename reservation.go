package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// Detach turns the lock into a reservation, which for d keeps its names from everyone
// but the bearer of the receipt, with no process alive. It then ends the handle as Unlock
// does, so a deferred Unlock does nothing. See [Client.Resume].
//
// A reservation survives the loss of a minority of the nodes, rolling restarts and
// changes of members. After Resume, Detach returns the same receipt, and a d of 0 keeps
// the time that is left. The lock must be exclusive, and have no [MinHold].
//
// After an error other than [ErrLost] the lock is still held, and Detach may be called
// again. A reservation that was resumed may then have either its old time or the new.
func (l *Lock) Detach(ctx context.Context, d time.Duration) (receipt string, err error) {
	l.takeTurn()
	defer l.passTurn()
	h := l.hold
	switch err := cmp.Or(l.Err(), ctx.Err()); {
	case err != nil:
		return "", err
	case d < 0 || d > maxReservation || (d == 0 && h.terms.receipt == nil):
		return "", badSetting("Detach", "is for %v; use more than 0, and at most 50 years", d)
	case h.terms.shared || h.terms.minHold > 0:
		return "", script.ConfigErrorf("only an exclusive lock without MinHold can be detached")
	case h.countHandles() > 1:
		return "", script.ConfigErrorf("%q has other reentrant handles; unlock those before Detach", l.name)
	}
	given := h.terms.receipt
	if d == 0 && time.Now().After(h.reserved.until) {
		_ = l.release(true)
		return "", errUnreserved
	} else if d > 0 {
		if given, err = reserve(ctx, h, d); err != nil {
			return "", withCause(err, ctx.Err())
		}
	}
	_ = l.release(true) // the reservation stands, and a hold that is not released expires
	return given.String(), nil
}

// reserve makes a new reservation of the hold's names, or a new version of the one that it has resumed.
func reserve(ctx context.Context, h *hold, d time.Duration) (given *receipt, err error) {
	// Rule version-for-each-try: two times under one token could not be told apart.
	if h.version != 0 {
		var claims []*claim
		for _, l := range h.leases {
			claims = append(claims, l.claim)
		}
		g, failed := h.client.quorum.propose(ctx, script.Raise, h.terms.ttl, h.version+1, claims)
		if failed != nil {
			return nil, cmp.Or(h.check(h.now()), errHoldMissing)
		}
		h.version = g.token
	}
	h.version = cmp.Or(h.version, h.token)
	var fresh *reservation
	if given = h.terms.receipt; given != nil {
		err = h.reserved.change(ctx, h, d)
	} else {
		given = newReceipt(h.names())
		fresh = &reservation{id: given.id(), token: h.version}
		err = fresh.store(ctx, h, d, false)
	}
	// Rule detach-while-held: after a pause, a rival may have reserved the name too.
	err = cmp.Or(h.check(h.now()), err)
	if err != nil && fresh != nil {
		fresh.finish(h, script.AllTokens)
	}
	return given, err
}

// Resume takes the lock that a receipt from [Lock.Detach] has reserved. It is an ordinary
// lock, with a new token, and waits for any other bearer of the receipt. Unlock then ends
// the reservation, Detach keeps it, and a crash leaves it as it was.
//
// If the reservation has expired or was ended, the error matches [ErrLost]. If the receipt
// is damaged, it matches [ErrConfig]. Either way nothing has changed.
func (c *Client) Resume(ctx context.Context, receipt string, opts ...Option) (*Lock, error) {
	parsed, err := parseReceipt(receipt)
	if err != nil {
		return nil, err
	}
	return c.lock(ctx, parsed.names, true, append(slices.Clip(opts), func(t *terms) { t.receipt = parsed }))
}

// A reservation is what a holder knows of one. Each Detach makes a new version, under a
// token of the holder's.
type reservation struct {
	id     string // for a MinHold empty, as each name's is that of its hold
	token  int64
	about  script.About // as it was made, if the holder has not made it
	until  time.Time
	latest time.Time // that any version of it may last
	ended  bool      // for good, as far as a majority knows
}

// resume adds a reservation's names to the hold.
func resume(ctx context.Context, r *request, h *hold) *failure {
	find := func() (err error) {
		h.reserved, err = r.quorum.findReservation(r.caller, r.terms.receipt.id(), r.names)
		if err == nil && time.Now().After(h.reserved.until) {
			return errUnreserved
		}
		return err
	}
	if err := find(); err != nil {
		return failureOf(err)
	}
	if failed := r.takeNames(ctx, h); failed != nil {
		return failed
	}
	// Rule resume-looks-under-lock: the last bearer may have ended it meanwhile.
	if err := find(); err != nil {
		return failureOf(err)
	}
	// Rule resume-writes-back: after a removal, it might rest on a single node.
	if err := h.reserved.store(r.caller, h, max(time.Until(h.reserved.until), time.Millisecond), false); err != nil {
		return failureOf(err)
	}
	return nil
}

// findReservation reads a reservation from a majority. Its until is in the past unless,
// for each name, some node has a version that no node has voided.
func (q *quorum) findReservation(ctx context.Context, id string, names []string) (*reservation, error) {
	now, rounds := time.Now(), make([]*members.Round, len(names))
	for i, name := range names {
		rounds[i] = q.nodes.Start(script.Op{Kind: script.Inspect, Target: script.NewTarget(q.prefix, name), Reservation: id}, nil, now, nil)
	}
	res := &reservation{id: id, until: now.Add(maxReservation)}
	for _, round := range rounds {
		count := round.Wait(ctx, func(c members.Count) bool { return vote.Answered(c.Tally) != vote.Undecided })
		if vote.Answered(count.Tally) != vote.Yes {
			return nil, count.Err()
		}
		best, voided := script.Hold{Left: -1}, int64(0)
		for _, h := range holdsOf(count) {
			if h.Owner != id || h.Kind.Held() {
				continue
			}
			if res.latest = later(res.latest, time.Now().Add(h.Left)); h.Kind == script.Marker {
				voided = max(voided, h.Token)
			} else if h.Token > best.Token || (h.Token == best.Token && h.Left < best.Left) {
				best = h
			}
		}
		// Rule resume-heeds-markers: a node that missed the end would bring the reservation back.
		if best.Token < voided {
			best.Left = -1
		}
		res.token, res.about, res.ended = max(res.token, best.Token), best.About, res.ended || voided == script.AllTokens
		if until := time.Now().Add(best.Left); until.Before(res.until) {
			res.until = until
		}
	}
	return res, nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// change gives a resumed reservation a new time.
func (res *reservation) change(ctx context.Context, h *hold, d time.Duration) error {
	// Whoever ends it must learn how long it might last, even if what follows
	// reaches only one node. So a majority gets a marker first, which voids nothing.
	if until := time.Now().Add(d); until.After(res.latest) {
		longer := *res
		longer.latest = until
		if err := confirmFinish(ctx, longer.finish(h, res.token)...); err != nil {
			return err
		}
		// A Break also marks and then looks, so one of the two sees the other's marker.
		found, err := h.client.quorum.findReservation(ctx, res.id, h.names())
		if err != nil {
			return err
		}
		// Rule lengthen-looks-for-break: the longer time would outlast that Break's markers.
		if found.ended {
			h.lose(errBroken)
			return errBroken
		}
	}
	res.token = h.version
	if h.terms.value != "" {
		res.about = h.terms.about
	}
	return res.store(ctx, h, d, true)
}

// store puts the reservation on a majority for d. With void, it also voids earlier versions.
func (res *reservation) store(ctx context.Context, h *hold, d time.Duration, void bool) error {
	q := h.client.quorum
	res.until = time.Now().Add(d)
	res.latest = later(res.latest, res.until)
	// Rule whole-milliseconds: a node rounds its clock down, and would end it that much early.
	lasts := d + time.Millisecond
	step := &script.Step{}
	if void {
		step.Void = q.markerMillis(res.latest)
	}
	try := func() error {
		var rounds []*members.Round
		for _, l := range h.leases {
			op := l.claim.op(script.Reserve, lasts, res.token)
			op.Reservation, op.About, op.Step = cmp.Or(res.id, op.Owner), cmp.Or(res.about, op.About), step
			rounds = append(rounds, q.nodes.Start(op, &l.claim.lanes, time.Now(), nil))
		}
		for _, round := range rounds {
			count := round.Wait(ctx, func(c members.Count) bool { return vote.Renewed(c.Tally) != vote.Undecided })
			switch {
			case count.Broken > 0:
				h.lose(errBroken)
				return errBroken
			case vote.Renewed(count.Tally) == vote.Yes:
			case vote.Answered(count.Tally) == vote.No:
				return unconfirmed(count)
			default:
				return errHoldMissing
			}
		}
		return nil
	}
	err := try()
	if errors.Is(err, errHoldMissing) && ctx.Err() == nil && h.renewAll(ctx) == nil {
		err = try()
	}
	return err
}

var errHoldMissing = fmt.Errorf("%w: too few nodes have the hold to reserve its name", ErrNoQuorum)

// finish starts to void the reservation's versions below a token, on each of the hold's names.
func (res *reservation) finish(h *hold, below int64) (rounds []*members.Round) {
	q := h.client.quorum
	lasts := q.markerMillis(res.latest)
	for _, l := range h.leases {
		rounds = append(rounds, q.finish(l.claim.name, cmp.Or(res.id, l.claim.owner), below, lasts))
	}
	return rounds
}

// markerMillis returns how long a marker must last to outlive what it ends, on any
// node's clock and after any copies.
func (q *quorum) markerMillis(latest time.Time) int64 {
	left := max(time.Until(latest), 0)
	return script.Millis(min(left+left/32+q.maxTTL, maxReservation+maxReservation/8))
}

func (q *quorum) finish(name, id string, below, millis int64) *members.Round {
	return q.nodes.Start(script.Op{Kind: script.Finish, Target: script.NewTarget(q.prefix, name), Owner: id, Token: below, Millis: millis}, nil, time.Now(), nil)
}

func confirmFinish(ctx context.Context, rounds ...*members.Round) error {
	for _, round := range rounds {
		if count := round.Wait(ctx, func(c members.Count) bool { return vote.Finished(c.Tally) != vote.Undecided }); vote.Finished(count.Tally) != vote.Yes {
			return unconfirmed(count)
		}
	}
	return nil
}
