package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/redlock/redlock"
)

// A report is the output of status. Its JSON is for scripts, and must stay compatible.
type report struct {
	Nodes    []nodeReport `json:"nodes"`
	Set      string       `json:"set"`
	Members  int          `json:"members"`
	Unlisted []string     `json:"unlisted"`
	Voting   int          `json:"voting"`
	Quorum   int          `json:"quorum"`
	Spare    int          `json:"spare"` // how many more may fail; negative without a quorum
	Warnings []string     `json:"warnings"`
	Lock     *lockReport  `json:"lock,omitempty"`
}

type nodeReport struct {
	Addr       string  `json:"addr"`
	Voting     bool    `json:"voting"`
	Stranger   bool    `json:"stranger"`
	RoundTrip  seconds `json:"round_trip_seconds"`
	Quarantine seconds `json:"quarantine_seconds"`
	Error      string  `json:"error,omitempty"`
	Holder     string  `json:"holder,omitempty"`
}

type lockReport struct {
	Name     string        `json:"name"`
	Known    bool          `json:"known"` // a majority voted; otherwise the rest is a guess
	Holders  []string      `json:"holders"`
	Held     bool          `json:"held"`
	Shared   bool          `json:"shared"`
	Broken   bool          `json:"broken"`
	Since    time.Time     `json:"since,omitzero"`
	Age      seconds       `json:"age_seconds"`
	Left     seconds       `json:"left_seconds"`
	Waiters  int           `json:"waiters"`
	Waiting  []string      `json:"waiting"`
	Reserved bool          `json:"reserved"`
	Token    int64         `json:"token"`
	Value    string        `json:"value"`
	Related  []*lockReport `json:"related,omitempty"` // what matches a pattern, or the slots of a name
}

type seconds float64

func (s seconds) String() string {
	d := time.Duration(s * seconds(time.Second))
	switch {
	case d >= time.Minute:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d >= 10*time.Millisecond:
		return d.Round(time.Millisecond).String()
	}
	return d.Round(10 * time.Microsecond).String()
}

func newReport(s redlock.Status, err error) report {
	r := report{Set: s.Set, Members: s.Members, Unlisted: append([]string{}, s.Unlisted...), Quorum: s.Quorum, Warnings: []string{}}
	for _, n := range s.Nodes {
		node := nodeReport{Addr: n.Addr, Voting: n.Voting, Stranger: n.Stranger, RoundTrip: seconds(n.RoundTrip.Seconds()), Quarantine: seconds(n.Quarantine.Seconds()), Holder: n.Holder}
		if n.Voting {
			r.Voting++
		} else {
			node.Error = n.Err.Error()
		}
		r.Nodes = append(r.Nodes, node)
		for _, warning := range n.Warnings {
			r.Warnings = append(r.Warnings, n.Addr+": "+warning)
		}
	}
	r.Spare = r.Voting - r.Quorum
	for _, addr := range s.Unlisted {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s is a member that this list lacks; list it, or run: redlock nodes remove %[1]s", addr))
	}
	if n := r.Members; n%2 == 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%d nodes survive no more failures than %d; use an odd number", n, n-1))
	}
	if s.Name != "" {
		r.Lock = newLockReport(s, err == nil)
	}
	return r
}

func newLockReport(s redlock.Status, known bool) *lockReport {
	l := &lockReport{
		Name: s.Name, Known: known, Holders: append([]string{}, s.Holders...), Held: s.Held, Shared: s.Shared, Broken: s.Broken, Reserved: s.Reserved,
		Age: seconds(s.Age.Seconds()), Left: seconds(s.Left.Seconds()), Waiters: s.Waiters, Waiting: append([]string{}, s.Waiting...), Token: s.Token, Value: s.Value,
	}
	if s.Age > 0 {
		l.Since = time.Now().Add(-s.Age).Round(time.Second)
	}
	return l
}

const wildcards = "*?["

