package redlock

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

// The defaults of [Config.MaxTTL] and [TTL], and of [Config.NodeTimeout].
const (
	DefaultTTL         = 10 * time.Second
	DefaultNodeTimeout = 500 * time.Millisecond
)

const (
	minTTL         = 50 * time.Millisecond
	maxSetting     = 30 * 24 * time.Hour // for MaxTTL and NodeTimeout
	maxNames       = 1024
	maxNameSize    = 1024 // also of Prefix, Label and Value
	maxReservation = 50 * 365 * 24 * time.Hour
)

// Config adjusts a [Client]. Nil and the zero value mean the defaults.
type Config struct {
	// MaxTTL is the longest TTL that any client of these nodes uses, and so how
	// long they wait at first use, or after a majority has lost its data. Give
	// every client the same. The default is 10s.
	MaxTTL time.Duration

	// NodeTimeout is how long one node may take to answer. The default is 500ms.
	NodeTimeout time.Duration

	// Prefix is put before every key and channel.
	Prefix string

	// Label is shown as the holder of this client's locks. The default is host:pid.
	Label string

	// TrustNodes accepts nodes that deny INFO. Such a node is noticed if it
	// comes back blank, but not if it comes back from an old file or fails
	// over, which can then admit two holders. Hosted services that deny INFO have
	// replicas by default, and are unsafe with it.
	TrustNodes bool

	// Logger gets rare things only: a node out or back, a lock lost, a long
	// wait. The default is slog.Default().
	Logger *slog.Logger

	// OnEvent, if set, is called for every [Event], in order, on a goroutine of its
	// own. Like Logger, it never delays a lock.
	OnEvent func(Event)
}

func (given *Config) withDefaults() (Config, error) {
	var cfg Config
	if given != nil {
		cfg = *given
	}
	cfg.MaxTTL = cmp.Or(cfg.MaxTTL, DefaultTTL)
	cfg.NodeTimeout = cmp.Or(cfg.NodeTimeout, DefaultNodeTimeout)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if cfg.Label == "" {
		host, _ := os.Hostname() // a label without it still tells processes apart
		cfg.Label = fmt.Sprintf("%s:%d", host, os.Getpid())
	}
	switch {
	case cfg.MaxTTL < minTTL || cfg.MaxTTL > maxSetting:
		return cfg, badSetting("MaxTTL", "is %v; use from %v to %v", cfg.MaxTTL, minTTL, maxSetting)
	case cfg.NodeTimeout < time.Millisecond || cfg.NodeTimeout > maxSetting:
		return cfg, badSetting("NodeTimeout", "is %v; use from 1ms to %v", cfg.NodeTimeout, maxSetting)
	case len(cfg.Prefix) > maxNameSize:
		return cfg, badSetting("Prefix", "is too long; use at most %d bytes", maxNameSize)
	case len(cfg.Label) > maxNameSize:
		return cfg, badSetting("Label", "is too long; use at most %d bytes", maxNameSize)
	}
	return cfg, nil
}

// An Option sets the terms of one lock.
type Option func(*terms)

type terms struct {
	ttl, maxWait, maxHold, minHold time.Duration
	shared, reentrant              bool
	value                          string
	about                          script.About // the label and the value
	receipt                        *receipt     // of the reservation that is being resumed
}

// TTL sets how soon the lock frees if its holder crashes. It does not limit a
// live holder, whose lock is renewed. It must be from 50ms to [Config.MaxTTL];
// the default is 10s, or MaxTTL if that is less.
func TTL(d time.Duration) Option { return func(t *terms) { t.ttl = d } }

// MaxWait limits the wait, which otherwise lasts until the context ends. With 0
// the call does not wait for a holder, but takes the time to ask the nodes.
func MaxWait(d time.Duration) Option { return func(t *terms) { t.maxWait = d } }

// MaxHold guards against a holder that hangs. The lock is lost d after the grant
// or the last [Lock.Extend]: its context ends and renewal stops, so the name
// frees within a TTL.
func MaxHold(d time.Duration) Option { return func(t *terms) { t.maxHold = d } }

// MinHold keeps the name taken for d after the grant, even if the holder unlocks
// or crashes sooner, so that a job started on many hosts runs once. It is a
// reservation without a receipt, and as durable: see [Lock.Detach].
func MinHold(d time.Duration) Option { return func(t *terms) { t.minHold = min(d, maxReservation) } }

// Shared takes the lock as one of many readers. Readers and writers are served
// in one queue, so neither starves. A shared lock has no token.
func Shared() Option { return func(t *terms) { t.shared = true } }

// Reentrant lets a call succeed at once if its context comes from a holder of
// the same name and client. The new handle shares that holder's token and
// terms, and the last Unlock releases the name. Without it such a call fails.
func Reentrant() Option { return func(t *terms) { t.reentrant = true } }

// Value is shown with the hold, by [Client.Inspect], [Client.List] and [Client.Watch]. A
// leader gives its address, for example. It may have up to 1,024 bytes.
func Value(text string) Option { return func(t *terms) { t.value = text } }

func (t *terms) set(cfg *Config, opts []Option) error {
	*t = terms{ttl: min(DefaultTTL, cfg.MaxTTL), maxWait: pace.Forever, maxHold: pace.Forever}
	for _, opt := range opts {
		if opt != nil {
			opt(t)
		}
	}
	switch {
	case t.ttl < minTTL:
		return badSetting("TTL", "is %v; use at least %v", t.ttl, minTTL)
	case t.ttl > cfg.MaxTTL:
		return badSetting("TTL", "is %v, above MaxTTL (%v); a lock is renewed while it is held, so use a shorter TTL, or raise MaxTTL on every client", t.ttl, cfg.MaxTTL)
	case t.maxWait < 0:
		return badSetting("MaxWait", "is %v; use 0 or more", t.maxWait)
	case t.maxHold < time.Millisecond:
		return badSetting("MaxHold", "is %v; use at least 1ms, or leave it out", t.maxHold)
	case t.minHold < 0:
		return badSetting("MinHold", "is %v; use 0 or more", t.minHold)
	case len(t.value) > maxNameSize:
		return badSetting("Value", "has %d bytes; use at most %d", len(t.value), maxNameSize)
	case t.receipt != nil && (t.shared || t.minHold > 0):
		return badSetting("Receipt", "is for an exclusive lock that has its own time; leave out Shared and MinHold")
	case t.minHold > 0 && t.shared:
		return badSetting("MinHold", "cannot keep other readers out; use it only with an exclusive lock")
	}
	return nil
}
