package testenv

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-sql-driver/mysql"
)

// MariaDBServer is a private server on loopback.
type MariaDBServer struct {
	process        *process
	addr, password string
}

// MariaDB starts a server for this test and its subtests, with options such as
// "--sql-mode=". It ends with the test, or on Linux with this process.
func MariaDB(t testing.TB, options ...string) *MariaDBServer {
	t.Helper()
	s := &MariaDBServer{process: newProcess(t, Tool(t, "mariadb")), password: rand.Text()}
	if err := s.create(t.Context(), options); err != nil {
		t.Fatal(err)
	}
	if err := s.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *MariaDBServer) create(ctx context.Context, options []string) (err error) {
	if s.addr, err = steadyAddress(); err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(s.addr)
	dir := s.process.dir
	// Commits reach the operating system, so they outlive the process, but wait for no disk.
	common := []string{
		"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--skip-name-resolve", "--debug-no-sync",
		"--innodb-flush-log-at-trx-commit=2", "--innodb-log-file-size=16M", "--innodb-buffer-pool-size=64M", "--innodb-use-native-aio=0",
	}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	accounts := filepath.Join(dir, "accounts.sql")
	s.process.args = slices.Concat(common, []string{
		"--bind-address=127.0.0.1", "--port=" + port, "--socket=" + filepath.Join(dir, "socket"), "--tmpdir=" + dir,
		"--log-error=" + s.process.logFile(), "--init-file=" + accounts,
	}, options)
	script := "CREATE USER IF NOT EXISTS admin IDENTIFIED BY '" + s.password + "';\nGRANT ALL ON *.* TO admin WITH GRANT OPTION;\n"
	if err := os.WriteFile(accounts, []byte(script), 0o600); err != nil {
		return err
	}
	install := exec.CommandContext(ctx, "mariadb-install-db", append(common, "--tmpdir="+dir, "--skip-test-db")...)
	if out, err := install.CombinedOutput(); err != nil {
		return fmt.Errorf("mariadb-install-db: %w\n%s", err, out)
	}
	return nil
}

// URL is an administrator's, with no database.
func (s *MariaDBServer) URL() string { return "mysql://admin:" + s.password + "@" + s.addr }

// Restart starts the server after a Crash, and returns when it answers.
func (s *MariaDBServer) Restart(ctx context.Context) error {
	db, err := openMySQL(s.URL())
	if err != nil {
		return err
	}
	defer db.Close()
	return s.process.start(ctx, db.PingContext)
}

// Crash kills the server, if it is running.
func (s *MariaDBServer) Crash() error { return s.process.kill() }

// MySQLDatabase creates an empty database on a MySQL or MariaDB server, given an
// administrator's URL. It returns the database's URL and a pool, for the length of the test.
func MySQLDatabase(t testing.TB, server string) (string, *sql.DB) {
	t.Helper()
	u, err := url.Parse(server)
	if err != nil {
		t.Fatal("the MySQL server's address is not a URL")
	}
	open := func() *sql.DB {
		db, err := openMySQL(u.String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	admin, name := open(), Name(t)
	if _, err := admin.ExecContext(t.Context(), "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _, err := admin.Exec("DROP DATABASE " + name); err != nil {
			t.Logf("dropping database %s: %v", name, err) // the test may have ended the server
		}
	})
	u.Path = "/" + name
	return u.String(), open()
}

func openMySQL(address string) (*sql.DB, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	cfg := mysql.NewConfig()
	cfg.Addr, cfg.User, cfg.Logger = u.Host, u.User.Username(), &mysql.NopLogger{}
	cfg.Passwd, _ = u.User.Password()
	if u.Path != "" {
		cfg.DBName = u.Path[1:]
	}
	cfg.Params = map[string]string{"autocommit": "1", "time_zone": "'+00:00'", "sql_safe_updates": "0"}
	if err := cfg.Apply(mysql.Charset("utf8mb4", "")); err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}
