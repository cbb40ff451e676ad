package node

import "cmp"

// backlog is the calls that wait for a sender. Those that holders depend on go first.
type backlog struct{ urgent, ordinary list }

func (b *backlog) listOf(call *Call) *list {
	// Rule holders-first: a flood of acquires would hold up renewals until the locks were lost.
	if call.Op.Urgent() {
		return &b.urgent
	}
	return &b.ordinary
}

func (b *backlog) push(call *Call)   { b.listOf(call).push(call) }
func (b *backlog) remove(call *Call) { b.listOf(call).remove(call) }
func (b *backlog) len() int          { return b.urgent.len + b.ordinary.len }
func (b *backlog) next() *Call       { return cmp.Or(b.urgent.first, b.ordinary.first) }

// all yields the calls. The one at hand may be removed meanwhile.
func (b *backlog) all(yield func(*Call) bool) {
	for _, l := range []*list{&b.urgent, &b.ordinary} {
		for call := l.first; call != nil; {
			next := call.next
			if !yield(call) {
				return
			}
			call = next
		}
	}
}

// A list is calls, oldest first. It links the calls
// themselves, so that adding and withdrawing one allocate nothing.
type list struct {
	first, last *Call
	len         int
}

func (b *list) push(call *Call) {
	call.queued, call.prev = true, b.last
	if b.last == nil {
		b.first = call
	} else {
		b.last.next = call
	}
	b.last = call
	b.len++
}

func (b *list) remove(call *Call) {
	if !call.queued {
		return
	}
	if call.prev == nil {
		b.first = call.next
	} else {
		call.prev.next = call.next
	}
	if call.next == nil {
		b.last = call.prev
	} else {
		call.next.prev = call.prev
	}
	call.queued, call.prev, call.next = false, nil, nil
	b.len--
}
