package postgres_test

import (
	"context"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/localpg"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/source/postgres"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

func backend() st.Backend {
	return st.Backend{
		Create: func(t *testing.T) string { return testenv.Database(t) },
		Connect: func(t *testing.T, url string) func(string) error {
			conn := connect(t, url+"&search_path=public,auditrelay") // so that tests can name our tables with no schema
			return func(sql string) error { return conn.Exec(t.Context(), sql).Close() }
		},
		Open: func(cfg *config.Config) (source.Database, error) { return postgres.New(cfg) },
		Schema: []string{`
			CREATE TABLE seller (id int PRIMARY KEY, name text, logins int);
			CREATE TABLE ad (id int PRIMARY KEY, seller_id int REFERENCES seller ON DELETE CASCADE, title text, status text, views int);
			CREATE TABLE image (id int PRIMARY KEY, ad_id int NOT NULL REFERENCES ad ON DELETE CASCADE, place int, url text);
			CREATE TABLE caption (id int PRIMARY KEY, image_id int NOT NULL REFERENCES image ON DELETE CASCADE, words text);
			CREATE TABLE tag (id int PRIMARY KEY, name text);
			CREATE TABLE ad_tag (ad_id int REFERENCES ad ON DELETE CASCADE, tag_id int REFERENCES tag ON DELETE CASCADE, PRIMARY KEY (ad_id, tag_id));
			CREATE TABLE stock (shop int, sku text, amount int, PRIMARY KEY (shop, sku))`},
		Begin:               "BEGIN",
		Savepoint:           "SAVEPOINT s",
		RollbackToSavepoint: "ROLLBACK TO s",
		Prepare: func(t *testing.T) (string, string) {
			name := "'" + testenv.Name(t) + "'"
			return "PREPARE TRANSACTION " + name, "COMMIT PREPARED " + name
		},
		Truncate: "TRUNCATE ad_tag",
		Rename: func(table, column, to string) string {
			return fmt.Sprintf("ALTER TABLE %s RENAME %s TO %s", table, column, to)
		},
	}
}

func connect(t *testing.T, url string) *pgconn.PgConn {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), url)
	st.Must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func TestConformance(t *testing.T) {
	t.Parallel()
	st.Run(t, backend())
}

// db is a fixture with what only these tests need.
type db struct {
	*st.Fixture
	t *testing.T
}

func newDB(t *testing.T, ddl ...string) db {
	t.Helper()
	return db{st.New(t, backend(), ddl...), t}
}

func newShop(t *testing.T) db {
	t.Helper()
	return db{st.Shop(t, backend()), t}
}

// value runs statements in a new session, and returns the last value that they select.
func (d db) value(sql string) (value string) {
	d.t.Helper()
	conn := connect(d.t, d.URL)
	defer conn.Close(d.t.Context())
	results, err := conn.Exec(d.t.Context(), sql).ReadAll()
	st.Must(d.t, err)
	for _, result := range results {
		for _, r := range result.Rows {
			value = string(r[0])
		}
	}
	return value
}

// version returns the server's major version.
func (d db) version() int {
	d.t.Helper()
	number, err := strconv.Atoi(d.value("SHOW server_version_num"))
	st.Must(d.t, err)
	return number / 10000
}

// setDefaults applies "name = value" settings to the database's later sessions.
func (d db) setDefaults(settings ...string) {
	d.t.Helper()
	name := d.value("SELECT current_database()")
	for _, setting := range settings {
		d.Exec("ALTER DATABASE " + name + " SET " + setting)
	}
}

// role creates a role with no rights, and returns it with a URL that logs in as it.
func (d db) role() (name, login string) {
	d.t.Helper()
	name = testenv.Name(d.t)
	d.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%[1]s'", name))
	admin := connect(d.t, d.URL)
	d.t.Cleanup(func() {
		drop := fmt.Sprintf("REASSIGN OWNED BY %s TO current_user; DROP OWNED BY %[1]s; DROP ROLE %[1]s", name)
		st.Must(d.t, admin.Exec(context.Background(), drop).Close())
	})
	return name, d.urlWith(func(u *url.URL) { u.User = url.UserPassword(name, name) })
}

func (d db) urlWith(edit func(*url.URL)) string {
	u, err := url.Parse(d.URL)
	st.Must(d.t, err)
	edit(u)
	return u.String()
}

// psql runs a script the way that a DBA would.
func (d db) psql(script string) {
	d.t.Helper()
	programs, err := localpg.Find()
	st.Must(d.t, err)
	cmd := exec.CommandContext(d.t.Context(), filepath.Join(programs, "psql"), "-X", "-v", "ON_ERROR_STOP=1", "-d", d.URL)
	cmd.Stdin = strings.NewReader(script)
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "DO\n" {
		d.t.Fatalf("psql: %v\n%s", err, out)
	}
}

func at(url string) func(*config.Config) {
	return func(c *config.Config) { c.Source.URL = url }
}

func grantingTo(role string) func(*config.Config) {
	return func(c *config.Config) { c.Source.Role = role }
}

// wantFinding returns the fix of the first finding that has the text in its message.
func wantFinding(t *testing.T, findings health.Findings, level health.Level, text string) string {
	t.Helper()
	for _, f := range findings {
		if f.Level == level && strings.Contains(f.Message, text) {
			return f.Fix
		}
	}
	t.Fatalf("no %s says %q in %v", level, text, findings)
	return ""
}

func wantError(t *testing.T, err error, kind health.Kind, text string) {
	t.Helper()
	if err == nil || health.KindOf(err) != kind || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v (kind %v), want an error of kind %v that says %q", err, health.KindOf(err), kind, text)
	}
}

// wantChanged checks that the entity has to be opened again, and does so.
func wantChanged(t *testing.T, e *st.Entity) {
	t.Helper()
	_, _, err := e.Checker.Check(t.Context())
	st.Equal(t, "Check's error", err, source.ErrChanged)
	e.Entity = e.Source.Entity().Entity
}
