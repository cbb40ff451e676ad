package members

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/vote"
)

// maxAddrs is how many spellings of its address a place remembers.
const maxAddrs = 8

// A Record says which incarnations are the members of a set. It never changes once
// it is made. Its JSON is part of the stored format.
type Record struct {
	Stamp  script.Stamp `json:"stamp"`
	Places []Place      `json:"places"`
	// Removing says that a removal has not yet reached every member that remains.
	Removing bool `json:"removing,omitempty"`
}

// A Place is one vote of the set.
type Place struct {
	ID    string   `json:"id"`
	Nonce string   `json:"nonce"` // of its incarnation; empty while it has none
	Addrs []string `json:"addrs"` // at which clients have found it; the latest last
}

func newID() string { return rand.Text()[:10] }

func newPlace(addr, nonce string) Place { return Place{newID(), nonce, []string{addr}} }

// parseRecord returns nil for what is no record.
func parseRecord(text string) *Record {
	r := &Record{}
	if text == "" || json.Unmarshal([]byte(text), r) != nil || r.Stamp == "" || len(r.Places) == 0 || len(r.Places) > MaxNodes ||
		slices.ContainsFunc(r.Places, func(p Place) bool { return len(p.Addrs) == 0 }) {
		return nil
	}
	return r
}

func (r *Record) text() string {
	text, _ := json.Marshal(r) // it has only strings
	return string(text)
}

// stamp is empty for a nil record.
func (r *Record) stamp() script.Stamp {
	if r == nil {
		return ""
	}
	return r.Stamp
}

// Need returns how many places are a majority.
func (r *Record) Need() int { return vote.Majority(len(r.Places)) }

// placeOf returns the place that names the incarnation, or -1.
func (r *Record) placeOf(nonce string) int {
	if r == nil || nonce == "" {
		return -1
	}
	return slices.IndexFunc(r.Places, func(p Place) bool { return p.Nonce == nonce })
}

// admits reports whether a node that is out may take the place.
func (p Place) admits(addr string, report *script.Report) bool {
	// Rule known-address: any server in any client's list could oust a member.
	return slices.Contains(p.Addrs, addr) || (report != nil && report.Place == p.ID)
}

// Addr returns what to call the place.
func (p Place) Addr() string { return p.Addrs[len(p.Addrs)-1] }

func (p *Place) addAddr(addr string) {
	if !slices.Contains(p.Addrs, addr) {
		p.Addrs = slices.Concat(p.Addrs[max(len(p.Addrs)+1-maxAddrs, 0):], []string{addr})
	}
}

// members lists the places for people.
func (r *Record) members() string {
	var addrs []string
	for _, p := range r.Places {
		addrs = append(addrs, p.Addr())
	}
	return strings.Join(addrs, ", ")
}
