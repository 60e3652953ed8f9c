package mysql

import (
	"context"
	"database/sql"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
)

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
