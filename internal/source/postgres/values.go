package postgres

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
)

// PostgreSQL counts from 2000-01-01.
const (
	epochDays   = 10957
	epochMicros = epochDays * row.MicrosPerDay
)

// selected returns the expression that reads a column in the binary form that
// decode expects.
func selected(expr string, c *entity.Column) string {
	t, suffix := c.Type, ""
	for t.Kind == row.Array {
		t, suffix = *t.Elem, "[]"
	}
	wire := map[row.Kind]string{ // The other kinds travel as text.
		row.Bool: "boolean", row.Long: "bigint", row.Float: "real", row.Double: "float8",
		row.Bytes: "bytea", row.UUID: "uuid", row.Date: "date", row.Time: "time",
		row.Timestamp: "timestamptz", row.LocalTimestamp: "timestamp",
	}[t.Kind]
	switch {
	case wire != "":
		return expr + "::" + wire + suffix
	case suffix != "":
		return expr + "::text::text[]"
	case c.IsText() || t.Kind == row.Decimal:
		return expr + "::text"
	default:
		// concat gives the type's own text form. A cast would trim char(n) and
		// add a mask to inet.
		return fmt.Sprintf("CASE WHEN num_nulls(%[1]s) = 0 THEN concat(%[1]s) END", expr)
	}
}

// decoder reads values in PostgreSQL's binary format.
type decoder struct {
	maxRows int // in an array of children
	block   []any
}

// values returns room for a record, an array or a key. One reply has many small
// ones, so they share allocations.
func (d *decoder) values(n int) []any {
	if n > len(d.block) {
		d.block = make([]any, max(n, 256))
	}
	values := d.block[:n:n]
	d.block = d.block[n:]
	return values
}

func (d *decoder) decode(t *row.Type, b []byte) any {
	if b == nil {
		return nil
	}
	switch t.Kind {
	case row.Bool:
		return b[0] != 0
	case row.Long:
		return int64Of(b)
	case row.Float:
		return math.Float32frombits(binary.BigEndian.Uint32(b))
	case row.Double:
		return math.Float64frombits(binary.BigEndian.Uint64(b))
	case row.Bytes:
		return bytes.Clone(b)
	case row.UUID:
		return [16]byte(b)
	case row.Date:
		return decodeDate(int32Of(b))
	case row.Time:
		if int64Of(b) >= row.MicrosPerDay {
			return row.Unfit{Reason: "24:00:00 is not a time of day"}
		}
		return int64Of(b)
	case row.Timestamp, row.LocalTimestamp:
		if micros, ok := unixMicros(int64Of(b)); ok {
			return micros
		}
		return row.Unfit{Reason: "the timestamp is too far in the future to count in microseconds"}
	case row.Array:
		return d.decodeArray(t, b)
	case row.Record:
		values := d.values(len(t.Fields))
		b = b[4:] // the number of fields
		for i := range values {
			var field []byte
			field, b = nextValue(b[4:]) // after its type
			values[i] = d.decode(&t.Fields[i].Type, field)
		}
		return values
	default:
		return decodeText(t, b)
	}
}

func decodeText(t *row.Type, b []byte) any {
	if !utf8.Valid(b) {
		return row.Unfit{Reason: "the text is not valid UTF-8"}
	}
	v, err := row.Parse(*t, string(b))
	if err != nil {
		return row.Unfit{Reason: err.Error()}
	}
	return v
}

func decodeDate(days int) any {
	switch days {
	case math.MinInt32:
		return row.MinDate
	case math.MaxInt32:
		return row.MaxDate
	default:
		return int64(days) + epochDays
	}
}

func unixMicros(micros int64) (_ int64, ok bool) {
	switch micros {
	case math.MinInt64:
		return row.MinTimestamp, true
	case math.MaxInt64:
		return row.MaxTimestamp, true
	default:
		return micros + epochMicros, micros <= math.MaxInt64-epochMicros
	}
}

func (d *decoder) decodeArray(t *row.Type, b []byte) any {
	sizes := make([]int, int32Of(b))
	if len(sizes) == 0 {
		return []any{}
	}
	b = b[12:] // the number of dimensions, a flag and the elements' type
	for i := range sizes {
		sizes[i], b = int32Of(b), b[8:] // with its lower bound
	}
	declared := 0
	for inner := t; inner.Kind == row.Array; inner = inner.Elem {
		declared++
	}
	if len(sizes) != declared {
		return row.Unfit{Reason: fmt.Sprintf("the array has %d dimensions, but its column is declared with %d", len(sizes), declared)}
	}
	if t.Elem.Kind == row.Record && sizes[0] > d.maxRows {
		return row.Unfit{Reason: fmt.Sprintf("it has more than %d rows, the entity's max_child_rows", d.maxRows)}
	}
	values, _ := d.elements(t, sizes, b)
	return values
}

func (d *decoder) elements(t *row.Type, sizes []int, b []byte) (values []any, rest []byte) {
	values = d.values(sizes[0])
	for i := range values {
		if len(sizes) > 1 {
			values[i], b = d.elements(t.Elem, sizes[1:], b)
			continue
		}
		var element []byte
		element, b = nextValue(b)
		values[i] = d.decode(t.Elem, element)
	}
	return values, b
}

// decodeKey returns nil if a value is NULL or unfit.
func (d *decoder) decodeKey(fields []row.Field, values [][]byte) row.Key {
	key := d.values(len(fields))
	for i := range fields {
		key[i] = d.decode(&fields[i].Type, values[i])
	}
	return usable(key)
}

// usable returns the key, or nil if one of its values is NULL or unfit.
func usable(key row.Key) row.Key {
	for _, v := range key {
		if _, unfit := v.(row.Unfit); unfit || v == nil {
			return nil
		}
	}
	return key
}

// nextValue splits off a value that its length precedes. NULL is nil.
func nextValue(b []byte) (value, rest []byte) {
	size := int32Of(b)
	if size < 0 {
		return nil, b[4:]
	}
	return b[4 : 4+size], b[4+size:]
}

func int32Of(b []byte) int   { return int(int32(binary.BigEndian.Uint32(b))) } //nolint:gosec // two's complement
func int64Of(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }      //nolint:gosec // two's complement

// finiteBounds returns what the type's infinities are published as.
func finiteBounds(t row.Type) (lowest, highest int64, ok bool) {
	if t.Kind == row.Date {
		return row.MinDate, row.MaxDate, true
	}
	return row.MinTimestamp, row.MaxTimestamp, t.Kind == row.Timestamp || t.Kind == row.LocalTimestamp
}

// keyText writes a value as PostgreSQL reads it.
func keyText(t row.Type, v any) string {
	text := row.Format(t, v)
	if t.Kind == row.Bytes {
		return `\x` + text
	}
	if _, _, dated := finiteBounds(t); dated {
		// ISO 8601 has a year 0 where PostgreSQL has 1 BC.
		end := strings.IndexByte(text[1:], '-') + 1
		if year, _ := strconv.Atoi(text[:end]); year < 1 {
			return fmt.Sprintf("%04d%s BC", 1-year, text[end:])
		}
	}
	return text
}
