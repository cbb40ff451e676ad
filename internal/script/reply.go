package script

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// MaxToken bounds tokens: past it, Lua and JSON numbers skip integers.
const MaxToken = 1<<53 - 1

// A Code is the gist of a reply.
type Code uint8

// The codes of a Reply.
const (
	OK      Code = iota + 1
	Behind       // the key is ours, but the token is not above Reply.Token
	Taken        // by Reply.Holds, or an earlier waiter
	Out          // the node is in quarantine
	Broken       // the hold is a tombstone
	Failed       // see Reply.Err
	Absent       // the node lacks the hold that was to be buried or pinned
	Skipped      // a Release was not sent, because the node has nothing to drop
)

// A Reply is one node's answer to one operation.
type Reply struct {
	Code Code
	Err  error // for Out and Failed
	*Detail
}

// Detail is the rest of a reply to Read or Inspect, or of one that is Behind or Taken.
type Detail struct {
	Token int64         // Behind: the token to exceed. Read, Inspect: the highest the node knows
	Left  time.Duration // Taken: until the obstacle lapses
	Ahead bool          // Taken: a conflicting waiter is ahead
	Holds []Hold        // Taken: at most one

	State   State         // Read, Inspect
	MaxTTL  time.Duration // Read, Inspect: the largest in use
	Policy  string        // Inspect: the eviction policy, if memory is limited
	HasInfo bool          // Inspect: the guard can read INFO
	Data    bool          // Inspect: the key has no expiry, so is no lock
	Waiters int           // Inspect
}

// A Hold is one owner's entry for a name on one node.
type Hold struct {
	Owner   string
	Label   string
	Since   time.Time     // by the node's clock
	Left    time.Duration // Inspect: until it expires
	Broken  bool
	Shared  bool
	Foreign bool // not written by this library; Owner is a hash of the value
}

// String names a hold for people: its label, and enough of its owner to tell
// it from the other holds with that label.
func (h Hold) String() string {
	if h.Foreign {
		return "another Redlock client"
	}
	serial, _ := strconv.ParseUint(h.Owner[clientLen:], 32, 64)
	return fmt.Sprintf("%s#%s%d", h.Label, h.Owner[:4], serial)
}

// State is what a node says about itself with every batch that is not just releases.
type State struct {
	Voting bool
	Server string // the same for two addresses of one server
	Clock  time.Time

	// The rest describes a quarantine.
	Nonce   string
	Why     string
	Waited  time.Duration
	Stalled time.Duration // since the first failed reseed; negative if none
}

var errMalformed = errors.New("malformed reply from the lock script")

// fields reads an array from the script. A missing or mistyped element makes it bad.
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

func (f *fields) decimal() int64 {
	n, err := strconv.ParseInt(next[string](f), 10, 64)
	f.bad = f.bad || err != nil || n < 0 || n > MaxToken
	return n
}

func (f *fields) time() time.Time { return time.Unix(f.decimal(), f.decimal()*1000) }

func (f *fields) millis() time.Duration {
	const limit = int64(1<<63-1) / int64(time.Millisecond)
	return time.Duration(min(max(next[int64](f), -limit), limit)) * time.Millisecond
}

func (f *fields) holds() []Hold {
	list := fields{rest: next[[]any](f)}
	holds := make([]Hold, len(list.rest))
	for i := range holds {
		holds[i] = parseHold(next[string](&list))
	}
	f.bad = f.bad || list.bad
	return holds
}

// parseHold reads a lock value; lua/batch.lua gives the format.
func parseHold(value string) Hold {
	if part := strings.SplitN(value, ":", 6); len(part) == 6 && part[0] == "redlock" && len(part[2]) == idLen {
		seconds, micros, _ := strings.Cut(part[4], ".")
		f := fields{rest: []any{seconds, micros}}
		if since := f.time(); !f.bad {
			return Hold{Owner: part[2], Label: part[5], Since: since, Broken: part[1] == "b", Shared: part[3] == ""}
		}
	}
	return Hold{Owner: value, Foreign: true}
}

// parseState reads the guard's report. The State has no Server if the batch ran
// without the guard.
func parseState(replies []any) (State, error) {
	outer := fields{rest: replies}
	f := fields{rest: next[[]any](&outer)}
	if outer.bad {
		return State{}, errMalformed
	}
	if len(f.rest) == 0 {
		return State{}, nil
	}
	word := next[string](&f)
	if refusal := guardRefusals[word]; refusal != nil {
		return State{}, refusal
	}
	s := State{Voting: word == "voting", Clock: f.time(), Server: next[string](&f)}
	if !s.Voting {
		s.Nonce, s.Why, s.Waited, s.Stalled = next[string](&f), next[string](&f), f.millis(), f.millis()
	}
	if f.bad || s.Server == "" {
		return State{}, errMalformed
	}
	return s, nil
}

// Decode reads the script's answer to the operations, and appends a reply for each.
func Decode(replies []Reply, raw []any, ops []*Op) (State, []Reply, error) {
	state, err := parseState(raw)
	if err != nil {
		return State{}, nil, err
	}
	for _, op := range ops {
		if op.Kind == Read || op.Kind == Inspect || (op.Kind != Release && state.Server == "") {
			replies = append(replies, Reply{Code: Failed, Err: errMalformed}) // unless its reply is listed
		} else {
			replies = append(replies, Reply{Code: OK})
		}
	}
	for f := (fields{rest: raw[1:]}); len(f.rest) > 0; {
		i, reply := next[int64](&f)-1, next[any](&f)
		if f.bad || i < 0 || i >= int64(len(ops)) {
			return State{}, nil, errMalformed
		}
		replies[i] = parseReply(ops[i].Kind, reply, &state)
	}
	return state, replies, nil
}

var codes = map[string]Code{"ok": OK, "behind": Behind, "taken": Taken, "out": Out, "broken": Broken, "absent": Absent}

// parseReply reads the reply to one operation.
func parseReply(kind Kind, raw any, state *State) Reply {
	list, ok := raw.([]any)
	if !ok {
		list = []any{raw}
	}
	f := fields{rest: list}
	word := next[string](&f)
	r := Reply{Code: codes[word]}
	switch {
	case word == "failed":
		r = Reply{Code: Failed, Err: Explain(next[string](&f))}
	case word == "data":
		r = Reply{Code: Failed, Err: ErrData}
	case kind == Read || kind == Inspect:
		r.Detail = parseReport(kind, &f, state)
		f.bad = f.bad || (r.Code != OK && r.Code != Out)
	case r.Code == Behind:
		r.Detail = &Detail{Token: f.decimal()}
	case r.Code == Taken:
		r.Detail = &Detail{Left: f.millis(), Ahead: next[int64](&f) == 1, Holds: f.holds()}
	}
	if f.bad || r.Code == 0 {
		return Reply{Code: Failed, Err: errMalformed}
	}
	if r.Code == Out {
		r.Err = &Quarantine{Why: state.Why, Waited: state.Waited}
	}
	return r
}

func parseReport(kind Kind, f *fields, state *State) *Detail {
	d := &Detail{State: *state, Token: f.decimal(), MaxTTL: f.millis()}
	if kind == Inspect {
		d.Policy, d.HasInfo = next[string](f), next[int64](f) == 1
		d.Data, d.Waiters, d.Holds = next[int64](f) == -1, int(next[int64](f)), f.holds()
		lefts := fields{rest: next[[]any](f)}
		for i := range d.Holds {
			d.Holds[i].Left = max(lefts.millis(), 0)
		}
		f.bad = f.bad || lefts.bad
	}
	return d
}
