package sqlserver

import (
	"context"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/tsql"
)

// findTable looks where the server would for a name with no schema: in the user's, then in dbo.
const findTable = `SELECT o.object_id, s.name, o.name
FROM sys.objects AS o JOIN sys.schemas AS s ON s.schema_id = o.schema_id
WHERE o.type = 'U' AND LOWER(o.name) = LOWER(@p2)
  AND (LOWER(s.name) = LOWER(@p1) OR @p1 = N'' AND s.name IN (SCHEMA_NAME(), N'dbo'))
ORDER BY CASE WHEN s.name = @p1 THEN 0 WHEN s.name = SCHEMA_NAME() THEN 1 ELSE 2 END, CASE WHEN o.name = @p2 THEN 0 ELSE 1 END;`

// describeColumns sees through alias types. The system type 240 stands for all of geography, geometry and hierarchyid.
const describeColumns = `SELECT c.name, TYPE_NAME(CASE c.system_type_id WHEN 240 THEN c.user_type_id ELSE c.system_type_id END),
  COALESCE(c.collation_name, N''), c.max_length, c.[precision], c.scale, c.is_nullable, c.default_object_id, ` +
	`c.is_identity, c.is_computed, c.generated_always_type,
  ` + declaredType + `
FROM sys.columns AS c WHERE c.object_id = @p1 ORDER BY c.column_id;`

const describeKeys = `SELECT i.index_id, c.name
FROM sys.indexes AS i
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id
WHERE i.object_id = @p1 AND k.object_id = @p1 AND c.object_id = @p1
  AND i.is_unique = 1 AND i.has_filter = 0 AND i.is_disabled = 0 AND k.key_ordinal > 0
ORDER BY i.is_primary_key DESC, i.index_id, k.key_ordinal;`

type object struct {
	id   int64
	name dest.Name
}

func (d *Database) find(ctx context.Context, name dest.Name) (*object, error) {
	found, err := sqldest.Query(ctx, d.pool, func(o *object) []any { return []any{&o.id, &o.name.Schema, &o.name.Table} },
		findTable, name.Schema, name.Table)
	if len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

// Describe implements dest.Database.
func (d *Database) Describe(ctx context.Context, name dest.Name) (*dest.Table, error) {
	found, err := d.find(ctx, name)
	if found == nil {
		return nil, err
	}
	type column struct {
		catalogType
		name, declared               string
		nullable, identity, computed bool
		defaultID, alwaysGenerated   int64
	}
	columns, err := sqldest.Query(ctx, d.pool, func(c *column) []any {
		return []any{&c.name, &c.family, &c.collation, &c.bytes, &c.precision, &c.scale,
			&c.nullable, &c.defaultID, &c.identity, &c.computed, &c.alwaysGenerated, &c.declared}
	}, describeColumns, found.id)
	if len(columns) == 0 {
		return nil, err
	}
	table := &dest.Table{Name: found.name}
	for _, c := range columns {
		generated := c.identity || c.computed || c.alwaysGenerated != 0 || c.family == "timestamp" // which is rowversion
		described := dest.Column{Name: c.name, NotNull: !c.nullable, HasDefault: c.defaultID != 0 || generated, Generated: generated}
		described.SQLType, described.Type = c.describe()
		described.Declared = c.declared
		table.Columns = append(table.Columns, described)
	}
	table.Keys, err = sqldest.Keys(ctx, d.pool, describeKeys, found.id)
	return table, err
}

// declaredType is the dest.Column.Declared of a row c of sys.columns.
const declaredType = "CONCAT(c.user_type_id, '/', c.max_length, '/', c.[precision], '/', c.scale, '/', c.collation_name)"

// CheckTypes implements dest.Tx. It checks twice: here, so that a conversion error does
// not come first, and before the commit, when the writes hold a lock that bars any ALTER.
func (b *batch) CheckTypes(_ context.Context, table *dest.Table) error {
	columns := sqldest.List(table.Columns, func(c dest.Column) string { return tsql.Literal(c.Declared + " " + c.Name) })
	check := fmt.Sprintf(`IF %d <> (SELECT COUNT(*) FROM sys.columns AS c WHERE c.object_id = OBJECT_ID(%s)
  AND CONCAT(%s, ' ', c.name COLLATE %s) IN (%s))
  THROW %d, N'a column is gone or has another type', 1;`,
		len(table.Columns), tsql.Literal(qualified(table.Name)), declaredType, tsql.Exact, columns, retyped)
	b.add("%s", check)
	b.closing = append(b.closing, check)
	return nil
}
