//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/testbed"
)

func TestFlockSpellings(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for _, flags := range []string{"-x", "-e", "--exclusive", "-s -x", "--wait 1", "--nb", "--nonblocking", "-o", "--timeout=.5"} {
		s.expect("redlock run "+flags+" x printenv REDLOCK_TOKEN", 0, `^\d{16}\n$`)
	}
	s.expect(`redlock run x -c 'echo $REDLOCK_NAME | tr x y'; redlock run -c 'exit 3' x`, 3, "^y\n$")
	s.expect("redlock run -s x redlock run -s x echo in", 0, "^in\n$")
	s.expect("redlock run -s x redlock run x true", exitUsage, "would wait for itself")

	outer := s.start(`redlock run -s x sh -c 'echo held; read go; redlock run -s x echo inner'`)
	outer.await("held")
	writer := s.start("redlock run x true")
	s.awaitWaiter()
	outer.release()
	outer.await("inner")
	writer.exits(0)
}

func TestLimitedWaitsEnd(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for _, n := range s.nodes {
		rdb := redis.NewClient(&redis.Options{Addr: n.Addr()})
		if err := errors.Join(rdb.ConfigSet(t.Context(), "maxmemory", "1").Err(), rdb.Close()); err != nil {
			t.Fatal(err)
		}
	}
	s.expect("redlock run -n x true", exitNoQuorum, "OOM")
	s.expect("redlock run -w 0.5 x true", exitNoQuorum, "OOM")
	s.expect("redlock status", exitNoQuorum, "refuses writes")
	s.start("redlock run -v x true").await("waiting for the nodes: .*OOM")
	for _, n := range s.nodes {
		n.Kill()
	}
	patient := s.start("redlock run -v -w 30 y true")
	patient.await("waiting for the nodes")
	for _, n := range s.nodes {
		if err := n.Restart(); err != nil {
			t.Fatal(err)
		}
	}
	patient.exits(0)
}

func TestLockIsKeptForAProcessOfAnotherUser(t *testing.T) {
	t.Parallel()
	setpriv, err := exec.LookPath("setpriv")
	if err != nil || os.Geteuid() != 0 {
		t.Skip("it takes root and setpriv to run as two users")
	}
	s := newShell(t)
	// Root without CAP_KILL may not signal another user's process.
	job := s.start(setpriv + ` --bounding-set=-kill redlock run x sh -c 'exec 3<&0; ` + setpriv + ` --reuid=65534 sh -c "echo up; exec cat" <&3 & until [ "$(stat -c %u /proc/$!)" = 65534 ]; do sleep 0.01; done'`)
	job.await("process of another user")
	s.expect("redlock run -n x true", 1, "")
	job.release()
	s.expect("redlock run -n x true", 0, "")
}

func TestPipelineUnderAReceipt(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	receipt := strings.TrimSpace(s.expect("redlock acquire --for 10m --value 'build 7' deploy", 0, `^rl1_\S+\n$`))
	s.expect("redlock run -n deploy true", 1, "")
	if out := s.expect("redlock list; redlock status deploy", 0, "^deploy\treserved\t.*\tbuild 7\n(?s:.*)is reserved"); strings.Contains(out, receipt) {
		t.Fatal(out)
	}
	s.expect("redlock run --receipt "+receipt+" deploy false", 1, "^$")
	s.expect("redlock run --receipt "+receipt+" other true", exitUsage, `the receipt is for "deploy"`)
	s.expect("redlock acquire --for 1h --receipt "+receipt+" deploy", 0, "^"+receipt+"\n$")
	s.expect("redlock run -n deploy true", 1, "")
	s.env = append(s.env, "REDLOCK_RECEIPT="+receipt+"\n")
	s.expect("redlock run deploy sh -c 'redlock list; redlock status deploy'", 0, "^deploy\theld\t(?s:.*)is reserved, and held by")
	s.expect("redlock run deploy redlock release", exitUsage, "would wait for itself")
	s.expect("redlock run deploy redlock run other echo ran && redlock release", 0, "^ran\n$")
	s.expect("redlock release", exitLost, "expired or was ended")
	s.expect("redlock run deploy echo ran", exitLost, "^redlock: .*expired or was ended.*\n$")
	s.expect("REDLOCK_RECEIPT= redlock run -n deploy true", exitUsage, "set but empty")
	s.expect("REDLOCK_RECEIPT= redlock release", exitUsage, "is empty.*REDLOCK_RECEIPT")
	s.expect("unset REDLOCK_RECEIPT; redlock acquire -n --label ci --for 2d deploy && redlock list && redlock break deploy ci && redlock run -n deploy true",
		0, `(?s)\t(48h0m0s|47h59m\d+s)\t.*reservation of "deploy" is ended`)
}

