package pace

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestBackoffGrowsToItsLimit(t *testing.T) {
	var b Backoff
	first, last := b.Next(time.Second), time.Duration(0)
	for range 30 {
		last = b.Next(time.Second)
	}
	if first <= 0 || first > 2*time.Millisecond || last < time.Second/4 || last > time.Second {
		t.Fatalf("from %v to %v", first, last)
	}
}

func TestSleepEndsForEachReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wake, stop := make(chan struct{}, 1), make(chan struct{})
		Signal(wake)
		Signal(wake) // must not block
		began := time.Now()
		if !Sleep(t.Context(), Forever, wake, stop) || !Sleep(t.Context(), time.Hour, wake, stop) || time.Since(began) != time.Hour {
			t.Fatalf("slept for %v", time.Since(began))
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		close(stop)
		if Sleep(ended, Forever, nil, nil) || Sleep(t.Context(), Forever, nil, stop) {
			t.Fatal("it would go on")
		}
	})
}

func TestAlarmsRingOnTimeInAnyOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var alarms Alarms
		var wg sync.WaitGroup
		random := rand.New(rand.NewPCG(1, 1))
		for i := range 5000 {
			d, began := time.Duration(random.IntN(3000)*(1+i%2*20))*time.Microsecond, time.Now()
			rung := alarms.After(d)
			wg.Go(func() {
				if <-rung; time.Since(began) < d || time.Since(began) > d+alarmGrain {
					t.Errorf("an alarm for %v rang after %v", d, time.Since(began))
				}
			})
			if i%500 == 0 {
				time.Sleep(5 * time.Millisecond)
			}
		}
		wg.Wait()
	})
}
