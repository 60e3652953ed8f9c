package bigquery

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// Compare implements dest.TableReader. It reads the rows back, since a statement could not hold large
// values. BigQuery stores each cell as it is, but for JSON and the few types that it parses.
func (w *Warehouse) Compare(ctx context.Context, table *dest.Table, rows dest.Rows, keyColumns int) ([]dest.Match, error) {
	key, nullable := rows.Columns[:keyColumns], slices.Clone(rows.Columns)
	for i := range nullable {
		nullable[i].NotNull = false
	}
	indexes := map[string]int{}
	var keys [][]string
	for i := range rows.Len {
		cells := rows.Row(i)
		if _, err := encode(nullable, cells); err != nil {
			return nil, err
		}
		values := constants(key, cells)
		indexes[strings.Join(values, ",")] = i
		keys = append(keys, values)
	}
	isWanted := anyOf(keys, func(values []string) string {
		return sqltext.Join(key, " AND ", func(i int, c dest.Column) string { return ofRow(c.Name) + " = " + values[i] })
	})
	if len(key) == 1 {
		isWanted = ofRow(key[0].Name) + " IN (" + strings.Join(slices.Concat(keys...), ", ") + ")"
	}
	if err := checkLength(isWanted); err != nil {
		return nil, err
	}
	found, err := w.readCells(ctx, table.Name, rows.Columns, isWanted)
	matches := make(sqldest.Matches, rows.Len)
	for _, stored := range found {
		if i, wanted := indexes[strings.Join(constants(key, stored), ",")]; wanted { // A collation may have found others too.
			matches.Add(i, matchOf(rows.Columns, stored, rows.Row(i)))
		}
	}
	return matches, err
}

// constants writes the cells of a key as SQL.
func constants(key []dest.Column, cells [][]byte) []string {
	values := make([]string, len(key))
	for i, c := range key {
		values[i] = "(" + fromText(c, literal(textOf(c, cells[i]))) + ")"
	}
	return values
}

func matchOf(columns []dest.Column, stored, cells [][]byte) dest.Match {
	match := make([]byte, len(columns))
	for i, c := range columns {
		switch {
		case stored[i] == nil && cells[i] == nil, stored[i] != nil && cells[i] != nil && sameValue(c, stored[i], cells[i]):
			match[i] = dest.Same
		case stored[i] == nil:
			match[i] = dest.Null
		default:
			match[i] = dest.Other
		}
	}
	return dest.Match(match)
}

// isParsed reports whether BigQuery writes a column's text in its own way, as it does that of a GEOGRAPHY or an INTERVAL.
func isParsed(c dest.Column) bool { return c.Type.Kind == row.String && baseType(c) != "STRING" }

// sameValue takes any two values of a parsed type for the same.
func sameValue(c dest.Column, stored, cell []byte) bool {
	switch c.Type.Kind {
	case row.Double:
		return sameDouble(string(stored), string(cell))
	case row.Record:
		return sameJSON(decodeJSON(stored), decodeJSON(cell))
	default:
		return isParsed(c) || bytes.Equal(stored, cell)
	}
}

func sameDouble(a, b string) bool {
	x, errX := strconv.ParseFloat(a, 64)
	y, errY := strconv.ParseFloat(b, 64)
	return errX == nil && errY == nil && (x == y || math.IsNaN(x) && math.IsNaN(y))
}

func decodeJSON(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // It is valid, since it is stored or encode has checked it.
	return value
}

// sameJSON ignores the order of members, and how a number is written. BigQuery keeps one as a 64-bit integer, or else as a double.
func sameJSON(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameJSON)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameJSON)
	case json.Number:
		b, ok := b.(json.Number)
		return ok && (a == b || (!isInteger(a) || !isInteger(b)) && sameDouble(string(a), string(b)))
	default:
		return a == b
	}
}

func isInteger(n json.Number) bool {
	magnitude, err := strconv.ParseUint(strings.TrimPrefix(string(n), "-"), 10, 64)
	return err == nil && magnitude != 0 // Zero has two spellings.
}

// readCells selects some columns of a table, which is called r.
func (w *Warehouse) readCells(ctx context.Context, table dest.Name, columns []dest.Column, condition string) ([][][]byte, error) {
	values := sqltext.Join(columns, ", ", func(i int, c dest.Column) string {
		form := cmp.Or(map[row.Kind]string{
			row.Bool: "CAST(%s AS INT64)", row.Timestamp: "UNIX_MICROS(%s)", row.Decimal: "CAST(%s AS STRING)",
			row.Record: "IF(%[1]s IS NULL, NULL, TO_JSON_STRING(%[1]s))",
		}[c.Type.Kind], "%s")
		return fmt.Sprintf(form, ofRow(c.Name)) + fmt.Sprint(" AS c", i)
	})
	rows, err := w.query(ctx, fmt.Sprintf("SELECT %s FROM %s r\nWHERE %s", values, w.qualified(table), condition))
	if err != nil {
		return nil, err
	}
	all := make([][][]byte, len(rows))
	for n, r := range rows {
		all[n] = make([][]byte, len(columns))
		for i, field := range r.F {
			if text, ok := field.V.(string); ok {
				if all[n][i], err = cellOf(columns[i].Type.Kind, text); err != nil {
					return nil, fmt.Errorf("reading column %s of BigQuery's reply: %w", columns[i].Name, err)
				}
			}
		}
	}
	return all, nil
}

func cellOf(kind row.Kind, text string) ([]byte, error) {
	switch kind {
	case row.Bytes:
		return base64.StdEncoding.DecodeString(text)
	case row.Timestamp:
		micros, err := strconv.ParseInt(text, 10, 64)
		return []byte(stamp(micros).cell()), err
	default:
		return sqldest.Cell(kind, []byte(text)), nil
	}
}

// Keys implements dest.TableReader.
func (w *Warehouse) Keys(ctx context.Context, table *dest.Table, key []dest.Column, after [][]byte, limit int) ([][][]byte, error) {
	exact := func(c dest.Column) string {
		if c.Inexact {
			return "COLLATE(" + ofRow(c.Name) + ", '')"
		}
		return ofRow(c.Name)
	}
	tests := xslices.Map(key, func(c dest.Column) string { return ofRow(c.Name) + " IS NOT NULL" })
	if after != nil {
		last := constants(key, after)
		tests = append(tests, sqldest.After(len(key), func(i int, operator string) string {
			return exact(key[i]) + " " + operator + " " + last[i]
		}))
	}
	page := fmt.Sprintf("%s\nORDER BY %s LIMIT %d", strings.Join(tests, " AND "), sqldest.List(key, exact), limit)
	return w.readCells(ctx, table.Name, key, page)
}

// KeyForm implements dest.TableReader.
func (w *Warehouse) KeyForm(_ context.Context, c dest.Column) (dest.KeyForm, error) {
	if c.Type.Kind == row.Double || c.Type.Kind == row.Record || isParsed(c) {
		return nil, sqldest.KeyTypeError(c)
	}
	return nil, nil
}
