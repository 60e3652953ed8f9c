package postgres_test

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source/postgres"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

// The application's statements succeed, and return what they would with no trigger.

// A shop whose owner is no superuser, with a role that may only use its tables.
func ownedShop(t *testing.T, settings string) (d db, e *st.Entity, owner, plain string) {
	d = newDB(t)
	owner, asOwner := d.role()
	plain, _ = d.role()
	d.Exec("GRANT CREATE ON DATABASE "+d.value("SELECT current_database()")+" TO "+owner, "GRANT ALL ON SCHEMA public TO "+owner, "SET ROLE "+owner,
		"CREATE TABLE seller (id serial PRIMARY KEY, name text)",
		"CREATE TABLE ad (id bigserial PRIMARY KEY, seller_id int REFERENCES seller, views int)",
		"CREATE TABLE image (ad_id bigint REFERENCES ad)",
		"GRANT ALL ON ALL TABLES IN SCHEMA public TO "+plain, "GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA public TO "+plain, "RESET ROLE")
	e = d.Install("ad: {table: ad, children: {images: {table: image}}, lookups: {seller: {table: seller, columns: [name]}}"+settings+"}", at(asOwner))
	return d, e, owner, plain
}

func TestLastvalAndCurrval(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{"statement": "", "row": ", row_triggers: [ad, image, seller]"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, e, owner, plain := ownedShop(t, settings)
			for i, role := range []string{owner, plain} {
				first := []int64{1000, -9223372036854775807}[i]
				d.Exec(fmt.Sprintf("ALTER SEQUENCE ad_id_seq MINVALUE -9223372036854775807 RESTART %d", first))
				as, id := "SET ROLE "+role+";", strconv.FormatInt(first, 10)
				got := d.value(as + `INSERT INTO ad DEFAULT VALUES; INSERT INTO image VALUES (lastval()); INSERT INTO image VALUES (lastval());
					UPDATE seller SET name = 'none'; INSERT INTO seller VALUES (-1 - (SELECT count(*) FROM seller)::int);
					SELECT concat_ws(' ', lastval(), currval('ad_id_seq'), (SELECT count(*) FROM image WHERE ad_id = lastval()))`)
				st.Equal(t, "lastval, currval and images", got, id+" "+id+" 2")
				e.WantLogged(id, id, id)
				got = d.value(as + "INSERT INTO seller DEFAULT VALUES; TRUNCATE image; SELECT lastval() = currval('seller_id_seq')")
				st.Equal(t, "lastval after a queued change and a TRUNCATE", got, "t")
				st.Must(t, e.Queue.Forget(t.Context(), e.Resolve().Blind))
			}

			got := d.value("SET ROLE " + plain + "; SELECT setval('seller_id_seq', 50); UPDATE ad SET views = 1; SELECT currval('seller_id_seq')")
			st.Equal(t, "currval in a session that has only set it", got, "50")
			fresh := d.Connect()
			fresh.Exec("SET ROLE "+plain, "UPDATE ad SET views = 2", "UPDATE ad SET views = 3")
			st.Equal(t, "lastval fails in a session that has used no sequence", fresh.Try("SELECT lastval()") != nil, true)
			st.Equal(t, "and is no id for the owner", d.value("SET ROLE "+owner+"; UPDATE ad SET views = 4; SELECT lastval()"), "-9223372036854775808")
		})
	}
}

func TestASequenceThatTheTriggersMayNotReadIsReported(t *testing.T) {
	t.Parallel()
	d, e, _, _ := ownedShop(t, "")
	d.Exec("CREATE SEQUENCE invoice START 70")
	d.Exec(wantFinding(t, advise(t, e), health.Warning, "may not read public.invoice"))
	st.Equal(t, "lastval", d.value("SELECT nextval('invoice'); INSERT INTO ad VALUES (1); SELECT lastval()"), "70")
}

func TestRowCounts(t *testing.T) {
	t.Parallel()
	eachTrigger(t, "n int", func(t *testing.T, d db) {
		d.Install("ad: {table: ad}")
		results, err := connect(t, d.URL).Exec(t.Context(), `INSERT INTO ad SELECT generate_series(1, 3); UPDATE ad SET n = 1 WHERE id < 3;
			DELETE FROM ad WHERE id = 1 RETURNING id; UPDATE ad SET n = 1 WHERE false`).ReadAll()
		st.Must(t, err)
		var tags []string
		for _, r := range results {
			tags = append(tags, r.CommandTag.String())
		}
		st.Equal(t, "tags", tags, []string{"INSERT 0 3", "UPDATE 2", "DELETE 1", "UPDATE 0"})
	})
}

