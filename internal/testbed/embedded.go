package testbed

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// Embedded starts n nodes in this process. They vote at once, as a plain
// miniredis does, but once they have lost data they behave like real servers.
func Embedded(n int) Nodes {
	nodes := make(Nodes, n)
	for i := range nodes {
		e := &embedded{gate: closedChannel()}
		e.front = NewLink(e)
		e.boot(snapshot{}, false)
		nodes[i] = e
	}
	return nodes
}

type embedded struct {
	front *Link        // serves Addr
	shift atomic.Int64 // of the clock

	mu     sync.Mutex // guards the rest
	run    *incarnation
	gate   chan struct{}
	frozen bool
	saved  snapshot
}

// An incarnation is the server from one start to the next crash.
type incarnation struct {
	*miniredis.Miniredis
	id      string
	former  string // the id of the server whose data it started with
	hasInfo atomic.Bool
	refuses atomic.Bool // writes
}

type snapshot struct {
	id   string
	keys []savedKey
}

func (run *incarnation) snapshot() snapshot { return snapshot{run.id, dump(run.Miniredis)} }

type savedKey struct {
	expires time.Time // zero for never
	name    string
	text    string
	fields  []string
	members []string // of a sorted set, whose scores only hint at an order
}

var errDown = errors.New("connection refused")

func (e *embedded) boot(from snapshot, hasInfo bool) {
	run := &incarnation{Miniredis: miniredis.NewMiniRedis(), id: rand.Text(), former: from.id}
	run.hasInfo.Store(hasInfo)
	run.ClockTTL(true)
	if conn, err := run.Dial(); err == nil { // starts it without a listener
		_ = conn.Close()
	}
	run.Server().SetPreHook(func(c *server.Peer, cmd string, args ...string) bool { return e.answer(run, c, cmd, args) })
	for _, key := range from.keys {
		key.restore(run.Miniredis)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.run = run
}

// answer stands in for what miniredis lacks. It also runs inside scripts, so it
// must not call the server.
func (e *embedded) answer(run *incarnation, c *server.Peer, cmd string, args []string) bool {
	switch {
	case cmd == "TIME":
		now := time.Now().Add(time.Duration(e.shift.Load()))
		c.WriteStrings([]string{strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond() / 1000)})
	case run.refuses.Load() && slices.Contains([]string{"SET", "DEL", "HSET", "HDEL", "ZADD"}, cmd):
		c.WriteError("NOREPLICAS Not enough good replicas to write.")
	case cmd != "INFO":
		return false
	case run.hasInfo.Load():
		c.WriteBulk(fmt.Sprintf("run_id:%s\r\nrole:master\r\nmaster_replid:%040[1]s\r\nmaster_replid2:%040s\r\n", run.id, run.former))
	default:
		c.WriteError(fmt.Sprintf("section (%s) is not supported", strings.Join(args, " ")))
	}
	return true
}

func (e *embedded) current() *incarnation {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.run
}

func (e *embedded) Addr() string { return e.front.Addr() }

func (e *embedded) dial() (net.Conn, error) {
	e.mu.Lock()
	defer e.mu.Unlock() // Dial would restart a server that Kill had just closed
	if e.run == nil {
		return nil, errDown
	}
	return e.run.Dial()
}

func (e *embedded) Kill() {
	e.mu.Lock()
	run := e.run
	e.run = nil
	e.mu.Unlock()
	if run != nil {
		run.Close()
	}
	e.Thaw()
}

func (e *embedded) Restart() error {
	e.Kill()
	e.boot(snapshot{}, true)
	return nil
}

func (e *embedded) Save() error {
	if run := e.current(); run != nil {
		keys := run.snapshot()
		e.mu.Lock()
		defer e.mu.Unlock()
		e.saved = keys
	}
	return nil
}

func (e *embedded) Restore() error {
	e.Kill()
	e.mu.Lock()
	keys := e.saved
	e.mu.Unlock()
	e.boot(keys, true)
	return nil
}

func (e *embedded) Promote() error {
	if run := e.current(); run != nil {
		keys := run.snapshot()
		e.Kill()
		e.boot(keys, true)
	}
	return nil
}

func (e *embedded) Split() (Node, error) {
	run := e.current()
	if run == nil {
		return nil, nil
	}
	replica := &embedded{gate: closedChannel()}
	replica.front = NewLink(replica)
	replica.shift.Store(e.shift.Load())
	replica.boot(run.snapshot(), true)
	return replica, nil
}

func (e *embedded) RefuseWrites(refuse bool) error {
	if run := e.current(); run != nil {
		run.refuses.Store(refuse)
	}
	return nil
}

func (e *embedded) Flush() error {
	if run := e.current(); run != nil {
		run.hasInfo.Store(true)
		run.FlushAll()
	}
	return nil
}

func (e *embedded) Evict() error {
	if run := e.current(); run != nil {
		for _, key := range run.Keys() {
			if run.TTL(key) > 0 {
				run.Del(key)
			}
		}
	}
	return nil
}

func (e *embedded) Freeze() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.frozen {
		e.frozen, e.gate = true, make(chan struct{})
	}
}

func (e *embedded) Thaw() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.frozen {
		e.frozen = false
		close(e.gate)
	}
}

func (e *embedded) thawed() <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.gate
}

func (e *embedded) ShiftClock(d time.Duration) error {
	e.shift.Add(int64(d))
	if run := e.current(); run != nil && d > 0 {
		run.FastForward(d)
	}
	return nil
}

func (e *embedded) Close() {
	e.Kill()
	e.front.Close()
}

// dump copies the keys that locks use. Of those only a hash lacks an expiry;
// any other that seems to has just been deleted.
func dump(m *miniredis.Miniredis) (keys []savedKey) {
	for _, name := range m.Keys() {
		key := savedKey{name: name}
		if ttl := m.TTL(name); ttl > 0 {
			key.expires = time.Now().Add(ttl)
			key.text, _ = m.Get(name)
			key.members, _ = m.ZMembers(name)
		}
		fields, _ := m.HKeys(name)
		for _, field := range fields {
			key.fields = append(key.fields, field, m.HGet(name, field))
		}
		keys = append(keys, key)
	}
	return keys
}

func (k savedKey) restore(m *miniredis.Miniredis) {
	ttl := time.Until(k.expires)
	if !k.expires.IsZero() && ttl <= 0 {
		return
	}
	if k.text != "" {
		_ = m.Set(k.name, k.text)
	} else if len(k.fields) > 0 {
		m.HSet(k.name, k.fields...)
	}
	for _, member := range k.members {
		_, _ = m.ZAdd(k.name, 0, member)
	}
	if ttl > 0 {
		m.SetTTL(k.name, ttl)
	}
}
