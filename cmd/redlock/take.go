package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/redlock/redlock"
)

// receiptVariable may hold the receipt.
const receiptVariable = "REDLOCK_RECEIPT"

// A taker is the part of run and acquire that takes the lock.
type taker struct {
	connection
	nonblock, shared, verbose      bool
	timeout, ttl, minHold, maxHold duration
	conflict, slots                int
	value, receipt                 string

	name     string
	names    []string
	options  []redlock.Option
	limited  bool // the wait is, by timeout
	client   *redlock.Client
	early    *redlock.Lock         // taken already
	unusable atomic.Pointer[error] // of a node
	signals  chan os.Signal
	renewed  chan struct{}
	holder   chan string // who was in the way when the wait began
}

// flockSpellings holds flock's other names for the flags.
var flockSpellings = map[string]string{"wait": "timeout", "nb": "nonblock", "nonblocking": "nonblock"}

func (r *taker) addTo(cmd *cobra.Command) {
	r.signals, r.renewed, r.holder = make(chan os.Signal, 8), make(chan struct{}, 1), make(chan string, 1)
	flags := cmd.Flags()
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(flockSpellings[name], name))
	})
	flags.BoolVarP(&r.nonblock, "nonblock", "n", false, "fail if the lock is taken")
	flags.VarP(&r.timeout, "timeout", "w", "fail if it is still taken after this long")
	flags.IntVarP(&r.conflict, "conflict-exit-code", "E", exitFailure, "exit with `N` if it is taken")
	flags.BoolVarP(&r.verbose, "verbose", "v", false, "report waits and nodes on stderr")
	flags.Var(&r.ttl, "ttl", "how soon it frees if this host crashes (default 10s, or --max-ttl if less)")
	flags.IntVar(&r.slots, "slots", 0, "take any one of `K` locks, NAME:1 to NAME:K")
	flags.StringVar(&r.value, "value", "", "`TEXT` to show with the hold")
	flags.StringVar(&r.receipt, "receipt", "", "take it under the reservation of this `RECEIPT`")
	r.connection.addTo(cmd)
}

// withTerms turns the flags into a call, and calls f once there is a client for it.
func (r *taker) withTerms(cmd *cobra.Command, name string, f func() error) error {
	given := cmd.Flags().Changed
	switch r.name, r.names = name, []string{name}; {
	case r.conflict < 0 || r.conflict > 255:
		return errors.New("--conflict-exit-code must be from 0 to 255")
	case given("slots") && (r.slots < 1 || r.slots > 1024):
		return errors.New("--slots must be from 1 to 1024")
	case given("slots") && name != "":
		r.names = nil
		for i := range r.slots {
			r.names = append(r.names, fmt.Sprint(name, ":", i+1))
		}
	}
	if err := r.chooseReceipt(given("receipt"), cmd.Name() == "run"); err != nil {
		return err
	}
	if !given("ttl") {
		r.ttl = duration(min(redlock.DefaultTTL, r.cfg.MaxTTL))
	}
	r.options = []redlock.Option{redlock.TTL(time.Duration(r.ttl)), redlock.MinHold(time.Duration(r.minHold)), redlock.Value(r.value)}
	if r.limited = r.nonblock || given("timeout"); r.nonblock {
		r.timeout = 0
	}
	if given("max-hold") {
		r.options = append(r.options, redlock.MaxHold(time.Duration(r.maxHold)))
	}
	if r.shared {
		r.options = append(r.options, redlock.Shared())
	}
	if r.cfg.OnEvent = r.observe; r.verbose {
		r.cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
	}
	err := r.withClient(func(client *redlock.Client) error {
		r.client = client
		return f()
	})
	if unusable := r.unusable.Load(); unusable != nil && exitFor(err, exitUsage).err == nil {
		say("warning: %s", exit{err: *unusable}.message())
	}
	return err
}

// chooseReceipt checks the receipt against the name. One from the environment that is
// for another name is left alone, as a pipeline's steps may take other locks too.
func (r *taker) chooseReceipt(given, fromEnvironment bool) error {
	if !given {
		value, isSet := os.LookupEnv(receiptVariable)
		if !isSet || !fromEnvironment {
			return nil
		}
		// Going on would run a pipeline's step without its reservation.
		if r.receipt = strings.TrimSpace(value); r.receipt == "" {
			return fmt.Errorf("%s is set but empty, as after a redlock acquire that failed; unset it to take an ordinary lock", receiptVariable)
		}
	}
	reserved, err := redlock.ReceiptNames(r.receipt)
	switch {
	case err != nil || slices.ContainsFunc(reserved, func(name string) bool { return slices.Contains(r.names, name) }):
		return err
	case given:
		return fmt.Errorf("the receipt is for %q, not %q", reserved[0], r.name)
	}
	r.receipt = ""
	return nil
}

