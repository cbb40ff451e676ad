package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/testbed"
)

// quickRun checks that the benchmark works, not how fast anything is.
func quickRun(t *testing.T, s settings) (r report) {
	s.repeats, s.window, s.out = 1, 100*time.Millisecond, t.TempDir()
	if err := run(s); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(s.out, "results.json"))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range r.Tables[0].Rows {
		if row.Samples[0].P50 <= 0 || (row.Contender == ours.name && row.Samples[0].Errors+row.Samples[0].Hung > 0) {
			t.Errorf("%+v", row)
		}
	}
	return r
}

func TestEveryRedisContenderRuns(t *testing.T) {
	testbed.ForTest(t, 0)
	who := []string{ours.name, borrowed.name, plain.name, pipelined.name, duplex.name, onRueidis.name, limit.name}
	if rows := quickRun(t, settings{only: []string{"Throughput"}, contenders: who}).Tables[0].Rows; len(rows) != 5*len(who) {
		t.Fatalf("%d rows", len(rows))
	}
}

func TestYourNodesAreLeftAsTheyWere(t *testing.T) {
	nodes := testbed.ForTest(t, 3)
	rdb := redis.NewClient(&redis.Options{Addr: nodes[0].Addr()})
	defer func() { _ = rdb.Close() }()
	rdb.Set(t.Context(), "1", "yours", 0)
	quickRun(t, settings{nodes: nodes.Addrs()})
	for _, key := range rdb.Keys(t.Context(), "*").Val() {
		if key != "1" && rdb.PTTL(t.Context(), key).Val() == -1 {
			t.Errorf("%q was left for good", key)
		}
	}
	if rdb.Get(t.Context(), "1").Val() != "yours" {
		t.Error("a key outside the prefix was changed")
	}
}

func TestSpread(t *testing.T) {
	if got := spread([]float64{1300, 900, 1000, 1100, 950}); got != "1,000 ±20%" {
		t.Fatal(got)
	}
}
