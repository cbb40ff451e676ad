package redlock

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

// maxBacklog is how many events, and how many log lines, may wait for the user's code.
const maxBacklog = 1 << 14

// A reporter passes what happens to the user's Logger and OnEvent, each on a
// goroutine of its own, so that neither can delay a vote.
type reporter struct {
	logger *slog.Logger
	lines  mailbox[slog.Record]
	events mailbox[Event]
}

func newReporter(cfg *Config) *reporter {
	r := &reporter{logger: cfg.Logger}
	r.events.handle = cfg.OnEvent
	r.lines.handle = func(line slog.Record) { _ = r.logger.Handler().Handle(context.Background(), line) }
	return r
}

func (r *reporter) wantsEvents() bool { return r.events.handle != nil }

// emit reports whether the event will be delivered. One that ends what an earlier
// event began is owed, and is kept even if the backlog is full.
func (r *reporter) emit(e Event, owed bool) bool {
	if !r.wantsEvents() {
		return false
	}
	e.Time, e.Context = time.Now(), cmp.Or(e.Context, context.Background())
	return r.events.post(e, owed)
}

func (r *reporter) log(level slog.Level, message string, attrs ...any) {
	if r.logger.Enabled(context.Background(), level) {
		line := slog.NewRecord(time.Now(), level, message, 0)
		line.Add(attrs...)
		r.lines.post(line, false)
	}
}

// flush waits for the backlogs to be delivered, but no longer than the limit.
func (r *reporter) flush(limit time.Duration) {
	for pause, end := (pace.Backoff{}), time.Now().Add(limit); (r.events.isBusy() || r.lines.isBusy()) && time.Now().Before(end); {
		time.Sleep(pause.Next(limit) / 8)
	}
}

// NodeChanged reports a node's state when it is first known, and at each change.
func (r *reporter) NodeChanged(addr string, before members.Health, err error) {
	switch {
	case err == nil && before == members.Unknown:
		r.emit(Event{Kind: EventNodeUp, Node: addr}, false)
	case err == nil:
		r.emit(Event{Kind: EventNodeBack, Node: addr}, false)
		r.log(slog.LevelInfo, "redlock: node votes", "node", addr)
	default:
		message := "redlock: node is out"
		if q, ok := errors.AsType[*script.Quarantine](err); ok && q.Why != script.Older {
			message = "redlock: node is new or may have lost data; a voting majority recovers it, and otherwise the set waits once for MaxTTL"
		}
		r.log(slog.LevelWarn, message, "node", addr, "err", err)
		if before == members.Unknown || before == members.Voting {
			r.emit(Event{Kind: EventNodeOut, Node: addr, Err: err}, false)
		}
	}
}

// A mailbox hands things to a function in order, on a goroutine that runs while there are any.
type mailbox[T any] struct {
	handle func(T)

	mu      sync.Mutex // guards the rest
	waiting []T
	running bool
}

func (m *mailbox[T]) post(item T, owed bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.waiting) >= maxBacklog && !owed {
		return false
	}
	if m.waiting = append(m.waiting, item); !m.running {
		m.running = true
		go m.deliver()
	}
	return true
}

func (m *mailbox[T]) deliver() {
	for {
		m.mu.Lock()
		items := m.waiting
		m.waiting, m.running = nil, len(items) > 0
		m.mu.Unlock()
		if len(items) == 0 {
			return
		}
		for _, item := range items {
			m.handle(item)
		}
	}
}

func (m *mailbox[T]) isBusy() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.running
}
