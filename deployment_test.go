package redlock

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/testbed"
)

// exercise uses every kind of operation through the client.
func (b *bed) exercise(c *Client) {
	b.Helper()
	reader, err := c.Lock(b.ctx, "x", Shared())
	b.must(err)
	writer := b.begin(func() (*Lock, error) { return c.LockAll(b.ctx, []string{"x", "y"}, MinHold(time.Millisecond)) })
	b.eventually("a waiter", func() bool {
		status, err := c.Inspect(b.ctx, "x")
		b.must(err)
		return status.Waiters == 1
	})
	b.must(errors.Join(reader.Extend(b.ctx), reader.Unlock()))
	l := writer.granted()
	b.must(c.Break(b.ctx, "x", c.cfg.Label))
	b.awaitLoss(l)
	b.is(l.Unlock(), ErrLost)
}

// addUser creates an ACL user on every node, and returns addresses that use it.
func (b *bed) addUser(name, rules string) (addrs []string) {
	b.Helper()
	args := []any{"ACL", "SETUSER", name, "on", ">secret"}
	for rule := range strings.FieldsSeq(rules) {
		args = append(args, rule)
	}
	for i, n := range b.nodes {
		b.must(b.raw(i).Do(b.ctx, args...).Err())
		addrs = append(addrs, fmt.Sprintf("redis://%s:secret@%s", name, n.Addr()))
	}
	return addrs
}

func TestDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	b := freshBed(t, 3)
	manual, err := os.ReadFile("docs/operations.md")
	b.must(err)
	rules := regexp.MustCompile(`(?m)^ACL SETUSER locks on >PASSWORD (.*)$`).FindSubmatch(manual)
	if rules == nil {
		b.Fatal("the manual has no ACL line")
	}
	addrs := b.addUser("locks", string(rules[1]))
	for i := range addrs {
		addrs[i] += "/3"
	}
	c, err := b.direct(addrs, Config{Prefix: "locks:"})
	b.must(err)
	b.exercise(c)
	b.eventually("the subscription", c.listen)
	if denied, err := b.raw(0).Do(b.ctx, "ACL", "LOG").Slice(); err != nil || len(denied) > 0 {
		b.Fatal(denied, err)
	}
	if keyspace := b.raw(0).Info(b.ctx, "keyspace").Val(); strings.Contains(keyspace, "db0") || !strings.Contains(keyspace, "db3") {
		b.Fatal(keyspace)
	}
	_, err = b.direct(addrs, Config{})
	b.is(err, ErrConfig)
	b.says(err, "check Prefix")
}

func TestUserWithoutChannelsPolls(t *testing.T) {
	t.Parallel()
	b := realBed(t, 3)
	c, err := b.direct(b.addUser("deaf", "~* resetchannels +@all"), Config{})
	b.must(err)
	if b.exercise(c); c.listen() {
		b.Fatal("it subscribed after all")
	}
}

func TestUserWithoutInfoNeedsTrustNodes(t *testing.T) {
	t.Parallel()
	b := realBed(t, 3)
	addrs := b.addUser("blind", "~* &* +@all -info")
	_, err := b.direct(addrs, Config{})
	b.is(err, ErrConfig)
	b.says(err, "ACL SETUSER", "+info", "TrustNodes")

	c, err := b.direct(addrs, Config{TrustNodes: true})
	b.must(err)
	sighted := b.client()
	for range 3 { // neither kind of client puts the nodes out for the other
		b.must(c.Do(b.ctx, "x", func(context.Context, int64) error { return nil }, MaxWait(0)))
		b.must(sighted.Do(b.ctx, "x", func(context.Context, int64) error { return nil }, MaxWait(0)))
	}
	b.exercise(c)
	b.must(b.nodes[0].Flush())
	if status, _ := c.Inspect(b.ctx, ""); status.Nodes[0].Voting || !strings.Contains(fmt.Sprint(status.Nodes[1].Warnings), "allow INFO") {
		b.Fatalf("%+v", status.Nodes)
	}
}

func TestPrefixesAreSeparate(t *testing.T) {
	t.Parallel()
	simulated(t, 3, func(b *bed) {
		b.client(func(cfg *Config) { cfg.Prefix = "a:" }).take("x")
		b.client(func(cfg *Config) { cfg.Prefix = "b:" }).take("x", MaxWait(0))
		if keys := fmt.Sprint(b.raw(0).Keys(b.ctx, "*").Val()); keys != "[__redlock:meta a:__redlock:meta a:x b:__redlock:meta b:x]" {
			b.Fatal(keys)
		}
	})
}

func TestTLSAndUnixSockets(t *testing.T) {
	t.Parallel()
	needServer(t)
	b := newBed(t, nil, true)
	dir, err := os.MkdirTemp("", "tls") // short enough for a socket
	b.must(err)
	defer func() { b.must(os.RemoveAll(dir)) }()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	b.must(err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	b.must(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	b.must(err)
	certPEM, file, socket := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), filepath.Join(dir, "pem"), filepath.Join(dir, "s")
	b.must(os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), certPEM...), 0o600))
	port, err := testbed.ReservePort()
	b.must(err)
	defer port.Release()
	nodes, err := testbed.Real(1, "--unixsocket", socket,
		"--tls-port", strconv.Itoa(port.Number), "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")
	if err != nil && os.Getenv("REDLOCK_TEST_SERVER") != "" {
		t.Skip("this server may be built without TLS: ", err)
	}
	b.must(err)
	defer nodes.Close()

	for _, addr := range []string{"rediss://" + port.Addr() + "?skip_verify=true", "unix://" + socket, socket} {
		c, err := b.direct([]string{addr}, Config{})
		b.must(err)
		b.exercise(c)
	}
	_, err = b.direct([]string{"rediss://" + port.Addr()}, Config{})
	b.says(err, "certificate")

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	b.exercise(b.borrowing(redis.NewClient(&redis.Options{Addr: port.Addr(), TLSConfig: &tls.Config{RootCAs: roots}})))
}

