package node

import (
	"context"
	"errors"
	"net"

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
	var network *net.OpError
	switch {
	case script.IsServerError(err):
		err = script.Explain(err.Error())
	case isTimeout(err):
		return n.errTimeout
	case errors.As(err, &network):
		return errors.New(network.Err.Error())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// Rule trouble-passes: waiters would give up on a node that is only failing over.
	if mistake, ok := errors.AsType[*script.ConfigError](err); ok && (mistake.Final || !n.hasVoted) {
		return mistake
	}
	return errors.New(err.Error())
}

func isTimeout(err error) bool {
	var network net.Error
	return errors.Is(err, context.DeadlineExceeded) || (errors.As(err, &network) && network.Timeout())
}

// isHangUp reports whether an open connection broke, so that another may work.
func isHangUp(err error) bool {
	return err != nil && !script.IsServerError(err) && !isTimeout(err) && !errors.Is(err, script.ErrConfig)
}
