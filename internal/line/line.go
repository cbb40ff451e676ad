// Package line keeps the callers of one client that want the same names in order
// of arrival. Only the front of a line has entries in the nodes' queues, so ten
// thousand waiters load the nodes no more than a few do. It does no I/O.
package line

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

// Lines is all the lines of one client.
type Lines struct {
	seed        maphash.Seed
	lastRefusal atomic.Pointer[time.Time]

	mu    sync.Mutex // guards the maps, every line, and every Waiter
	byKey map[key]*line
	byID  map[string]*Waiter // those that the nodes may wake
}

// A key is one name, or the hash of several.
type key struct {
	name string
	hash uint64
}

type line struct {
	key         key
	first, last *Waiter
	writer      *Waiter // the first that is not shared
	len         int
	obstacle    error // the latest that any of its waiters met
	warned      bool
}

// A Waiter is one caller's place in a line. The zero value is ready to join.
type Waiter struct {
	shared  bool
	several bool // any of several names will do
	id      string
	wake    chan struct{} // nil while nobody has cause to signal it

	line       *line
	prev, next *Waiter
	blocked    bool // it was refused, or joined behind one that must go first
	refused    bool
	offered    bool // a free name, which it has not tried yet
	queues     bool // it has an entry on the nodes although it is not the first
	messages   []script.Message
}

// New returns the lines of a new client.
func New() *Lines {
	return &Lines{seed: maphash.MakeSeed(), byKey: map[key]*line{}, byID: map[string]*Waiter{}}
}

func (ls *Lines) keyOf(names []string) key {
	if len(names) == 1 {
		return key{name: names[0]}
	}
	var h maphash.Hash
	h.SetSeed(ls.seed)
	for _, name := range names {
		maphash.WriteComparable(&h, name)
	}
	return key{hash: h.Sum64()}
}

// Wakeups is signalled when the waiter should take its turn again. Only the
// waiter's own goroutine may call it.
func (w *Waiter) Wakeups() <-chan struct{} { return w.wake }

// Wake signals a waiter that is registered.
func (w *Waiter) Wake() { pace.Signal(w.wake) }

// compatible reports whether both waiters might be granted at once: as readers,
// or on different names of a LockAny.
func (w *Waiter) compatible(other *Waiter) bool {
	return w.shared == other.shared && (w.shared || w.several)
}

func (w *Waiter) expectWakeups() {
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
}

// Join puts the waiter at the end of the line for any of the sorted names.
func (ls *Lines) Join(w *Waiter, names []string, shared bool) {
	key := ls.keyOf(names)
	w.shared, w.several = shared, len(names) > 1
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byKey[key]
	if l == nil {
		l = &line{key: key, first: w}
		ls.byKey[key] = l
	} else {
		w.blocked = l.last.blocked || !w.compatible(l.last)
		w.expectWakeups()
		l.last.next = w
	}
	w.line, w.prev, l.last = l, l.last, w
	l.len++
	if l.writer == nil && !w.shared {
		l.writer = w
	}
	l.queueFront()
}

// queueFront has the second waiter, and a writer behind readers, take entries of their
// own. They wait for the first to be refused, so as not to overtake that.
func (l *line) queueFront() {
	queue := func(w *Waiter) {
		if w != nil && w != l.first && !w.queues && w.blocked && (l.first.refused || l.first.queues) {
			w.queues = true
			pace.Signal(w.wake)
		}
	}
	// Rule second-queues: other clients would get in while it is on its way to the queue.
	queue(l.first.next)
	// Rule writer-queues: later readers of other clients would get in together with those before it.
	queue(l.writer)
}

// Register lets the nodes wake the waiter by an id. Most calls never need that.
func (ls *Lines) Register(w *Waiter, id string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	w.expectWakeups()
	w.id, ls.byID[id] = id, w
}

// Turn says whether the waiter may ask the nodes now and, if it is to have a queue
// entry, how many callers that stands for.
func (ls *Lines) Turn(w *Waiter) (callers int, mayTry bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	w.takeMessages(nil) // the coming attempt answers them
	switch l := w.line; {
	case w == l.first:
		callers = l.len
		if w.next != nil && w.next.queues {
			callers--
		}
		if l.writer != nil && l.writer != w && l.writer != w.next && l.writer.queues {
			callers--
		}
		return callers, true
	case w.queues:
		return 1, true
	}
	return 0, !w.blocked || w.offered
}

