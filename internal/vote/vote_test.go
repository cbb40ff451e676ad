package vote

import (
	"slices"
	"strings"
	"testing"
)

// A round is written with a letter for each node: y yes, b behind, n no, k broken,
// a absent, u unusable, ? pending. Order does not matter, so the letters are sorted.
const replies = "ybnkau"

type round string

func (r round) count(kinds string) (n int) {
	for _, reply := range r {
		n += strings.Count(kinds, string(reply))
	}
	return n
}

func (r round) tally(need int) Tally {
	return Tally{need, r.count("y"), r.count("b"), r.count("n"), r.count("k"), r.count("a"), r.count("u"), r.count("?")}
}

// eachRound calls f for every round of up to seven nodes, and every majority that
// a client which lists that many may need.
func eachRound(f func(r round, need int)) {
	var extend func(r round, rest string)
	extend = func(r round, rest string) {
		for need := 1; need <= 4 && r != ""; need++ {
			f(r, need)
		}
		for i := 0; i < len(rest) && len(r) < 7; i++ {
			extend(r+round(rest[i]), rest[i:])
		}
	}
	extend("", replies+"?")
}

// settled tries every way in which the pending nodes might reply. It returns the
// outcome if all ways agree, and otherwise the zero value.
func settled[T comparable](r round, from string, final func(round) T) (outcome T) {
	if !strings.Contains(string(r), "?") {
		return final(r)
	}
	var outcomes []T
	for i := range from {
		outcomes = append(outcomes, settled(round(strings.Replace(string(r), "?", from[i:i+1], 1)), from[i:], final))
	}
	if len(slices.Compact(outcomes)) == 1 {
		return outcomes[0]
	}
	return outcome
}

func TestAcquiredAgreesWithANaiveVersion(t *testing.T) {
	eachRound(func(r round, need int) {
		final := func(r round) Attempt {
			for i, kinds := range []string{"y", "yb", "ybnk", "ybnka"} {
				if r.count(kinds) >= need {
					return []Attempt{Granted, TokenTooLow, Taken, NoQuorum}[i]
				}
			}
			return Misconfigured
		}
		want := settled(r, replies, final)
		if final(r) == TokenTooLow {
			want = TokenTooLow
		}
		if got := Acquired(r.tally(need)); got != want {
			t.Fatalf("%s, needing %d: got %d, want %d", r, need, got, want)
		}
		if got := Split(r.tally(need)); got != (want == Open && r.count("ybnk") >= need) {
			t.Fatalf("%s, needing %d: split is %t", r, need, got)
		}
	})
}

func TestDecisionsAgreeWithNaiveVersions(t *testing.T) {
	for name, question := range map[string]struct {
		decide func(Tally) Decision
		counts string
	}{"renewed": {Renewed, "y"}, "released": {Released, "ybnk"}, "finished": {Finished, "y"}, "answered": {Answered, "ybnk"}} {
		eachRound(func(r round, need int) {
			want := settled(r, replies, func(r round) Decision {
				return map[bool]Decision{true: Yes, false: No}[r.count(question.counts) >= need]
			})
			if got := question.decide(r.tally(need)); got != want {
				t.Fatalf("%s: %s, needing %d: got %d, want %d", name, r, need, got, want)
			}
		})
	}
}

func TestMajoritiesOverlap(t *testing.T) {
	for n := 1; n <= 31; n++ {
		if m := Majority(n); 2*m <= n || 2*(m-1) > n {
			t.Errorf("%d of %d", m, n)
		}
	}
}
