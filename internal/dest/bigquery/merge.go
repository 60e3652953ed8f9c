package bigquery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

const (
	// mergeRows is about how many staged rows one merge takes. It never splits a load.
	// A merge costs by the size of the target, so the fewer the better.
	mergeRows = 5_000_000
	// vanishedAfter is when a load that cannot be found is taken to have been deleted.
	vanishedAfter = 10 * time.Minute
)

// span is the loads of one partition that a merge takes: those in [first, last].
type span struct {
	dest.Partition
	first, last stamp
	rows, next  int64
	more        bool
	unchanged   []string // the distinct values of _unchanged
}

func (w *Warehouse) spans(ctx context.Context, m dest.Merge, ms marks) ([]span, error) {
	oldest := ms.of(m.Partitions[0]).MergedAt
	unmerged := anyOf(m.Partitions, func(p dest.Partition) string {
		oldest = min(oldest, ms.of(p).MergedAt)
		return inStaging(p) + " AND r._staged_at > " + ms.of(p).MergedAt.literal()
	})
	return collect(ctx, w.client, fmt.Sprintf(
		`SELECT topic, number, UNIX_MICROS(MIN(staged_at)), UNIX_MICROS(MAX(staged_at)), SUM(staged), MAX(next_offset), `+
			`SUM(staged) < MAX(total),
  TO_JSON_STRING(ARRAY_AGG(DISTINCT unchanged IGNORE NULLS))
FROM (
  SELECT *, SUM(staged) OVER (PARTITION BY topic, number) AS total,
    SUM(staged) OVER (PARTITION BY topic, number ORDER BY staged_at) - SUM(staged) OVER (PARTITION BY topic, number, staged_at) AS earlier
  FROM (
    SELECT r._topic AS topic, r.%s AS number, r._staged_at AS staged_at, r._unchanged AS unchanged, `+
			`COUNT(*) AS staged, MAX(r._offset) + 1 AS next_offset
    FROM %s r WHERE r._staged_at > %s AND %s GROUP BY 1, 2, 3, 4))
WHERE earlier < %d GROUP BY 1, 2 ORDER BY 1, 2`,
		partitionColumn, w.qualified(m.Staging.Name), oldest.literal(), unmerged, max(w.mergeRows/len(m.Partitions), 1)),
		func(s *span) []any {
			return []any{&s.Topic, &s.Number, &s.first, &s.last, &s.rows, &s.next, &s.more, &s.unchanged}
		})
}

// Merge implements dest.Warehouse.
func (w *Warehouse) Merge(ctx context.Context, m dest.Merge) (done dest.Merged, err error) {
	err = retryIfBusy(ctx, func() error {
		done, err = w.merge(ctx, m)
		return err
	})
	if job, ok := errors.AsType[*jobError](err); ok && health.Halts(err) && health.FixOf(err) == "" {
		err = health.Stopf("table %s refuses the staged rows: %w", m.Target.Name, job).
			WithFix("change the table so that it takes them, or fix or delete them in %s", m.Staging.Name)
	}
	return done, err
}

func (w *Warehouse) merge(ctx context.Context, m dest.Merge) (done dest.Merged, err error) {
	from, err := w.readMarks(ctx, m.Staging.Name)
	if err != nil {
		return done, err
	}
	spans, err := w.spans(ctx, m, from)
	if err != nil {
		return done, err
	}
	changed := w.vanished(m.Partitions, from, spans)
	var condition string
	var statements []string
	if len(spans) > 0 {
		s, err := w.prepare(ctx, m, spans)
		if err != nil {
			return done, err
		}
		for _, taken := range spans {
			done.Rows += taken.rows
			done.More = done.More || taken.more
			mark := from.of(taken.Partition)
			mark.MergedAt, mark.Next = taken.last, taken.next
			changed = append(changed, mark)
		}
		// No row may be marked as merged that the transaction's snapshot does not have.
		condition = fmt.Sprintf("(SELECT COUNT(*) FROM %s) = %d", s.taken(), done.Rows)
		statements = []string{s.merge()}
	}
	to := from
	if len(changed) > 0 {
		to = w.successor(from, changed...)
		if err := w.exec(ctx, w.transaction(m.Staging.Name, from, to, condition, statements...)); err != nil {
			return dest.Merged{}, err
		}
	}
	return done, w.publish(ctx, to, m.Partitions)
}

