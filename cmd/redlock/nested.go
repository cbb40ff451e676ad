package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/redlock/redlock"
)

// heldVariable lists the locks of the runs around this process.
const heldVariable = "REDLOCK_HELD"

// outerRuns is the runs around this process that use the same nodes as the client.
type outerRuns struct {
	client *redlock.Client
	prefix string
}

func (o outerRuns) holdAll(names []string, shared bool) bool {
	held := strings.Fields(os.Getenv(heldVariable))
	return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(held, o.entry(name, shared)) })
}

// variableWith returns heldVariable for a command that runs under one more lock.
func (o outerRuns) variableWith(name string, shared bool) string {
	return heldVariable + "=" + strings.TrimSpace(os.Getenv(heldVariable)+" "+o.entry(name, shared))
}

func (o outerRuns) entry(name string, shared bool) string {
	nodes := slices.Sorted(slices.Values(o.client.Nodes()))
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %t", nodes, o.prefix+name, shared)))
}

func waitsForItself(name string) error {
	return fmt.Errorf("%q is held by a redlock run around this one, which would wait for itself", name)
}
