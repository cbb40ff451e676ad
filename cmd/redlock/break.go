package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
)

func breakCommand() *cobra.Command {
	var c connection
	cmd := &cobra.Command{
		Use:   "break [flags] NAME HOLDER",
		Short: "End a hold without letting two holders overlap",
		Long: `Tell HOLDER that it has lost NAME, and refuse its renewals. The name frees when
it lets go or its TTL runs out. HOLDER is as redlock status shows it, or just the
label before the #.

Exit status: 0 broken; 1 HOLDER does not hold NAME; 64 usage; 69 no quorum;
78 nodes refused.`,
		Example: `  redlock status backup
  redlock break backup web1:4242#K7QD1`,
		Args: arguments(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, holder := args[0], args[1]
			return c.withClient(func(client *redlock.Client) error {
				status, err := client.Inspect(cmd.Context(), name)
				if err != nil && len(status.Holders) == 0 { // a full node takes no lock, but breaks one
					return err
				}
				for _, actual := range status.Holders {
					if escape(actual) == holder { // as status showed it
						holder = actual
					}
				}
				if err := client.Break(cmd.Context(), name, holder); err != nil {
					return exitFor(err, exitFailure)
				}
				if status.Reserved && !status.Held {
					fmt.Printf("The reservation of %q is ended.\n", name)
					return nil
				}
				fmt.Printf("%q is broken, and frees when its holder lets go or within %v.\n", name, seconds(min(status.Left, c.cfg.MaxTTL).Seconds()))
				return nil
			})
		},
	}
	c.addTo(cmd)
	return cmd
}
