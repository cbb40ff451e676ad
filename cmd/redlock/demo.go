package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/testbed"
)

const (
	demoTickets = 30
	demoTTL     = time.Second
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch the lock survive failures, on embedded nodes",
		Args:  arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return exitFor(runDemo(cmd.Context()), exitFailure)
		},
	}
}

// A demo is workers who sell numbered tickets while things go wrong.
type demo struct {
	began time.Time
	nodes testbed.Nodes
	store *redis.Client

	mu sync.Mutex // guards the outcome, and orders the output
	outcome
}

// An outcome is what the demo saw.
type outcome struct {
	holds             []demoHold // in the order granted
	sold              []int
	refused           int
	wiped, readmitted time.Time
	paused            bool
}

type demoHold struct {
	token       int64
	from, until time.Time
}

func runDemo(ctx context.Context) error {
	d := &demo{began: time.Now(), nodes: testbed.Embedded(5)}
	defer d.nodes.Close()
	store := testbed.Embedded(1)
	defer store.Close()
	d.store = redis.NewClient(&redis.Options{Addr: store[0].Addr()})
	defer func() { _ = d.store.Close() }()

	fmt.Printf("Three workers sell %d tickets under one lock on five embedded nodes.\n\n", demoTickets)
	workers, ctx := errgroup.WithContext(ctx)
	for i := range 3 {
		workers.Go(func() error { return d.work(ctx, fmt.Sprint("worker ", i+1)) })
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	fmt.Println()
	var broken error
	for _, p := range d.promises() {
		mark := "ok    "
		if !p.kept {
			mark, broken = "BROKEN", errors.New("a promise was broken")
		}
		fmt.Println(mark, p.text)
	}
	return broken
}

// note changes the outcome, if change is not nil, and prints a line.
func (d *demo) note(change func(), format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if change != nil {
		change()
	}
	fmt.Printf("%5.2fs  %s\n", time.Since(d.began).Seconds(), fmt.Sprintf(format, args...))
}

func (d *demo) work(ctx context.Context, who string) error {
	var links []*testbed.Link
	var addrs []string
	for _, node := range d.nodes {
		link := testbed.NewLink(node)
		defer link.Close()
		links, addrs = append(links, link), append(addrs, link.Addr())
	}
	locks, err := redlock.Open(addrs, &redlock.Config{
		MaxTTL: demoTTL, NodeTimeout: demoTTL / 4, Logger: slog.New(slog.DiscardHandler),
		OnEvent: func(e redlock.Event) {
			if e.Kind == redlock.EventNodeBack && e.Node == addrs[3] {
				d.readmit()
			}
		},
	})
	if err != nil {
		return err
	}
	defer func() { _ = locks.Close() }()
	for ticket := 0; ticket <= demoTickets; {
		lock, err := locks.Lock(ctx, "tickets")
		if err != nil {
			return err
		}
		if ticket, err = d.sell(ctx, who, lock, links); err != nil {
			return err
		}
	}
	return nil
}

// sell sells the next ticket and unlocks. It returns the ticket, which is past the
// last once they are sold out.
func (d *demo) sell(ctx context.Context, who string, lock *redlock.Lock, links []*testbed.Link) (ticket int, err error) {
	d.mu.Lock()
	hold := len(d.holds)
	d.holds = append(d.holds, demoHold{token: lock.Token(), from: time.Now()})
	d.mu.Unlock()
	defer func() {
		_ = lock.Unlock() // the paused holder has lost it
		d.mu.Lock()
		defer d.mu.Unlock()
		d.holds[hold].until = lock.Until()
	}()

	err = redlock.Fence(ctx, d.store, "tickets:fence", lock.Token(), func(r redis.Cmdable, w redis.Pipeliner) error {
		sold, err := r.Get(ctx, "tickets:sold").Int()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		if ticket = sold + 1; ticket <= demoTickets {
			w.Set(ctx, "tickets:sold", ticket, 0)
			return d.mishap(who, ticket, links)
		}
		return nil
	})
	switch {
	case errors.Is(err, redlock.ErrStale):
		d.note(func() { d.refused++ }, ">> %s wakes up and writes ticket %d with token %d: refused as stale", who, ticket, lock.Token())
		return ticket, nil
	case err == nil && ticket <= demoTickets:
		d.note(func() { d.sold = append(d.sold, ticket) }, "%s sells ticket %2d with token %d", who, ticket, lock.Token())
	}
	return ticket, err
}

// mishap is what happens between a holder's read and its write.
func (d *demo) mishap(who string, ticket int, links []*testbed.Link) error {
	time.Sleep(demoTTL / 10)
	d.mu.Lock()
	pause := ticket == 22 && !d.paused
	d.paused = d.paused || pause
	d.mu.Unlock()
	switch {
	case ticket == 4:
		d.nodes[3].Kill()
		d.nodes[4].Kill()
		d.note(nil, ">> nodes 4 and 5 are killed; the other three are a majority")
	case ticket == 8:
		d.note(func() { d.wiped = time.Now() }, ">> node 4 returns blank; it may have forgotten a lock, so it may not vote as it is")
		return d.nodes[3].Restart()
	case pause:
		d.note(nil, ">> %s has read that ticket %d is next, and is paused until its lock has expired", who, ticket)
		for _, link := range links {
			link.Cut()
			defer link.Heal()
		}
		time.Sleep(demoTTL * 3 / 2)
	}
	return nil
}

func (d *demo) readmit() {
	d.mu.Lock()
	first := d.readmitted.IsZero() && !d.wiped.IsZero()
	if first {
		d.readmitted = time.Now()
	}
	d.mu.Unlock()
	if first {
		d.note(nil, ">> node 4 has been given a copy of the locks and tokens, and votes again")
	}
}

type promise struct {
	text string
	kept bool
}

func (o *outcome) promises() []promise {
	apart, rising := true, true
	for i := 1; i < len(o.holds); i++ {
		apart = apart && !o.holds[i].from.Before(o.holds[i-1].until)
		rising = rising && o.holds[i].token > o.holds[i-1].token
	}
	return []promise{
		{"each ticket was sold exactly once", len(o.sold) == demoTickets && len(slices.Compact(slices.Sorted(slices.Values(o.sold)))) == demoTickets},
		{"no two valid holds overlapped", apart},
		{"every token was above the one before", rising},
		{"the blank node was recovered", o.readmitted.After(o.wiped)},
		{"the paused holder's write was refused", o.refused > 0},
	}
}
