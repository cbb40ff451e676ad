package testbed

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// ErrNoServer says how to get a real server.
var ErrNoServer = errors.New("redis-server is not on PATH; install it (apt-get install redis-server, or brew install redis) or name a binary in REDLOCK_TEST_SERVER")

// Binary returns the server to run: $REDLOCK_TEST_SERVER, or redis-server.
func Binary() (string, error) {
	named := os.Getenv("REDLOCK_TEST_SERVER")
	path, err := exec.LookPath(cmp.Or(named, "redis-server"))
	if err != nil && named == "" {
		return "", ErrNoServer
	}
	return path, err
}

// A child is a real server.
type child struct {
	binary string
	args   []string
	dir    string
	clock  *clockShim // nil unless the clock can be shifted

	mu   sync.Mutex // guards the rest; held while a process starts or stops
	port *Port
	run  *process // nil while killed
	old  []*Port  // of masters that were replaced
}

// Real starts n servers with the given extra arguments.
func Real(n int, args ...string) (Nodes, error) { return startServers(n, false, args) }

// RealWithClocks is like Real, but the nodes support ShiftClock. It needs Linux
// and a C compiler.
func RealWithClocks(n int) (Nodes, error) { return startServers(n, true, nil) }

func startServers(n int, clocks bool, args []string) (nodes Nodes, err error) {
	binary, err := Binary()
	for i := 0; i < n && err == nil; i++ {
		s := &child{binary: binary, args: args}
		nodes = append(nodes, s)
		err = s.init(clocks)
	}
	if err != nil {
		nodes.Close()
		return nil, err
	}
	return nodes, nil
}

func (s *child) init(clocks bool) (err error) {
	if s.dir, err = os.MkdirTemp("", "redlock-node-"); err != nil {
		return err
	}
	if s.port, err = ReservePort(); err != nil {
		return err
	}
	if clocks {
		if s.clock, err = newClockShim(s.dir); err != nil {
			return err
		}
	}
	return s.Restart()
}

// A Port is a loopback TCP port that no other test will take, even while its
// server is down: it lies below the ephemeral ones, and its UDP twin is held.
type Port struct {
	Number int
	twin   io.Closer
}

// ReservePort returns a free port.
func ReservePort() (*Port, error) {
	for range 100 {
		// A cluster's bus, 10,000 higher, then meets neither these nor the ports of outgoing connections.
		p := &Port{Number: 12000 + rand.N(10000)}
		twin, err := net.ListenPacket("udp", p.Addr())
		if err != nil {
			continue
		}
		p.twin = twin
		if l, err := net.Listen("tcp", p.Addr()); err == nil {
			return p, l.Close()
		}
		p.Release()
	}
	return nil, errors.New("no free port on loopback")
}

// Addr returns the port's address.
func (p *Port) Addr() string { return "127.0.0.1:" + strconv.Itoa(p.Number) }

// Release lets others take the port.
func (p *Port) Release() { _ = p.twin.Close() }

type process struct {
	*os.Process
	exited chan struct{}
}

func (p *process) kill() {
	if p != nil {
		_ = p.Kill()
		<-p.exited
	}
}

// launch starts a server from the given snapshot file, and waits until it listens.
func (s *child) launch(port *Port, file string, extra ...string) (*process, error) {
	log := filepath.Join(s.dir, "log")
	args := []string{
		"--port", strconv.Itoa(port.Number), "--bind", "127.0.0.1", "--dir", s.dir, "--logfile", log,
		"--dbfilename", file, "--save", "", "--appendonly", "no", "--repl-diskless-sync-delay", "0",
	}
	cmd := exec.Command(s.binary, append(append(args, s.args...), extra...)...)
	cmd.Env = append(os.Environ(), s.clock.environ()...)
	DieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd.Process, make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	err := poll(p, func() error {
		_, err := command(port, "PING")
		if _, answered := errors.AsType[serverError](err); answered {
			return nil
		}
		return err
	})
	if err != nil {
		p.kill()
		text, _ := os.ReadFile(log)
		return nil, fmt.Errorf("starting %s: %w\n%s", s.binary, err, text)
	}
	return p, nil
}

func poll(p *process, try func() error) (err error) {
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); {
		if err = try(); err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return errors.New("the server exited")
		case <-time.After(2 * time.Millisecond):
		}
	}
	return err
}

type serverError string

func (e serverError) Error() string { return string(e) }

// command runs one inline command whose reply is a line or a string.
func command(port *Port, line string) (string, error) {
	conn, err := net.Dial("tcp", port.Addr())
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	if _, err := io.WriteString(conn, line+"\r\n"); err != nil {
		return "", err
	}
	r := bufio.NewReader(conn)
	if first, err := r.Peek(1); err == nil && first[0] == '$' {
		return readString(r)
	}
	reply, err := r.ReadString('\n')
	if strings.HasPrefix(reply, "-") {
		return "", serverError(strings.TrimSpace(reply))
	}
	return reply, err
}

