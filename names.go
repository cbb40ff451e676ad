package redlock

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/redlock/redlock/internal/script"
)

func checkName(name string) error {
	switch {
	case name == "":
		return badSetting("Name", "is empty; use from 1 to %d bytes", maxNameSize)
	case len(name) > maxNameSize:
		return badSetting("Name", "has %d bytes; use at most %d, or a hash of it", len(name), maxNameSize)
	case strings.HasPrefix(name, script.Reserved):
		return badSetting("Name", "starts with %q, which is reserved; choose another", script.Reserved)
	}
	return nil
}

// A nameCache sorts the names of calls. The callers of a semaphore all give the same
// long list, and then share one sorted copy, which nobody may change.
type nameCache struct{ last atomic.Pointer[nameList] }

// longList is the length from which sorting takes longer than remembering.
const longList = 16

type nameList struct{ given, sorted []string }

func (c *nameCache) sorted(names []string) ([]string, error) {
	if last := c.last.Load(); last != nil && slices.Equal(last.given, names) {
		return last.sorted, nil
	}
	sorted, err := sortedNames(names)
	if err == nil && len(names) >= longList {
		c.last.Store(&nameList{slices.Clone(names), sorted})
	}
	return sorted, err
}

// sortedNames checks the names of a call and returns each once, in order.
func sortedNames(names []string) ([]string, error) {
	if len(names) < 1 || len(names) > maxNames {
		return nil, badSetting("Name", "list has %d names; use from 1 to %d, or one name for a group of things", len(names), maxNames)
	}
	for _, name := range names {
		if err := checkName(name); err != nil {
			return nil, err
		}
	}
	names = slices.Clone(names)
	// Rule sorted-names: two calls of LockAll could each wait for a name that the other has.
	slices.Sort(names)
	return slices.Compact(names), nil
}
