package script

import (
	"crypto/rand"
	"hash/crc32"
	"strconv"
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

// The kinds of operation.
const (
	Acquire         Kind = iota // take the name for Owner and offer Token, or wait in Entry
	Renew                       // like Acquire, but past the queue; it need not offer a token
	Pin                         // like Renew, but a time past MaxTTL never takes a free key
	Peek                        // would Acquire be refused? If so, wait in Entry
	Break                       // turn Owner's hold into a tombstone that lasts for Millis or more
	BreakEverywhere             // like Break, and also where Owner has no hold but could get one
	Release                     // end Owner's hold after Millis, and keep or give up Entry
	Read                        // report what admission needs
	Inspect                     // also report the name's holders and waiters
	Admit                       // end the quarantine whose nonce is Owner, if it has lasted Millis, with Token as the floor
	Stall                       // record that the quarantine whose nonce is Owner found no majority to reseed from
)

// An Op is one operation, the same for every node. It must not change once submitted.
type Op struct {
	Kind   Kind
	Shared bool
	Target Target
	Owner  string
	Millis int64
	Token  Token
	Entry  Entry
}

// Takes reports whether the operation may leave a hold on the node.
func (op *Op) Takes() bool { return op.Kind == Acquire || op.Renews() }

// Renews reports whether the operation is for a hold that was granted.
func (op *Op) Renews() bool { return op.Kind == Renew || op.Kind == Pin }

// Millis returns d in milliseconds, rounded up so that a key never expires early.
func Millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return max(ms, 0)
}

// A Token is a fencing token, formatted once for all nodes. The zero Token is none.
type Token struct{ text string }

// NewToken returns the token with the given value, or none for 0.
func NewToken(value int64) Token {
	if value == 0 {
		return Token{}
	}
	return Token{strconv.FormatInt(value, 10)}
}

// A Target is where a name lives on a node.
type Target struct {
	key  string
	mark string // its field in the meta hash
}

// NewTarget locates a name. The empty name stands for the node itself.
func NewTarget(prefix, name string) Target {
	if name == "" {
		return Target{key: prefix + Reserved + "meta"}
	}
	return Target{key: prefix + name, mark: strconv.Itoa(int(crc32.ChecksumIEEE([]byte(name)) % marks))}
}

// An Entry is a waiter's turn in a queue. The zero Entry comes after everyone.
type Entry struct{ text string }

const (
	ticketLen = 16
	placeLen  = 1 + ticketLen + idLen
)

// NewEntry returns the entry of a waiter with the given ticket. The nodes keep it
// as a place for that many callers; with none, it only gives the waiter's turn.
func NewEntry(shared bool, ticket int64, waiter string, callers int) Entry {
	const pad = 1e16 // its leading 1 is overwritten by the mode
	var buf [placeLen + 8]byte
	text := strconv.AppendInt(buf[:0], pad+min(max(ticket, 0), pad-1), 10)
	text[0] = 'w'
	if shared {
		text[0] = 'r'
	}
	text = append(text, waiter...)
	if callers > 0 {
		text = strconv.AppendInt(text, int64(callers), 10)
	}
	return Entry{string(text)}
}

// Leaving returns the entry with which a Release gives up the place.
func (s Entry) Leaving() Entry { return Entry{s.text[:min(len(s.text), placeLen)]} }

// Kept reports whether the nodes keep a place for the entry.
func (s Entry) Kept() bool { return len(s.text) > placeLen }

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

// Channel returns where the nodes publish to this client.
func (g *IDs) Channel(prefix string) string { return prefix + Reserved + "client:" + g.client }
