// Package script is the nodes' side of the protocol: the keys, the Lua, and the
// encoding of its arguments and replies. No other package knows any of them.
package script

import (
	"context"
	"crypto/rand"
	"embed"
	"io/fs"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// source is the script that runs a batch. Each file uses the locals of those before it.
var source = join("batch", "queue", "readers", "drop", "guard", "grab", "other", "vote")

var sourceHash = redis.NewScript(source).Hash()

// ClaimFence raises a fence to a token; see lua/fence.lua.
var ClaimFence = redis.NewScript(join("fence"))

func join(names ...string) string {
	var script strings.Builder
	for _, name := range names {
		text, err := fs.ReadFile(luaFiles, "lua/"+name+".lua")
		if err != nil {
			panic(err)
		}
		script.Write(text)
	}
	return script.String()
}

// Settings is what a client sends with every batch.
type Settings struct {
	Prefix string
	Label  string
	MaxTTL time.Duration
	Lapse  time.Duration // of a queue entry without heartbeats
	Trust  bool          // a node that denies INFO may vote
}

// An Encoder turns batches of operations into commands.
type Encoder struct {
	header []any // the script's first arguments
	guard  []any // the guard's
}

// NewEncoder returns the encoder for one node.
func NewEncoder(s Settings) *Encoder {
	return &Encoder{[]any{s.Prefix + Reserved, Millis(s.Lapse)}, []any{s.Label, Millis(s.MaxTTL), s.Trust, rand.Text()}}
}

// Command appends the script call for a batch, releases first, to args; lua/batch.lua gives the
// layout. It passes pointers, which go-redis follows, because boxing the values
// would allocate for each operation on each node.
func (e *Encoder) Command(args []any, batch []*Op) []any {
	args = append(args, "evalsha", &sourceHash, len(batch))
	for _, op := range batch {
		args = append(args, &op.Target.key)
	}
	args = append(args, e.header...)
	for guard := e.guard; len(batch) > 0; {
		size := 1
		for size < len(batch) && batch[size].runsWith(batch[0]) {
			size++
		}
		if batch[0].Kind != Release {
			args, guard = append(args, guard...), nil
		}
		args, batch = appendRun(args, batch[:size]), batch[size:]
	}
	return args
}

func (op *Op) runsWith(other *Op) bool {
	return op.word() == other.word() && op.Millis == other.Millis && op.queues() == other.queues()
}

func (op *Op) queues() bool { return op.Entry != Entry{} }

func appendRun(args []any, run []*Op) []any {
	first := run[0]
	var buf [4]func(*Op) *string
	columns := append(buf[:0], func(op *Op) *string { return &op.Owner })
	if first.Kind != Release {
		columns = append(columns, func(op *Op) *string { return &op.Token.text }, func(op *Op) *string { return &op.Target.mark })
	}
	if first.queues() {
		columns = append(columns, func(op *Op) *string { return &op.Entry.text })
	}
	args = append(args, first.word(), &first.Millis, len(run), len(columns))
	for _, column := range columns {
		for _, op := range run {
			args = append(args, column(op))
		}
	}
	return args
}

// words holds the script's name for each kind: exclusive, then shared.
var words = [...][2]string{
	Acquire:         {"grab", "grabShared"},
	Renew:           {"renew", "renewShared"},
	Pin:             {"pin"},
	Peek:            {"peek", "peekShared"},
	Break:           {"bury", "buryShared"},
	BreakEverywhere: {"bar", "barShared"},
	Release:         {"drop"},
	Read:            {"read"},
	Inspect:         {"inspect"},
	Admit:           {"admit"},
	Stall:           {"stall"},
}

func (op *Op) word() *string {
	if op.Shared && op.Kind != Release {
		return &words[op.Kind][1]
	}
	return &words[op.Kind][0]
}

// Run runs a command made by an Encoder, and loads the script if the node lacks it.
func Run(ctx context.Context, rdb *redis.Client, args []any) ([]any, error) {
	reply, err := rdb.Do(ctx, args...).Slice()
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		return rdb.Do(ctx, append([]any{"eval", source}, args[2:]...)...).Slice()
	}
	return reply, err
}
