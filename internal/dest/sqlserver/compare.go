package sqlserver

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/tsql"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// Compare implements dest.TableReader. The server converts the cells as it does for a write.
func (d *Database) Compare(ctx context.Context, table *dest.Table, rows dest.Rows, keyColumns int) ([]dest.Match, error) {
	b := d.newBatch()
	query := b.selectMatches(table, rows, keyColumns)
	if b.failed != nil {
		return nil, b.failed
	}
	found := make(sqldest.Matches, rows.Len)
	err := d.pool.Read(ctx, found.Read, query, b.args...)
	return found, sqldest.ExplainUnreadable(err, qualified(table.Name))
}

// selectMatches returns the batch's statements without a transaction, so that each row is locked only while it is read.
func (b *batch) selectMatches(table *dest.Table, rows dest.Rows, keyColumns int) string {
	source := b.source(sqldest.Numbered(rows))
	verdicts := sqltext.Join(rows.Columns, "\n  + ", func(i int, c dest.Column) string {
		return sqldest.Verdict(stored(c), fmt.Sprintf("%s IS NULL AND %s IS NULL OR %s", stored(c), cell(i), sameValue(i, c)))
	})
	b.add("SELECT %s, %s\n  FROM %s\n  JOIN %s AS t ON %s\n  %s;", cast(cell(len(rows.Columns)), "int"), verdicts,
		source, qualified(table.Name), sqltext.Join(rows.Columns[:keyColumns], " AND ", matches), bySeeking)
	return strings.Join(b.statements, "\n")
}

func stored(c dest.Column) string { return "t." + tsql.Ident(c.Name) }

// sameValue is the condition that a column of table t has the value of column i of the source.
func sameValue(i int, c dest.Column) string {
	switch t, column := parseType(c.SQLType), stored(c); {
	case t.isPadded():
		return bytesOf("RTRIM("+column+")") + " = " + bytesOf("RTRIM("+cell(i)+")")
	case t.collate != "":
		return bytesOf(column) + " = " + bytesOf(cell(i))
	case c.Type.Kind == row.String, c.Type.Kind == row.Record: // The server parses these, such as xml, and writes them in its own way.
		return bytesOf(column) + " = " + bytesOf(cast(cell(i), t.text))
	case c.Type.Kind == row.Bytes:
		return fmt.Sprintf("%s = %s AND DATALENGTH(%s) = DATALENGTH(%[2]s)", cast(column, "varbinary(max)"), cell(i), column)
	default:
		return column + " = " + value(i, c)
	}
}

func (t declared) isPadded() bool { return t.family == "char" || t.family == "nchar" }

// Keys implements dest.TableReader.
func (d *Database) Keys(ctx context.Context, table *dest.Table, key []dest.Column, after [][]byte, limit int) ([][][]byte, error) {
	query, args := selectKeys(table, key, after, limit)
	keys, err := sqldest.ReadKeys(ctx, d.pool, key, query, args...)
	return keys, sqldest.ExplainUnreadable(err, qualified(table.Name))
}

func selectKeys(table *dest.Table, key []dest.Column, after [][]byte, limit int) (query string, args []any) {
	from := qualified(table.Name) + " AS t"
	tests := xslices.Map(key, func(c dest.Column) string { return stored(c) + " IS NOT NULL" })
	if after != nil {
		from += " CROSS JOIN (SELECT " + sqltext.Join(key, ", ", func(i int, c dest.Column) string {
			if c.Type.Kind == row.Bytes {
				args = append(args, after[i])
			} else {
				args = append(args, string(after[i]))
			}
			return fmt.Sprintf("@p%d AS c%d", i+1, i)
		}) + ") AS b"
		tests = append(tests, sqldest.After(len(key), func(i int, operator string) string {
			last := value(i, key[i])
			if t := parseType(key[i].SQLType); t.collate != "" {
				last = cast(cell(i)+t.collate, t.text)
			}
			return stored(key[i]) + " " + operator + " " + last
		}))
	}
	texts := sqldest.List(key, func(c dest.Column) string {
		switch t := parseType(c.SQLType); {
		case c.Type.Kind == row.Bytes:
			return stored(c)
		case t.isPadded():
			return "RTRIM(" + stored(c) + ")"
		default:
			return tsql.Text(stored(c), &entity.Column{SQLType: t.family})
		}
	})
	return fmt.Sprintf("SELECT TOP (%d) %s\n  FROM %s\n  WHERE %s\n  ORDER BY %s;",
		limit, texts, from, strings.Join(tests, " AND "), sqldest.List(key, stored)), args
}

// KeyForm implements dest.TableReader.
func (d *Database) KeyForm(_ context.Context, c dest.Column) (dest.KeyForm, error) {
	switch t := parseType(c.SQLType); {
	case t.isPadded():
		return sqldest.Unpadded, nil
	case t.family == "time", t.family == "datetime2", t.family == "datetimeoffset":
		return sqldest.Unrounded(c, t.length), nil
	case t.family == "datetime", t.family == "smalldatetime":
		return func(_ context.Context, cell []byte) ([]byte, error) {
			if !keepsTime(t.family, cell) {
				return nil, sqldest.RoundedKeyError(c)
			}
			return cell, nil
		}, nil
	case slices.Contains([]row.Kind{row.Float, row.Double, row.Record}, c.Type.Kind), c.Type.Kind == row.String && t.collate == "":
		return nil, sqldest.KeyTypeError(c)
	default:
		return nil, nil
	}
}

// keepsTime reports whether a time comes back as it was. A smalldatetime has whole minutes,
// and a datetime has 300 ticks a second, whose milliseconds end in 0, 3 or 7.
func keepsTime(family string, cell []byte) bool {
	whole, fraction, _ := bytes.Cut(cell, []byte("."))
	if family == "smalldatetime" {
		return len(fraction) == 0 && bytes.HasSuffix(whole, []byte(":00"))
	}
	return len(fraction) < 3 || len(fraction) == 3 && bytes.ContainsAny(fraction[2:], "37")
}
