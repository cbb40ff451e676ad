package script

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/testbed"
)

// A bench runs operations on one node directly, without the senders.
type bench struct {
	*testing.T
	runner *Runner
	node   testbed.Node
	rdb    *redis.Client
	ids    *IDs
	stamp  Stamp
	nonce  string
}

const minute = 60_000

func onBothKinds(t *testing.T, test func(*bench)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		nodes := testbed.Embedded(1)
		t.Cleanup(nodes.Close)
		_ = nodes[0].Restart() // so that it has INFO
		test(newBench(t, nodes[0]))
	})
	t.Run("real", func(t *testing.T) { test(newBench(t, testbed.ForTest(t, 1)[0])) })
}

// newBench returns a node that votes.
func newBench(t *testing.T, node testbed.Node) *bench {
	b := &bench{T: t, node: node, ids: NewIDs(), rdb: redis.NewClient(&redis.Options{Addr: node.Addr()})}
	t.Cleanup(func() { _ = b.rdb.Close() })
	b.runner = NewRunner(Settings{Lapse: time.Minute}, NewKeys("", ""), true)
	b.nonce = b.report().Nonce
	b.want(OK, b.store(1, b.nonce))
	b.stamp = NewStamp("set", 1, 0)
	return b
}

func (b *bench) run(ops ...Op) []Reply {
	b.Helper()
	var batch []*Op
	for _, op := range ops {
		op.Stamp = cmp.Or(op.Stamp, b.stamp)
		batch = append(batch, &op)
	}
	var out Outcome
	if err := cmp.Or(b.runner.Run(b.Context(), b.rdb, batch, &out), out.Fault); err != nil {
		b.Fatal(err)
	}
	return out.Replies
}

func (b *bench) want(code Code, op Op) Reply {
	b.Helper()
	r := b.run(op)[0]
	if r.Code != code {
		b.Fatalf("operation %d gave code %d (%v), want %d", op.Kind, r.Code, r.Err, code)
	}
	return r
}

func (b *bench) report() *Report { return b.want(OK, Op{Kind: Read}).State.Report }

func (b *bench) store(token int64, named string) Op {
	stamp := NewStamp("set", token, 0)
	return Op{Kind: Store, Stamp: stamp, Step: &Step{Nonce: b.nonce, Record: fmt.Sprintf(`{"stamp":%q,"places":[{"id":"p","nonce":%q}]}`, stamp, named)}}
}

func on(kind Kind, owner string, token int64) Op {
	return Op{Kind: kind, Target: NewTarget("", "x"), Owner: owner, Token: token, Millis: minute}
}

func with(op Op, change func(*Op)) Op { change(&op); return op }

func (b *bench) merge(kind Kind, holds ...Hold) Op {
	for i := range holds {
		holds[i].Name, holds[i].Left = "x", cmp.Or(holds[i].Left, time.Minute)
	}
	return Op{Kind: kind, Token: b.stamp.Token(), Step: &Step{Nonce: b.nonce, Holds: holds}}
}

func (b *bench) holds(id string) []Hold {
	return b.want(OK, Op{Kind: Inspect, Target: NewTarget("", "x"), Reservation: id}).Holds
}

func TestBatchBehavesAsItsOperationsOneByOne(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		for seed := range uint64(12) {
			random, owners := rand.New(rand.NewPCG(seed, 0)), []string{b.ids.Next(), b.ids.Next(), b.ids.Next()}
			for round := range int64(6) {
				var batch []Op
				var want []Code
				base := 1<<52 + 2000*(int64(seed)*6+round)
				for _, kind := range []Kind{Release, Acquire, Peek, Renew, Acquire} {
					for range random.IntN(5) {
						who := random.IntN(3)
						batch = append(batch, with(on(kind, owners[who], base+int64(len(batch))), func(op *Op) {
							op.Target, op.Shared = NewTarget("", fmt.Sprint(seed, "-", random.IntN(3))), who == 2
						}))
						want = append(want, b.run(with(batch[len(batch)-1], func(op *Op) { op.Target = NewTarget("", "alone"+op.Target.key) }))[0].Code)
						batch[len(batch)-1].Token += 1000
					}
				}
				for i, r := range b.run(batch...) {
					if r.Code != want[i] {
						b.Fatalf("seed %d, operation %d, %+v: code %d, alone %d", seed, i, batch[i], r.Code, want[i])
					}
				}
			}
		}
	})
}

