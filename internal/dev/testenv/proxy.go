package testenv

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

type linkState int

const (
	passing linkState = iota
	hanging
	refusing
)

// Link is a TCP proxy that a test can break. Kafka clients bypass it after their first request,
// unless they dial through it, since brokers advertise their own addresses.
type Link struct {
	listener net.Listener
	workers  sync.WaitGroup
	accepted atomic.Int64

	mu      sync.Mutex
	changed *sync.Cond // signals a change of state or conns
	target  string
	state   linkState
	conns   map[net.Conn]bool
}

// Proxy forwards a new loopback port to addr (host:port) until the test ends.
func Proxy(t testing.TB, addr string) *Link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l := &Link{listener: listener, target: addr, conns: map[net.Conn]bool{}}
	l.changed = sync.NewCond(&l.mu)
	l.workers.Go(l.accept)
	t.Cleanup(func() {
		listener.Close()
		l.Refuse()
		l.workers.Wait()
	})
	return l
}

// Addr is the host and port to connect to in place of the target.
func (l *Link) Addr() string { return l.listener.Addr().String() }

// Accepted counts the connections that clients have made.
func (l *Link) Accepted() int64 { return l.accepted.Load() }

// Move sends new connections to another address and leaves the open ones, as a change in DNS does.
func (l *Link) Move(addr string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = addr
}

// Cut closes the open connections. It does not affect new ones.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.conns {
		conn.Close()
	}
	clear(l.conns)
	l.changed.Broadcast()
}

// Hang holds back everything on open and new connections, as a dead network does, until Restore.
func (l *Link) Hang() { l.set(hanging) }

// Refuse closes the open connections and resets new ones, until Restore. The port stays bound, so
// that nothing else can take it meanwhile.
func (l *Link) Refuse() {
	l.set(refusing)
	l.Cut()
}

// Restore lets traffic through again, including what Hang held back.
func (l *Link) Restore() { l.set(passing) }

func (l *Link) set(state linkState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = state
	l.changed.Broadcast()
}

func (l *Link) accept() {
	for {
		client, err := l.listener.Accept()
		if err != nil {
			return
		}
		l.accepted.Add(1)
		l.workers.Go(func() { l.serve(client) })
	}
}

func (l *Link) serve(client net.Conn) {
	defer l.drop(client)
	if !l.admit(client) {
		if tcp, ok := client.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // a reset rather than an orderly close
		}
		return
	}
	l.mu.Lock()
	target := l.target
	l.mu.Unlock()
	server, err := net.DialTimeout("tcp", target, patience)
	if err != nil {
		return
	}
	defer l.drop(server)
	if l.admit(server) {
		l.workers.Go(func() { l.forward(server, client) })
		l.forward(client, server)
	}
}

func (l *Link) forward(to, from net.Conn) {
	defer l.drop(to)
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		// Waiting before looking at the error hides a close, too, while the link hangs.
		if !l.awaitPassing(from) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// awaitPassing blocks while the link hangs, and reports whether conn may still carry traffic.
func (l *Link) awaitPassing(conn net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.state == hanging && l.conns[conn] {
		l.changed.Wait()
	}
	return l.state == passing && l.conns[conn]
}

func (l *Link) admit(conn net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == refusing {
		return false
	}
	l.conns[conn] = true
	return true
}

func (l *Link) drop(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	conn.Close()
	delete(l.conns, conn)
	l.changed.Broadcast()
}
