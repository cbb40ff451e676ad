package redlock

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/pace"
	"github.com/redlock/redlock/internal/testbed"
)

// Addresses that move, paths that die, and servers that say no.

func eachKindOfClient(t *testing.T, n int, test func(b *bed, c *peer)) {
	for name, borrowed := range map[string]bool{"Dial": false, "New": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := realBed(t, n)
			c := b.clientOf(nil, borrowed, func(cfg *Config) { cfg.MaxTTL = 3 * time.Second })
			c.awaitAllVoting()
			test(b, c)
		})
	}
}

func (b *bed) replicate(replica *redis.Client, master testbed.Node) {
	host, port, _ := net.SplitHostPort(master.Addr())
	b.must(replica.Do(b.ctx, "REPLICAOF", host, port).Err())
}

func TestAddressMovesAfterASwapOfRoles(t *testing.T) {
	t.Parallel()
	eachKindOfClient(t, 1, func(b *bed, c *peer) {
		before := c.token("x")
		promoted, err := b.nodes[0].Split()
		b.must(err)
		defer promoted.Close()
		b.replicate(b.raw(0), promoted)
		_, err = c.TryLock(b.ctx, "x")
		b.is(err, ErrNoQuorum)
		b.says(err, "replica")
		call := c.begin("x")
		c.links[0].MoveTo(promoted)
		if after := call.granted().Token(); after <= before {
			b.Fatalf("token %d after %d", after, before)
		}
	})
}

func TestWrongServerHealsWithItsAddress(t *testing.T) {
	t.Parallel()
	everywhere(t, 3, func(b *bed) {
		c := b.warm()
		c.links[1].MoveTo(b.nodes[0])
		c.links[1].BlackHole()
		b.eventually("the duplicate", func() bool { return strings.Contains(fmt.Sprint(c.status("").Nodes[1].Err), "same server") })
		c.cut(2)
		_, err := c.TryLock(b.ctx, "x")
		b.is(err, ErrNoQuorum)
		c.links[1].MoveTo(b.nodes[1])
		c.token("x")
	})
}

func TestBlackHoledConnectionsCostOneCall(t *testing.T) {
	t.Parallel()
	eachKindOfClient(t, 1, func(b *bed, c *peer) {
		c.set(testbed.Faults{Delay: 10 * time.Millisecond})
		b.together(64, func(i int) {
			for range 10 {
				time.Sleep(time.Duration(i) * 100 * time.Microsecond)
				c.token(fmt.Sprint("burst", i))
			}
		})
		l := c.take("x")
		c.links[0].BlackHole()
		failures := 0
		for range 6 {
			if l.Extend(b.ctx) != nil {
				failures++
				time.Sleep(c.cfg.NodeTimeout * 5 / 4) // a caller's idle connections are dropped as they time out
			}
		}
		if b.must(l.Err()); failures > 1 {
			b.Fatalf("%d calls failed", failures)
		}
	})
}

func (b *bed) together(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

func TestSettingUpHasItsOwnTime(t *testing.T) {
	t.Parallel()
	everywhere(t, 1, func(b *bed) {
		link := testbed.NewLink(b.nodes[0])
		defer link.Close()
		link.Set(testbed.Faults{Delay: 180 * time.Millisecond})
		b.must(b.raw(0).ScriptFlush(b.ctx).Err())
		lookUp := func(ctx context.Context, network, addr string) (net.Conn, error) {
			if !pace.Sleep(ctx, 2*time.Second, nil, nil) {
				return nil, ctx.Err()
			}
			return link.Dial(ctx, network, addr)
		}
		for limit, works := range map[time.Duration]bool{0: true, time.Second: false} {
			c, err := open([]node.Address{{Options: &redis.Options{Addr: nodeAddr(0), Dialer: lookUp, DialTimeout: limit}}}, &Config{Logger: quiet})
			b.must(err)
			if _, err = c.TryLock(b.ctx, "x"); works {
				b.must(err)
			} else {
				b.says(err, "no connection within 1s")
			}
			b.must(c.Close())
		}
	})
}

// impostor serves each command with the reply that a function gives, and hangs up after one that ends with a dot.
func (b *bed) impostor(reply func(command string) string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	b.must(err)
	var served sync.WaitGroup
	b.Cleanup(func() { _ = listener.Close(); served.Wait() })
	served.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			served.Go(func() {
				defer func() { _ = conn.Close() }()
				buf := make([]byte, 1<<16)
				for n, err := conn.Read(buf); err == nil; n, err = conn.Read(buf) {
					text, last := strings.CutSuffix(reply(append(strings.Fields(string(buf[:n])), "", "", "")[2]), ".")
					if _, err := conn.Write([]byte(text)); last || err != nil {
						return
					}
				}
			})
		}
	})
	return listener.Addr().String()
}