// 65 subtransaction ids in one transaction slow every session of the server. A row
// has the id of the subtransaction that wrote it.
func TestWritesTakeNoSubtransactionID(t *testing.T) {
	t.Parallel()
	eachTrigger(t, "n int", func(t *testing.T, d db) {
		d.Install("ad: {table: ad}")
		for _, migration := range []string{"SELECT", "ALTER TABLE ad RENAME id TO code"} {
			d.Exec("TRUNCATE auditrelay.adaudit", "DELETE FROM ad", migration, "BEGIN", "TRUNCATE auditrelay.adaudit")
			for i := range 70 {
				d.Exec(fmt.Sprintf("INSERT INTO ad VALUES (%d), (%d)", i, 100+i))
			}
			d.Exec("COMMIT")
			st.Equal(t, "audit rows and their ids", d.value("SELECT count(*) || ' ' || count(DISTINCT xmin::text) FROM auditrelay.adaudit"), "140 1")
		}
	})
}

// wantFast checks that writes look up their columns only when they are planned. The
// slow way logs the same rows, and does that several times for each write.
func wantFast(d db, writes string) {
	d.t.Helper()
	const calls = `(SELECT coalesce(sum(pg_stat_get_xact_function_calls(oid)), 0) FROM pg_proc WHERE proname LIKE '%\_columns')`
	d.Exec("SET track_functions = 'all'", "BEGIN", strings.Repeat(writes+";", 7), "SELECT set_config('test.calls', "+calls+"::text, true)",
		strings.Repeat(writes+";", 40),
		"DO $$ BEGIN ASSERT "+calls+" - current_setting('test.calls')::int < 40, 'the slow way was taken'; END $$", "COMMIT")
}

func TestUnrelatedMigrationsLeaveWritesFast(t *testing.T) {
	t.Parallel()
	for _, cfg := range []string{"ad: {table: ad}", "ad: {table: ad, ignore: [views]}"} {
		eachTrigger(t, "spare int, price int, views int", func(t *testing.T, d db) {
			d.Install(cfg)
			for _, change := range []string{"ADD colour text", "DROP spare", "ALTER id TYPE bigint", "RENAME views TO hits", "DROP hits"} {
				d.Connect().Exec("ALTER TABLE ad " + change)
				wantFast(d, "INSERT INTO ad (id, price) VALUES (2, 0); UPDATE ad SET price = price + 1; DELETE FROM ad")
			}
		})
	}
}

// Each migration is undone again, so that only the note of the miss is left to tell of it.
func TestNoMigrationFailsAWrite(t *testing.T) {
	t.Parallel()
	const rename = "ALTER %s auditrelay.%s RENAME TO elsewhere"
	for name, c := range map[string]struct{ do, write, undo string }{
		"key to uuid": {"ALTER TABLE ad ALTER id TYPE uuid USING NULL", "INSERT INTO ad VALUES (gen_random_uuid())", "ALTER TABLE ad ALTER id TYPE int USING 1"},
		"key to text": {"ALTER TABLE ad ALTER id TYPE text", "INSERT INTO ad VALUES ('a')", "ALTER TABLE ad ALTER id TYPE int USING 1"},
		"key dropped": {"ALTER TABLE ad DROP id", "INSERT INTO ad (views) VALUES (1)", "DELETE FROM ad; ALTER TABLE ad ADD id int PRIMARY KEY"},
		"ignored column refuses NULL": {
			"CREATE DOMAIN filled AS int NOT NULL; INSERT INTO ad VALUES (1, 0); ALTER TABLE ad ALTER views TYPE filled",
			"UPDATE ad SET id = 2", "ALTER TABLE ad ALTER views TYPE int",
		},
		"audit table renamed": {fmt.Sprintf(rename, "TABLE", "adaudit"), "", "ALTER TABLE auditrelay.elsewhere RENAME TO adaudit"},
		"audit key renamed":   {"ALTER TABLE auditrelay.adaudit RENAME adid TO x", "", "ALTER TABLE auditrelay.adaudit RENAME x TO adid"},
		"audit key retyped":   {"ALTER TABLE auditrelay.adaudit ALTER adid TYPE date USING NULL", "", "ALTER TABLE auditrelay.adaudit ALTER adid TYPE bigint USING 0"},
		"function renamed":    {fmt.Sprintf(rename, "FUNCTION", "auditrelay_ad_columns"), "", "ALTER FUNCTION auditrelay.elsewhere RENAME TO auditrelay_ad_columns"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachTrigger(t, "views int", func(t *testing.T, d db) {
				e := d.Install("ad: {table: ad, ignore: [views]}")
				const writes = "INSERT INTO ad VALUES (1, 0); UPDATE ad SET id = 2; DELETE FROM ad"
				d.Exec(writes, "DELETE FROM auditrelay.adaudit") // so that the session has plans to keep
				migration := d.Connect()
				migration.Exec(c.do)
				d.Exec(cmp.Or(c.write, writes))
				migration.Exec(c.undo, "DELETE FROM ad")
				wantFinding(t, e.Source.Entity().Findings(), health.Problem, "failed to log a change")
				e = e.Source.Install()
				e.Logged()
				d.Exec("INSERT INTO ad (id, views) VALUES (7, 0)")
				e.WantLogged("7")
			})
		})
	}
}