// commands thaws the server and runs commands on it, unless it is dead.
func (s *child) commands(lines ...string) error {
	s.Thaw()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range lines {
		if s.run == nil {
			break
		}
		if _, err := command(s.port, line); err != nil {
			return fmt.Errorf("%s: %w", line, err)
		}
	}
	return nil
}

func (s *child) Addr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.port.Addr()
}

func (s *child) dial() (net.Conn, error) { return net.Dial("tcp", s.Addr()) }
func (*child) thawed() <-chan struct{}   { return alwaysOpen }

var alwaysOpen = closedChannel()

func (s *child) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run.kill()
	s.run = nil
}

const snapshotFile = "dump.rdb"

func (s *child) Restart() error {
	if err := os.RemoveAll(filepath.Join(s.dir, snapshotFile)); err != nil {
		return err
	}
	return s.relaunch()
}

func (s *child) Restore() error {
	path := filepath.Join(s.dir, snapshotFile)
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	if err := os.Link(path+".saved", path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return s.relaunch()
}

func (s *child) relaunch() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run.kill()
	s.run, err = s.launch(s.port, snapshotFile)
	return err
}

func (s *child) Save() error {
	err := s.commands("SAVE")
	for end := time.Now().Add(10 * time.Second); err != nil && strings.Contains(err.Error(), "in progress") && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
		err = s.commands("SAVE")
	}
	if err != nil {
		return ignoreLoading(err)
	}
	path := filepath.Join(s.dir, snapshotFile)
	if err := os.Rename(path, path+".saved"); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Flush first ends RefuseWrites, as a restart does. The server would refuse FLUSHALL too.
func (s *child) Flush() error {
	return errors.Join(s.RefuseWrites(false), ignoreLoading(s.commands("FLUSHALL")))
}

func ignoreLoading(err error) error {
	if err != nil && strings.Contains(err.Error(), "LOADING") {
		return nil
	}
	return err
}

func (s *child) Evict() error {
	return ignoreLoading(s.commands("CONFIG SET maxmemory-policy volatile-lru", "CONFIG SET maxmemory 1", "PING",
		"CONFIG SET maxmemory 0", "CONFIG SET maxmemory-policy noeviction"))
}

func (s *child) Promote() error {
	s.Thaw()
	s.mu.Lock()
	master, alive := s.port, s.run != nil
	s.mu.Unlock()
	if !alive {
		return nil
	}
	port, err := ReservePort()
	if err != nil {
		return err
	}
	replica, err := s.launch(port, snapshotFile, "--replicaof", "127.0.0.1", strconv.Itoa(master.Number))
	if err == nil {
		err = awaitInfo(replica, port, "INFO replication", "master_link_status:up")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run.kill()
	s.run, s.port, s.old = replica, port, append(s.old, master)
	if err == nil {
		_, err = command(port, "REPLICAOF NO ONE")
	}
	return err
}

func awaitInfo(p *process, port *Port, line, want string) error {
	return poll(p, func() error {
		if info, err := command(port, line); err != nil || !strings.Contains(info, want) {
			return fmt.Errorf("%s never showed %s", line, want)
		}
		return nil
	})
}

func (s *child) Split() (Node, error) {
	s.Thaw()
	s.mu.Lock()
	master, alive := s.port, s.run != nil
	s.mu.Unlock()
	if !alive {
		return nil, nil
	}
	replica := &child{binary: s.binary, args: s.args}
	err := replica.init(false)
	if err == nil {
		err = replica.commands(fmt.Sprint("REPLICAOF 127.0.0.1 ", master.Number))
	}
	if err == nil {
		err = errors.Join(awaitInfo(replica.run, replica.port, "INFO replication", "master_link_status:up"), replica.commands("REPLICAOF NO ONE"))
	}
	return replica, err
}

func (s *child) RefuseWrites(refuse bool) error {
	if refuse {
		return ignoreLoading(s.commands("CONFIG SET min-replicas-to-write 1"))
	}
	return ignoreLoading(s.commands("CONFIG SET min-replicas-to-write 0"))
}

func (s *child) Freeze() { s.signal(sigStop) }

func (s *child) Thaw() { s.signal(sigCont) }

func (s *child) signal(sig os.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.run != nil {
		_ = s.run.Signal(sig)
	}
}

// ShiftClock works on the nodes of RealWithClocks.
func (s *child) ShiftClock(d time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clock.shift(d)
}

func (s *child) Close() {
	s.Kill()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, port := range append(s.old, s.port) {
		if port != nil {
			port.Release()
		}
	}
	_ = os.RemoveAll(s.dir)
}
