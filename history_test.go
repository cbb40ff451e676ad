package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A history is what the clients of a schedule saw, by one true clock.
type history struct {
	began time.Time
	promises
	slack    time.Duration
	counters map[string]int // in the store, at the end

	mu       sync.Mutex // guards the rest while the schedule runs
	calls    []*call
	faults   []note
	remedies []note
	breaks   map[string][][2]time.Time // when each call of Break on a name began and returned
}

type promises struct {
	exclusion, fairness, reservations bool
	keeping                           bool // every holder can reach a voting majority throughout
	usable                            bool // every client lists the set's nodes
}

type note struct {
	at   time.Time
	text string
}

// A call is one try for a lock, and the work done under it.
type call struct {
	worker          int
	kind            string
	wanted, held    []string
	all             bool
	minHold         time.Duration
	reservedUntil   time.Time // if it was detached: until the expiry, or until its bearer began to end it
	resumes         *call
	afterEnd        bool // it resumes a reservation whose end was confirmed
	final           bool // it came after the faults
	began, returned time.Time
	until           time.Time // it relied on the lock up to here
	token           int64
	wrote           []string
	stale           int
	err, unlockErr  error
}

func (c *call) conflicts(other *call) bool { return c.kind != "Shared" || other.kind != "Shared" }

func (h *history) record(c *call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, c)
}

func (h *history) fault(format string, args ...any) {
	h.faults = append(h.faults, note{time.Now(), fmt.Sprintf(format, args...)})
}

func (h *history) remedy(text string) { h.remedies = append(h.remedies, note{time.Now(), text}) }

func (h *history) noteBreak(name string, began time.Time) {
	if h.breaks == nil {
		h.breaks = map[string][][2]time.Time{}
	}
	h.breaks[name] = append(h.breaks[name], [2]time.Time{began, time.Now()})
}

// mayBeBroken reports whether a Break may have hit what was granted after from, by the time to.
func (h *history) mayBeBroken(name string, from, to time.Time) bool {
	return slices.ContainsFunc(h.breaks[name], func(b [2]time.Time) bool { return !b[0].After(to) && !b[1].Before(from) })
}

// A violation is a broken promise, and the calls that show it.
type violation struct {
	what  string
	calls []*call
}

func (v *violation) String() string { return v.what }

func (h *history) check() *violation {
	slices.SortStableFunc(h.calls, func(a, b *call) int { return a.returned.Compare(b.returned) })
	for _, c := range h.calls {
		if c.err != nil && c.final {
			return &violation{"no progress although a majority is back", []*call{c}}
		}
		if h.keeping && errors.Is(c.unlockErr, errUnrenewed) {
			return &violation{"a holder that could reach a majority lost its lock", []*call{c}}
		}
		expected := (c.resumes != nil && errors.Is(c.err, ErrLost)) || (!h.usable && errors.Is(c.err, ErrConfig))
		if c.err != nil && !expected && errors.Is(c.err, ErrTaken) == errors.Is(c.err, ErrNoQuorum) && !errors.Is(c.err, context.Canceled) {
			return &violation{"a wait ended without exactly one reason", []*call{c}}
		}
	}
	for _, name := range chaosNames {
		holds := slices.DeleteFunc(slices.Clone(h.calls), func(c *call) bool { return !slices.Contains(c.held, name) })
		for _, check := range []func(string, []*call) *violation{h.checkExclusion, h.checkReservations, h.checkTokens, h.checkUpdates, h.checkFairness} {
			if v := check(name, holds); v != nil {
				v.what = name + ": " + v.what
				return v
			}
		}
	}
	return nil
}

