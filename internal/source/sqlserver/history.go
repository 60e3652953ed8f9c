package sqlserver

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/tsql"
)

// Span implements source.History.
func (l *auditLog) Span(ctx context.Context, since time.Time) (source.Range, error) {
	span, err := idSpan(ctx, l.conn, l.table, l.id)
	if err != nil || since.IsZero() {
		return span, err
	}
	sql := fmt.Sprintf(`SELECT MIN(CASE WHEN dated >= CONVERT(datetime2(7), @since, 121) THEN id END), MAX(id) FROM (
  SELECT TOP (100000) CONVERT(bigint, %s) AS id, %s AS dated FROM %s a%s WHERE %[1]s >= @next ORDER BY %[1]s) page;`,
		l.id, l.latest, l.table, l.conn.committed())
	wall := since.In(l.zone).Format("2006-01-02 15:04:05.0000000")
	return source.RecentSpan(span, func(from int64) (recent, last *int64, err error) {
		err = l.conn.read(ctx, sql, args{arg("since", wall), arg("next", from)}, func(v values) { recent, last = v.id(0), v.id(1) })
		return recent, last, changedIfMissing(err)
	})
}

// idSpan returns a table's lowest and highest id. The id is given as a column of the alias a.
func idSpan(ctx context.Context, c conn, table, id string) (span source.Range, err error) {
	first := fmt.Sprintf("SELECT TOP (1) CONVERT(bigint, %s) FROM %s a%s ORDER BY %[1]s", id, table, c.committed())
	both := fmt.Sprintf("SELECT (%s), (%[1]s DESC);", first)
	err = c.read(ctx, both, nil, func(v values) { span = source.Range{First: v.int(0), Last: v.int(1)} })
	return span, changedIfMissing(err)
}

// Read implements source.History.
func (l *auditLog) Read(ctx context.Context, ranges []source.Range, limit int) (rows []source.AuditRow, err error) {
	err = l.conn.read(ctx, l.inRanges(), args{arg("ranges", rangeList(ranges)), arg("limit", limit)}, func(v values) {
		rows = append(rows, l.decode(v[1:]))
	})
	return rows, changedIfMissing(err)
}

// skipLocked lets a write to our own tables pass over others' rows, under either
// setting of READ_COMMITTED_SNAPSHOT.
const skipLocked = "WITH (READCOMMITTEDLOCK, READPAST)"

// Prune implements source.History.
func (l *auditLog) Prune(ctx context.Context, below int64, keep time.Duration, limit int) (deleted int, err error) {
	sql := fmt.Sprintf(`DECLARE @young bigint, @last bigint;
SELECT @young = MIN(CASE WHEN dated > DATEADD(second, -CONVERT(int, @keep), %[5]s) THEN id END), @last = MAX(id) FROM (
  SELECT TOP (@limit) %[1]s AS id, %[2]s AS dated FROM %[3]s a %[4]s WHERE %[1]s < @below ORDER BY %[1]s) head;
DELETE a FROM %[3]s a %[4]s WHERE %[1]s <= COALESCE(@young - 1, @last);
SELECT @@ROWCOUNT;`, l.id, l.latest, l.table, skipLocked, l.clock)
	a := args{arg("below", below), arg("keep", min(int64(math.Ceil(keep.Seconds())), math.MaxInt32)), arg("limit", limit)}
	err = l.conn.send(ctx, sql, a, func(v values) { deleted = int(v.int(0)) })
	return deleted, changedIfMissing(err)
}

// sizeQuery needs no right beyond seeing the table. A page has 8 KiB. Large objects, which are
// the units of type 2, belong to a partition, and the other units to its heap or B-tree.
const sizeQuery = `SELECT
  (SELECT CONVERT(bigint, SUM(u.total_pages)) * 8192 FROM sys.partitions p
    JOIN sys.allocation_units u ON u.container_id = CASE u.type WHEN 2 THEN p.partition_id ELSE p.hobt_id END
    WHERE p.object_id = %[1]s),
  (` + rowCountQuery + `);`

// Size implements source.History.
func (l *auditLog) Size(ctx context.Context) (source.TableSize, error) {
	return l.conn.tableSize(ctx, l.entity.Audit.Table)
}

func (c conn) tableSize(ctx context.Context, table entity.TableName) (size source.TableSize, err error) {
	sql := fmt.Sprintf(sizeQuery, tsql.ObjectID(table))
	err = c.read(ctx, sql, nil, func(v values) { size = source.TableSize{Bytes: v.int(0), Rows: v.int(1)} })
	return size, err
}

// AuditTableSize implements source.Database.
func (d *Database) AuditTableSize(ctx context.Context, name string, known entity.Memory) (source.TableSize, error) {
	return source.AuditTableSize(ctx, d.cfg, name, known, d.catalog, d.conn.tableSize)
}
