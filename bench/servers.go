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
	addrs   []string        // for the contenders, through the links if there are any
	admin   []*redis.Client // past the links
	nodes   testbed.Nodes   // nil for the user's own
	links   []*testbed.Link
	cluster bool // the nodes are the masters of one
}

// startServers starts n real servers, behind links with the delays if there are any.
func startServers(n int, delays []time.Duration) (*servers, error) {
	nodes, err := testbed.Real(n)
	if err != nil {
		return nil, err
	}
	return adopt(nodes, delays)
}

func startCluster() (*servers, error) {
	nodes, err := testbed.Cluster(false)
	if err != nil {
		return nil, err
	}
	s, err := adopt(nodes, nil)
	if err == nil {
		s.cluster = true
	}
	return s, err
}

func adopt(nodes testbed.Nodes, delays []time.Duration) (*servers, error) {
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

// useServers founds the set without its wait. That is safe, as nothing else holds locks under the prefix.
func useServers(addrs []string) (*servers, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	c, err := redlock.Open(addrs, config())
	if err != nil {
		return nil, err
	}
	defer func() { _ = c.Close() }()
	if err := c.Init(ctx); err != nil {
		return nil, err
	}
	s := &servers{addrs: addrs}
	s.admin = s.connect()
	return s, nil
}

// options returns go-redis's default options for each node.
func (s *servers) options() (options []*redis.Options) {
	addrs, _ := node.ParseAddresses(s.addrs) // Open has accepted them
	for _, a := range addrs {
		options = append(options, a.Options)
	}
	return options
}

func (s *servers) connect() (clients []*redis.Client) {
	for _, opt := range s.options() {
		clients = append(clients, redis.NewClient(opt))
	}
	return clients
}

func closeAll[C redis.UniversalClient](clients []C) {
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
