package localpg

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// needsServer is testenv.NeedsServer, which imports this package.
func needsServer(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs PostgreSQL, so `make test` runs it")
	}
}

func psql(t *testing.T, s *Server, sql string) string {
	t.Helper()
	output, err := exec.Command(s.Program("psql"), "-XAtq", "-c", sql, s.URL("postgres")).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", sql, err, output)
	}
	return strings.TrimSpace(string(output))
}

func TestLifeOfAServer(t *testing.T) {
	needsServer(t)
	s, err := Start(t.Context(), "work_mem=7MB", "timezone=Asia/Tokyo")
	must(t, err)
	defer s.Stop()

	if got := psql(t, s, "SELECT current_setting('work_mem'), current_setting('timezone')"); got != "7MB|Asia/Tokyo" {
		t.Errorf("settings = %s", got)
	}
	if _, err := pgx.Connect(t.Context(), strings.Replace(s.URL("postgres"), s.password, "wrong", 1)); err == nil {
		t.Error("a wrong password was accepted")
	}

	psql(t, s, "CREATE TABLE kept AS SELECT 1; CREATE UNLOGGED TABLE unlogged AS SELECT 1")
	psql(t, s, "BEGIN; PREPARE TRANSACTION 'p'")
	// Only crash recovery empties an unlogged table.
	const counts = "SELECT (SELECT count(*) FROM kept), (SELECT count(*) FROM pg_prepared_xacts), (SELECT count(*) FROM unlogged)"
	must(t, s.Restart(t.Context()))
	if got := psql(t, s, counts); got != "1|1|1" {
		t.Errorf("after a clean restart, counts = %s", got)
	}
	must(t, s.Crash())
	must(t, s.Restart(t.Context()))
	if got := psql(t, s, counts); got != "1|1|0" {
		t.Errorf("after a crash, counts = %s", got)
	}

	conn, err := pgx.Connect(t.Context(), s.URL("postgres"))
	must(t, err)
	defer conn.Close(t.Context())
	must(t, s.Stop())
	if conn.Ping(t.Context()) == nil {
		t.Error("a connection outlived Stop")
	}
	if _, err := os.Stat(s.dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the folder outlived Stop: %v", err)
	}
	must(t, s.Stop())
}

func TestFailedStartSaysWhyAndLeavesNothing(t *testing.T) {
	needsServer(t)
	// Not t.TempDir, which is closed to the user that root's server runs as.
	temp, err := os.MkdirTemp("", "localpg")
	must(t, err)
	defer os.RemoveAll(temp)
	must(t, os.Chmod(temp, 0o755))
	t.Setenv("TMPDIR", temp)

	if _, err := Start(t.Context(), "no_such_setting=1"); err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Errorf("with a bad setting: %v", err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Start(cancelled); !errors.Is(err, context.Canceled) {
		t.Errorf("when cancelled: %v", err)
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestServerDiesWithItsParent(t *testing.T) {
	needsServer(t)
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a parent-death signal")
	}
	if os.Getenv("LOCALPG_TEST_PARENT") != "" {
		s, err := Start(t.Context())
		must(t, err)
		defer s.Stop()
		fmt.Println(s.dir)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}

	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	// A private TMPDIR, as root often has, must not keep the server from starting.
	private := t.TempDir()
	must(t, os.Chmod(private, 0o700))
	parent.Env = append(os.Environ(), "LOCALPG_TEST_PARENT=1", "TMPDIR="+private)
	_, err := parent.StdinPipe()
	must(t, err)
	stdout, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	dir := strings.TrimSpace(line)
	pidFile := filepath.Join(dir, "data", "postmaster.pid")
	_, err = os.Stat(pidFile)
	must(t, err)
	defer os.RemoveAll(dir)

	must(t, parent.Process.Kill())
	_ = parent.Wait()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(pidFile); errors.Is(err, fs.ErrNotExist) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal("the server is still running")
		}
	}
}

func TestFind(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	install := func(name string, programs ...string) string {
		bin := filepath.Join(root, name, "bin")
		must(t, os.MkdirAll(bin, 0o755))
		for _, program := range programs {
			must(t, os.WriteFile(filepath.Join(bin, program), nil, 0o755))
		}
		return bin
	}
	old := install("9.6", "initdb", "postgres", "pg_ctl")
	newest := install("postgresql@17", "initdb", "postgres", "pg_ctl")
	clientOnly := install("18", "initdb", "pg_ctl", "psql")
	patterns := []string{filepath.Join(root, "*", "bin")}

	if got, _ := find([]string{clientOnly, old}, patterns); got != old {
		t.Errorf("with a server on PATH, found %q", got)
	}
	links := t.TempDir()
	must(t, os.Symlink(filepath.Join(old, "postgres"), filepath.Join(links, "postgres")))
	if got, _ := find([]string{links}, patterns); got != old {
		t.Errorf("with a link to a server on PATH, found %q", got)
	}
	if got, _ := find([]string{clientOnly}, patterns); got != newest {
		t.Errorf("with no server on PATH, found %q", got)
	}
	if _, err := find([]string{clientOnly}, nil); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("with no server anywhere: %v", err)
	}
}
