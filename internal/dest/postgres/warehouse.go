package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// Warehouse implements dest.Warehouse. Beside the offsets it keeps three stamps
// for each partition: the loads have come to staged_at, the merges to merged_at,
// and rows up to expired_at may be gone.
type Warehouse struct {
	*Database
	merges     dest.Name
	staging    string
	serverFits atomic.Bool
}

// NewWarehouse returns a warehouse that connects when it is first used.
func NewWarehouse(opts dest.Options) (*Warehouse, error) {
	d, err := New(opts)
	if err != nil {
		return nil, err
	}
	w := &Warehouse{Database: d, merges: opts.Merges}
	if w.staging, err = d.Identifier(cmp.Or(opts.Staging, strings.ReplaceAll(opts.Sink, "-", "_")+"_staging")); err != nil {
		d.Close()
		return nil, health.Usagef("%w", err).WithFix("give the sink another staging.schema")
	}
	return w, nil
}

// Staging implements dest.Warehouse.
func (w *Warehouse) Staging(target dest.Name) dest.Name {
	return dest.Name{Schema: w.staging, Table: target.Table}
}

func (w *Warehouse) createSchema() string { return "CREATE SCHEMA IF NOT EXISTS " + quote(w.staging) }

// Setup implements dest.Dialect.
func (w *Warehouse) Setup() []string {
	// Every load and merge updates a row, so half of each page is left for that.
	return append(w.Database.Setup(), `CREATE TABLE IF NOT EXISTS `+qualified(w.merges)+` (
  sink text NOT NULL,
  topic text NOT NULL,
  kafka_partition integer NOT NULL,
  next_offset bigint NOT NULL,
  staged_at timestamptz NOT NULL DEFAULT 'epoch',
  merged_at timestamptz NOT NULL DEFAULT 'epoch',
  expired_at timestamptz NOT NULL DEFAULT 'epoch',
  PRIMARY KEY (sink, topic, kafka_partition)
) WITH (fillfactor = 50)`, w.createSchema())
}

// Create implements dest.Dialect.
func (w *Warehouse) Create(table *dest.Table) string {
	switch {
	case table.Staged:
		statements := []string{
			w.Database.Create(&dest.Table{Name: table.Name, Columns: table.Columns}),
			fmt.Sprintf("CREATE INDEX IF NOT EXISTS %s ON %s (_partition, _topic, _staged_at)",
				quote(companion(table.Name, "loads").Table), qualified(table.Name)),
		}
		if l := locatorOf(table, table.Partition); l != nil {
			statements = append(statements, l.create())
		}
		return strings.Join(statements, ";\n")
	case table.Partition != nil:
		return createPartitioned(table)
	default:
		return w.Database.Create(table)
	}
}

// Apply implements dest.Store. Even with IF NOT EXISTS, making a schema takes a
// right on the whole database, which a DBA who has made it need not grant.
func (w *Warehouse) Apply(ctx context.Context, statement string) error {
	if statement == w.createSchema() {
		exists, err := sqldest.Value[bool](ctx, w, "SELECT to_regnamespace($1) IS NOT NULL", quote(w.staging))
		if err != nil || exists {
			return err
		}
	}
	return w.Database.Apply(ctx, statement)
}

func (w *Warehouse) selectProgress() string {
	return `SELECT topic, kafka_partition, o.next_offset, o.state, coalesce(m.staged_at > m.merged_at, false), coalesce(m.next_offset, 0)
		FROM ` + qualified(w.offsets) + ` o LEFT JOIN ` + qualified(w.merges) + ` m USING (sink, topic, kafka_partition) WHERE sink = $1`
}

func progressFields(p *dest.Progress) []any {
	return []any{&p.Topic, &p.Partition, &p.Next, &p.State, &p.Waiting, &p.Merged}
}

// Progress implements dest.Warehouse.
func (w *Warehouse) Progress(ctx context.Context) ([]dest.Progress, error) {
	return sqldest.Query(ctx, w, progressFields, w.selectProgress(), w.Sink)
}

