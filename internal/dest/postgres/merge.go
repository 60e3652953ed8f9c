package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// mergeRows is about how many staged rows one merge takes. It never splits a load.
const mergeRows = 50_000

// tableLock is the key of the advisory lock on the staging table $1.
const tableLock = "hashtext('auditrelay merges'), $1::regclass::oid::int"

// lockStaging takes the lock, and leaves the planner only index lookups. A staging table's statistics
// are always out of date, and one wrong guess would scan a whole target for ten rows.
// A merge that a crash loses is simply made again, so it need not wait for the disk.
const lockStaging = `SELECT pg_advisory_xact_lock(` + tableLock + `),
	set_config('enable_seqscan', 'off', true), set_config('enable_hashjoin', 'off', true),
	set_config('enable_mergejoin', 'off', true), set_config('enable_material', 'off', true),
	set_config('work_mem', '32MB', true), set_config('synchronous_commit', 'off', true)`

// writeLocked runs a transaction that holds a staging table's lock. It queues for the
// lock, or else an instance with a backlog would never let another have it.
func (w *Warehouse) writeLocked(ctx context.Context, staging dest.Name, do func(tx) error) error {
	err := w.write(ctx, func(t tx) error {
		if err := t.exec(ctx, lockStaging, qualified(staging)); err != nil {
			return err
		}
		return do(t)
	})
	w.evictOnTimeout(ctx, err, staging)
	return err
}

// span is the loads of one partition that a merge takes: those in (After, Through].
type span struct {
	Topic          string
	Partition      int32
	After, Through time.Time
	More           bool
	Rows           int64
	Next           *int64   // the offset after its last row
	Unchanged      []string // the distinct values of _unchanged
	Altered        *string  // a column with a value that the target would cut or round
	Columns        int      // of the staging table, in the snapshot that has these rows
}

func (w *Warehouse) spans(ctx context.Context, t tx, m dest.Merge) ([]span, error) {
	const unmerged = "s._topic = m.topic AND s._partition = m.kafka_partition AND s._staged_at > m.merged_at"
	rows, _ := t.conn.Query(ctx, fmt.Sprintf(
		`SELECT m.topic, m.kafka_partition, to_json(m.merged_at), to_json(through), through < m.staged_at, taken.*,
			(SELECT count(*) FROM pg_attribute WHERE attrelid = $5::regclass AND attnum > 0 AND NOT attisdropped)
		FROM %[1]s m,
		LATERAL (SELECT coalesce((SELECT _staged_at FROM %[2]s s WHERE %[3]s ORDER BY _staged_at OFFSET $4 LIMIT 1), m.staged_at) `+
			`OFFSET 0) bound(through),
		LATERAL (SELECT count(*), max(_offset) + 1, to_json(array_agg(DISTINCT _unchanged) FILTER (WHERE _unchanged IS NOT NULL)),
				min(%[5]s)
			FROM %[2]s s WHERE %[3]s AND s._staged_at <= through) taken
		WHERE m.staged_at > m.merged_at AND %[4]s ORDER BY m.topic COLLATE "C", m.kafka_partition`,
		qualified(w.merges), qualified(m.Staging.Name), unmerged, ofPartitions, alteredColumn(m)),
		w.partitionArgs(m.Partitions, mergeRows/len(m.Partitions), qualified(m.Staging.Name))...) // CollectRows reports its error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[span])
}

