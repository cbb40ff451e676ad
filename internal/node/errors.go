package node

import (
	"context"
	"errors"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

var (
	errClosed    = errors.New("the client is closed")
	errBacklog   = errors.New("too many operations are waiting for it")
	errWithdrawn = errors.New("released before it was sent")
)

// describe turns an error from go-redis into one for the user. It wraps
// nothing: a node's timeout must not pass for the caller's deadline.
func (n *Node) describe(err error) error {
	var refusal *script.ConfigError
	var server redis.Error
	var network *net.OpError
	switch {
	case errors.As(err, &refusal):
		return refusal
	case errors.As(err, &server):
		return script.Explain(server.Error())
	case isTimeout(err):
		return n.errTimeout
	case errors.As(err, &network):
		return errors.New(network.Err.Error())
	}
	return errors.New(err.Error())
}

func isTimeout(err error) bool {
	var network net.Error
	return errors.Is(err, context.DeadlineExceeded) || (errors.As(err, &network) && network.Timeout())
}

// isHangUp reports whether an open connection broke, so that another may work.
func isHangUp(err error) bool {
	var server redis.Error
	var dial *dialError
	return err != nil && !errors.As(err, &server) && !errors.As(err, &dial) && !isTimeout(err)
}
