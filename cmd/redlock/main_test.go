//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/testbed"
)

// The tests run the built command, from shell scripts, on real servers.

var binDir string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "redlock-bin-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if out, err := exec.Command("go", "build", "-o", dir, ".").CombinedOutput(); err != nil {
		panic(string(out))
	}
	binDir = dir
	// Under nohup, or in the background of a script, the command would inherit these as ignored.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	testbed.RunManyAtOnce()
	m.Run()
}

const testTTL = 1500 * time.Millisecond

// A shell runs scripts with the command on its PATH and the nodes in its environment.
type shell struct {
	*testing.T
	nodes testbed.Nodes
	env   []string
	dir   string
}

func bareShell(t *testing.T) *shell {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "REDLOCK_") })
	return &shell{T: t, dir: t.TempDir(), env: append(env, "PATH="+binDir+string(filepath.ListSeparator)+os.Getenv("PATH"))}
}

func newShell(t *testing.T, serverArgs ...string) *shell {
	s := bareShell(t)
	s.nodes = testbed.ForTest(t, 3, serverArgs...)
	s.env = append(s.env, "REDLOCK_NODES="+strings.Join(s.nodes.Addrs(), ","), fmt.Sprint("REDLOCK_MAX_TTL=", testTTL))
	if len(serverArgs) == 0 {
		s.expect("redlock nodes init", 0, "3 members, with 3 voting")
	}
	return s
}

func (s *shell) command(script string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	s.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sh", "-c", script)
	cmd.Env, cmd.Dir, cmd.WaitDelay = s.env, s.dir, time.Second
	return cmd
}

// expect runs a script, and checks its status and that its output matches.
func (s *shell) expect(script string, status int, pattern string) string {
	s.Helper()
	cmd := s.command(script)
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status || !regexp.MustCompile(pattern).Match(out) {
		s.Fatalf("%s\ngave status %d and %q\nwant status %d and %s", script, got, out, status, pattern)
	}
	return string(out)
}

func (s *shell) eventually(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("gave up waiting for ", what)
		}
	}
}

func (s *shell) until(script string) {
	s.Helper()
	s.eventually(script, func() bool { return s.command(script).Run() == nil })
}

// awaitWaiter returns once one run waits for the name x.
func (s *shell) awaitWaiter() {
	s.Helper()
	s.until("redlock status x | grep -x 'Waiting: 1'")
}

// A job is a process whose output is being read.
type job struct {
	*exec.Cmd
	s     *shell
	input io.WriteCloser

	mu     sync.Mutex // guards the rest
	output []byte
	seen   int
}

func (s *shell) start(command string) *job {
	s.Helper()
	j := &job{Cmd: s.command("exec " + command), s: s}
	j.Stdout, j.Stderr = j, j
	j.input, _ = j.StdinPipe()
	if err := j.Start(); err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { _, _ = j.Process.Kill(), j.Wait() })
	return j
}

// hold starts a run that lasts until it is released.
func (s *shell) hold(flagsAndName string) *job {
	s.Helper()
	j := s.start("redlock run " + flagsAndName + " sh -c 'echo held; cat'")
	j.await("held")
	return j
}

func (j *job) release() {
	j.s.Helper()
	_ = j.input.Close()
	j.exits(0)
}

func (j *job) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.output = append(j.output, p...)
	return len(p), nil
}

func (j *job) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return string(j.output)
}

// await waits for new output that matches, and returns the pattern's last group.
func (j *job) await(pattern string) (group string) {
	j.s.Helper()
	defer func() {
		if j.s.Failed() {
			j.s.Logf("output: %q", j.String())
		}
	}()
	re := regexp.MustCompile(pattern)
	j.s.eventually(pattern, func() bool {
		text := j.String()[j.seen:]
		at := re.FindStringSubmatchIndex(text)
		if at != nil {
			group, j.seen = text[at[len(at)-2]:at[len(at)-1]], j.seen+at[1]
		}
		return at != nil
	})
	return group
}

func (j *job) exits(status int) {
	j.s.Helper()
	if _ = j.Wait(); j.ProcessState.ExitCode() != status {
		j.s.Fatalf("%v gave %v and %q, want status %d", j.Args, j.ProcessState, j.String(), status)
	}
}

func (j *job) signal(sig os.Signal) {
	if err := j.Process.Signal(sig); err != nil {
		j.s.Fatal(err)
	}
}

