package pipeline

import (
	"context"
	"fmt"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const migratedAd = brisk + `table: ad
	columns: [title, note, price, grid]
	children: {images: {table: image, columns: [url]}}
	lookups: {seller: {table: seller, columns: [name]}}`

// migrate runs one migration of testdata/migrate.py, and returns what it prints.
func migrate(t *testing.T, databaseURL, name string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testenv.Tool(t, "python"), "testdata/migrate.py", databaseURL, name).CombinedOutput()
	if err != nil {
		t.Fatalf("migration %s: %v\n%s", name, err, out)
	}
	return strings.TrimSpace(string(out))
}

// application writes until it is stopped, on connections that outlast every migration.
// No statement may fail. An image gets its ad from lastval(), and must have the right one.
func application(t *testing.T, databaseURL string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writers errgroup.Group
	for _, statements := range [][]string{
		{
			"INSERT INTO app.ad (title) VALUES ('new ' || $1::int)",
			"INSERT INTO app.image (ad_id, url) SELECT lastval(), 'of ' || max(id) FROM app.ad WHERE $1 > 0",
		},
		{"UPDATE app.ad SET title = 'edit ' || $1::int WHERE id = 3 + $1 % 20", "UPDATE ad SET price = $1::int WHERE seller_id = 3 + $1 % 20"},
		{"UPDATE seller SET name = 'name ' || $1::int WHERE id = 3 + $1 % 20", "DELETE FROM app.image WHERE id = 3 * $1"},
		{"INSERT INTO coupon SELECT WHERE $1 > 0"},
	} {
		conn, err := pgx.Connect(ctx, databaseURL)
		must(t, err)
		writers.Go(func() error {
			defer conn.Close(context.Background())
			pace := time.NewTicker(200 * time.Millisecond)
			defer pace.Stop()
			for n := 1; ctx.Err() == nil; n++ {
				for _, sql := range statements {
					if _, err := conn.Exec(context.Background(), sql, n); err != nil {
						return fmt.Errorf("%s: %w", sql, err)
					}
				}
				<-pace.C
			}
			return nil
		})
	}
	stop = func() {
		cancel()
		if err := writers.Wait(); err != nil {
			t.Errorf("a write of the application failed: %v", err)
		}
	}
	t.Cleanup(stop)
	return stop
}

// shows waits until an ad's latest record has some text in it, as JSON.
func shows(t *testing.T, ads *rig.Subscriber, id int64, text string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("ad %d to show %s", id, text), func() error {
		records := ofAd(ads, id)
		if len(records) == 0 {
			return fmt.Errorf("it has no record")
		}
		if got := state(t, records[len(records)-1]); !strings.Contains(got, text) {
			return fmt.Errorf("it is %s", got)
		}
		return nil
	})
}

// verifies waits until verify finds nothing, which takes any repair to have ended.
func verifies(r *rig.Rig, name string) {
	r.T.Helper()
	testenv.Eventually(r.T, "verify to end clean", func() error {
		if p := r.Start("verify", name); p.Wait() != 0 {
			return fmt.Errorf("%s%s", p.Stdout(), p.Stderr())
		}
		return nil
	})
}

