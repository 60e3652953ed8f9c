package compile

import (
	"context"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// stored looks windows up by their index. OFFSET 0 keeps the planner from choosing
// to scan them all, as its guess of a batch's size might have it do.
func (g *grouper) stored(condition sql) sql {
	return sqlf("LATERAL (SELECT * FROM %s w WHERE %s OFFSET 0) w", g.c.table("windows"), condition)
}

func (g *grouper) store(rows string) sql {
	return sqlf(`stored AS (
  INSERT INTO %s SELECT id, start, finish%s FROM %s
  ON CONFLICT (id, start) DO UPDATE SET finish = excluded.finish%s)`,
		g.c.table("windows"), g.partialNames(), rows,
		each(len(g.partials), func(i int) sql { return sqlf("a%s = excluded.a%s", i+1, i+1) }))
}

// hops also serves TUMBLE, which is a HOP by its whole size, and a statement without a window,
// whose one window never ends. A pane lies wholly in each window that it touches.
func (g *grouper) hops() sql {
	parts := sqlf("SELECT id, pane AS start, pane AS finish%s FROM fresh", g.partialNames())
	windows := "finish%s FROM (TABLE parts UNION ALL TABLE old) both_ GROUP BY id, start, finish"
	if w := g.window; w != nil && w.Zone != nil {
		parts = sqlf(`SELECT id, (bounds->>0)::bigint AS start, (bounds->>1)::bigint AS finish%s
  FROM fresh, jsonb_array_elements(
    (SELECT jsonb_object_agg(pane, windows::jsonb) FROM input WHERE windows IS NOT NULL) -> pane::text) bounds`, g.partialNames())
		// New rules for the zone can move the finish of a window that is stored.
		windows = "max(finish) AS finish%s FROM (TABLE parts UNION ALL TABLE old) both_ GROUP BY id, start"
	} else if w != nil {
		size, advance := w.Size.Microseconds(), w.Advance.Microseconds()
		parts = sqlf(`SELECT id, start, start + %s AS finish%s
  FROM fresh, generate_series(pane - (pane % %s + %s) % %s, pane - %s + 1, -%s) start`,
			size, g.partialNames(), advance, advance, advance, size, advance)
	}
	return sqlf(`parts AS MATERIALIZED (
  %s),
old AS MATERIALIZED (
  SELECT w.* FROM (SELECT DISTINCT id, start FROM parts) p, %s),
new AS MATERIALIZED (
  SELECT id, start, %s),
%s`, parts, g.stored(sqlf("w.id = p.id AND w.start = p.start")), sqlf(windows, g.combined("")), g.store("new"))
}

// sessions joins whatever lies within the gap of another into one. Stored sessions are more
// than the gap apart, so a record can reach only two, however many its group has open.
func (g *grouper) sessions() sql {
	gap := g.window.Size.Microseconds()
	return sqlf(`old AS MATERIALIZED (
  SELECT DISTINCT ON (w.id, w.start) w.* FROM fresh f, %s
  WHERE w.finish >= f.pane - %s),
marked AS (
  SELECT *, start - %s > max(finish) OVER (PARTITION BY id ORDER BY start, finish `+
		`ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS opens
  FROM (SELECT id, pane AS start, pane AS finish%s FROM fresh UNION ALL TABLE old) both_),
new AS MATERIALIZED (
  SELECT id, min(start) AS start, max(finish) AS finish%s
  FROM (SELECT *, count(*) FILTER (WHERE opens) OVER (PARTITION BY id ORDER BY start, finish) AS session FROM marked) numbered
  GROUP BY id, session),
merged AS (
  DELETE FROM %s WHERE ctid = ANY (ARRAY(
    SELECT w.ctid FROM (SELECT id, start FROM old EXCEPT SELECT id, start FROM new) gone,
    LATERAL (SELECT ctid FROM %s w WHERE w.id = gone.id AND w.start = gone.start OFFSET 0) w))),
%s`, g.stored(sqlf("w.id = f.id AND w.start <= f.pane + %s ORDER BY w.start DESC LIMIT 2", gap)),
		gap, gap, g.partialNames(), g.combined(""), g.c.table("windows"), g.c.table("windows"), g.store("new"))
}

// slides stores a tick for each instant at which a group has records, and works the
// windows out from those. The ones that change end between the batch's first record
// and one size after its last.
func (g *grouper) slides() sql {
	size := g.window.Size.Microseconds()
	return sqlf(`near AS MATERIALIZED (
  SELECT w.*, first, false AS changed FROM (SELECT id, min(pane) AS first, max(pane) AS last FROM fresh GROUP BY id) span,
  %s),
ticks AS MATERIALIZED (
  SELECT id, start, finish%s, first, bool_or(changed) AS changed
  FROM (TABLE near UNION ALL SELECT id, pane, pane%s, min(pane) OVER (PARTITION BY id), true FROM fresh) both_
  GROUP BY id, start, finish, first),
old AS (%s),
new AS (%s),
%s`, g.stored(sqlf("w.id = span.id AND w.start BETWEEN first - %s AND last + %s", size, size)),
		g.combined(""), g.partialNames(), g.slide("near"), g.slide("ticks"), g.store("ticks WHERE changed"))
}

// slide cuts time into blocks of the window's size. A window is then the end of one
// block and the start of the next, and both are running totals. A moving frame would
// have PostgreSQL compute each min and max afresh.
func (g *grouper) slide(ticks string) sql {
	size := g.window.Size.Microseconds()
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
		size, g.combined(""), g.combined(" OVER since"), ticks, block,
		size, g.combined(" OVER until"), g.partialNames(), ticks, size, strings.Repeat(", NULL", len(g.partials)), ticks, block)
}

