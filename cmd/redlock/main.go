// Command redlock runs a command under a distributed lock, like flock(1) across
// machines, and shows and breaks locks. Run it with --help for the rest.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
)

// The exit statuses. Those from 64 to 78 are from sysexits.h.
const (
	exitFailure     = 1
	exitUsage       = 64
	exitNoQuorum    = 69
	exitLost        = 75
	exitRefused     = 78
	exitCannotRun   = 126
	exitNotFound    = 127
	exitAfterSignal = 128
	exitInterrupted = exitAfterSignal + int(syscall.SIGINT)
)

// An exit ends the program with a status, and a message if it has an error.
type exit struct {
	status int
	err    error
}

func (e exit) Error() string { return fmt.Sprint(e.err) }

// exitFor returns how an error ends the program. One of no known kind gets the
// given status.
func exitFor(err error, otherwise int) exit {
	if e, ok := errors.AsType[exit](err); ok || err == nil {
		return e
	}
	_, badSetting := errors.AsType[*redlock.SettingError](err)
	switch {
	case errors.Is(err, redlock.ErrLost):
		return exit{exitLost, err}
	case errors.Is(err, redlock.ErrNoQuorum):
		return exit{exitNoQuorum, err}
	case badSetting:
		return exit{exitUsage, err}
	case errors.Is(err, redlock.ErrConfig):
		return exit{exitRefused, err}
	}
	return exit{otherwise, err}
}

func main() {
	logging.Disable()
	finish(rootCommand().Execute())
}

// finish ends the program as the error says.
func finish(err error) {
	e := exitFor(err, exitUsage)
	if e.err != nil {
		say("%s", e.message())
	}
	if e.status == exitInterrupted {
		interruptShell()
	}
	os.Exit(e.status)
}

// flagOf holds what the command calls each setting of the library.
var flagOf = map[string]string{
	"Name": "the name", "Nodes": "--nodes", "MaxTTL": "--max-ttl", "NodeTimeout": "--node-timeout", "Prefix": "--prefix", "Label": "--label",
	"TTL": "--ttl", "MaxWait": "--timeout", "MaxHold": "--max-hold", "MinHold": "--min-hold",
	"Value": "--value", "Detach": "--for", "Receipt": "the receipt",
}

func (e exit) message() string {
	if bad, ok := errors.AsType[*redlock.SettingError](e.err); ok {
		return cmp.Or(flagOf[bad.Setting], bad.Setting) + " " + bad.Problem
	}
	text := strings.TrimPrefix(e.err.Error(), "redlock: ")
	if strings.HasPrefix(text, "unknown command") { // cobra's suggestions take several lines
		return strings.Join(strings.Fields(text), " ") + "; the command comes first, then its flags"
	}
	return text
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "redlock",
		Short: "Distributed locks on independent Redis servers",
		Example: `  redlock demo
  export REDLOCK_NODES=db1,db2,db3
  redlock run backup ./backup.sh
  redlock status backup`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.HasPrefix(err.Error(), "unknown shorthand") || strings.HasPrefix(err.Error(), "bad flag") {
			text, _, _ := strings.Cut(err.Error(), "=") // what follows may be a password
			err = fmt.Errorf("%s; long flags take two dashes", text)
		}
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.AddCommand(runCommand(), acquireCommand(), releaseCommand(), statusCommand(), listCommand(), watchCommand(), breakCommand(), nodesCommand(), demoCommand())
	return root
}

// say writes one line to stderr.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "redlock:", escape(fmt.Sprintf(format, args...)))
}

// escape keeps text that came from others, such as a label, from controlling the terminal.
func escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if char := text[:size]; unicode.IsPrint(r) && r != utf8.RuneError {
			out.WriteString(char)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(char), `"`))
		}
		text = text[size:]
	}
	return out.String()
}
