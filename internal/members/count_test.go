package members

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/script"
)

// setOf returns a set of three listed nodes that are never asked, with a record of the named incarnations.
func setOf(t *testing.T, nonces ...string) *Set {
	var sources []node.Source
	record := &Record{Stamp: script.NewStamp("set", 5, 0)}
	for i := range 3 {
		sources = append(sources, node.Source{Addr: fmt.Sprint(i)})
	}
	for i, nonce := range nonces {
		record.Places = append(record.Places, Place{fmt.Sprint("p", i), nonce, []string{fmt.Sprint(i)}})
	}
	s := New(sources, nil, node.Config{MaxTTL: time.Second, Timeout: time.Second}, nil)
	t.Cleanup(s.Close)
	s.record.Store(record)
	return s
}

func TestVotesCountOnceForEachNamedIncarnation(t *testing.T) {
	s := setOf(t, "a", "b", "c", "d", "e")
	count := newCount(s.roster.Load(), s.Record())
	for i, voter := range []string{"a", "a", "struck"} {
		count.add(i, script.Reply{Code: script.OK, Voter: voter}, time.Now())
	}
	if count.Yes != 1 || count.Need != 3 {
		t.Fatalf("%+v", count.Tally)
	}
}

func TestRepliesToAnEarlierRecordDoNotCount(t *testing.T) {
	s := setOf(t, "a", "b", "c")
	r := &Round{set: s, op: &script.Op{}, count: newCount(s.roster.Load(), s.Record())}
	if r.Receive(0, &r.first, script.Reply{Code: script.OK, Voter: "a"}); r.Count().Yes != 0 {
		t.Fatal("it counted")
	}
}

func TestHandOffNeedsOneTokenUnderAKnownRecord(t *testing.T) {
	s := setOf(t, "a", "b", "c")
	handOff, stamp := newCount(s.roster.Load(), s.Record()).HandOff(), s.Record().Stamp
	votes := []script.Message{
		{Voter: "c", Token: 8, Stamp: stamp}, {Voter: "a", Token: 7, Stamp: stamp}, {Voter: "a", Token: 7, Stamp: stamp},
		{Voter: "b", Token: 7, Stamp: script.NewStamp("set", 5, 1)}, {Voter: "b", Token: 7, Stamp: script.NewStamp("other", 1, 0)},
		{Voter: "b", Token: 7, Stamp: script.NewStamp("set", 4, 9)},
	}
	for i, m := range votes {
		if granted := handOff.Add(m); granted != (i == len(votes)-1) {
			t.Fatalf("after vote %d: %t", i, granted)
		}
	}
}

// surveyOf returns the survey in which the nodes give these reports. One that is named votes.
func surveyOf(s *Set, reports ...script.Report) *Survey {
	count := newCount(s.roster.Load(), s.Record())
	for i, report := range reports {
		state := script.State{Report: &report, Stamp: parseRecord(report.Record).stamp()}
		if s.Record().placeOf(report.Nonce) >= 0 {
			state.Voter, state.Stamp = report.Nonce, s.Record().Stamp
		}
		count.Replies = append(count.Replies, Reply{Node: i, Detail: &script.Detail{State: state}})
	}
	return s.classify(count)
}

func TestWhenASetMayBeFoundedAgain(t *testing.T) {
	s, long := setOf(t, "a", "b", "c"), time.Hour
	own := s.Record().text()
	for want, reports := range map[string][]script.Report{
		"0s true":     {{Nonce: "a"}, {Nonce: "x", Waited: long}, {Nonce: "y"}},
		"1.012s true": {{Nonce: "x", Waited: long}, {Nonce: "y"}, {Nonce: "z"}},
		"0s false":    {{Nonce: "a"}, {Nonce: "x", Why: script.Struck, Waited: long, Record: own}, {Nonce: "y", Why: script.Struck, Waited: long, Record: own}},
		"512ms true":  {{Nonce: "a"}, {Nonce: "x", Waited: long, Stalled: 500 * time.Millisecond}},
	} {
		if got := strings.TrimSpace(fmt.Sprintln(surveyOf(s, reports...).Wait())); got != want {
			t.Errorf("%+v: %s, want %s", reports, got, want)
		}
	}
}

func TestNodeOfALivingSetIsNeverErased(t *testing.T) {
	s := setOf(t, "a", "b", "")
	for addr, dead := range map[string]bool{"1": true, "elsewhere": false} {
		other := &Record{Stamp: script.NewStamp("other", 0, 0), Places: []Place{newPlace("0", "x"), newPlace(addr, "y"), newPlace("2", "z")}}
		if v := surveyOf(s, script.Report{Nonce: "a"}, script.Report{Nonce: "b"}, script.Report{Nonce: "z", Record: other.text()}); v.isOfDeadSet(v.peer(2)) != dead {
			t.Errorf("with a member at %s: %t", addr, !dead)
		}
	}
}
