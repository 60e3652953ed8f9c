package sqlserver

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/tsql"
)

// minCompatibility is that of SQL Server 2016, which brought OPENJSON.
const minCompatibility = 130

// Each query's rows start with a tag, so that several can share a batch.

const writable = "CASE WHEN CONVERT(nvarchar(60), DATABASEPROPERTYEX(DB_NAME(), 'Updateability')) = 'READ_WRITE' THEN 1 ELSE 0 END"

const databaseQuery = `SELECT 'database', is_read_committed_snapshot_on, snapshot_isolation_state, ` +
	writable + `, compatibility_level, SCHEMA_NAME()
FROM sys.databases WHERE name = DB_NAME();
`

// A memory-optimized table takes only natively compiled triggers, and a history
// table none. The last value marks a clustered columnstore index.
const tablesQuery = `SELECT 'table', o.object_id, SCHEMA_NAME(o.schema_id), o.name,
  CASE WHEN t.is_memory_optimized = 0 AND t.temporal_type <> 1 THEN 0 ELSE 1 END,
  (SELECT COUNT(*) FROM sys.indexes i WHERE i.object_id = o.object_id AND i.type = 5)
FROM sys.objects o LEFT JOIN sys.tables t ON t.object_id = o.object_id
WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0%s;
`

// The last value marks a column that a trigger must not read. One that is computed
// on reading can divide by zero, or query other tables, inside the application's write.
const columnsQuery = `SELECT 'column', c.object_id, c.column_id, c.name,
  ` + tsql.TypeName + `,
  c.[precision], c.scale, c.collation_name, c.is_nullable, c.is_identity,
  CASE WHEN c.is_computed = 1 OR c.default_object_id <> 0 THEN 1 ELSE 0 END,
  CASE WHEN c.is_masked = 1 OR c.encryption_type IS NOT NULL THEN 1 WHEN c.is_computed = 0 THEN 0
    ELSE (SELECT 1 - CONVERT(int, x.is_persisted) FROM sys.computed_columns x ` +
	`WHERE x.object_id = c.object_id AND x.column_id = c.column_id) END
FROM sys.columns c WHERE c.is_hidden = 0 AND c.object_id IN (%s) ORDER BY c.object_id, c.column_id;
`

const detailsQuery = `SELECT 'default', parent_object_id, parent_column_id, [definition]
FROM sys.default_constraints WHERE parent_object_id IN (%[1]s);
SELECT 'index', i.object_id, ic.column_id, ic.key_ordinal, i.is_unique, i.is_primary_key
FROM sys.indexes i JOIN sys.index_columns ic ON ic.object_id = i.object_id AND ic.index_id = i.index_id
WHERE i.object_id IN (%[1]s) AND ic.key_ordinal > 0 AND i.has_filter = 0 AND i.is_disabled = 0 AND i.is_hypothetical = 0
ORDER BY i.object_id, i.name, ic.key_ordinal;
SELECT 'reference', parent_object_id, parent_column_id, constraint_column_id,
  OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id), COL_NAME(referenced_object_id, referenced_column_id)
FROM sys.foreign_key_columns WHERE parent_object_id IN (%[1]s)
ORDER BY parent_object_id, constraint_object_id, constraint_column_id;
`

const bracketed = `\[(?:[^\]]|\]\])*\]`

// nextValueFor matches a default that is just a sequence's next value, and captures the name without its database.
var nextValueFor = regexp.MustCompile(
	`(?is)^\(*NEXT VALUE FOR (?:` + bracketed + `\.)??((?:` + bracketed + `\.)?` + bracketed + `)\)*$`)

// shape is what an open entity's statements were written for.
type shape struct {
	isolation     isolation
	compatibility int64
	standby       bool
	ids           map[entity.TableName]int64
	columnstores  []entity.TableName
	columns       map[int64]string // each table's rows of columnsQuery
}

// note takes in a row of databaseQuery or columnsQuery.
func (s *shape) note(v values) {
	switch v.text(0) {
	case "database":
		s.standby, s.compatibility = !v.is(3), v.int(4)
		if v.is(1) {
			s.isolation = snapshotAlways
		} else if v.int(2) == 1 {
			s.isolation = snapshotOnRequest
		}
	case "column":
		s.columns[v.int(1)] += fmt.Sprintln(v[2:]...)
	}
}

// comparison finds out whether some tables, and the database's options, are still as they were.
type comparison struct {
	sql      string
	was, now shape
	tables   []entity.TableName
}

func (s shape) compare(e *entity.Entity, others ...entity.TableName) *comparison {
	tables := source.TableNames(e, others...)
	sql := databaseQuery + fmt.Sprintf(columnsQuery, objectIDs(tables))
	return &comparison{sql: sql, was: s, now: shape{columns: map[int64]string{}}, tables: tables}
}

// result returns nil if the rows that c.now has taken in show no change.
func (c *comparison) result(db conn) error {
	if c.now.standby {
		return db.errStandby()
	}
	same := c.now.isolation == c.was.isolation
	for _, name := range c.tables {
		id := c.was.ids[name]
		same = same && c.now.columns[id] == c.was.columns[id]
	}
	// A table that did not exist has no id to look under.
	for id := range c.now.columns {
		same = same && c.was.columns[id] != ""
	}
	if !same {
		return source.ErrChanged
	}
	return nil
}