// vanished returns marks that pass over rows which someone has deleted from staging.
// Their partitions would otherwise wait, and be merged for money, until their next load.
func (w *Warehouse) vanished(partitions []dest.Partition, ms marks, spans []span) (changed []mark) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range partitions {
		m := ms.of(p)
		last := max(w.holds[p].place.stagedAt, m.RestagedAt)
		found := slices.ContainsFunc(spans, func(s span) bool { return s.Partition == p })
		if !found && last > m.MergedAt && w.now().Sub(last.time()) > vanishedAfter {
			m.MergedAt = last
			changed = append(changed, m)
		}
	}
	return changed
}

// prepare learns what the statement needs to know of the spans' rows.
func (w *Warehouse) prepare(ctx context.Context, m dest.Merge, spans []span) (*mergeSQL, error) {
	// A column is added before its first row, so this sees those of all the spans.
	staging, err := w.getTable(ctx, m.Staging.Name)
	if err != nil {
		return nil, err
	} else if staging == nil || staging.Schema == nil || len(staging.Schema.Fields) != len(m.Staging.Columns) {
		return nil, health.Waitf("%w", dest.ErrChanged)
	}
	// BigQuery has no lock to hold off an ALTER, so this is as close to the merge as a check can be.
	if err := w.checkTypes(ctx, m.Target); err != nil {
		return nil, err
	}
	s := &mergeSQL{dialect: w.dialect, Merge: m, spans: spans, columns: slices.Concat(m.Key, m.Values)}
	s.leftOut, err = sqldest.LeftOut(slices.Concat(xslices.Map(spans, func(s span) []string { return s.unchanged })...))
	if err != nil {
		return nil, health.Stopf("a row of %s has an %s that is not a JSON array of names", m.Staging.Name, dest.StagedUnchanged).
			WithFix("fix or delete it")
	}
	return s, w.findDays(ctx, s)
}

// checkTypes returns ErrChanged if a table has been retyped since it was described.
func (w *Warehouse) checkTypes(ctx context.Context, described *dest.Table) error {
	now, err := w.Describe(ctx, described.Name)
	if err != nil {
		return err
	}
	retyped := func(c dest.Column) bool { return sqldest.Column(now, c.Name).SQLType != c.SQLType }
	if now == nil || slices.ContainsFunc(described.Columns, retyped) {
		return health.Waitf("%w", dest.ErrChanged)
	}
	return nil
}

func (w *Warehouse) findDays(ctx context.Context, s *mergeSQL) (err error) {
	if s.Target.Partition != nil {
		s.days, err = collect(ctx, w.client, s.selectDays(), func(day *string) []any { return []any{day} })
	}
	return err
}

// Expire implements dest.Warehouse. It also compacts the ledgers.
func (w *Warehouse) Expire(ctx context.Context, staging dest.Name, partitions []dest.Partition, keep time.Duration) (more bool, err error) {
	var old []mark
	upTo := func(p dest.Partition, last stamp) string {
		return inStaging(p) + " AND r._staged_at <= " + last.literal()
	}
	limit := stamp(w.now().Add(-keep).UnixMicro())
	err = retryIfBusy(ctx, func() error {
		from, err := w.readMarks(ctx, staging)
		if err != nil {
			return err
		}
		old, err = collect(ctx, w.client, fmt.Sprintf(
			"SELECT r._topic, r.%s, UNIX_MICROS(MAX(r._staged_at)) FROM %s r\nWHERE r._staged_at <= %s AND %s GROUP BY 1, 2 ORDER BY 1, 2",
			partitionColumn, w.qualified(staging), limit.literal(),
			anyOf(partitions, func(p dest.Partition) string { return upTo(p, from.of(p).MergedAt) })),
			func(m *mark) []any { return []any{&m.Topic, &m.Partition, &m.ExpiredAt} })
		if err != nil || len(old) == 0 {
			return err
		}
		for i, found := range old {
			old[i] = from.of(found.partition())
			old[i].ExpiredAt = max(old[i].ExpiredAt, found.ExpiredAt)
		}
		return w.exec(ctx, w.transaction(staging, from, w.successor(from, old...), ""))
	})
	// No retry can now send the merges back to these rows. They go outside the
	// transaction, in which rows that were just streamed could not be deleted.
	if err == nil && len(old) > 0 {
		err = w.exec(ctx, fmt.Sprintf("DELETE FROM %s r\nWHERE r._staged_at <= %s AND %s",
			w.qualified(staging), limit.literal(), anyOf(old, func(m mark) string { return upTo(m.partition(), m.ExpiredAt) })))
	}
	if err != nil {
		return false, err
	}
	return false, w.compact(ctx)
}
