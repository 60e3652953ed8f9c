package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
)

const (
	// ofPartition and ofPartitions pick rows of the table of merges, as m.
	ofPartition  = "m.sink = $1 AND m.topic = $2 AND m.kafka_partition = $3"
	ofPartitions = "m.sink = $1 AND (m.topic, m.kafka_partition) IN (SELECT * FROM unnest($2::text[], $3::int[]))"

	expireRows = 50_000
)

// partitionArgs returns the parameters of ofPartitions, followed by some more.
func (w *Warehouse) partitionArgs(partitions []dest.Partition, more ...any) []any {
	topics := sqldest.Map(partitions, func(p dest.Partition) string { return p.Topic })
	numbers := sqldest.Map(partitions, func(p dest.Partition) int32 { return p.Number })
	return append([]any{w.Sink, topics, numbers}, more...)
}

// Stage implements dest.Warehouse.
func (w *Warehouse) Stage(ctx context.Context, load dest.Load) error {
	partitions := sqldest.Map(load.Moves, func(m dest.Move) dest.Partition { return sqldest.PartitionOf(m.Offset) })
	return w.write(ctx, func(t tx) error {
		if err := t.Advance(ctx, load.Moves); err != nil {
			return err
		}
		if err := cmp.Or(t.CheckTypes(ctx, load.Target), t.CheckTypes(ctx, load.Staging)); err != nil {
			return err
		}
		// Stamps rise even if the clock is set back. JSON writes a time the same whatever the DateStyle.
		var stamp time.Time
		err := t.conn.QueryRow(ctx, "SELECT to_json(greatest(clock_timestamp(), max(staged_at) + interval '1 microsecond')) FROM "+
			qualified(w.merges)+" m WHERE "+ofPartitions, w.partitionArgs(partitions)...).Scan(&stamp)
		if err != nil {
			return err
		}
		if len(load.Letters) > 0 {
			if err := t.parkAt(ctx, load.Letters, &stamp); err != nil {
				return err
			}
		}
		if load.Staging == nil {
			return nil
		}
		if err := t.Append(ctx, load.Staging, stamped(load.Rows, stamp)); err != nil {
			return err
		}
		// This comes last, because it locks rows that a merge also updates.
		var batch pgx.Batch
		for _, m := range load.Moves {
			batch.Queue("UPDATE "+qualified(w.merges)+` m SET staged_at = $4,
				next_offset = CASE WHEN staged_at > merged_at THEN next_offset ELSE $5 END WHERE `+ofPartition,
				w.Sink, m.Topic, m.Partition, stamp, m.From).Exec(wantOneRow)
		}
		return t.conn.SendBatch(ctx, &batch).Close()
	})
}

// stamped adds the column that the sink leaves to us.
func stamped(rows dest.Rows, stamp time.Time) dest.Rows {
	return sqldest.Stamped(rows, dest.Column{Name: dest.StagedAt, SQLType: "timestamp with time zone"}, stamp)
}

// Restage implements dest.Warehouse.
func (w *Warehouse) Restage(ctx context.Context, letter dest.Letter, staging *dest.Table, rows dest.Rows, _ time.Duration) error {
	return w.write(ctx, func(t tx) error {
		if err := t.exec(ctx, "SELECT pg_advisory_xact_lock("+tableLock+")", qualified(staging.Name)); err != nil {
			return err
		}
		if err := t.Unpark(ctx, letter); err != nil {
			return err
		}
		if err := t.CheckTypes(ctx, staging); err != nil {
			return err
		}
		if err := t.Append(ctx, staging, stamped(rows, letter.At)); err != nil {
			return err
		}
		tag, err := t.conn.Exec(ctx, "UPDATE "+qualified(w.merges)+` m SET staged_at = greatest(staged_at, $4),
			merged_at = least(merged_at, $4 - interval '1 microsecond'), next_offset = least(next_offset, $5)
			WHERE expired_at < $4 AND `+ofPartition, w.Sink, letter.Topic, letter.Partition, letter.At, letter.Offset)
		if err == nil && tag.RowsAffected() == 0 {
			return sqldest.ExpiredError()
		}
		return err
	})
}

// Expire implements dest.Warehouse.
func (w *Warehouse) Expire(ctx context.Context, staging dest.Name, partitions []dest.Partition, keep time.Duration) (more bool, err error) {
	remove := fmt.Sprintf(`WITH gone AS (
			DELETE FROM %[1]s WHERE ctid = ANY (ARRAY(
				SELECT s.ctid FROM %[2]s m JOIN %[1]s s ON s._topic = m.topic AND s._partition = m.kafka_partition
					AND s._staged_at <= least(m.merged_at, now() - $4 * interval '1 microsecond')
				WHERE %[3]s LIMIT %[4]d))
			RETURNING _staged_at)
		UPDATE %[2]s m SET expired_at = greatest(expired_at, (SELECT max(_staged_at) FROM gone))
		WHERE %[3]s AND EXISTS (SELECT FROM gone) RETURNING (SELECT count(*) FROM gone) = %[4]d`,
		qualified(staging), qualified(w.merges), ofPartition, expireRows)
	err = w.writeLocked(ctx, staging, func(t tx) error {
		for _, p := range partitions {
			err := t.conn.QueryRow(ctx, remove, w.Sink, p.Topic, p.Number, keep.Microseconds()).Scan(&more)
			// The lock on that partition's row must not be held through another delete.
			if !errors.Is(err, pgx.ErrNoRows) {
				more = more || p != partitions[len(partitions)-1]
				return err
			}
		}
		return nil
	})
	return more, err
}
