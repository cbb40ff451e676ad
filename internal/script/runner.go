package script

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Settings is what a client sends with every call.
type Settings struct {
	Prefix string
	Lapse  time.Duration // of a queue entry without heartbeats
	Trust  bool          // a node that denies INFO may vote
}

// Keys names the keys and channels of one node.
type Keys struct {
	tagged bool
	prefix string // with the hash tag, on a cluster
	meta   string
}

// NewKeys returns the keys under a prefix, and on a cluster under a hash tag too.
func NewKeys(prefix, tag string) Keys {
	if tag != "" {
		prefix += "{" + tag + "}"
	}
	return Keys{tag != "", prefix, prefix + Reserved + "meta"}
}

// Meta returns the one key without an expiry.
func (k Keys) Meta() string { return k.meta }

// ClientChannel returns where the node publishes to one client.
func (k Keys) ClientChannel(ids *IDs) string { return k.prefix + Reserved + "client:" + ids.client }

// WatchChannel returns where the node publishes to the watchers of a name.
func (k Keys) WatchChannel(name string) string {
	return k.prefix + Reserved + "watch:" + k.prefix + name
}

// A Runner runs batches of operations on one connection.
type Runner struct {
	keys     Keys
	settings string
	salt     uint64
	reuse    bool
	args     []any
	cmds     []*redis.Cmd
	runs     [][]*Op
}

// NewRunner returns a runner. With reuse, nobody else may keep the commands that it makes.
func NewRunner(s Settings, keys Keys, reuse bool) *Runner {
	trust := 0
	if s.Trust {
		trust = 1
	}
	return &Runner{keys: keys, settings: fmt.Sprintf("trust=%d lapse=%d", trust, Millis(s.Lapse)), reuse: reuse}
}

// Audit refuses a server that locks cannot work on.
func (r *Runner) Audit(ctx context.Context, rdb *redis.Client) error {
	if prefix, _, _ := strings.CutLast(r.keys.prefix, "{"); r.keys.tagged && strings.ContainsAny(prefix, "{}") {
		return &ConfigError{Reason: "on a cluster, a brace in Prefix would choose the slot; use a Prefix without one"}
	}
	raw, err := rdb.Eval(ctx, audit().text, []string{r.keys.meta}).Slice()
	if err != nil {
		return err
	}
	f := fields{rest: raw}
	version, cluster := next[string](&f), next[int64](&f) == 1
	var major, minor int
	switch n, _ := fmt.Sscanf(version, "%d.%d", &major, &minor); {
	case f.bad:
		return errMalformed
	case n == 2 && (major < 6 || (major == 6 && minor < 2)):
		return &ConfigError{Reason: "it runs Redis " + version + "; upgrade it to 6.2 or later"}
	case cluster && !r.keys.tagged:
		return ErrCluster
	case len(f.rest) > 0:
		return &ConfigError{Reason: "its ACL denies commands that locks need; run ACL SETUSER <user>" + fmt.Sprintf(strings.Repeat(" +%v", len(f.rest)), f.rest...)}
	}
	return nil
}

// An Outcome is what a node made of a batch.
type Outcome struct {
	Replies []Reply // one for each operation
	State   State   // the latest that the node gave, if Heard
	Heard   bool
	Wrote   bool  // it has shown that it takes new locks
	Refusal error // it has shown that it does not
	Fault   error // of the node as a whole
}

// Run sends the operations in one write, as one script call for each run of like
// ones. Its error is that of the connection. The outcome's Replies are reused.
func (r *Runner) Run(ctx context.Context, rdb *redis.Client, ops []*Op, out *Outcome) error {
	*out = Outcome{Replies: out.Replies[:0]}
	r.runs = r.runs[:0]
	for len(ops) > 0 {
		size := 1
		for size < len(ops) && ops[size].runsWith(ops[0]) {
			size++
		}
		r.runs, ops = append(r.runs, ops[:size]), ops[size:]
	}
	cmds, err := r.send(ctx, rdb, r.runs, r.cmds[:0])
	for i := 0; i < len(cmds) && err == nil; i++ {
		err = r.collect(ctx, rdb, r.runs[i], cmds[i], out)
	}
	clear(cmds)
	clear(r.args)
	r.cmds = cmds
	return err
}

// send calls the scripts by their hashes, and then sends whole, in one more write, those that the server lacks.
func (r *Runner) send(ctx context.Context, rdb *redis.Client, runs [][]*Op, cmds []*redis.Cmd) ([]*redis.Cmd, error) {
	if r.args = r.args[:0]; !r.reuse {
		defer func() { r.args = nil }()
	}
	r.salt = rand.Uint64()
	for _, run := range runs {
		start := len(r.args)
		r.args = r.appendCall(r.args, run)
		cmds = append(cmds, redis.NewCmd(ctx, slices.Clip(r.args[start:])...))
	}
	if err := process(ctx, rdb, cmds); err != nil {
		return cmds, err
	}
	var again []*redis.Cmd
	for i, cmd := range cmds {
		if cmd.Err() != nil && redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
			cmds[i] = redis.NewCmd(ctx, append([]any{"eval", programs[runs[i][0].Kind]().text}, cmd.Args()[2:]...)...)
			again = append(again, cmds[i])
		}
	}
	return cmds, process(ctx, rdb, again)
}

