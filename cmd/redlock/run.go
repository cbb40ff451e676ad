package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
)

// heldVariable lists the locks of the runs around this one.
const heldVariable = "REDLOCK_HELD"

// A runner is one redlock run.
type runner struct {
	connection
	nonblock, shared, verbose      bool
	timeout, ttl, minHold, maxHold duration
	conflict, slots                int

	name     string
	limited  bool // the wait is, by timeout
	client   *redlock.Client
	unusable atomic.Pointer[error] // of a node
	signals  chan os.Signal
	renewed  chan struct{}
	holder   chan string // who was in the way when the wait began
}

func runCommand() *cobra.Command {
	r := &runner{signals: make(chan os.Signal, 8), renewed: make(chan struct{}, 1), holder: make(chan string, 1)}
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
		Args: arguments(2, math.MaxInt),
		RunE: r.run,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.BoolVarP(&r.nonblock, "nonblock", "n", false, "fail if the lock is taken")
	flags.VarP(&r.timeout, "timeout", "w", "fail if it is still taken after this long")
	flags.IntVarP(&r.conflict, "conflict-exit-code", "E", exitFailure, "exit with `N` if it is taken")
	flags.BoolVarP(&r.shared, "shared", "s", false, "take it as one of many readers")
	flags.BoolVarP(&r.verbose, "verbose", "v", false, "report waits and nodes on stderr")
	flags.Var(&r.ttl, "ttl", "how soon it frees if this host crashes (default 10s, or --max-ttl if less)")
	flags.Var(&r.minHold, "min-hold", "keep it taken for at least this long")
	flags.Var(&r.maxHold, "max-hold", "end the command after this long")
	flags.IntVar(&r.slots, "slots", 0, "take any one of `K` locks, NAME:1 to NAME:K")
	r.addTo(cmd)
	return cmd
}

func (r *runner) run(cmd *cobra.Command, args []string) error {
	r.name, args = args[0], args[1:]
	if args[0] == "--" {
		args = args[1:]
	}
	names, opts, err := r.terms(cmd, args)
	if err != nil {
		return err
	}
	r.cfg.OnEvent = r.observe
	if r.verbose {
		r.cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
	}
	return r.withClient(func(client *redlock.Client) error {
		r.client = client
		return r.runUnderLock(args, names, opts)
	})
}

func (r *runner) runUnderLock(args, names []string, opts []redlock.Option) error {
	held := strings.Fields(os.Getenv(heldVariable))
	if !slices.ContainsFunc(r.heldEntries(names...), func(entry string) bool { return !slices.Contains(held, entry) }) {
		return fmt.Errorf("%q is held by a redlock run around this one, which would wait for itself", r.name)
	}
	if _, err := exec.LookPath(args[0]); err != nil {
		if strings.Contains(args[0], " ") {
			err = fmt.Errorf("%w; for a shell command, write sh -c '...'", err)
		}
		return cannotStart(err)
	}

	for _, sig := range passedOn {
		if !signal.Ignored(sig) { // as by nohup; the command then ignores it too
			signal.Notify(r.signals, sig)
		}
	}
	group, err := newGroup(args)
	if err != nil {
		return exit{exitCannotRun, err}
	}
	defer group.close()
	lock, err := r.acquire(names, opts)
	if err != nil {
		return err
	}

	outcome := r.supervise(group, lock, []string{
		"REDLOCK_NAME=" + lock.Name(),
		"REDLOCK_TOKEN=" + strconv.FormatInt(lock.Token(), 10),
		heldVariable + "=" + strings.Join(append(held, r.heldEntries(lock.Name())...), " "),
	})
	if err := lock.Unlock(); errors.Is(err, redlock.ErrLost) {
		return err
	} else if err != nil {
		say("the release was not confirmed, so the lock will expire: %v", err)
	}
	if err := r.unusable.Load(); err != nil {
		say("warning: %s", exit{err: *err}.message())
	}
	return outcome
}

// terms turns the flags into a call.
func (r *runner) terms(cmd *cobra.Command, command []string) (names []string, opts []redlock.Option, err error) {
	given := cmd.Flags().Changed
	switch {
	case len(command) == 0:
		return nil, nil, fmt.Errorf("usage: %s", cmd.UseLine())
	case command[0] == "-c":
		return nil, nil, errors.New("no shell comes between the lock and the command; write sh -c '...'")
	case strings.HasPrefix(command[0], "-"):
		return nil, nil, fmt.Errorf("%q comes after the name, so it would be run as the command; put flags before the name", strings.Split(command[0], "=")[0])
	case r.conflict < 0 || r.conflict > 255:
		return nil, nil, errors.New("--conflict-exit-code must be from 0 to 255")
	case given("slots") && (r.slots < 1 || r.slots > 1024):
		return nil, nil, errors.New("--slots must be from 1 to 1024")
	}
	names = []string{r.name}
	if given("slots") && r.name != "" {
		names = nil
		for i := range r.slots {
			names = append(names, fmt.Sprint(r.name, ":", i+1))
		}
	}
	if !given("ttl") {
		r.ttl = duration(min(redlock.DefaultTTL, r.cfg.MaxTTL))
	}
	opts = []redlock.Option{redlock.TTL(time.Duration(r.ttl)), redlock.MinHold(time.Duration(r.minHold))}
	r.limited = r.nonblock || given("timeout")
	if r.nonblock {
		r.timeout = 0
	}
	if given("max-hold") {
		opts = append(opts, redlock.MaxHold(time.Duration(r.maxHold)))
	}
	if r.shared {
		opts = append(opts, redlock.Shared())
	}
	return names, opts, nil
}

// heldEntries returns what stands for each of the names in heldVariable.
func (r *runner) heldEntries(names ...string) (entries []string) {
	nodes := slices.Sorted(slices.Values(r.client.Nodes()))
	for _, name := range names {
		entries = append(entries, fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q", nodes, r.cfg.Prefix+name))))
	}
	return entries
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
			g.sweep(min(time.Until(deadline()), time.Second), status)
			return exit{status: status}
		}
	}
}
