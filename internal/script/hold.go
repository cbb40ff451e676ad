package script

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A HoldKind is the first letter of an entry; lua/shared_grant.lua lists them.
type HoldKind byte

// The kinds of entry that are read from the nodes.
const (
	Writer       HoldKind = 'h'
	Reader       HoldKind = 'r'
	BrokenWriter HoldKind = 'H'
	BrokenReader HoldKind = 'R'
	Reservation  HoldKind = 'v'
	Marker       HoldKind = 'e'
	Watch        HoldKind = 'w'
	Readers      HoldKind = 's' // where the list of a name's readers starts
	Foreign      HoldKind = 'f' // a lock key of another library; Owner is a hash of its value
)

// Shared reports whether the entry is a reader's.
func (k HoldKind) Shared() bool { return k == Reader || k == BrokenReader }

// Broken reports whether the entry is a hold that cannot be renewed.
func (k HoldKind) Broken() bool { return k == BrokenWriter || k == BrokenReader }

// Held reports whether the entry is a hold in the ledger.
func (k HoldKind) Held() bool { return k == Writer || k == BrokenWriter || k.Shared() }

// A Hold is one entry of a node's ledger.
type Hold struct {
	Kind      HoldKind
	Name      string // only in the reply to a Scan
	Owner     string
	Token     int64
	Left, Age time.Duration
	Copy      int64 // the token of the writer that put it there, if one did
	About     About
}

// String names a hold for people: its label, and enough of its owner to tell
// it from the other holds with that label.
func (h Hold) String() string {
	if h.Kind == Foreign || len(h.Owner) != idLen {
		return "another Redlock client"
	}
	label, _ := h.About.Split()
	if serial, err := strconv.ParseUint(h.Owner[clientLen:], 32, 64); err == nil && h.Owner[clientLen] == '0' {
		return fmt.Sprintf("%s#%s%d", label, h.Owner[:4], serial)
	}
	return label + "#" + h.Owner[:6]
}

// parseHold reads an entry. It returns false for one that is only the node's own business.
func parseHold(text string, now time.Time) (h Hold, ok bool) {
	var part [8]string
	for i := range part {
		part[i], text, _ = strings.Cut(text, " ")
	}
	kind, id, token, expires, since, copied, about := part[0], part[1], part[2], part[4], part[5], part[6], part[7]
	if len(kind) != 1 || !strings.ContainsAny(kind, "hHrRvews") || (len(id) != idLen && kind != "w") {
		return h, false
	}
	ms := now.UnixMilli()
	return Hold{
		Kind: HoldKind(kind[0]), Owner: id, Token: number(token), Copy: number(copied), About: About(about),
		Left: millis(number(expires) - ms), Age: max(millis(ms-number(since)), 0),
	}, true
}

// relative formats the hold for lua/install.lua.
func (h Hold) relative() string {
	return fmt.Sprintf("%c %s %d 0 %d %d 0 %s", h.Kind, h.Owner, h.Token, Millis(h.Left), Millis(h.Age), h.About)
}

// appendLive appends the entries of a text, one to a line, that have not expired.
func appendLive(holds []Hold, name, text string, now time.Time) []Hold {
	for line := range strings.SplitSeq(text, "\n") {
		if h, ok := parseHold(line, now); ok && h.Left > 0 {
			h.Name = name
			holds = append(holds, h)
		}
	}
	return holds
}

// parsePage reads fields of the ledger; lua/shared_ledger.lua gives their format.
func parsePage(keys Keys, f *fields, now time.Time) (holds []Hold) {
	for len(f.rest) > 0 && !f.bad {
		field, value := next[string](f), next[string](f)
		key, isRecord := strings.CutPrefix(field, "=")
		if !isRecord {
			key = field[min(1+idLen, len(field)):]
		}
		if parts := strings.SplitN(value, " ", 3); strings.HasPrefix(field, "+") {
			value = parts[len(parts)-1]
		}
		holds = appendLive(holds, strings.TrimPrefix(key, keys.prefix), value, now)
	}
	return holds
}

// A Queued is one member of a queue.
type Queued struct {
	Ticket  int64
	Callers int
	Label   string // if it is known
}

func parseQueue(f *fields, now time.Time) (queue []Queued) {
	const ticketEnd = 1 + 16
	for len(f.rest) > 0 && !f.bad {
		part := strings.Split(next[string](f), " ")
		if len(part) > 2 && len(part[0]) > ticketEnd && number(part[2]) > now.UnixMilli() {
			label, _ := About(part[len(part)-1]).Split()
			queue = append(queue, Queued{number(part[0][1:ticketEnd]), int(number(part[1])), label})
		}
	}
	return queue
}