// checkExclusion looks for a grant while a conflicting holder relied on the lock.
func (h *history) checkExclusion(name string, holds []*call) *violation {
	if !h.exclusion {
		return nil
	}
	for i, c := range holds {
		for _, next := range holds[i+1:] {
			if !next.returned.Before(c.until) {
				break
			}
			if c.conflicts(next) && next.returned.Before(next.until) {
				return &violation{"two valid holds overlap", []*call{c, next}}
			}
		}
		if i+1 < len(holds) && !h.mayBeBroken(name, c.began, holds[i+1].returned) && c.unlockErr == nil && holds[i+1].returned.Before(c.began.Add(c.minHold)) && holds[i+1].began.After(c.returned) {
			return &violation{"granted during a MinHold", holds[i : i+2]}
		}
	}
	return nil
}

func (h *history) checkReservations(name string, holds []*call) *violation {
	if !h.reservations {
		return nil
	}
	for i, c := range holds {
		for _, next := range holds[i+1:] {
			if !next.returned.Before(c.reservedUntil) {
				break
			}
			if next.resumes != c && next.returned.Before(next.until) && !h.mayBeBroken(name, c.began, next.returned) {
				return &violation{"granted during a reservation", []*call{c, next}}
			}
		}
	}
	for _, c := range h.calls {
		switch {
		case c.resumes == nil || c.wanted[0] != name:
		case c.afterEnd && c.err == nil:
			return &violation{"a reservation came back", []*call{c.resumes, c}}
		case errors.Is(c.err, errUnreserved) && c.returned.Before(c.resumes.reservedUntil) && !h.mayBeBroken(name, c.resumes.began, c.returned):
			return &violation{"a reservation was lost", []*call{c.resumes, c}}
		}
	}
	return nil
}

func (h *history) checkTokens(_ string, holds []*call) *violation {
	holds = slices.DeleteFunc(slices.Clone(holds), func(c *call) bool { return c.kind == "Shared" })
	// In the order of the tokens, no call may have returned before an earlier one began.
	slices.SortStableFunc(holds, func(a, b *call) int { return cmp.Compare(a.token, b.token) })
	var latest *call // to begin, of those with lower tokens
	for i, c := range holds {
		if c.token <= 0 || c.token >= 1<<53 {
			return &violation{"a token is out of range", []*call{c}}
		}
		if i > 0 && holds[i-1].token == c.token {
			return &violation{"tokens are not unique", holds[i-1 : i+1]}
		}
		if latest != nil && c.returned.Before(latest.began) {
			return &violation{"tokens are not rising in real-time order", []*call{latest, c}}
		}
		if latest == nil || c.began.After(latest.began) {
			latest = c
		}
	}
	return nil
}

func (h *history) checkUpdates(name string, holds []*call) *violation {
	writers := slices.DeleteFunc(slices.Clone(holds), func(c *call) bool { return !slices.Contains(c.wrote, name) })
	if len(writers) != h.counters[name] {
		return &violation{fmt.Sprintf("%d updates were committed, and the counter is %d", len(writers), h.counters[name]), holds}
	}
	return nil
}

// checkFairness looks for starvation: a caller that was passed over by a
// conflicting one that clearly came later. One pass is allowed, as a caller that
// is next in its own client has no place on the nodes until the one before it
// has been granted.
func (h *history) checkFairness(name string, holds []*call) *violation {
	if !h.fairness {
		return nil
	}
	for _, c := range h.calls {
		if !slices.Equal(c.wanted, []string{name}) || c.kind == "TryLock" || c.kind == "Resume" {
			continue
		}
		passers := []*call{c}
		first, _ := slices.BinarySearchFunc(holds, c.began, func(other *call, t time.Time) int { return other.returned.Compare(t) })
		for _, other := range holds[first:] {
			if !other.returned.Before(c.returned.Add(-h.slack)) {
				break
			}
			if other.began.After(c.began.Add(h.slack)) && c.conflicts(other) && other.kind != "Resume" {
				passers = append(passers, other)
			}
		}
		if len(passers) > 2 {
			return &violation{"a waiter was passed over again and again", passers}
		}
	}
	return nil
}

