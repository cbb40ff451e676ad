// Package vote decides rounds. Each question has its own pure function of a
// [Tally], which answers as soon as no reply still to come could change it.
package vote

// Majority returns how many of n nodes must agree.
func Majority(n int) int { return n/2 + 1 }

// A Tally counts the replies to one round so far.
type Tally struct {
	Need int // a majority of the set, whether its nodes are up or not

	Yes      int // did as asked
	Behind   int // gave the key, but did not accept the token
	No       int // voted, but somebody else is in the way, or there was nothing to do
	Broken   int // voted, and know that the hold was broken
	Absent   int // did not vote, for a reason that may pass
	Unusable int // will not vote until the set-up is mended
	Pending  int // have not replied yet
}

// Voters returns how many nodes have voted, whichever way.
func (t Tally) Voters() int { return t.Yes + t.Behind + t.No + t.Broken }

// Misconfigured reports whether no majority can vote, however long one waits.
func (t Tally) Misconfigured() bool { return t.Voters()+t.Absent+t.Pending < t.Need }

// An Attempt is the outcome of asking for a lock.
type Attempt uint8

// The outcomes of an attempt.
const (
	Open          Attempt = iota // the replies to come will decide
	Granted                      // a majority gave the key and accepted the token
	TokenTooLow                  // a majority gave the key, but not all of it took the token
	Taken                        // a majority voted, and too few of it gave the key
	NoQuorum                     // no majority voted
	Misconfigured                // no majority ever will
)

// Acquired decides an attempt. It does not wait to see whether TokenTooLow might
// yet become Granted, as offering a higher token is quicker than a slow node.
func Acquired(t Tally) Attempt {
	switch {
	case t.Yes >= t.Need:
		return Granted
	case t.Yes+t.Behind >= t.Need:
		return TokenTooLow
	case t.Misconfigured():
		return Misconfigured
	case t.Voters()+t.Pending < t.Need && t.Voters()+t.Absent >= t.Need:
		return NoQuorum
	case t.Voters() >= t.Need && t.Yes+t.Behind+t.Pending < t.Need:
		return Taken
	}
	return Open
}

// Split reports whether a majority has voted on an attempt, yet its outcome
// hangs on the rest.
func Split(t Tally) bool { return t.Voters() >= t.Need && Acquired(t) == Open }

// A Decision is the answer to a question of yes or no.
type Decision uint8

// The decisions.
const (
	Undecided Decision = iota
	Yes
	No
)

func (t Tally) majorityOf(votes int) Decision {
	switch {
	case votes >= t.Need:
		return Yes
	case votes+t.Pending < t.Need:
		return No
	}
	return Undecided
}

// Renewed decides whether a majority has the hold for another TTL.
func Renewed(t Tally) Decision { return t.majorityOf(t.Yes) }

// Released decides whether a majority is rid of the hold. A voter that never
// had it counts.
func Released(t Tally) Decision { return t.majorityOf(t.Voters()) }

// Finished decides whether a majority has the marker that breaks a hold or ends a reservation.
func Finished(t Tally) Decision { return t.majorityOf(t.Yes) }

// Answered decides whether a majority has voted on a question that changes nothing.
func Answered(t Tally) Decision { return t.majorityOf(t.Voters()) }
