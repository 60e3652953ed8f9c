package sourcetest

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/source"
)

// touch is a statement that writes one audit row.
func touch(ad int) string {
	return fmt.Sprintf("UPDATE ad SET title = CONCAT(title, '!') WHERE id = %d", ad)
}

func ids(rows []source.AuditRow) []int64 {
	var ids []int64
	for _, r := range rows {
		ids = append(ids, r.ID)
	}
	return ids
}

// ranges pairs up its arguments.
func ranges(bounds ...int64) []source.Range {
	var all []source.Range
	for pair := range slices.Chunk(bounds, 2) {
		all = append(all, source.Range{First: pair[0], Last: pair[1]})
	}
	return all
}

func holders(t *testing.T, e *Entity) []string {
	t.Helper()
	h, err := e.Log.Holders(t.Context())
	Must(t, err)
	Equal(t, "the holders' server", h.Server, e.Poll(0, nil, 1).Server)
	return slices.Sorted(maps.Keys(h.Open))
}

func sequence(t *testing.T, e *Entity) int64 {
	t.Helper()
	last, err := e.Log.Sequence(t.Context())
	Must(t, err)
	return last
}

func testPaging(t *testing.T, f *Fixture) {
	e := f.Install(Ad)
	empty := e.Poll(0, nil, 10)
	if len(empty.Rows)+len(empty.Filled) > 0 || empty.Queued || empty.Server == "" {
		t.Fatalf("the page of an empty table is %+v", empty)
	}
	Equal(t, "an unused sequence", sequence(t, e), 0)

	f.Exec(touch(3))
	addAds(f, 100, 110)
	Equal(t, "sequence", sequence(t, e), 12)
	first := e.Poll(0, nil, 3).Rows
	Equal(t, "first page", ids(first), []int64{1, 2, 3})
	Equal(t, "key", first[0].Key, e.Keys("3")[0])
	if age := time.Since(first[0].Date); age.Abs() > 10*time.Minute {
		t.Errorf("a new row is dated %s", first[0].Date)
	}
	Equal(t, "a page starts with the mark", ids(e.Poll(9, nil, 3).Rows), []int64{9, 10, 11})
	Equal(t, "last page", ids(e.Poll(12, nil, 3).Rows), []int64{12})

	page := e.Poll(11, ranges(2, 2, 4, 5, 7, 10), 4)
	Equal(t, "rows beside holes", ids(page.Rows), []int64{11, 12})
	Equal(t, "holes have their own limit", ids(page.Filled), []int64{2, 4, 5, 7})
}

func testHoles(t *testing.T, f *Fixture) {
	e := f.Install(Ad)
	f.Begin("INSERT INTO stock VALUES (1, 'unwatched', 0)")
	Equal(t, "holders before any id is taken", holders(t, e), nil)

	slow := f.Begin(touch(1))
	held := holders(t, e)
	Equal(t, "holders", len(held), 1)
	f.Exec(touch(2))
	page := e.Poll(0, ranges(1, 1), 10)
	Equal(t, "rows past an open transaction", ids(page.Rows), []int64{2})
	Equal(t, "rows of an open transaction", ids(page.Filled), nil)

	slow.Exec(f.backend.Savepoint, touch(1), f.backend.RollbackToSavepoint)
	Equal(t, "holders after a savepoint", holders(t, e), held)
	commit := "COMMIT"
	if f.backend.Prepare != nil {
		var prepare string
		prepare, commit = f.backend.Prepare(t)
		slow.Exec(prepare)
		Equal(t, "holders once prepared", holders(t, e), held)
	}
	slow.Exec(commit)
	Equal(t, "holders after the commit", holders(t, e), nil)
	Equal(t, "filled", ids(e.Poll(4, ranges(1, 1, 3, 3), 10).Filled), []int64{1})

	// Its first id is rolled back, but it goes on to take another.
	slow.Exec(f.backend.Begin, f.backend.Savepoint, touch(1), f.backend.RollbackToSavepoint, touch(1))
	next := holders(t, e)
	if len(next) != 1 || next[0] == held[0] {
		t.Fatalf("the session's next transaction is %q, and its last was %q", next, held)
	}
	slow.Exec("ROLLBACK")
	Equal(t, "holders after the rollback", holders(t, e), nil)
	Equal(t, "the sequence counts lost ids", sequence(t, e), 5)
}