// Claim implements dest.Warehouse. It does not have to fence other instances, since
// a load is conditional on the offsets.
func (w *Warehouse) Claim(ctx context.Context, _ dest.Name, fresh []dest.Offset) ([]dest.Progress, error) {
	// At a restart everything is stored, and a thousand tables are waiting for their turn.
	stored, err := sqldest.Query(ctx, w, progressFields,
		`SELECT o.topic, o.kafka_partition, o.next_offset, o.state, staged_at > merged_at, m.next_offset
		FROM unnest($2::text[], $3::int[]) WITH ORDINALITY wanted(topic, kafka_partition, at)
		JOIN `+qualified(w.offsets)+` o USING (topic, kafka_partition) JOIN `+qualified(w.merges)+` m USING (sink, topic, kafka_partition)
		WHERE sink = $1 ORDER BY at`, w.partitionArgs(xslices.Map(fresh, sqldest.PartitionOf))...)
	if err != nil || len(stored) == len(fresh) {
		return stored, err
	}
	progress := make([]dest.Progress, len(fresh))
	return progress, w.write(ctx, func(t tx) error {
		var batch pgx.Batch
		for i, o := range fresh {
			batch.Queue(w.insertOffset()+" ON CONFLICT DO NOTHING", w.Sink, o.Topic, o.Partition, o.Next, o.State)
			batch.Queue("INSERT INTO "+qualified(w.merges)+
				" (sink, topic, kafka_partition, next_offset) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
				w.Sink, o.Topic, o.Partition, o.Next)
			batch.Queue(w.selectProgress()+" AND topic = $2 AND kafka_partition = $3", w.Sink, o.Topic, o.Partition).
				QueryRow(func(row pgx.Row) error { return row.Scan(progressFields(&progress[i])...) })
		}
		return t.conn.SendBatch(ctx, &batch).Close()
	})
}

// Seek implements dest.Warehouse.
func (w *Warehouse) Seek(ctx context.Context, offsets []dest.Offset) error {
	return w.write(ctx, func(t tx) error {
		var batch pgx.Batch
		for _, o := range offsets {
			batch.Queue(w.insertOffset()+" ON CONFLICT (sink, topic, kafka_partition) DO UPDATE SET next_offset = $4, state = $5",
				w.Sink, o.Topic, o.Partition, o.Next, o.State)
		}
		return t.conn.SendBatch(ctx, &batch).Close()
	})
}

// Discard implements dest.Warehouse.
func (w *Warehouse) Discard(ctx context.Context, ids []int64) error {
	return w.write(ctx, func(t tx) error {
		return t.exec(ctx, "DELETE FROM "+qualified(w.letters)+" WHERE sink = $1 AND id = ANY ($2::bigint[])", w.Sink, ids)
	})
}

const (
	// ofPartition and ofPartitions pick rows of the table of merges, as m.
	ofPartition  = "m.sink = $1 AND m.topic = $2 AND m.kafka_partition = $3"
	ofPartitions = "m.sink = $1 AND (m.topic, m.kafka_partition) IN (SELECT * FROM unnest($2::text[], $3::int[]))"

	expireRows = 50_000
)

// partitionArgs returns the parameters of ofPartitions, followed by some more.
func (w *Warehouse) partitionArgs(partitions []dest.Partition, more ...any) []any {
	topics := xslices.Map(partitions, func(p dest.Partition) string { return p.Topic })
	numbers := xslices.Map(partitions, func(p dest.Partition) int32 { return p.Number })
	return append([]any{w.Sink, topics, numbers}, more...)
}

// Stage implements dest.Warehouse.
func (w *Warehouse) Stage(ctx context.Context, load dest.Load) error {
	partitions := xslices.Map(load.Moves, func(m dest.Move) dest.Partition { return sqldest.PartitionOf(m.Offset) })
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