// Merge implements dest.Warehouse.
func (w *Warehouse) Merge(ctx context.Context, m dest.Merge) (dest.Merged, error) {
	var done dest.Merged
	var missing []string // DDL that must come first, in transactions of its own
	err := w.writeLocked(ctx, m.Staging.Name, func(t tx) error {
		if err := cmp.Or(t.CheckTypes(ctx, m.Target), t.CheckTypes(ctx, m.Staging)); err != nil {
			return err
		}
		spans, err := w.spans(ctx, t, m)
		if err != nil || len(spans) == 0 {
			return err
		}
		if spans[0].Columns != len(m.Staging.Columns) {
			return dest.ErrChanged
		}
		for _, taken := range spans {
			if taken.Altered != nil {
				return errCut(*taken.Altered)
			}
		}
		s, err := newMergeSQL(m, spans)
		if err != nil {
			return err
		}
		var batch pgx.Batch
		if missing, err = s.queue(ctx, t, &batch); err != nil || missing != nil {
			return err
		}
		for _, taken := range spans {
			done.Rows += taken.Rows
			done.More = done.More || taken.More
			batch.Queue("UPDATE "+qualified(w.merges)+" m SET merged_at = $4, next_offset = coalesce($5, next_offset) WHERE "+ofPartition,
				w.Sink, taken.Topic, taken.Partition, taken.Through, taken.Next).Exec(wantOneRow)
		}
		return t.conn.SendBatch(ctx, &batch).Close()
	})
	switch {
	case err != nil && health.KindOf(err) == health.Park:
		return dest.Merged{}, health.Stopf("table %s refuses a staged row: %w", m.Target.Name, err).
			WithFix("change the table so that it takes the row, or fix or delete the row in %s", m.Staging.Name)
	case err != nil:
		return dest.Merged{}, err
	case missing == nil:
		return done, nil
	}
	err = w.applyMissing(ctx, m, missing)
	return dest.Merged{More: err == nil}, err
}

