package line

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/redlock/redlock/internal/script"
)

func join(ls *Lines, shared bool, names ...string) *Waiter {
	w := &Waiter{}
	ls.Join(w, names, shared)
	return w
}

func mayTry(ls *Lines, waiters ...*Waiter) (turns string) {
	for _, w := range waiters {
		callers, may := ls.Turn(w)
		turns += fmt.Sprint(callers, map[bool]string{true: "y ", false: "n "}[may])
	}
	return strings.TrimSpace(turns)
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("turns %q, want %q", got, want)
	}
}

func TestWritersGoInOrderOfArrival(t *testing.T) {
	ls := New()
	a, b, c, other := join(ls, false, "x"), join(ls, false, "x"), join(ls, false, "x"), join(ls, false, "y")
	expect(t, mayTry(ls, a, b, c, other), "3y 0n 0n 1y")
	if ls.Leave(a); len(b.Wakeups()) != 1 || len(c.Wakeups()) != 0 {
		t.Fatal("only the next must be woken")
	}
	ls.Leave(c)
	expect(t, mayTry(ls, b), "1y")
	ls.Leave(b)
	if ls.Leave(other); len(ls.byKey) != 0 {
		t.Fatal("an empty line is kept")
	}
}

func TestReadersGoTogetherUpToAWriter(t *testing.T) {
	ls, taken := New(), errors.New("taken")
	a := join(ls, true, "x")
	ls.Refused(a, taken)
	b, writer, late := join(ls, true, "x"), join(ls, false, "x"), join(ls, true, "x")
	expect(t, mayTry(ls, a, b, writer, late), "2y 1y 1y 0n")
	ls.Granted(a, func() error { return taken })
	expect(t, mayTry(ls, b, late), "1y 0n")
}

func TestFreeNamesAreOfferedInOrderOneEach(t *testing.T) {
	ls, names := New(), []string{"x", "y", "z"}
	first := join(ls, false, names...)
	ls.Refused(first, errors.New("taken"))
	waiters := []*Waiter{first, join(ls, false, names...), join(ls, false, names...), join(ls, false, names...)}
	ls.Offer(names, "z")
	ls.Offer(names, "x", "y")
	expect(t, mayTry(ls, waiters[3]), "0n")
	for i, name := range []string{"z", "x", "y"} {
		if got := ls.Messages(waiters[i], nil); len(got) != 1 || got[0].Name != name {
			t.Fatalf("waiter %d was offered %v", i, got)
		}
	}
	expect(t, mayTry(ls, waiters[2]), "0y")
	ls.Refused(waiters[2], errors.New("taken"))
	expect(t, mayTry(ls, waiters[2]), "0n")
}

func TestOnlyRegisteredWaitersAreWoken(t *testing.T) {
	ls := New()
	a, b := join(ls, false, "x"), join(ls, false, "y")
	ls.Register(a, "a")
	ls.Register(b, "b")
	if ls.Deliver(script.Message{ID: "a"}); len(a.Wakeups()) != 1 || len(b.Wakeups()) != 0 {
		t.Fatal("a wake-up went astray")
	}
	if ls.WakeAll(); len(b.Wakeups()) != 1 {
		t.Fatal("a wake-up for all missed one")
	}
}
