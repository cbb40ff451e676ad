package script

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/testbed"
)

// A bench runs batches on a node directly, without the senders.
type bench struct {
	*Encoder
	cfg Settings
	rdb *redis.Client
	ctx context.Context
	t   *testing.T
}

func newBench(t *testing.T, addr, prefix string) bench {
	cfg := Settings{Prefix: prefix, MaxTTL: time.Hour, Lapse: time.Hour}
	b := bench{NewEncoder(cfg), cfg, redis.NewClient(&redis.Options{Addr: addr}), t.Context(), t}
	t.Cleanup(func() { _ = b.rdb.Close() })
	self := NewTarget(prefix, "")
	b.run(Op{Kind: Admit, Target: self, Owner: b.run(Op{Kind: Read, Target: self})[0].State.Nonce})
	return b
}

func (b bench) run(ops ...Op) (replies []Reply) {
	var batch []*Op
	for _, op := range ops {
		batch = append(batch, &op)
	}
	raw, err := Run(b.ctx, b.rdb, b.Command(nil, batch))
	if err == nil {
		_, replies, err = Decode(nil, raw, batch)
	}
	if err != nil {
		b.t.Fatal(err)
	}
	return replies
}

// gist leaves out what depends on the time.
func gist(r Reply) string {
	if r.Detail == nil {
		return fmt.Sprint(r.Code, r.Err)
	}
	var holds []string
	for _, h := range r.Holds {
		if h.Shared && r.Code == Taken {
			h = Hold{Shared: true} // which reader is named depends on their expiries
		}
		holds = append(holds, fmt.Sprint(h.Owner, h.Broken, h.Shared, h.Left > 0))
	}
	slices.Sort(holds)
	return fmt.Sprint(r.Code, r.Token, r.Ahead, r.Waiters, r.Data, r.Left > 0, holds)
}

func onBothKinds(t *testing.T, test func(t *testing.T, addr string)) {
	t.Run("embedded", func(t *testing.T) {
		nodes := testbed.Embedded(1)
		defer nodes.Close()
		test(t, nodes[0].Addr())
	})
	t.Run("real", func(t *testing.T) { test(t, testbed.ForTest(t, 1)[0].Addr()) })
}

func TestBatchBehavesAsItsOperationsOneByOne(t *testing.T) {
	onBothKinds(t, func(t *testing.T, addr string) {
		for seed := range uint64(12) {
			random := rand.New(rand.NewPCG(seed, 0))
			together, singly := newBench(t, addr, fmt.Sprint("a", seed)), newBench(t, addr, fmt.Sprint("b", seed))
			ids := NewIDs()
			owners := []string{ids.Next(), ids.Next(), ids.Next()}
			for round := range int64(8) {
				batch := randomBatch(random, owners, 1<<52+100*round)
				var want []string
				for i, op := range batch {
					op.Target.key = singly.cfg.Prefix + op.Target.key
					want = append(want, gist(singly.run(op)[0]))
					batch[i].Target.key = together.cfg.Prefix + batch[i].Target.key
				}
				for i, reply := range together.run(batch...) {
					// A repeated release may report a tombstone twice, which tells its owner nothing new.
					if got := gist(reply); (got != want[i] && (reply.Code != Broken || !slices.Contains(batch[:i], batch[i]))) || reply.Code == Failed {
						t.Fatalf("seed %d, operation %d, %+v: got %s, alone %s", seed, i, batch[i], got, want[i])
					}
				}
			}
		}
	})
}

// randomBatch returns runs of operations, releases first, on names that share a
// mark. The first two owners are writers and the third a reader.
func randomBatch(random *rand.Rand, owners []string, tokens int64) (batch []Op) {
	for _, kind := range []Kind{Release, Release, Acquire, Peek, Acquire, Renew, Pin, Break, Inspect} {
		for range random.IntN(6) {
			who := random.IntN(len(owners))
			op := Op{
				Kind: kind, Target: Target{key: fmt.Sprint(random.IntN(4)), mark: "7"},
				Owner: owners[who], Shared: who >= 2 && kind != Inspect && kind != Pin, Token: NewToken(tokens + random.Int64N(200)),
			}
			if kind != Release {
				op.Millis = 600_000
			}
			if callers := random.IntN(12); callers > 7 {
				op.Entry = NewEntry(op.Shared, int64(who%3), op.Owner, callers-10)
			}
			if kind == Release {
				op.Token = Token{}
			}
			batch = append(batch, op)
		}
	}
	return batch
}

func TestLargestBatchFits(t *testing.T) {
	onBothKinds(t, func(t *testing.T, addr string) {
		b, owner := newBench(t, addr, ""), NewIDs().Next()
		for _, op := range []Op{{Kind: Acquire, Millis: 60_000}, {Kind: Release}} {
			batch := make([]Op, 256)
			for i := range batch {
				op.Owner, op.Target = owner, NewTarget("", fmt.Sprint(i))
				op.Token = NewToken(int64(i + 1))
				batch[i] = op
			}
			if i := slices.IndexFunc(b.run(batch...), func(r Reply) bool { return r.Code != OK }); i >= 0 {
				t.Fatalf("operation %d failed", i)
			}
		}
	})
}

// What a release has left on a node must mean the same to every later one.
func TestStoredFormat(t *testing.T) {
	onBothKinds(t, func(t *testing.T, addr string) {
		b := newBench(t, addr, "p:")
		if err := b.rdb.HSet(b.ctx, "p:__redlock:meta", "format", "1", "floor", "40", "top", "50", "14630", "50").Err(); err != nil {
			t.Fatal(err)
		}
		for name, want := range map[string]int64{"123456789": 50, "other": 40} {
			r := b.run(Op{Kind: Acquire, Target: NewTarget("p:", name), Owner: NewIDs().Next(), Millis: 60_000, Token: NewToken(1)})[0]
			if r.Code != Behind || r.Token != want {
				t.Errorf("%s: %s, want to be behind %d", name, gist(r), want)
			}
		}
	})
}

func TestReleaseAndDepartureInOneBatchWakeTheNext(t *testing.T) {
	onBothKinds(t, func(t *testing.T, addr string) {
		b, holder, leaver, next := newBench(t, addr, ""), NewIDs(), NewIDs(), NewIDs()
		sub := b.rdb.Subscribe(b.ctx, Reserved+"client:"+next.client)
		defer func() { _ = sub.Close() }()
		if _, err := sub.Receive(b.ctx); err != nil {
			t.Fatal(err)
		}
		var ops []Op
		ttl := Millis(2 * b.cfg.Lapse) // leaving a key that is about to expire would wake the next anyway
		for i, ids := range []*IDs{holder, leaver, next} {
			owner := ids.Next()
			ops = append(ops, Op{Kind: Acquire, Target: NewTarget("", "x"), Owner: owner, Millis: ttl, Token: NewToken(1), Entry: NewEntry(false, int64(i), owner, 1)})
		}
		b.run(ops...)
		for i := range 2 {
			ops[i].Kind, ops[i].Millis, ops[i].Entry = Release, 0, ops[i].Entry.Leaving()
		}
		b.run(ops[:2]...)
		if _, err := sub.ReceiveTimeout(b.ctx, 5*time.Second); err != nil {
			t.Fatal("the next waiter was not woken: ", err)
		}
	})
}
