package redlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
)

// A site stands in for your servers: three lock nodes, and a Redis with data.
type site struct {
	addrs   []string
	store   *redis.Client
	cleanup []func()
}

func newSite() *site {
	s := &site{}
	for range 4 {
		server, err := miniredis.Run()
		check(err)
		server.ClockTTL(true)
		s.addrs, s.cleanup = append(s.addrs, server.Addr()), append(s.cleanup, server.Close)
	}
	s.addrs, s.store = s.addrs[:3], redis.NewClient(&redis.Options{Addr: s.addrs[3]})
	return s
}

// host returns the client of one more host.
func (s *site) host(label string) *redlock.Client {
	locks, err := redlock.Dial(context.Background(), s.addrs, &redlock.Config{Label: label})
	check(err)
	s.cleanup = append([]func(){func() { check(locks.Close()) }}, s.cleanup...)
	return locks
}

func (s *site) close() {
	check(s.store.Close())
	for _, f := range s.cleanup {
		f()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ship(_ context.Context, order string, _ int64) error {
	fmt.Println("shipping", order)
	return nil
}

func Example() {
	site := newSite()
	defer site.close()
	ctx, nodes := context.Background(), site.addrs

	locks, err := redlock.Dial(ctx, nodes, nil)
	if err != nil {
		panic(err)
	}
	defer locks.Close()

	err = locks.Do(ctx, "order:42", func(ctx context.Context, token int64) error {
		// ctx ends if the lock is lost. Give the token to your storage.
		return ship(ctx, "order:42", token)
	})

	fmt.Println(err)
	// Output:
	// shipping order:42
	// <nil>
}

// A request handler locks one order, and answers "busy" rather than keep its
// user waiting for more than 200ms.
func ExampleMaxWait() {
	site := newSite()
	defer site.close()
	ctx, locks := context.Background(), site.host("web")

	pay := func(order string) string {
		err := locks.Do(ctx, "order:"+order, func(context.Context, int64) error {
			return nil // charge the card
		}, redlock.MaxWait(200*time.Millisecond))
		switch {
		case errors.Is(err, redlock.ErrTaken):
			return "409 busy"
		case err != nil:
			return "503 try later"
		}
		return "200 paid"
	}

	refund, err := site.host("back office").Lock(ctx, "order:7")
	check(err)
	fmt.Println(pay("7"))
	check(refund.Unlock())
	fmt.Println(pay("7"))
	// Output:
	// 409 busy
	// 200 paid
}

// A leader works for as long as it holds the lock, and campaigns again if it loses it.
func Example_leader() {
	site := newSite()
	defer site.close()
	locks, operator := site.host("scheduler"), site.host("operator")
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()

	terms := 0
	lead := func(ctx context.Context, _ int64) error {
		terms++
		fmt.Println("leading, term", terms)
		if terms == 1 {
			check(operator.Break(context.Background(), "leader", "scheduler"))
		} else {
			shutDown()
		}
		<-ctx.Done()
		return nil
	}
	for ctx.Err() == nil {
		if err := locks.Do(ctx, "leader", lead, redlock.TTL(3*time.Second)); errors.Is(err, redlock.ErrLost) {
			fmt.Println("deposed")
		} else {
			check(err)
		}
	}
	// Output:
	// leading, term 1
	// deposed
	// leading, term 2
}

// Every host's cron starts the job each minute, not quite at the same time. It runs once.
func ExampleMinHold() {
	site := newSite()
	defer site.close()

	for _, host := range []string{"a", "b", "c"} {
		err := site.host(host).Do(context.Background(), "send-digest", func(context.Context, int64) error {
			fmt.Println(host, "sends the digest")
			return nil
		}, redlock.MaxWait(0), redlock.MinHold(50*time.Second))
		if errors.Is(err, redlock.ErrTaken) {
			fmt.Println(host, "skips this minute")
		} else {
			check(err)
		}
	}
	// Output:
	// a sends the digest
	// b skips this minute
	// c skips this minute
}

// 100 tickets are split into 10 segments, so that ten sales can go on at once.
func ExampleClient_LockAny() {
	site := newSite()
	defer site.close()
	ctx, locks := context.Background(), site.host("box office")
	for i := range 10 {
		check(site.store.HSet(ctx, "stock", fmt.Sprint("segment:", i), 10).Err())
	}

	// A sale locks any segment that had stock, and looks again under the lock.
	sell := func(segments []string) (sold bool) {
		lock, err := locks.LockAny(ctx, segments)
		check(err)
		defer lock.Unlock()
		segment := lock.Name() // each has its own tokens, and so its own fence
		check(redlock.Fence(ctx, site.store, "fence:"+segment, lock.Token(), func(r redis.Cmdable, w redis.Pipeliner) error {
			left, _ := r.HGet(ctx, "stock", segment).Int()
			if sold = left > 0; left > 1 {
				w.HSet(ctx, "stock", segment, left-1)
			} else {
				w.HDel(ctx, "stock", segment)
			}
			return nil
		}))
		return sold
	}

	var sold atomic.Int32
	var sellers sync.WaitGroup
	for range 4 {
		sellers.Go(func() {
			for {
				segments, err := site.store.HKeys(ctx, "stock").Result()
				if check(err); len(segments) == 0 {
					return
				}
				if sell(segments) {
					sold.Add(1)
				}
			}
		})
	}
	sellers.Wait()
	fmt.Println("sold out after", sold.Load())
	// Output: sold out after 100
}

// Transfers in opposite directions cannot deadlock, and one token fences both accounts.
func ExampleClient_LockAll() {
	site := newSite()
	defer site.close()
	ctx := context.Background()

	var mu sync.Mutex // stands in for a database transaction that checks each account's fence
	balance, fence := map[string]int{"alice": 100, "bob": 100}, map[string]int64{}
	transfer := func(locks *redlock.Client, from, to string, amount int) {
		lock, err := locks.LockAll(ctx, []string{"account:" + from, "account:" + to})
		check(err)
		defer lock.Unlock()
		mu.Lock()
		defer mu.Unlock()
		if token := lock.Token(); token >= max(fence[from], fence[to]) {
			fence[from], fence[to] = token, token
			balance[from], balance[to] = balance[from]-amount, balance[to]+amount
		}
	}

	east, west := site.host("east"), site.host("west")
	var transfers sync.WaitGroup
	for range 5 {
		transfers.Go(func() { transfer(east, "alice", "bob", 10) })
		transfers.Go(func() { transfer(west, "bob", "alice", 4) })
	}
	transfers.Wait()
	fmt.Println(balance)
	// Output: map[alice:70 bob:130]
}

// Many hosts add their local counts to one total. The fence refuses a host that
// stalled past its lock, which can then flush again without counting twice.
func ExampleFence() {
	site := newSite()
	defer site.close()
	ctx, rdb := context.Background(), site.store

	flush := func(locks *redlock.Client, count int) error {
		return locks.Do(ctx, "views", func(ctx context.Context, token int64) error {
			return redlock.Fence(ctx, rdb, "views:fence", token, func(r redis.Cmdable, w redis.Pipeliner) error {
				total, err := r.Get(ctx, "views:total").Int()
				if err != nil && !errors.Is(err, redis.Nil) {
					return err
				}
				w.Set(ctx, "views:total", total+count, 0)
				return nil
			})
		})
	}

	var hosts sync.WaitGroup
	for count := range 5 {
		locks := site.host(fmt.Sprint("web", count))
		hosts.Go(func() { check(flush(locks, count+1)) })
	}
	hosts.Wait()
	fmt.Println(rdb.Get(ctx, "views:total").Val())

	stalled := redlock.Fence(ctx, rdb, "views:fence", 1, func(redis.Cmdable, redis.Pipeliner) error { return nil })
	fmt.Println(errors.Is(stalled, redlock.ErrStale))
	// Output:
	// 15
	// true
}

func ExampleClient_Watch() {
	site := newSite()
	defer site.close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	locks, address := site.host("web1"), "10.0.0.1:8080"
	serve := func(ctx context.Context, _ int64) error { <-ctx.Done(); return nil }

	var replica sync.WaitGroup
	defer replica.Wait()
	replica.Go(func() {
		for ctx.Err() == nil {
			err := locks.Do(ctx, "leader", serve, redlock.Value(address))
			if errors.Is(err, redlock.ErrConfig) || errors.Is(err, redlock.ErrClosed) {
				return
			}
		}
	})

	follow := func(address string, _ int64) {
		if address != "" {
			fmt.Println("the leader is at", address)
			stop()
		}
	}
	for leader, err := range locks.Watch(ctx, "leader") {
		if err == nil {
			follow(leader.Value, leader.Token) // both are zero while nobody leads
		}
	}
	// Output: the leader is at 10.0.0.1:8080
}

func ExampleLock_Detach() {
	site := newSite()
	defer site.close()
	ctx, web, worker := context.Background(), site.host("web"), site.host("worker")

	lock, err := web.Lock(ctx, "export:7")
	check(err)
	defer lock.Unlock() // does nothing once it is detached
	receipt, err := lock.Detach(ctx, 10*time.Minute)
	check(err)

	// Minutes later, in another process:
	resumed, err := worker.Resume(ctx, receipt)
	check(err)
	defer resumed.Unlock() // ends the reservation

	fmt.Println(resumed.Name(), resumed.Token() > lock.Token())
	// Output: export:7 true
}
