package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// find returns the name that a table has in the catalog, or nil.
func (d *Database) find(ctx context.Context, name dest.Name) (*dest.Name, error) {
	name.Schema = cmp.Or(name.Schema, d.database)
	found, err := sqldest.Query(ctx, d.pool, func(n *dest.Name) []any { return []any{&n.Schema, &n.Table} },
		`SELECT table_schema, table_name FROM information_schema.tables
		WHERE LOWER(table_schema) = LOWER(?) AND LOWER(table_name) = LOWER(?) AND table_type <> 'VIEW'`, name.Schema, name.Table)
	if slices.Contains(found, name) {
		return &name, nil
	}
	for _, other := range found { // the catalog's collation may also have ignored accents
		if strings.EqualFold(other.String(), name.String()) {
			return &other, nil
		}
	}
	return nil, err
}

type column struct {
	dest.Column
	family, collation, privileges string
	precision, scale              int
}

// MariaDB writes a default of NULL as that word.
const describeColumns = `SELECT column_name, column_type, data_type, COALESCE(collation_name, ''), privileges,
	COALESCE(numeric_precision, 0), COALESCE(numeric_scale, 0), is_nullable = 'NO',
	COALESCE(column_default, 'NULL') <> 'NULL' OR extra LIKE '%auto_increment%', COALESCE(generation_expression, '') <> ''
FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`

// describeKeys gives an expression no name. An index that has one is not a key.
const describeKeys = `SELECT index_name, COALESCE(column_name, '') FROM information_schema.statistics
WHERE table_schema = ? AND table_name = ? AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index`

func (d *Database) columns(ctx context.Context, name dest.Name) ([]column, error) {
	return sqldest.Query(ctx, d.pool, func(c *column) []any {
		return []any{&c.Name, &c.SQLType, &c.family, &c.collation, &c.privileges, &c.precision, &c.scale,
			&c.NotNull, &c.HasDefault, &c.Generated}
	}, describeColumns, name.Schema, name.Table)
}

// Describe implements dest.Database.
func (d *Database) Describe(ctx context.Context, name dest.Name) (*dest.Table, error) {
	found, err := d.find(ctx, name)
	if found == nil {
		return nil, err
	}
	columns, err := d.columns(ctx, *found)
	if len(columns) == 0 {
		return nil, err
	}
	checks, err := d.checks(ctx, *found)
	if err != nil {
		return nil, err
	}
	table := &dest.Table{Name: *found}
	for _, c := range columns {
		c.Type = c.rowType()
		if c.family == "longtext" && slices.Contains(checks, "json_valid("+quote(c.Name)+")") {
			c.Type.Kind = row.Record
		}
		c.Declared = c.declared()
		table.Columns = append(table.Columns, c.Column)
	}
	keys, err := sqldest.Keys(ctx, d.pool, describeKeys, found.Schema, found.Table)
	table.Keys = slices.DeleteFunc(keys, func(key []string) bool { return slices.Contains(key, "") })
	return table, err
}

// checks returns a table's CHECK clauses in MariaDB, where a json column is a
// longtext that has one.
func (d *Database) checks(ctx context.Context, name dest.Name) ([]string, error) {
	if mariaDB, err := sqldest.Value[bool](ctx, d.pool, "SELECT VERSION() LIKE '%MariaDB%'"); !mariaDB {
		return nil, err
	}
	return sqldest.Query(ctx, d.pool, func(clause *string) []any { return []any{clause} },
		"SELECT check_clause FROM information_schema.check_constraints WHERE constraint_schema = ? AND table_name = ?",
		name.Schema, name.Table)
}

func (c column) rowType() row.Type {
	switch {
	case c.SQLType == "tinyint(1)" || c.SQLType == "bit(1)":
		return row.Type{Kind: row.Bool}
	case c.family == "bigint" && strings.Contains(c.SQLType, "unsigned"):
		return row.Type{Kind: row.Decimal, Precision: 20}
	case c.family == "decimal", (c.family == "float" || c.family == "double") && strings.Contains(c.SQLType, ","):
		// A double(10,2) would round, in silence, whatever has more decimals.
		return row.Type{Kind: row.Decimal, Precision: c.precision, Scale: c.scale}
	case strings.HasSuffix(c.family, "blob") || strings.HasSuffix(c.family, "binary"):
		return row.Type{Kind: row.Bytes}
	}
	kind := map[string]row.Kind{
		"tinyint": row.Long, "smallint": row.Long, "mediumint": row.Long, "int": row.Long, "bigint": row.Long,
		"bit": row.Long, "year": row.Long, "float": row.Float, "double": row.Double, "json": row.Record, "uuid": row.UUID,
		"date": row.Date, "time": row.Time, "timestamp": row.Timestamp, "datetime": row.LocalTimestamp,
	}[c.family]
	return row.Type{Kind: cmp.Or(kind, row.String)}
}