// A snapshot does not list a transaction that is younger than every finished one.
func testYoungestHolder(t *testing.T, f *Fixture) {
	e := f.Install(Ad)
	older := f.Begin("INSERT INTO stock VALUES (1, 'unwatched', 0)")
	younger := f.Begin(touch(1))
	older.Exec(touch(2), "COMMIT")
	Equal(t, "rows", ids(e.Poll(0, nil, 10).Rows), []int64{2})
	Equal(t, "holders", len(holders(t, e)), 1)
	younger.Exec("COMMIT")
	Equal(t, "filled", ids(e.Poll(2, ranges(1, 1), 10).Filled), []int64{1})
}

func testManyHoles(t *testing.T, f *Fixture) {
	e := f.Install(Ad)
	addAds(f, 100, 104)
	var holes []source.Range
	for id := int64(2); len(holes) < 100_000; id += 2 {
		holes = append(holes, source.Range{First: id, Last: id})
	}
	Equal(t, "filled", ids(e.Poll(200_001, holes, 10).Filled), []int64{2, 4})
}

// date moves audit rows to the first day of a year.
func date(year int, where string) string {
	return fmt.Sprintf("UPDATE auditrelay.adAudit SET auditDate = '%d-01-01T00:00:00+00:00' WHERE %s", year, where)
}

func testHistory(t *testing.T, f *Fixture) {
	e := f.Install(Ad)
	span := func(since time.Time) source.Range {
		r, err := e.History.Span(t.Context(), since)
		Must(t, err)
		return r
	}
	newYear := time.Date(2010, 1, 1, 9, 0, 0, 0, time.FixedZone("Tokyo", 9*3600))
	Equal(t, "span of nothing", span(time.Time{}), source.Range{})
	Equal(t, "span of nothing since", span(newYear), source.Range{})

	addAds(f, 100, 107)
	f.Exec("DELETE FROM auditrelay.adAudit WHERE adAuditId IN (1, 6)", date(2000, "adAuditId < 5"), date(2010, "adAuditId = 3"))
	Equal(t, "span", span(time.Time{}), source.Range{First: 2, Last: 8})
	Equal(t, "since a row's own date", span(newYear), source.Range{First: 3, Last: 8})
	Equal(t, "since just after it", span(newYear.Add(time.Millisecond)), source.Range{First: 5, Last: 8})
	Equal(t, "since tomorrow", span(time.Now().Add(24*time.Hour)), source.Range{})

	rows, err := e.History.Read(t.Context(), ranges(1, 3, 5, 99), 4)
	Must(t, err)
	Equal(t, "read", ids(rows), []int64{2, 3, 5, 7})
	Equal(t, "date", rows[1].Date.UTC(), newYear.UTC())
	rows, err = e.History.Read(t.Context(), nil, 4)
	Must(t, err)
	Equal(t, "read of no ranges", ids(rows), nil)
}

func testPrune(t *testing.T, f *Fixture) {
	e := f.Install(Ad)
	addAds(f, 100, 107)
	f.Exec(date(2000, "adAuditId <> 6"))
	for _, step := range []struct {
		what           string
		below          int64
		limit, deleted int
		left           []int64
	}{
		{"up to the limit", 99, 2, 2, []int64{3, 4, 5, 6, 7, 8}},
		{"up to the bound", 4, 10, 1, []int64{4, 5, 6, 7, 8}},
		{"at the bound", 4, 10, 0, []int64{4, 5, 6, 7, 8}},
		{"up to a young row", 99, 10, 2, []int64{6, 7, 8}},
		{"at a young row", 99, 10, 0, []int64{6, 7, 8}},
	} {
		deleted, err := e.History.Prune(t.Context(), step.below, time.Hour, step.limit)
		Must(t, err)
		Equal(t, "deleted "+step.what, deleted, step.deleted)
		Equal(t, "left "+step.what, ids(e.Poll(0, nil, 10).Rows), step.left)
	}
}

func testSize(t *testing.T, f *Fixture) {
	e := f.Install(Ad)
	before, err := e.History.Size(t.Context())
	Must(t, err)
	addAds(f, 100, 107)
	after, err := e.History.Size(t.Context())
	Must(t, err)
	if after.Bytes <= before.Bytes || after.Rows < 0 || after.Rows > 8 {
		t.Errorf("the size went from %+v to %+v with 8 rows", before, after)
	}
}