func TestWritesGoOnWithoutOurObjects(t *testing.T) {
	t.Parallel()
	for ddl, says := range map[string]string{
		"DROP TABLE auditrelay.adaudit":                          "audit table auditrelay.adaudit does not exist",
		"DROP TABLE auditrelay.adauditqueue":                     "queue table auditrelay.adauditqueue does not exist",
		"DROP TABLE auditrelay.adaudit, auditrelay.adauditqueue": "does not exist",
		"DROP SEQUENCE auditrelay.auditrelay_ad_lastval":         "which the triggers use",
		"DROP SEQUENCE auditrelay.auditrelay_ad_missed":          "which the triggers use",
		"DROP FUNCTION auditrelay.auditrelay_ad_columns":         "which the triggers use",
		"TRUNCATE auditrelay.adaudit RESTART IDENTITY":           "has not started",
		"ALTER SCHEMA auditrelay RENAME TO elsewhere":            "does not log everything",
		"DROP SCHEMA auditrelay CASCADE":                         "does not exist",
	} {
		t.Run(ddl, func(t *testing.T) {
			t.Parallel()
			d := newShop(t)
			e := d.Install(st.Ad)
			const writes = "UPDATE ad SET title = title || '!'; UPDATE seller SET name = name || '!'; UPDATE image SET url = url || '!'; TRUNCATE caption"
			d.Exec(writes)
			layout := e.Layout()
			d.Connect().Exec(ddl)
			d.Exec(writes)
			d.Connect().Exec(writes)
			wantFinding(t, e.Reopen().Findings(), health.Problem, says)
			e.Source.Install()
			e = e.Reopen()
			st.Equal(t, "the layout tells of the gap", e.Layout() != layout, true)
			st.Must(t, e.Queue.Forget(t.Context(), e.Resolve().Blind))
			e.Logged()
			d.Exec("DELETE FROM ad WHERE id = 3")
			e.WantLogged("3", "3")
		})
	}
}

func TestAWriteThatWaitsForTheDropOfTheAuditTable(t *testing.T) {
	t.Parallel()
	eachTrigger(t, "n int", func(t *testing.T, d db) {
		d.Install("ad: {table: ad}")
		d.Exec("INSERT INTO ad VALUES (1)")
		migration := d.Begin("DROP TABLE auditrelay.adaudit")
		done := make(chan error, 1)
		go func() { done <- d.Try("INSERT INTO ad VALUES (2)") }()
		awaitLockWait(t, d)
		migration.Exec("COMMIT")
		st.Must(t, <-done)
	})
}

func awaitLockWait(t *testing.T, d db) {
	t.Helper()
	testenv.Eventually(t, "a session waits for a lock", func() error {
		if d.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") == "0" {
			return context.DeadlineExceeded
		}
		return nil
	})
}

