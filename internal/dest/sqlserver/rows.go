package sqlserver

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/tsql"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// bySeeking makes a join look up each of our rows. A scan of the table would lock
// the rows of other instances too.
const bySeeking = "OPTION (LOOP JOIN, FORCE ORDER)"

// Append is not a bulk copy, which by default skips constraints and triggers, and
// would keep the transaction open while we send.
func (b *batch) Append(_ context.Context, table *dest.Table, rows dest.Rows) error {
	b.add("%s;", insert(table, rows.Columns, b.source(rows)))
	return b.failed
}

func insert(table *dest.Table, columns []dest.Column, source string) string {
	names := sqldest.List(columns, func(c dest.Column) string { return tsql.Ident(c.Name) })
	return fmt.Sprintf("INSERT INTO %s (%s)\n  SELECT %s\n  FROM %s",
		qualified(table.Name), names, sqltext.Join(columns, ", ", value), source)
}

// Upsert locks the ranges of the missing keys, so that no one inserts one of them before we do.
func (b *batch) Upsert(_ context.Context, table *dest.Table, key []string, rows dest.Rows, reset []dest.Column) error {
	source := b.source(rows)
	var same, changes []string
	for i, c := range rows.Columns {
		if slices.Contains(key, c.Name) {
			same = append(same, matches(i, c))
		} else {
			changes = append(changes, tsql.Ident(c.Name)+" = "+value(i, c))
		}
	}
	for _, c := range reset {
		changes = append(changes, tsql.Ident(c.Name)+" = DEFAULT")
	}
	target, on := qualified(table.Name)+" AS t WITH (UPDLOCK, HOLDLOCK)", strings.Join(same, " AND ")
	if len(changes) > 0 {
		b.add("UPDATE t SET %s\n  FROM %s\n  JOIN %s ON %s\n  %s;", strings.Join(changes, ", "), source, target, on, bySeeking)
	}
	b.add("%s\n  WHERE NOT EXISTS (SELECT 1 FROM %s WHERE %s)\n  OPTION (LOOP JOIN);", insert(table, rows.Columns, source), target, on)
	return b.failed
}

func (b *batch) Delete(_ context.Context, table *dest.Table, keys dest.Rows) error {
	on := sqltext.Join(keys.Columns, " AND ", matches)
	b.add("DELETE t\n  FROM %s\n  JOIN %s AS t ON %s\n  %s;", b.source(keys), qualified(table.Name), on, bySeeking)
	b.expectNoFilter(table.Name)
	return b.failed
}

const (
	maxParams = 2000 // of the 2,100 allowed
	// maxScalarLength is more than any number or time needs that a column can hold.
	maxScalarLength = 100
)

// source adds rows as one parameter of JSON, and another for their bytes, so that a
// statement and its plan are the same for any number of them. It returns a table b
// with the columns c0, c1… of text or bytes, or else sets b.failed.
func (b *batch) source(rows dest.Rows) string {
	e, err := encode(rows)
	if len(b.args) >= maxParams { // A Park error makes the sink try fewer rows at once.
		err = health.Parkf("a transaction has over %d parameters", maxParams)
	}
	if err != nil {
		b.failed = err
		return ""
	}
	document := b.param(mssql.NVarCharMax(e.document.String()))
	var blob string
	var fields, values []string
	for i, c := range rows.Columns {
		field, value := fmt.Sprintf("c%d nvarchar(%d) '$[%[1]d]'", i, maxScalarLength), fmt.Sprintf("j.c%d", i)
		switch c.Type.Kind {
		case row.Bytes:
			if blob == "" {
				blob = b.param(e.blob)
			}
			field = fmt.Sprintf("c%d int '$[%[1]d][0]', n%[1]d int '$[%[1]d][1]'", i)
			value = fmt.Sprintf("SUBSTRING(%s, j.c%d, j.n%[2]d) AS c%[2]d", blob, i)
		case row.String, row.Record:
			field = fmt.Sprintf("c%d nvarchar(max) '$[%[1]d]'", i)
		}
		fields = append(fields, field)
		values = append(values, value)
	}
	source := fmt.Sprintf("(SELECT %s\n    FROM OPENJSON(%s) WITH (%s) AS j) AS b",
		strings.Join(values, ", "), document, strings.Join(fields, ", "))
	for i, c := range rows.Columns {
		if e.beyondASCII[i] && parseType(c.SQLType).hasCodePage() { // the server would write ? or a look-alike, with no error
			message := strings.ReplaceAll("the code page of column "+c.Name+" lacks a character of the value", "%", "%%")
			b.add("IF EXISTS (SELECT 1 FROM %s\n  WHERE %s <> %s)\n  THROW %d, %s, 1;",
				source, bytesOf(value(i, c)), bytesOf(cell(i)), lostCharacters, tsql.Literal(message))
		}
	}
	return source
}

// encoded has an array for each row. A cell is a string, or the start and length of its bytes in the blob.
type encoded struct {
	document    strings.Builder
	blob        []byte
	beyondASCII []bool // by column
}

func encode(rows dest.Rows) (*encoded, error) {
	e := &encoded{blob: []byte{}, beyondASCII: make([]bool, len(rows.Columns))} // a nil blob would be NULL
	types := xslices.Map(rows.Columns, func(c dest.Column) declared { return parseType(c.SQLType) })
	for n := range rows.Len {
		e.document.WriteString(either(n == 0, "[[", ",["))
		for i, cell := range rows.Row(n) {
			e.document.WriteString(either(i == 0, "", ","))
			switch c := &rows.Columns[i]; {
			case cell == nil:
				e.document.WriteString(either(c.Type.Kind == row.Bytes, "[null,null]", "null"))
			case !fits(c.Type.Kind, types[i], cell):
				return nil, health.Parkf("column %s, of type %s, cannot hold %.40q", c.Name, types[i].text, cell)
			case c.Type.Kind == row.Bytes:
				fmt.Fprintf(&e.document, "[%d,%d]", len(e.blob)+1, len(cell))
				e.blob = append(e.blob, cell...)
			default:
				e.addText(i, cell)
			}
		}
		e.document.WriteByte(']')
	}
	e.document.WriteByte(']')
	return e, nil
}

func (e *encoded) addText(column int, text []byte) {
	e.document.WriteByte('"')
	for _, char := range text {
		switch {
		case char < ' ':
			fmt.Fprintf(&e.document, `\u%04x`, char)
			continue
		case char == '"' || char == '\\':
			e.document.WriteByte('\\')
		case char >= utf8.RuneSelf:
			e.beyondASCII[column] = true
		}
		e.document.WriteByte(char)
	}
	e.document.WriteByte('"')
}

// fits returns false for a cell that the server has no value for, or would change with no error.
func fits(kind row.Kind, t declared, cell []byte) bool {
	switch kind {
	case row.Bytes: // zeros would be added
		return t.family != "binary" || len(cell) == t.length
	case row.String, row.Record: // spaces would be cut off
		limited := (t.family == "varchar" || t.family == "nvarchar") && t.length != 0
		return !limited || len(cell) <= t.length || utf16Length(string(cell)) <= t.length
	case row.Float, row.Double:
		if f, err := strconv.ParseFloat(string(cell), 64); err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return false
		}
	}
	return len(cell) <= maxScalarLength
}

func either(first bool, a, b string) string {
	if first {
		return a
	}
	return b
}
