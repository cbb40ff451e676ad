package redlock

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/testbed"
)

func TestHandOffTakesOneRoundTrip(t *testing.T) {
	t.Parallel()
	for name, sameClient := range map[string]bool{"another client": false, "the same client": true} {
		t.Run(name, func(t *testing.T) {
			simulated(t, 5, func(b *bed) {
				const trip = 10 * time.Millisecond
				holder, c := b.warm(), b.warm()
				if sameClient {
					c = holder
				}
				b.eventually("the subscription", c.listen)
				holder.set(testbed.Faults{Delay: trip})
				c.set(testbed.Faults{Delay: trip})
				l := holder.take("x")
				call := c.begin("x")
				time.Sleep(5 * trip)
				released := time.Now()
				b.must(l.Unlock())
				next := call.granted()
				if b.took("the hand-off", released, trip, 0); next.Token() <= l.Token() || !next.Until().Before(released.Add(validity(testTTL))) {
					b.Fatalf("token %d after %d, valid for %v", next.Token(), l.Token(), next.Until().Sub(released))
				}
				b.must(next.Unlock())
				b.awaitGone("x")
			})
		})
	}
}

func TestWaiterThatLeavesReleasesItsHandOff(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		holder, c := b.warm(longTTL), b.warm(longTTL)
		b.eventually("the subscription", c.listen)
		l := holder.take("x")
		call := c.begin("x", MaxWait(50*time.Millisecond))
		time.Sleep(45 * time.Millisecond)
		c.set(testbed.Faults{Delay: 40 * time.Millisecond}) // it gives up while the votes are on their way
		b.must(l.Unlock())
		<-call.done
		b.is(call.err, ErrTaken)
		b.awaitGone("x")
	})
}

func TestVotesForAnEarlierAttemptDoNotCount(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		holder, c, rdb := b.warm(longTTL), b.warm(longTTL), b.raw(0)
		b.eventually("the subscription", c.listen)
		holder.take("x")
		call := c.begin("x")
		time.Sleep(10 * time.Millisecond)
		entry := strings.Fields(rdb.ZRange(b.ctx, "__redlock:queue:x", 0, 0).Val()[0])
		waiter, attempt, owner, stamp := entry[0][17:], entry[4], entry[5], entry[8]
		time.Sleep(2 * c.heartbeat())
		vote := fmt.Sprintf("vote %s %s %s 5 %s %s", waiter, owner, attempt, rdb.HGet(b.ctx, metaKey, "voter").Val(), stamp)
		if rdb.Publish(b.ctx, "__redlock:client:"+waiter[:16], vote).Val() != 1 {
			b.Fatal("nobody heard it")
		}
		if time.Sleep(10 * time.Millisecond); call.isDone() {
			b.Fatal("a late vote was counted")
		}
	})
}

func TestSemaphoreStaysFull(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		const hold, rounds = 500 * time.Millisecond, 3
		slots, peers := names("slot", 12), b.crowd(24)
		began := time.Now()
		b.together(len(peers), func(i int) {
			peers[i].set(testbed.Faults{Delay: time.Millisecond})
			for range rounds {
				l, err := peers[i].LockAny(b.ctx, slots)
				if err != nil {
					b.Error(err)
					return
				}
				time.Sleep(hold)
				_ = l.Unlock()
			}
		})
		b.took("all the work", began, 2*rounds*hold*11/10, 0)
	})
}

func TestSemaphoreWithManyCallersOfFewClientsStaysFull(t *testing.T) {
	t.Parallel()
	simulated(t, 1, func(b *bed) {
		const hold, rounds = 500 * time.Millisecond, 3
		slots, peers := names("slot", 100), b.crowd(2, longTTL)
		began := time.Now()
		b.together(2*len(slots), func(i int) {
			peers[i%2].set(testbed.Faults{Delay: 5 * time.Millisecond})
			for range rounds {
				l, err := peers[i%2].LockAny(b.ctx, slots)
				if err != nil {
					b.Error(err)
					return
				}
				time.Sleep(hold)
				_ = l.Unlock()
			}
		})
		b.took("all the work", began, (2*rounds+1)*hold*11/10, 0) // the last few holds are a round of their own
	})
}

func TestIdleWaitersOnManyNamesCostLittle(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1)
	holder, slots, rdb := b.warm(longTTL), names("slot", 1000), b.raw(0)
	_, err := holder.LockAll(b.ctx, slots, TTL(time.Minute))
	b.must(err)
	for _, p := range b.crowd(20, longTTL) {
		b.begin(func() (*Lock, error) { return p.LockAny(b.ctx, slots) })
	}
	holder.awaitWaiters(slots[7], 20)
	b.must(rdb.ConfigResetStat(b.ctx).Err())
	began := time.Now()
	time.Sleep(3 * time.Second)
	commands, _ := strconv.ParseFloat(rdb.InfoMap(b.ctx, "stats").Item("Stats", "total_commands_processed"), 64)
	rate := commands / time.Since(began).Seconds()
	if b.Logf("%.0f commands a second", rate); rate > 6000 {
		b.Fail()
	}
}

func TestRefusedWaiterGivesBackALateGrant(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		holder, c := b.warm(longTTL), b.warm(longTTL)
		b.eventually("the subscription", c.listen)
		holder.cut(0)
		l := holder.take("x")
		c.set(testbed.Faults{Delay: 5 * time.Millisecond}, 0) // it grants the name after the others have refused
		c.begin("x")
		for range 4 { // at each heartbeat too
			time.Sleep(c.heartbeat() / 2)
			if b.copies("x", 0) > 0 {
				b.Fatal("the waiter keeps the holder off the node")
			}
		}
		b.must(l.Unlock())
	})
}