func TestUsage(t *testing.T) {
	s := bareShell(t)
	s.expect("redlock --help", 0, "Examples:")
	s.expect("redlock run --help", 0, `(?s)Examples:.*\$REDLOCK_NODES`)
	s.expect("redlock run x true", exitUsage, "no nodes given")
	port, err := testbed.ReservePort() // nothing listens there, and nothing may be asked
	if err != nil {
		t.Fatal(err)
	}
	defer port.Release()
	s.env = append(s.env, "REDLOCK_NODES="+port.Addr())
	for script, message := range map[string]string{
		"redlock stats":                                               `unknown command.*this\? status`,
		"redlock run x":                                               `usage: redlock run`,
		"redlock run x --":                                            `usage: redlock run`,
		"redlock run x -n true":                                       `put flags before the name`,
		"redlock run -u x true":                                       `unknown shorthand`,
		"redlock acquire x":                                           `--for 30m`,
		"redlock release":                                             `the receipt is empty`,
		"redlock run --receipt rl1_hunter2 x true":                    `the receipt is damaged`,
		"redlock nodes":                                               `usage: redlock nodes`,
		"redlock run --node-timeout 1us x true":                       `--node-timeout is`,
		"redlock run -w 1,5 x true":                                   `want seconds such as`,
		"redlock run -w -1 x true":                                    `want seconds such as`,
		"redlock run --ttl 1m x true":                                 `--ttl is 1m0s, above MaxTTL`,
		"redlock run --ttl 0 x true":                                  `at least 50ms`,
		"redlock run --max-hold 0 x true":                             `--max-hold is 0s`,
		"redlock run --slots 0 x true":                                `from 1 to 1024`,
		"redlock run -E 256 x true":                                   `from 0 to 255`,
		"redlock run '' true":                                         `name is empty`,
		"redlock status a b":                                          `usage: redlock status`,
		"redlock status __redlock:meta":                               `reserved`,
		"redlock status -nodes=redis://:hunter2@db1":                  `two dashes`,
		"redlock run x -c echo hi":                                    `quote it`,
		"redlock run --nodes $REDLOCK_NODES $REDLOCK_NODES echo ran":  `quote a list`,
		"redlock run --nodes $REDLOCK_NODES, db2, db3 x true":         `quote a list`,
		"redlock status --nodes=$REDLOCK_NODES, redis://:hunter2@db2": `quote a list`,
		"redlock break x":                                             `usage: redlock break`,
		"REDLOCK_MAX_TTL=soon redlock status":                         `REDLOCK_MAX_TTL: want seconds`,
		"REDLOCK_TRUST_NODES=perhaps redlock status":                  `want true or false`,
		"redlock status --nodes redis://:hunter2@db1:x":               `--nodes has a mistake in node 1 \("db1"\): want host:port`,
	} {
		if out := s.expect(script, exitUsage, message); strings.Contains(out, "hunter2") {
			t.Fatal(out)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{"90": 90 * time.Second, "1.5": 1500 * time.Millisecond, " 90 S": 90 * time.Second, "1h 30m": 90 * time.Minute, "0": 0} {
		var d duration
		if err := d.Set(text); err != nil || time.Duration(d) != want {
			t.Errorf("%q is %v, %v", text, time.Duration(d), err)
		}
	}
}

func TestStatusAndBreak(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	addrs := s.nodes.Addrs()
	s.expect(fmt.Sprintf("redlock status --nodes ' %s ,\n REDIS://%s\tvalkey://%s,' free", addrs[0], addrs[1], addrs[2]), 0,
		`(?s)voting.*3 of 3 nodes vote.*1 more may fail.*"free" is free`)
	s.expect("redlock status --nodes "+addrs[0]+" --nodes "+addrs[1], 1, "a member that this list lacks")

	holder := s.hold(`--label "$(printf 'evil\033[2J\nlabel')" x`)
	waiter := s.start("redlock run x true")
	s.awaitWaiter()
	out := s.expect("redlock status x", 0, `"x" is held by\n  evil\\x1b\[2J\\nlabel#\w+\nSince: .*\nToken: .*\nExpires: .*\nWaiting: 1\nNext: .*\n$`)
	var r report
	if err := json.Unmarshal([]byte(s.expect("redlock status --json x", 0, "")), &r); err != nil ||
		r.Spare != 1 || r.Lock.Waiters != 1 || !strings.HasPrefix(r.Lock.Holders[0], "evil\x1b[2J\nlabel#") {
		t.Fatalf("%+v, %v", r, err)
	}
	s.expect("redlock break x somebody", exitFailure, "not \"somebody\"")
	s.expect("redlock break x '"+regexp.MustCompile(`evil.*`).FindString(out)+"'", 0, "is broken")
	holder.exits(exitLost)
	waiter.exits(0)

	s.nodes[0].Kill()
	s.expect("redlock status", exitFailure, `(?s)connection refused.*no more may fail\.\n$`)
	if err := s.nodes[1].Restart(); err != nil {
		t.Fatal(err)
	}
	s.expect("redlock status x", exitNoQuorum, `(?s)new or was wiped; \S+ to go.*no lock can be taken.*may or may not be held`)
	s.expect("redlock break x y", exitNoQuorum, "no quorum")
}

func TestStatusExplainsEviction(t *testing.T) {
	t.Parallel()
	s := newShell(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
	s.expect("redlock status", exitNoQuorum, `(?s)is new or was wiped; .* to go.*Warning: .*may evict the ledger`)
}

func TestDemo(t *testing.T) {
	t.Parallel()
	out := bareShell(t).expect("redlock demo", 0, `(?s)killed.*returns blank.*refused as stale.*\nok `)
	if strings.Count(out, "sells ticket") != demoTickets {
		t.Fatal(out)
	}
}

func TestDemoNoticesBrokenPromises(t *testing.T) {
	now := time.Now()
	bad := outcome{
		sold:  make([]int, demoTickets),
		holds: []demoHold{{2, now, now.Add(time.Second)}, {2, now, now}},
		wiped: now, readmitted: now,
	}
	for _, p := range bad.promises() {
		if p.kept {
			t.Errorf("it claims that %s", p.text)
		}
	}
}
