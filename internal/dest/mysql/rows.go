package mysql

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// These are the limits of one statement. Values always travel as parameters. LOAD DATA LOCAL
// would be faster, but it turns errors into warnings and is usually switched off.
const (
	maxParams  = 8192 // of the 65,535 allowed
	maxBytes   = 1 << 20
	maxDeletes = 200 // the server tests each row that it finds against every key
)

func (t *tx) Append(ctx context.Context, table *dest.Table, rows dest.Rows) error {
	return t.insert(ctx, table, rows, "")
}

func (t *tx) insert(ctx context.Context, table *dest.Table, rows dest.Rows, ending string) error {
	opening := fmt.Sprintf("INSERT INTO %s (%s) VALUES ", qualified(table.Name), columnList(rows.Columns))
	tuple := "(" + repeat("?", ",", len(rows.Columns)) + ")"
	return t.send(ctx, rows, max(1, maxParams/len(rows.Columns)), func(args []any) (string, []any) {
		return opening + repeat(tuple, ",", len(args)/len(rows.Columns)) + ending, args
	})
}

// Upsert guards ON DUPLICATE KEY UPDATE, which takes any row that collides on any
// unique index, under that index's collation. Unless that row has our very key, the
// guard adds 1 to the largest integer: an expression has no other way to fail.
func (t *tx) Upsert(ctx context.Context, table *dest.Table, key []string, rows dest.Rows, reset []dest.Column) error {
	var same, changes []string
	for _, c := range slices.Concat(rows.Columns, reset) {
		switch name := quote(c.Name); {
		case !slices.Contains(key, c.Name):
			changes = append(changes, name+" = VALUES("+name+")")
		case collated(c):
			same = append(same, bytesOf(name)+" <=> "+bytesOf("VALUES("+name+")"))
		default:
			same = append(same, name+" <=> VALUES("+name+")")
		}
	}
	guard := fmt.Sprintf("%[1]s = IF(~0 + (NOT (%[2]s)), %[1]s, NULL)", quote(key[0]), strings.Join(same, " AND "))
	err := t.insert(ctx, table, rows, " ON DUPLICATE KEY UPDATE "+strings.Join(append([]string{guard}, changes...), ", "))
	if errorNumber(err) == overflow && strings.Contains(err.Error(), "~") { // The ~ tells ours from an expression of the table's.
		return health.Parkf("MySQL: a unique index of %s takes this row for one that has another key, if only in case or trailing spaces",
			table.Name)
	}
	return err
}

func (t *tx) Delete(ctx context.Context, table *dest.Table, keys dest.Rows) error {
	one, sources := keyTest(keys.Columns)
	return t.send(ctx, keys, maxDeletes, func(values []any) (string, []any) {
		var args []any
		for key := range slices.Chunk(values, len(keys.Columns)) {
			for _, i := range sources {
				args = append(args, key[i])
			}
		}
		return "DELETE FROM " + qualified(table.Name) + " WHERE " + repeat(one, " OR ", len(args)/len(sources)), args
	})
}

// keyTest finds a row by the index, and then spares one that only the collation takes for ours.
// It also returns the column behind each parameter.
func keyTest(key []dest.Column) (_ string, sources []int) {
	var tests []string
	for i, c := range key {
		tests = append(tests, quote(c.Name)+" = "+parameter(c))
		sources = append(sources, i)
		if collated(c) {
			tests = append(tests, bytesOf(quote(c.Name))+" = CAST(? AS BINARY)")
			sources = append(sources, i)
		}
	}
	return "(" + strings.Join(tests, " AND ") + ")", sources
}

// parameter takes a cell in order to compare it with its column.
func parameter(c dest.Column) string {
	switch family := newBinder(c).family; {
	case c.Type.Kind == row.Decimal: // compared with text, it would go through a double
		return fmt.Sprintf("CAST(? AS DECIMAL(%d,%d))", maxPrecision, c.Type.Scale)
	case family == "datetime" || family == "timestamp" || family == "time":
		// Rounded as it was when stored. Without CONCAT, MySQL takes 24:00:00 for 00:00:00.
		return "CAST(CONCAT(?) AS " + strings.Replace(strings.Fields(c.SQLType)[0], "timestamp", "datetime", 1) + ")"
	default:
		return "?"
	}
}

