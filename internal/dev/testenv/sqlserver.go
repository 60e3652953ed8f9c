package testenv

import (
	"context"
	"database/sql"
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	_ "github.com/microsoft/go-mssqldb" // the driver named sqlserver
)

const sqlServerVariable = "AUDITRELAY_TEST_SQLSERVER_URL"

// SQLServer returns an administrator's URL for the server that the environment
// names. No script can start one, so its tests are behind the build tag
// sqlserver, which `make test-sqlserver` sets.
func SQLServer(t testing.TB) string {
	t.Helper()
	server := os.Getenv(sqlServerVariable)
	if u, err := url.Parse(server); err != nil || u.Scheme != "sqlserver" {
		t.Fatalf("this test needs SQL Server\n  fix: set %s to sqlserver://sa:PASSWORD@localhost:1433", sqlServerVariable)
	}
	return server
}

// SQLServerDatabase creates an empty database on that server and returns an
// administrator's URL for it. Options are those of ALTER DATABASE SET, such as
// "READ_COMMITTED_SNAPSHOT ON". It is dropped when the test ends.
func SQLServerDatabase(t testing.TB, options ...string) string {
	t.Helper()
	server, name := SQLServer(t), Name(t)
	admin := OpenSQLServer(t, server)
	run := func(sql string) error {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_, err := admin.ExecContext(ctx, sql)
		return err
	}
	// Tests side by side compete for the lock on the model database.
	Eventually(t, "a new database", func() error { return run("CREATE DATABASE " + name) })
	t.Cleanup(func() {
		// This ends any session that is left. If it fails, the DROP says so.
		_ = run("ALTER DATABASE " + name + " SET SINGLE_USER WITH ROLLBACK IMMEDIATE")
		Eventually(t, "database "+name+" to be dropped", func() error { return run("DROP DATABASE " + name) })
	})
	for _, option := range options {
		if err := run("ALTER DATABASE " + name + " SET " + option); err != nil {
			t.Fatalf("setting %s: %v", option, err)
		}
	}
	u, _ := url.Parse(server) // SQLServer has checked it
	query := u.Query()
	query.Set("database", name)
	u.RawQuery = query.Encode()
	return u.String()
}

// OpenSQLServer returns a pool that is closed when the test ends.
func OpenSQLServer(t testing.TB, databaseURL string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlserver", databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// parseTSQL reads a JSON object of batches, and prints what does not parse. The
// last batch is wrong on purpose, so that a parser that takes anything is noticed.
const parseTSQL = `
import json, sys
from sqlfluff.core import FluffConfig, Linter

linter = Linter(config=FluffConfig(overrides={"dialect": "tsql", "templater": "raw", "large_file_skip_byte_limit": 0}))
for name, batch in json.load(sys.stdin).items():
    for problem in linter.parse_string(batch).violations:
        print(f"{name}: {problem.desc()}")
if not linter.parse_string("SELECT a, FROM b LIMIT 1").violations:
    print("the parser accepts bad T-SQL")
`

// ParseTSQL fails the test unless SQLFluff's T-SQL grammar accepts each of the
// named batches. It needs no server. It takes a second to start, so pass them
// all at once. SQL inside a string is not parsed: pass it as a batch of its own.
func ParseTSQL(t testing.TB, batches map[string]string) {
	t.Helper()
	input, err := json.Marshal(batches)
	if err != nil || len(batches) == 0 {
		t.Fatalf("%d batches to parse: %v", len(batches), err)
	}
	cmd := exec.CommandContext(t.Context(), Tool(t, "python"), "-c", parseTSQL)
	cmd.Stdin = strings.NewReader(string(input))
	if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("parsing T-SQL: %v\n%s", err, out)
	}
}
