package mysql_test

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dest/mysql"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

func wantKind(t testing.TB, err error, kind health.Kind, words string) {
	t.Helper()
	if err == nil || health.KindOf(err) != kind || !strings.Contains(err.Error()+" "+health.FixOf(err), words) {
		t.Errorf("got %v (kind %d, fix %q), want kind %d and %q", err, health.KindOf(err), health.FixOf(err), kind, words)
	}
}

// reopen connects with a changed URL.
func reopen(f *desttest.Fixture, change func(*url.URL)) dest.Database {
	u, err := url.Parse(f.URL)
	f.Must(err)
	change(u)
	defer func(own string) { f.URL = own }(f.URL)
	f.URL = u.String()
	return f.Open("orders")
}

func valuesOverThePacketLimit(f *desttest.Fixture) {
	const limit = 2 << 20
	f.Want("SELECT @@max_allowed_packet", "2097152")
	f.Exec("CREATE TABLE t (a longblob, b longblob)")
	table, most := f.Table("t"), strings.Repeat("x", limit)
	f.Must(f.Append(table, desttest.Rows(table.Columns, []string{most, most}, []string{most, ""})))
	f.Want("SELECT SUM(LENGTH(a) + LENGTH(b)) / @@max_allowed_packet = 3 FROM t", "1")
	wantKind(f, f.Append(table, one(table, "a", most+"x")), health.Park, "max_allowed_packet")
	wantKind(f, f.DB.Write(f.Context(), func(tx dest.Tx) error {
		return tx.Park(f.Context(), []dest.Letter{{Value: []byte(most + "x")}})
	}), health.Stop, "raise max_allowed_packet")
}

// nothingCommitsAfterAnError has a caller that ignores one.
func nothingCommitsAfterAnError(f *desttest.Fixture) {
	f.Exec("CREATE TABLE t (n int PRIMARY KEY)")
	table := f.Table("t")
	f.WantPark("the same key twice", f.DB.Write(f.Context(), func(tx dest.Tx) error {
		for _, n := range []string{"1", "1", "2"} {
			_ = tx.Append(f.Context(), table, one(table, "n", n))
		}
		return nil
	}))
	f.Must(f.Append(table, one(table, "n", "3")))
	f.Want("SELECT n FROM t", "3")
}

func enginesWithoutTransactionsFail(f *desttest.Fixture) {
	f.Exec("CREATE TABLE t (n int) ENGINE = MyISAM")
	f.Exec("ALTER TABLE auditrelay_offsets DROP PRIMARY KEY, DROP state, ENGINE = MEMORY")
	found, err := f.DB.Check(f.Context(), f.Table("t"), false)
	if f.Must(err); len(found) != 2 {
		f.Fatalf("found %v", found)
	}
	wantKind(f, found.Err(), health.Stop, "MyISAM")
	for _, finding := range found {
		f.Exec(finding.Fix)
	}
	if found, err = f.DB.Check(f.Context(), f.Table("t"), false); len(found) > 0 || err != nil {
		f.Errorf("after the fixes: %v, %v", found, err)
	}
}

func grantsAreFoundAndNamed(f *desttest.Fixture) {
	const password = "p@ss/w?rd:#"
	user := testenv.Name(f)
	f.Exec("CREATE TABLE t (k int PRIMARY KEY, v int)")
	f.Exec("CREATE USER " + user + " IDENTIFIED BY '" + password + "'")
	defer f.Exec("DROP USER " + user)
	for _, table := range []string{"t", "auditrelay_offsets", "auditrelay_dead_letters"} {
		f.Exec("GRANT INSERT ON " + table + " TO " + user)
	}
	table := f.Table("t")
	_, err := reopen(f, func(u *url.URL) { u.User = url.UserPassword(user, "wrong") }).Offsets(f.Context())
	wantKind(f, err, health.Stop, "refused the connection")

	f.DB = reopen(f, func(u *url.URL) { u.User = url.UserPassword(user, password) })
	rows := desttest.Rows(table.Columns, []string{"1", "1"})
	f.Must(f.Append(f.Table("t"), rows))
	wantKind(f, f.Upsert(table, rows), health.Stop, "doctor")
	wantKind(f, f.DB.Apply(f.Context(), f.DB.Setup()[0]), health.Stop, "create: false")
	found, err := f.DB.Check(f.Context(), table, true)
	if f.Must(err); len(found) != 3 || !strings.HasPrefix(found[0].Fix, "GRANT SELECT, UPDATE, DELETE ON") {
		f.Fatalf("found %v", found)
	}
	for _, finding := range found {
		f.Exec(finding.Fix)
	}
	found, err = f.DB.Check(f.Context(), table, true)
	f.Must(errors.Join(err, found.Err(), f.Upsert(table, rows)))
	remove(f, table, one(table, "k", "1"))
}

func outagesAreWaitedOut(f *desttest.Fixture) {
	f.Exec("CREATE TABLE t (n int)")
	table := f.Table("t")
	var link *testenv.Link
	f.DB = reopen(f, func(u *url.URL) {
		link = testenv.Proxy(f, u.Host)
		u.Host = link.Addr()
	})
	// The driver must not carry on over a new connection, outside the transaction.
	wantKind(f, f.DB.Write(f.Context(), func(tx dest.Tx) error {
		f.Must(tx.Append(f.Context(), table, one(table, "n", "1")))
		link.Cut()
		return tx.Append(f.Context(), table, one(table, "n", "2"))
	}), health.Wait, "cannot reach")
	link.Refuse()
	wantKind(f, f.Append(table, one(table, "n", "3")), health.Wait, "cannot reach")
	link.Restore()
	f.Must(f.Append(table, one(table, "n", "4")))
	f.Want("SELECT n FROM t", "4")
}

func TestBadURLsAreRefusedWithoutQuoting(t *testing.T) {
	t.Parallel()
	for address, words := range map[string]string{
		"mysql://u:secret@localhost":                                  "a host and a database",
		"mysql://u:secret@tcp(localhost:3306)/db":                     "a host and a database",
		"mysql://localhost:1/secret@localhost/db":                     "percent-encoded",
		"mysql://u:secret@localhost/db?sql_mode=":                     "use only",
		"mysql://u:secret@localhost/db?ssl-mode=secret":               "unknown ssl-mode",
		"mysql://u:secret@localhost/db?ssl-mode=verify_ca":            "add ssl-ca",
		"mysql://u:secret@localhost/db?ssl-mode=REQUIRED&ssl-ca=a":    "checks no certificate",
		"mysql://u:secret@localhost/db?ssl-ca=testdata/missing.pem":   "PEM",
		"mysql://u:secret@localhost/db?ssl-cert=testdata/missing.pem": "both",
	} {
		_, err := mysql.New(dest.Options{URL: address})
		if wantKind(t, err, health.Usage, words); err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("the error has the password: %v", err)
		}
	}
}