func TestMarksOnlyRise(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		sharing := func(name string, token int64) Op {
			return with(on(Acquire, b.ids.Next(), token), func(op *Op) { op.Target = Target{key: name, mark: 7} })
		}
		b.run(sharing("a", 20), sharing("b", 10))
		b.want(Behind, sharing("c", 15))
	})
}

func TestLargestBatchFits(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		for _, kind := range []Kind{Acquire, Renew, Release} {
			batch := make([]Op, 256)
			for i := range batch {
				batch[i] = with(on(kind, Digest("owner"), int64(i+1)), func(op *Op) { op.Target = NewTarget("", fmt.Sprint(i)) })
			}
			if i := slices.IndexFunc(b.run(batch...), func(r Reply) bool { return r.Code != OK }); i >= 0 {
				b.Fatalf("operation %d failed", i)
			}
		}
	})
}

// What a release has left on a node must mean the same to every later one.
func TestStoredFormat(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		owner, far := Digest("owner"), "9000000000000"
		b.rdb.HSet(b.Context(), "__redlock:meta", "floor", "40", "top", "50", "14630", "50",
			"=x", "v "+owner+" 7 0 "+far+" 1 0 web%3A1,a+b", "!"+owner+"x", "e "+owner+" 7 0 "+far+" 1 0 ")
		for name, want := range map[string]int64{"123456789": 50, "other": 40} {
			if r := b.want(Behind, with(on(Acquire, owner, 1), func(op *Op) { op.Target = NewTarget("", name) })); r.Token != want {
				b.Errorf("%s is behind %d, want %d", name, r.Token, want)
			}
		}
		holds := b.holds(owner)
		if label, value := holds[0].About.Split(); holds[0].Kind != Reservation || holds[1].Kind != Marker || label != "web:1" || value != "a b" {
			b.Fatalf("%+v", holds)
		}
	})
}

func TestFormat1IsLeftAloneWhileInUse(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		b.rdb.Del(b.Context(), "__redlock:meta")
		b.rdb.HSet(b.Context(), "__redlock:meta", "format", "1", "out", "", "top", "50", "lapses", time.Now().Add(time.Hour).UnixMilli())
		if r := b.report(); r.Why != Older || b.rdb.HLen(b.Context(), "__redlock:meta").Val() != 4 {
			b.Fatalf("%+v", r)
		}
	})
}

func TestOnlyACurrentVoterVotes(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		b.want(OK, b.store(2, b.nonce))
		for _, kind := range []Kind{Acquire, Renew, Finish, Release} {
			b.want(Refused, on(kind, b.ids.Next(), 1))
		}
		b.want(OK, with(on(Acquire, b.ids.Next(), 1), func(op *Op) { op.Stamp = NewStamp("set", 3, 0) }))
		b.want(OK, b.store(3, "another"))
		b.stamp = NewStamp("set", 3, 0)
		if b.want(Refused, on(Renew, b.ids.Next(), 1)); b.report().Nonce == b.nonce {
			b.Fatal("it was struck, and has kept its nonce")
		}
	})
}

func TestLockKeyOfAnotherClientIsLeftAlone(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		owner := b.ids.Next()
		b.want(OK, on(Acquire, owner, 1))
		b.want(OK, on(Release, b.ids.Next(), 0))
		b.want(Taken, on(Acquire, b.ids.Next(), 2))
		b.rdb.Set(b.Context(), "x", "theirs", time.Minute)
		if b.run(on(Renew, owner, 1), on(Release, owner, 0)); b.rdb.Get(b.Context(), "x").Val() != "theirs" || len(b.holds("")) != 1 {
			b.Fatalf("%+v", b.holds(""))
		}
	})
}

func TestFullNodeRefusesAfterClearingAReader(t *testing.T) {
	t.Parallel()
	b, reader := newBench(t, testbed.ForTest(t, 1)[0]), func(op *Op) { op.Shared = true }
	long := b.ids.Next()
	b.run(with(on(Acquire, long, 0), reader), with(with(on(Acquire, b.ids.Next(), 0), reader), func(op *Op) { op.Millis = 100 }), on(Release, long, 0))
	time.Sleep(110 * time.Millisecond)
	b.rdb.ConfigSet(b.Context(), "maxmemory", "1")
	b.want(Failed, on(Acquire, b.ids.Next(), 1))
}

