package node

import (
	"testing"

	"github.com/redlock/redlock/internal/script"
)

func TestReleaseDoesNotForgetALaterOwnersRenewal(t *testing.T) {
	var tr traffic
	var lane Lane
	submit := func(kind script.Kind, owner string) *Call {
		call := &Call{Op: &script.Op{Kind: kind, Owner: owner}, Lane: &lane}
		tr.enter(nil, call)
		return call
	}
	send := func(call *Call) {
		if !call.queued {
			t.Fatalf("%+v is held back or spared", call.Op)
		}
		tr.backlog.remove(call)
		lane.sent(call)
	}
	answer := func(call *Call, code script.Code) {
		lane.answered(call.Op, code)
		tr.advance(nil, &lane)
	}

	attempt := submit(script.Acquire, "first")
	send(attempt)
	release := submit(script.Release, "first")
	submit(script.Acquire, "second") // it wins on the other nodes
	renewal := submit(script.Renew, "second")
	send(renewal)
	answer(attempt, script.Taken)
	answer(renewal, script.OK)
	send(release)
	last := submit(script.Release, "second")
	answer(release, script.OK)
	send(last)
}
