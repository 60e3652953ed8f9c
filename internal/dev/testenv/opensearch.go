package testenv

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const openSearchVariable = "AUDITRELAY_TEST_OPENSEARCH_URL"

// OpenSearch returns the http:// URL of the shared OpenSearch server.
func OpenSearch(t testing.TB) string {
	t.Helper()
	return address(t, openSearchVariable)
}

// OpenSearchServer is a private server on loopback.
type OpenSearchServer struct {
	script, dir, url string
}

// PrivateOpenSearch starts a server for this test alone, to crash it. Each start takes seconds of CPU.
func PrivateOpenSearch(t testing.TB) *OpenSearchServer {
	t.Helper()
	NeedsServer(t)
	s := &OpenSearchServer{script: filepath.Join(Root(t), "scripts", "stack"), dir: t.TempDir()}
	s.takeDownAtEnd(t)
	// It is not cancelled, because a script that is killed halfway may not have noted the server's pid.
	env, err := s.stack(context.WithoutCancel(t.Context()), "up", "--only", "opensearch")
	if err != nil {
		t.Fatal(err)
	}
	_, url, _ := strings.Cut(env, openSearchVariable+"=")
	s.url = strings.TrimSpace(url)
	return s
}

// URL starts with http:// and stays the same across a Restart.
func (s *OpenSearchServer) URL() string { return s.url }

// Crash kills the server, if it is running.
func (s *OpenSearchServer) Crash() error {
	_, err := s.stack(context.Background(), "kill-opensearch")
	return err
}

// Restart starts the server after a Crash, and returns when its shards are up.
func (s *OpenSearchServer) Restart(ctx context.Context) error {
	_, err := s.stack(ctx, "start-opensearch")
	return err
}

func (s *OpenSearchServer) stack(ctx context.Context, command string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, s.script, append([]string{command, s.dir}, args...)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("scripts/stack %s: %w\n%s", command, err, out)
	}
	return string(out), nil
}

// takeDownAtEnd stops the server however the test ends. The server is
// detached, and an interrupt or a timeout runs no cleanup, so a shell waits for its input to close.
func (s *OpenSearchServer) takeDownAtEnd(t testing.TB) {
	t.Helper()
	// The trap keeps the shell alive through an interrupt from the terminal.
	janitor := exec.Command("sh", "-c", `trap '' INT HUP TERM; read -r _; exec "$0" down "$1"`, s.script, s.dir)
	alive, err := janitor.StdinPipe()
	if err == nil {
		err = janitor.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		alive.Close()
		if err := janitor.Wait(); err != nil {
			t.Errorf("scripts/stack down: %v", err)
		}
	})
}
