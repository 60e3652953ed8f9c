package cell

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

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
