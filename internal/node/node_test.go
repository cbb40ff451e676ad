package node

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/testbed"
)

// A rig is one node in simulated time, and the script calls that have reached it.
type rig struct {
	*testing.T
	*Node
	link *testbed.Link

	mu      sync.Mutex // guards the rest
	calls   []string   // each the script's name and its number of keys
	replies []script.Reply
	dials   int
}

func (*rig) Heard(int, *script.Outcome, time.Time) {}
func (*rig) Failed(int, error)                     {}
func (*rig) Subscribed(int, string)                {}
func (*rig) Message(script.Message)                {}

func (r *rig) Receive(_ int, _ *script.Op, reply script.Reply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replies = append(r.replies, reply)
}

const timeout = time.Second

func withRig(t *testing.T, trip time.Duration, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		nodes := testbed.Embedded(1)
		defer nodes.Close()
		r := &rig{T: t, link: testbed.NewLink(nodes[0])}
		defer r.link.Close()
		dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
			r.mu.Lock()
			r.dials++
			r.mu.Unlock()
			return r.link.Dial(ctx, network, addr)
		}
		r.Node = New(0, Own(Address{Options: &redis.Options{Addr: "node:1", Dialer: dial}}), &Config{MaxTTL: time.Minute, Timeout: timeout, IDs: script.NewIDs()}, r)
		defer r.Wait(time.Now())
		defer r.Close()
		r.slow(trip, 0)
		r.submit(script.Read, nil)
		r.expect("read")
		test(r)
	})
}

func (r *rig) slow(trip, extra time.Duration) {
	r.link.Set(testbed.Faults{Delay: trip, Script: func(args []string) testbed.Fate {
		r.mu.Lock()
		defer r.mu.Unlock()
		if name := script.NameOf(args[1]); args[0] == "evalsha" {
			keys, _ := strconv.Atoi(args[2])
			r.calls = append(r.calls, strings.TrimSuffix(fmt.Sprint(name, "*", max(keys-1, 1)), "*1"))
		}
		return testbed.Fate{Delay: extra}
	}})
}

func (r *rig) submit(kind script.Kind, lane *Lane) {
	r.Submit(&Call{Op: &script.Op{Kind: kind, Target: script.NewTarget("", "x"), Owner: "owner", Millis: 1}, Lane: lane, To: r}, time.Now())
}

// expect lets everything settle, and checks the calls since the last time.
func (r *rig) expect(calls string) {
	r.Helper()
	time.Sleep(5 * timeout)
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Join(r.calls, " "); got != calls {
		r.Fatalf("calls %q, want %q", got, calls)
	}
	r.calls = nil
}

func (r *rig) inFlight() int {
	r.Node.mu.Lock()
	defer r.Node.mu.Unlock()
	return r.callsInFlight()
}

// whileBusy runs f while a batch is under way.
func (r *rig) whileBusy(f func()) {
	r.slow(0, time.Millisecond)
	r.submit(script.Read, nil)
	synctest.Wait()
	f()
}

func TestWaitingCallsShareBatchesAndHoldersGoFirst(t *testing.T) {
	withRig(t, 0, func(r *rig) {
		r.whileBusy(func() {
			for range 300 {
				r.submit(script.Acquire, nil)
			}
			r.submit(script.Renew, nil)
			r.submit(script.Release, nil)
		})
		if r.expect("read renew release acquire*254 acquire*46"); len(r.replies) != 304 || r.dials != 1 {
			r.Fatalf("%d replies over %d connections", len(r.replies), r.dials)
		}
	})
}

func TestLargeBatchesDoNotQueueOnANearNode(t *testing.T) {
	for _, trip := range []time.Duration{0, time.Millisecond} {
		t.Run(trip.String(), func(t *testing.T) {
			withRig(t, trip, func(r *rig) {
				r.slow(trip, 30*time.Millisecond) // the node's work
				for range 20 {
					for range maxBatch {
						r.submit(script.Release, nil)
					}
					synctest.Sleep(25 * time.Millisecond)
					if calls := r.inFlight(); calls >= 2*maxBatch {
						r.Fatalf("%d calls are in flight", calls)
					}
				}
				if synctest.Sleep(timeout); len(r.replies) != 1+20*maxBatch {
					r.Fatalf("%d replies", len(r.replies))
				}
			})
		})
	}
}

func TestSendersThatConnectTogetherShareTheRoom(t *testing.T) {
	withRig(t, time.Millisecond, func(r *rig) {
		r.slow(time.Millisecond, 30*time.Millisecond)
		r.submit(script.Release, nil) // which leaves room
		synctest.Wait()
		for range maxSenders * maxBatch {
			r.submit(script.Release, nil)
			synctest.Wait()
		}
		synctest.Sleep(50 * time.Millisecond) // for them to connect
		if calls := r.inFlight(); calls < maxBatch || calls >= 2*maxBatch {
			r.Fatalf("%d calls are in flight", calls)
		}
	})
}

func TestReleaseWithdrawsAnAttemptThatWasNotSent(t *testing.T) {
	withRig(t, 0, func(r *rig) {
		var lane Lane
		r.whileBusy(func() {
			r.submit(script.Acquire, &lane)
			r.submit(script.Release, &lane)
			r.submit(script.Renew, &lane) // too late for its owner
		})
		r.expect("read release")
	})
}

func TestLaneSendsOneCallAtATime(t *testing.T) {
	withRig(t, 10*time.Millisecond, func(r *rig) {
		var lane Lane
		r.submit(script.Acquire, &lane)
		synctest.Wait()
		r.submit(script.Release, &lane)
		if r.expect("acquire release"); r.dials != 1 {
			r.Fatal("the release took another connection, and could overtake")
		}
	})
}

func TestTimeoutDropsEveryConnectionAndResendsReleases(t *testing.T) {
	withRig(t, 10*time.Millisecond, func(r *rig) {
		for range 100 {
			r.submit(script.Peek, nil)
			time.Sleep(time.Millisecond)
		}
		time.Sleep(timeout)
		r.mu.Lock()
		opened := r.dials
		r.calls, r.replies = nil, nil
		r.mu.Unlock()
		r.link.BlackHole()
		r.submit(script.Release, nil)
		r.expect("release")
		if opened < 2 || opened > maxSenders || len(r.replies) != 1 || r.replies[0].Code != script.Failed {
			r.Fatalf("%d connections, replies %v", opened, r.replies)
		}
		time.Sleep(2 * idleLimit)
		r.Node.mu.Lock()
		defer r.Node.mu.Unlock()
		if r.senders != 1 {
			r.Fatalf("%d senders are left", r.senders)
		}
	})
}

func TestReleaseDoesNotForgetALaterOwnersRenewal(t *testing.T) {
	tr := traffic{voter: "it"}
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
		lane.answered(call.Op, script.Reply{Code: code})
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

func TestWaiterThatMovesOnReleasesItsOffer(t *testing.T) {
	tr, lane := traffic{voter: "it"}, Lane{}
	entry := script.Waiter{ID: "w", Callers: 1, Attempt: 1}.Entry()
	attempt := &Call{Op: &script.Op{Kind: script.Acquire, Owner: "o", Entry: entry}, Lane: &lane}
	tr.enter(nil, attempt)
	tr.backlog.remove(attempt)
	lane.sent(attempt)
	lane.answered(attempt.Op, script.Reply{Code: script.Taken})
	if skipped := tr.enter(nil, &Call{Op: &script.Op{Kind: script.Release, Owner: "o", Entry: entry}, Lane: &lane}); len(skipped) > 0 {
		t.Fatal("the node may still hand the name to an owner that is gone")
	}
}
