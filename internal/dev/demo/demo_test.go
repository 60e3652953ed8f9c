package demo

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestMain(m *testing.M) {
	// BigQuery's client starts this one when it is imported.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("go.opencensus.io/stats/view.(*worker).start"))
}

func TestTheLongestEditIsSixtyWrites(t *testing.T) {
	if got := len(edit(1, func(n int) int { return n - 1 })); got != 60 {
		t.Errorf("got %d writes", got)
	}
}

func start(t *testing.T) *Demo {
	t.Helper()
	d, err := Start(t.Context(), slog.New(slog.NewTextHandler(t.Output(), nil)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}

func TestAChangeLeftInFlightFailsTheCheck(t *testing.T) {
	testenv.NeedsServer(t)
	d := start(t)
	if err := d.stopService(); err != nil {
		t.Fatal(err)
	}
	if _, err := d.db.Exec(t.Context(), `UPDATE ad SET title = 'Never published' WHERE ad_id = 1`); err != nil {
		t.Fatal(err)
	}
	got, err := d.Check(t.Context(), 500*time.Millisecond)
	if err != nil {
		t.Fatal(err)
	}
	if got.OK || got.Drained || got.Verify.InFlight != 1 || got.Verify.Total() != 0 {
		t.Errorf("got %+v, want a failure with one change in flight and no difference", got)
	}
	if !slices.Equal(got.Bookmarks.Differing, []int64{1}) {
		t.Errorf("got %+v, want ad 1 to differ in the sink's table", got.Bookmarks)
	}
}

func TestWritersOutlastWhatAVisitorDoes(t *testing.T) {
	testenv.NeedsServer(t)
	d := start(t)
	w := &writer{db: d.db, traffic: &d.traffic, ads: []int64{1, 2}}

	tx, err := d.db.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer tx.Rollback(t.Context())
	if _, err := tx.Exec(t.Context(), `DELETE FROM ad; ALTER TABLE ad ADD colour text DEFAULT 'red'`); err != nil {
		t.Fatal(err)
	}
	if err := w.perform(t.Context(), Edit); err != nil {
		t.Fatalf("editing a locked ad: %v", err)
	}
	if err := tx.Commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, a := range []Action{Edit, RollBack, Create} {
		if err := w.perform(t.Context(), a); err != nil {
			t.Fatalf("%s, after every ad was deleted: %v", a, err)
		}
	}

	got, err := d.Check(t.Context(), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	if !got.OK || got.Verify.Checked != 1 || got.Actions[Refused] != 3 || got.Actions[Create] != 1 {
		t.Errorf("got %+v, want three refused actions and one matching ad", got)
	}

	bookmarks, err := pgx.Connect(t.Context(), d.BookmarksURL)
	if err != nil {
		t.Fatal(err)
	}
	defer bookmarks.Close(t.Context())
	if _, err := bookmarks.Exec(t.Context(), `UPDATE ad_copy SET ad_id = -1`); err != nil {
		t.Fatal(err)
	}
	if got, err = d.Check(t.Context(), time.Minute); err != nil || got.OK || got.Verify.Total() != 0 || len(got.Bookmarks.Differing) != 2 {
		t.Errorf("got %+v and %v, want a failure for a missing and an extra row of the sink's table alone", got, err)
	}
}
