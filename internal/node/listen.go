package node

import (
	"context"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// quietPeriod is how long a subscription may be silent before it is pinged, and
// the longest pause between tries to subscribe.
const quietPeriod = 5 * time.Second

// Listen subscribes to the client's wake-ups from now on, and reports whether
// they are arriving. They are hints: any may be lost.
func (n *Node) Listen() bool {
	n.listen.Do(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if !n.closed {
			n.goroutines.Go(n.keepSubscribed)
		}
	})
	return n.listening.Load()
}

func (n *Node) keepSubscribed() {
	const shortest = 20 * time.Millisecond
	for pause := shortest; ; pause = min(2*pause, quietPeriod) {
		n.subscribe()
		if n.listening.Swap(false) {
			pause = shortest
		}
		select {
		case <-time.After(pause):
		case <-n.ctx.Done():
			return
		}
	}
}

// subscribe passes messages on until the subscription fails.
func (n *Node) subscribe() {
	sub := n.rdb.Subscribe(n.ctx, n.cfg.IDs.Channel(n.cfg.Prefix))
	defer func() { _ = sub.Close() }()
	if !n.owned {
		defer context.AfterFunc(n.ctx, func() { _ = sub.Close() })()
	}
	for pinged := false; ; {
		message, err := sub.ReceiveTimeout(n.ctx, quietPeriod)
		if err != nil && (pinged || !isTimeout(err) || sub.Ping(n.ctx) != nil) {
			return
		}
		pinged = err != nil
		switch message := message.(type) {
		case *redis.Subscription:
			n.listening.Store(true)
			n.cfg.Listener.Wake("") // for whatever was published before
		case *redis.Message:
			if waiter, ok := strings.CutPrefix(message.Payload, "w"); ok {
				n.cfg.Listener.Wake(waiter)
			} else if owner, ok := strings.CutPrefix(message.Payload, "b"); ok {
				n.cfg.Listener.Broken(owner)
			}
		}
	}
}
