package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

type scenario struct {
	name string
	run  func(*bench) error
}

func scenarios() []scenario {
	return []scenario{
		{"throughput", (*bench).throughput},
		{"one", (*bench).oneNode},
		{"cluster", (*bench).cluster},
		{"rate", (*bench).fixedRate},
		{"links", (*bench).slowLinks},
		{"tokens", (*bench).tokens},
		{"faults", (*bench).faults},
		{"contention", (*bench).contention},
		{"crowd", (*bench).crowd},
		{"semaphore", (*bench).semaphore},
		{"overload", (*bench).overload},
		{"features", (*bench).features},
		{"held", (*bench).held},
	}
}

func scenarioNames() (names []string) {
	for _, sc := range scenarios() {
		names = append(names, sc.name)
	}
	return names
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// distinct returns the loads on distinct names, each like the model.
func distinct(model load) (loads []load) {
	for _, size := range []struct{ clients, callers int }{{1, 1}, {16, 1}, {1, 8}, {1, 64}, {1, 512}} {
		model.title, model.clients, model.callers = plural(size.callers, "caller"), size.clients, size.callers
		if size.clients > 1 {
			model.title = fmt.Sprintf("%d clients, 1 caller each", size.clients)
		}
		loads = append(loads, model)
	}
	return loads
}

func handOffs(model load, hold time.Duration) load {
	model.title, model.clients, model.callers, model.hold, model.windows = fmt.Sprintf("16 clients on one name, %v hold", hold), 16, 1, hold, 2
	return model
}

func (b *bench) throughput() error {
	loads := distinct(load{contenders: append(redisLocks, borrowed, etcdMutex, limit)})
	return b.compare("throughput", "Distinct names, five nodes", []column{pairs, p50, p99, allocs, nodeCPU}, loads...)
}

func (b *bench) oneNode() error {
	model := load{nodes: 1, contenders: redisLocks}
	return b.compare("one", "One node", []column{pairs, p50, p99}, append(distinct(model), handOffs(model, time.Millisecond))...)
}

func (b *bench) cluster() error {
	model := load{onCluster: true, contenders: redisLocks}
	return b.compare("cluster", "A cluster of three masters, where redsync asks one and redlock all three", []column{pairs, p50, p99}, append(distinct(model), handOffs(model, time.Millisecond))...)
}

func (b *bench) crowd() error {
	who := []contender{ours}
	return b.compare("crowd", "One name, held for 1 ms, as the queue grows", []column{pairs, p99},
		load{title: "20 clients", clients: 20, callers: 1, hold: time.Millisecond, windows: 4, repeats: 3, contenders: who},
		load{title: "1,000 clients", clients: 1000, callers: 1, settle: 12 * time.Second, hold: time.Millisecond, windows: 12, repeats: 1, contenders: who})
}

func (b *bench) semaphore() error {
	const hold = 500 * time.Millisecond
	who := []contender{ours}
	return b.compare("semaphore", "LockAny, with holds of 500 ms", []column{inUse, pairs, p99, peakMemory},
		load{title: "100 slots, 200 clients", clients: 200, callers: 1, slots: 100, hold: hold, windows: 15, repeats: 1, contenders: who},
		load{title: "1,000 slots, 2,000 callers in 20 clients", clients: 20, callers: 100, slots: 1000, hold: hold, windows: 15, repeats: 1, contenders: who})
}

func (b *bench) overload() error {
	var loads []load
	for _, callers := range []int{500, 5000, 50_000} {
		loads = append(loads, load{title: number(float64(callers)) + " callers", callers: callers, maxWait: 200 * time.Millisecond, windows: 8, repeats: 1, contenders: []contender{ours}})
	}
	return b.compare("overload", "Overload: calls give up after 200 ms, while 100 locks with a TTL of 2 s are held", []column{pairs, p99, locksLost, peakMemory}, loads...)
}

func (b *bench) fixedRate() error {
	return b.compare("rate", "Fixed offered rate, timed from when each call was due", []column{pairs, p50, p99, p999},
		load{title: "2,000 a second", rate: 2000, contenders: redisLocks},
		load{title: "20,000 a second", rate: 20_000, contenders: []contender{ours, pipelined, duplex}})
}

func (b *bench) slowLinks() error {
	const ms = time.Millisecond
	even, who := slices.Repeat([]time.Duration{5 * ms}, 5), []contender{ours, plain, duplex}
	return b.compare("links", "Slow links", []column{pairs, p50, p99},
		load{title: "5 ms, 1 caller", delays: even, callers: 1, contenders: who},
		load{title: "5 ms, 16 callers", delays: even, callers: 16, contenders: who},
		load{title: "1, 1, 2, 10 and 40 ms, 1 caller", delays: []time.Duration{ms, ms, 2 * ms, 10 * ms, 40 * ms}, callers: 1, contenders: who})
}

func (b *bench) tokens() error {
	return b.compare("tokens", "Tokens in the first round, 8 clients on distinct names", []column{pairs, firstRound},
		load{title: "1 caller each", clients: 8, callers: 1, countRounds: true, contenders: []contender{ours}},
		load{title: "64 callers each", clients: 8, callers: 64, countRounds: true, contenders: []contender{ours}})
}

func (b *bench) faults() error {
	freeze := func(s *servers) { s.nodes[0].Freeze(); s.nodes[1].Freeze() }
	kill := func(s *servers) { s.nodes[0].Kill(); s.nodes[1].Kill() }
	who := []contender{ours, plain, pipelined}
	return b.compare("faults", "Two of five nodes fail, 64 callers", []column{pairs, p50, p99, healthyP99, heap},
		load{title: "frozen", callers: 64, windows: 2, fault: freeze, contenders: who},
		load{title: "dead", callers: 64, windows: 2, fault: kill, contenders: who})
}

func (b *bench) contention() error {
	model := load{contenders: append(redisLocks, etcdMutex)}
	slow := load{title: "8 clients on 2 ms links, 1ms hold", delays: slices.Repeat([]time.Duration{2 * time.Millisecond}, 5), clients: 8, callers: 1,
		hold: time.Millisecond, windows: 2, contenders: redisLocks}
	return b.compare("contention", "Hand-offs, five nodes", []column{pairs, p50, p99, unevenness}, handOffs(model, time.Millisecond), handOffs(model, 10*time.Microsecond), slow)
}

// yours runs on the user's own servers.
func (b *bench) yours() error {
	who := []contender{ours, plain, pipelined}
	return b.compare("yours", "Your nodes", []column{pairs, p50, p99, p999},
		load{title: "1 caller", callers: 1, windows: 2, contenders: who},
		load{title: "16 callers", callers: 16, windows: 2, contenders: who})
}

// compare measures each load on its contenders, and adds a table to the report.
func (b *bench) compare(name, title string, columns []column, loads ...load) error {
	t := &table{Name: name, Title: title, columns: columns}
	b.report.Tables = append(b.report.Tables, t)
	for _, l := range loads {
		if !strings.HasPrefix(l.title, b.load) {
			continue
		}
		l.contenders = slices.DeleteFunc(slices.Clone(l.contenders), func(c contender) bool {
			return (b.contenders != nil && !slices.Contains(b.contenders, c.name)) || (c.name == etcdMutex.name && b.report.Etcd == "")
		})
		if err := b.interleave(t, l); err != nil {
			return fmt.Errorf("%s: %w", l.title, err)
		}
	}
	return nil
}

func (b *bench) serversFor(l load) (*servers, error) {
	if b.nodes != nil {
		return useServers(b.nodes)
	}
	if l.onCluster {
		return startCluster()
	}
	return startServers(cmp.Or(l.nodes, 5), l.delays)
}

// interleave lets the contenders take turns, so that a slow spell of the machine
// hits them all. They share the servers, unless a fault spoils them.
func (b *bench) interleave(t *table, l load) error {
	shared, err := b.serversFor(l)
	if err != nil {
		return err
	}
	defer shared.close()
	if l.delays != nil || b.nodes != nil {
		trips, err := shared.roundTrips()
		t.Notes = append(t.Notes, fmt.Sprintf("%s: a PING to each node took %v.", l.title, trips))
		if err != nil {
			t.Notes = append(t.Notes, "Some nodes did not answer.")
		}
	}
	rows := make([]row, len(l.contenders))
	repeats := min(b.repeats, cmp.Or(l.repeats, b.repeats))
	for repeat := range repeats {
		for turn := range l.contenders {
			i := (turn + repeat) % len(rows)
			c, on := l.contenders[i], shared
			b.progress(fmt.Sprintf("%s, %s, %d of %d", l.title, c.name, repeat+1, repeats))
			if l.fault != nil {
				if on, err = b.serversFor(l); err != nil {
					return err
				}
			}
			s, err := (&trial{load: l, servers: on, bench: b}).measure(c)
			if on != shared {
				on.close()
			}
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			rows[i] = row{Load: l.title, Contender: c.name, Samples: append(rows[i].Samples, s)}
		}
	}
	t.Rows = append(t.Rows, rows...)
	return nil
}