func (r *taker) catchSignals() {
	for _, sig := range passedOn {
		if !signal.Ignored(sig) { // as by nohup; the command then ignores it too
			signal.Notify(r.signals, sig)
		}
	}
}

// acquire takes the lock, unless a signal comes first.
func (r *taker) acquire() (lock *redlock.Lock, err error) {
	if r.early != nil {
		return r.early, nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done, chatty := make(chan struct{}), r.verbose || term.IsTerminal(int(os.Stderr.Fd()))
	go func() {
		defer close(done)
		lock, err = r.lock(ctx, chatty)
	}()
	if sig := r.await(done, chatty); sig != nil {
		cancel()
		if <-done; err == nil && r.receipt != "" {
			_, _ = lock.Detach(context.Background(), 0)
		} else if err == nil {
			_ = lock.Unlock()
		}
		return nil, exit{status: exitAfterSignal + int(sig.(syscall.Signal))}
	}
	switch {
	case errors.Is(err, redlock.ErrTaken) && chatty:
		err = exit{r.conflict, err}
	case errors.Is(err, redlock.ErrTaken): // as expected, from cron
		err = exit{status: r.conflict}
	case err == nil && r.verbose:
		say("holding %q with token %d", lock.Name(), lock.Token())
	}
	return lock, err
}

// lock asks the nodes once, and then waits: first for a majority, then for the holder.
// Under a limit, the wait for new nodes is added to it once.
func (r *taker) lock(ctx context.Context, chatty bool) (*redlock.Lock, error) {
	try := func(limit ...redlock.Option) (*redlock.Lock, error) {
		if r.receipt != "" {
			return r.client.Resume(ctx, r.receipt, append(limit, r.options...)...)
		}
		return r.client.LockAny(ctx, r.names, append(limit, r.options...)...)
	}
	deadline := time.Now().Add(time.Duration(r.timeout))
	lock, err := try(redlock.MaxWait(0))
	if errors.Is(err, redlock.ErrNoQuorum) && ctx.Err() == nil {
		status, _ := r.client.Inspect(ctx, "")
		wait, answers := timeToQuorum(status)
		switch {
		case !answers && r.timeout == 0:
			return nil, err
		case wait > time.Second:
			say("the nodes are new, may have lost data or serve older clients, so they wait once for %v before they vote", seconds(wait.Seconds()))
		case chatty:
			say("waiting for the nodes: %s", exit{err: err}.message())
		}
		patience := deadline
		if answers { // with time to found the set
			deadline = deadline.Add(wait)
			patience = deadline.Add(2 * r.cfg.NodeTimeout)
		}
		for r.limited && errors.Is(err, redlock.ErrNoQuorum) && ctx.Err() == nil && time.Now().Before(patience) {
			time.Sleep(25 * time.Millisecond)
			lock, err = try(redlock.MaxWait(0))
		}
	}
	switch left := time.Until(deadline); {
	case !errors.Is(err, redlock.ErrTaken) && !errors.Is(err, redlock.ErrNoQuorum):
		return lock, err
	case !r.limited:
		return try()
	case r.timeout > 0 && left > 0:
		return try(redlock.MaxWait(left))
	}
	return nil, err
}

// timeToQuorum returns when the nodes that are out are due to vote, and whether a majority answers at all.
func timeToQuorum(s redlock.Status) (wait time.Duration, answers bool) {
	count := 0
	for _, n := range s.Nodes {
		if n.RoundTrip > 0 && !n.Stranger {
			count, wait = count+1, max(wait, n.Quarantine)
		}
	}
	return wait, count >= s.Quorum
}

// await explains a long wait until it is done, or returns the signal that ends it.
func (r *taker) await(done <-chan struct{}, chatty bool) os.Signal {
	const long = time.Second
	var tell <-chan time.Time
	var holder string
	for {
		select {
		case <-done:
			return nil
		case sig := <-r.signals:
			if slices.Contains(endsWait, sig) {
				return sig
			}
			beforeStart(sig)
		case holder = <-r.holder:
			if r.verbose {
				tell = time.After(0)
			} else if chatty {
				tell = time.After(long)
			}
		case <-tell:
			if holder == "" {
				say("waiting for %q", r.name)
			} else {
				say("waiting for %q, held by %s", r.name, holder)
			}
		}
	}
}

func (r *taker) observe(e redlock.Event) {
	switch e.Kind {
	case redlock.EventWaiting:
		select {
		case r.holder <- e.Holder:
		default:
		}
	case redlock.EventNodeOut:
		if errors.Is(e.Err, redlock.ErrConfig) { // it will not mend by itself
			r.unusable.Store(new(fmt.Errorf("%s: %w", e.Node, e.Err)))
		}
	case redlock.EventRenewed:
		select {
		case r.renewed <- struct{}{}:
		default:
		}
	}
}
