package redlock

import (
	"github.com/redlock/redlock/internal/members"
	"github.com/redlock/redlock/internal/script"
)

// A token is issued only when a majority accepts that same token as above its
// mark while the key is held there. Any two majorities share a node, so tokens
// rise. This is Salvatore Sanfilippo's set-if-greater (antirez.com/news/102),
// moved inside the lock. The maximum of a counter on each node would not do:
// the next majority may share only a node whose counter lagged.

// firstToken guesses a token from the nodes' clocks, which nearly always saves a
// second round. Readers offer none.
func (q *quorum) firstToken(shared bool, now instant) int64 {
	if shared {
		return 0
	}
	return q.nodes.Clock().Token(now.mono)
}

// highestMark returns the token to exceed in the next round.
func highestMark(count members.Count) (mark int64) {
	for _, r := range count.Replies {
		if r.Code == script.Behind {
			mark = max(mark, r.Token)
		}
	}
	return mark
}
