package sqlserver

import (
	"context"
	"fmt"
	"slices"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/tsql"
)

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
