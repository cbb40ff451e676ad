package script

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// Reserved starts every key and channel of our own, after the user's prefix.
const Reserved = "__redlock:"

// marks is the number of high-water marks on a node. It and the hash in
// NewTarget are part of the stored format: a name must find its mark again.
const marks = 16384

// A Kind is what an operation does.
type Kind uint8

// The kinds of operation. lua/ has the script of each.
const (
	Acquire Kind = iota // take the name for Owner and offer Token, or wait in Entry
	Peek                // would Acquire be refused?
	Renew               // extend Owner's hold, past the queue
	Raise               // like Renew, and offer Token
	Reserve             // keep Owner's name for Reservation, for Millis
	Release             // end Owner's hold, keep or give up Entry, and offer Token for a hand-off
	Finish              // void what Owner holds or has reserved below Token, for Millis
	Inspect             // report on the name, and tell its watchers of changes for Millis
	Read                // report on the node
	Sweep               // clear a page of the ledger
	Scan                // return a page of the ledger
	Promise             // give the writer Owner the lock on the record, for Millis
	Store               // store a record
	Install             // merge copied holds
	Drop                // remove copied holds
	Claim               // promise a blank node to a new set
	Erase               // make a node blank
	Stall               // note that no voting majority was found
)

// An Op is one operation, the same for every node. It must not change once submitted.
type Op struct {
	Kind        Kind
	Shared      bool
	Stamp       Stamp // of the record that its votes are counted by
	Target      Target
	Owner       string
	Millis      int64
	Token       int64
	About       About
	Entry       Entry
	Reservation string // its id; an Acquire passes it, and an Inspect reports its marker
	*Step
}

// A Step is the rest of an operation on the set's record or on a whole ledger.
type Step struct {
	Nonce  string // of the incarnation that it is meant for
	Record string
	Floor  int64
	Holds  []Hold
	Cursor string
	Void   int64 // Reserve: for how many ms to void the reservation's earlier versions
}

// Takes reports whether the operation may leave a hold on the node.
func (op *Op) Takes() bool { return op.Kind == Acquire || op.Renews() }

// Renews reports whether the operation is for a hold that was granted.
func (op *Op) Renews() bool { return op.Kind == Renew || op.Kind == Raise }

// Ends reports whether the operation frees a name, and so is worth sending again.
func (op *Op) Ends() bool { return op.Kind == Release || op.Kind == Finish }

// Urgent reports whether holders depend on the operation, so that it goes first.
func (op *Op) Urgent() bool {
	return op.Kind != Acquire && op.Kind != Peek && op.Kind != Inspect && op.Kind != Sweep
}

// A Stamp names one version of one set's record. The empty Stamp is none.
type Stamp string

// NewStamp returns the stamp of a writer's step.
func NewStamp(set string, token int64, step int) Stamp {
	return Stamp(fmt.Sprintf("%s.%016d.%03d", set, token, step))
}

// Set returns the id of the set.
func (s Stamp) Set() string {
	set, _, _ := strings.Cut(string(s), ".")
	return set
}

// Token returns the token of the writer.
func (s Stamp) Token() int64 {
	_, rest, _ := strings.Cut(string(s), ".")
	text, _, _ := strings.Cut(rest, ".")
	token, _ := strconv.ParseInt(text, 10, 64)
	return token
}

// Before reports whether other is a later version of the same set.
func (s Stamp) Before(other Stamp) bool { return s < other && s.Set() == other.Set() }

// About is a holder's label and value, as the nodes store them.
type About string

// NewAbout escapes a label and a value.
func NewAbout(label, value string) About {
	return About(url.QueryEscape(label) + "," + url.QueryEscape(value))
}

// Split returns the label and the value.
func (a About) Split() (label, value string) {
	label, value, _ = strings.Cut(string(a), ",")
	label, _ = url.QueryUnescape(label)
	value, _ = url.QueryUnescape(value)
	return label, value
}

// Millis returns d in milliseconds, rounded up so that a key never expires early.
func Millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return max(ms, 0)
}

// A Target is where a name lives on a node.
type Target struct {
	key    string
	prefix uint16 // its length
	mark   uint16 // the field of the name's mark
}

// NewTarget locates a name.
func NewTarget(prefix, name string) Target {
	return Target{prefix + name, uint16(len(prefix)), uint16(crc32.ChecksumIEEE([]byte(name)) % marks)}
}

// Name returns the name without the prefix.
func (t Target) Name() string { return t.key[t.prefix:] }

// A Waiter is what the nodes know of a caller in a queue.
type Waiter struct {
	ID      string
	Ticket  int64 // its turn
	Shared  bool
	Callers int           // that it stands for. With none it has its turn, but no place is kept
	Attempt int           // above 0, it takes a hand-off, which then answers this attempt
	Pointed bool          // a majority has pointed it to this name of its group, and it is in the queue already
	Group   string        // of a LockAny's names; empty for the queue of one name
	Period  time.Duration // between looks through the group's names
}

// An Entry is a Waiter, formatted once for all nodes. The zero Entry comes after everyone.
type Entry struct {
	text          string
	kept, handOff bool
}

// Entry formats the waiter; lua/shared_waiters.lua reads it. One without an id has no Entry.
func (w Waiter) Entry() Entry {
	if w.ID == "" {
		return Entry{}
	}
	mode := 'w'
	if w.Shared {
		mode = 'r'
	}
	attempt := w.Attempt
	if w.Pointed {
		attempt = 1
	}
	text := fmt.Sprintf("%c%016d%s %d %d %s %d", mode, min(max(w.Ticket, 0), MaxToken), w.ID, w.Callers, attempt, cmp.Or(w.Group, "0"), Millis(w.Period))
	return Entry{text, w.Callers > 0, w.Callers > 0 && w.Attempt > 0}
}

// Kept reports whether the nodes keep a place for the entry.
func (e Entry) Kept() bool { return e.kept }

// TakesHandOff reports whether a node that refuses the attempt may still grant it later.
func (e Entry) TakesHandOff() bool { return e.handOff }

// Digest returns an id that stands for the texts, and does not reveal them.
func Digest(texts ...string) string {
	hash := sha256.New()
	for _, text := range texts {
		_, _ = hash.Write(binary.AppendUvarint(nil, uint64(len(text))))
		_, _ = io.WriteString(hash, text)
	}
	return base32.StdEncoding.EncodeToString(hash.Sum(nil))[:idLen]
}

const (
	clientLen = 16
	idLen     = clientLen + 10
)

// IDs makes the ids of one client's owners and waiters. Each starts with the
// client's random id, which tells a node where to publish.
type IDs struct {
	client string
	last   atomic.Uint64
}

// NewIDs returns the ids of a new client.
func NewIDs() *IDs { return &IDs{client: rand.Text()[:clientLen]} }

// Next returns an id that no client has used.
func (g *IDs) Next() string {
	const pad = 1 << 50 // 1 and ten zeros in base 32
	var buf [idLen]byte
	id := strconv.AppendUint(buf[:clientLen-1], pad+g.last.Add(1), 32)
	copy(id, g.client)
	return string(id)
}

// Made reports whether the id is one of this client's.
func (g *IDs) Made(id string) bool { return strings.HasPrefix(id, g.client) }