// process returns the error of the connection, if there is one. Each command has its own.
func process(ctx context.Context, rdb *redis.Client, cmds []*redis.Cmd) error {
	if len(cmds) == 1 {
		_ = rdb.Process(ctx, cmds[0])
	} else if len(cmds) > 1 {
		pipe := rdb.Pipeline()
		for _, cmd := range cmds {
			_ = pipe.Process(ctx, cmd)
		}
		_, _ = pipe.Exec(ctx)
	}
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil && !IsServerError(err) {
			return err
		}
	}
	return nil
}

// collect adds a run's replies to the outcome. If an ACL has denied one of its names, it sends them one by one.
func (r *Runner) collect(ctx context.Context, rdb *redis.Client, run []*Op, cmd *redis.Cmd, out *Outcome) error {
	raw, err := cmd.Result()
	if err == nil {
		out.decode(r.keys, raw, run)
		return nil
	}
	if explained := Explain(err.Error()); !errors.Is(explained, errKeyDenied) || len(run) == 1 {
		out.fail(run, explained)
		return nil
	}
	singly := slices.Collect(slices.Chunk(run, 1))
	cmds, err := r.send(ctx, rdb, singly, nil)
	for i := 0; i < len(cmds) && err == nil; i++ {
		err = r.collect(ctx, rdb, singly[i], cmds[i], out)
	}
	return err
}

func (op *Op) runsWith(other *Op) bool {
	switch {
	case op.Kind != other.Kind || op.Kind >= Read || op.Stamp != other.Stamp:
		return false
	case op.Kind == Release:
		return true
	case (op.Kind == Reserve || op.Kind == Finish) && op.Token != other.Token:
		return false
	}
	return op.Shared == other.Shared && op.Millis == other.Millis && op.About == other.About && op.Reservation == other.Reservation && op.Step == other.Step
}

// appendCall appends the script call for a run; each script gives its layout. It
// passes pointers, which go-redis follows, because boxing the values would allocate
// for each operation on each node.
func (r *Runner) appendCall(args []any, run []*Op) []any {
	op := run[0]
	args = append(args, "evalsha", &programs[op.Kind]().hash)
	args = r.appendKeys(args, run)
	args = append(args, (*string)(&op.Stamp), &r.settings, &r.salt)
	switch op.Kind {
	case Acquire:
		args = append(args, &op.Millis, &op.Shared, (*string)(&op.About), &op.Reservation)
	case Peek:
		args = append(args, &op.Shared)
	case Renew, Raise:
		args = append(args, &op.Millis, &op.Shared, (*string)(&op.About), op.Kind == Raise)
	case Release: // it has nothing in common
	case Reserve:
		args = append(args, op.Millis, op.Reservation, op.Token, string(op.About), op.Void)
	case Finish:
		args = append(args, op.Millis, op.Token)
	case Inspect:
		args = append(args, &op.Millis, &op.Reservation)
	default:
		return r.appendStep(args, op)
	}
	for _, op := range run {
		switch op.Kind {
		case Acquire, Renew, Raise:
			args = append(args, &op.Owner, &op.Token, &op.Target.mark)
		case Release:
			args = append(args, &op.Owner, &op.Token)
		case Reserve, Finish:
			args = append(args, &op.Owner)
		}
	}
	if op.Kind == Peek || slices.ContainsFunc(run, func(op *Op) bool { return op.Entry.text != "" }) {
		for _, op := range run {
			args = append(args, &op.Entry.text)
		}
	}
	return args
}

func (r *Runner) appendKeys(args []any, run []*Op) []any {
	switch op := run[0]; {
	case op.Kind == Install || op.Kind == Drop:
		args = append(args, 1+len(op.Holds), &r.keys.meta)
		for _, h := range op.Holds {
			args = append(args, r.keys.prefix+h.Name)
		}
		return args
	case op.Kind >= Read:
		return append(args, 1, &r.keys.meta)
	}
	args = append(args, 1+len(run), &r.keys.meta)
	for _, op := range run {
		if r.keys.tagged {
			args = append(args, r.keys.prefix+op.Target.Name())
		} else {
			args = append(args, &op.Target.key)
		}
	}
	return args
}

var steps = [...]string{Install: "install", Drop: "drop", Claim: "claim", Erase: "erase", Stall: "stall"}

func (r *Runner) appendStep(args []any, op *Op) []any {
	switch op.Kind {
	case Scan:
		prefix := ""
		if op.Target.key != "" {
			prefix = r.keys.prefix + op.Target.Name()
		}
		return append(args, op.Nonce, op.Token, cmp.Or(op.Cursor, "0"), prefix)
	case Promise:
		return append(args, op.Nonce, op.Token, op.Owner, op.Millis)
	case Store:
		return append(args, op.Nonce, op.Stamp.Token(), op.Record)
	case Claim, Erase, Stall:
		return append(args, op.Nonce, op.Floor, steps[op.Kind], op.Record)
	case Install, Drop:
		args = append(args, op.Nonce, op.Token, steps[op.Kind], op.Floor)
		for _, h := range op.Holds {
			args = append(args, h.relative())
		}
	}
	return args
}
