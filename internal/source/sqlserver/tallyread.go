package sqlserver

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"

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
	err := c.conn.sendChecked(ctx, c.idsQuery()+fmt.Sprintf(partitionsQuery, objectIDs(c.entity.Watched())), nil, func(v values) {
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
	err := c.conn.sendChecked(ctx, fmt.Sprintf(writersQuery, objectIDs(c.entity.Watched())), nil, func(v values) {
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

// Counts prove little while the application keeps taking ids. But if a table's first
// row has gone, or rows have come after its last, then the audit table must have the
// keys of their entities, however busy it is.

const (
	maxNewRows   = 200     // that one tally looks for in the audit table
	maxAuditScan = 100_000 // ids among which it looks
)

// talliedRow is where a row is in its table, and its entity's key, or nil if it has none.
type talliedRow struct {
	at  source.Position
	key []string
}

// revisitEnds takes a new reading, and reports whether a row has come or gone since the
// old one with no audit row. The new one is first, so that nothing falls between the two.
func (c checker) revisitEnds(ctx context.Context, t talliedRoute, was *source.TallyEnds, finalID int64) (*source.TallyEnds, bool, error) {
	is, err := c.readEnds(ctx, t, finalID)
	if err != nil || was == nil {
		return is, false, err
	}
	keys, err := c.changedKeys(ctx, t, was, is)
	if err != nil || len(keys) == 0 {
		return is, false, err
	}
	unlogged, err := c.lacksAny(ctx, keys, was.LastID)
	return is, unlogged, err
}

func (c checker) readEnds(ctx context.Context, t talliedRoute, finalID int64) (*source.TallyEnds, error) {
	ends := &source.TallyEnds{LastID: finalID}
	first, err := c.readRows(ctx, t, 1, "ORDER BY "+keyOrder("t", t.order), nil)
	if err != nil || len(first) == 0 {
		return ends, err
	}
	ends.First, ends.FirstKey = first[0].at, first[0].key
	last, err := c.readRows(ctx, t, 1, "ORDER BY "+t.backwards(), nil)
	if len(last) > 0 {
		ends.Last = last[0].at
	}
	return ends, err
}

func (t talliedRoute) backwards() string {
	return sqltext.Join(t.order, ", ", func(_ int, c *entity.Column) string { return "t." + tsql.Ident(c.Name) + " DESC" })
}

// changedKeys returns keys that the trigger must have logged between two readings.
func (c checker) changedKeys(ctx context.Context, t talliedRoute, was, is *source.TallyEnds) (keys [][]string, err error) {
	sameFirst := slices.Equal(was.First, is.First) && slices.Equal(was.FirstKey, is.FirstKey)
	if was.FirstKey != nil && !sameFirst {
		join := fmt.Sprintf("JOIN %s ON %s", listed(t.order), isListed("t", entity.Names(t.order), t.order))
		same, err := c.readRows(ctx, t, 1, join, args{arg("list", keyList([][]string{was.First}))})
		if err != nil {
			return nil, err
		}
		if len(same) == 0 || !slices.Equal(same[0].key, was.FirstKey) {
			keys = append(keys, was.FirstKey)
		}
	}
	if slices.Equal(was.Last, is.Last) {
		return keys, nil
	}
	isAfter, a := keyAfter("t", t.order, was.Last)
	// The newest come first, since an inspection follows soon after the write that calls for it.
	added, err := c.readRows(ctx, t, maxNewRows, "WHERE "+isAfter+" ORDER BY "+t.backwards(), a)
	for _, r := range added {
		if r.key != nil {
			keys = append(keys, r.key)
		}
	}
	return keys, err
}

// readRows reads rows of the table, whose alias is t, with the given clauses after its name.
func (c checker) readRows(ctx context.Context, t talliedRoute, limit int, clauses string, a args) ([]talliedRow, error) {
	columns := slices.Concat(t.order, t.Columns)
	found, err := c.conn.list(ctx, fmt.Sprintf("SELECT TOP (%d) %s FROM %s t %s",
		limit, selectKeys("t", columns), tsql.Qualified(t.Node.Table.Name), clauses), a)
	rows := make([]talliedRow, len(found))
	for i, o := range found {
		texts := o.texts(len(columns))
		rows[i].at = texts[:len(t.order)]
		if len(o) == len(columns) { // the JSON leaves out a NULL
			rows[i].key = texts[len(t.order):]
		}
	}
	return rows, err
}

// lacksAny reports whether some key is certain to have no audit row above an id.
func (c checker) lacksAny(ctx context.Context, keys [][]string, above int64) (bool, error) {
	if ok, err := c.canSearch(ctx, above); !ok {
		return false, err
	}
	l := c.log
	query := fmt.Sprintf("SELECT TOP (1) k.n FROM %s WHERE NOT EXISTS (SELECT 1 FROM %s a%s WHERE %s > @above AND %s)",
		listed(c.entity.KeyColumns), l.table, c.conn.committed(), l.id, isListed("a", c.entity.Audit.Key, auditKey(c.entity)))
	missing, err := c.conn.list(ctx, query, args{arg("list", keyList(keys)), arg("above", above)})
	if source.IsDataError(err) { // an adopted table cannot hold the key, which the trigger reports itself
		return false, nil
	}
	if err != nil || len(missing) == 0 {
		return false, err
	}
	return c.canSearch(ctx, above) // rows may have been pruned meanwhile
}

// canSearch reports whether the audit rows above an id are all still there, and few enough.
func (c checker) canSearch(ctx context.Context, above int64) (bool, error) {
	span, err := idSpan(ctx, c.conn, c.log.table, c.log.id)
	return err == nil && span.First <= above+1 && span.Last-above <= maxAuditScan, err
}