// applyMissing runs the DDL that a merge needs first.
func (w *Warehouse) applyMissing(ctx context.Context, m dest.Merge, missing []string) error {
	if !m.Create {
		return health.Stopf("table %s needs more DDL, and create is false", m.Target.Name).
			WithFix("have a DBA run: %s", strings.ReplaceAll(missing[0], "\n", " ")) // a fix is one line
	}
	for _, statement := range missing {
		if err := w.Apply(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func errCut(column string) error {
	return health.Parkf("column %s would cut or round its value", column)
}

// spanTable has the args of a mergeSQL as rows.
const spanTable = "unnest($1::text[], $2::bigint[], $3::timestamptz[], $4::timestamptz[]) span(topic, number, after, through)"

// mergeSQL writes the statements of one merge, which all take args. Within them the
// target is t and the newest staged rows are s, whose columns are numbered so that
// no name of the user's can collide with one of ours.
type mergeSQL struct {
	dest.Merge
	columns   []string // the key's and then the values'
	unchanged []string // the values that some row has left out
	args      []any
	// everywhere looks for a key in all partitions, since someone else may have put its row where the locator does not know.
	everywhere bool
}

func newMergeSQL(m dest.Merge, spans []span) (*mergeSQL, error) {
	leftOut, err := sqldest.LeftOut(slices.Concat(xslices.Map(spans, func(s span) []string { return s.Unchanged })...))
	if err != nil {
		return nil, health.Parkf("its %s is not a JSON array of names", dest.StagedUnchanged)
	}
	unchanged := slices.DeleteFunc(slices.Clone(m.Values), func(name string) bool { return leftOut[name] == nil })
	return &mergeSQL{Merge: m, columns: slices.Concat(m.Key, m.Values), unchanged: unchanged, args: []any{
		xslices.Map(spans, func(s span) string { return s.Topic }),
		xslices.Map(spans, func(s span) int32 { return s.Partition }),
		xslices.Map(spans, func(s span) time.Time { return s.After }),
		xslices.Map(spans, func(s span) time.Time { return s.Through }),
	}}, nil
}

// queue adds the merge to a batch. It queues nothing if it returns DDL that is needed first.
func (s *mergeSQL) queue(ctx context.Context, t tx, batch *pgx.Batch) (missing []string, err error) {
	if s.partitioned() {
		return s.queuePartitioned(ctx, t, batch)
	}
	batch.Queue(s.merge(s.newest(), ""), s.args...)
	return nil, nil
}

func (s *mergeSQL) number(column string) int { return slices.Index(s.columns, column) + 1 }

func (s *mergeSQL) staged(column string) string { return fmt.Sprintf("s.c%d", s.number(column)) }

// newest selects the newest row of each key. A value that it left out comes from
// the newest row that has one; if none has, keep says so.
func (s *mergeSQL) newest() string {
	const newestFirst = "r._staged_at DESC, r._offset DESC"
	ofRow := func(column string) string { return "r." + quote(column) }
	key := keyOf("r", s.keyColumns())
	values := sqldest.List(s.columns, func(column string) string {
		n := s.number(column)
		if !slices.Contains(s.unchanged, column) {
			return fmt.Sprintf("%s AS c%d", ofRow(column), n)
		}
		leftOut := fmt.Sprintf("coalesce(r._unchanged::jsonb ? %s, false)", literal(column))
		return fmt.Sprintf("first_value(%[1]s) OVER (PARTITION BY %[2]s ORDER BY %[3]s, %[4]s) AS c%[5]d, "+
			"bool_and(%[3]s) OVER (PARTITION BY %[2]s) AS keep%[5]d", ofRow(column), key, leftOut, newestFirst, n)
	})
	return fmt.Sprintf(`SELECT DISTINCT ON (%[1]s) r._operation = '%[2]s' AS deleted, r._staged_at, r._offset, %[3]s
  FROM `+spanTable+`
  JOIN %[4]s r ON r._topic = span.topic AND r._partition = span.number AND r._staged_at > span.after AND r._staged_at <= span.through
  ORDER BY %[1]s, %[5]s`, key, dest.Delete, values, qualified(s.Staging.Name), newestFirst)
}

// sameKey matches the rows of s with those of a table that has the key's own names.
func (s *mergeSQL) sameKey(alias string) string {
	key := s.keyColumns()
	staged := sqldest.List(key, func(c dest.Column) string { return compared(c, s.staged(c.Name)) })
	return fmt.Sprintf("(%s) = (%s)", keyOf(alias, key), staged)
}

func (s *mergeSQL) keyColumns() []dest.Column { return columnsNamed(s.Target, s.Key) }

// inOrder sorts a source where it matters: a row can take a unique value only after
// the row that had it has given it up.
func (s *mergeSQL) inOrder(source string) string {
	if len(s.Target.Keys) > 1 || slices.ContainsFunc(s.keyColumns(), isInexact) {
		return "SELECT * FROM (" + source + ") s ORDER BY deleted DESC, _staged_at, _offset"
	}
	return source
}

// merge applies a source to the target. The condition in narrow is added to the match.
func (s *mergeSQL) merge(source, narrow string) string {
	update := "DO NOTHING"
	if len(s.Values) > 0 {
		update = "UPDATE SET " + sqldest.List(s.Values, func(column string) string {
			if slices.Contains(s.unchanged, column) {
				return fmt.Sprintf("%[1]s = CASE WHEN s.keep%[2]d THEN t.%[1]s ELSE s.c%[2]d END", quote(column), s.number(column))
			}
			return quote(column) + " = " + s.staged(column)
		})
	}
	return fmt.Sprintf(`MERGE INTO %s t USING (%s) s ON %s%s
WHEN MATCHED AND s.deleted THEN DELETE
WHEN MATCHED THEN %s
WHEN NOT MATCHED AND NOT s.deleted THEN INSERT (%s) VALUES (%s)`,
		qualified(s.Target.Name), s.inOrder(source), s.sameKey("t"), narrow, update,
		sqldest.List(s.columns, quote), sqldest.List(s.columns, s.staged))
}

// alteredColumn returns SQL that names a column whose value in the staged row s the target
// would cut or round, or else is NULL. Staging has the target's types without their
// lengths and scales, and the target may have been narrowed since the row was staged.
func alteredColumn(m dest.Merge) string {
	var cases strings.Builder
	for _, c := range columnsNamed(m.Target, slices.Concat(m.Key, m.Values)) {
		if test := cutSQL(c, "s."+quote(c.Name)); test != "" {
			fmt.Fprintf(&cases, " WHEN %s THEN %s", test, literal(c.Name))
		}
	}
	return "CASE WHEN s._operation = '" + dest.Delete + "' THEN NULL::text" + cases.String() + " END"
}
