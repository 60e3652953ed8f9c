package postgres

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// probesAtOnce bounds the keys of one comparison times the table's partitions, which are all locked until it ends.
const probesAtOnce = 200_000

const countPartitions = `WITH RECURSIVE tree(oid) AS (
	SELECT to_regclass($1)::oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid) SELECT count(*) FROM tree`

// Compare implements dest.TableReader. It looks for each key in every partition,
// since a row that is where it belongs may have a twin elsewhere.
func (d *Database) Compare(ctx context.Context, table *dest.Table, rows dest.Rows, keyColumns int) (matches []dest.Match, _ error) {
	partitions, err := sqldest.Value[int](ctx, d, countPartitions, qualified(table.Name))
	if err != nil {
		return nil, sqldest.ExplainUnreadable(err, qualified(table.Name))
	}
	size := max(1, probesAtOnce/partitions)
	for from := 0; from < rows.Len; from += size {
		some := dest.Rows{Columns: rows.Columns, Len: min(size, rows.Len-from), Row: func(i int) [][]byte { return rows.Row(from + i) }}
		found, err := d.compare(ctx, table, some, keyColumns)
		if err != nil {
			return nil, err
		}
		matches = append(matches, found...)
	}
	return matches, nil
}

// compare takes one transaction. The server converts the cells as it does for a write.
func (d *Database) compare(ctx context.Context, table *dest.Table, rows dest.Rows, keyColumns int) ([]dest.Match, error) {
	matches := make(sqldest.Matches, rows.Len)
	numbered := sqldest.Numbered(rows)
	err := d.transaction(ctx, func(conn *pgx.Conn) error {
		t := tx{d, conn}
		if err := t.refuseAltered(ctx, rows); err != nil {
			return err
		}
		// The planner would rather read a small partition whole, and would do so again for each key.
		if err := t.exec(ctx, "SET LOCAL enable_seqscan = off"); err != nil {
			return err
		}
		types, err := t.roundingTypes(ctx, rows.Columns)
		if err != nil {
			return err
		}
		arrays, oids, err := arraysOf(numbered)
		if err != nil {
			return err
		}
		sql := selectMatches(table, numbered.Columns, types, keyColumns)
		result := conn.PgConn().ExecParams(ctx, sql, arrays, oids, []int16{pgtype.BinaryFormatCode}, nil)
		found := pgx.RowsFromResultReader(conn.TypeMap(), result)
		err = matches.Read(found)
		found.Close()
		return cmp.Or(err, found.Err())
	})
	return matches, sqldest.ExplainUnreadable(err, qualified(table.Name))
}

// roundingTypes returns each column's type with its precision. It leaves out a length,
// since a cast would cut a value short where a write refuses it.
func (t tx) roundingTypes(ctx context.Context, columns []dest.Column) (types []string, _ error) {
	oids, modifiers := make([]int64, len(columns)), make([]int, len(columns))
	for i, c := range columns {
		oid, modifier := declared(c)
		if slices.Contains([]string{"character varying", "bpchar", `"bit"`, "bit varying"}, strings.TrimSuffix(c.SQLType, "[]")) {
			modifier = -1
		}
		oids[i], modifiers[i] = int64(oid), modifier
	}
	return types, t.conn.QueryRow(ctx, `SELECT array_agg(format_type(oid::oid, modifier) ORDER BY at)
		FROM unnest($1::bigint[], $2::int[]) WITH ORDINALITY c(oid, modifier, at)`, oids, modifiers).Scan(&types)
}

// selectMatches takes numbered rows. OFFSET 0 makes it look up each one, and never scan the table.
func selectMatches(table *dest.Table, numbered []dest.Column, types []string, keyColumns int) string {
	columns, key := numbered[:len(types)], numbered[:keyColumns]
	cell := func(i int, _ dest.Column) string { return fmt.Sprintf("batch.c%d", i) }
	verdicts := sqltext.Join(columns, ", ", func(i int, c dest.Column) string {
		stored := "target." + quote(c.Name)
		return sqldest.Verdict(stored+"::text", exactly(c, stored)+" IS NOT DISTINCT FROM "+exactly(c, cell(i, c)+"::"+types[i]))
	})
	names := sqltext.Join(numbered, ", ", func(i int, _ dest.Column) string { return fmt.Sprint("c", i) })
	return fmt.Sprintf(`SELECT batch.c%d, found.* FROM (%s) batch(%s),
	LATERAL (SELECT array_to_string(ARRAY[%s], '') FROM %s target WHERE (%s) = (%s) OFFSET 0) found`,
		len(columns), selectFromArrays(numbered), names, verdicts, qualified(table.Name), keyOf("target", key),
		sqltext.Join(key, ", ", func(i int, c dest.Column) string { return compared(c, cell(i, c)) }))
}

