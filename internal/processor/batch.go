package processor

import (
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// batchSQL writes the one statement that applies a batch to the windows. Each kind of
// window says, in windows.go, which stored ones the batch touches (old) and what they
// become (new). Every old one that is shown and has no successor is then retracted,
// which serves both HAVING and sessions that merge.
//
// Times are microseconds, and rows are (id, start, finish, a1, a2, …).
type batchSQL struct {
	*grouper
	pane   sql // the time by which a batch's records are gathered first
	values []sql
	having sql
}

// each writes something for each of n numbered columns, each after a comma.
func each(n int, write func(i int) sql) (s sql) {
	for i := range n {
		s = sqlf("%s, %s", s, write(i))
	}
	return s
}

func (b *batchSQL) partialNames() sql {
	return each(len(b.partials), func(i int) sql { return sqlf("a%s", i+1) })
}

// combined writes the partials of several rows as one, within a window frame if over names one.
func (b *batchSQL) combined(over string) sql {
	return each(len(b.partials), func(i int) sql { return sqlf("%s(a%s)%s AS a%s", b.partials[i].combine, i+1, over, i+1) })
}

func (b *batchSQL) keyNames() sql {
	return each(len(b.groups), func(i int) sql { return sqlf("g%s", i+1) })
}

func (b *batchSQL) sampleNames() sql {
	return each(len(b.samples), func(i int) sql { return sqlf("s%s", i+1) })
}

// fresh gathers a batch by group and pane. The digest takes a key of any length, and NULLs in it.
func (b *batchSQL) fresh() sql {
	first := "1"
	if b.Window == nil && len(b.groups) == 0 { // a total has a value over no rows too
		if first = "()"; !b.checking { // but only an empty batch asks for it, since the select list may fail on it
			first += " HAVING count(*) > 0 OR NOT EXISTS (SELECT FROM input)"
		}
	}
	return sqlf(`SELECT sha256(convert_to(ROW(0%s)::text, 'UTF8')) AS id, * FROM (
    SELECT %s AS pane%s%s%s
    %s
    GROUP BY %s%s) gathered`,
		b.keyNames(), b.pane,
		each(len(b.groups), func(i int) sql { return sqlf("%s AS g%s", b.groups[i], i+1) }),
		each(len(b.partials), func(i int) sql { return sqlf("%s AS a%s", b.partials[i].initial, i+1) }),
		each(len(b.samples), b.sample),
		b.fromClause("    "), first, each(len(b.groups), func(i int) sql { return sqlf("%s", i+2) }))
}

// sample takes a field from the first record of its group.
func (b *batchSQL) sample(i int) sql {
	ref := b.samples[i]
	first := sqlf("(array_agg(%s))[1]", ref.use(ref.column))
	if t := b.sampleTypes[i]; t.Kind == row.Decimal { // which an array forgets the scale of
		first = sqlf("%s::%s", first, sqlType(t.Type))
	}
	return sqlf("%s AS s%s", first, i+1)
}

// typedState is a query with the columns of the table of windows.
func (b *batchSQL) typedState() sql {
	return sqlf("SELECT id, pane AS start, pane AS finish%s FROM (%s) fresh GROUP BY id, pane", b.combined(""), b.fresh())
}

// inputList gives each alias the fields that the select list uses, from a window's row.
func (b *batchSQL) inputList() (list []sql) {
	for _, r := range b.scope {
		var columns []sql
		for i, ref := range b.samples {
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
func (b *batchSQL) typedResult(values []sql) sql {
	result := scalarQuery(values, sqlf("FROM %s WHERE true%s", b.inputList(), clause("AND", b.having)))
	return sqlf("SELECT result.* FROM (SELECT now() AS %s, now() AS %s%s%s FROM (%s) fresh) %s, LATERAL (%s) result",
		windowStart, windowEnd, b.sampleNames(), b.combined(" OVER ()"), b.fresh(), windowAlias, result)
}

func (b *batchSQL) statement(outbox []sql) sql {
	kind := streamsql.Tumble
	if b.Window != nil {
		kind = b.Window.Kind
	}
	var steps sql
	switch kind {
	case streamsql.Session:
		steps = b.sessions()
	case streamsql.Sliding:
		steps = b.slides()
	default:
		steps = b.hops()
	}
	changes := sqlf("SELECT false AS retracted, * FROM new")
	if b.having != nil || kind == streamsql.Session {
		changes = sqlf("%s UNION ALL SELECT true, * FROM old", changes)
	}
	key := each(len(b.groups), func(i int) sql { return sqlf("%s.g%s", windowAlias, i+1) })
	if b.Window != nil {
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
		b.fresh(), steps, timestamp("start"), windowStart, timestamp("finish"), windowEnd, changes, b.keyNames(), b.sampleNames(),
		b.table("outbox"), outbox, windowAlias, windowAlias, windowAlias, key,
		windowAlias, b.values, b.inputList(), clause("WHERE", b.having), windowAlias, windowAlias, windowAlias)
}

// timestamp multiplies in two parts, since an interval's factor is a float and would round.
func timestamp(micros string) sql {
	return sqlf("timestamptz 'epoch' + %s / 86400000000 * interval '24 hours' + %s % 86400000000 * interval '1 microsecond'", micros, micros)
}
