package script

import (
	"strings"
	"time"
)

// A MessageKind says what a node has published.
type MessageKind string

// The kinds of message. All but Vote are hints, and any may be lost.
const (
	Wake      MessageKind = "wake"    // the waiter ID may be next, perhaps for Name
	Vote      MessageKind = "vote"    // Voter has handed the name off to the waiter ID
	Probe     MessageKind = "probe"   // only finds out whether anybody listens
	Offered   MessageKind = "offered" // from the client itself: Name seems free
	WasBroken MessageKind = "broken"  // the hold ID was broken
	Changed   MessageKind = "changed" // something has happened to the watched Name
	Renewed   MessageKind = "renewed" // Voter has renewed the hold ID of the watched Name for TTL
)

// A Message is what a node publishes to a client.
type Message struct {
	Kind  MessageKind
	ID    string
	Name  string
	Voter string
	TTL   time.Duration

	// The rest is for a Vote.
	Owner   string
	Attempt int
	Token   int64
	Stamp   Stamp
}

// ParseMessage reads what arrived on one of the node's channels.
func (k Keys) ParseMessage(channel, payload string) Message {
	word := func() (text string) {
		text, payload, _ = strings.Cut(payload, " ")
		return text
	}
	m := Message{Kind: MessageKind(word()), ID: word()}
	switch m.Kind {
	case Wake:
		m.Name = strings.TrimPrefix(payload, k.prefix)
	case Vote:
		m.Owner, m.Attempt, m.Token, m.Voter, m.Stamp = word(), int(number(word())), number(word()), word(), Stamp(word())
	case Changed, Renewed:
		m.Name, m.Voter, m.TTL = strings.TrimPrefix(channel, k.WatchChannel("")), word(), millis(number(word()))
	}
	return m
}
