package postgres_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/localpg"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

// Dumps and logical replication.

// dumpInto is pg_dump | psql, which stops at the first error.
func (d db) dumpInto(target db, flags ...string) {
	d.t.Helper()
	programs, err := localpg.Find()
	st.Must(d.t, err)
	dump, err := exec.CommandContext(d.t.Context(), filepath.Join(programs, "pg_dump"), append(flags, "--no-publications", "-d", d.URL)...).Output()
	st.Must(d.t, err)
	load := exec.CommandContext(d.t.Context(), filepath.Join(programs, "psql"), "-X", "-v", "ON_ERROR_STOP=1", "-d", target.URL)
	load.Stdin = strings.NewReader(string(dump))
	if out, err := load.CombinedOutput(); err != nil {
		d.t.Fatalf("psql: %v\n%s", err, out)
	}
}

func TestDumpAndRestore(t *testing.T) {
	t.Parallel()
	const cfg = "ad: {table: ad, columns: [title, grid], children: {images: {table: image, columns: [url]}}}"
	for name, passes := range map[string][][]string{"whole": {nil}, "schema, then data": {{"-s"}, {"-a"}}} {
		// A dump loads the tables in the order of their schemas' names.
		for _, schema := range []string{"auditrelay", "relay"} {
			t.Run(name+" in "+schema, func(t *testing.T) {
				t.Parallel()
				named := func(c *config.Config) { c.Name = schema }
				d := newDB(t, "CREATE TABLE ad (spare int, id int PRIMARY KEY, title text, grid int[][])",
					"CREATE TABLE image (spare int, ad_id int REFERENCES ad, price int, url text)", "ALTER TABLE ad DROP spare", "ALTER TABLE image DROP spare")
				e := d.Install(cfg, named)
				d.Exec("INSERT INTO ad VALUES (1, 'bike', '{{1,2},{3,4}}'), (2, 'sofa', NULL)", "INSERT INTO image VALUES (1, 77, 'front')",
					"ALTER TABLE ad RENAME title TO headline")
				e = e.Reopen()
				e.WantLogged("1", "1", "2")
				shape := e.Shape()

				restored := newDB(t)
				for _, flags := range passes {
					d.dumpInto(restored, flags...)
				}
				e.Source = restored.Source(cfg, named)
				for range 2 {
					e = e.Reopen()
					st.Equal(t, "shape", e.Shape(), shape)
				}
				e.Layout()
				e.WantState("1", "(1 bike [[1 2] [3 4]] [(front)])")
				restored.Exec("INSERT INTO image VALUES (2, 88, 'top')")
				e.WantLogged("2")
				st.Equal(t, "audit rows", len(e.Poll(0, nil, 10).Rows), 4)
				wantFast(restored, "UPDATE image SET price = price + 1")
			})
		}
	}
}

// replicated returns a publisher with a shop, and an empty database on the same server.
func replicated(t *testing.T) (blue, green db, subscribe func()) {
	server := testenv.Postgres(t, "wal_level=logical", "wal_retrieve_retry_interval=100ms")
	on := func(database string) st.Backend {
		private := backend()
		private.Create = func(*testing.T) string { return server.URL(database) }
		return private
	}
	blue = db{st.Shop(t, on("postgres")), t}
	blue.Exec("CREATE DATABASE green")
	green = db{st.New(t, on("green")), t}
	return blue, green, func() {
		// On one server, CREATE SUBSCRIPTION would wait for itself to make the slot.
		blue.Exec("CREATE PUBLICATION everything FOR ALL TABLES", "SELECT pg_create_logical_replication_slot('green', 'pgoutput')")
		green.Exec("CREATE SUBSCRIPTION green CONNECTION '" + blue.URL + "' PUBLICATION everything WITH (create_slot = false)")
	}
}

func wantReplicated(blue, green db, query string) {
	blue.t.Helper()
	testenv.Eventually(blue.t, "the subscriber has caught up", func() error {
		if want, got := blue.value(query), green.value(query); got != want {
			return fmt.Errorf("%s gives %s, not %s", query, got, want)
		}
		if syncing := green.value("SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'"); syncing != "0" {
			return fmt.Errorf("%s tables are not ready", syncing)
		}
		return nil
	})
}

const titles = "SELECT string_agg(title, ' ' ORDER BY id) FROM ad"

func TestInstallingUnderAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	blue, green, subscribe := replicated(t)
	blue.dumpInto(green, "-s")
	subscribe()

	s := blue.Source(st.Ad)
	err := s.Apply(t.Context(), s.Script())
	wantError(t, err, health.Stop, "halt every subscriber")
	st.Equal(t, "schemas made", blue.value("SELECT count(*) FROM pg_namespace WHERE nspname = 'auditrelay'"), "0")

	// The steps that the refusal names.
	_, ddl, _ := strings.Cut(health.FixOf(err), "on each subscriber: ")
	ddl, options, _ := strings.Cut(ddl, "Then install with PGOPTIONS='-c ")
	setting, _, _ := strings.Cut(options, "'")
	green.Exec(ddl)
	blue.setDefaults(setting)
	e := blue.Install(st.Ad)

	blue.Exec("UPDATE ad SET title = 'logged' WHERE id = 1", "UPDATE seller SET name = 'Anna'")
	e.WantLogged("1", "1", "2")
	blue.Exec("DELETE FROM auditrelay.adaudit", "UPDATE ad SET title = 'later' WHERE id = 2")
	wantReplicated(blue, green, titles)
}

func TestBlueGreenUpgrade(t *testing.T) {
	t.Parallel()
	blue, green, subscribe := replicated(t)
	e := blue.Install(st.Ad)
	blue.Exec("UPDATE ad SET title = 'before'")
	blue.dumpInto(green, "-s")
	subscribe()
	const audit = "SELECT string_agg(a::text, ' ' ORDER BY adauditid) FROM auditrelay.adaudit a"
	wantReplicated(blue, green, audit)
	wantFinding(t, green.Source(st.Ad).Entity().Findings(), health.Problem, "has not started")

	// Sequences are often copied ahead of the switch, while rows still arrive.
	copySequence := func() {
		green.Exec("SELECT setval('auditrelay.adaudit_seq', " + blue.value("SELECT last_value FROM auditrelay.adaudit_seq") + ")")
	}
	copySequence()
	blue.Exec("UPDATE ad SET title = 'meanwhile' WHERE id = 1", "TRUNCATE caption")
	st.Must(t, e.Queue.Forget(t.Context(), e.Resolve().Blind))
	blue.Exec("UPDATE ad SET title = 'last' WHERE id = 2")
	wantReplicated(blue, green, audit)
	wantReplicated(blue, green, titles)
	st.Equal(t, "logged on blue", len(e.Logged()), 6)

	green.Exec("DROP SUBSCRIPTION green")
	copySequence()
	e.Source = green.Source(st.Ad)
	e = e.Reopen()
	e.Layout()
	green.Exec("UPDATE ad SET title = 'green' WHERE id = 3")
	e.WantLogged("3")
}

// Nobody copied our sequence, so the ids of the rows that were replicated would be handed out again.
func TestASwitchThatForgetsTheSequence(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	e := d.Install(st.Ad)
	d.Exec("UPDATE ad SET title = 'before'")
	e.Logged()
	d.Exec("UPDATE tag SET name = 'queued' WHERE id = 1")
	green := newDB(t)
	d.dumpInto(green, "--exclude-table-data=auditrelay.*_seq", "--no-acl")
	green.Exec("UPDATE ad SET title = 'unlogged'")
	e.Source = green.Source(st.Ad)
	e = e.Reopen()
	wantFinding(t, e.Findings(), health.Problem, "has not started")
	wantFinding(t, e.Findings(), health.Warning, "lastval() can fail")
	wantFinding(t, e.Findings(), health.Warning, "has been restored since the install")
	e.Source.Install()
	green.Exec("UPDATE ad SET title = 'logged' WHERE id = 3", "UPDATE tag SET name = 'again' WHERE id = 1")
	e.WantLogged("1", "3")
	for _, f := range e.Reopen().Findings() {
		st.Equal(t, f.Message, f.Level, health.OK)
	}
}

func TestTriggersOnASubscriber(t *testing.T) {
	t.Parallel()
	blue, green, subscribe := replicated(t)
	blue.dumpInto(green, "-s")
	subscribe()
	wantReplicated(blue, green, titles)
	e := green.Install(st.Ad)
	blue.Exec("UPDATE ad SET title = 'replicated' WHERE id = 2")
	wantReplicated(blue, green, titles)
	e.WantLogged("2")
	green.Exec("ALTER TABLE ad ENABLE TRIGGER ALL")
	wantFinding(t, e.Findings(), health.Problem, "disabled for some or all sessions")
}
