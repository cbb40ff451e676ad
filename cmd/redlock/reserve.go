package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
)

func acquireCommand() *cobra.Command {
	var r taker
	var lasts duration
	cmd := &cobra.Command{
		Use:   "acquire [flags] --for D NAME",
		Short: "Reserve a lock, and print the receipt for it",
		Long: `Wait for the lock NAME, reserve it for D with no process alive, and print a receipt.
Only redlock run with that receipt gets the lock, until redlock release or the time is up.
With --receipt, it gives that reservation a new time.

Exit status: 0 reserved; 1 the lock is taken; 64 usage; 69 no quorum; 75 the
receipt's reservation is gone; 78 nodes refused.`,
		Example: `  REDLOCK_RECEIPT=$(redlock acquire --for 30m deploy) || exit
  export REDLOCK_RECEIPT
  redlock run deploy ./migrate.sh
  redlock release`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if lasts == 0 {
				return errors.New("say how long to reserve it, as in --for 30m")
			}
			return r.withTerms(cmd, args[0], func() error {
				r.catchSignals()
				lock, err := r.acquire()
				if err != nil {
					return err
				}
				receipt, err := lock.Detach(cmd.Context(), time.Duration(lasts))
				if err != nil && r.receipt == "" {
					_ = lock.Unlock()
				} else if err == nil {
					_, err = fmt.Println(receipt)
				}
				return err
			})
		},
	}
	cmd.Flags().Var(&lasts, "for", "how long the reservation lasts")
	r.addTo(cmd)
	return cmd
}

func releaseCommand() *cobra.Command {
	var c connection
	cmd := &cobra.Command{
		Use:   "release [flags] [RECEIPT]",
		Short: "End a reservation",
		Long: `End the reservation of RECEIPT, or of $` + receiptVariable + `, once no run is at work under it.

Exit status: 0 ended; 64 usage, or a damaged receipt; 69 no quorum; 75 it had
expired or ended; 78 nodes refused.`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			receipt := append(args, os.Getenv(receiptVariable))[0]
			names, err := redlock.ReceiptNames(receipt)
			if err != nil {
				return fmt.Errorf("%s; it is the argument, or $%s, and without it only redlock break ends a reservation", exit{err: err}.message(), receiptVariable)
			}
			return c.withClient(func(client *redlock.Client) error {
				if (outerRuns{client, c.cfg.Prefix}).holdAll(names[:1], false) {
					return waitsForItself(names[0])
				}
				lock, err := client.Resume(cmd.Context(), receipt, redlock.MaxWait(0))
				if errors.Is(err, redlock.ErrTaken) {
					say("waiting for the run that is at work under the receipt")
					lock, err = client.Resume(cmd.Context(), receipt)
				}
				if err != nil {
					return err
				}
				return lock.Unlock()
			})
		},
	}
	c.addTo(cmd)
	return cmd
}
