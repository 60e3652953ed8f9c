package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pgurl"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// moneyScale is NULL where lc_monetary has no decimal point, and would pass over one.
const moneyScale = "CASE WHEN 0::money::text LIKE '%0.0%' THEN scale(0::money::numeric) END"

// describe gives each column its base type without a length: a cast to
// varchar(3), or to a domain over it, would cut a value short and not refuse it.
const describe = `SELECT json_build_object(
	'name', json_build_object('schema', n.nspname, 'table', c.relname),
	'columns', (SELECT json_agg(json_build_object(
			'name', a.attname, 'notNull', a.attnotnull,
			'hasDefault', a.atthasdef OR a.attidentity <> '' OR own.typdefault IS NOT NULL,
			'generated', a.attgenerated <> '' OR a.attidentity = 'a',
			'sqlType', format_type(base.oid, -1), 'oid', base.oid::bigint, 'modifier', base.modifier,
			'inexact', (SELECT typname = 'citext' FROM pg_type WHERE oid = base.oid) OR a.attcollation <> 0 AND EXISTS (
				SELECT FROM pg_collation l WHERE NOT l.collisdeterministic AND l.oid = ANY (a.attcollation || ARRAY(
					SELECT unnest(indcollation) FROM pg_index WHERE indrelid = c.oid AND indisunique AND a.attnum = ANY (indkey)))),
			'compound', (SELECT typtype IN ('c', 'r', 'm') FROM pg_type WHERE oid = base.oid), 'moneyScale', ` + moneyScale + `,
			'item', (WITH RECURSIVE chain(oid, modifier, depth) AS (
					SELECT typelem, base.modifier, 0 FROM pg_type WHERE oid = base.oid AND typcategory = 'A'
					UNION ALL
					SELECT t.typbasetype, greatest(modifier, t.typtypmod), depth + 1 FROM chain,
						LATERAL (SELECT typbasetype, typtypmod FROM pg_type WHERE oid = chain.oid AND typtype = 'd' OFFSET 0) t)
				SELECT json_build_object('sqlType', format_type(oid, -1), 'oid', oid::bigint, 'modifier', modifier,
					'compound', (SELECT typtype IN ('c', 'r', 'm') OR typcategory = 'A' FROM pg_type WHERE oid = chain.oid))
				FROM chain ORDER BY depth DESC LIMIT 1)
			) ORDER BY a.attnum)
		FROM pg_attribute a JOIN pg_type own ON own.oid = a.atttypid, LATERAL (
			WITH RECURSIVE chain(oid, modifier, depth) AS (
				SELECT a.atttypid, a.atttypmod, 0
				UNION ALL
				SELECT t.typbasetype, greatest(modifier, t.typtypmod), depth + 1 FROM chain,
					LATERAL (SELECT typbasetype, typtypmod FROM pg_type WHERE oid = chain.oid AND typtype = 'd' OFFSET 0) t)
			SELECT * FROM chain ORDER BY depth DESC LIMIT 1) base
		WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
	'keys', (SELECT json_agg((
			SELECT json_agg(a.attname ORDER BY k.at) FROM unnest(i.indkey) WITH ORDINALITY k(attnum, at)
			JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum WHERE k.at <= i.indnkeyatts)
			ORDER BY i.indisprimary DESC, i.indexrelid)
		FROM pg_index i
		WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL AND i.indexprs IS NULL),
	'dividedBy', (SELECT json_build_object('column', a.attname, 'default', (SELECT relname FROM pg_class WHERE oid = p.partdefid))
		FROM pg_partitioned_table p JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = p.partattrs[0]
		WHERE p.partrelid = c.oid AND p.partstrat = 'r' AND a.atttypid IN ('date'::regtype, 'timestamp'::regtype, 'timestamptz'::regtype)))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace`

// findTable scans the catalog only if the exact name finds nothing. With a
// thousand tables, that scan is most of the cost.
const findTable = `(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p') AND c.relname = $2::name
			AND CASE $1::text WHEN '' THEN pg_table_is_visible(c.oid) ELSE n.nspname = $1::name END)
	UNION ALL (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p') AND lower(c.relname) = lower($2::name)
			AND CASE $1::text WHEN '' THEN pg_table_is_visible(c.oid) ELSE lower(n.nspname) = lower($1::name) END
		ORDER BY n.nspname = $1::name DESC, c.relname = $2::name DESC, c.oid)
	LIMIT 1`

// described is a row of describe.
type described struct {
	Name    dest.Name
	Keys    [][]string
	Columns []struct {
		typed
		Item *typed // the base type of an array's items
	}
	DividedBy *struct{ Column, Default string }
}

// typed is a column with its base type.
type typed struct {
	dest.Column
	OID                  uint32
	Modifier, MoneyScale int
}

