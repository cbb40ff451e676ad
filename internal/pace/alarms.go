package pace

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	alarmGrain = time.Millisecond // by which an alarm may be late, so that it can be shared
	alarmGroup = 128              // goroutines that share one, at most
	alarmTurn  = 1536             // goroutines that are woken before the others get a turn
)

// Alarms ends the short waits of a crowd, a group at a time. Timers of their own would make
// them all runnable at once, and every other goroutine, such as one that renews a lock, would
// wait behind them at each step. The zero value is ready for use.
type Alarms struct {
	mu      sync.Mutex // guards the rest
	due     []*alarm   // the soonest first
	timer   *time.Timer
	ringing bool
}

type alarm struct {
	at      time.Time
	waiters int
	rung    chan struct{}
}

// After returns a channel that is closed after d, once the goroutines of earlier
// alarms have had their turn. The alarm takes memory until then.
func (as *Alarms) After(d time.Duration) <-chan struct{} {
	at := time.Now().Add(d)
	as.mu.Lock()
	defer as.mu.Unlock()
	i, _ := slices.BinarySearchFunc(as.due, at.Add(alarmGrain+1), func(a *alarm, t time.Time) int { return a.at.Compare(t) })
	if i == 0 || as.due[i-1].at.Before(at) || as.due[i-1].waiters == alarmGroup {
		as.due = slices.Insert(as.due, i, &alarm{at: at.Add(alarmGrain), rung: make(chan struct{})})
		if i++; i == 1 && !as.ringing {
			as.arm()
		}
	}
	as.due[i-1].waiters++
	return as.due[i-1].rung
}

// arm sets the timer for the first alarm. The caller holds mu.
func (as *Alarms) arm() {
	if as.timer != nil {
		as.timer.Stop()
	}
	as.timer = time.AfterFunc(time.Until(as.due[0].at), as.ring)
}

func (as *Alarms) ring() {
	as.mu.Lock()
	defer as.mu.Unlock()
	if as.ringing {
		return
	}
	woken := 0
	for as.ringing = true; len(as.due) > 0 && time.Until(as.due[0].at) <= 0; {
		first := as.due[0]
		as.due = as.due[1:]
		as.mu.Unlock()
		close(first.rung)
		if woken += first.waiters; woken >= alarmTurn {
			woken = 0
			runtime.Gosched()
		}
		as.mu.Lock()
	}
	if as.ringing = false; len(as.due) > 0 {
		as.arm()
	}
}
