package script

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// MaxToken bounds tokens: past it, Lua and JSON numbers skip integers.
	MaxToken = 1<<53 - 1
	// AllTokens has a Finish void every version of a reservation.
	AllTokens = MaxToken + 1
)

// A Code is the gist of a reply.
type Code uint8

// The codes of a Reply.
const (
	OK      Code = iota + 1
	Behind       // the name is ours, but the token is not above Detail.Token
	Taken        // by Detail.Holds, or an earlier waiter
	Broken       // the hold or reservation was ended by another
	Absent       // the node lacks what the operation was for
	More         // a Sweep should go on
	Refused      // the node does not vote in this round; see Detail.State
	Failed       // see Reply.Err
	Skipped      // a Release was not sent, because the node has nothing to release
)

// A Reply is one node's answer to one operation.
type Reply struct {
	Code  Code
	Voter string // the nonce of the incarnation that gave it, if that votes
	Err   error
	*Detail
}

// Detail is the rest of a reply that is more than its code.
type Detail struct {
	State State
	Holds []Hold // Taken: at most one
	Token int64  // Behind: the token to exceed. Scan: the highest that the node knows

	Left  time.Duration // Taken: until the obstacle lapses
	Ahead int           // Taken: how many conflicting waiters are
	Hint  string        // Taken: another name of the waiter's group to try
	Look  time.Duration // Taken: until the waiter should look through its group's names

	Queue  []Queued // Inspect
	Data   bool     // Inspect: the key has no expiry, so is no lock
	Cursor string   // Scan: empty after the last page
}

// State is what a node says about itself with every call.
type State struct {
	Voter string // its nonce, if it votes
	Stamp Stamp
	Clock time.Time // zero after plain releases
	*Report
}

// NeedsNoWait reports whether a node that is out cannot have forgotten a lock: it is
// a miniredis, or was upgraded intact.
func (s State) NeedsNoWait() bool {
	return s.Report != nil && s.Waited >= time.Duration(s.Clock.Unix())*time.Second
}

// A Report is the rest of the state. It comes with a Read and with every refusal.
type Report struct {
	Nonce   string
	Server  string // the same for two addresses of one server; empty without INFO
	Record  string
	Place   string // the id of the last that it had
	Top     int64
	Promise int64         // the highest token of a writer
	Busy    bool          // a writer has the lock on the record
	Longest time.Duration // of the TTLs granted lately

	Why     Cause         // it last went out
	Waited  time.Duration // since then; negative while older clients use it
	Stalled time.Duration // since no voting majority could first be found; negative if never
	Claim   string        // the record of a founder
	Claimed time.Duration // this long ago

	// The rest comes only with a Read.
	Policy  string // of eviction, if memory is limited
	Refusal error  // of writes
	HasInfo bool
}

var errMalformed = errors.New("malformed reply from the lock script")

// fields reads an array from a script. A missing or mistyped element makes it bad.
type fields struct {
	rest []any
	bad  bool
}

func next[T any](f *fields) (value T) {
	ok := len(f.rest) > 0
	if ok {
		value, ok = f.rest[0].(T)
		f.rest = f.rest[1:]
	}
	f.bad = f.bad || !ok
	return value
}

func (f *fields) list() *fields { return &fields{rest: next[[]any](f), bad: f.bad} }

