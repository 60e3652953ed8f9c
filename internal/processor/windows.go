package processor

import (
	"time"

	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// stored looks windows up by their index. OFFSET 0 keeps the planner from choosing
// to scan them all, as its guess of a batch's size might have it do.
func (b *batchSQL) stored(condition sql) sql {
	return sqlf("LATERAL (SELECT * FROM %s w WHERE %s OFFSET 0) w", b.table("windows"), condition)
}

func (b *batchSQL) store(rows string) sql {
	return sqlf(`stored AS (
  INSERT INTO %s SELECT id, start, finish%s FROM %s
  ON CONFLICT (id, start) DO UPDATE SET finish = excluded.finish%s)`,
		b.table("windows"), b.partialNames(), rows, each(len(b.partials), func(i int) sql { return sqlf("a%s = excluded.a%s", i+1, i+1) }))
}

// hops serves TUMBLE, which is a HOP by its whole size, and no window, which is one
// that never ends. A pane lies wholly in each window that it touches.
func (b *batchSQL) hops() sql {
	parts := sqlf("SELECT id, pane AS start, pane AS finish%s FROM fresh", b.partialNames())
	windows := "finish%s FROM (TABLE parts UNION ALL TABLE old) both_ GROUP BY id, start, finish"
	if w := b.Window; w != nil && w.Zone != nil {
		parts = sqlf(`SELECT id, (bounds->>0)::bigint AS start, (bounds->>1)::bigint AS finish%s
  FROM fresh, jsonb_array_elements(
    (SELECT jsonb_object_agg(pane, windows::jsonb) FROM input WHERE windows IS NOT NULL) -> pane::text) bounds`, b.partialNames())
		// New rules for the zone can move the finish of a window that is stored.
		windows = "max(finish) AS finish%s FROM (TABLE parts UNION ALL TABLE old) both_ GROUP BY id, start"
	} else if w != nil {
		size, advance := w.Size.Microseconds(), w.Advance.Microseconds()
		parts = sqlf(`SELECT id, start, start + %s AS finish%s
  FROM fresh, generate_series(pane - (pane % %s + %s) % %s, pane - %s + 1, -%s) start`, size, b.partialNames(), advance, advance, advance, size, advance)
	}
	return sqlf(`parts AS MATERIALIZED (
  %s),
old AS MATERIALIZED (
  SELECT w.* FROM (SELECT DISTINCT id, start FROM parts) p, %s),
new AS MATERIALIZED (
  SELECT id, start, %s),
%s`, parts, b.stored(sqlf("w.id = p.id AND w.start = p.start")), sqlf(windows, b.combined("")), b.store("new"))
}

// sessions joins whatever lies within the gap of another into one. Stored sessions are more
// than the gap apart, so a record can reach only two, however many its group has open.
func (b *batchSQL) sessions() sql {
	gap := b.Window.Size.Microseconds()
	return sqlf(`old AS MATERIALIZED (
  SELECT DISTINCT ON (w.id, w.start) w.* FROM fresh f, %s
  WHERE w.finish >= f.pane - %s),
marked AS (
  SELECT *, start - %s > max(finish) OVER (PARTITION BY id ORDER BY start, finish ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS opens
  FROM (SELECT id, pane AS start, pane AS finish%s FROM fresh UNION ALL TABLE old) both_),
new AS MATERIALIZED (
  SELECT id, min(start) AS start, max(finish) AS finish%s
  FROM (SELECT *, count(*) FILTER (WHERE opens) OVER (PARTITION BY id ORDER BY start, finish) AS session FROM marked) numbered
  GROUP BY id, session),
merged AS (
  DELETE FROM %s WHERE ctid = ANY (ARRAY(
    SELECT w.ctid FROM (SELECT id, start FROM old EXCEPT SELECT id, start FROM new) gone,
    LATERAL (SELECT ctid FROM %s w WHERE w.id = gone.id AND w.start = gone.start OFFSET 0) w))),
%s`, b.stored(sqlf("w.id = f.id AND w.start <= f.pane + %s ORDER BY w.start DESC LIMIT 2", gap)), gap, gap, b.partialNames(), b.combined(""),
		b.table("windows"), b.table("windows"), b.store("new"))
}

// slides stores a tick for each instant at which a group has records, and works the
// windows out from those. The ones that change end between the batch's first record
// and one size after its last.
func (b *batchSQL) slides() sql {
	size := b.Window.Size.Microseconds()
	return sqlf(`near AS MATERIALIZED (
  SELECT w.*, first, false AS changed FROM (SELECT id, min(pane) AS first, max(pane) AS last FROM fresh GROUP BY id) span,
  %s),
ticks AS MATERIALIZED (
  SELECT id, start, finish%s, first, bool_or(changed) AS changed
  FROM (TABLE near UNION ALL SELECT id, pane, pane%s, min(pane) OVER (PARTITION BY id), true FROM fresh) both_
  GROUP BY id, start, finish, first),
old AS (%s),
new AS (%s),
%s`, b.stored(sqlf("w.id = span.id AND w.start BETWEEN first - %s AND last + %s", size, size)),
		b.combined(""), b.partialNames(), b.slide("near"), b.slide("ticks"), b.store("ticks WHERE changed"))
}

// slide cuts time into blocks of the window's size. A window is then the end of one
// block and the start of the next, and both are running totals. A moving frame would
// have PostgreSQL compute each min and max afresh.
func (b *batchSQL) slide(ticks string) sql {
	size := b.Window.Size.Microseconds()
	block := sqlf("start - (start % %s + %s) % %s", size, size, size)
	return sqlf(`
  SELECT id, finish - %s AS start, finish%s FROM (
    SELECT id, start AS finish%s, start >= first AS wanted FROM %s
    WINDOW since AS (PARTITION BY id, %s ORDER BY start)
    UNION ALL
    SELECT id, start + %s%s, opens FROM (
      SELECT id, start%s, false AS opens FROM %s UNION ALL SELECT id, start - %s%s, true FROM %s WHERE start >= first) marks
    WINDOW until AS (PARTITION BY id, %s ORDER BY start DESC)) halves
  WHERE wanted GROUP BY id, finish`,
		size, b.combined(""), b.combined(" OVER since"), ticks, block,
		size, b.combined(" OVER until"), b.partialNames(), ticks, size, each(len(b.partials), func(int) sql { return sqlf("NULL") }), ticks, block)
}

// timing is a window's part in telling what is late. Times are microseconds.
type timing struct {
	kind          streamsql.WindowKind
	size, advance int64
	step          int64          // the length of a pane
	zone          *time.Location // or nil
}

func timingOf(w *streamsql.Window) timing {
	t := timing{w.Kind, w.Size.Microseconds(), w.Advance.Microseconds(), time.Microsecond.Microseconds(), w.Zone}
	if t.hops() {
		t.step = t.size
		for rest := t.advance; rest != 0; { // their greatest common divisor
			t.step, rest = rest, t.step%rest
		}
	}
	return t
}

func (t timing) hops() bool { return t.kind == streamsql.Tumble || t.kind == streamsql.Hop }

func floorTo(at, step int64) int64 { return at - (at%step+step)%step }

// pane returns the start of the stretch around an instant in which no window begins or ends.
func (t timing) pane(at int64) int64 {
	if t.zone == nil {
		return floorTo(at, t.step)
	}
	reading, reaches := t.clockAt(at)
	return reaches(floorTo(reading, t.step))
}

// isLate reports whether a record needs something that is dropped at a horizon.
func (t timing) isLate(at, horizon int64) bool {
	if at >= horizon {
		return false
	}
	if t.zone != nil {
		for _, firstEnd := range t.zonedWindows(at) {
			return firstEnd <= horizon
		}
	}
	if t.hops() {
		firstEnd := floorTo(at-t.size, t.advance) + t.advance + t.size
		return firstEnd <= horizon
	}
	return true
}

// dropsThrough returns the latest finish of what no record can need once it is past a horizon.
func (t timing) dropsThrough(horizon int64) int64 {
	if t.hops() {
		return horizon
	}
	return horizon - t.size - 1
}