// Refused notes that the nodes turned the waiter down.
func (ls *Lines) Refused(w *Waiter, obstacle error) {
	ls.lastRefusal.Store(new(time.Now()))
	ls.mu.Lock()
	defer ls.mu.Unlock()
	w.blocked, w.refused, w.line.obstacle = true, true, obstacle
	w.offered = slices.ContainsFunc(w.messages, func(m script.Message) bool { return m.Kind == script.Offered })
	w.expectWakeups()
	w.line.queueFront()
}

// Contended reports whether any waiter was refused shortly before the given time.
func (ls *Lines) Contended(now time.Time) bool {
	last := ls.lastRefusal.Load()
	return last != nil && now.Sub(*last) < time.Second
}

// Obstacle returns the latest that any waiter of the line met, if there is one.
func (ls *Lines) Obstacle(w *Waiter) error {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return w.line.obstacle
}

// FirstWarning returns true once for each line.
func (ls *Lines) FirstWarning(w *Waiter) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	warned := w.line.warned
	w.line.warned = true
	return !warned
}

// Granted lets the readers behind a reader try at once, so that they share batches
// instead of going one by one. For the rest, w is now the obstacle.
func (ls *Lines) Granted(w *Waiter, obstacle func() error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if w.offered = true; w.line.len == 1 { // it needs no name now
		return
	}
	w.line.obstacle = obstacle()
	for next := w.next; w.shared && next != nil && next.blocked && next.shared; next = next.next {
		next.blocked = false
		pace.Signal(next.wake)
	}
}

// Offer has the waiters for any of the sorted names try the free ones, one each and in
// order, which saves most of them the two rounds of going through the nodes' queue. The
// nodes still refuse one that would take a name from an earlier queue entry.
func (ls *Lines) Offer(names []string, free ...string) {
	key := ls.keyOf(names)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byKey[key]
	if l == nil {
		return
	}
	for w := l.first; w != nil && !w.shared && len(free) > 0; w = w.next {
		if w.blocked && !w.offered {
			w.offered, w.messages = true, append(w.messages, script.Message{Kind: script.Offered, Name: free[0]})
			free = free[1:]
			pace.Signal(w.wake)
		}
	}
}

// Leave takes the waiter out of its line, and passes the turn on.
func (ls *Lines) Leave(w *Waiter) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := w.line
	delete(ls.byID, w.id)
	if l.remove(w); l.first == nil {
		delete(ls.byKey, l.key)
		return
	}
	if w.prev == nil && (!l.first.queues || !l.first.refused) { // otherwise it is queued, and the nodes will wake it
		pace.Signal(l.first.wake)
	}
	l.queueFront()
}

func (l *line) remove(w *Waiter) {
	for l.writer != nil && (l.writer == w || l.writer.shared) {
		l.writer = l.writer.next
	}
	if w.next != nil {
		w.next.prev = w.prev
	} else {
		l.last = w.prev
	}
	if w.prev != nil {
		w.prev.next = w.next
	} else {
		l.first = w.next
	}
	l.len--
}

// Deliver wakes the registered waiter that a message is for.
func (ls *Lines) Deliver(m script.Message) {
	const most = 64 // for a waiter that is busy
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if w := ls.byID[m.ID]; w != nil {
		if len(w.messages) < most {
			w.messages = append(w.messages, m)
		}
		pace.Signal(w.wake)
	}
}

// Messages appends those that have come for the waiter, and forgets them.
func (ls *Lines) Messages(w *Waiter, into []script.Message) []script.Message {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return w.takeMessages(into)
}

func (w *Waiter) takeMessages(into []script.Message) []script.Message {
	select {
	case <-w.wake:
	default:
	}
	into, w.messages = append(into, w.messages...), w.messages[:0]
	return into
}

// WakeAll tells every registered waiter to try again.
func (ls *Lines) WakeAll() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, w := range ls.byID {
		pace.Signal(w.wake)
	}
}