// number reads a decimal. What is none, or is out of range, is 0.
func number(text string) int64 {
	if text == "" {
		return 0
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n > 0 && n <= AllTokens {
		return n
	}
	return 0
}

func millis(ms int64) time.Duration {
	const limit = math.MaxInt64 / 4 / int64(time.Millisecond)
	return time.Duration(min(max(ms, -limit), limit)) * time.Millisecond
}

func parseHeader(header string) (s State, ok bool) {
	s.Voter, header, ok = strings.Cut(header, " ")
	stamp, clock, timed := strings.Cut(header, " ")
	if s.Stamp = Stamp(stamp); timed {
		seconds, micros, _ := strings.Cut(clock, " ")
		s.Clock = time.Unix(number(seconds), number(micros)*1000)
	}
	return s, ok
}

func parseReport(f *fields, now time.Time) *Report {
	state := f.list()
	text := func() string { return next[string](state) }
	ago := func() time.Duration {
		if at := text(); at != "" {
			return millis(now.UnixMilli() - number(at))
		}
		return -1
	}
	r := &Report{
		Nonce: text(), Why: Cause(text()), Waited: ago(), Stalled: ago(), Record: text(), Place: text(), Claim: text(), Claimed: ago(),
		Server: text(), Top: number(text()), Promise: number(text()), Busy: number(text()) > now.UnixMilli(), Longest: millis(number(text())),
	}
	if ago() > r.Longest {
		r.Longest = 0
	}
	if f.bad = f.bad || state.bad; len(f.rest) > 0 {
		r.Policy = next[string](f)
		if refusal := next[string](f); refusal != "" {
			r.Refusal = Explain(refusal)
		}
		r.HasInfo = next[int64](f) == 1
	}
	return r
}

// fail gives each operation of a run the error.
func (out *Outcome) fail(run []*Op, err error) {
	for range run {
		out.Replies = append(out.Replies, Reply{Code: Failed, Err: err})
	}
	if _, ok := errors.AsType[*WriteRefusal](err); ok {
		out.Refusal = err
	} else if !errors.Is(err, errKeyDenied) {
		out.Fault = err
	}
}

// decode adds the replies to one script call.
func (out *Outcome) decode(keys Keys, raw any, run []*Op) {
	header, plain := raw.(string)
	var f fields
	if !plain {
		f.rest, _ = raw.([]any)
		header = next[string](&f)
	}
	state, ok := parseHeader(header)
	start, kind := len(out.Replies), run[0].Kind
	for range run {
		out.Replies = append(out.Replies, Reply{Code: OK, Voter: state.Voter})
	}
	replies := out.Replies[start:]
	for len(f.rest) > 0 && !f.bad {
		switch i, body := next[int64](&f), next[any](&f); {
		case i == 0:
			f.bad = f.bad || !decodeReport(body, &state, replies)
		case i < 0 || i > int64(len(run)):
			f.bad = true
		default:
			replies[i-1] = parseReply(keys, body, state)
		}
	}
	needsDetail := kind == Inspect || kind == Read || kind == Scan
	if f.bad || !ok || (needsDetail && slices.ContainsFunc(replies, func(r Reply) bool { return r.Detail == nil && r.Code != Failed })) ||
		(kind == Read && state.Report == nil) {
		out.Replies = out.Replies[:start]
		out.fail(run, errMalformed)
		return
	}
	if kind == Read {
		out.Refusal = state.Refusal
	}
	out.Wrote = out.Wrote || (kind == Read && state.Refusal == nil) || (kind == Acquire && replies[0].Code != Refused)
	if !out.Heard || state.Report != nil || state.Voter != out.State.Voter || out.State.Clock.IsZero() {
		out.State, out.Heard = state, true
	}
}

func decodeReport(body any, state *State, replies []Reply) bool {
	list, _ := body.([]any)
	f := fields{rest: list}
	code := OK
	if next[string](&f) == "refused" {
		code = Refused
	}
	state.Report = parseReport(&f, state.Clock)
	detail := &Detail{State: *state}
	for i := range replies {
		replies[i] = Reply{Code: code, Voter: state.Voter, Detail: detail}
	}
	return !f.bad
}

// parseReply reads the reply to one operation.
func parseReply(keys Keys, raw any, state State) Reply {
	list, ok := raw.([]any)
	if !ok {
		list = []any{raw}
	}
	f := fields{rest: list}
	r := Reply{Code: OK, Voter: state.Voter}
	switch next[string](&f) {
	case "broken":
		r.Code = Broken
	case "absent":
		r.Code = Absent
	case "more":
		r.Code = More
	case "data":
		return Reply{Code: Failed, Err: ErrData}
	case "behind":
		r.Code, r.Detail = Behind, &Detail{Token: number(next[string](&f))}
	case "taken":
		r.Code, r.Detail = Taken, parseTaken(keys, &f, state.Clock)
	case "found":
		r.Detail = parseFound(&f, state)
	case "page":
		r.Detail = &Detail{State: state, Cursor: strings.TrimLeft(next[string](&f), "0"), Token: number(next[string](&f))}
		page := f.list()
		r.Holds = parsePage(keys, page, state.Clock)
		f.bad = f.bad || page.bad
	default:
		f.bad = true
	}
	if f.bad {
		return Reply{Code: Failed, Err: errMalformed}
	}
	return r
}

func parseTaken(keys Keys, f *fields, now time.Time) *Detail {
	d := &Detail{Left: millis(next[int64](f)), Look: math.MaxInt64}
	if rival := next[string](f); rival != "" {
		h, ok := parseHold(rival, now)
		if !ok {
			h = Hold{Kind: Foreign, Owner: rival}
		}
		d.Holds = []Hold{h}
	}
	if len(f.rest) > 0 {
		d.Ahead = int(next[int64](f))
	}
	if len(f.rest) > 0 {
		d.Hint, d.Look = strings.TrimPrefix(next[string](f), keys.prefix), millis(next[int64](f))
	}
	return d
}

func parseFound(f *fields, state State) *Detail {
	d, entries, queue := &Detail{State: state}, f.list(), f.list()
	for len(entries.rest) > 0 && !entries.bad {
		d.Holds = appendLive(d.Holds, "", next[string](entries), state.Clock)
	}
	d.Queue = parseQueue(queue, state.Clock)
	foreign, left := next[string](f), next[int64](f)
	if d.Data = foreign != "" && left == -1; foreign != "" && !d.Data {
		d.Holds = append(d.Holds, Hold{Kind: Foreign, Owner: foreign, Left: millis(left)})
	}
	f.bad = f.bad || entries.bad || queue.bad
	return d
}
