package compile

import (
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// This file writes the one statement that applies a batch to the windows. Each kind of
// window says, in windows.go, which stored ones the batch touches (old) and what they
// become (new). Every old one that has a result and no successor is then retracted,
// which serves both HAVING and sessions that merge.
//
// Times are microseconds, and rows are (id, start, finish, a1, a2, …).

// each writes something for each of n numbered columns, each after a comma.
func each(n int, write func(i int) sql) (s sql) {
	for i := range n {
		s = sqlf("%s, %s", s, write(i))
	}
	return s
}

// numbered lists the columns prefix1, prefix2 and so on, each after a comma.
func numbered(prefix string, n int) sql {
	return each(n, func(i int) sql { return sqlf("%s%s", prefix, i+1) })
}

func (g *grouper) partialNames() sql { return numbered("a", len(g.partials)) }
func (g *grouper) keyNames() sql     { return numbered("g", len(g.groups)) }
func (g *grouper) sampleNames() sql  { return numbered("s", len(g.samples)) }

// combined writes the partials of several rows as one, within a window frame if over names one.
func (g *grouper) combined(over string) sql {
	return each(len(g.partials), func(i int) sql { return sqlf("%s(a%s)%s AS a%s", g.partials[i].combine, i+1, over, i+1) })
}

// fresh gathers a batch by group and pane. The digest takes a key of any length, and NULLs in it.
func (g *grouper) fresh() sql {
	first := "1"
	if g.window == nil && len(g.groups) == 0 {
		// A total has a value over no rows too. Only an empty batch asks for that, since the select list may fail on it.
		first = "()"
		if !g.c.checking {
			first += " HAVING count(*) > 0 OR NOT EXISTS (SELECT FROM input)"
		}
	}
	return sqlf(`SELECT sha256(convert_to(ROW(0%s)::text, 'UTF8')) AS id, * FROM (
    SELECT %s AS pane%s%s%s
    %s
    GROUP BY %s%s) gathered`,
		g.keyNames(), g.pane,
		each(len(g.groups), func(i int) sql { return sqlf("%s AS g%s", g.groups[i], i+1) }),
		each(len(g.partials), func(i int) sql { return sqlf("%s AS a%s", g.partials[i].initial, i+1) }),
		each(len(g.samples), g.sample),
		g.c.fromClause("    "), first, each(len(g.groups), func(i int) sql { return sqlf("%s", i+2) }))
}

// sample takes a field from the first record of its group.
func (g *grouper) sample(i int) sql {
	ref := g.samples[i]
	first := sqlf("(array_agg(%s))[1]", ref.use(ref.column))
	if t := g.sampleTypes[i]; t.Kind == row.Decimal { // An array forgets the scale.
		first = sqlf("%s::%s", first, SQLType(t.Type))
	}
	return sqlf("%s AS s%s", first, i+1)
}

// typedState is a query with the columns of the table of windows.
func (g *grouper) typedState() sql {
	return sqlf("SELECT id, pane AS start, pane AS finish%s FROM (%s) fresh GROUP BY id, pane", g.combined(""), g.fresh())
}

// inputList gives each alias the fields that the select list uses, from a window's row.
func (g *grouper) inputList() (list []sql) {
	for _, r := range g.c.scope {
		var columns []sql
		for i, ref := range g.samples {
			if ref.relation == r {
				columns = append(columns, sqlf("%s.s%s AS %s", windowAlias, i+1, quote(ref.sqlName)))
			}
		}
		list = append(list, sqlf("(SELECT %s) %s", columns, r.sqlAlias()))
	}
	return list
}

// typedResult is a query in which the select list can be checked. It nests as the batch's
// does, so that a field hides a window's own column of the same name.
func (g *grouper) typedResult(values []sql) sql {
	result := scalarQuery(values, sqlf("FROM %s WHERE true%s", g.inputList(), clause("AND", g.having)))
	return sqlf("SELECT result.* FROM (SELECT now() AS %s, now() AS %s%s%s FROM (%s) fresh) %s, LATERAL (%s) result",
		windowStart, windowEnd, g.sampleNames(), g.combined(" OVER ()"), g.fresh(), windowAlias, result)
}

func (g *grouper) statement(outbox string) sql {
	kind := streamsql.Tumble
	if g.window != nil {
		kind = g.window.Kind
	}
	var steps sql
	switch kind {
	case streamsql.Session:
		steps = g.sessions()
	case streamsql.Sliding:
		steps = g.slides()
	default:
		steps = g.hops()
	}
	changes := sqlf("SELECT false AS retracted, * FROM new")
	if g.having != nil || kind == streamsql.Session {
		changes = sqlf("%s UNION ALL SELECT true, * FROM old", changes)
	}
	key := numbered(windowAlias+".g", len(g.groups))
	if g.window != nil {
		key = sqlf("%s, %s.%s", key, windowAlias, windowStart)
	}
	// A FULL JOIN is the one that the planner cannot make a nested loop, whatever it guesses.
	return sqlf(`WITH fresh AS MATERIALIZED (
  %s),
%s,
changes AS MATERIALIZED (
  SELECT *, %s AS %s, %s AS %s
  FROM (%s) windows
  FULL JOIN (SELECT DISTINCT ON (id) id%s%s FROM fresh) groups USING (id))
INSERT INTO %s (%s)
SELECT DISTINCT ON (%s.start, %s.id) %s.retracted%s, result.*
FROM changes %s, LATERAL (SELECT %s FROM %s%s) result
ORDER BY %s.start, %s.id, %s.retracted`,
		g.fresh(), steps, timestamp("start"), windowStart, timestamp("finish"), windowEnd, changes, g.keyNames(), g.sampleNames(),
		g.c.table("outbox"), outbox, windowAlias, windowAlias, windowAlias, key,
		windowAlias, g.values, g.inputList(), clause("WHERE", g.having), windowAlias, windowAlias, windowAlias)
}

// timestamp multiplies in two parts, since an interval's factor is a float and would round.
func timestamp(micros string) sql {
	return sqlf("timestamptz 'epoch' + %s / 86400000000 * interval '24 hours' + %s % 86400000000 * interval '1 microsecond'",
		micros, micros)
}