// One process, whose config is never edited, goes through each kind of migration.
func TestMigrationsUnderLoad(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	database := r.DatabaseURL
	address, err := url.Parse(database)
	must(t, err)
	link := testenv.Proxy(t, address.Host)
	// The shared server takes any password, so one URL leads to both.
	cluster := testenv.Postgres(t)
	login, err := url.Parse(cluster.URL("postgres"))
	must(t, err)
	address.Host, address.User = link.Addr(), login.User
	r.DatabaseURL = address.String()

	migrate(t, database, "create")
	r.Exec(`INSERT INTO seller SELECT i, 'seller' FROM generate_series(1, 30) i;
		INSERT INTO ad (seller_id, title, note, price) SELECT i, 'bike', 'rusty', 9.5 FROM generate_series(1, 30) i`)
	r.ConfigureAll("entities:\n" + entity(r, "ad", migratedAd) + entity(r, "coupon", brisk+"table: coupon"))
	r.Run(0, "triggers", "install")
	r.Run(0, "schemas", "print", "--dir", "avro")
	ci := func(code int) string { return r.Run(code, "doctor", "--only", "source", "--schemas", "avro").Stdout() }
	ci(0)
	service := r.Serve()
	ads := r.Subscribe("ad")
	stopWriting := application(t, database)
	equal(t, "the tables that autogenerate sees", migrate(t, database, "autogenerate"), "ad coupon image seller")

	for _, step := range []struct{ migration, write, shows, warns string }{
		{"rename_column", "UPDATE app.ad SET title = 'renamed' WHERE id = 1", `"title":"renamed"`, "rename: {headline: title}"},
		{"rename_key_and_join", "INSERT INTO app.image (id, ad_id, url) VALUES (-1, 1, 'joined')", `"url":"joined"`, "rename: {number: id}"},
		{"rename_table", "UPDATE picture SET url = 'moved' WHERE id = -1", `"url":"moved"`, "change image to public.picture"},
		{"drop_column", "SELECT", `"note":null`, "take out note"},
		{"change_scale", "UPDATE ad SET price = 7.25 WHERE number = 1", `"price":"29/4"`, "decimal(8,2)"},
	} {
		migrate(t, database, step.migration)
		r.Exec(step.write)
		shows(t, ads, 1, step.shows)
		service.AwaitLog(step.warns)
		mentions(t, ci(3), step.warns)
	}
	r.Exec("UPDATE ad SET price = 7.255 WHERE number = 1")
	service.AwaitLog("msg=parked")
	mentions(t, r.Run(3, "dead-letters", "list", "ad").Stdout(), "price", "7.255")
	r.Exec("UPDATE ad SET price = 7.5 WHERE number = 1")
	shows(t, ads, 1, `"price":"15/2"`)

	migrate(t, database, "load_fixture")
	shows(t, ads, 2, `"title":"fixture"`)
	migrate(t, database, "swap_table")
	shows(t, ads, 1, `"name":"SELLER"`)
	verifies(r, "ad")
	if strings.Contains(service.Stderr(), "msg=stopped") {
		t.Fatal("the entity stopped")
	}

	// Here a person is needed, and does what the message says.
	migrate(t, database, "drop_audit_tables")
	r.Exec("UPDATE ad SET headline = 'unlogged' WHERE number = 1")
	mentions(t, awaitState(t, service, "stopped").Fix, "auditrelay triggers install")
	r.Run(0, "triggers", "install")
	shows(t, ads, 1, `"title":"unlogged"`)

	migrate(t, database, "key_to_uuid")
	service.AwaitLog("give the entity a new name")
	mentions(t, ci(3), "is of type uuid")
	stopWriting()
	verifies(r, "ad")
	const misplaced = "SELECT count(*) FROM picture WHERE id > 0 AND url <> 'of ' || advert"
	equal(t, "images under another id than their ad's", one[int](r, misplaced), 0)

	// A dump, restored into a new cluster to which the name then moves.
	dump, err := exec.CommandContext(t.Context(), cluster.Program("pg_dump"), "--create", "-d", database).Output()
	must(t, err)
	restore := exec.CommandContext(t.Context(), cluster.Program("psql"), "-X", "-v", "ON_ERROR_STOP=1", "-d", cluster.URL("postgres"))
	restore.Stdin = strings.NewReader(string(dump))
	must(t, restore.Run())
	link.Move(cluster.Addr())
	link.Cut()
	restored := r.Elsewhere(cluster.URL(strings.TrimPrefix(address.Path, "/")))
	stopWriting = application(t, restored.DatabaseURL)
	restored.Exec("UPDATE picture SET url = 'restored' WHERE id = -1")
	shows(t, ads, 1, `"url":"restored"`)
	shows(t, ads, 1, `"grid":{"array":[{"array":[1,2]},{"array":[3,4]}]}`)
	service.Stop()

	r.ConfigureAll("entities:\n" + entity(r, "ad", migratedAd) + entity(r, "coupon2", brisk+"table: coupon"))
	r.Run(0, "triggers", "install", "--prune")
	r.Serve()
	stopWriting()
	converges(restored, r.Subscribe("coupon2"), "SELECT to_jsonb(coupon) FROM coupon")
	verifies(r, "ad")
	verifies(r, "coupon2")
	equal(t, "ads on the topic", len(compacted(ads)), one[int](restored, "SELECT count(*) FROM ad"))
	noTombstones(t, ads)
	equal(t, "value schemas", versions(r, "ad-value"), 1)
	r.Run(0, "dead-letters", "list", "ad")
	mentions(t, r.Run(0, "doctor").Stdout(), `"title" of public.ad is now "headline"`, "other triggers: none")
}