func (t typed) column() dest.Column {
	t.Type = TypeOf(t.OID, t.Modifier)
	t.Declared = fmt.Sprintf(declaredForm, t.OID, t.Modifier)
	if t.SQLType == "money" {
		t.Type.Scale = t.MoneyScale
	}
	return t.Column
}

// Describe implements dest.Database. It leaves out the partitioning, because an upsert needs a table's keys as they are.
func (d *Database) Describe(ctx context.Context, name dest.Name) (*dest.Table, error) {
	table, err := d.describe(ctx, name)
	if table != nil {
		table.Partition = nil
	}
	return table, err
}

// Describe implements dest.Store.
func (w *Warehouse) Describe(ctx context.Context, name dest.Name) (*dest.Table, error) {
	return w.describe(ctx, name)
}

func (d *Database) describe(ctx context.Context, name dest.Name) (*dest.Table, error) {
	found, err := sqldest.Value[*described](ctx, d, describe+" WHERE c.oid = ("+findTable+")", name.Schema, name.Table)
	if found == nil {
		return nil, err
	}
	return found.table(), nil
}

// DescribeAll implements dest.Catalog. Planning describe takes four times as long as running it.
func (w *Warehouse) DescribeAll(ctx context.Context, names []dest.Name) (map[dest.Name]*dest.Table, error) {
	schemas := xslices.Map(names, func(n dest.Name) string { return n.Schema })
	tables := xslices.Map(names, func(n dest.Name) string { return n.Table })
	all := map[dest.Name]*dest.Table{}
	err := w.transaction(ctx, func(conn *pgx.Conn) error { // A transaction of ours turns JIT compilation off.
		rows, _ := conn.Query(ctx,
			`SELECT wanted.at - 1, found.* FROM unnest($1::text[], $2::text[]) WITH ORDINALITY wanted(schema, name, at),
			LATERAL (`+describe+` WHERE c.relkind IN ('r', 'p') AND c.relname = wanted.name::name
				AND CASE wanted.schema WHEN '' THEN pg_table_is_visible(c.oid) ELSE n.nspname = wanted.schema::name END OFFSET 0) found`,
			schemas, tables) // ForEachRow reports its error
		var at int
		var found described
		_, err := pgx.ForEachRow(rows, []any{&at, &found}, func() error {
			all[names[at]] = found.table()
			found = described{}
			return nil
		})
		return err
	})
	return all, err
}

func (found *described) table() *dest.Table {
	table := &dest.Table{Name: found.Name, Keys: found.Keys}
	for _, c := range found.Columns {
		column := c.column()
		if c.Item != nil {
			c.Item.MoneyScale = c.MoneyScale
			column.Item = new(c.Item.column())
			column.Type.Elem = &column.Item.Type
			column.Compound = column.Item.Compound
		}
		table.Columns = append(table.Columns, column)
	}
	if by := found.DividedBy; by != nil {
		table.Partition = &dest.Partitioning{Column: by.Column}
		for _, period := range []dest.Period{dest.Day, dest.Month} {
			if by.Default == defaultPartition(table.Name, period).Table {
				table.Partition.Period = period
			}
		}
	}
	return table
}

// TypeOf returns the type that stands for one of PostgreSQL's, given its OID and its modifier.
func TypeOf(oid uint32, modifier int) row.Type {
	if oid == pgtype.NumericOID && modifier >= modifierBase {
		precision, scale := (modifier-modifierBase)>>16, scaleOf(modifier)
		return row.Type{Kind: row.Decimal, Precision: max(precision, scale, precision-scale), Scale: max(scale, 0)}
	}
	kind := map[uint32]row.Kind{
		pgtype.BoolOID: row.Bool, pgtype.Int2OID: row.Long, pgtype.Int4OID: row.Long, pgtype.Int8OID: row.Long,
		pgtype.Float4OID: row.Float, pgtype.Float8OID: row.Double, pgtype.NumericOID: row.Decimal,
		pgtype.ByteaOID: row.Bytes, pgtype.UUIDOID: row.UUID, pgtype.JSONOID: row.Record, pgtype.JSONBOID: row.Record,
		pgtype.DateOID: row.Date, pgtype.TimeOID: row.Time,
		pgtype.TimestamptzOID: row.Timestamp, pgtype.TimestampOID: row.LocalTimestamp,
	}[oid]
	return row.Type{Kind: cmp.Or(kind, row.String)}
}

// declaredForm is a column's Declared: the OID of its base type, and its modifier.
const declaredForm = "%d/%d"

