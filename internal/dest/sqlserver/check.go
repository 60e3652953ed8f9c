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
