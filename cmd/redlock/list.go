package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/redlock/redlock"
)

// mostSorted is how many rows a terminal gets.
const mostSorted = 1000

func listCommand() *cobra.Command {
	var c connection
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list [flags] [PREFIX]",
		Short: "Show what is held or reserved",
		Long: `Show each lock under PREFIX that is held or reserved. A terminal gets the 1,000 most
contended first; a pipe gets all, as they are read, with tabs between the columns.`,
		Example: `  redlock list order:
  redlock list --json | jq -r 'select(.waiters > 0) | .name'`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.withClient(func(client *redlock.Client) error {
				locks := client.List(cmd.Context(), strings.TrimSuffix(strings.Join(args, ""), "*"))
				if !asJSON && term.IsTerminal(int(os.Stdout.Fd())) {
					return printContended(locks)
				}
				out := bufio.NewWriter(os.Stdout)
				for status, err := range locks {
					if err != nil {
						return errors.Join(err, out.Flush())
					}
					newLockReport(status, true).printLine(out, asJSON)
				}
				return out.Flush()
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each lock")
	c.addTo(cmd)
	return cmd
}

func printContended(locks iter.Seq2[redlock.Status, error]) error {
	var top []*lockReport
	keepTop := func() {
		slices.SortFunc(top, func(a, b *lockReport) int {
			return cmp.Or(b.Waiters-a.Waiters, cmp.Compare(b.Age, a.Age), strings.Compare(a.Name, b.Name))
		})
		top = top[:min(len(top), mostSorted)]
	}
	total := 0
	for status, err := range locks {
		if err != nil {
			return err
		}
		if total, top = total+1, append(top, newLockReport(status, true)); len(top) == 2*mostSorted {
			keepTop()
		}
	}
	keepTop()
	if printTable(os.Stdout, top); total > len(top) {
		fmt.Printf("and %d more; give a longer prefix, or pipe the output to see all.\n", total-len(top))
	}
	return nil
}

func printTable(out io.Writer, locks []*lockReport) {
	if len(locks) == 0 {
		fmt.Fprintln(out, "Nothing is held or reserved.")
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tHOLDER\tFOR\tLEFT\tTOKEN\tWAITING\tVALUE")
	for _, l := range locks {
		l.printLine(table, false)
	}
	_ = table.Flush()
}

func (l *lockReport) printLine(out io.Writer, asJSON bool) {
	if asJSON {
		_ = json.NewEncoder(out).Encode(l)
		return
	}
	state := "held"
	switch {
	case len(l.Holders) == 0:
		state = "free"
	case l.Broken:
		state = "broken"
	case l.Reserved && !l.Held:
		state = "reserved"
	case l.Shared:
		state = "shared"
	}
	waiting := strconv.Itoa(l.Waiters)
	if len(l.Waiting) > 0 {
		waiting += " (" + some(l.Waiting) + ")"
	}
	fmt.Fprintf(out, "%s\t%s\t%s\t%v\t%v\t%d\t%s\t%s\n", escape(l.Name), state, some(l.Holders), l.Age, l.Left, l.Token, waiting, escape(l.Value))
}

// some shows the first few of a list.
func some(texts []string) string {
	const most = 3
	shown := cmp.Or(escape(strings.Join(texts[:min(len(texts), most)], ", ")), "-")
	if len(texts) > most {
		shown += fmt.Sprintf(" and %d more", len(texts)-most)
	}
	return shown
}

func watchCommand() *cobra.Command {
	var c connection
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "watch [flags] NAME",
		Short: "Show who holds a lock, now and at each change",
		Long:  `Print a line like those of redlock list for NAME now, and whenever its holder changes.`,
		Args:  arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.withClient(func(client *redlock.Client) error {
				for status, err := range client.Watch(cmd.Context(), args[0]) {
					switch {
					case errors.Is(err, redlock.ErrNoQuorum):
						say("%s", exit{err: err}.message())
					case err != nil:
						return err
					default:
						newLockReport(status, true).printLine(os.Stdout, asJSON)
					}
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each change")
	c.addTo(cmd)
	return cmd
}