// Catalog implements source.Database.
func (d *Database) Catalog(ctx context.Context, names []string) (*entity.Catalog, error) {
	catalog, _, err := d.catalog(ctx, names, nil)
	return catalog, err
}

func (d *Database) catalog(ctx context.Context, names, ids []string) (*entity.Catalog, shape, error) {
	r := catalogReader{
		catalog: &entity.Catalog{OwnSchema: d.cfg.Name, Dialect: sqltext.TSQL},
		shape:   shape{ids: map[entity.TableName]int64{}, columns: map[int64]string{}},
		tables:  map[int64]*entity.Table{}, columns: map[[2]int64]*entity.Column{},
	}
	var filter string
	if names != nil {
		lower := func(_ int, name string) string { return "LOWER(" + tsql.Literal(name) + ")" }
		filter = fmt.Sprintf(" AND (LOWER(o.name) IN (%s) OR CONVERT(nvarchar(20), o.object_id) IN (%s))",
			sqltext.Join(append([]string{""}, names...), ", ", lower), sqltext.TSQL.Literals(append([]string{""}, ids...)))
	}
	if err := d.conn.send(ctx, databaseQuery+fmt.Sprintf(tablesQuery, filter), nil, r.take); err != nil {
		return nil, shape{}, err
	}
	tables := r.catalog.Tables
	slices.SortFunc(tables, func(a, b *entity.Table) int { return strings.Compare(a.Name.String(), b.Name.String()) })
	for some := range slices.Chunk(tables, 500) { // a long IN list is slow to compile
		ids := sqltext.Join(some, ", ", func(_ int, t *entity.Table) string { return itoa(r.shape.ids[t.Name]) })
		if err := d.conn.send(ctx, fmt.Sprintf(columnsQuery, ids)+fmt.Sprintf(detailsQuery, ids), nil, r.take); err != nil {
			return nil, shape{}, err
		}
	}
	return r.catalog, r.shape, nil
}

// catalogReader builds a catalog from the rows of the queries above.
type catalogReader struct {
	catalog *entity.Catalog
	shape   shape
	tables  map[int64]*entity.Table
	columns map[[2]int64]*entity.Column // by the table's id and their own
}

func (r *catalogReader) take(v values) {
	r.shape.note(v)
	t := r.tables[v.int(1)]
	at := [2]int64{v.int(1), v.int(2)}
	var name string // stays "" for a hidden column, which then matches no other
	if c := r.columns[at]; c != nil {
		name = c.Name
	}
	switch v.text(0) {
	case "database":
		r.catalog.SearchPath = slices.Compact([]string{v.text(5), "dbo"})
	case "table":
		t = &entity.Table{Name: entity.TableName{Schema: v.text(2), Name: v.text(3)}, ID: itoa(v.int(1)), View: v.is(4)}
		r.tables[v.int(1)] = t
		r.shape.ids[t.Name] = v.int(1)
		r.catalog.Tables = append(r.catalog.Tables, t)
		if v.is(5) {
			r.shape.columnstores = append(r.shape.columnstores, t.Name)
		}
	case "column":
		c := newColumn(v.text(3), v.text(4), int(v.int(5)), int(v.int(6)))
		c.Collation.Name, c.NotNull, c.Identity = v.text(7), !v.is(8), v.is(9)
		c.Defaulted = c.Identity || v.is(10) || c.SQLType == "timestamp"
		c.Opaque = c.Opaque || v.is(11)
		r.columns[at] = c
		c.Number = int(v.int(2))
		t.Columns = append(t.Columns, c)
	case "default":
		if m := nextValueFor.FindStringSubmatch(v.text(3)); m != nil && name != "" {
			sequence, _ := entity.ParseTableName(m[1]) // the pattern admits only names
			sequence.Schema = cmp.Or(sequence.Schema, t.Name.Schema)
			r.columns[at].Sequence = sequence
		}
	case "index":
		first := v.int(3) == 1
		t.Indexes = extend(t.Indexes, first, name)
		if v.is(4) {
			t.Unique = extend(t.Unique, first, name)
		}
		if v.is(5) {
			t.PrimaryKey = append(t.PrimaryKey, name)
		}
	case "reference":
		if v.int(3) == 1 {
			t.ForeignKeys = append(t.ForeignKeys, entity.ForeignKey{Table: entity.TableName{Schema: v.text(4), Name: v.text(5)}})
		}
		fk := &t.ForeignKeys[len(t.ForeignKeys)-1]
		fk.Columns = append(fk.Columns, name)
		fk.References = append(fk.References, v.text(6))
	}
}

// extend adds a column to the last index, or starts another with it.
func extend(indexes [][]string, first bool, column string) [][]string {
	if first {
		indexes = append(indexes, nil)
	}
	indexes[len(indexes)-1] = append(indexes[len(indexes)-1], column)
	return indexes
}
