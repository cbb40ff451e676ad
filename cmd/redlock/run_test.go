//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/redis/go-redis/v9"
)

func TestRunExitStatuses(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.expect(`echo in | REDLOCK_TOKEN=old REDLOCK_NAME=old redlock run 'a $name' sh -c 'cat; env | grep -e _NAME= -e _TOKEN= | grep REDLOCK | sort; exit 7'`,
		7, `^in\nREDLOCK_NAME=a \$name\nREDLOCK_TOKEN=\d{16}\n$`)
	s.expect(`redlock run x -- printf '%s|' '$HOME' '*' -n --help --`, 0, `^\$HOME\|\*\|-n\|--help\|--\|$`)
	s.expect(`redlock run x sh -c 'kill -TERM $$'`, 128+15, `^$`)
	s.expect("redlock run x no-such-command", exitNotFound, "not found")
	s.expect("redlock run x ./no-such-file", exitNotFound, "no such file")
	s.expect("touch plain; redlock run x ./plain", exitCannotRun, "permission denied")
	s.expect("echo 'echo $1' >plain; chmod +x plain; redlock run x ./plain arg", 0, "^arg\n$")
	s.expect("redlock run --max-hold 0.1 x sleep 30", exitLost, "held for MaxHold")
	s.expect("redlock run --nodes $REDLOCK_NODES, order:42 redlock run --nodes $REDLOCK_NODES -- 127.0.0.1 true", 0, "^$")
	s.expect("redlock run x redlock run y redlock run x true", exitUsage, "would wait for itself")
	s.expect(`redlock run --slots 2 y sh -c 'redlock run "$REDLOCK_NAME" true'`, exitUsage, "would wait for itself")
	s.expect("redlock run --slots 2 y redlock run --slots 2 y true", 0, "^$")
	s.expect("redlock run --slots 2 y redlock run --slots 2 y redlock run --slots 2 y true", exitUsage, "would wait for itself")
	s.expect("redlock run x redlock run --prefix other: --max-ttl 0.3 x true", 0, "^$")

	holder := s.hold("--label first x")
	s.expect("redlock run -n x true", 1, "^$")
	s.expect("redlock run -nE 9 x true", 9, "^$")
	s.expect("redlock run -v --timeout=0.3 x true", 1, `(?s)waiting for "x", held by first#.*lock is taken`)
	waiter := s.start("redlock run x true")
	s.awaitWaiter()
	waiter.signal(syscall.SIGTERM)
	waiter.exits(128 + 15)
	s.expect("redlock status x", 0, "Waiting: 0")
	holder.release()

	for _, addr := range s.nodes.Addrs() {
		rdb := redis.NewClient(&redis.Options{Addr: addr})
		rdb.Set(t.Context(), "data", "precious", 0)
		_ = rdb.Close()
	}
	s.expect("redlock run data true", exitRefused, "holds data")
	s.nodes[0].Kill()
	s.expect("redlock run x true", 0, "^$") // and not a word from go-redis
	s.nodes[1].Freeze()
	s.expect("redlock run x true", exitNoQuorum, `^redlock: no quorum: [^\n]*\n$`)
}

func TestRefusedNodes(t *testing.T) {
	t.Parallel()
	s := newShell(t, "--requirepass", "right")
	for _, command := range []string{"run --nodes %s x true", "status --nodes %s", "break --nodes %s x y"} {
		out := s.expect("redlock "+fmt.Sprintf(command, "redis://:hunter2@"+s.nodes[0].Addr()), exitRefused, "password")
		if strings.Contains(out, "hunter2") {
			t.Fatal(out)
		}
	}
}

func TestRunWarnsOfAnUnusableNode(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	addrs := s.nodes.Addrs()
	s.expect(fmt.Sprintf("redlock run --nodes %s,%s,redis://nobody:x@%s x sleep 0.3", addrs[0], addrs[1], addrs[2]), 0, "^redlock: warning: .*password\n$")
}

func TestRunWaitsOutAQuarantineEvenWithNonblock(t *testing.T) {
	t.Parallel()
	newShell(t, "--maxclients", "100").expect("redlock run -n x echo ran", 0, "wait once for 1.[0-9]s.*\nran\n$")
}

