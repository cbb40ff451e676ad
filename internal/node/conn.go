package node

import (
	"context"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Connect returns a client that fails fast and shakes hands in one round trip;
// the senders do the retrying. Its connections break when life ends. It takes
// over opt.
func Connect(life context.Context, opt *redis.Options, timeout time.Duration) *redis.Client {
	opt.Protocol, opt.DisableIdentity = 2, true
	opt.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	opt.MaxRetries, opt.DialerRetries = -1, 1
	opt.DialTimeout, opt.ReadTimeout, opt.WriteTimeout = 4*timeout, timeout, timeout
	opt.PoolSize = 2 * maxSenders
	dial := opt.Dialer
	if dial == nil {
		dial = redis.NewDialer(opt)
	}
	opt.Dialer = func(_ context.Context, network, addr string) (net.Conn, error) {
		// go-redis logs a failed dial to stderr, and after a few it tries only
		// once a second. A connection that fails at its first use avoids both.
		ctx, cancel := context.WithTimeout(life, 2*timeout)
		defer cancel()
		c, err := dial(ctx, network, addr)
		if err != nil {
			return &dialError{err}, nil
		}
		return &conn{c, context.AfterFunc(life, func() { _ = c.Close() })}, nil
	}
	return redis.NewClient(opt)
}

// A conn ends when its node is closed, even in the middle of a handshake.
type conn struct {
	net.Conn
	detach func() bool
}

func (c *conn) Close() error {
	c.detach()
	return c.Conn.Close()
}

// A dialError is both a failed dial and a connection that fails with it.
type dialError struct{ err error }

func (d *dialError) Error() string                  { return d.err.Error() }
func (d *dialError) Unwrap() error                  { return d.err }
func (d *dialError) Read([]byte) (int, error)       { return 0, d }
func (d *dialError) Write([]byte) (int, error)      { return 0, d }
func (*dialError) Close() error                     { return nil }
func (*dialError) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*dialError) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*dialError) SetDeadline(time.Time) error      { return nil }
func (*dialError) SetReadDeadline(time.Time) error  { return nil }
func (*dialError) SetWriteDeadline(time.Time) error { return nil }
