package redlock

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/script"
)

// A reporter passes what happens to the user's Logger and OnEvent.
type reporter struct {
	label   string
	maxTTL  time.Duration
	logger  *slog.Logger
	onEvent func(Event)
}

func (r *reporter) wantsEvents() bool { return r.onEvent != nil }

func (r *reporter) emit(e Event) {
	if r.onEvent != nil {
		r.onEvent(e)
	}
}

func (r *reporter) log(level slog.Level, message string, attrs ...any) {
	r.logger.Log(context.Background(), level, message, attrs...)
}

// An observer passes on what the nodes say apart from their replies.
type observer struct {
	lines  *line.Lines
	holds  *holds
	report *reporter
}

func (o observer) Wake(waiter string)  { o.lines.Wake(waiter) }
func (o observer) Broken(owner string) { o.holds.broken(owner) }

func (o observer) NodeChanged(addr string, wasVoting bool, err error) {
	if err == nil {
		o.report.emit(Event{Kind: EventNodeBack, Node: addr})
		o.report.log(slog.LevelInfo, "redlock: node votes", "node", addr)
		return
	}
	if _, quarantined := errors.AsType[*script.Quarantine](err); quarantined {
		o.report.log(slog.LevelWarn, "redlock: node is new or may have lost data, so it waits once for MaxTTL before it votes", "node", addr, "err", err, "max_ttl", o.report.maxTTL)
	} else {
		o.report.log(slog.LevelWarn, "redlock: node is out", "node", addr, "err", err)
	}
	if wasVoting {
		o.report.emit(Event{Kind: EventNodeOut, Node: addr, Err: err})
	}
}