func TestRunKindsOfLock(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.hold("-s x")
	s.expect("redlock run -ns x printenv REDLOCK_TOKEN", 0, "^0\n$")
	s.expect("redlock run -n x true", 1, "")

	s.hold("y:1")
	s.expect("redlock run -n --slots 2 y printenv REDLOCK_NAME", 0, "^y:2\n$")
	s.hold("--slots 2 y")
	s.expect("redlock run -n --slots 2 y true", 1, "")

	s.expect("for i in 1 2 3; do redlock run -n -E 0 --min-hold 1h tick echo ran; done", 0, "^ran\n$")
}

// family is a shell with a background process that ignores polite signals.
const family = `sh -c '(trap "" TERM HUP; exec sleep 60) & echo "pids $$,$!."; wait'`

func TestNoProcessOutlivesTheLock(t *testing.T) {
	for name, end := range map[string]func(*shell, *job){
		"TERM": func(_ *shell, j *job) { j.signal(syscall.SIGTERM); j.exits(128 + 15) },
		"HUP":  func(_ *shell, j *job) { j.signal(syscall.SIGHUP); j.exits(128 + 1) },
		"KILL": func(_ *shell, j *job) { j.signal(syscall.SIGKILL) },
		"STOP": func(s *shell, j *job) {
			j.signal(syscall.SIGSTOP)
			s.until("test -e next-ran")
			j.signal(syscall.SIGCONT)
			j.exits(exitLost)
		},
		"break": func(s *shell, j *job) { s.expect("redlock break x first", 0, ""); j.exits(exitLost) },
		"data loss": func(s *shell, j *job) {
			for _, n := range s.nodes {
				if err := n.Restart(); err != nil {
					s.Fatal(err)
				}
			}
			j.exits(exitLost)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShell(t)
			holder := s.start("redlock run --label first x " + family)
			pids := holder.await(`pids (.*)\.`)
			s.expect("ps -o stat= -p "+pids+" | grep -vc Z", 0, "^2\n$")
			next := s.start(`redlock run x sh -c 'ps -o stat= -p ` + pids + ` | grep -v Z; touch next-ran'`)
			s.awaitWaiter()
			end(s, holder)
			if next.exits(0); strings.Trim(next.String(), "\n") != "" {
				t.Fatalf("the next holder found %q alive", next.String())
			}
		})
	}
}

// The watchdog must know of a command before that can start anything.
func TestCommandIsWatchedFromItsFirstInstant(t *testing.T) {
	s := newShell(t)
	for i := range 16 { // together, so that some wrappers are slow to carry on after the fork
		s.start(fmt.Sprintf(`redlock run x%d sh -c 'sleep 60 & echo $! >>pids; kill -%s $PPID; wait'`, i, []string{"KILL", "STOP"}[i%2]))
	}
	s.until(`test "$(wc -l <pids)" -eq 16`)
	s.until("! ps -o stat= -p $(paste -sd, pids) | grep -v Z")
}

func TestSignalAtTheGrantIsNotLost(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for i := range 10 {
		sig := []syscall.Signal{syscall.SIGUSR1, syscall.SIGQUIT}[i%2]
		cmd := s.command("ulimit -c 0; exec redlock run -v x sleep 5")
		stderr, _ := cmd.StderrPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if strings.Contains(lines.Text(), "holding") {
				_ = cmd.Process.Signal(sig)
			}
		}
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != exitAfterSignal+int(sig) {
			t.Fatalf("%v gave %v", sig, cmd.ProcessState)
		}
	}
}

func TestRunLeavesDescriptorsAndNoProcess(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.expect(`redlock run x sh -c 'echo three >&3; echo four >&4' 3>&1 4>&1`, 0, "^three\nfour\n$")
	s.hold("x")
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		waiter := s.start("redlock run x touch ran")
		s.awaitWaiter()
		helpers := s.expect(fmt.Sprint("pgrep -d, -P ", waiter.Process.Pid), 0, `^\d+,\d+\n$`)
		waiter.signal(sig)
		s.until("! ps -o stat= -p " + strings.TrimSpace(helpers) + " | grep -v Z")
	}
	s.expect("test -e ran", 1, "")
}

func TestLockIsRenewedUntilTheCommandHasExited(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	j := s.start(`redlock run x sh -c 'trap "echo got TERM" TERM; echo ready; until test -e done; do sleep 0.05; done 2>/dev/null'`)
	j.await("ready")
	j.signal(syscall.SIGTERM)
	j.await("got TERM")
	s.expect(fmt.Sprint("redlock run -w ", 2*testTTL, " x true"), 1, "")
	s.expect("touch done", 0, "")
	if j.exits(0); strings.Count(j.String(), "got TERM") != 1 {
		t.Fatal(j)
	}
}