// CheckTypes only parses a query. That locks the table against an ALTER, gives the
// base types of domains, and takes no right to read.
func (t tx) CheckTypes(ctx context.Context, table *dest.Table) error {
	if table == nil { // A load may lack either of its tables.
		return nil
	}
	found, err := t.conn.PgConn().Prepare(ctx, "", "SELECT "+columnList(table.Columns)+" FROM "+qualified(table.Name), nil)
	if err != nil {
		return err
	}
	for i, field := range found.Fields {
		if c := table.Columns[i]; c.Declared != fmt.Sprintf(declaredForm, field.DataTypeOID, field.TypeModifier) {
			return fmt.Errorf("%w: column %s of %s has another type", dest.ErrChanged, c.Name, table.Name)
		}
	}
	return nil
}

const inspect = `SELECT need.at - 1, c.relpersistence = 'u', row_security_active(c.oid), quote_ident(current_user),
	array_to_string(ARRAY(SELECT p FROM unnest(string_to_array(need.privileges, ',')) p WHERE NOT CASE p
		WHEN 'DELETE' THEN has_table_privilege(c.oid, p) ELSE has_any_column_privilege(c.oid, p) END), ', ')
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY need(name, privileges, at),
	LATERAL (SELECT oid, relpersistence FROM pg_class WHERE oid = to_regclass(need.name) OFFSET 0) c`

// Check implements dest.Database.
func (d *Database) Check(ctx context.Context, table *dest.Table, mirror bool) (health.Findings, error) {
	return d.check(ctx, sqldest.Needs(table.Name, d.offsets, d.letters, mirror))
}

func (d *Database) check(ctx context.Context, needs []sqldest.Need) (found health.Findings, err error) {
	type facts struct {
		need                  int
		unlogged, rowSecurity bool
		role, lacks           string
	}
	names := xslices.Map(needs, func(n sqldest.Need) string { return qualified(n.Table) })
	privileges := xslices.Map(needs, func(n sqldest.Need) string { return strings.Join(n.Privileges, ",") })
	fields := func(f *facts) []any { return []any{&f.need, &f.unlogged, &f.rowSecurity, &f.role, &f.lacks} }
	rows, err := sqldest.Query(ctx, d, fields, inspect, names, privileges)
	for _, f := range rows {
		table, name := needs[f.need].Table, names[f.need]
		if f.lacks != "" {
			found.Fail("grants", "GRANT "+f.lacks+" ON "+name+" TO "+f.role, "role %s lacks %s on %s", f.role, f.lacks, table)
		}
		if f.unlogged {
			found.Fail("table", "ALTER TABLE "+name+" SET LOGGED",
				"table %s is unlogged, so a crash would part the rows from their offsets", table)
		}
		if f.rowSecurity {
			found.Fail("grants", "ALTER ROLE "+f.role+" BYPASSRLS",
				"row-level security applies to role %s on %s, which forbids COPY and can hide rows from a delete", f.role, table)
		}
	}
	return found, err
}

// Check implements dest.Store.
func (w *Warehouse) Check(ctx context.Context, table *dest.Table, _ bool) (health.Findings, error) {
	var tooOld, lacksUsage bool
	var role string
	if !w.serverFits.Load() { // The answer is the same for every table.
		_, err := sqldest.Query(ctx, w, func(*struct{}) []any { return []any{&tooOld, &lacksUsage, &role} },
			`SELECT current_setting('server_version_num')::int < 150000,
			coalesce(NOT has_schema_privilege(to_regnamespace($1)::oid, 'USAGE'), false), quote_ident(current_user)`, quote(w.staging))
		if err != nil {
			return nil, err
		}
		w.serverFits.Store(!tooOld && !lacksUsage)
	}
	needs := sqldest.Needs(table.Name, w.offsets, w.letters, true)
	needs = slices.Insert(needs, 2, sqldest.Need{Table: w.merges, Privileges: []string{"SELECT", "INSERT", "UPDATE"}})
	if staging := w.Staging(table.Name); !lacksUsage { // Without USAGE, even to look in the schema is an error.
		needs = append(needs, sqldest.Need{Table: staging, Privileges: []string{"SELECT", "INSERT", "DELETE"}},
			sqldest.Need{Table: locatorName(staging), Privileges: needs[0].Privileges})
	}
	found, err := w.check(ctx, needs)
	if err != nil {
		return nil, err
	}
	if lacksUsage {
		found.Fail("grants", "GRANT USAGE ON SCHEMA "+quote(w.staging)+" TO "+role, "role %s lacks USAGE on schema %s", role, w.staging)
	}
	if table.Name.Schema == w.staging {
		found.Fail("table", "give the sink another staging.schema", "table %s is in the schema of the staging tables", table.Name)
	}
	if tooOld {
		found.Fail("destination", "upgrade to PostgreSQL 15, or use mode: mirror", "this PostgreSQL has no MERGE")
	}
	return found, nil
}

// checkURL passes over a URL that cannot be read, since opening the destination reports that.
func checkURL(found *health.Findings, url string) {
	if config, err := pgurl.Parse("", url); err == nil {
		pgurl.AdviseTLS(found, &config.ConnConfig.Config, "the url")
	}
}
