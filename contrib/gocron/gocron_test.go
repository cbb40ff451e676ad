package redlockgocron_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/redlock/redlock"
	redlockgocron "github.com/redlock/redlock/contrib/gocron"
	"github.com/redlock/redlock/redlocktest"
)

const ticks = 5

// TestMain turns the test binary into one scheduler, which prints the ticks that it runs.
func TestMain(m *testing.M) {
	if os.Getenv("SCHEDULER") == "" {
		m.Run()
	} else if err := schedule(); err != nil {
		panic(err)
	}
}

func schedule() error {
	first, _ := strconv.ParseInt(os.Getenv("FIRST"), 10, 64)
	locks, err := redlock.Dial(context.Background(), strings.Fields(os.Getenv("NODES")), nil)
	if err != nil {
		return err
	}
	elector := redlockgocron.NewElector(locks, "leader")
	option := gocron.WithDistributedLocker(redlockgocron.NewLocker(locks, 2*time.Second))
	if os.Getenv("SCHEDULER") == "elector" {
		option = gocron.WithDistributedElector(elector)
	}
	scheduler, err := gocron.NewScheduler(option)
	if err != nil {
		return err
	}
	job := func() { fmt.Println((time.Now().Unix() - first) / 2) }
	if _, err := scheduler.NewJob(gocron.CronJob("*/2 * * * * *", true), gocron.NewTask(job), gocron.WithName("report")); err != nil {
		return err
	}
	time.Sleep(time.Until(time.Unix(first-1, 0)))
	scheduler.Start()
	time.Sleep(time.Until(time.Unix(first+2*ticks-1, 0)))
	return errors.Join(scheduler.Shutdown(), elector.Resign(), locks.Close())
}

func TestThreeSchedulersRunEachTickOnce(t *testing.T) {
	for _, kind := range []string{"locker", "elector"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			nodes, first := redlocktest.StartServers(t, 3), (time.Now().Unix()/2+2)*2
			outputs := make([]string, 3)
			var wg sync.WaitGroup
			for i := range outputs {
				wg.Go(func() {
					cmd := exec.Command(os.Args[0])
					cmd.Env, cmd.Stderr = append(os.Environ(), "SCHEDULER="+kind, fmt.Sprint("FIRST=", first), "NODES="+strings.Join(nodes.Addrs(), " ")), os.Stderr
					out, err := cmd.Output()
					if outputs[i] = string(out); err != nil {
						t.Error(err)
					}
				})
			}
			wg.Wait()
			if ran := slices.Sorted(strings.FieldsSeq(strings.Join(outputs, ""))); fmt.Sprint(ran) != "[0 1 2 3 4]" {
				t.Fatalf("%q", outputs)
			}
		})
	}
}