// borrowing returns a client made by New.
func (b *bed) borrowing(nodes ...*redis.Client) *Client {
	c, err := New(nodes, &Config{MaxTTL: testTTL, Logger: quiet})
	b.must(err)
	b.Cleanup(func() {
		_ = c.Close()
		for _, rdb := range nodes {
			_ = rdb.Close()
		}
	})
	return c
}

func TestCallersClientCannotHoldUpACall(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1)
	c := b.borrowing(redis.NewClient(&redis.Options{Addr: b.nodes[0].Addr(), ReadTimeout: -1}))
	b.exercise(c)
	b.nodes[0].Freeze()
	_, err := c.TryLock(b.ctx, "z")
	b.is(err, ErrNoQuorum)
	b.must(c.Close())
}

func TestFullNodeStillRenewsAndReleases(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1)
	c := b.warm(longTTL)
	held, read := c.take("held"), c.take("read", Shared())
	c.take("hung")
	rdb := b.raw(0)
	b.must(rdb.ConfigSet(b.ctx, "maxmemory", "1").Err())
	_, err := c.TryLock(b.ctx, "new")
	b.is(err, ErrNoQuorum)
	b.says(err, "OOM")
	b.must(errors.Join(held.Extend(b.ctx), read.Extend(b.ctx), held.Unlock(), read.Unlock()))
	b.must(c.Break(b.ctx, "hung", c.cfg.Label))
	if n := rdb.Exists(b.ctx, "held", "read").Val(); n != 0 {
		b.Fatalf("%d keys are left", n)
	}
	b.must(rdb.ConfigSet(b.ctx, "maxmemory", "0").Err())
	c.token("new")
}

func TestLoadingNodeIsWaitedFor(t *testing.T) {
	t.Parallel()
	b := realBed(t, 1, "--key-load-delay", "1000", "--rdbcompression", "no") // it answers after every 2 MB
	c := b.warm()
	before := c.token("x")
	b.must(b.raw(0).Eval(b.ctx, `for i = 1, 1500 do redis.call('SET', i, string.rep('x', 20000)) end return 1`, nil).Err())
	b.must(errors.Join(b.nodes[0].Save(), b.nodes[0].Restore()))
	_, err := c.TryLock(b.ctx, "x")
	b.is(err, ErrNoQuorum)
	b.says(err, "LOADING")
	if after := c.token("x"); after <= before {
		b.Fatalf("token %d after %d", after, before)
	}
}

func TestReplicasAndMixedListsAreRefused(t *testing.T) {
	t.Parallel()
	master := realBed(t, 1)
	host, port, _ := net.SplitHostPort(master.nodes[0].Addr())
	replica, cluster := freshBed(t, 1, "--replicaof", host, port), freshBed(t, 1, "--cluster-enabled", "yes")
	master.eventually("the replica", func() bool {
		return strings.Contains(replica.raw(0).Info(master.ctx, "replication").Val(), "master_link_status:up")
	})
	_, err := master.direct(replica.nodes.Addrs(), Config{})
	master.is(err, ErrConfig)
	master.says(err, "replica", "list independent")
	_, err = master.direct([]string{freshBed(t, 1).nodes[0].Addr(), cluster.nodes[0].Addr()}, Config{})
	master.is(err, ErrConfig)
	master.says(err, "cluster mode")
}

func TestSentinelClientAcrossAFailover(t *testing.T) {
	t.Parallel()
	b := freshBed(t, 1)
	host, port, _ := net.SplitHostPort(b.nodes[0].Addr())
	freshBed(t, 1, "--replicaof", host, port)
	b.eventually("the replica", func() bool { return strings.Contains(b.raw(0).Info(b.ctx, "replication").Val(), "state=online") })

	sentinel := b.sentinel(b.nodes[0])
	watcher := redis.NewSentinelClient(&redis.Options{Addr: sentinel})
	defer func() { b.must(watcher.Close()) }()
	b.eventually("the sentinel", func() bool {
		replicas := watcher.Replicas(b.ctx, "locks").Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})

	c := b.borrowing(redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "locks", SentinelAddrs: []string{sentinel}}))
	byURL, err := b.direct([]string{"redis://" + sentinel + "?master_name=locks"}, Config{})
	b.must(err)
	b.exercise(byURL)
	l, err := c.Lock(b.ctx, "x")
	b.must(err)
	b.nodes[0].Kill()
	_, err = byURL.Lock(b.ctx, "other")
	b.must(err)
	next, err := c.Lock(b.ctx, "x")
	if b.must(err); next.Token() <= l.Token() || l.Until().After(time.Now()) {
		b.Fatalf("token %d after %d, which is valid for %v", next.Token(), l.Token(), time.Until(l.Until()))
	}
	if status, _ := c.Inspect(b.ctx, ""); status.Nodes[0].Addr != "sentinel-1" {
		b.Fatalf("%+v", status.Nodes)
	}
}