func TestReplicasElectALeaderThroughARollingDeploy(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	follower := s.start("redlock watch --json leader")
	follower.await(`"holders":\[\]`)
	replicas := map[string]*job{}
	deploy := func(name string) { replicas[name] = s.start("redlock run --value " + name + " leader sleep 60") }
	for _, name := range []string{"old1", "old2", "old3"} {
		deploy(name)
		s.until(fmt.Sprintf("redlock status leader | grep -x 'Waiting: %d'", len(replicas)-1))
	}
	last := ""
	for i := range 4 {
		token, leader, _ := strings.Cut(follower.await(`"token":(\d{16},"value":"\w+)"`), `,"value":"`)
		if want := []string{"old1", "old2", "old3", "new0"}[i]; leader != want || token <= last {
			t.Fatalf("%s with %s after %s, want %s", leader, token, last, want)
		}
		deploy(fmt.Sprint("new", i))
		s.until("redlock status leader | grep -x 'Waiting: 3'")
		replicas[leader].signal([]syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[i%2])
		last = token
	}
}

func TestStatusOfPatternsAndSlots(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.hold("--slots 1 encode")
	s.expect("redlock status encode", 0, `(?s)has slots that are taken.*encode:1 +held`)
	s.expect("redlock status 'enc*'", 0, `(?s)looks like a pattern.*encode:1`)
	s.expect("redlock status 'z*'", 0, `Nothing is held`)
	s.expect("redlock list --json enc", 0, `^{"name":"encode:1".*}\n$`)
}

func TestChangingNodes(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	// The holder's list lacks the added node, so it has no majority from the kill to the removal.
	s.env = append(s.env, "REDLOCK_MAX_TTL=1m")
	holder, added, removed := s.hold("x"), testbed.ForTest(t, 1)[0].Addr(), s.nodes[0].Addr()
	s.expect("redlock nodes init", exitFailure, "is held by")
	s.expect("redlock nodes add "+added, exitRefused, "not in this client's list")
	shorter := "REDLOCK_NODES=" + strings.Join(s.nodes.Addrs(), ",") + " "
	s.env = append(s.env, strings.TrimSpace(shorter)+","+added)
	s.expect("redlock status", 1, "no member of the set.*redlock nodes add "+added)
	s.expect("redlock nodes add "+added, 0, "4 members, with 4 voting")
	s.expect("redlock status", 0, "use an odd number")
	s.expect(shorter+"redlock status", 1, added+" is a member that this list lacks")
	s.nodes[0].Kill()
	s.expect("redlock nodes remove "+removed, 0, "3 members, with 3 voting")
	s.expect("redlock run -n x true", 1, "")
	holder.release()
}

func TestCommandOnACluster(t *testing.T) {
	t.Parallel()
	s := bareShell(t)
	testbed.ForTest(t, 0)
	nodes, err := testbed.Cluster(false)
	if err != nil {
		t.Fatal(err)
	}
	defer nodes.Close()
	s.env = append(s.env, "REDLOCK_NODES="+nodes[1].Addr())
	s.expect("redlock nodes init && redlock run x redlock status x", 0, `(?s)cluster{um} .*voting.*is held by`)
}
