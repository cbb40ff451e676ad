package redlock

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/testbed"
)

const metaKey = "__redlock:meta"

func TestDataLossAdmitsNoSecondHolder(t *testing.T) {
	t.Parallel()
	losses := map[string]func(testbed.Node) error{
		"blank": testbed.Node.Restart, "old file": testbed.Node.Restore, "flush": testbed.Node.Flush,
	}
	scopes := map[string]struct{ unreached, wiped []int }{
		"3 of 5": {nil, []int{0, 1, 2}}, "1 of a bare majority": {[]int{3, 4}, []int{2}}, "all": {nil, []int{0, 1, 2, 3, 4}},
	}
	for how, lose := range losses {
		for which, scope := range scopes {
			t.Run(how+"/"+which, func(t *testing.T) {
				t.Parallel()
				everywhere(t, 5, func(b *bed) {
					holder, rival := b.warm(), b.warm()
					for _, n := range b.nodes {
						b.must(n.Save())
					}
					if scope.unreached != nil {
						holder.cut(scope.unreached...)
					}
					l := holder.take("x")
					holder.cut()
					for _, i := range scope.wiped {
						b.must(lose(b.nodes[i]))
					}
					next := rival.take("x")
					if early := time.Until(l.Until()); early > 0 || next.Token() <= l.Token() {
						b.Fatalf("granted %v before Until, token %d after %d", early, next.Token(), l.Token())
					}
				})
			})
		}
	}
}

func TestRollingRestartKeepsTheLock(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		c, rival := b.warm(), b.warm()
		l := c.take("x")
		token := l.Token()
		for _, n := range b.nodes {
			b.must(n.Restart())
			c.awaitAllVoting()
			_, err := rival.TryLock(b.ctx, "x")
			b.is(err, ErrTaken)
		}
		if b.must(l.Err()); l.Token() != token {
			b.Fatal("the token changed")
		}
		if out, back := c.seen(EventNodeOut), c.seen(EventNodeBack); len(out) < 5 || len(back) != len(out) {
			b.Fatalf("out %v, back %v", out, back)
		}
	})
}

func TestOneServerCountsOnce(t *testing.T) {
	t.Parallel()
	b := freshBed(t, 1)
	addr := b.nodes[0].Addr()
	alias := testbed.NewLink(b.nodes[0])
	defer alias.Close()
	for _, addrs := range [][]string{{addr, addr, addr}, {addr + "/1", addr + "/2", addr + "/3"}, {addr, alias.Addr()}} {
		_, err := b.direct(addrs, Config{})
		b.is(err, ErrConfig)
		b.says(err, addrs[0], addrs[1], "same server")
	}

	var nodes []*redis.Client
	for db := range 3 {
		nodes = append(nodes, redis.NewClient(&redis.Options{Addr: addr, DB: db}))
		defer func() { b.must(nodes[db].Close()) }()
	}
	c, err := New(nodes, &Config{MaxTTL: testTTL, Logger: quiet})
	b.must(err)
	defer func() { b.must(c.Close()) }()
	_, err = c.Lock(b.timeout(3*testTTL), "x")
	b.is(err, ErrConfig)
	b.says(err, addr, "same server")
}

func TestFirstUseWaitsOnceAndSaysSo(t *testing.T) {
	t.Parallel()
	b := freshBed(t, 3)
	c := b.client()
	began := time.Now()
	_, err := c.TryLock(b.ctx, "x")
	b.is(err, ErrNoQuorum)
	b.says(err, "waits once for MaxTTL")
	_, err = b.direct(b.nodes.Addrs(), Config{})
	b.must(err)
	if time.Since(began) < testTTL || !strings.Contains(c.logged(), "waits once") {
		b.Fatalf("ready after %v, log %s", time.Since(began), &c.log)
	}
}

func TestTryLockAdmitsNodesWhoseQuarantineIsOver(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		for _, n := range b.nodes {
			b.must(n.Restart())
		}
		b.client().status("")
		time.Sleep(members.Quarantine(testTTL) + time.Millisecond)
		_, err := b.client().TryLock(b.ctx, "x")
		b.must(err)
	})
}

func TestNodeThatIsOutDoesNotRenew(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		l := b.warm().take("x")
		b.must(b.nodes[0].Flush())
		b.must(b.nodes[1].Flush())
		b.is(l.Extend(b.ctx), ErrNoQuorum)
	})
}

// leap issues a token that is far ahead of the clocks, so that nothing but the
// marks can keep later ones above it.
func (p *peer) leap(name string, nodes ...int) int64 {
	p.b.Helper()
	ahead := time.Now().Add(24 * time.Hour).UnixMicro()
	for _, i := range nodes {
		p.b.must(p.b.raw(i).HSet(p.b.ctx, metaKey, "floor", ahead, "top", ahead).Err())
	}
	token := p.token(name)
	if token <= ahead {
		p.b.Fatalf("token %d is not above the floor %d", token, ahead)
	}
	return token
}

func TestReturningNodeIsReseeded(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		c.cut(2)
		before := c.leap("x", 0, 1)
		c.heal()
		b.must(b.nodes[0].Restart())
		c.awaitAllVoting()
		b.nodes[1].Kill()
		if after := c.token("x"); after <= before {
			b.Fatalf("token %d after %d", after, before)
		}
	})
}

func TestSilenceIsNoReasonToTrustTheClocks(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		b.nodes[1].Kill()
		b.must(b.nodes[0].Restart())
		began := time.Now()
		b.eventually("the fallback", func() bool { return c.status("").Nodes[0].Voting })
		if waited := time.Since(began); waited < 2*members.Quarantine(testTTL) {
			b.Fatalf("admitted without a voting majority after %v", waited)
		}
		c.token("x")
	})
}

func TestNewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		c := b.warm()
		b.must(b.raw(0).HSet(b.ctx, metaKey, "format", "3").Err())
		err := c.Do(b.ctx, "x", func(context.Context, int64) error { return nil })
		b.is(err, ErrConfig)
		b.says(err, "upgrade this client")
	})
}

func TestShortLivedClientsRecordAFailedReseed(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		b.must(b.warm().Close())
		b.nodes[2].Kill()
		b.must(b.nodes[1].Restart())
		for range 4 { // they start the quarantine, find no majority, found the set again, and see it vote
			p := b.client()
			p.set(testbed.Faults{Delay: 2 * time.Millisecond}, 1)
			p.set(testbed.Faults{Delay: 20 * time.Millisecond}, 0)
			voting := p.status("").Nodes[1].Voting
			b.must(p.Close())
			if voting {
				return
			}
			time.Sleep(2 * testTTL)
		}
		b.Fatalf("node 1 never came back; stalled = %q", b.raw(1).HGet(b.ctx, metaKey, "stalled").Val())
	})
}
