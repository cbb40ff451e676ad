package testbed

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Link is the network between a client and a node.
type Link struct {
	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu       sync.Mutex // guards the rest, and starting goroutines against Close
	node     Node
	era      int // connections of an earlier one lose everything
	listener net.Listener
	faults   Faults
}

// Faults is what a link does to its traffic. The zero value does nothing.
type Faults struct {
	Delay time.Duration // added to each round trip, half each way

	// A cut loses data silently. A connection that has lost any never recovers.
	CutRequests, CutReplies bool

	// Script, if set, decides the fate of each script call from its arguments.
	Script func(args []string) Fate
}

// A Fate is what happens to one script call.
type Fate struct {
	Delay     time.Duration // it arrives this late, even if the client has hung up
	Repeat    time.Duration // if positive, it runs again this much later
	LoseReply bool          // it runs, and then the connection breaks
}

// NewLink returns a healthy link to the node.
func NewLink(node Node) *Link {
	l := &Link{node: node}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Set replaces the link's faults.
func (l *Link) Set(faults Faults) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = faults
}

// Cut loses everything in both directions, until Heal.
func (l *Link) Cut() { l.Set(Faults{CutRequests: true, CutReplies: true}) }

// Heal ends the link's faults.
func (l *Link) Heal() { l.Set(Faults{}) }

// MoveTo leads new connections to another server, as when a name is pointed elsewhere.
func (l *Link) MoveTo(node Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.node = node
}

// BlackHole has the open connections lose everything from now on. New ones work.
func (l *Link) BlackHole() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.era++
}

func (r *relay) current() Faults {
	l := r.Link
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.born < l.era {
		return Faults{CutRequests: true, CutReplies: true}
	}
	return l.faults
}

// Addr returns a loopback address that leads through the link.
func (l *Link) Addr() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener == nil {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			panic(err)
		}
		l.listener = listener
		context.AfterFunc(l.ctx, func() { _ = listener.Close() })
		l.goroutines.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = l.relay(conn)
			}
		})
	}
	return l.listener.Addr().String()
}

// Dial connects through the link without a socket. It fits go-redis's Dialer.
func (l *Link) Dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	return near, l.relay(far)
}

// Close breaks the link's connections and waits for its goroutines.
func (l *Link) Close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.goroutines.Wait()
}

// A packet is data on its way.
type packet struct {
	data []byte
	due  time.Time
	fate Fate
}

// A relay is one connection through a link.
type relay struct {
	*Link
	node           Node
	born           int // its era
	client, server net.Conn
	loseReply      atomic.Bool
}

func (l *Link) relay(client net.Conn) error {
	l.mu.Lock()
	node, era := l.node, l.era
	l.mu.Unlock()
	server, err := node.dial()
	if err != nil {
		_ = client.Close()
		return err
	}
	r := &relay{Link: l, node: node, born: era, client: client, server: server}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.ctx.Err(); err != nil {
		r.hangUp()
		return err
	}
	// The queues are deep enough that a reader never waits for a writer, which
	// would wedge an embedded server.
	requests, replies := make(chan packet, 256), make(chan packet, 256)
	stop := context.AfterFunc(l.ctx, r.hangUp)
	l.goroutines.Go(func() { r.readRequests(requests) })
	l.goroutines.Go(func() { r.writeRequests(requests) })
	l.goroutines.Go(func() { r.readReplies(replies) })
	l.goroutines.Go(func() {
		r.writeReplies(replies)
		r.hangUp()
		stop()
	})
	return nil
}

func (r *relay) hangUp() {
	_ = r.client.Close()
	_ = r.server.Close()
}

func (r *relay) readRequests(out chan<- packet) {
	defer close(out)
	var raw bytes.Buffer
	in := bufio.NewReader(io.TeeReader(r.client, &raw))
	for lost := false; ; {
		args, err := readCommand(in)
		if err != nil {
			return
		}
		faults := r.current()
		p := packet{data: bytes.Clone(raw.Next(raw.Len() - in.Buffered()))}
		if lost = lost || faults.CutRequests; lost {
			continue
		}
		if faults.Script != nil && strings.HasPrefix(strings.ToLower(args[0]), "eval") {
			p.fate = faults.Script(args)
		}
		p.due = time.Now().Add(faults.Delay/2 + p.fate.Delay)
		out <- p
	}
}

func (r *relay) writeRequests(in <-chan packet) {
	defer func() { _ = r.server.Close() }()
	for p := range in {
		if p.fate.Repeat > 0 {
			r.goroutines.Go(func() { r.repeat(p) })
		}
		if r.awaitNode(p.due) {
			r.loseReply.Store(p.fate.LoseReply)
			_, _ = r.server.Write(p.data) // the reader of the replies sees any failure
		}
	}
}

// repeat runs a command again on a connection of its own.
func (r *relay) repeat(p packet) {
	if !r.awaitNode(p.due.Add(p.fate.Repeat)) {
		return
	}
	if conn, err := r.node.dial(); err == nil {
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = conn.Write(p.data)
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.Close()
	}
}

func (r *relay) readReplies(out chan<- packet) {
	defer close(out)
	buf := make([]byte, 4096)
	for lost := false; ; {
		n, err := r.server.Read(buf)
		if err != nil || r.loseReply.Load() {
			return
		}
		faults := r.current()
		if lost = lost || faults.CutReplies; !lost {
			out <- packet{data: bytes.Clone(buf[:n]), due: time.Now().Add(faults.Delay / 2)}
		}
	}
}

func (r *relay) writeReplies(in <-chan packet) {
	for p := range in {
		if r.await(p.due) {
			_, _ = r.client.Write(p.data) // the reader of the requests sees any failure
		}
	}
}

// await waits until the given time. It returns false if the link closes first.
func (l *Link) await(due time.Time) bool {
	if d := time.Until(due); d > 0 {
		select {
		case <-time.After(d):
		case <-l.ctx.Done():
			return false
		}
	}
	return true
}

// awaitNode also waits for a frozen node.
func (r *relay) awaitNode(due time.Time) bool {
	if !r.await(due) {
		return false
	}
	select {
	case <-r.node.thawed():
		return true
	case <-r.ctx.Done():
		return false
	}
}

func readCommand(r *bufio.Reader) ([]string, error) {
	n, err := readLength(r, '*')
	if err != nil || n == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	args := make([]string, n)
	for i := range args {
		if args[i], err = readString(r); err != nil {
			return nil, err
		}
	}
	return args, nil
}

func readString(r *bufio.Reader) (string, error) {
	n, err := readLength(r, '$')
	if err != nil {
		return "", err
	}
	buf := make([]byte, n+len("\r\n"))
	_, err = io.ReadFull(r, buf)
	return string(buf[:n]), err
}

func readLength(r *bufio.Reader, kind byte) (int, error) {
	line, err := r.ReadSlice('\n')
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseUint(string(bytes.TrimSpace(line[1:])), 10, 24)
	if err != nil || line[0] != kind {
		return 0, fmt.Errorf("want %c and a length, got %q", kind, line)
	}
	return int(n), nil
}
