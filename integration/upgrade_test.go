//go:build unix

package integration

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/testbed"
)

// format1 is the commit whose nodes have format 1.
const format1 = "b2c47a3"

// buildRelease builds the command as it was at a commit.
func buildRelease(t *testing.T, commit string) string {
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	if out, err := exec.Command("git", "-C", "..", "archive", "-o", archive, commit).CombinedOutput(); err != nil {
		t.Skipf("this checkout lacks the history: %s", out)
	}
	for _, step := range [][]string{{"tar", "xf", archive}, {"go", "build", "-race=false", "-buildvcs=false", "-o", "old", "./cmd/redlock"}} {
		cmd := exec.Command(step[0], step[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	return filepath.Join(dir, "old")
}

func TestUpgradeFromFormat1(t *testing.T) {
	ctx, nodes, binary := t.Context(), testbed.ForTest(t, 3), buildRelease(t, format1)
	old := func(args ...string) (string, error) {
		cmd := exec.Command(binary, args...)
		cmd.Env = append(os.Environ(), "REDLOCK_NODES="+strings.Join(nodes.Addrs(), ","), "REDLOCK_MAX_TTL=2s")
		out, err := cmd.CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}
	for _, err := old("status"); err != nil; _, err = old("status") {
		time.Sleep(100 * time.Millisecond)
	}
	// Its tokens are put far ahead of the clocks, so that only what it stored can keep them rising.
	for _, addr := range nodes.Addrs() {
		rdb, ahead := redis.NewClient(&redis.Options{Addr: addr}), time.Now().Add(24*time.Hour).UnixMicro()
		must(t, errors.Join(rdb.HSet(ctx, "__redlock:meta", "floor", ahead, "top", ahead).Err(), rdb.Close()))
	}
	_, err := old("run", "--min-hold", "1h", "job", "true")
	must(t, err)
	out, err := old("run", "x", "printenv", "REDLOCK_TOKEN")
	must(t, err)
	before, err := strconv.ParseInt(out, 10, 64)
	must(t, err)

	// With this MaxTTL, the wait of a first use would outlast the test.
	locks, err := redlock.Open(nodes.Addrs(), &redlock.Config{MaxTTL: time.Hour, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer func() { must(t, locks.Close()) }()
	if _, err := locks.TryLock(ctx, "x"); !errors.Is(err, redlock.ErrNoQuorum) || !strings.Contains(err.Error(), "older version") {
		t.Fatalf("while older clients are about: %v", err)
	}
	_, err = old("run", "-n", "y", "true")
	must(t, err)

	lock, err := locks.Lock(ctx, "x", redlock.MaxWait(30*time.Second))
	if must(t, err); lock.Token() <= before {
		t.Fatalf("token %d after %d", lock.Token(), before)
	}
	if _, err := locks.TryLock(ctx, "job"); !errors.Is(err, redlock.ErrTaken) {
		t.Fatalf("the old MinHold: %v", err)
	}
	if out, err := old("run", "-n", "y", "true"); err == nil || !strings.Contains(out, "upgrade this client") {
		t.Fatalf("an older client got %v: %s", err, out)
	}
}
