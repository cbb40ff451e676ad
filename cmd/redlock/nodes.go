package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/redlock/redlock"
)

func nodesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nodes",
		Short: "Start a set of nodes without waiting, or add or remove a member",
		Long: `Change the set of nodes. redlock status shows its members.

Exit status: 0 done; 1 init found a held lock; 64 usage; 69 no quorum; 78 refused.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("usage: redlock nodes init | add ADDR | remove ADDR")
		},
	}
	cmd.AddCommand(
		changeCommand("init", "Let new nodes vote at once; you vouch that no lock is held on them", "starting the set", "",
			func(ctx context.Context, c *redlock.Client, _ string) error { return c.Init(ctx) }),
		changeCommand("add ADDR", "Make a node a member; put it on every client's list first", "copying the locks to the node", "",
			func(ctx context.Context, c *redlock.Client, addr string) error { return c.AddNode(ctx, addr) }),
		changeCommand("remove ADDR", "Take out a member, which may be dead", "copying the locks to the other nodes", " Now take it off every client's list.",
			func(ctx context.Context, c *redlock.Client, addr string) error { return c.RemoveNode(ctx, addr) }))
	return cmd
}

func changeCommand(use, short, doing, next string, change func(context.Context, *redlock.Client, string) error) *cobra.Command {
	var c connection
	count := strings.Count(use, "ADDR")
	cmd := &cobra.Command{
		Use: use, Short: short, Args: arguments(count, count),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.withClient(func(client *redlock.Client) error {
				stop := showProgress(doing)
				err := change(cmd.Context(), client, strings.Join(args, ""))
				if stop(); err != nil {
					return exitFor(err, exitFailure)
				}
				status, err := client.Inspect(cmd.Context(), "")
				r := newReport(status, err)
				fmt.Printf("The set has %s, with %d voting, and a lock needs %d.%s\n", members(r.Members), r.Voting, r.Quorum, next)
				return err
			})
		},
	}
	c.addTo(cmd)
	return cmd
}

// showProgress keeps a line up to date on a terminal, until stop is called.
func showProgress(doing string) (stop func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}
	}
	done := make(chan struct{})
	var shown sync.WaitGroup
	shown.Go(func() {
		defer fmt.Fprint(os.Stderr, "\r\x1b[K")
		for began := time.Now(); ; {
			fmt.Fprintf(os.Stderr, "\r%s... %.1fs", doing, time.Since(began).Seconds())
			select {
			case <-time.After(100 * time.Millisecond):
			case <-done:
				return
			}
		}
	})
	return func() { close(done); shown.Wait() }
}