func TestConflictingCopiesRefuseEveryone(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		own, copied := Hold{Kind: Writer, Owner: b.ids.Next()}, Hold{Kind: Writer, Owner: b.ids.Next()}
		b.want(OK, on(Acquire, own.Owner, 1))
		b.run(b.merge(Install, copied), b.merge(Install, copied, own))
		b.want(Taken, on(Renew, own.Owner, 1))
		b.want(Taken, on(Renew, copied.Owner, 1))
		b.want(OK, b.merge(Drop, own, copied))
		b.want(Taken, on(Acquire, b.ids.Next(), 2))
		b.want(OK, on(Renew, own.Owner, 1))
	})
}

func TestStaleWritersAreRefused(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		scan, drop := Op{Kind: Scan, Token: 5, Step: &Step{Nonce: b.nonce}}, with(b.merge(Drop), func(op *Op) { op.Token = 5 })
		promise := Op{Kind: Promise, Owner: "w", Token: 9, Millis: minute, Step: &Step{Nonce: b.nonce}}
		b.want(OK, scan)
		b.want(Refused, with(scan, func(op *Op) { op.Stamp = NewStamp("set", 1, 1) }))
		b.want(Refused, with(scan, func(op *Op) { op.Step = &Step{Nonce: "earlier"} }))
		b.want(Absent, with(promise, func(op *Op) { op.Stamp = NewStamp("set", 0, 0) }))
		b.want(OK, promise)
		b.want(Absent, with(promise, func(op *Op) { op.Owner, op.Token = "rival", 10 }))
		for _, op := range []Op{scan, drop, b.store(5, b.nonce)} {
			b.want(Refused, op)
		}
	})
}

func TestClaimIsWrittenOnce(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		b.want(OK, Op{Kind: Erase, Step: &Step{Nonce: b.nonce}})
		nonce := b.report().Nonce
		b.want(OK, Op{Kind: Claim, Step: &Step{Nonce: nonce, Record: `{"stamp":"a.0.0"}`}})
		b.want(Refused, Op{Kind: Claim, Step: &Step{Nonce: nonce, Record: `{"stamp":"b.0.0"}`}})
	})
}

func TestReservationsMerge(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		id := Digest("receipt")
		version := func(token int64, left time.Duration) Op {
			return b.merge(Install, Hold{Kind: Reservation, Owner: id, Token: token, Left: left})
		}
		b.want(Absent, with(on(Reserve, b.ids.Next(), 1), func(op *Op) { op.Reservation, op.Step = id, &Step{} }))
		if b.run(version(2, time.Minute), version(1, time.Hour)); b.holds("")[0].Token != 2 {
			b.Fatalf("%+v", b.holds(""))
		}
		b.run(on(Finish, id, AllTokens), with(on(Finish, id, 1), func(op *Op) { op.Millis = 1 }))
		time.Sleep(5 * time.Millisecond)
		if b.run(version(3, time.Hour)); len(b.holds("")) != 0 {
			b.Fatalf("%+v", b.holds(""))
		}
	})
}

func TestBrokenHoldIsRefusedWhereItNeverWas(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		owner := b.ids.Next()
		b.want(OK, on(Finish, owner, AllTokens))
		b.want(Broken, on(Renew, owner, 1))
	})
}

func TestSweepSparesWhatLives(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		id := b.ids.Next()
		b.run(with(on(Acquire, id, 0), func(op *Op) { op.Shared = true }), Op{Kind: Sweep})
		b.want(Taken, on(Acquire, b.ids.Next(), 1))
	})
}