// A lock on a sequence outlasts a rolled-back subtransaction, and one on a table does not. So a
// writer can hold the audit table's sequence alone, while DROP TABLE takes the table first.
func TestAWriteSurvivesADeadlockWithTheDropOfTheAuditTable(t *testing.T) {
	t.Parallel()
	eachTrigger(t, "n int", func(t *testing.T, d db) {
		d.Install("ad: {table: ad}")
		writer := d.Begin("SET LOCAL deadlock_timeout = '10ms'; SAVEPOINT s; INSERT INTO ad VALUES (1); ROLLBACK TO s")
		migration, done := d.Connect(), make(chan error, 1)
		go func() { done <- migration.Try("SET deadlock_timeout = '1h'; DROP TABLE auditrelay.adaudit") }()
		awaitLockWait(t, d)
		const awaited = "SELECT relname::text FROM pg_locks JOIN pg_class c ON c.oid = relation JOIN pg_database d ON d.oid = database " +
			"WHERE NOT granted AND datname = current_database()"
		st.Equal(t, "what the drop waits for", d.value(awaited), "adaudit_seq")
		writer.Exec("INSERT INTO ad VALUES (2)", "COMMIT")
		st.Must(t, <-done)
		st.Equal(t, "the ads", d.value("SELECT string_agg(id::text, ' ') FROM ad"), "2")
	})
}

// A repair that ran before the commit would not see the change.
func TestAMissStopsTheEntityUntilItsTransactionEnds(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	s := d.Source(st.Ad)
	s.Database.(*postgres.Database).WarnAtOnce()
	e := s.Install()
	layout := e.Layout()
	lock := d.Begin("LOCK auditrelay.adaudit")
	write := d.Begin("SET LOCAL lock_timeout = 1", "UPDATE ad SET title = 'unlogged'")
	lock.Exec("ROLLBACK")
	wantFinding(t, e.Findings(), health.Problem, "just failed to log")
	write.Exec("COMMIT")
	wantFinding(t, e.Findings(), health.Warning, "failed to log a change, last at")
	st.Equal(t, "the layout asks for a repair", e.Layout() != layout, true)
	e.WantLogged()
}

func TestAKeyThatAnAdoptedTableCannotHold(t *testing.T) {
	t.Parallel()
	for column, key := range map[string]string{"int": "5000000000", "varchar(3)": "1234", "numeric(3)": "1234"} {
		eachTrigger(t, "n int", func(t *testing.T, d db) {
			d.Exec("CREATE TABLE adaudit (adauditid serial PRIMARY KEY, adid " + column + ", auditdate timestamp)")
			e := d.Install("ad: {table: ad}")
			d.Exec("ALTER TABLE ad ALTER id TYPE bigint", "INSERT INTO ad VALUES (123)", "INSERT INTO ad VALUES ("+key+")")
			e.WantLogged("123")
			wantFinding(t, e.Source.Entity().Findings(), health.Problem, "just failed to log")
		})
	}
}

func TestAStatementTooLargeToCollect(t *testing.T) {
	t.Parallel()
	d := newDB(t, "CREATE TABLE ad (id int PRIMARY KEY, price int, views int)")
	d.Install("ad: {table: ad, ignore: [views]}")
	for _, step := range [][2]string{
		{"INSERT INTO ad SELECT generate_series(1, 100002), 0, 0", "100002 100002"},
		{"UPDATE ad SET views = 1, price = (id > 2)::int", "100000 100000"},
		{"ALTER TABLE ad RENAME id TO code; DELETE FROM ad", "100002 100002"},
	} {
		st.Equal(t, step[0], d.value("TRUNCATE auditrelay.adaudit; SELECT nextval('auditrelay.adaudit_seq');"+step[0]+
			"; SELECT count(*) || ' ' || count(DISTINCT adid) FROM auditrelay.adaudit"), step[1])
	}
}

func TestIgnoringAColumnOfLongRowsWritesNoTemporaryFile(t *testing.T) {
	t.Parallel()
	d := newDB(t, "CREATE TABLE ad (id int PRIMARY KEY, body text, views int)",
		"INSERT INTO ad SELECT i, (SELECT string_agg(md5(i::text || j), '') FROM generate_series(1, 1600) j), 0 FROM generate_series(1, 300) i")
	e := d.Install("ad: {table: ad, ignore: [views]}")
	d.Exec("SET work_mem = '1MB'", "SET temp_file_limit = 0", "UPDATE ad SET views = 1, body = CASE WHEN id = 7 THEN body || '!' ELSE body END")
	e.WantLogged("7")
}

