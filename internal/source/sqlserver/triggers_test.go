//go:build sqlserver

package sqlserver_test

import (
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

const item = "item: {table: item}"

const numbered = "CREATE TABLE item (id int IDENTITY(500, 1) PRIMARY KEY, name varchar(10))"

func TestSQLServerIdentityIsTheApplications(t *testing.T) {
	f := newDB(t, numbered)
	f.Install(item)
	for i, function := range []string{"SCOPE_IDENTITY()", "@@IDENTITY"} {
		t.Run(function, func(t *testing.T) {
			st.Equal(t, function, value(t, f, "INSERT INTO item VALUES ('a'); SELECT CONVERT(int, "+function+")"), strconv.Itoa(500+i))
		})
	}
}

func TestSQLServerSessionIsTheApplications(t *testing.T) {
	f := newDB(t, numbered)
	e := f.Install(item)
	st.Equal(t, "@@ROWCOUNT",
		value(t, f, "INSERT INTO item VALUES ('a'), ('b'), ('c'); UPDATE item SET name = 'x'; SELECT @@ROWCOUNT"), "3")
	st.Equal(t, "options that the write changed",
		value(t, f, "DECLARE @before int = @@OPTIONS; DELETE FROM item WHERE id = 500; SELECT @@OPTIONS - @before"), "0")
	e.WantLogged("500", "500", "500", "501", "501", "502", "502")
}

func TestSQLServerOutputInto(t *testing.T) {
	f := newDB(t, numbered)
	e := f.Install(item)
	const insert = "DECLARE @ids TABLE (id int); INSERT INTO item OUTPUT inserted.id INTO @ids VALUES ('a'); SELECT id FROM @ids"
	st.Equal(t, "the id", value(t, f, insert), "500")
	e.WantLogged("500")
}

func TestSQLServerRowCountsAreTheApplications(t *testing.T) {
	f := newDB(t, numbered)
	e := f.Install(item)
	f.Exec("INSERT INTO item VALUES ('a'), ('b'), ('c')")
	e.WantLogged("500", "501", "502")
	for sql, want := range map[string]int64{"UPDATE item SET name = 'x' WHERE id > 500": 2, "DELETE FROM item WHERE id = 0": 0} {
		result, err := connect(t, f.URL).ExecContext(t.Context(), sql)
		st.Must(t, err)
		rows, err := result.RowsAffected()
		st.Must(t, err)
		st.Equal(t, "rows of "+sql, rows, want)
	}
	e.WantLogged("501", "502")

	// The limit is the application's, and must not cut the trigger's own INSERT short.
	f.Connect().Exec("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)")
	other := f.Install("other: {table: other}", func(c *config.Config) { c.Name = "second" })
	f.Connect().Exec("SET ROWCOUNT 1", "UPDATE other SET id = 2")
	other.WantLogged("1", "2")
}

func TestSQLServerMerge(t *testing.T) {
	f := newDB(t, "CREATE TABLE item (id int PRIMARY KEY, name varchar(10), views int)", "INSERT INTO item VALUES (1, 'a', 0), (2, 'b', 0), (3, 'c', 0)")
	e := f.Install("item: {table: item, ignore: [views]}")
	f.Exec(`MERGE item USING (VALUES (1, 'a'), (2, 'new'), (4, 'd')) s (id, name) ON s.id = item.id
		WHEN MATCHED THEN UPDATE SET name = s.name, views = views + 1
		WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.name, 0)
		WHEN NOT MATCHED BY SOURCE THEN DELETE;`)
	e.WantLogged("2", "3", "4")
}

// A float is not compared, so for that column the trigger goes by the SET clause.
func TestSQLServerIgnoreByAssignment(t *testing.T) {
	f := newDB(t, "CREATE TABLE item (id int PRIMARY KEY, weight float, views int)", "INSERT INTO item VALUES (1, 1, 0)")
	e := f.Install("item: {table: item, ignore: [views]}")
	f.Exec("UPDATE item SET views = 1")
	e.WantLogged()
	f.Exec("UPDATE item SET weight = 1.0000000000000002e0")
	e.WantLogged("1")
	f.Exec("ALTER TABLE item ADD notes ntext")
	f.Connect().Exec("UPDATE item SET notes = 'new'")
	e.WantLogged("1")
}

func TestSQLServerComputedColumnFailsNoWrite(t *testing.T) {
	f := newDB(t, "CREATE TABLE item (id int PRIMARY KEY, clicks int, views int, rate AS clicks / views)", "INSERT INTO item (id, clicks, views) VALUES (1, 0, 1)")
	e := f.Install("item: {table: item, columns: [clicks], ignore: [views, rate]}")
	f.Exec("UPDATE item SET views = 0")
	e.WantLogged()
	f.Exec("UPDATE item SET clicks = 1")
	e.WantLogged("1")
}

func TestSQLServerDroppedColumnFailsNoWrite(t *testing.T) {
	f := newDB(t, "CREATE TABLE item (id int PRIMARY KEY, name varchar(10), spare int, views int)",
		"INSERT INTO item VALUES (1, 'a', 0, 0)")
	e := f.Install("item: {table: item, ignore: [views]}")
	f.Exec("ALTER TABLE item DROP COLUMN spare", "ALTER TABLE item DROP COLUMN views", "UPDATE item SET name = 'b'")
	e.WantLogged("1")
}

func TestSQLServerAddedColumnIsWatched(t *testing.T) {
	f := newDB(t, "CREATE TABLE item (id int PRIMARY KEY, name varchar(10), views int)", "INSERT INTO item VALUES (1, 'a', 0)")
	e := f.Install("item: {table: item, ignore: [views]}")
	f.Exec("UPDATE item SET name = 'A'", "UPDATE item SET name = 'A '")
	e.WantLogged("1", "1")
	f.Exec("ALTER TABLE item ADD added int")
	f.Connect().Exec("UPDATE item SET views = 1", "UPDATE item SET added = 7")
	e.WantLogged("1")
	_, err := e.Fetcher.Fetch(t.Context(), e.Keys("1"))
	st.Equal(t, "the fetch's error", err, source.ErrChanged)
	e.Source.Entity().WantState("1", "(1 A  1 7)")

	f.Exec("ALTER TABLE item ADD notes ntext")
	f.Connect().Exec("UPDATE item SET notes = 'new'")
	e.WantLogged("1")
	e.Source.Entity().Layout()
}

func TestSQLServerTriggersAreCheckedAndRestored(t *testing.T) {
	f := newShop(t, statementSnapshots)
	e := f.Install("ad: {table: ad, children: {tags: {table: tag, through: ad_tag}}}")
	name := value(t, f, "SELECT name FROM sys.triggers WHERE parent_id = OBJECT_ID('tag')")
	for sql, says := range map[string]string{
		"ALTER TABLE tag DISABLE TRIGGER " + name: "is disabled",
		"DROP TRIGGER " + name:                    "has no audit trigger",
		"DROP TRIGGER " + name + "; EXEC ('CREATE TRIGGER " + name + " ON tag AFTER INSERT AS SET NOCOUNT ON')": "has been edited",
	} {
		before := e.Layout()
		f.Exec(sql)
		wantFinding(t, e.Findings(), health.Problem, says)
		st.Equal(t, "the layout tells of the gap", e.Source.Install().Layout() != before, true)
	}
	f.Install("ad: {table: ad}")
	st.Equal(t, "triggers after the config has shrunk", value(t, f, "SELECT COUNT(*) FROM sys.triggers"), "1")
}

func TestSQLServerAdoptsAnIdentityTable(t *testing.T) {
	f := newDB(t, "CREATE TABLE item (id int PRIMARY KEY)",
		"CREATE TABLE item_log (n int IDENTITY PRIMARY KEY, item varchar(20), logged datetime NOT NULL DEFAULT GETDATE())",
		"INSERT INTO item_log (item) VALUES ('7'), (NULL), ('seven')")
	const config = "item: {table: item, audit: {table: item_log, id: n, key: [item], date: logged}"
	external := f.Source(config + ", triggers: external}").Entity()
	external.Layout()
	external.WantLogged("7", "unusable", "unusable")

	// As after a restart, which loses the cached values.
	f.Exec("SET IDENTITY_INSERT item_log ON; INSERT INTO item_log (n, item) VALUES (10003, '8'); SET IDENTITY_INSERT item_log OFF")
	e := f.Install(config + "}")
	st.Equal(t, "the script warns of @@IDENTITY", strings.Contains(e.Source.Script(), "so @@IDENTITY will"), true)
	f.Exec("INSERT INTO item VALUES (9)")
	external.WantLogged("8", "9")
	last, err := e.Log.Sequence(t.Context())
	st.Must(t, err)
	st.Equal(t, "the last id", last, 10004)
	advice, err := e.Checker.Advise(t.Context())
	st.Must(t, err)
	wantFinding(t, advice, health.Warning, "can lock all of")
}

// Vienna's clocks never showed 02:30 on that day, but UTC's did.
func TestSQLServerZonedAuditDateIsNotMoved(t *testing.T) {
	f := newDB(t, "CREATE TABLE item (id int PRIMARY KEY)",
		"CREATE TABLE itemAudit (itemAuditId int IDENTITY PRIMARY KEY, itemId int, auditDate datetimeoffset(6))",
		"INSERT INTO itemAudit (itemId, auditDate) VALUES (1, '2024-03-31 02:30:00 +00:00')")
	e := f.Source("item: {table: item, triggers: external}", func(c *config.Config) { c.Source.URL += "&timezone=Europe/Vienna" }).Entity()
	rows, err := e.History.Read(t.Context(), []source.Range{{First: 1, Last: 1}}, 1)
	st.Must(t, err)
	st.Equal(t, "the date", rows[0].Date.UTC().Format(time.DateTime), "2024-03-31 02:30:00")
}

func TestSQLServerRefusesIdsOutOfOrder(t *testing.T) {
	f := newDB(t, "CREATE TABLE item (id int PRIMARY KEY)", "CREATE TABLE plain (itemAuditId bigint PRIMARY KEY, itemId int, auditDate datetime2)")
	e := f.Install(item)
	f.Exec("ALTER SEQUENCE auditrelay.itemAudit_seq CYCLE")
	f.Exec(wantFinding(t, e.Findings(), health.Problem, "out of order"))
	e.Layout()
	wantFinding(t, f.Source("item: {table: item, audit: {table: plain}, triggers: external}").Entity().Findings(), health.Problem, "cannot be accounted for")
}

func TestSQLServerGrants(t *testing.T) {
	f := newShop(t, statementSnapshots)
	admin := testenv.OpenSQLServer(t, testenv.SQLServer(t))
	password := "Aa-1" + testenv.Name(t)
	login := func() (name, loginURL string) {
		name = testenv.Name(t)
		f.Exec("CREATE LOGIN "+name+" WITH PASSWORD = '"+password+"'", "CREATE USER "+name)
		t.Cleanup(func() { _, _ = admin.Exec("DROP LOGIN " + name) }) // it fails while the server still lists a session
		u, err := url.Parse(f.URL)
		st.Must(t, err)
		u.User = url.UserPassword(name, password)
		return name, u.String()
	}
	relay, relayURL := login()
	app, appURL := login()
	f.Install(st.Ad, func(c *config.Config) { c.Source.Role = relay })
	e := f.Source(st.Ad, func(c *config.Config) { c.Source.URL = relayURL }).Entity()
	wantFinding(t, e.Findings(), health.Problem, "which transactions are open")
	_, err := admin.ExecContext(t.Context(), "USE master; GRANT VIEW SERVER STATE TO "+relay)
	st.Must(t, err)
	e = f.Source(st.Ad, func(c *config.Config) { c.Source.URL = relayURL }).Entity()
	e.Layout()

	f.Exec("GRANT SELECT, UPDATE ON ad TO "+app, "GRANT SELECT, UPDATE ON seller TO "+app)
	_, err = connect(t, appURL).ExecContext(t.Context(), "UPDATE ad SET title = 'new' WHERE id = 3; UPDATE seller SET name = 'Anna' WHERE id = 1")
	st.Must(t, err)
	e.WantLogged("1", "2", "3")

	// The triggers' user does not depend on the owners being the same.
	f.Exec("CREATE USER landlord WITHOUT LOGIN", "ALTER AUTHORIZATION ON SCHEMA::auditrelay TO landlord")
	f.Install(st.Ad, func(c *config.Config) { c.Source.Role = relay }) // a new owner loses the grants
	_, err = connect(t, appURL).ExecContext(t.Context(), "UPDATE ad SET title = 'newer' WHERE id = 3")
	st.Must(t, err)
	e.WantLogged("3")
	f.Exec("REVOKE VIEW DEFINITION FROM auditrelay_triggers")
	wantFinding(t, e.Findings(), health.Problem, "may not see definitions")

	f.Exec("REVOKE SELECT ON tag FROM " + relay)
	f.Exec(wantFinding(t, e.Findings(), health.Problem, "lacks SELECT"))
	f.Exec("CREATE FUNCTION dbo.hides(@id int) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS seen WHERE @id > 1",
		"CREATE SECURITY POLICY some_ads ADD FILTER PREDICATE dbo.hides(id) ON dbo.ad")
	wantFinding(t, e.Findings(), health.Problem, "would look deleted")
}
