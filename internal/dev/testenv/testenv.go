// Package testenv gives tests real servers: those that `make test` or `make up` started, and
// private ones. A test that needs a missing server fails. Only `make unit` leaves such tests out.
package testenv

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dev/localpg"
)

// patience is long because a passing test never uses it up, and a busy machine can be very slow.
const patience = 90 * time.Second

// NeedsServer leaves a test out of `make unit`, which starts no server and installs nothing.
// Whatever hands out a server or a program here calls it, so a test seldom has to.
func NeedsServer(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs a server or an installed program, so `make test` runs it")
	}
}

// Brokers returns the addresses of the shared Kafka cluster.
func Brokers(t testing.TB) []string {
	t.Helper()
	return strings.Split(address(t, "AUDITRELAY_TEST_KAFKA"), ",")
}

// Registry returns the URL of the shared schema registry. It has a path.
func Registry(t testing.TB) string {
	t.Helper()
	return address(t, "AUDITRELAY_TEST_REGISTRY")
}

// Name returns a new prefix for topics, groups and roles: lower-case letters and digits, starting with a letter.
func Name(testing.TB) string {
	return "t" + strings.ToLower(rand.Text()[:11])
}

// Database creates an empty database on the shared PostgreSQL server and returns a superuser's URL
// for it. It is dropped when the test ends.
func Database(t testing.TB) string {
	t.Helper()
	server := address(t, "AUDITRELAY_TEST_POSTGRES_URL")
	u, err := url.Parse(server)
	if err != nil {
		t.Fatal("AUDITRELAY_TEST_POSTGRES_URL is not a URL")
	}
	name := Name(t)
	u.Path = "/" + name

	if err := execute(server, "CREATE DATABASE "+name+" TEMPLATE template0"); err != nil {
		t.Fatalf("creating a database: %v\n  fix: run `make up` first, or use `make test`", err)
	}
	t.Cleanup(func() {
		if err := rollBackPrepared(u.String()); err != nil {
			t.Logf("rolling back prepared transactions in %s: %v", name, err)
		}
		if err := execute(server, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)"); err != nil {
			t.Errorf("dropping database %s: %v", name, err)
		}
	})
	return u.String()
}

// Postgres starts a server for this test alone, to crash it or to give it "name=value" settings.
func Postgres(t testing.TB, settings ...string) *localpg.Server {
	t.Helper()
	NeedsServer(t)
	server, err := localpg.Start(t.Context(), settings...)
	return stopAtEnd(t, server, err)
}

// Standby starts a streaming standby of a server from Postgres.
func Standby(t testing.TB, primary *localpg.Server) *localpg.Server {
	t.Helper()
	server, err := primary.StartStandby(t.Context())
	return stopAtEnd(t, server, err)
}

func stopAtEnd(t testing.TB, server *localpg.Server, err error) *localpg.Server {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Error(err)
		}
	})
	return server
}

// Eventually calls check until it returns nil, and fails the test with its last error if it never does.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", patience, what, err)
		}
		time.Sleep(pause)
	}
}

// Tool returns the path of a piece that scripts/deps provides, such as "python", "maven" or
// "pgbouncer", and gets it first if it is missing.
func Tool(t testing.TB, piece string) string {
	t.Helper()
	NeedsServer(t)
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), filepath.Join(Root(t), "scripts", "deps"), "path", piece)
	cmd.Stderr = &stderr
	path, err := cmd.Output()
	if err != nil {
		t.Fatalf("getting %s: %v\n%s", piece, err, &stderr)
	}
	return strings.TrimSpace(string(path))
}

// Root returns the top folder of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("the working directory is outside the checkout")
	return ""
}

func address(t testing.TB, variable string) string {
	t.Helper()
	NeedsServer(t)
	if value := os.Getenv(variable); value != "" {
		return value
	}
	file, _ := os.ReadFile(filepath.Join(Root(t), ".stack", "env")) // missing until `make up`
	for line := range strings.Lines(string(file)) {
		if value, ok := strings.CutPrefix(line, variable+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	t.Fatalf("this test needs real servers, and %s is not set\n  fix: run `make up` first, or use `make test`", variable)
	return ""
}

// connected does not use the test's context, which is already cancelled during cleanup.
func connected(databaseURL string, do func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return do(ctx, conn)
}

func execute(databaseURL, sql string) error {
	return connected(databaseURL, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	})
}

// rollBackPrepared ends prepared transactions, which block even a forced DROP DATABASE.
func rollBackPrepared(databaseURL string) error {
	return connected(databaseURL, func(ctx context.Context, conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, "SELECT format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts WHERE database = current_database()")
		statements, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return err
		}
		for _, statement := range statements {
			if _, err := conn.Exec(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}
