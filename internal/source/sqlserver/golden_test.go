package sqlserver

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

var update = flag.Bool("update", false, "rewrite the golden file")

const nested = `where: "status = 'active'", ignore: [views], audit: {keep: 7d},
  children: {
    images: {table: image, join: {ad_id: id}, order_by: [weight desc, id]},
    tags: {table: tag, through: {table: ad_tag, join: {ad_id: id}}, join: {id: tag_id}}},
  lookups: {seller: {table: seller, columns: [name], join: {id: seller_id}, where: name IS NOT NULL}}`

// busy answers as a server with something to do in every table, so that each
// operation gets to its last statement.
func busy(batch string, _ map[string]any) ([]values, error) {
	for part, rows := range map[string][]values{
		"SELECT TOP (@limit) 'row'": {{"server", "a", int64(1), int64(0)}},
		"sys.dm_tran_locks":         {{"server", "a"}, {"DATABASE", int64(0), int64(51)}},
		"'ProductVersion'":          {{"server", "16.0", "relay", int64(1), int64(9), int64(1)}},
		"current_value":             {{int64(5)}},
		"DESC);":                    {{int64(1), int64(5)}},
		"q.route IN (":              {{int64(1), "seller(id)", `{"k1":"4"}`}},
		"q.progress IS NOT NULL":    {{int64(1), "tags(id)", `{"k1":"new"}`, atStart}},
	} {
		if strings.Contains(batch, part) {
			return rows, nil
		}
	}
	return nil, nil
}

// TestStatements holds every batch that the source sends against a golden file,
// and has an independent parser read them.
func TestStatements(t *testing.T) {
	t.Parallel()
	var text strings.Builder
	batches, seen := map[string]string{"guard": guard}, []string{}
	record := func(f *fake, name string) {
		for i, batch := range f.batches {
			if !slices.Contains(seen, batch) {
				seen, batches[fmt.Sprint(name, ", batch ", i+1)] = append(seen, batch), batch
				fmt.Fprintf(&text, "-- %s\n%s\nGO\n\n", name, strings.TrimSpace(batch))
			}
		}
		f.batches = nil
	}
	record(&fake{batches: []string{guard}}, "each session")

	ctx, keys, holes := t.Context(), []row.Key{{int64(1)}}, []source.Range{{First: 1, Last: 2}}
	for _, mode := range []struct {
		name      string
		isolation isolation
	}{{"with READ_COMMITTED_SNAPSHOT", snapshotAlways}, {"with no snapshots", locking}} {
		f := &fake{isolation: mode.isolation, reply: busy}
		e, err := f.open(t, nested)
		st.Must(t, err)
		record(f, "Open, "+mode.name)
		for _, step := range []struct {
			name string
			run  func() error
		}{
			{"Check", func() error { _, _, err := e.Checker.Check(ctx); return err }},
			{"Advise", func() error { _, err := e.Checker.Advise(ctx); return err }},
			{"Poll", func() error { _, err := e.Log.Poll(ctx, 3, holes, 10); return err }},
			{"Sequence", func() error { _, err := e.Log.Sequence(ctx); return err }},
			{"Span", func() error { _, err := e.History.Span(ctx, time.Unix(1, 0)); return err }},
			{"Read", func() error { _, err := e.History.Read(ctx, holes, 10); return err }},
			{"Prune", func() error { _, err := e.History.Prune(ctx, 3, time.Hour, 10); return err }},
			{"Fetch", func() error { _, err := e.Fetcher.Fetch(ctx, keys); return err }},
			{"Keys", func() error { _, _, err := e.Scanner.Keys(ctx, source.Position{"1"}, 10); return err }},
			{"Estimate", func() error { _, err := e.Scanner.Estimate(ctx); return err }},
			{"Resolve", func() error { _, err := e.Queue.Resolve(ctx); return err }},
			{"FanOut", func() error { _, _, err := e.Queue.FanOut(ctx, 10); return err }},
			{"Waiting", func() error { _, err := e.Queue.Waiting(ctx, keys); return err }},
			{"Forget", func() error { return e.Queue.Forget(ctx, []int64{1}) }},
			{"the queue's Span", func() error { _, err := e.Queue.Span(ctx); return err }},
		} {
			if err := step.run(); err != nil {
				t.Fatalf("%s: %v", step.name, err)
			}
			record(f, step.name+", "+mode.name)
		}
	}

	f := &fake{isolation: snapshotOnRequest, reply: busy}
	e, err := f.open(t, "columns: [title]")
	st.Must(t, err)
	f.batches = nil
	_, err = e.Fetcher.Fetch(ctx, keys)
	st.Must(t, err)
	record(f, "Fetch, with ALLOW_SNAPSHOT_ISOLATION")
	_, _ = f.open(t, "fetch: {sql: SELECT id FROM @keys}") // the fake cannot describe it
	f.batches = f.batches[len(f.batches)-1:]
	record(f, "Open, with fetch.sql")

	f = &fake{isolation: locking}
	e, err = f.open(t, "ignore: [views]")
	st.Must(t, err)
	f.batches = nil
	tallyAllSigns(t, f, e)
	record(f, "Tally, with no snapshots")

	const path = "testdata/statements.sql"
	if *update {
		st.Must(t, os.WriteFile(path, []byte(text.String()), 0o644))
	}
	if golden, err := os.ReadFile(path); err != nil || string(golden) != text.String() {
		t.Errorf("%s has changed (%v); run `go test ./internal/source/sqlserver -update` and review the difference", path, err)
	}
	testenv.ParseTSQL(t, batches)
}
