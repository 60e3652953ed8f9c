//go:build sqlserver

package sqlserver_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

// The tables have no foreign keys, which would forbid TRUNCATE.
const (
	bareShop = `CREATE TABLE seller (id int PRIMARY KEY, name varchar(20), logins int);
		CREATE TABLE ad (id int PRIMARY KEY, seller_id int, title nvarchar(max), views int);
		CREATE TABLE image (id int PRIMARY KEY, ad_id int NOT NULL, url varchar(20));
		INSERT INTO seller VALUES (1, 'Ann', 0), (2, 'Bob', 0);
		INSERT INTO ad VALUES (1, 1, 'bike', 0), (2, 1, 'sofa', 0), (3, 2, 'lamp', 0);
		INSERT INTO image VALUES (10, 1, 'a'), (11, 1, 'b'), (12, 2, 'c')`
	bareAd = `ad:
  table: ad
  ignore: [views]
  children: {images: {table: image, join: {ad_id: id}}}
  lookups: {seller: {table: seller, columns: [name], join: {id: seller_id}}}`
)

// tallier returns a function that takes a tally, and checks which table it blames, if any.
func tallier(t *testing.T, e *st.Entity, inspect bool) func(after, table string) {
	var last source.Tally
	want := func(after, table string) {
		t.Helper()
		var settled int64
		for _, r := range e.Poll(0, nil, 1000).Rows {
			settled = r.ID
		}
		found, err := e.Checker.(source.Tallier).Tally(t.Context(), last, settled, inspect)
		st.Must(t, err)
		unlogged := found.Unlogged
		if (unlogged == "") != (table == "") || !strings.Contains(unlogged, table) {
			t.Errorf("after %s the sign is %q, want one for %q", after, unlogged, table)
		}
		last = found.Tables
	}
	want("the install", "")
	return want
}

func TestSQLServerOrdinaryWritesLeaveNoSign(t *testing.T) {
	f := newDB(t, bareShop)
	want := tallier(t, f.Install(bareAd), true)
	for _, write := range []string{
		"INSERT INTO seller VALUES (3, 'Cy', 0)",
		"UPDATE ad SET views = 7; UPDATE seller SET logins = 7",
		"INSERT INTO image VALUES (13, 3, 'd'), (14, 3, 'e'), (1, 3, 'f')",
		"UPDATE image SET id = 99 WHERE id = 1",
		"UPDATE image SET ad_id = 2 WHERE id = 10",
		"BEGIN TRANSACTION; DELETE FROM ad; ROLLBACK",
		"DELETE FROM image; DELETE FROM ad; DELETE FROM seller",
		"INSERT INTO ad VALUES (7, NULL, NULL, 0), (8, NULL, NULL, 0)",
	} {
		f.Exec(write)
		want(write, "")
	}
	open := f.Begin("INSERT INTO ad VALUES (9, NULL, NULL, 0)")
	want("an open insert", "")
	open.Exec("COMMIT")
	want("its commit", "")
}

func TestSQLServerTruncateLeavesASign(t *testing.T) {
	f := newDB(t, bareShop)
	want := tallier(t, f.Install(bareAd), false)
	for _, table := range []string{"seller", "image", "ad"} {
		f.Exec("TRUNCATE TABLE " + table)
		for range 5 { // more ids than the table had rows
			f.Exec("INSERT INTO ad VALUES (50, 1, 'x', 0); DELETE FROM ad WHERE id = 50")
		}
		want("TRUNCATE", "dbo."+table)
		want("nothing more", "")
	}
}

func TestSQLServerBulkCopyLeavesASign(t *testing.T) {
	f := newDB(t, bareShop)
	want := tallier(t, f.Install(bareAd), true)
	testenv.BulkCopy(t, f.URL, "image", []string{"id", "ad_id", "url"}, []any{20, 3, "bulk"})
	f.Exec("UPDATE ad SET title = 'new' WHERE id = 1", "INSERT INTO image VALUES (21, 1, 'd')")
	want("a bulk copy among writes", "dbo.image")

	f.Exec("TRUNCATE TABLE seller")
	testenv.BulkCopy(t, f.URL, "seller", []string{"id", "name"}, []any{1, "Ann"}, []any{2, "Robert"})
	want("a reload of as many rows", "dbo.seller")
	want("nothing more", "")
}

func TestSQLServerCatalogAloneCallsForAnInspection(t *testing.T) {
	f := newDB(t, bareShop)
	want := tallier(t, f.Install(bareAd), false)
	testenv.BulkCopy(t, f.URL, "image", []string{"id", "ad_id", "url"}, []any{20, 3, "bulk"})
	want("a bulk copy", "dbo.image")
	f.Exec("INSERT INTO ad VALUES (4, 1, 'x', 0)")
	want("an insert", "")
	f.Exec("UPDATE ad SET title = 'new' WHERE id = 1")
	testenv.BulkCopy(t, f.URL, "ad", []string{"id"}, []any{5}, []any{6})
	want("a bulk copy among writes", "dbo.ad")
}

func TestSQLServerRebuildLeavesNoSign(t *testing.T) {
	f := newDB(t, bareShop)
	want := tallier(t, f.Install(bareAd), false)
	f.Exec("ALTER INDEX ALL ON image REBUILD")
	want("a rebuild", "")
}

func TestSQLServerSwitchLeavesASign(t *testing.T) {
	f := newDB(t, bareShop, "CREATE TABLE old (id int PRIMARY KEY, ad_id int NOT NULL, url varchar(20))")
	want := tallier(t, f.Install(bareAd), false)
	f.Exec("ALTER TABLE image SWITCH TO old")
	want("a switch out", "dbo.image")
	f.Exec("ALTER TABLE old SWITCH TO image")
	want("a switch in", "dbo.image")
}

func TestSQLServerColumnstoreIsRefused(t *testing.T) {
	f := newDB(t, "CREATE TABLE item (id int PRIMARY KEY NONCLUSTERED, INDEX columnar CLUSTERED COLUMNSTORE)")
	_, err := f.Source(item).Open(t.Context(), "item", entity.Memory{})
	st.Equal(t, "refused", err != nil && health.Halts(err) && strings.Contains(err.Error(), "clustered columnstore"), true)
}

func TestSQLServerAnyDBOwnerInstallsIntoANewSchema(t *testing.T) {
	f := newDB(t, bareShop)
	admin, name := testenv.OpenSQLServer(t, testenv.SQLServer(t)), testenv.Name(t)
	password := "Aa-1" + name
	f.Exec("CREATE LOGIN "+name+" WITH PASSWORD = '"+password+"'", "CREATE USER "+name, "ALTER ROLE db_owner ADD MEMBER "+name)
	t.Cleanup(func() { _, _ = admin.Exec("DROP LOGIN " + name) }) // it fails while the server still lists a session
	u, err := url.Parse(f.URL)
	st.Must(t, err)
	u.User = url.UserPassword(name, password)
	owner := f.Source(bareAd, func(c *config.Config) { c.Source.URL = u.String() })
	st.Must(t, owner.Apply(t.Context(), owner.Script()))

	e := f.Source(bareAd).Entity()
	e.Layout()
	f.Exec("UPDATE ad SET title = 'new' WHERE id = 3")
	e.WantLogged("3")
}