// A statement trigger's transition tables leave 8 KB behind for each subtransaction.
func TestRowTriggersKeepNoMemoryForASubtransaction(t *testing.T) {
	t.Parallel()
	d := newDB(t, "CREATE TABLE ad (id int PRIMARY KEY)")
	e := d.Install("ad: {table: ad, row_triggers: [ad]}")
	names := d.value("SELECT string_agg(tgname, ' ' ORDER BY tgname) FROM pg_trigger WHERE tgrelid = 'ad'::regclass")
	st.Equal(t, "triggers", names, "auditrelay_ad_row auditrelay_ad_truncate")
	const resident = "substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\\s*(\\d+)')::int"
	grown, err := strconv.Atoi(d.value(`CREATE FUNCTION pg_temp.grow() RETURNS int LANGUAGE plpgsql AS $$ DECLARE before int := ` + resident + `; BEGIN
		FOR i IN 1..10000 LOOP BEGIN INSERT INTO ad VALUES (i); EXCEPTION WHEN unique_violation THEN END; END LOOP;
		RETURN ` + resident + ` - before; END $$; SELECT pg_temp.grow()`))
	st.Must(t, err)
	if grown > 20_000 {
		t.Errorf("the backend grew by %d KB in 10,000 subtransactions", grown)
	}
	st.Equal(t, "audit rows", len(e.Logged()), 10000)
	d.Source("ad: {table: ad}").Entity().Layout() // the config and the triggers need not switch together
}

func TestEnableTriggerAll(t *testing.T) {
	t.Parallel()
	for _, cfg := range []string{"ad: {table: ad}", "ad: {table: ad, row_triggers: [ad]}"} {
		d := newShop(t)
		e := d.Install(cfg)
		layout := e.Layout()
		d.Exec("ALTER TABLE ad DISABLE TRIGGER ALL", "UPDATE ad SET title = 'fixture'")
		wantFinding(t, e.Findings(), health.Problem, "is disabled")
		d.Exec("ALTER TABLE ad ENABLE TRIGGER ALL", "UPDATE ad SET title = 'once' WHERE id = 1")
		e.WantLogged("1")
		st.Equal(t, "the layout asks for a repair", e.Layout() != layout, true)
		wantFinding(t, e.Findings(), health.Warning, "session_replication_role = replica would not be captured")
	}
}

func TestANewInstallationKeepsToItself(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	anon, _ := d.role()
	for _, kind := range []string{"TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"} {
		d.Exec("ALTER DEFAULT PRIVILEGES GRANT ALL ON " + kind + " TO " + anon)
	}
	const inPublic = `SELECT (SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace)
		+ (SELECT count(*) FROM pg_proc WHERE pronamespace = 'public'::regnamespace)`
	before := d.value(inPublic)
	e := d.Install(st.Ad, func(c *config.Config) { c.Name = "Feed-1" })
	st.Equal(t, "audit table", e.Audit.Table.String(), `"feed-1".adaudit`)
	st.Equal(t, "objects in public", d.value(inPublic), before)
	granted := d.value(strings.ReplaceAll(`SELECT string_agg(name, ' ') FROM (
		SELECT relname::text FROM pg_class WHERE relnamespace = OURS AND CASE relkind
			WHEN 'S' THEN has_sequence_privilege('`+anon+`', oid, 'SELECT, USAGE, UPDATE')
			WHEN 'r' THEN has_table_privilege('`+anon+`', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE') END
		UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = OURS AND has_function_privilege('`+anon+`', oid, 'EXECUTE')
		UNION ALL SELECT 'schema' WHERE has_schema_privilege('`+anon+`', OURS, 'USAGE, CREATE')) granted (name)`, "OURS", `'"feed-1"'::regnamespace`))
	st.Equal(t, "what the role may use", granted, "feed-1_ad_lastval")
}

func TestASchemaThatWouldShadowTheApplicationsIsRefused(t *testing.T) {
	t.Parallel()
	d, _, owner, _ := ownedShop(t, "")
	login := d.urlWith(func(u *url.URL) { u.User = url.UserPassword(owner, owner) })
	s := d.Source("item: {table: seller}", at(login), func(c *config.Config) { c.Name = owner })
	wantError(t, s.Apply(t.Context(), s.Script()), health.Stop, "would come first on a role's search_path")
}

func TestRowSecurityOnTheAuditTableFailsNoWrite(t *testing.T) {
	t.Parallel()
	d, e, _, _ := ownedShop(t, "")
	d.Exec("INSERT INTO ad DEFAULT VALUES", "ALTER TABLE adaudit ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
		"INSERT INTO ad DEFAULT VALUES", "ALTER TABLE adaudit DISABLE ROW LEVEL SECURITY")
	wantFinding(t, e.Findings(), health.Problem, "just failed to log")
}
