// Package testbed runs Redis nodes that can be made to fail: embedded ones
// (miniredis), which also work inside a testing/synctest bubble, and real ones
// (child processes on loopback). A [Link] adds network faults.
package testbed

import (
	"errors"
	"flag"
	"net"
	"os"
	"runtime"
	"strconv"
	"time"
)

// A Node is one server. A fault that does not apply to its present state, such
// as killing a dead node, does nothing.
type Node interface {
	// Addr returns a loopback address. Only Promote may change it.
	Addr() string
	// Kill crashes the server.
	Kill()
	// Restart crashes the server and starts it again without its data.
	Restart() error
	// Save takes a snapshot of the lock data.
	Save() error
	// Restore crashes the server and starts it from the last snapshot, if any.
	Restore() error
	// Flush deletes all data.
	Flush() error
	// Evict evicts the keys that have an expiry.
	Evict() error
	// Promote crashes the server and puts a replica in its place. Links follow.
	Promote() error
	// Split promotes a replica and returns it, while this server goes on taking writes.
	// It returns nil if this one is dead.
	Split() (Node, error)
	// RefuseWrites has the server refuse every write, until it is told otherwise or restarts.
	RefuseWrites(refuse bool) error
	// Freeze stops the server, which keeps accepting connections, until Thaw.
	Freeze()
	Thaw()
	// ShiftClock moves the server's clock. Moving it on expires keys.
	ShiftClock(d time.Duration) error
	// Close stops the server for good.
	Close()

	dial() (net.Conn, error)
	// thawed returns a channel that is closed while a Link may deliver.
	thawed() <-chan struct{}
}

// Nodes is a set of independent nodes.
type Nodes []Node

// Addrs returns the nodes' addresses.
func (nodes Nodes) Addrs() []string {
	addrs := make([]string, len(nodes))
	for i, n := range nodes {
		addrs[i] = n.Addr()
	}
	return addrs
}

// Close stops every node.
func (nodes Nodes) Close() {
	for _, n := range nodes {
		n.Close()
	}
}

// T is what this package needs of a test.
type T interface {
	Helper()
	Skip(...any)
	Fatal(...any)
	Cleanup(func())
}

// Need skips the test if err says that a program is missing, or fails it if
// REDLOCK_TEST_REQUIRE is set, as it is in CI.
func Need(t T, err error) {
	t.Helper()
	if err != nil && os.Getenv("REDLOCK_TEST_REQUIRE") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}

// RunManyAtOnce raises the default of go test's -parallel, which suits tests that
// compute. Those on real servers mostly wait. Call it from TestMain.
func RunManyAtOnce() { _ = flag.Set("test.parallel", strconv.Itoa(4*runtime.GOMAXPROCS(0))) }

// ForTest starts real servers that last as long as the test, which needs them.
func ForTest(t T, n int, args ...string) Nodes {
	t.Helper()
	nodes, err := Real(n, args...)
	if errors.Is(err, ErrNoServer) {
		Need(t, err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nodes.Close)
	return nodes
}

func closedChannel() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}
