package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/testbed"
)

// prefix starts every key that the benchmark writes.
const prefix = "redlock-bench:"

func config() *redlock.Config {
	return &redlock.Config{Prefix: prefix, Logger: slog.New(slog.DiscardHandler)}
}

// servers is the set of nodes that a measurement runs on.
type servers struct {
	addrs []string        // for the contenders, through the links if there are any
	admin []*redis.Client // past the links
	nodes testbed.Nodes   // nil for the user's own
	links []*testbed.Link
}

// startServers starts n real servers, behind links with the delays if there are any.
func startServers(n int, delays []time.Duration) (*servers, error) {
	nodes, err := testbed.Real(n)
	if err != nil {
		return nil, err
	}
	s, err := useServers(nodes.Addrs())
	if err != nil {
		nodes.Close()
		return nil, err
	}
	s.nodes = nodes
	for i, delay := range delays {
		link := testbed.NewLink(nodes[i])
		link.Set(testbed.Faults{Delay: delay})
		s.links, s.addrs[i] = append(s.links, link), link.Addr()
	}
	return s, nil
}

// useServers gets servers through their first quarantine. A short one is safe,
// as nothing else holds locks under the prefix.
func useServers(addrs []string) (*servers, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cfg := config()
	cfg.MaxTTL = 50 * time.Millisecond
	c, err := redlock.Dial(ctx, addrs, cfg)
	if err != nil {
		return nil, err
	}
	defer func() { _ = c.Close() }()
	for {
		status, err := c.Inspect(ctx, "")
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(status.Nodes, func(n redlock.NodeStatus) bool { return !n.Voting && n.RoundTrip > 0 }) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	s := &servers{addrs: addrs}
	s.admin = s.connect()
	return s, nil
}

// options returns go-redis's default options for each node.
func (s *servers) options() []*redis.Options {
	options, _ := node.ParseAddresses(s.addrs) // Dial has accepted them
	return options
}

func (s *servers) connect() (clients []*redis.Client) {
	for _, opt := range s.options() {
		clients = append(clients, redis.NewClient(opt))
	}
	return clients
}

func closeAll(clients []*redis.Client) {
	for _, rdb := range clients {
		_ = rdb.Close()
	}
}

// cpu returns the processor time that the nodes have used, or 0 if one does not say.
func (s *servers) cpu() (total time.Duration) {
	for _, rdb := range s.admin {
		info := rdb.InfoMap(context.Background(), "cpu")
		for _, field := range []string{"used_cpu_sys", "used_cpu_user"} {
			seconds, err := strconv.ParseFloat(info.Item("CPU", field), 64)
			if err != nil {
				return 0
			}
			total += time.Duration(seconds * float64(time.Second))
		}
	}
	return total
}

// roundTrips returns the median time of a PING to each node, as a contender sees it.
func (s *servers) roundTrips() ([]time.Duration, error) {
	clients := s.connect()
	defer closeAll(clients)
	var medians []time.Duration
	var err error
	for _, rdb := range clients {
		var trips []time.Duration
		for range 15 {
			began := time.Now()
			err = errors.Join(err, rdb.Ping(context.Background()).Err())
			trips = append(trips, time.Since(began))
		}
		slices.Sort(trips)
		medians = append(medians, trips[len(trips)/2].Round(10*time.Microsecond))
	}
	return medians, err
}

func (s *servers) close() {
	if s.nodes == nil {
		for _, rdb := range s.admin { // all other keys expire
			rdb.Del(context.Background(), prefix+script.Reserved+"meta")
		}
	}
	closeAll(s.admin)
	for _, link := range s.links {
		link.Close()
	}
	s.nodes.Close()
}
