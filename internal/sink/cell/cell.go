// Package cell writes one value of a record as the text that a column of some type takes. Append is the way in.
// It picks the conversion by the column's kind, and refuses a value that would have to be guessed at or rounded.
package cell

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

var errWrongType = errors.New("is of another type")

// Append writes a value that is not null as dest.Rows wants it for a column.
// It refuses to guess, and to round any number but a float. One value has one
// text, so keys can be compared by their cells.
func Append(b []byte, t *row.Type, m *record.Member) ([]byte, error) {
	longer, err := convert(b, t, m)
	if err == nil {
		return longer, nil
	}
	if errors.Is(err, errWrongType) {
		name := t.Kind.String()
		if t.Kind == row.Long {
			name = "64-bit integer"
		}
		err = errors.New("is not a " + name)
	}
	return nil, fmt.Errorf("%.80q %w", m.AppendText(nil), err)
}

func convert(b []byte, t *row.Type, m *record.Member) ([]byte, error) {
	switch t.Kind {
	case row.String:
		if m.Kind == row.Bytes && !utf8.Valid(m.Bytes) {
			return nil, errWrongType
		}
		return m.AppendText(b), nil
	case row.Long, row.Decimal:
		return appendExact(b, t, m)
	case row.Float:
		return appendFloat(b, m, 32)
	case row.Double:
		return appendFloat(b, m, 64)
	case row.Bool:
		return appendBool(b, m)
	case row.Bytes:
		raw, err := m.Binary()
		if err != nil || m.Kind != row.Bytes && m.Kind != row.String {
			return nil, errors.New("is neither bytes nor base64")
		}
		return append(b, raw...), nil
	case row.UUID:
		return appendUUID(b, m)
	case row.Record:
		// A field that is always a string can only be meant as JSON text.
		if m.Kind != row.String || m.Untyped {
			return m.AppendJSON(b), nil
		}
		if !json.Valid(m.Bytes) {
			return nil, errors.New("is not JSON")
		}
		return append(b, m.Bytes...), nil
	default:
		return appendTime(b, t.Kind, m)
	}
}

// numberText returns a number, or a string that may be one, as text.
func numberText(scratch []byte, m *record.Member) ([]byte, error) {
	switch m.Kind {
	case row.Decimal:
		return m.Bytes, nil
	case row.String:
		return bytes.TrimSpace(m.Bytes), nil
	case row.Long, row.Float, row.Double:
		return m.AppendText(scratch), nil
	default:
		return nil, errWrongType
	}
}

func appendFloat(b []byte, m *record.Member, bits int) ([]byte, error) {
	if m.Kind == row.Float || m.Kind == row.Double && bits == 64 {
		return strconv.AppendFloat(b, m.Float, 'g', -1, bits), nil
	}
	var scratch [32]byte
	text, err := numberText(scratch[:0], m)
	if err != nil || len(text) > maxDigits || bytes.ContainsAny(text, "xX_") {
		return nil, errWrongType
	}
	v, err := strconv.ParseFloat(string(text), bits)
	if err != nil {
		return nil, errWrongType
	}
	longer := strconv.AppendFloat(b, v, 'g', -1, bits)
	// A field may have become a double since its column was made.
	if m.Kind == row.Double && v != m.Float && !bytes.Equal(longer[len(b):], text) {
		return nil, errors.New("is a double, and would be rounded to a float")
	}
	return longer, nil
}

func appendBool(b []byte, m *record.Member) ([]byte, error) {
	if m.Kind == row.Bool {
		return append(b, '0'+byte(m.Int)), nil
	}
	var scratch [32]byte
	text, _ := numberText(scratch[:0], m) // nil is neither
	switch {
	case string(text) == "1" || bytes.EqualFold(text, []byte("true")):
		return append(b, '1'), nil
	case string(text) == "0" || bytes.EqualFold(text, []byte("false")):
		return append(b, '0'), nil
	default:
		return nil, errWrongType
	}
}

func appendUUID(b []byte, m *record.Member) ([]byte, error) {
	t := row.Type{Kind: row.UUID}
	switch {
	case m.Kind == row.Bytes && len(m.Bytes) == 16:
		return append(b, row.Format(t, [16]byte(m.Bytes))...), nil
	case m.Kind != row.UUID && m.Kind != row.String:
		return nil, errWrongType
	case isCanonicalUUID(m.Bytes):
		return append(b, m.Bytes...), nil
	}
	v, err := row.Parse(t, string(m.Bytes))
	if err != nil {
		return nil, errWrongType
	}
	return append(b, row.Format(t, v)...), nil
}

func isCanonicalUUID(text []byte) bool {
	const form = "00000000-0000-0000-0000-000000000000"
	if len(text) != len(form) {
		return false
	}
	for i, c := range text {
		if hex := isDigit(c) || 'a' <= c && c <= 'f'; form[i] == '0' && !hex || form[i] == '-' && c != '-' {
			return false
		}
	}
	return true
}

var errRagged = errors.New("cannot be an array of PostgreSQL, whose inner arrays must all have the same length " +
	"and cannot be empty or null; use a jsonb column")

// AppendArray writes an array literal of PostgreSQL. It calls appendItem to write an item that is not null as a cell.
func AppendArray(b []byte, item row.Kind, array *record.Member, appendItem func([]byte, record.Member) ([]byte, error)) ([]byte, error) {
	w := arrayWriter{item: item, appendItem: appendItem}
	b, _, err := w.append(b, array)
	return b, err
}

type arrayWriter struct {
	item       row.Kind
	appendItem func([]byte, record.Member) ([]byte, error)
	cell       []byte
}

// append also returns the length of each dimension. It checks those itself, since
// PostgreSQL before version 17 takes some ragged arrays and rearranges them.
func (w *arrayWriter) append(b []byte, array *record.Member) (_ []byte, dimensions []int, _ error) {
	items, err := array.Items()
	if err != nil {
		return nil, nil, err
	}
	var first []int
	b = append(b, '{')
	for i := range items {
		if i > 0 {
			b = append(b, ',')
		}
		var inner []int
		switch item := &items[i]; {
		case item.Kind == 0:
			b = append(b, "NULL"...)
		case item.IsArray() && w.item != row.Record: // in an array of JSON, it is one item
			b, inner, err = w.append(b, item)
		default:
			b, err = w.appendQuoted(b, item)
		}
		if err != nil {
			return nil, nil, err
		}
		if i == 0 {
			first = inner
		}
		if !slices.Equal(inner, first) || slices.Contains(inner, 0) {
			return nil, nil, fmt.Errorf("%.80q %w", array.Bytes, errRagged)
		}
	}
	return append(b, '}'), append([]int{len(items)}, first...), nil
}

// appendQuoted quotes every item, so that none is taken for NULL or loses its spaces.
func (w *arrayWriter) appendQuoted(b []byte, item *record.Member) (_ []byte, err error) {
	if w.cell, err = w.appendItem(w.cell[:0], *item); err != nil {
		return nil, err
	}
	b = append(b, '"')
	switch w.item {
	case row.Bytes:
		b = hex.AppendEncode(append(b, `\\x`...), w.cell)
	case row.Timestamp:
		b = append(append(b, w.cell...), "+00"...)
	default:
		for _, c := range w.cell {
			if c == '"' || c == '\\' {
				b = append(b, '\\')
			}
			b = append(b, c)
		}
	}
	return append(b, '"'), nil
}
