package main

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
)

func statusCommand() *cobra.Command {
	var c connection
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [flags] [NAME]",
		Short: "Show the nodes' health, and who holds a lock",
		Long: `Show each node, anything unsafe in its set-up, and who holds and waits for NAME.

Exit status: 0 every node votes; 1 a majority does; 64 usage; 69 no quorum;
78 nodes refused.`,
		Example: `  redlock status
  redlock status --json backup | jq .lock.holders`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.withClient(func(client *redlock.Client) error {
				name := strings.Join(args, "")
				status, err := client.Inspect(cmd.Context(), name)
				// That opened the connections, and began to recover any node that was due.
				if err == nil || errors.Is(err, redlock.ErrNoQuorum) {
					status, err = settle(cmd, client, name, status, err)
				}
				if status.Nodes == nil {
					return err
				}
				r := newReport(status, err)
				if r.Lock != nil && r.Lock.Known && len(r.Lock.Holders) == 0 {
					r.Lock.findRelated(cmd.Context(), client)
				}
				if asJSON {
					_ = json.NewEncoder(os.Stdout).Encode(r)
				} else {
					r.print(os.Stdout)
				}
				if err == nil && (r.Voting < len(r.Nodes) || len(r.Unlisted) > 0) {
					return exit{status: exitFailure}
				}
				if errors.Is(err, redlock.ErrNoQuorum) { // the report has the reasons
					return redlock.ErrNoQuorum
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	c.addTo(cmd)
	return cmd
}

// settle asks again, so that round trips leave out the handshake and a node that
// is just being recovered shows as voting. It does not wait twice for a silent node.
func settle(cmd *cobra.Command, client *redlock.Client, name string, status redlock.Status, err error) (redlock.Status, error) {
	for try := range 8 {
		due := false
		for _, n := range status.Nodes {
			if n.RoundTrip == 0 {
				return status, err
			}
			due = due || (!n.Voting && n.Quarantine == 0 && !errors.Is(n.Err, redlock.ErrConfig))
		}
		if try > 0 && !due {
			break
		}
		time.Sleep(time.Duration(try) * 10 * time.Millisecond)
		status, err = client.Inspect(cmd.Context(), name)
	}
	return status, err
}
