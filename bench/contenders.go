package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	redsyncrueidis "github.com/go-redsync/redsync/v4/redis/rueidis"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"

	"github.com/redlock/redlock"
)

// A client is one process's worth of a contender.
type client struct {
	lock  func(ctx context.Context, name string) (unlock func() error, err error)
	close func()
}

// A contender is a lock, set up in one way.
type contender struct {
	name string
	open func(*trial) (client, error)
}

var (
	ours       = contender{"redlock", openRedlock}
	borrowed   = contender{"redlock-new", openBorrowed}
	plain      = contender{"redsync", openRedsync}
	pipelined  = contender{"redsync-pipeline", openPipelined(nil)}
	duplex     = contender{"redsync-duplex", openPipelined(&redis.AutoPipelineOptions{FullDuplex: true})}
	onRueidis  = contender{"redsync-rueidis", openRueidis}
	etcdMutex  = contender{"etcd", openEtcd}
	limit      = contender{"limit", openLimit}
	redisLocks = []contender{ours, plain, pipelined, duplex, onRueidis}
)

func contenderNames() (names []string) {
	for _, c := range append(redisLocks, borrowed, etcdMutex, limit) {
		names = append(names, c.name)
	}
	return names
}

func adapt(c *redlock.Client, alsoClose []*redis.Client, opts ...redlock.Option) client {
	return client{
		lock: func(ctx context.Context, name string) (func() error, error) {
			l, err := c.Lock(ctx, name, opts...)
			if err != nil {
				return nil, err
			}
			return l.Unlock, nil
		},
		close: func() {
			_ = c.Close()
			closeAll(alsoClose)
		},
	}
}

func openRedlock(t *trial) (client, error) {
	cfg := config()
	if t.maxWait > 0 {
		cfg.MaxTTL = 2 * time.Second
	}
	if t.countRounds {
		cfg.OnEvent = func(e redlock.Event) {
			if e.Kind == redlock.EventAcquired && e.Rounds > 1 {
				t.secondRounds.Add(1)
			}
		}
	}
	c, err := redlock.Dial(context.Background(), t.addrs, cfg)
	if t.maxWait > 0 {
		return adapt(c, nil, redlock.MaxWait(t.maxWait)), err
	} else if t.slots == 0 {
		return adapt(c, nil), err
	}
	semaphore, slots := adapt(c, nil), t.slotNames()
	semaphore.lock = func(ctx context.Context, _ string) (func() error, error) {
		l, err := c.LockAny(ctx, slots)
		if err != nil {
			return nil, err
		}
		return l.Unlock, nil
	}
	return semaphore, err
}

func openBorrowed(t *trial) (client, error) {
	clients := t.connect()
	c, err := redlock.New(clients, config())
	return adapt(c, clients), err
}

func adaptRedsync(pools []redsyncredis.Pool, closeAll func(), opts ...redsync.Option) client {
	locks := redsync.New(pools...)
	return client{
		lock: func(ctx context.Context, name string) (func() error, error) {
			m := locks.NewMutex(prefix+name, opts...)
			return func() error {
				if ok, err := m.UnlockContext(ctx); !ok {
					return errors.Join(errors.New("not released"), err)
				}
				return nil
			}, m.LockContext(ctx)
		},
		close: closeAll,
	}
}

// redsyncClients returns a go-redis client for each node, or one for a cluster.
func redsyncClients(t *trial) (clients []redis.UniversalClient) {
	if t.cluster {
		return append(clients, redis.NewClusterClient(&redis.ClusterOptions{Addrs: t.addrs}))
	}
	for _, rdb := range t.connect() {
		clients = append(clients, rdb)
	}
	return clients
}

func openRedsync(t *trial) (client, error) {
	clients := redsyncClients(t)
	var pools []redsyncredis.Pool
	for _, rdb := range clients {
		pools = append(pools, goredis.NewPool(rdb))
	}
	return adaptRedsync(pools, func() { closeAll(clients) }), nil
}

func openPipelined(options *redis.AutoPipelineOptions) func(*trial) (client, error) {
	return func(t *trial) (client, error) {
		clients := redsyncClients(t)
		var pools []redsyncredis.Pool
		for _, rdb := range clients {
			pipeline, err := rdb.AutoPipelineWithOptions(options)
			if err != nil {
				return client{}, err
			}
			pools = append(pools, goredis.NewPool(pipeline))
		}
		return adaptRedsync(pools, func() { closeAll(clients) }, redsync.WithFailFast(true)), nil
	}
}

func openRueidis(t *trial) (client, error) {
	var clients []rueidis.Client
	var pools []redsyncredis.Pool
	for i, opt := range t.options() {
		if t.cluster && i > 0 { // the first finds the rest
			break
		}
		c, err := rueidis.NewClient(rueidis.ClientOption{
			InitAddress: []string{opt.Addr}, Username: opt.Username, Password: opt.Password, SelectDB: opt.DB, TLSConfig: opt.TLSConfig,
			ForceSingleClient: !t.cluster, DisableCache: true,
		})
		if err != nil {
			return client{}, err
		}
		clients, pools = append(clients, c), append(pools, redsyncrueidis.NewPool(rueidiscompat.NewAdapter(c)))
	}
	return adaptRedsync(pools, func() {
		for _, c := range clients {
			c.Close()
		}
	}, redsync.WithFailFast(true)), nil
}

// openLimit is not a lock. It is the least that any Redlock sends: SET NX PX and
// an unconditional DEL to every node, pipelined, and waiting for a majority.
func openLimit(t *trial) (client, error) {
	type command struct {
		name    string
		release bool
		missing atomic.Int32
		done    chan struct{}
	}
	clients := t.connect()
	ctx, cancel := context.WithCancel(context.Background())
	var queues []chan *command
	for _, rdb := range clients {
		queue := make(chan *command, 4096)
		queues = append(queues, queue)
		go func() {
			for ctx.Err() == nil {
				var batch []*command
				select {
				case first := <-queue:
					for batch = append(batch, first); len(queue) > 0; {
						batch = append(batch, <-queue)
					}
				case <-ctx.Done():
				}
				pipe := rdb.Pipeline()
				for _, c := range batch {
					if c.release {
						pipe.Del(ctx, c.name)
					} else {
						pipe.Do(ctx, "set", c.name, "0123456789abcdef", "nx", "px", 10_000)
					}
				}
				if _, err := pipe.Exec(ctx); err != nil {
					continue // its callers time out, and are counted
				}
				for _, c := range batch {
					if c.missing.Add(-1) == 0 {
						close(c.done)
					}
				}
			}
		}()
	}
	send := func(ctx context.Context, name string, release bool) error {
		c := &command{name: name, release: release, done: make(chan struct{})}
		c.missing.Store(int32(len(queues)/2 + 1))
		for _, queue := range queues {
			queue <- c
		}
		select {
		case <-c.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return client{
		lock: func(ctx context.Context, name string) (func() error, error) {
			name = prefix + name
			return func() error { return send(ctx, name, true) }, send(ctx, name, false)
		},
		close: func() {
			time.Sleep(10 * time.Millisecond) // for the minority's last commands
			cancel()
			closeAll(clients)
		},
	}, nil
}