func TestHandOffIsAVoteLikeAnyOther(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		sub := b.rdb.Subscribe(b.Context(), b.runner.keys.ClientChannel(b.ids))
		defer func() { _ = sub.Close() }()
		_, _ = sub.Receive(b.Context())
		token := int64(100)
		try := func(between func()) MessageKind {
			token += 100
			holder, next := b.ids.Next(), b.ids.Next()
			waiter := Waiter{ID: b.ids.Next(), Callers: 1, Attempt: 1}
			b.want(OK, on(Acquire, holder, token))
			b.want(Taken, with(on(Acquire, next, 0), func(op *Op) { op.Entry = waiter.Entry() }))
			between()
			b.run(on(Release, holder, token+1))
			kind := Probe
			for kind == Probe {
				m, err := sub.ReceiveMessage(b.Context())
				if err != nil {
					b.Fatal(err)
				}
				kind = b.runner.keys.ParseMessage(m.Channel, m.Payload).Kind
			}
			waiter.Callers = 0
			b.run(with(on(Release, next, 0), func(op *Op) { op.Entry = waiter.Entry() }))
			return kind
		}
		for tries := 0; try(func() {}) != Vote; tries++ { // on a busy machine the waiter may seem frozen
			if tries == 20 {
				b.Fatal("no hand-off")
			}
		}
		for why, kind := range []MessageKind{
			try(func() { b.rdb.HSet(b.Context(), "__redlock:meta", "floor", token+50, "top", token+50) }),
			try(func() { time.Sleep(110 * time.Millisecond) }),
			try(func() { b.want(OK, b.store(2, "another")) }),
		} {
			if kind != Wake {
				b.Errorf("case %d: %s", why, kind)
			}
		}
	})
}

func TestNoHandOffToAWaiterThatIsGone(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		holder := b.ids.Next()
		b.run(on(Acquire, holder, 1), waits(b.ids.Next()), on(Release, holder, 2))
		if holds := b.holds(""); len(holds) > 0 {
			b.Fatalf("%+v", holds)
		}
	})
}

// waits is the attempt of a writer that takes a hand-off.
func waits(owner string) Op {
	return with(on(Acquire, owner, 0), func(op *Op) { op.Entry = Waiter{ID: owner, Callers: 1, Attempt: 1}.Entry() })
}

func TestRepeatedReleaseHandsOffOnce(t *testing.T) {
	onBothKinds(t, func(b *bench) {
		sub := b.rdb.Subscribe(b.Context(), b.runner.keys.ClientChannel(b.ids))
		defer func() { _ = sub.Close() }()
		_, _ = sub.Receive(b.Context())
		for token := int64(100); token < 2000; token += 100 { // on a busy machine the waiters may seem frozen
			b.rdb.HDel(b.Context(), "__redlock:meta", "=x")
			b.rdb.Del(b.Context(), "x", "__redlock:queue:x")
			holder, first, second := b.ids.Next(), b.ids.Next(), b.ids.Next()
			b.run(on(Acquire, holder, token), waits(first), waits(second), on(Release, holder, token+1), on(Release, holder, token+2))
			if holds := b.holds(""); len(holds) == 1 && holds[0].Owner == first {
				return
			}
		}
		b.Fatalf("the first waiter never kept the name: %+v", b.holds(""))
	})
}

// asReply turns JSON into what go-redis makes of a reply.
func asReply(v any) any {
	switch v := v.(type) {
	case json.Number:
		n, _ := v.Int64()
		return n
	case []any:
		for i := range v {
			v[i] = asReply(v[i])
		}
	}
	return v
}

func FuzzReplies(f *testing.F) {
	entry := `"h ` + Digest("owner") + ` 5 4 9000000000000 1 0 a,b"`
	for _, seed := range []string{
		`"n s"`, `[]`, `["n s 1 5", 1, ["behind", "17"]]`, `["n s", 2, "broken"]`, `["n s 1 5", 1, ["taken", 250, ` + entry + `, 1, "x", 5]]`,
		`["n s 1 5", 1, ["found", [` + entry + `], ["w1 2"], "", -2]]`, `["n s 1 5", 1, ["page", "0", "7", ["+", "- - r"]]]`, `[" s 1 5", 0, ["refused", []]]`,
	} {
		for kind := range Stall {
			f.Add([]byte(seed), uint8(kind))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte, k uint8) {
		var raw any
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.UseNumber(); decoder.Decode(&raw) != nil {
			t.Skip()
		}
		var out Outcome
		out.decode(Keys{}, asReply(raw), []*Op{{Kind: Kind(k) % (Stall + 1)}})
		r := out.Replies[0]
		if (r.Code == Failed) != (r.Err != nil) || ((r.Code == Behind || r.Code == Taken || r.Code == Refused) && r.Detail == nil) {
			t.Fatalf("%s read as %+v", text, r)
		}
		for i := 0; r.Detail != nil && i < len(r.Holds); i++ {
			_ = r.Holds[i].String()
		}
	})
}
