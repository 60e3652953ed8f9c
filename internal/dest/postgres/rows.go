package postgres

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// binaryHeader is COPY's signature, with no flags and no extension.
const binaryHeader = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"

func (t tx) Append(ctx context.Context, table *dest.Table, rows dest.Rows) error {
	if err := t.refuseAltered(ctx, rows); err != nil {
		return err
	}
	in := &copyInput{rows: rows, pending: []byte(binaryHeader)}
	format := "binary"
	for _, c := range rows.Columns {
		w, isBinary := encoderOf(c)
		if !isBinary {
			in = &copyInput{rows: rows}
			format = "text"
			break
		}
		in.encoders = append(in.encoders, w)
	}
	sql := fmt.Sprintf("COPY %s (%s) FROM STDIN (FORMAT %s)", qualified(table.Name), columnList(rows.Columns), format)
	_, err := t.conn.PgConn().CopyFrom(ctx, in, sql)
	return cmp.Or(in.close(), err)
}

// copyInput writes rows as they are asked for.
type copyInput struct {
	rows     dest.Rows
	encoders []encoder // nil for the text format
	next     int
	pending  []byte
	sent     int

	mu  sync.Mutex
	err error
}

// close returns why a row could not be written, if one could not. When the
// connection breaks, CopyFrom returns without waiting for its goroutine, which
// must not go on reading rows that the caller will reuse.
func (c *copyInput) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.err
	c.err = io.ErrClosedPipe
	return err
}

func (c *copyInput) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	if c.sent == len(c.pending) {
		c.pending, c.sent = c.pending[:0], 0
		for ; c.next < c.rows.Len && len(c.pending) <= len(p)*7/8; c.next++ {
			if c.encoders == nil {
				c.pending = appendLine(c.pending, c.rows.Columns, c.rows.Row(c.next))
			} else if c.pending, c.err = c.appendTuple(c.pending, c.rows.Row(c.next)); c.err != nil {
				return 0, c.err
			}
		}
		if len(c.pending) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, c.pending[c.sent:])
	c.sent += n
	return n, nil
}

func (c *copyInput) appendTuple(b []byte, cells [][]byte) (_ []byte, err error) {
	b = binary.BigEndian.AppendUint16(b, uint16(len(cells)))
	for i, cell := range cells {
		if b, err = c.encoders[i].appendField(b, &c.rows.Columns[i], cell); err != nil {
			return nil, err
		}
	}
	if c.next == c.rows.Len-1 {
		b = append(b, 0xff, 0xff) // the trailer
	}
	return b, nil
}

func appendLine(b []byte, columns []dest.Column, cells [][]byte) []byte {
	for i, cell := range cells {
		switch kind := columns[i].Type.Kind; {
		case cell == nil:
			b = append(b, `\N`...)
		case kind == row.Bytes:
			b = hex.AppendEncode(append(b, `\\x`...), cell)
		case kind == row.String || kind == row.Record:
			b = appendEscaped(b, cell)
		default:
			b = append(b, cell...)
		}
		b = append(b, '\t')
	}
	b[len(b)-1] = '\n'
	return b
}

func appendEscaped(b, text []byte) []byte {
	start := 0
	for i, c := range text {
		if c > '\r' && c != '\\' {
			continue
		}
		if at := strings.IndexByte("\\\t\n\r", c); at >= 0 {
			b = append(append(b, text[start:i]...), '\\', `\tnr`[at])
			start = i + 1
		}
	}
	return append(b, text[start:]...)
}

func (t tx) Upsert(ctx context.Context, table *dest.Table, key []string, rows dest.Rows, reset []dest.Column) error {
	if err := t.refuseAltered(ctx, rows); err != nil {
		return err
	}
	changed := slices.DeleteFunc(slices.Concat(rows.Columns, reset), func(c dest.Column) bool { return slices.Contains(key, c.Name) })
	action := "NOTHING"
	if len(changed) > 0 {
		action = "UPDATE SET " + sqldest.List(changed, func(c dest.Column) string { return quote(c.Name) + " = excluded." + quote(c.Name) })
	}
	_, err := t.execOver(ctx, rows, fmt.Sprintf("INSERT INTO %s AS target (%s) %s ON CONFLICT (%s) DO %s",
		qualified(table.Name), columnList(rows.Columns), selectFromArrays(rows.Columns), sqldest.List(key, quote), action))
	if keyColumns := columnsNamed(table, key); err == nil && slices.ContainsFunc(keyColumns, isInexact) {
		return t.refuseSharedRows(ctx, table, keyColumns, rows)
	}
	return err
}

