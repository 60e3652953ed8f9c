package postgres

import (
	"context"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pgurl"
)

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
	names := sqldest.Map(needs, func(n sqldest.Need) string { return qualified(n.Table) })
	privileges := sqldest.Map(needs, func(n sqldest.Need) string { return strings.Join(n.Privileges, ",") })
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