// findRelated looks for what was probably meant by a name that nobody holds.
func (l *lockReport) findRelated(ctx context.Context, client *redlock.Client) {
	prefix, matches := l.Name+":", func(name string) bool {
		_, err := strconv.ParseUint(name[len(l.Name)+1:], 10, 16)
		return err == nil
	}
	if i := strings.IndexAny(l.Name, wildcards); i >= 0 {
		prefix, matches = l.Name[:i], func(name string) bool {
			matched, _ := path.Match(strings.ReplaceAll(l.Name, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00")) // a slash is like any other character
			return matched
		}
	}
	for status, err := range client.List(ctx, prefix) {
		if err != nil || len(l.Related) == mostSorted {
			break
		} else if matches(status.Name) {
			l.Related = append(l.Related, newLockReport(status, true))
		}
	}
	slices.SortFunc(l.Related, func(a, b *lockReport) int { return strings.Compare(a.Name, b.Name) })
}

func (r report) print(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tROUND TRIP\tSTATE")
	for _, n := range r.Nodes {
		trip, state := "-", cmp.Or(n.Error, "voting")
		if n.RoundTrip > 0 {
			trip = n.RoundTrip.String()
		}
		if n.Quarantine > 0 {
			state += fmt.Sprintf("; %v to go", n.Quarantine)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", escape(n.Addr), trip, escape(state))
	}
	_ = table.Flush()
	if fmt.Fprintln(out); r.Set != "" {
		fmt.Fprintf(out, "Set %s has %s.\n", escape(r.Set), members(r.Members))
	}
	fmt.Fprintf(out, "%d of %d nodes vote, and a lock needs %d: ", r.Voting, r.Members, r.Quorum)
	switch {
	case r.Spare < 0:
		fmt.Fprintln(out, "no lock can be taken.")
	case r.Spare == 0:
		fmt.Fprintln(out, "no more may fail.")
	default:
		fmt.Fprintf(out, "%d more may fail.\n", r.Spare)
	}
	for _, warning := range r.Warnings {
		fmt.Fprintln(out, "Warning:", escape(warning))
	}
	if r.Lock != nil {
		r.Lock.print(out)
	}
}

func members(n int) string {
	if n == 1 {
		return "1 member"
	}
	return fmt.Sprint(n, " members")
}

func (l *lockReport) print(out io.Writer) {
	state := "is held by"
	switch {
	case len(l.Holders) == 0 && l.Known && strings.ContainsAny(l.Name, wildcards):
		fmt.Fprintf(out, "\n%q looks like a pattern. Of the locks that match it:\n", l.Name)
		printTable(out, l.Related)
		return
	case len(l.Related) > 0:
		fmt.Fprintf(out, "\n%q has slots that are taken:\n", l.Name)
		printTable(out, l.Related)
		return
	case len(l.Holders) == 0 && l.Known:
		state = "is free."
	case len(l.Holders) == 0:
		state = "may or may not be held."
	case !l.Known:
		state = "may be held by"
	case l.Broken:
		state = "was broken, and waits for the expiry of"
	case l.Reserved && l.Held:
		state = "is reserved, and held by"
	case l.Reserved:
		state = "is reserved, and was last taken by"
	case l.Shared:
		state = "is shared by"
	}
	fmt.Fprintf(out, "\n%q %s\n", l.Name, state)
	for _, holder := range l.Holders {
		fmt.Fprintf(out, "  %s\n", escape(holder))
	}
	if !l.Since.IsZero() {
		fmt.Fprintf(out, "Since:   %s (%v)\n", l.Since.Format(time.DateTime+" MST"), l.Age)
	}
	if l.Token != 0 {
		fmt.Fprintf(out, "Token:   %d\n", l.Token)
	}
	if l.Value != "" {
		fmt.Fprintf(out, "Value:   %s\n", escape(l.Value))
	}
	if len(l.Holders) > 0 {
		fmt.Fprintf(out, "Expires: in %v, unless renewed\n", l.Left)
	}
	if len(l.Holders) > 0 || l.Waiters > 0 {
		fmt.Fprintf(out, "Waiting: %d\n", l.Waiters)
	}
	if len(l.Waiting) > 0 {
		fmt.Fprintf(out, "Next:    %s\n", some(l.Waiting))
	}
}