// declared is the column's Declared. It includes the collation, which is all that marks MariaDB's json in this catalog.
func (c column) declared() string { return c.SQLType + " " + c.collation }

// CheckTypes leaves the check until just before the commit. An account that may only
// insert cannot lock a table beforehand, but its writes hold off any ALTER from then on.
func (t *tx) CheckTypes(_ context.Context, table *dest.Table) error {
	t.checked = append(t.checked, table)
	return nil
}

func (t *tx) compareTypes(ctx context.Context) error {
	for _, table := range t.checked {
		now, err := sqldest.Query(ctx, t.conn, func(c *column) []any { return []any{&c.Name, &c.SQLType, &c.collation} },
			`SELECT column_name, column_type, COALESCE(collation_name, '')
		FROM information_schema.columns WHERE table_schema = ? AND table_name = ?`, table.Name.Schema, table.Name.Table)
		if err != nil {
			return err
		}
		types := map[string]string{}
		for _, c := range now {
			types[c.Name] = c.declared()
		}
		for _, c := range table.Columns {
			if types[c.Name] != c.Declared {
				return fmt.Errorf("%w: column %s of %s is gone or has another type", dest.ErrChanged, c.Name, table.Name)
			}
		}
	}
	return nil
}

const logRows = "set binlog_format to ROW or MIXED on the server"

// Check implements dest.Database.
func (d *Database) Check(ctx context.Context, table *dest.Table, mirror bool) (health.Findings, error) {
	var found health.Findings
	statements, err := sqldest.Value[bool](ctx, d.pool, "SELECT @@log_bin AND @@binlog_format = 'STATEMENT'")
	if err != nil {
		return nil, err
	}
	if statements {
		found.Fail("server", logRows, "binlog_format is STATEMENT, which cannot log the sink's READ COMMITTED transactions")
	}
	for _, need := range sqldest.Needs(table.Name, d.offsets, d.letters, mirror) {
		var key []string
		if mirror && need.Table == table.Name {
			key = sqldest.PrimaryKey(table)
		}
		if err := d.checkTable(ctx, &found, need, key); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (d *Database) checkTable(ctx context.Context, found *health.Findings, need sqldest.Need, key []string) error {
	name, err := d.find(ctx, need.Table)
	if name == nil {
		return err
	}
	engine, err := sqldest.Value[string](ctx, d.pool, `SELECT engine FROM information_schema.tables
		WHERE table_schema = ? AND table_name = ? AND engine <> 'InnoDB'`, name.Schema, name.Table)
	if err != nil {
		return err
	}
	if engine != "" {
		found.Fail("table", "ALTER TABLE "+qualified(*name)+" ENGINE = InnoDB",
			"table %s uses %s, and only InnoDB commits rows and their offsets together", name, engine)
	}
	columns, err := d.columns(ctx, *name)
	if err != nil {
		return err
	}
	for _, c := range columns {
		if slices.Contains(key, c.Name) && strings.HasSuffix(c.collation, "_ci") {
			sqldest.WarnIgnoresCase(found, *name, c.Name, "utf8mb4_0900_bin, or utf8mb4_nopad_bin in MariaDB")
		}
	}
	lacks, err := d.lacks(ctx, *name, columns, need.Privileges)
	if lacks == "" {
		return err
	}
	account, err := sqldest.Value[string](ctx, d.pool, "SELECT CURRENT_USER()")
	if at := strings.LastIndexByte(account, '@'); at >= 0 {
		found.Fail("grants", "GRANT "+lacks+" ON "+qualified(*name)+" TO "+quote(account[:at])+"@"+quote(account[at+1:]),
			"account %s lacks %s on %s", account, lacks, name)
	}
	return err
}

// lacks lists the privileges that the account does not hold. It avoids the catalog's
// lists of grants, which leave out those held through a role.
func (d *Database) lacks(ctx context.Context, name dest.Name, columns []column, privileges []string) (string, error) {
	var lacks []string
	for _, privilege := range privileges {
		held := slices.ContainsFunc(columns, func(c column) bool { return strings.Contains(c.privileges, strings.ToLower(privilege)) })
		if privilege == "DELETE" { // not a privilege of columns
			err := d.pool.With(ctx, func(conn *sql.Conn) error {
				statement, err := conn.PrepareContext(ctx, "DELETE FROM "+qualified(name)+" WHERE FALSE")
				if err != nil {
					return err
				}
				return statement.Close()
			})
			held = err == nil
			if !held && errorNumber(err) != tableDenied {
				return "", err
			}
		}
		if !held {
			lacks = append(lacks, privilege)
		}
	}
	return strings.Join(lacks, ", "), nil
}