// refuseSharedRows runs after an upsert, which never changes the key of an existing row. So if
// one of our keys is not in the table now, its values have overwritten the row of another key.
func (t tx) refuseSharedRows(ctx context.Context, table *dest.Table, key []dest.Column, rows dest.Rows) error {
	const missing = "SELECT FROM %s WHERE NOT EXISTS (SELECT FROM %s target WHERE (%s) = (%s)) LIMIT 1"
	shared, err := t.execOver(ctx, rows, fmt.Sprintf(missing,
		asBatch(rows.Columns), qualified(table.Name), keyOf("target", key), keyOf("batch", key)))
	if err == nil && shared > 0 {
		return health.Parkf("PostgreSQL: the key of %s takes this row for one that has another key, if only in case", table.Name)
	}
	return err
}

func (t tx) Delete(ctx context.Context, table *dest.Table, keys dest.Rows) error {
	_, err := t.execOver(ctx, keys, fmt.Sprintf("DELETE FROM %s target WHERE (%s) IN (SELECT %s FROM %s)",
		qualified(table.Name), keyOf("target", keys.Columns), keyOf("batch", keys.Columns), asBatch(keys.Columns)))
	return err
}

// asBatch is selectFromArrays as a table named batch, whose columns have their own names.
func asBatch(columns []dest.Column) string {
	return fmt.Sprintf("(%s) batch(%s)", selectFromArrays(columns), columnList(columns))
}

// selectFromArrays reads rows from one array for each column. Unlike COPY into a
// temporary table, that takes no DDL, no privilege and no session.
func selectFromArrays(columns []dest.Column) string {
	var casts, arrays []string
	for i, c := range columns {
		casts = append(casts, fmt.Sprintf("c%d::%s", i+1, c.SQLType))
		arrays = append(arrays, fmt.Sprintf("unnest($%[1]d) AS c%[1]d", i+1))
	}
	return fmt.Sprintf("SELECT %s FROM (SELECT %s) batch", strings.Join(casts, ", "), strings.Join(arrays, ", "))
}

// execOver runs a statement with the columns of rows as its parameters, each an
// array in the binary format. It returns how many rows the statement found or changed.
func (t tx) execOver(ctx context.Context, rows dest.Rows, sql string) (int64, error) {
	arrays, types, err := arraysOf(rows)
	if err != nil {
		return 0, err
	}
	tag, err := t.conn.PgConn().ExecParams(ctx, sql, arrays, types, []int16{pgtype.BinaryFormatCode}, nil).Close()
	return tag.RowsAffected(), err
}

// arraysOf returns the parameters for selectFromArrays, and their types.
func arraysOf(rows dest.Rows) (_ [][]byte, _ []uint32, err error) {
	sizes := make([]int, len(rows.Columns))
	for i := range rows.Len {
		for c, cell := range rows.Row(i) {
			sizes[c] += 4 + max(8, len(cell)+1) // enough for all but a short numeric
		}
	}
	encoders, arrays, types := make([]encoder, len(sizes)), make([][]byte, len(sizes)), make([]uint32, len(sizes))
	for c, column := range rows.Columns {
		encoders[c], _ = encoderOf(column)
		header := []uint32{1, 1, encoders[c].element, uint32(rows.Len), 1} // dimensions, has nulls, type, length, lower bound
		types[c] = encoders[c].array
		arrays[c] = make([]byte, 0, 4*len(header)+sizes[c])
		for _, word := range header {
			arrays[c] = binary.BigEndian.AppendUint32(arrays[c], word)
		}
	}
	for i := range rows.Len {
		for c, cell := range rows.Row(i) {
			if arrays[c], err = encoders[c].appendField(arrays[c], &rows.Columns[c], cell); err != nil {
				return nil, nil, err
			}
		}
	}
	return arrays, types, nil
}

// Over implements dest.SQL.
func (t tx) Over(ctx context.Context, rows dest.Rows, statement string) error {
	_, err := t.execOver(ctx, rows, fmt.Sprintf("WITH input (%s) AS (%s),%s",
		columnList(rows.Columns), selectFromArrays(rows.Columns), strings.TrimPrefix(statement, "WITH")))
	return err
}

// compared returns what must be equal for two values of a key's column to be the same
// key. An inexact column is compared both as it is, which uses its index, and by its bytes.
func compared(c dest.Column, value string) string {
	if c.Inexact {
		return value + ", " + value + `::text COLLATE "C"`
	}
	return value
}

// keyOf lists the columns of a key, for a comparison, in the table that has an alias.
func keyOf(alias string, key []dest.Column) string {
	return sqldest.List(key, func(c dest.Column) string { return compared(c, alias+"."+quote(c.Name)) })
}

func isInexact(c dest.Column) bool { return c.Inexact }

// columnsNamed returns a table's columns in the order of some names.
func columnsNamed(table *dest.Table, names []string) []dest.Column {
	return xslices.Map(names, func(name string) dest.Column { return sqldest.Column(table, name) })
}
