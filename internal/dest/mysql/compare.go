package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// maxLookups is how many rows one statement compares, each in a SELECT of its own.
const maxLookups = 100

// Compare implements dest.TableReader. The cells become the parameters that a write would send.
func (d *Database) Compare(ctx context.Context, table *dest.Table, rows dest.Rows, keyColumns int) ([]dest.Match, error) {
	rows = asStored(rows)
	isKey, sources := keyTest(rows.Columns[:keyColumns])
	verdicts := sqldest.List(rows.Columns, func(c dest.Column) string { return sqldest.Verdict(quote(c.Name), sameValue(c)) })
	lookup := fmt.Sprintf("CONCAT(%s) FROM %s WHERE %s", verdicts, qualified(table.Name), isKey)
	matches := make(sqldest.Matches, rows.Len)
	err := d.pool.With(ctx, func(conn *sql.Conn) error {
		t, next := &tx{Database: d, conn: sqldest.Conn{Conn: conn}}, 0
		return bindRows(rows, min(maxLookups, max(1, maxParams/len(rows.Columns))), func(values []any) error {
			var lookups []string
			var args []any
			for cells := range slices.Chunk(values, len(rows.Columns)) {
				lookups = append(lookups, fmt.Sprintf("SELECT %d, %s", next, lookup))
				args = append(append(args, cells...), xslices.Map(sources, func(i int) any { return cells[i] })...)
				next++
			}
			if err := t.checkPacketSize(ctx, args); err != nil {
				return err
			}
			return t.conn.Read(ctx, matches.Read, strings.Join(lookups, " UNION ALL "), args...)
		})
	})
	return matches, sqldest.ExplainUnreadable(err, qualified(table.Name))
}

// asStored makes those changes to rows that the server makes only as it stores them. Any column then takes NULL.
func asStored(rows dest.Rows) dest.Rows {
	columns, sets := slices.Clone(rows.Columns), map[int][]string{}
	for i := range columns {
		c := &columns[i]
		c.NotNull = false
		switch newBinder(*c).family {
		case "float": // Even a float(10,2) has only the digits of a float.
			c.Type.Kind = row.Float
		case "set":
			sets[i] = membersOf(*c)
		}
	}
	var cells [][]byte
	return dest.Rows{Columns: columns, Len: rows.Len, Row: func(n int) [][]byte {
		cells = append(cells[:0], rows.Row(n)...)
		for i, members := range sets {
			if len(cells[i]) > 0 { // A set has each member once, in the order of its type.
				given := strings.Split(strings.TrimRight(string(cells[i]), " "), ",")
				slices.SortStableFunc(given, func(a, b string) int { return indexOf(members, a) - indexOf(members, b) })
				cells[i] = []byte(strings.Join(slices.CompactFunc(given, strings.EqualFold), ","))
			}
		}
		return cells
	}}
}

// sameValue is the condition that a column has the value of one parameter.
func sameValue(c dest.Column) string {
	switch name, family := quote(c.Name), newBinder(c).family; {
	case collated(c):
		return bytesOf(name) + " <=> CAST(? AS BINARY)"
	case c.Type.Kind == row.Bytes:
		return name + " <=> CAST(? AS BINARY)"
	case family == "json":
		return name + " <=> CAST(? AS JSON)"
	case family == "enum":
		return name + " <=> RTRIM(?)"
	case family == "double" && c.Type.Kind == row.Decimal:
		return fmt.Sprintf("CAST(%s AS DECIMAL(%d,%d)) <=> %s", name, maxPrecision, c.Type.Scale, parameter(c))
	default:
		return name + " <=> " + parameter(c)
	}
}

var quotedMember = regexp.MustCompile(`'((?:[^']|'')*)'`)

// membersOf lists the members of an enum or a set.
func membersOf(c dest.Column) []string {
	unescape := strings.NewReplacer("''", "'", `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
	return xslices.Map(quotedMember.FindAllStringSubmatch(c.SQLType, -1), func(match []string) string { return unescape.Replace(match[1]) })
}

// indexOf finds a member by its exact name, or else ignoring case. It returns -1 if there is none.
func indexOf(members []string, name string) int {
	if at := slices.Index(members, name); at >= 0 {
		return at
	}
	return slices.IndexFunc(members, func(member string) bool { return strings.EqualFold(member, name) })
}

// Keys implements dest.TableReader.
func (d *Database) Keys(ctx context.Context, table *dest.Table, key []dest.Column, after [][]byte, limit int) ([][][]byte, error) {
	name := func(c dest.Column) string { return "t." + quote(c.Name) }
	tests := xslices.Map(key, func(c dest.Column) string { return name(c) + " IS NOT NULL" })
	var args []any
	if after != nil {
		last := make([]any, len(key))
		for i, c := range key {
			var err error
			if b := newBinder(c); b.family == "enum" { // It is sorted by the numbers of its members.
				last[i] = slices.Index(membersOf(c), string(after[i])) + 1
			} else if last[i], err = b.bind(after[i]); err != nil {
				return nil, err
			}
		}
		tests = append(tests, sqldest.After(len(key), func(i int, operator string) string {
			args = append(args, last[i])
			return name(key[i]) + " " + operator + " " + parameter(key[i])
		}))
	}
	texts := sqldest.List(key, func(c dest.Column) string {
		switch c.Type.Kind {
		case row.Bytes:
			return name(c)
		case row.Bool, row.Long, row.Decimal: // The sum is a plain number, even of bits or with ZEROFILL.
			return "CAST(" + name(c) + " + 0 AS CHAR)"
		default:
			return "CAST(" + name(c) + " AS CHAR)"
		}
	})
	keys, err := sqldest.ReadKeys(ctx, d.pool, key, fmt.Sprintf("SELECT %s FROM %s t WHERE %s ORDER BY %s LIMIT %d",
		texts, qualified(table.Name), strings.Join(tests, " AND "), sqldest.List(key, name), limit), args...)
	return keys, sqldest.ExplainUnreadable(err, qualified(table.Name))
}

// KeyForm implements dest.TableReader.
func (d *Database) KeyForm(_ context.Context, c dest.Column) (dest.KeyForm, error) {
	switch b := newBinder(c); {
	case b.family == "char":
		return sqldest.Unpadded, nil
	case b.family == "enum":
		return enumForm(c), nil
	case b.family == "datetime", b.family == "timestamp", b.family == "time":
		return sqldest.Unrounded(c, b.length), nil
	case b.family == "float", b.family == "double", !collated(c) && (c.Type.Kind == row.String || c.Type.Kind == row.Record):
		return nil, sqldest.KeyTypeError(c)
	default:
		return nil, nil
	}
}

// enumForm finds the member that a cell names. Beyond ASCII, only the column's collation knows which other spellings it takes.
func enumForm(c dest.Column) dest.KeyForm {
	members := membersOf(c)
	return func(_ context.Context, cell []byte) ([]byte, error) {
		name := strings.TrimRight(string(cell), " ")
		switch at := indexOf(members, name); {
		case at >= 0:
			return []byte(members[at]), nil
		case utf8.RuneCountInString(name+c.SQLType) < len(name+c.SQLType):
			return nil, sqldest.KeyTypeError(c)
		default:
			return cell, nil
		}
	}
}
