// Package redlock provides distributed locks on a majority of independent Redis
// servers or on a Redis Cluster, with fencing tokens that only rise and fair waiting.
//
//	locks, err := redlock.Dial(ctx, []string{"db1", "db2", "db3"}, nil)
//	...
//	err = locks.Do(ctx, "order:42", func(ctx context.Context, token int64) error {
//		return ship(ctx, token) // ctx ends if the lock is lost
//	})
//
// A lock is renewed for as long as it is held. Its [TTL] only says how soon it
// frees after a crash.
//
// # Promises
//
// Two conflicting holders are never both before their [Lock.Until], even if
// messages are lost or late, processes pause, keys are evicted, or any number of
// nodes restart and forget. A node that may have forgotten votes again once the
// others' locks are copied to it. New nodes wait once for [Config.MaxTTL], unless
// [Client.Init] is called.
//
// A name's tokens are unique, and each is above every token returned before its
// call began. No lock can stop a paused holder from waking up and writing, so
// have the storage check the token: see [Fence].
//
// Waiters are served in order of arrival, across processes, while a majority of
// the nodes can be reached.
//
// These assume above all that the nodes' clocks do not jump forward. The file
// docs/guarantees.md has the details.
//
// # Kinds of lock
//
// [Client.Do] suits most work, and [Client.Lock] returns a handle instead.
// [Shared] makes a reader, [Client.LockAny] a semaphore, and [Client.LockAll]
// takes several names at once. [MinHold] runs a job once on many hosts,
// [MaxHold] ends a holder that hangs, and [Reentrant] lets calls nest.
// [Lock.Detach] passes a lock to another process, and [Value] with [Client.Watch]
// elects a leader.
//
// To test code that uses locks, see the redlocktest package.
package redlock
