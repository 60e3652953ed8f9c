package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/source"
)

// Span implements source.History.
func (l *auditLog) Span(ctx context.Context, since time.Time) (source.Range, error) {
	span, err := idSpan(ctx, l.conn, l.table, l.id)
	if err != nil || since.IsZero() {
		return span, err
	}
	sql := fmt.Sprintf(`SELECT json_build_object('first', min(id) FILTER (WHERE recent), 'last', max(id)) FROM (
		SELECT %[2]s AS id, %[3]s >= $2::timestamptz AS recent FROM %[1]s a WHERE %[2]s >= $1::bigint ORDER BY a.%[2]s LIMIT 100000) page`,
		l.table, l.id, l.latest)
	return source.RecentSpan(span, func(from int64) (recent, last *int64, err error) {
		var page struct{ First, Last *int64 }
		err = l.conn.json(ctx, &page, sql, itoa(from), since.UTC().Format(time.RFC3339Nano))
		return page.First, page.Last, changedIfMissing(err)
	})
}

func idSpan(ctx context.Context, c conn, table, id string) (source.Range, error) {
	var span source.Range
	err := c.json(ctx, &span, fmt.Sprintf("SELECT json_build_object('first', min(%[2]s), 'last', max(%[2]s)) FROM %[1]s", table, id))
	return span, changedIfMissing(err)
}

// Read implements source.History.
func (l *auditLog) Read(ctx context.Context, ranges []source.Range, limit int) ([]source.AuditRow, error) {
	var rows []source.AuditRow
	var d decoder
	firsts, lasts := rangeArgs(ranges)
	err := l.conn.read(ctx, statement{l.inRanges("", "$1", "$2", "$3"), []string{firsts, lasts, itoa(limit)}, func(v [][]byte) {
		rows = append(rows, l.decode(&d, v))
	}})
	return rows, changedIfMissing(err)
}

// Prune implements source.History.
func (l *auditLog) Prune(ctx context.Context, below int64, keep time.Duration, limit int) (int, error) {
	var deleted int
	err := l.conn.write(ctx, statement{
		sql: fmt.Sprintf(`WITH head AS (
				SELECT %[2]s AS id, %[3]s > now() - $2::interval AS young FROM %[1]s a WHERE %[2]s < $1::bigint ORDER BY a.%[2]s LIMIT $3
			), gone AS (
				DELETE FROM %[1]s WHERE %[2]s = ANY (ARRAY(
					SELECT id FROM head WHERE id < ALL (SELECT min(id) FROM head WHERE young HAVING count(*) > 0)))
				RETURNING 1
			) SELECT count(*) FROM gone`, l.table, l.id, l.latest),
		args: []string{itoa(below), seconds(keep), itoa(limit)},
		row:  func(v [][]byte) { deleted = int(int64Of(v[0])) },
	})
	return deleted, changedIfMissing(err)
}

// Size implements source.History.
func (l *auditLog) Size(ctx context.Context) (source.TableSize, error) {
	return l.conn.tableSize(ctx, l.entity.Audit.Table)
}

// tableSize includes partitions, since an adopted table may be partitioned, and then only they hold anything.
func (c conn) tableSize(ctx context.Context, table entity.TableName) (source.TableSize, error) {
	var size source.TableSize
	err := c.json(ctx, &size, `SELECT json_build_object(
			'bytes', sum(pg_total_relation_size(oid)), 'rows', sum(greatest(reltuples, 0))::bigint)
		FROM pg_class
		WHERE relkind = 'r' AND oid IN (SELECT $1::regclass UNION SELECT relid FROM pg_partition_tree($1::regclass))`, qualified(table))
	return size, changedIfMissing(err)
}

// AuditTableSize implements source.Database.
func (d *Database) AuditTableSize(ctx context.Context, name string, known entity.Memory) (source.TableSize, error) {
	return source.AuditTableSize(ctx, d.cfg, name, known, d.catalog, d.conn.tableSize)
}