// takeTime has the stream's partition and times taken from each record, for the clocks that say which records are late.
func (c *compiler) takeTime(ctx context.Context) error {
	in := c.plan.Inputs[0]
	c.plan.PartitionColumn = in.take(dest.Take{From: dest.FromPartition}, row.Type{Kind: row.Long})
	own := Field{Name: timestampField, Type: row.Type{Kind: row.Timestamp}}
	if c.opts.Time == "" || c.opts.Time == timestampField {
		c.plan.TimeColumn = in.take(dest.Take{From: dest.FromTimestamp}, own.Type)
		c.plan.ProducedColumn = c.plan.TimeColumn
		return c.checkTimeField(own)
	}
	c.plan.ProducedColumn = in.take(dest.Take{From: dest.FromProduced}, own.Type)
	topic, err := c.opts.Topic(ctx, streamsql.Name{Text: in.Topic})
	if err != nil {
		return err
	}
	names := fieldNames(topic.Value)
	at := match(names, c.opts.Time)
	if at < 0 {
		return health.Usagef("time: topic %s has no field %s", in.Topic, c.opts.Time).WithFix("%s", suggest(c.opts.Time, names))
	}
	f := topic.Value[at]
	c.plan.TimeColumn = in.take(dest.Take{From: dest.FromValue, Field: f.Name}, f.Type)
	return c.checkTimeField(f)
}

func (c *compiler) checkTimeField(f Field) error {
	kind, setting := f.Type.Kind, UnitSetting(c.stmt)
	switch isTime := slices.Contains([]row.Kind{row.Timestamp, row.LocalTimestamp, row.Date}, kind); {
	case isTime && c.opts.TimeUnit != "":
		return health.Usagef("time: the field %s is a %s, which has a unit of its own", f.Name, kind).WithFix("remove %s", setting)
	case isTime || kind == row.Long:
		return nil
	case kind != row.Double && kind != row.Decimal:
		return health.Usagef("time: the field %s is a %s", f.Name, kind).
			WithFix("name a timestamp, a date, or a long, double or decimal that counts from 1970")
	case c.opts.TimeUnit == "":
		return health.Usagef("time: the field %s is a %s, and nothing says what it counts", f.Name, kind).
			WithFix("give its unit, such as seconds, with %s", setting)
	default:
		return nil
	}
}

// UnitSetting names the flag or the setting with which the author of a statement gives the unit of its time.
func UnitSetting(s *streamsql.Statement) string {
	if s.Into.Text == "" {
		return "--time-unit"
	}
	return "time_unit"
}
