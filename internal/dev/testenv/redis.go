package testenv

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
)

// RedisServer is a private server on loopback.
type RedisServer struct {
	process *process
	addr    string
	tls     bool
}

// Redis starts a server for this test and its subtests, with options such as "--requirepass", "x".
// It keeps nothing across a Crash unless they ask, as "--appendonly", "yes" does. Given
// "--tls-cert-file", it speaks only TLS. It ends with the test, or on Linux with this process.
//
// AUDITRELAY_TEST_REDIS_SERVER names another program to run, such as valkey-server.
func Redis(t testing.TB, options ...string) *RedisServer {
	t.Helper()
	NeedsServer(t)
	program := os.Getenv("AUDITRELAY_TEST_REDIS_SERVER")
	if program == "" {
		program = Tool(t, "redis")
	}
	s := &RedisServer{process: newProcess(t, program), tls: slices.Contains(options, "--tls-cert-file")}
	// Another test can take a port between its choice and the start, so that failure gets new ports.
	for attempt := 1; ; attempt++ {
		err := s.start(t.Context(), options)
		if err == nil {
			return s
		}
		if attempt == 5 || !strings.Contains(err.Error(), "Address already in use") {
			t.Fatal(err)
		}
	}
}

func (s *RedisServer) start(ctx context.Context, options []string) error {
	addr, addrErr := steadyAddress()
	// A cluster's bus would otherwise take the port 10000 higher, among those of scripts/stack.
	bus, busErr := steadyAddress()
	if err := errors.Join(addrErr, busErr, s.Crash()); err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(addr)
	_, busPort, _ := net.SplitHostPort(bus)
	listen := []string{"--port", port}
	if s.tls {
		listen = []string{"--port", "0", "--tls-port", port}
	}
	s.addr = addr
	s.process.args = slices.Concat(listen, []string{
		"--bind", "127.0.0.1", "--cluster-port", busPort, "--cluster-announce-ip", "127.0.0.1", "--dir", s.process.dir, "--save", "",
	}, options)
	return s.Restart(ctx)
}

// Addr is the host and port.
func (s *RedisServer) Addr() string { return s.addr }

// URL has no login and no database. Its scheme is rediss if the server speaks TLS.
func (s *RedisServer) URL() string {
	if s.tls {
		return "rediss://" + s.addr
	}
	return "redis://" + s.addr
}

// Crash kills the server, if it is running.
func (s *RedisServer) Crash() error { return s.process.kill() }

// Restart starts the server after a Crash, and returns when it has loaded its data.
func (s *RedisServer) Restart(ctx context.Context) error { return s.process.start(ctx, s.ready) }

// ready reads the log, since a connection might need a password or a certificate.
func (s *RedisServer) ready(context.Context) error {
	log, err := os.ReadFile(s.process.logFile())
	if err == nil && !strings.Contains(string(log), "Ready to accept connections") {
		return errors.New("it is still starting")
	}
	return err
}
