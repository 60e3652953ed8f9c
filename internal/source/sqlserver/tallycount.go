package sqlserver

import (
	"context"
	"encoding/hex"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/tsql"
	"github.com/auditrelay/auditrelay/triggers"
)

const (
	sampleRows       = 500
	smallTableRows   = 5000 // a table with no more is its own sample
	sampleCharacters = 200  // of each text
)

const (
	partitionsQuery = `SELECT 'partitions', p.object_id, CONVERT(bigint, SUM(p.rows)),
  CONCAT(COUNT(*), '/', MAX(p.partition_id), '/', SUM(CONVERT(decimal(38, 0), p.partition_id))), COUNT(*)
FROM sys.partitions p WHERE p.index_id < 2 AND p.object_id IN (%[1]s) GROUP BY p.object_id;
`
	writersQuery = `SELECT DISTINCT 'writer', resource_associated_entity_id FROM sys.dm_tran_locks
WHERE resource_database_id = DB_ID() AND resource_type = 'OBJECT' AND resource_associated_entity_id IN (%[1]s)
  AND request_mode NOT IN ('IS', 'S', 'Sch-S');
` + partitionsQuery
)

// counts is one look at the catalog, by each table's id.
type counts struct {
	before      lastIDs
	rows        map[int64]int64
	partitions  map[int64]string
	partitioned map[int64]bool
	moving      map[int64]bool // the count proves nothing; nil until findWriters
}

// lastIDs are the highest ids that the audit table and the queue have handed out.
type lastIDs struct{ audit, queue int64 }

func (ids lastIDs) of(t talliedRoute) int64 {
	if t.Queue == "" {
		return ids.audit
	}
	return ids.queue
}

func (c checker) idsQuery() string {
	if c.entity.Config.ExternalTriggers {
		return ""
	}
	return fmt.Sprintf("SELECT 'ids', CONVERT(bigint, %s), CONVERT(bigint, %s);\n",
		c.log.lastID, currentValue(triggers.SQLServerQueueSequence(c.entity)))
}

// readCounts is the one batch that every tally sends. It touches no table and no lock view.
func (c checker) readCounts(ctx context.Context) (*counts, error) {
	found := &counts{rows: map[int64]int64{}, partitions: map[int64]string{}, partitioned: map[int64]bool{}}
	tables := watched(c.entity)
	if len(tables) == 0 {
		return found, nil
	}
	err := c.conn.sendChecked(ctx, c.idsQuery()+fmt.Sprintf(partitionsQuery, objectIDs(tables)), nil, func(v values) {
		if v.text(0) == "ids" {
			found.before = lastIDs{v.int(1), v.int(2)}
			return
		}
		table := v.int(1)
		found.rows[table], found.partitions[table] = v.int(2), v.text(3)
		found.partitioned[table] = v.int(4) > 1
	})
	return found, err
}

// findWriters fills in counts.moving, once. The catalog's counts include the rows of open
// transactions, whose triggers may not have run yet. So a count is proof only if the table
// has no writer, and if it is the same before and after the look at the locks.
func (c checker) findWriters(ctx context.Context, counts *counts) error {
	if counts.moving != nil {
		return nil
	}
	moving := map[int64]bool{}
	err := c.conn.sendChecked(ctx, fmt.Sprintf(writersQuery, objectIDs(watched(c.entity))), nil, func(v values) {
		if table := v.int(1); v.text(0) == "writer" || v.int(2) != counts.rows[table] {
			moving[table] = true
		}
	})
	if err == nil {
		counts.moving = moving
	}
	return err
}

// recount returns a reading that had no writer as it is to be kept, and reports whether the
// table has changed by more than the ids that were handed out since the old one can stand for.
func (c checker) recount(ctx context.Context, t talliedRoute, was *source.TallyRows, is source.TallyRows) (
	*source.TallyRows, bool, error,
) {
	if is.LastID == 1 {
		is.LastID = 0 // a counter that starts at 1 shows that value before its first use too
	}
	if was == nil || was.Rows == is.Rows && was.Sample == is.Sample {
		return &is, false, nil
	}
	var after lastIDs
	if err := c.conn.sendChecked(ctx, c.idsQuery(), nil, func(v values) { after = lastIDs{v.int(1), v.int(2)} }); err != nil {
		return nil, false, err
	}
	taken := after.of(t) - was.LastID
	grown := is.Rows - was.Rows
	return &is, taken == 0 || t.logsEachRow && max(grown, -grown) > taken, nil
}

// sampleSize is never the count itself, which is only approximate.
func sampleSize(rows int64) int {
	if rows <= smallTableRows {
		return smallTableRows
	}
	return sampleRows
}

// readSample returns "" for a table that has no rows, or no order in which to read them.
func (c checker) readSample(ctx context.Context, t talliedRoute, rows int64) (sample string, err error) {
	if t.order == nil || t.sampled == nil {
		return "", nil
	}
	err = c.conn.read(ctx, sampleQuery(t), args{arg("limit", sampleSize(rows))}, func(v values) {
		digest, _ := v[1].([]byte)
		sample = hex.EncodeToString(digest)
	})
	return sample, changedIfMissing(err)
}

// sampleQuery digests a table's first rows. That tells when it has been emptied and
// loaded again with as many rows as it had.
func sampleQuery(t talliedRoute) string {
	fields := sqltext.Join(t.sampled, ", ", func(i int, c *entity.Column) string {
		text := tsql.Text("t."+tsql.Ident(c.Name), c)
		if c.Type.Kind == row.String {
			text = fmt.Sprintf("LEFT(%s, %d)", text, sampleCharacters)
		}
		return text + " AS " + fieldName(i)
	})
	return fmt.Sprintf(`DECLARE @sample nvarchar(max);
SET @sample = (SELECT TOP (@limit) %s FROM %s t ORDER BY %s FOR JSON PATH);
SELECT 'sample', HASHBYTES('SHA2_256', @sample);`,
		fields, tsql.Qualified(t.Node.Table.Name), keyOrder("t", t.order))
}