// timeline lists the faults, and the last calls up to the violation.
func (h *history) timeline(v *violation) string {
	notes := slices.Concat(h.faults, h.remedies)
	last := 0
	for _, c := range v.calls {
		last = max(last, slices.Index(h.calls, c))
	}
	at := func(t time.Time) string { return fmt.Sprintf("%.4fs", t.Sub(h.began).Seconds()) }
	for i, c := range h.calls {
		guilty := len(v.calls) < 10 && slices.Contains(v.calls, c)
		if !guilty && (i > last || i < last-30) {
			continue
		}
		text := fmt.Sprintf("worker %d: %s%v since %s: %v", c.worker, c.kind, c.wanted, at(c.began), c.err)
		if c.err == nil {
			text = fmt.Sprintf("%sheld %v with token %d until %s, wrote %v, unlock: %v", strings.TrimSuffix(text, "<nil>"), c.held, c.token, at(c.until), c.wrote, c.unlockErr)
		}
		if guilty {
			text = ">>> " + text
		}
		notes = append(notes, note{c.returned, text})
	}
	slices.SortStableFunc(notes, func(a, b note) int { return a.at.Compare(b.at) })
	var out strings.Builder
	for _, n := range notes {
		fmt.Fprintf(&out, "%10s  %s\n", at(n.at), n.text)
	}
	return out.String()
}

func TestCheckerFindsEachKindOfViolation(t *testing.T) {
	t.Parallel()
	zero := time.Now()
	hold := func(kind string, began, returned, until, token int64) *call {
		at := func(s int64) time.Time { return zero.Add(time.Duration(s) * time.Second) }
		return &call{kind: kind, wanted: []string{"a"}, held: []string{"a"}, began: at(began), returned: at(returned), until: at(until), token: token}
	}
	with := func(c *call, change func(*call)) *call { change(c); return c }
	detached := with(hold("Detach", 0, 1, 2, 1), func(c *call) { c.reservedUntil = zero.Add(time.Minute) })
	for want, calls := range map[string][]*call{
		"":                     {hold("Lock", 0, 1, 3, 5), hold("Lock", 1, 3, 4, 6), hold("Shared", 4, 5, 8, 0), hold("Shared", 4, 6, 7, 0)},
		"overlap":              {hold("Shared", 0, 1, 9, 0), hold("Shared", 0, 2, 3, 0), hold("Lock", 0, 5, 6, 6)},
		"unique":               {hold("Lock", 0, 1, 2, 5), hold("Lock", 0, 3, 4, 5)},
		"rising":               {hold("Lock", 0, 1, 2, 7), hold("Lock", 0, 7, 8, 6), hold("Lock", 3, 4, 5, 5)},
		"range":                {hold("Lock", 0, 1, 2, 0)},
		"MinHold":              {with(hold("Lock", 0, 1, 2, 1), func(c *call) { c.minHold = time.Minute }), hold("Lock", 3, 4, 5, 2)},
		"counter":              {with(hold("Lock", 0, 1, 2, 1), func(c *call) { c.wrote = c.held })},
		"passed over":          {hold("Lock", 0, 8, 9, 3), hold("Lock", 1, 2, 3, 1), hold("Lock", 3, 4, 5, 2)},
		"lost its lock":        {with(hold("Lock", 0, 1, 2, 1), func(c *call) { c.unlockErr = errUnrenewed })},
		"during a reservation": {detached, hold("Lock", 3, 4, 5, 2)},
		"came back":            {detached, with(hold("Resume", 3, 4, 5, 2), func(c *call) { c.resumes, c.afterEnd = detached, true })},
		"was lost":             {detached, with(hold("Resume", 3, 4, 5, 2), func(c *call) { c.resumes, c.err, c.held = detached, errUnreserved, nil })},
		"no progress":          {{final: true, err: ErrTaken}},
		"one reason":           {{err: errors.Join(ErrTaken, ErrNoQuorum)}},
	} {
		h := &history{began: zero, promises: promises{true, true, true, true, true}, calls: calls}
		if v := h.check(); (v == nil) != (want == "") || (v != nil && (!strings.Contains(v.what, want) || !strings.Contains(h.timeline(v), ">>>"))) {
			t.Errorf("want %q, got %v", want, v)
		}
	}
}
