package redlock

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/script"
)

// Init lets nodes that are new, or of which a majority has lost its data, vote at once,
// without the wait of [Config.MaxTTL]. The caller vouches that no lock is held on them.
// If it can see one, Init fails with [ErrTaken]. On a set that votes it changes nothing.
func (c *Client) Init(ctx context.Context) error {
	return c.changeSet(ctx, func() error {
		err := c.quorum.nodes.Init(ctx)
		if used, ok := errors.AsType[*members.InUseError](err); ok {
			return &takenError{used.Hold.Name, used.Hold}
		}
		return err
	})
}

// AddNode makes a node of this client's list a member of the set, and returns once it
// votes. Put it on every client's list first. addr is as [Client.Inspect] shows it.
func (c *Client) AddNode(ctx context.Context, addr string) error {
	return c.changeMember(ctx, addr, c.quorum.nodes.Add)
}

// RemoveNode takes a member, which may be dead, out of the set. Take it off the
// clients' lists afterwards.
func (c *Client) RemoveNode(ctx context.Context, addr string) error {
	return c.changeMember(ctx, addr, c.quorum.nodes.Remove)
}

func (c *Client) changeMember(ctx context.Context, addr string, change func(context.Context, string) error) error {
	return c.changeSet(ctx, func() error {
		if err := c.quorum.nodes.Discover(ctx); err != nil {
			return err
		}
		if c.quorum.nodes.IsCluster() {
			return script.ConfigErrorf("a cluster always counts as three nodes; change its servers with the cluster's own tools")
		}
		if !slices.Contains(c.Nodes(), addr) {
			parsed, err := node.ParseAddresses([]string{addr})
			if err != nil || len(parsed) == 0 {
				return script.ConfigErrorf("the address has a mistake: %v", cmp.Or(err, errors.New("it is empty")))
			}
			addr = parsed[0].String()
		}
		return change(ctx, addr)
	})
}

func (c *Client) changeSet(ctx context.Context, change func() error) error {
	if pace.IsClosed(c.closed) {
		return ErrClosed
	}
	if err := change(); err != nil {
		return withCause(err, ctx.Err())
	}
	return nil
}