func collated(c dest.Column) bool {
	family := newBinder(c).family
	return strings.HasSuffix(family, "char") || strings.HasSuffix(family, "text")
}

func bytesOf(text string) string { return "CAST(CONVERT(" + text + " USING utf8mb4) AS BINARY)" }

// send runs a statement for each few rows, whose values it passes row after row.
func (t *tx) send(ctx context.Context, rows dest.Rows, maxRows int, statement func(values []any) (string, []any)) error {
	if t.failed == nil {
		t.failed = bindRows(rows, maxRows, func(values []any) error {
			text, args := statement(values)
			t.exec(ctx, text, args...)
			return t.failed
		})
	}
	return t.failed
}

// bindRows hands over the parameters of as many rows at a time as one statement takes.
func bindRows(rows dest.Rows, maxRows int, each func(values []any) error) error {
	binders := xslices.Map(rows.Columns, newBinder)
	var values []any
	for next := 0; next < rows.Len; values = values[:0] {
		for end, size := min(rows.Len, next+maxRows), 0; next < end && size < maxBytes; next++ {
			for i, cell := range rows.Row(next) {
				value, err := binders[i].bind(cell)
				if err != nil {
					return err
				}
				values = append(values, value)
				size += len(cell)
			}
		}
		if err := each(values); err != nil {
			return err
		}
	}
	return nil
}

// binder turns a column's cells into parameters. It refuses the values that the
// server would change without an error, even in strict mode.
type binder struct {
	dest.Column
	family string
	length int
}

// newBinder reads the column's type, such as varchar(8).
func newBinder(c dest.Column) binder {
	family, rest, _ := strings.Cut(c.SQLType, "(")
	family, _, _ = strings.Cut(family, " ")
	digits, _, _ := strings.Cut(rest, ")")
	length, _ := strconv.Atoi(digits) // It stays 0 for a type that has none.
	return binder{c, family, length}
}

func (b binder) bind(cell []byte) (any, error) {
	if cell == nil {
		if b.NotNull { // an auto-increment or a timestamp would make a value up
			return nil, b.refuse("NULL")
		}
		return nil, nil
	}
	text := string(cell)
	switch b.Type.Kind {
	case row.Bool, row.Long: // as text, it would be compared as a double, or stored as bits
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || b.family == "year" && 0 < n && n < 100 || b.family == "bit" && n < 0 {
			return nil, b.refuse(text)
		}
		return n, nil
	case row.Float, row.Double:
		bits := 64
		if b.Type.Kind == row.Float {
			bits = 32
		}
		f, err := strconv.ParseFloat(text, bits)
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return nil, b.refuse(text)
		}
		return f, nil
	}
	switch b.family {
	case "char": // it never gives trailing spaces back, so a key must be looked up without them
		return strings.TrimRight(text, " "), nil
	case "varchar": // spaces would be cut off
		if len(text) > b.length && utf8.RuneCountInString(text) > b.length {
			return nil, b.refuse("text of " + strconv.Itoa(utf8.RuneCountInString(text)) + " characters")
		}
	case "json": // only MySQL has this type, since MariaDB's is text
		if number := dest.RoundedNumber(cell); number != "" {
			return nil, b.refuse("every digit of " + number)
		}
	case "binary": // zeros would be added
		if len(text) != b.length {
			return nil, b.refuse(strconv.Itoa(len(text)) + " bytes")
		}
	case "enum", "set": // a number would pick a member by its position
		if _, err := strconv.Atoi(strings.TrimSpace(text)); err == nil && !strings.Contains(b.SQLType, "'"+text+"'") {
			return nil, b.refuse(text)
		}
	}
	return text, nil
}

func (b binder) refuse(what string) error {
	return health.Parkf("column %s, of type %.60s, cannot hold %.40s", b.Name, b.SQLType, what)
}
