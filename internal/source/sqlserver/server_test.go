//go:build sqlserver

package sqlserver_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
	"github.com/auditrelay/auditrelay/internal/source/sqlserver"
)

// The tests behind this build tag need a server: make test-sqlserver.

// The database options that decide how auditrelay reads.
const (
	statementSnapshots = "READ_COMMITTED_SNAPSHOT"
	requestedSnapshots = "ALLOW_SNAPSHOT_ISOLATION"
	noSnapshots        = "neither"
)

// create makes a database in which only the given option is on. Servers differ
// in their defaults, so it changes only what it has to.
func create(t *testing.T, option string) string {
	t.Helper()
	url := testenv.SQLServerDatabase(t)
	db := testenv.OpenSQLServer(t, url)
	defer db.Close()
	var statement, requested bool
	st.Must(t, db.QueryRowContext(t.Context(),
		"SELECT is_read_committed_snapshot_on, snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()").Scan(&statement, &requested))
	set := func(name string, is bool, termination string) {
		if want := option == name; is != want {
			_, err := db.ExecContext(t.Context(), "ALTER DATABASE CURRENT SET "+name+map[bool]string{true: " ON", false: " OFF"}[want]+termination)
			st.Must(t, err)
		}
	}
	if set(statementSnapshots, statement, " WITH ROLLBACK IMMEDIATE"); option != statementSnapshots {
		set(requestedSnapshots, requested, "")
	}
	return url
}

func backend(option string) st.Backend {
	return st.Backend{
		Create: func(t *testing.T) string { return create(t, option) },
		Connect: func(t *testing.T, url string) func(string) error {
			conn := connect(t, url)
			return func(sql string) error { _, err := conn.ExecContext(t.Context(), sql); return err }
		},
		Open: func(cfg *config.Config) (source.Database, error) { return sqlserver.New(cfg) },
		// The seller's key is not clustered, so that a foreign key's check does not
		// wait for a change to the seller's name.
		Schema: []string{`
			CREATE TABLE seller (id int PRIMARY KEY NONCLUSTERED, name nvarchar(100), logins int);
			CREATE TABLE ad (id int PRIMARY KEY, seller_id int REFERENCES seller ON DELETE CASCADE, title nvarchar(max), status varchar(20), views int);
			CREATE TABLE image (id int PRIMARY KEY, ad_id int NOT NULL REFERENCES ad ON DELETE CASCADE, place int, url varchar(100));
			CREATE TABLE caption (id int PRIMARY KEY, image_id int NOT NULL REFERENCES image ON DELETE CASCADE, words nvarchar(100));
			CREATE TABLE tag (id int PRIMARY KEY, name nvarchar(100));
			CREATE TABLE ad_tag (ad_id int REFERENCES ad ON DELETE CASCADE, tag_id int REFERENCES tag ON DELETE CASCADE, PRIMARY KEY (ad_id, tag_id));
			CREATE TABLE stock (shop int, sku varchar(20), amount int, PRIMARY KEY (shop, sku))`},
		Begin:               "BEGIN TRANSACTION",
		Savepoint:           "SAVE TRANSACTION s",
		RollbackToSavepoint: "ROLLBACK TRANSACTION s",
		Rename: func(table, column, to string) string {
			return rename(strings.TrimSuffix("dbo."+table+"."+column, "."), to)
		},
		NoSnapshots: option == noSnapshots,
	}
}

func connect(t *testing.T, url string) *sql.Conn {
	t.Helper()
	conn, err := testenv.OpenSQLServer(t, url).Conn(t.Context())
	st.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestSQLServerConformance(t *testing.T) {
	t.Parallel()
	for _, option := range []string{statementSnapshots, requestedSnapshots, noSnapshots} {
		t.Run(option, func(t *testing.T) {
			t.Parallel()
			st.Run(t, backend(option))
		})
	}
}

func newDB(t *testing.T, ddl ...string) *st.Fixture {
	t.Helper()
	t.Parallel()
	return st.New(t, backend(statementSnapshots), ddl...)
}

func newShop(t *testing.T, option string) *st.Fixture {
	t.Helper()
	t.Parallel()
	return st.Shop(t, backend(option))
}

// value runs a batch in a new session, and returns the one value that it selects.
func value(t *testing.T, f *st.Fixture, batch string) (value string) {
	t.Helper()
	st.Must(t, connect(t, f.URL).QueryRowContext(t.Context(), batch).Scan(&value))
	return value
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
