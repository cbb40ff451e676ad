package redlock

import (
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/testbed"
)

func TestInspectAndBreakAHungHolder(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]Option{"writer": nil, "reader": Shared()} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, 5, func(b *bed) {
				holder, c, operator := b.warm(), b.warm(), b.warm()
				l := holder.take("x", mode)
				call := c.begin("x")
				time.Sleep(testTTL)
				s, err := operator.Inspect(b.ctx, "x")
				b.must(err)
				if len(s.Holders) != 1 || !strings.HasPrefix(s.Holders[0], holder.cfg.Label+"#") || s.Waiters != 1 || s.Broken ||
					s.Age < testTTL-time.Millisecond || s.Left <= 0 || s.Left > testTTL || len(s.Nodes) != 5 {
					b.Fatalf("%+v", s)
				}
				b.says(operator.Break(b.ctx, "x", "somebody"), "is held by", s.Holders[0])
				b.says(operator.Break(b.ctx, "free", "somebody"), "nobody holds")
				b.must(l.Err())

				time.Sleep(testTTL / 6) // between renewals
				began := time.Now()
				b.must(operator.Break(b.ctx, "x", s.Holders[0]))
				b.awaitLoss(l)
				b.took("telling the holder", began, 0, time.Second)
				if s := operator.status("x"); !s.Broken {
					b.Fatalf("%+v", s)
				}
				if call.granted(); call.at.Before(l.Until()) {
					b.Fatal("Break let a second holder in")
				}
				b.is(l.Unlock(), ErrLost)
			})
		})
	}
}

func TestBrokenHolderCannotRepairItself(t *testing.T) {
	t.Parallel()
	everywhere(t, 5, func(b *bed) {
		holder, operator := b.warm(), b.warm()
		holder.cut(3, 4)
		l := holder.take("x")
		time.Sleep(2 * subscribeDelay)
		holder.set(testbed.Faults{CutReplies: true}) // it misses the notice
		b.nodes[0].Kill()
		b.must(operator.Break(b.ctx, "x", holder.cfg.Label))
		b.nodes[1].Kill()
		b.nodes[2].Kill() // only nodes that never had the hold are left to refuse it
		time.Sleep(time.Millisecond)
		holder.heal()
		b.awaitLoss(l)
		b.says(l.Err(), "broken")
	})
}

func TestBreakCutsAMinHold(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		b.must(c.take("x", MinHold(time.Hour)).Unlock())
		b.must(c.Break(b.ctx, "x", c.cfg.Label))
		if left := c.status("x").Left; left > testTTL {
			b.Fatalf("%v left", left)
		}
	})
}

func TestBreakKeepsAReadersOwnExpiry(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		p := b.crowd(3, longTTL)
		long, hung := p[0].take("x", Shared(), TTL(time.Minute)), p[1].take("x", Shared(), TTL(testTTL))
		b.must(p[2].Break(b.ctx, "x", p[1].cfg.Label))
		b.must(long.Unlock())
		if p[2].take("x", MaxWait(3*testTTL)); time.Now().Before(hung.Until()) {
			b.Fatal("Break let a writer in beside the reader")
		}
	})
}

func TestInspectWithoutAQuorum(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		b.nodes[0].Kill()
		b.must(b.nodes[1].Restart())
		s, err := c.Inspect(b.ctx, "")
		b.is(err, ErrNoQuorum)
		if dead, out, fine := s.Nodes[0], s.Nodes[1], s.Nodes[2]; dead.Err == nil || out.Voting || out.Quarantine < testTTL/2 || !fine.Voting || fine.Err != nil {
			b.Fatalf("%+v", s.Nodes)
		}
	})
}

func TestBreakNeverBringsTheExpiryForward(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		holder, operator := b.warm(), b.warm()
		l := holder.take("x")
		for i := 0; i < 50 && time.Until(l.Until()) > testTTL/2; i++ { // each at a fraction of a millisecond, which must not be lost
			time.Sleep(100 * time.Microsecond)
			b.must(operator.Break(b.ctx, "x", holder.cfg.Label))
		}
		if operator.take("x"); time.Now().Before(l.Until()) {
			b.Fatal("Break let a second holder in")
		}
	})
}

func TestBreakOutlastsTheHoldOnANodeThatMissedRenewals(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		h := b.warm()
		admin := b.warm(func(c *Config) { c.NodeTimeout = 20 * time.Millisecond })
		l := h.take("a")
		h.cut(2)
		time.Sleep(testTTL - 200*time.Millisecond) // node 2's key has 200ms left
		h.cut(1)
		admin.cut(0)
		b.must(admin.Break(b.ctx, "a", h.cfg.Label))
		time.Sleep(190 * time.Millisecond)
		h.set(testbed.Faults{}, 2)
		time.Sleep(10 * testTTL)
		if l.Err() == nil {
			b.Fatal("Break returned nil, and the hold lives on 10 TTLs later")
		}
	})
}
