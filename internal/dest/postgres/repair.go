package postgres

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// Repair implements dest.Warehouse.
func (w *Warehouse) Repair(ctx context.Context, m dest.Merge, rows dest.Rows, moves []dest.Move) error {
	for {
		var missing []string
		err := w.writeLocked(ctx, m.Staging.Name, func(t tx) (err error) {
			missing, err = t.repair(ctx, m, rows, moves)
			return err
		})
		if err != nil || missing == nil {
			return err
		}
		if err := w.applyMissing(ctx, m, missing); err != nil {
			return err
		}
	}
}

// repair stages rows under a stamp that no load has, merges them, and removes them again, so nobody else sees them
// in staging. If it returns DDL that is needed first, it has merged nothing.
func (t tx) repair(ctx context.Context, m dest.Merge, rows dest.Rows, moves []dest.Move) (missing []string, err error) {
	// Unlike a merge, a repair that a crash loses is not made again.
	if err := t.exec(ctx, "SET LOCAL synchronous_commit TO DEFAULT"); err != nil {
		return nil, err
	}
	if err := t.Advance(ctx, moves); err != nil {
		return nil, err
	}
	if err := cmp.Or(t.CheckTypes(ctx, m.Target), t.CheckTypes(ctx, m.Staging)); err != nil {
		return nil, err
	}
	stamp := time.Unix(-1, 0)
	if err := t.Append(ctx, m.Staging, stamped(rows, stamp)); err != nil {
		return nil, err
	}
	unchanged := sqldest.Unchanged(rows)
	s, err := newMergeSQL(m, xslices.Map(m.Partitions, func(p dest.Partition) span {
		return span{Topic: p.Topic, Partition: p.Number, After: stamp.Add(-time.Second), Through: stamp, Unchanged: unchanged}
	}))
	if err != nil {
		return nil, err
	}
	s.everywhere = true

	const ours = "s._topic = span.topic AND s._partition = span.number AND s._staged_at > span.after AND s._staged_at <= span.through"
	staging := qualified(m.Staging.Name) + " s"
	var altered *string
	err = t.conn.QueryRow(ctx, "SELECT min("+alteredColumn(m)+") FROM "+spanTable+" JOIN "+staging+" ON "+ours, s.args...).Scan(&altered)
	if err != nil {
		return nil, err
	} else if altered != nil {
		return nil, errCut(*altered)
	}
	var batch pgx.Batch
	if missing, err = s.queue(ctx, t, &batch); err != nil {
		return nil, err
	}
	batch.Queue("DELETE FROM "+staging+" USING "+spanTable+" WHERE "+ours, s.args...)
	return missing, t.conn.SendBatch(ctx, &batch).Close()
}
