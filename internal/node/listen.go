package node

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

// quietPeriod is how long a subscription may be silent before it is pinged, and
// the longest pause between tries to subscribe.
const quietPeriod = 5 * time.Second

// A subscriber keeps one connection subscribed to the client's channel, and to
// those of the names that it watches.
type subscriber struct {
	node      *Node
	start     sync.Once
	listening atomic.Bool
	denied    atomic.Bool // by the server, at the last try

	mu      sync.Mutex     // guards the rest
	watched map[string]int // how many watch each name
	current *redis.PubSub
}

// Listen subscribes to the client's messages from now on, and reports whether they are arriving.
func (n *Node) Listen() bool {
	n.subscriber.start.Do(func() { n.spawn(n.subscriber.run) })
	return n.subscriber.listening.Load()
}

// Deaf reports whether the server refuses the subscription, so that no message will come.
func (n *Node) Deaf() bool { return n.subscriber.denied.Load() && !n.subscriber.listening.Load() }

// spawn starts a goroutine that Wait waits for, unless the node is closed.
func (n *Node) spawn(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.closed {
		n.goroutines.Go(f)
	}
}

// Watch counts a watcher of the name in or out, by a change of 1 or -1.
func (n *Node) Watch(name string, change int) {
	s := &n.subscriber
	s.mu.Lock()
	if s.watched == nil {
		s.watched = map[string]int{}
	}
	if s.watched[name] += change; s.watched[name] == 0 {
		delete(s.watched, name)
	}
	s.mu.Unlock()
	n.Listen()
	n.spawn(func() { s.follow(name) })
}

// follow brings the subscription to a name into line with its watchers.
func (s *subscriber) follow(name string) {
	wanted := func() (*redis.PubSub, bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.current, s.watched[name] > 0
	}
	for sub, want := wanted(); sub != nil; {
		// An error ends the subscription, and the next one has every watched name.
		if want {
			_ = sub.Subscribe(s.node.ctx, s.node.keys.WatchChannel(name))
		} else {
			_ = sub.Unsubscribe(s.node.ctx, s.node.keys.WatchChannel(name))
		}
		did := want
		if sub, want = wanted(); want == did {
			return
		}
	}
}

func (s *subscriber) run() {
	const shortest = 20 * time.Millisecond
	for pause := shortest; ; pause = min(2*pause, quietPeriod) {
		denied := s.subscribe()
		s.denied.Store(denied)
		if s.listening.Swap(false) {
			pause = shortest
		} else if !denied {
			pause = min(pause, quietPeriod/10)
		}
		if !pace.Sleep(s.node.ctx, pause, nil, nil) {
			return
		}
	}
}

// subscribe passes messages on until the subscription fails, and reports whether the server refused it.
func (s *subscriber) subscribe() (denied bool) {
	n := s.node
	defer func() { denied = recover() != nil || denied }() // go-redis panics at an empty array
	n.mu.Lock()
	session := n.session
	n.mu.Unlock()
	c, err := n.open(session, n.cfg.Timeout)
	if err != nil {
		return false
	}
	sub := c.rdb.Subscribe(session)
	defer func() {
		c.close()
		_ = sub.Close()
	}()
	if c.socket == nil {
		defer context.AfterFunc(session, func() { _ = sub.Close() })()
	}
	channels := []string{n.keys.ClientChannel(n.cfg.IDs)}
	if sub.Subscribe(session, channels...) != nil {
		return false
	}
	c.ready()
	s.mu.Lock()
	s.current = sub
	names := slices.Collect(maps.Keys(s.watched))
	s.mu.Unlock()
	for _, name := range names {
		s.follow(name)
	}
	for pinged := false; ; {
		message, err := sub.ReceiveTimeout(session, quietPeriod)
		if err != nil && (pinged || !isTimeout(err) || sub.Ping(session) != nil) {
			return script.IsServerError(err)
		}
		pinged = err != nil
		switch message := message.(type) {
		case *redis.Subscription:
			if name, watched := strings.CutPrefix(message.Channel, n.keys.WatchChannel("")); watched {
				n.watcher.Subscribed(n.index, name)
			} else {
				s.listening.Store(true)
				n.watcher.Subscribed(n.index, "")
			}
		case *redis.Message:
			n.watcher.Message(n.keys.ParseMessage(message.Channel, message.Payload))
		}
	}
}