func TestLossSendsTERMFirst(t *testing.T) {
	t.Parallel()
	newShell(t).expect(`redlock run --max-hold 0.5 x sh -c 'trap "echo tidied; exit 0" TERM; sleep 30 & wait'`, exitLost, "^tidied\nredlock: lock lost")
}

func TestNohupIsRespected(t *testing.T) {
	t.Parallel()
	newShell(t).expect(`nohup redlock run x sh -c 'kill -HUP $PPID $$; echo alive'`, 0, "alive")
}

func TestShortRunsBringANodeBack(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	if err := s.nodes[0].Restart(); err != nil {
		t.Fatal(err)
	}
	rdb := redis.NewClient(&redis.Options{Addr: s.nodes[0].Addr()})
	defer func() { _ = rdb.Close() }()
	s.eventually("the node to vote", func() bool {
		s.expect("redlock run x true", 0, "^$")
		return rdb.HGet(t.Context(), "__redlock:meta", "voter").Val() != ""
	})
}

// onTerminal starts a command on a pseudo-terminal.
func (s *shell) onTerminal(command string) *job {
	j := &job{Cmd: s.command("exec " + command), s: s}
	terminal, err := pty.Start(j.Cmd)
	if err != nil {
		s.Fatal(err)
	}
	j.input = terminal
	go func() { _, _ = io.Copy(j, terminal) }()
	s.Cleanup(func() { _, _, _ = terminal.Close(), j.Process.Signal(os.Kill), j.Wait() })
	return j
}

func (j *job) press(keys string) {
	if _, err := io.WriteString(j.input, keys); err != nil {
		j.s.Fatal(err)
	}
}

const prompt = `sh -c 'printf "name%s " "?"; read name </dev/tty; echo "hello $name"'`

func TestTerminalBelongsToTheCommand(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.env = append(s.env, "PROMPT_COMMAND=", "SCRIPT=redlock run x "+prompt+"; redlock run x "+prompt+` | cat; read last; echo "bye $last"`)
	j := s.onTerminal(`sh -c "$SCRIPT"`)
	for _, name := range []string{"plain", "piped"} {
		j.await(`name\? `)
		j.press(name + "\n")
		j.await("hello " + name)
	}
	j.press("script\n") // the terminal was handed back
	j.await("bye script")
	j.exits(0)

	j = s.onTerminal(`redlock run x sh -c 'trap "echo got INT" INT; echo ready; read a; read b; exit 3'`)
	j.await("ready")
	j.press("\x03")
	j.await("got INT")
	j.press("\n\n")
	if j.exits(3); strings.Count(j.String(), "got INT") != 1 {
		t.Fatal(j)
	}

	const sleeper = `redlock run x sh -c "echo ready; exec sleep 30"`
	j = s.onTerminal(sleeper)
	j.await("ready")
	j.press("\x03")
	j.exits(exitInterrupted)
	for _, shell := range []string{"sh", "bash"} {
		j = s.onTerminal(shell + " -c '" + sleeper + "; echo carried on'")
		j.await("ready")
		j.press("\x03")
		if _ = j.Wait(); j.ProcessState.Success() {
			t.Fatalf("Ctrl-C did not stop the %s script around the run", shell)
		}
	}

	s.hold("--label first x")
	s.onTerminal("redlock run x true").await(`waiting for "x", held by first#`)
}

func TestJobControl(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.env = append(s.env, "PS1=ready> ", "ENV=")
	j := s.onTerminal("sh -i")
	for _, long := range []bool{false, true} {
		j.await("ready> ")
		j.press(fmt.Sprintf("redlock run --max-ttl %v x %s\n", map[bool]time.Duration{false: time.Minute, true: testTTL}[long], prompt))
		j.await(`name\? `)
		j.press("\x1a")
		j.await("Stopped")
		want := "status 0"
		if long { // a suspended run does not keep the lock, or its command
			s.expect("redlock run x true", 0, "")
			want = "status 75"
		}
		j.press("fg; echo status $?\n")
		if !long {
			j.await(`fg; echo.*\n.*redlock run`)
			j.press("again\n")
			j.await("hello again")
		}
		j.await(want)
	}
}
