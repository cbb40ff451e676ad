// Package node speaks to one Redis server. It batches operations into script
// calls, keeps each lock's operations in order and delivers wake-ups.
package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// Config is what all the nodes of a client have in common.
type Config struct {
	script.Settings
	MaxTTL  time.Duration
	Timeout time.Duration // for the answer to one batch
	IDs     *script.IDs
}

// A Watcher learns what a node says apart from its replies. It is called on the
// node's goroutines, with no mutex held, and must not block.
type Watcher interface {
	// Heard precedes the replies that came with the outcome, of a batch that was sent at the given time.
	Heard(node int, outcome *script.Outcome, sent time.Time)
	// Failed reports that the node could not be reached or used.
	Failed(node int, err error)
	// Subscribed reports that messages arrive from now on: to the client, or about a watched name.
	Subscribed(node int, name string)
	// Message passes on what the node has published.
	Message(m script.Message)
}

// A Node is the connections to one server.
type Node struct {
	Source

	index      int
	cfg        *Config
	keys       script.Keys
	watcher    Watcher
	errTimeout error

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup // the senders, the subscriber, and any purge
	subscriber subscriber

	mu sync.Mutex // guards traffic, and every Lane and Call submitted here
	traffic
}

// New returns a node. It does no I/O.
func New(index int, source Source, cfg *Config, watcher Watcher) *Node {
	n := &Node{
		Source: source, index: index, cfg: cfg, keys: script.NewKeys(cfg.Prefix, source.Tag), watcher: watcher,
		errTimeout: fmt.Errorf("no answer within %v", cfg.Timeout),
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.session, n.endSession = context.WithCancel(n.ctx)
	n.subscriber.node = n
	return n
}

// Reconnect drops the connections, because they seem to lead to the wrong server.
// It does so once a second at most.
func (n *Node) Reconnect() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.dropped) > time.Second {
		n.drop(n.session)
	}
}

// drop ends a session, unless it is over already. The caller holds mu.
func (n *Node) drop(session context.Context) {
	if session != n.session || n.closed {
		return
	}
	n.endSession()
	n.session, n.endSession = context.WithCancel(n.ctx)
	n.dropped = time.Now()
	if n.reload != nil {
		n.reload()
	}
	if rdb := n.borrowed; rdb != nil {
		n.borrowed = nil
		n.goroutines.Go(func() { purge(n.ctx, rdb, n.cfg.Timeout) })
	}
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
	if n.retirement != nil {
		n.retirement.Stop()
	}
	n.endIdle(len(n.idle))
	done := n.abandon(nil, time.Now(), errClosed)
	n.mu.Unlock()
	n.deliver(done)
	n.cancel()
}

// Wait waits for the goroutines of a closed node. A borrowed client cannot be
// interrupted, so a goroutine that is stuck in one past the deadline is left
// to end at its read timeout.
func (n *Node) Wait(deadline time.Time) {
	done := make(chan struct{})
	go func() {
		n.goroutines.Wait()
		close(done)
	}()
	if n.borrow == nil {
		<-done
		return
	}
	select {
	case <-done:
	case <-time.After(time.Until(deadline)):
	}
}
