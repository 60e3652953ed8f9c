package sqlserver

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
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

// tryOpenJSON tests the function through which rows reach the server. Some editions
// have it below level 130 too, and Babelfish has one that leaves escapes in the text.
const tryOpenJSON = `SELECT j.c0 FROM OPENJSON(N'[["\"\n"]]') WITH (c0 nvarchar(max) '$[0]') AS j;`

const inspect = `SELECT USER_NAME(), t.is_memory_optimized,
  COALESCE((SELECT MIN(i.name) FROM sys.indexes AS i WHERE i.object_id = @p1 AND i.ignore_dup_key = 1), N''),
  HAS_PERMS_BY_NAME(@p2, N'OBJECT', N'SELECT'), HAS_PERMS_BY_NAME(@p2, N'OBJECT', N'INSERT'),
  HAS_PERMS_BY_NAME(@p2, N'OBJECT', N'UPDATE'), HAS_PERMS_BY_NAME(@p2, N'OBJECT', N'DELETE')
FROM sys.tables AS t WHERE t.object_id = @p1;`

// Check implements dest.Database.
func (d *Database) Check(ctx context.Context, table *dest.Table, mirror bool) (health.Findings, error) {
	var found health.Findings
	if d.exposed {
		found.Warn("encryption",
			"take encrypt and TrustServerCertificate out of the url, and add certificate=FILE for a private authority",
			"the connection to %s may be unencrypted, or nothing verifies that it is your SQL Server", d.address)
	}
	switch text, err := sqldest.Value[string](ctx, d.pool, tryOpenJSON); {
	case isMissingSyntax(err):
		found.Fail("server", "ALTER DATABASE CURRENT SET COMPATIBILITY_LEVEL = 130, or higher", "the database has no OPENJSON")
	case err != nil:
		return nil, err
	case text != "\"\n":
		found.Fail("server", "for Babelfish, use a postgres:// URL",
			"the server's OPENJSON would change text that has quotes or line breaks")
	}
	for _, need := range sqldest.Needs(table.Name, d.offsets, d.letters, mirror) {
		if err := d.checkTable(ctx, &found, need.Table, need.Privileges); err != nil {
			return nil, err
		}
	}
	if !mirror {
		return found, nil
	}
	if err := d.checkRowSecurity(ctx, &found, table.Name); err != nil {
		return nil, err
	}
	for _, c := range table.Columns {
		if slices.Contains(sqldest.PrimaryKey(table), c.Name) && strings.Contains(strings.ToUpper(c.SQLType), "_CI_") {
			sqldest.WarnIgnoresCase(&found, table.Name, c.Name, tsql.Exact)
		}
	}
	return found, nil
}

func (d *Database) checkTable(ctx context.Context, found *health.Findings, name dest.Name, needs []string) error {
	table, err := d.find(ctx, name)
	if table == nil {
		return err
	}
	type facts struct {
		user, lenientIndex                         string
		inMemory, reads, inserts, updates, deletes bool
	}
	quoted := qualified(table.name)
	rows, err := sqldest.Query(ctx, d.pool, func(f *facts) []any {
		return []any{&f.user, &f.inMemory, &f.lenientIndex, &f.reads, &f.inserts, &f.updates, &f.deletes}
	}, inspect, table.id, quoted)
	for _, f := range rows {
		held := map[string]bool{"SELECT": f.reads, "INSERT": f.inserts, "UPDATE": f.updates, "DELETE": f.deletes}
		if lacks := strings.Join(slices.DeleteFunc(slices.Clone(needs), func(p string) bool { return held[p] }), ", "); lacks != "" {
			found.Fail("grants", "GRANT "+lacks+" ON "+quoted+" TO "+tsql.Ident(f.user),
				"user %s lacks %s on %s", f.user, lacks, table.name)
		}
		if f.lenientIndex != "" {
			found.Fail("table", "make the index again without IGNORE_DUP_KEY",
				"index %s of %s has IGNORE_DUP_KEY, which drops rows in silence", f.lenientIndex, table.name)
		}
		if f.inMemory {
			found.Fail("table", "use an ordinary table", "table %s is memory-optimized, and so cannot take the sink's locks", table.name)
		}
	}
	return err
}

// A security policy's filter hides rows from a DELETE with no error, and no user is
// exempt from it. The policy itself is hidden from a user who lacks VIEW DEFINITION.

const (
	seesPolicies = "CASE WHEN USER_NAME() = 'dbo' THEN 1 " +
		"ELSE HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION') END"
	// isFiltered takes a table's quoted name.
	isFiltered = `EXISTS (SELECT 1 FROM sys.security_predicates AS p JOIN sys.security_policies AS s ON s.object_id = p.object_id
    WHERE s.is_enabled = 1 AND p.predicate_type = 0 AND p.target_object_id = OBJECT_ID(%s))`

	rowSecurityFix = "take the filter off the table, and put it on a view that its readers use"
)

func inspectRowSecurity() string {
	return "SELECT USER_NAME(), " + seesPolicies + ", CASE WHEN " + fmt.Sprintf(isFiltered, "@p1") + " THEN 1 ELSE 0 END;"
}

// checkRowSecurity refuses a mirror whose deletes could be lost.
func (d *Database) checkRowSecurity(ctx context.Context, found *health.Findings, table dest.Name) error {
	type facts struct {
		user           string
		sees, filtered bool
	}
	fields := func(f *facts) []any { return []any{&f.user, &f.sees, &f.filtered} }
	rows, err := sqldest.Query(ctx, d.pool, fields, inspectRowSecurity(), qualified(table))
	for _, f := range rows {
		if f.filtered {
			found.Fail("table", rowSecurityFix, "a security policy filters %s, and would hide rows from the sink's deletes", table)
		} else if !f.sees {
			found.Fail("grants", "GRANT VIEW DEFINITION TO "+tsql.Ident(f.user),
				"user %s lacks VIEW DEFINITION, so it cannot tell whether a security policy hides rows of %s from its deletes",
				f.user, table)
		}
	}
	return err
}

// expectNoFilter covers a policy that is made while the sink runs. It follows the
// delete, whose lock keeps the table as it is.
func (b *batch) expectNoFilter(table dest.Name) {
	const message = "a security policy filters the table, or VIEW DEFINITION is missing, so a delete could be lost"
	b.add("IF %s = 0\n  OR %s\n  THROW %d, %s, 1;",
		seesPolicies, fmt.Sprintf(isFiltered, tsql.Literal(qualified(table))), filtered, tsql.Literal(message))
}
