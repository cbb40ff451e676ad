// Command bench measures redlock beside redsync and etcd, on real servers that it
// starts on loopback, or on the servers given with -nodes.
//
//	go run .                          everything
//	go run . -only throughput,links   some scenarios
//	go run . -nodes db1,db2,db3       quorum latency on your own servers
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/testbed"
)

type settings struct {
	only, contenders []string
	load             string
	nodes            []string
	repeats          int
	window           time.Duration
	out, profile     string
}

func main() {
	var s settings
	list := func(into *[]string) func(string) error {
		return func(value string) error {
			if *into = node.SplitAddresses(value); len(*into) == 0 {
				return errors.New("the list is empty")
			}
			return nil
		}
	}
	flag.Func("only", "`scenarios` to run, of: "+strings.Join(scenarioNames(), ", "), list(&s.only))
	flag.Func("contenders", "`names` to measure, of: "+strings.Join(contenderNames(), ", "), list(&s.contenders))
	flag.Func("nodes", "measure quorum latency on these `addresses`, under the prefix "+prefix+" and with no faults", list(&s.nodes))
	flag.StringVar(&s.load, "load", "", "measure only the loads whose title starts with this `text`")
	flag.IntVar(&s.repeats, "repeats", 5, "measurements of each contender, of which the median is shown")
	flag.DurationVar(&s.window, "window", 400*time.Millisecond, "length of one measurement; some scenarios use a multiple")
	flag.StringVar(&s.out, "out", "results", "`folder` for results.md, results.json and the charts")
	flag.StringVar(&s.profile, "cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	logging.Disable()
	if err := run(s); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (s *settings) check() error {
	if s.repeats < 1 || s.window <= 0 {
		return errors.New("-repeats and -window must be above 0")
	}
	if s.nodes != nil && s.only != nil {
		return errors.New("-nodes has its own scenario; leave out -only")
	}
	for _, choice := range []struct{ given, known []string }{{s.only, scenarioNames()}, {s.contenders, contenderNames()}} {
		for i, name := range choice.given {
			if choice.given[i] = strings.ToLower(name); !slices.Contains(choice.known, choice.given[i]) {
				return fmt.Errorf("%q is not one of %s", name, strings.Join(choice.known, ", "))
			}
		}
	}
	if _, err := testbed.Binary(); s.nodes == nil {
		return err
	}
	return nil
}

func run(s settings) error {
	if err := s.check(); err != nil {
		return err
	}
	if s.profile != "" {
		file, err := os.Create(s.profile)
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	b := &bench{settings: s, began: time.Now(), report: newReport(s)}
	defer func() { b.etcd.close() }()
	chosen := slices.DeleteFunc(scenarios(), func(sc scenario) bool { return s.only != nil && !slices.Contains(s.only, sc.name) })
	if s.nodes != nil {
		chosen = []scenario{{"yours", (*bench).yours}}
	}
	var failed error
	for i, sc := range chosen {
		b.stage = fmt.Sprintf("%d/%d %s", i+1, len(chosen), sc.name)
		if err := sc.run(b); err != nil {
			failed = fmt.Errorf("%s: %w", sc.name, err)
			break
		}
	}
	fmt.Fprintf(os.Stderr, "\r%-79s\r", "")
	return errors.Join(failed, b.report.write(s.out)) // with what was measured before a failure
}

// A bench is one run of the benchmark.
type bench struct {
	settings
	began  time.Time
	stage  string
	etcd   *etcdCluster // started on first use
	report *report
}

func (b *bench) progress(what string) {
	fmt.Fprintf(os.Stderr, "\r%-79.79s", fmt.Sprintf("%4.0fs  %s: %s", time.Since(b.began).Seconds(), b.stage, what))
}