// exactly returns what is compared of a value. That is its text for the types that the server
// parses, since some have no equality, and others take different values for equal.
func exactly(c dest.Column, value string) string {
	switch {
	case c.SQLType == "bpchar[]": // This takes the padding off its items.
		return value + `::text[]::text COLLATE "C"`
	case c.Type.Kind == row.String, c.Type.Kind == row.Record:
		return value + `::text COLLATE "C"`
	default:
		return value
	}
}

// Keys implements dest.TableReader.
func (d *Database) Keys(ctx context.Context, table *dest.Table, key []dest.Column, after [][]byte, limit int) (keys [][][]byte, err error) {
	tests := xslices.Map(key, func(c dest.Column) string { return "target." + quote(c.Name) + " IS NOT NULL" })
	var args []any
	if after != nil {
		last := sqltext.Join(key, ", ", func(i int, c dest.Column) string {
			if c.Type.Kind == row.Bytes {
				args = append(args, `\x`+hex.EncodeToString(after[i]))
			} else {
				args = append(args, string(after[i]))
			}
			return compared(c, fmt.Sprintf("$%d::text::%s", i+1, c.SQLType))
		})
		tests = append(tests, fmt.Sprintf("(%s) > (%s)", keyOf("target", key), last))
	}
	query := fmt.Sprintf("SELECT %s FROM %s target WHERE %s ORDER BY %s LIMIT %d",
		sqldest.List(key, keyText), qualified(table.Name), strings.Join(tests, " AND "), keyOf("target", key), limit)
	err = d.transaction(ctx, func(conn *pgx.Conn) error { // A transaction of ours is in UTC.
		keys, err = sqldest.ReadKeys(ctx, tx{d, conn}, key, query, args...)
		return err
	})
	return keys, sqldest.ExplainUnreadable(err, qualified(table.Name))
}

func keyText(c dest.Column) string {
	switch value := "target." + quote(c.Name) + "::" + c.SQLType; c.Type.Kind {
	case row.Bytes:
		return value
	case row.Bool:
		return value + "::int::text"
	case row.Date, row.Timestamp, row.LocalTimestamp: // JSON writes a time the same whatever the session's DateStyle.
		return "to_json(" + value + ") #>> '{}'"
	default:
		return value + "::text"
	}
}

// KeyForm implements dest.TableReader.
func (d *Database) KeyForm(ctx context.Context, c dest.Column) (dest.KeyForm, error) {
	oid, modifier := declared(c)
	switch c.Type.Kind {
	case row.Float, row.Double, row.Record:
		return nil, sqldest.KeyTypeError(c)
	case row.Time, row.Timestamp, row.LocalTimestamp:
		if modifier >= 0 {
			return sqldest.Unrounded(c, modifier), nil
		}
	case row.String:
		name, err := sqldest.Value[string](ctx, d,
			"SELECT CASE typtype WHEN 'e' THEN 'enum' ELSE typname::text END FROM pg_type WHERE oid = $1", oid)
		if err != nil {
			return nil, err
		}
		return d.textKeyForm(c, name)
	}
	return nil, nil
}

func (d *Database) textKeyForm(c dest.Column, typeName string) (dest.KeyForm, error) {
	switch typeName {
	case "text", "varchar", "name", "citext", "enum", "ltree":
		return nil, nil
	case "bpchar":
		return sqldest.Unpadded, nil
	case "inet", "cidr", "macaddr", "macaddr8": // They read many spellings of a value, but write only one.
		return func(ctx context.Context, cell []byte) ([]byte, error) {
			return sqldest.Value[[]byte](ctx, d, "SELECT $1::text::"+c.SQLType+"::text", string(cell))
		}, nil
	default:
		return nil, sqldest.KeyTypeError(c)
	}
}
