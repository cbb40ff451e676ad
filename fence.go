package redlock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

var errOwnExec = script.ConfigErrorf("Fence runs EXEC itself; fn must only queue writes on w")

// Fence guards a read-modify-write of data in Redis against a holder whose lock
// has passed to another.
//
// It first claims key for token, or returns [ErrStale] if a higher token has
// claimed it. The same token may claim again. fn then reads through r and queues
// writes on w, which commit only if key and the watch keys are unchanged. If a
// watch key changed, fn runs again, so with a constant token Fence is an
// optimistic lock. If fn fails, nothing is written and Fence returns its error.
//
// Writes made through r are not guarded. After a network error the writes may or
// may not have been applied. The key must never expire or be deleted, and on a
// cluster it must be in the same slot as the data.
func Fence(ctx context.Context, rdb redis.UniversalClient, key string, token int64,
	fn func(r redis.Cmdable, w redis.Pipeliner) error, watch ...string,
) error {
	if token < 1 {
		return script.ConfigErrorf("token %d cannot fence; use the token of an exclusive lock", token)
	}
	f := fence{key: key, token: strconv.FormatInt(token, 10), fn: fn}
	for pause := (pace.Backoff{}); ; {
		claimed, err := script.ClaimFence.Run(ctx, rdb, []string{key}, f.token).Text()
		if err != nil {
			return fmt.Errorf("redlock: claiming the fence %q: %w", key, err)
		}
		if claimed != f.token {
			return fmt.Errorf("%w: %q was claimed by %s, after %d", ErrStale, key, claimed, token)
		}
		// The outcome goes around Watch, which on a cluster would run the
		// transaction again after a lost reply to EXEC.
		var conflict bool
		var outcome error
		err = rdb.Watch(ctx, func(tx *redis.Tx) error {
			conflict, outcome = f.transact(ctx, tx)
			return nil
		}, append([]string{key}, watch...)...)
		if err != nil || !conflict {
			return withCause(outcome, err)
		}
		if !pace.Sleep(ctx, pause.Next(50*time.Millisecond), nil, nil) {
			return ctx.Err()
		}
	}
}

// A fence is one call of Fence. It is also the hook that keeps fn from running
// EXEC, which would end the watch and leave the writes after it unguarded.
type fence struct {
	key, token string
	fn         func(redis.Cmdable, redis.Pipeliner) error
	inFn       bool
	misuse     error
}

// transact runs fn and commits its writes, unless a watched key has changed.
func (f *fence) transact(ctx context.Context, tx *redis.Tx) (conflict bool, err error) {
	switch claimed, err := tx.Get(ctx, f.key).Result(); {
	case err != nil && !errors.Is(err, redis.Nil):
		return false, err
	// Rule fence-still-claimed: the watch does not see a claim that came just before it.
	case claimed != f.token:
		return true, nil
	}
	tx.AddHook(f)
	w := tx.TxPipeline()
	f.inFn = true
	err = f.fn(tx, w)
	f.inFn = false
	if err = withCause(err, f.misuse); err != nil {
		return false, err
	}
	// Rule fence-always-commits: without a command there is no EXEC, and the reads would go unchecked.
	w.Get(ctx, f.key)
	cmds, err := w.Exec(ctx)
	if errors.Is(err, redis.TxFailedErr) {
		return true, nil
	}
	if !errors.Is(err, redis.Nil) {
		return false, err
	}
	for _, cmd := range cmds { // a nil reply is no failure, but may hide one
		if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return false, err
		}
	}
	return false, nil
}

func (*fence) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*fence) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (f *fence) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if f.inFn && cmds[0].Name() == "multi" {
			f.misuse = errOwnExec
			return f.misuse
		}
		return next(ctx, cmds)
	}
}
