package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/redlock/redlock/internal/script"
)

// dialTimeout bounds the look-up of a name and the opening of a socket, unless a URL says otherwise.
const dialTimeout = 5 * time.Second

// A connection is a go-redis client for one goroutine. One of our own has a single
// socket and is never repaired, so that each new one resolves the name again.
type connection struct {
	rdb     *redis.Client
	socket  *socket         // nil for a caller's client
	session context.Context // ends when the node's connections are dropped
	runner  *script.Runner
}

// open returns a connection over which nothing has been sent.
func (s Source) open(session context.Context, timeout time.Duration) (*connection, error) {
	if s.borrow != nil {
		rdb, err := s.borrow(session)
		if err != nil {
			return nil, err
		}
		// The watchdog decides when an answer is late. This only frees a sender that is stuck.
		return &connection{rdb: rdb.WithTimeout(10 * timeout), session: session}, nil
	}
	opt, err := s.own(session, timeout)
	if err != nil {
		return nil, err
	}
	return dial(session, opt, timeout)
}

// dial opens a socket itself, so that go-redis has no failure to log or to back off from.
func dial(session context.Context, opt *redis.Options, timeout time.Duration) (*connection, error) {
	limit := opt.DialTimeout
	if limit <= 0 {
		limit = max(dialTimeout, 2*timeout)
	}
	ctx, cancel := context.WithTimeout(session, limit)
	defer cancel()
	dialer := opt.Dialer
	if dialer == nil {
		dialer = redis.NewDialer(opt)
	}
	raw, err := dialer(ctx, cmp.Or(opt.Network, "tcp"), opt.Addr)
	if isTimeout(err) {
		return nil, fmt.Errorf("no connection within %v", limit)
	} else if err != nil {
		return nil, err
	}
	s := &socket{Conn: raw, detach: context.AfterFunc(session, func() { _ = raw.Close() })}
	s.setUp.Store(int64(timeout))
	var used atomic.Bool
	return &connection{socket: s, session: session, rdb: redis.NewClient(&redis.Options{
		Addr: opt.Addr, Username: opt.Username, Password: opt.Password, DB: opt.DB, ClientName: opt.ClientName,
		Protocol: 2, DisableIdentity: true, MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		MaxRetries: -1, DialerRetries: 1, ReadTimeout: -2, WriteTimeout: -2, ConnMaxIdleTime: -1, PoolSize: 1, PipelinePoolSize: -1,
		ReadBufferSize: 16 << 10, WriteBufferSize: 16 << 10,
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			if used.Swap(true) {
				return spent{s}, nil
			}
			return s, nil
		},
	})}, nil
}

// ready ends the set-up, and with it the limit on each read.
func (c *connection) ready() {
	if c.socket != nil {
		c.socket.setUp.Store(0)
		_ = c.socket.SetDeadline(time.Time{})
	}
}

func (c *connection) close() {
	if c != nil && c.socket != nil {
		c.socket.detach()
		_ = c.socket.Conn.Close()
		_ = c.rdb.Close()
	}
}

// A socket is the one network connection of a client of ours.
type socket struct {
	net.Conn
	detach func() bool
	setUp  atomic.Int64 // the limit on each read and write, until the set-up is over
	first  []byte       // the start of what the server said
}

func (s *socket) limit() {
	if d := s.setUp.Load(); d > 0 {
		_ = s.SetDeadline(time.Now().Add(time.Duration(d) + schedulerLag()))
	}
}

func (s *socket) Read(p []byte) (int, error) {
	s.limit()
	n, err := s.Conn.Read(p)
	if s.first == nil && n > 0 {
		s.first = bytes.Clone(p[:min(n, 200)])
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.limit()
	return s.Conn.Write(p)
}

// Close leaves the socket to its connection, which may want the server's last words.
func (*socket) Close() error { return nil }

// rejection returns why a server hung up during the set-up. go-redis takes any
// error in reply to HELLO for "unsupported", and loses it.
func (s *socket) rejection() error {
	if s.first == nil {
		_, _ = s.Read(make([]byte, 200))
	}
	if reason, ok := bytes.CutPrefix(s.first, []byte("-")); ok {
		line, _, _ := strings.Cut(string(reason), "\r")
		return script.Explain(line)
	}
	if s.first == nil {
		return errors.New("it hung up at HELLO; if it wants TLS, use rediss://, and if it is a proxy, connect to the server itself")
	}
	return errors.New("it hung up, or does not speak the Redis protocol")
}

// spent is what go-redis gets if it dials again.
type spent struct{ *socket }

func (spent) Read([]byte) (int, error)  { return 0, net.ErrClosed }
func (spent) Write([]byte) (int, error) { return 0, net.ErrClosed }

// purge has a caller's client drop its idle connections, which lead to a server that
// is gone or wrong. go-redis drops one that times out, or that answers READONLY.
func purge(ctx context.Context, rdb *redis.Client, timeout time.Duration) {
	const refuse = "return redis.error_reply('READONLY dropping an idle connection')"
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stats, quick := rdb.PoolStats(), rdb.WithTimeout(timeout)
	var wg sync.WaitGroup
	for range stats.IdleConns {
		wg.Go(func() { quick.Eval(ctx, refuse, nil) })
	}
	for i := uint32(0); stats.PipelineStats != nil && i < stats.PipelineStats.IdleConns; i++ {
		wg.Go(func() {
			pipe := quick.Pipeline()
			pipe.Eval(ctx, refuse, nil)
			_, _ = pipe.Exec(ctx)
		})
	}
	wg.Wait()
}
