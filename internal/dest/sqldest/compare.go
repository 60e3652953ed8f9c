package sqldest

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Numbered adds a last column, which has each row's index.
func Numbered(rows dest.Rows) dest.Rows {
	number := dest.Column{Type: row.Type{Kind: row.Long}, SQLType: "bigint"}
	var cells [][]byte
	return dest.Rows{Columns: append(slices.Clone(rows.Columns), number), Len: rows.Len, Row: func(i int) [][]byte {
		cells = append(append(cells[:0], rows.Row(i)...), strconv.AppendInt(nil, int64(i), 10))
		return cells
	}}
}

// Verdict writes SQL for one character of a dest.Match, given the condition that a column is the same as its cell.
func Verdict(column, same string) string {
	return fmt.Sprintf("CASE WHEN %s THEN '%c' WHEN %s IS NULL THEN '%c' ELSE '%c' END", same, dest.Same, column, dest.Null, dest.Other)
}

// Matches has a dest.Match for each row that is compared.
type Matches []dest.Match

// Add notes a stored row. A second one with the same key, which a warehouse may not prevent, differs in its key.
func (m Matches) Add(i int, match dest.Match) {
	if m[i] != "" {
		match = dest.Match(dest.Other) + match[1:]
	}
	m[i] = match
}

// Read takes the result of a query that selects the index of a row and its match.
func (m Matches) Read(rows Rows) error {
	for rows.Next() {
		var i int
		var match string
		if err := rows.Scan(&i, &match); err != nil {
			return err
		}
		m.Add(i, dest.Match(match))
	}
	return nil
}

// ReadKeys runs a query that selects the columns of a key as Cell takes them.
func ReadKeys(ctx context.Context, db Reader, key []dest.Column, query string, args ...any) ([][][]byte, error) {
	keys, err := Query(ctx, db, func(cells *[][]byte) (fields []any) {
		*cells = make([][]byte, len(key))
		for i := range key {
			fields = append(fields, &(*cells)[i])
		}
		return fields
	}, query, args...)
	for _, cells := range keys {
		for i, c := range key {
			cells[i] = Cell(c.Type.Kind, cells[i])
		}
	}
	return keys, err
}

// Cell turns a database's text of a value into the one cell that stands for it. Times are in ISO 8601 and UTC. It reuses the text.
func Cell(kind row.Kind, text []byte) []byte {
	const date = len(time.DateOnly)
	switch kind {
	case row.UUID:
		return bytes.ToLower(text)
	case row.Timestamp, row.LocalTimestamp:
		if len(text) > date && text[date] == 'T' {
			text[date] = ' '
		}
		return trimFraction(bytes.TrimSuffix(text, []byte("+00:00")))
	case row.Decimal, row.Time:
		return trimFraction(text)
	}
	if text == nil { // A driver may return that for an empty value.
		return []byte{}
	}
	return text
}

func trimFraction(text []byte) []byte {
	if !bytes.Contains(text, []byte(".")) {
		return text
	}
	return bytes.TrimSuffix(bytes.TrimRight(text, "0"), []byte("."))
}

// After is the condition that a key comes after another, in a form that any database can seek by. Compare
// writes a comparison of one column with the other key's value, and is called in the order of the text.
func After(columns int, compare func(column int, operator string) string) string {
	var terms []string
	for last := range columns {
		var tests []string
		for column := range last {
			tests = append(tests, compare(column, "="))
		}
		terms = append(terms, strings.Join(append(tests, compare(last, ">")), " AND "))
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// Unpadded is the dest.KeyForm of a column that ignores spaces at the end of its text.
func Unpadded(_ context.Context, cell []byte) ([]byte, error) {
	return cell[:len(bytes.TrimRight(cell, " "))], nil
}

// Unrounded returns the dest.KeyForm of a column of times, which keeps so many digits of a second.
func Unrounded(c dest.Column, digits int) dest.KeyForm {
	return func(_ context.Context, cell []byte) ([]byte, error) {
		if _, fraction, _ := bytes.Cut(cell, []byte(".")); len(fraction) > digits {
			return nil, RoundedKeyError(c)
		}
		return cell, nil
	}
}

// RoundedKeyError refuses keys of which several could share a row.
func RoundedKeyError(c dest.Column) error {
	return health.Usagef("key column %s rounds the time in some record's key, so rows cannot be matched with records", c.Name).
		WithFix("give the column six digits after the second, and fill the table again")
}

// KeyTypeError refuses a type in which one key can be written in several ways.
func KeyTypeError(c dest.Column) error {
	return health.Usagef("key column %s is of type %.60s, which can write one key in several ways, so rows cannot be matched with records",
		c.Name, c.SQLType).WithFix("use a column of text, integers, decimals, UUIDs, bytes or times")
}

// ExplainUnreadable names the grant that reading a table back takes. The sink itself gets by with fewer columns.
func ExplainUnreadable(err error, quotedTable string) error {
	if health.FixOf(err) != FixGrants {
		return err
	}
	return health.Stopf("%w", err).WithFix("GRANT SELECT ON %s to the user in the sink's url", quotedTable)
}
