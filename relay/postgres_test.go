package relay

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/source/postgres"
)

// The model's assumptions, on a real server: a hole's row commits before each of
// the relay's statements in turn.
func TestHoleFilledBetweenAnyTwoStatementsArrivesOnce(t *testing.T) {
	ctx, url := t.Context(), testenv.Database(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	session := func() func(string) {
		conn, err := pgx.Connect(ctx, url)
		must(err)
		t.Cleanup(func() { _ = conn.Close(ctx) })
		return func(sql string) { _, err := conn.Exec(ctx, sql); must(err) }
	}
	slow, quick := session(), session()
	quick("CREATE TABLE ad (id serial PRIMARY KEY)")
	cfg, err := config.Parse("test", fmt.Appendf(nil, "source: {url: %q}\nentities: {ad: {table: ad}}", url), config.SourceSection|config.EntitiesSection, nil, nil)
	must(err)
	db, err := postgres.New(cfg)
	must(err)
	defer db.Close()
	e, err := db.Open(ctx, "ad", entity.Memory{})
	must(err)
	script, err := db.InstallScript([]*entity.Entity{e.Entity}, false)
	must(err)
	must(db.Apply(ctx, script))
	e, err = db.Open(ctx, "ad", entity.Memory{})
	must(err)

	c := newCursor(0, nil, maxHoles)
	for point := range 7 {
		first := c.mark + 1
		slow("BEGIN; INSERT INTO ad DEFAULT VALUES")
		quick("INSERT INTO ad DEFAULT VALUES")
		var statements int
		beforeStatement := func() {
			if statements++; statements == point+1 {
				slow("COMMIT")
			}
		}
		var got []int64
		for range 7 {
			if len(c.holes) > 0 {
				beforeStatement()
				holders, err := e.Log.Holders(ctx)
				must(err)
				c.observe(holders)
			}
			beforeStatement()
			asked := c.due(holesPerPoll)
			page, err := e.Log.Poll(ctx, c.mark, asked, pageSize)
			must(err)
			rows, _ := c.advance(asked, page, pageSize)
			for _, r := range rows {
				got = append(got, r.ID)
			}
		}
		if slices.Sort(got); !slices.Equal(got, []int64{first, first + 1}) || len(c.holes) > 0 {
			t.Fatalf("commit before statement %d: got %v with holes %v", point+1, got, c.ranges())
		}
	}
}
