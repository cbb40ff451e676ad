// Package node speaks to one Redis server. It batches operations into calls of
// one script, keeps each lock's operations in order and delivers wake-ups.
package node

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// Config is what all the nodes of a client have in common.
type Config struct {
	script.Settings
	Timeout  time.Duration // for the answer to one batch
	IDs      *script.IDs
	Watcher  Watcher
	Listener Listener
}

// A Watcher learns what a node says apart from its replies. No mutex of the
// node is held during a call.
type Watcher interface {
	// Heard precedes the replies that came with the state. If it returns an
	// error, they are replaced by that.
	Heard(node int, state script.State) error
	// Failed reports that a whole batch failed.
	Failed(node int, err error)
}

// A Listener gets the messages that a node publishes to this client.
type Listener interface {
	// Wake says that a waiter may be next; with "", that any may be.
	Wake(waiter string)
	// Broken says that a hold was turned into a tombstone.
	Broken(owner string)
}

// A Node is the connection to one server.
type Node struct {
	Addr string // free of credentials

	index      int
	cfg        *Config
	rdb        *redis.Client
	owned      bool // rdb is ours to close
	encoder    *script.Encoder
	errTimeout error

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup // the senders and the listener
	work       chan struct{}  // rouses one idle sender
	listen     sync.Once
	listening  atomic.Bool

	mu sync.Mutex // guards traffic, and every Lane and Call submitted here
	traffic
}

// Borrow returns a node that uses the caller's client as it is.
func Borrow(index int, rdb *redis.Client, cfg *Config) *Node {
	n := newNode(index, Name(rdb.Options(), index), cfg)
	n.rdb = rdb
	return n
}

// Open returns a node with connections of its own. It takes over opt.
func Open(index int, opt *redis.Options, cfg *Config) *Node {
	n := newNode(index, Name(opt, index), cfg)
	n.rdb, n.owned = Connect(n.ctx, opt, cfg.Timeout), true
	return n
}

func newNode(index int, addr string, cfg *Config) *Node {
	n := &Node{
		Addr:       addr,
		index:      index,
		cfg:        cfg,
		encoder:    script.NewEncoder(cfg.Settings),
		errTimeout: fmt.Errorf("no answer within %v", cfg.Timeout),
		work:       make(chan struct{}, 1),
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Drain waits until the nodes have answered what was submitted, or until the
// deadline. It waits for those that are failing only while fewer than enough are
// done: a release must reach a majority, and a frozen minority must cost nothing.
func Drain(nodes []*Node, enough int, deadline time.Time) {
	for pause := 50 * time.Microsecond; ; pause += pause / 4 {
		done, awaited := 0, false
		for _, n := range nodes {
			if busy, failing := n.progress(); !busy {
				done++
			} else if !failing {
				awaited = true
			}
		}
		left := time.Until(deadline)
		if left <= 0 || (done >= enough && !awaited) {
			return
		}
		time.Sleep(min(pause, left))
	}
}

func (n *Node) progress() (busy, failing bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	failing = n.failure != nil
	// One that has no locks and has never answered is likely to be frozen.
	if !n.used && (failing || (n.rtt == 0 && time.Since(n.silentSince) > firstPatience/2)) {
		return false, failing
	}
	return n.hasWork(), failing
}

// Close fails the calls that are left and stops the node's goroutines.
func (n *Node) Close() {
	n.mu.Lock()
	n.closed, n.pendingReleases = true, nil
	if n.watchdog != nil {
		n.watchdog.Stop()
	}
	done := n.abandon(nil, time.Now(), errClosed)
	n.mu.Unlock()
	n.deliver(done)
	n.cancel()
	if n.owned {
		_ = n.rdb.Close() // its connections are closed already
	}
}

// Wait waits for the goroutines of a closed node. A borrowed client cannot be
// interrupted, so a goroutine that is stuck in one past the deadline is left
// to end at that client's read timeout.
func (n *Node) Wait(deadline time.Time) {
	done := make(chan struct{})
	go func() {
		n.goroutines.Wait()
		close(done)
	}()
	if n.owned {
		<-done
		return
	}
	select {
	case <-done:
	case <-time.After(time.Until(deadline)):
	}
}
