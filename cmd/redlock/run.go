package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
)

// A runner is one redlock run.
type runner struct {
	taker
	command string // for a shell
}

func runCommand() *cobra.Command {
	r := &runner{}
	cmd := &cobra.Command{
		Use:   "run [flags] NAME [--] COMMAND [ARG...]",
		Short: "Run a command under a lock",
		Long: `Wait for the lock NAME, run COMMAND, and release the lock when it exits.
Everything after NAME belongs to COMMAND, which gets REDLOCK_NAME and the fencing
token in REDLOCK_TOKEN. If the lock is lost, its process group is ended first.

Exit status: COMMAND's, or 128 + its signal; 1 the lock is taken; 64 usage;
69 no quorum; 75 lock lost; 78 nodes refused; 126 cannot run; 127 not found.`,
		Example: `  redlock run backup ./backup.sh                    wait for it
  redlock run -w 30 deploy make deploy              for 30 seconds at most
  redlock run -n -E 0 --min-hold 50s tick ./job     once a minute, from every host's cron
  redlock run --slots 3 encode ffmpeg -i in.mp4     three at a time`,
		Args: arguments(1, math.MaxInt),
		RunE: r.run,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVarP(&r.command, "command", "c", "", "run `TEXT` with the shell, in place of COMMAND")
	flags.BoolVarP(&r.shared, "shared", "s", false, "take it as one of many readers")
	exclusive := func(string) error { r.shared = false; return nil }
	flags.BoolFuncP("exclusive", "x", "take it alone (default)", exclusive)
	flags.BoolFuncP("e", "e", "", exclusive)
	flags.BoolP("close", "o", false, "") // the command never has a descriptor of the lock
	flags.Lookup("e").Hidden, flags.Lookup("close").Hidden = true, true
	flags.Var(&r.minHold, "min-hold", "keep it taken for at least this long")
	flags.Var(&r.maxHold, "max-hold", "end the command after this long")
	r.addTo(cmd)
	flags.Lookup("receipt").Usage += " [$" + receiptVariable + "]"
	return cmd
}

func (r *runner) run(cmd *cobra.Command, args []string) error {
	command, err := r.commandOf(cmd, args[1:])
	if err != nil {
		return err
	}
	return r.withTerms(cmd, args[0], func() error { return r.runUnderLock(command) })
}

// commandOf returns what to run. As with flock, -c may also follow the name.
func (r *runner) commandOf(cmd *cobra.Command, args []string) ([]string, error) {
	shell := []string{cmp.Or(os.Getenv("SHELL"), "sh"), "-c"}
	if len(args) > 0 && args[0] == "--" {
		args = args[1:]
	}
	switch {
	case len(args) == 0 && cmd.Flags().Changed("command"):
		return append(shell, r.command), nil
	case len(args) == 0:
		return nil, fmt.Errorf("usage: %s", cmd.UseLine())
	case len(args) == 2 && (args[0] == "-c" || args[0] == "--command"):
		return append(shell, args[1]), nil
	case args[0] == "-c" || args[0] == "--command" || cmd.Flags().Changed("command"):
		return nil, errors.New("-c takes the whole command as one argument; quote it")
	case strings.HasPrefix(args[0], "-"):
		return nil, fmt.Errorf("%q comes after the name, so it would be run as the command; put flags before the name", strings.Split(args[0], "=")[0])
	}
	return args, nil
}

func (r *runner) runUnderLock(command []string) error {
	outer := outerRuns{r.client, r.cfg.Prefix}
	nested := outer.holdAll(r.names, true)
	if outer.holdAll(r.names, false) || (nested && !r.shared) {
		return waitsForItself(r.name)
	}
	if _, err := exec.LookPath(command[0]); err != nil {
		if strings.Contains(command[0], " ") {
			err = fmt.Errorf("%w; for a shell command, use -c", err)
		}
		return cannotStart(err)
	}
	if nested && r.hasWaitingWriter() {
		return r.runUnderOuter(command)
	}

	r.catchSignals()
	group, err := newGroup(command)
	if err != nil {
		return exit{exitCannotRun, err}
	}
	defer group.close()
	lock, err := r.acquire()
	if err != nil {
		return err
	}

	outcome := r.supervise(group, lock, []string{
		"REDLOCK_NAME=" + lock.Name(),
		"REDLOCK_TOKEN=" + strconv.FormatInt(lock.Token(), 10),
		outer.variableWith(lock.Name(), r.shared),
	})
	if r.receipt != "" {
		_, err = lock.Detach(context.Background(), 0)
	}
	if err = cmp.Or(err, lock.Unlock()); errors.Is(err, redlock.ErrLost) {
		return err
	} else if err != nil {
		say("the release was not confirmed, so the lock will expire: %v", err)
	}
	return outcome
}

// hasWaitingWriter reports whether readers have the name and others wait. A reader that
// queued behind those would wait for the run around it.
func (r *runner) hasWaitingWriter() bool {
	lock, err := r.client.LockAny(context.Background(), r.names, append(r.options, redlock.MaxWait(0))...)
	if r.early = lock; err == nil {
		return false
	}
	status, _ := r.client.Inspect(context.Background(), r.names[0])
	return status.Shared && !status.Broken
}

// runUnderOuter runs the command in the process group of the run around this one, which ends it with that lock.
func (r *runner) runUnderOuter(command []string) error {
	_ = r.client.Close()
	return become(command, []string{"REDLOCK_NAME=" + r.names[0], "REDLOCK_TOKEN=0"})
}

func cannotStart(err error) exit {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exit{exitNotFound, err}
	}
	return exit{exitCannotRun, err}
}

// supervise runs the command, and returns once no process of its group is left.
func (r *runner) supervise(g *group, lock *redlock.Lock, variables []string) error {
	// The context ends with a third of the TTL left, half of which is for TERM.
	deadline := func() time.Time { return lock.Until().Add(-time.Duration(r.ttl) / 6) }
	if err := lock.Err(); err != nil {
		return err
	}
	if err := g.start(variables, deadline()); err != nil {
		return cannotStart(err)
	}
	lost := lock.Context().Done()
	var kill <-chan time.Time
	for {
		select {
		case <-r.renewed:
			g.killAt(deadline())
		case sig := <-r.signals:
			if lock.Err() == nil { // a command that was suspended must not go on without it
				g.pass(sig)
			}
		case <-lost:
			lost, kill = nil, time.After(time.Until(deadline()))
			if time.Until(deadline()) > 0 {
				g.terminate()
			}
		case <-kill:
			g.kill()
		case sig := <-g.stopped:
			g.suspend(sig)
		case status := <-g.exited:
			g.sweep(min(time.Until(deadline()), time.Second), status, lock.Context().Done())
			return exit{status: status}
		}
	}
}