func TestRejectionsGiveTheServersReason(t *testing.T) {
	t.Parallel()
	b := freshBed(t, 1, "--maxclients", "1")
	b.eventually("the one client", func() bool { return b.raw(0).Ping(b.ctx).Err() == nil })
	always := func(reply string) string { return b.impostor(func(string) string { return reply }) }
	old := b.impostor(func(command string) string {
		return map[string]string{"hello": "-ERR unknown command\r\n", "eval": "*2\r\n$6\r\n6.0.16\r\n:0\r\n"}[command]
	})
	for addr, says := range map[string]string{
		b.nodes[0].Addr(): "raise maxclients",
		always("-DENIED Redis is running in protected mode because protected mode is enabled\r\n."): "give it a password",
		always("."):                             "hung up at HELLO",
		old:                                     "6.0.16; upgrade it to 6.2",
		b.sentinel(b.nodes[0]):                  "if it is a Sentinel",
		"127.0.0.1:1?min_idle_conns=3000000000": "leave it out",
	} {
		_, err := b.direct([]string{addr}, Config{})
		b.says(err, says)
	}
}

func TestEmptyAnswerToSubscribeIsOnlyAFailure(t *testing.T) {
	t.Parallel()
	b := realBed(t, 2)
	var asked atomic.Int32
	odd := b.impostor(func(command string) string {
		if command == "subscribe" {
			asked.Add(1)
			return "*0\r\n"
		}
		return "-ERR no\r\n"
	})
	c, err := b.direct(append(b.nodes.Addrs(), odd), Config{})
	b.must(err)
	b.exercise(c)
	b.eventually("another try", func() bool { return c.listen() && asked.Load() > 1 })
}

func TestUserNameIsNoSignOfACluster(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1)
	_, err := b.direct(b.addUser("cluster-jobs", "~* &* +@all -hscan -zcard"), Config{})
	b.is(err, ErrConfig)
	b.says(err, "ACL SETUSER <user> +hscan +zcard")
}

// sentinel starts a Sentinel that watches the node as "locks", and returns its address.
func (b *bed) sentinel(master testbed.Node) string {
	own, err := testbed.ReservePort()
	b.must(err)
	b.Cleanup(own.Release)
	host, port, _ := net.SplitHostPort(master.Addr())
	conf := filepath.Join(b.TempDir(), "sentinel.conf")
	b.must(os.WriteFile(conf, fmt.Appendf(nil, "bind 127.0.0.1\nport %d\nsentinel monitor locks %s %s 1\n"+
		"sentinel down-after-milliseconds locks 1000\nsentinel failover-timeout locks 2000\n", own.Number, host, port), 0o600))
	binary, _ := testbed.Binary()
	sentinel := exec.Command(binary, conf, "--sentinel")
	testbed.DieWithParent(sentinel)
	b.must(sentinel.Start())
	b.Cleanup(func() { _, _ = sentinel.Process.Kill(), sentinel.Wait() })
	b.eventually("the sentinel", func() bool {
		conn, err := net.Dial("tcp", own.Addr())
		return err == nil && conn.Close() == nil
	})
	return own.Addr()
}
