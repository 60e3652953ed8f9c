package rowmap

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink/cell"
)

// convert makes the cell of a value that is not one of the record's fields, such as its offset.
func (rb *rowBuilder) convert(column int, m *record.Member) span {
	if m.Kind == 0 {
		return null()
	}
	c := &rb.layout.Columns[column]
	text, err := cell.Append(rb.text, &c.Type, m)
	if err != nil {
		rb.fail("column %s: %w", c.Name, err)
		return span{}
	}
	return rb.extend(text)
}

// cellOf makes the cell of a field, or notes why there is none.
func (rb *rowBuilder) cellOf(r *route, m *record.Member) span {
	if m.Kind == 0 {
		return null()
	}
	if m.Unchanged {
		return unchanged()
	}
	c := &rb.layout.Columns[r.column]
	documents := rb.event != nil && rb.event.Documents
	w := valueWriter{route: r, column: c, documents: documents, guided: m.Untyped && rb.event != nil && !documents && !r.nested}
	text, err := w.append(rb.text, m)
	switch {
	case err == nil:
		return rb.extend(text)
	case w.guided && errors.Is(err, record.ErrNoScale):
		rb.needScales = appendNew(rb.needScales, r.field)
	case w.guided && errors.Is(err, record.ErrNoUnit):
		rb.needUnits = appendNew(rb.needUnits, r.field)
	case errors.Is(err, record.ErrNoUnit):
		rb.fail("column %s: %w; say which in the sink, as in time_units: {%q: seconds}",
			c.Name, err, rb.cfg.settingName(rb.name, r.field))
	default:
		rb.fail("column %s: %w", c.Name, err)
	}
	return span{}
}

func appendNew(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

// valueWriter writes one field as a cell, going by what the config says of it.
type valueWriter struct {
	route     *route
	column    *dest.Column
	guided    bool // it is from a change event that has no schema
	documents bool // it is in MongoDB's extended JSON
}

func (w valueWriter) append(b []byte, m *record.Member) ([]byte, error) {
	item := w.column.Type.Elem
	if item == nil || !m.IsArray() {
		return w.appendOne(b, &w.column.Type, m)
	}
	return cell.AppendArray(b, item.Kind, m, func(b []byte, m record.Member) ([]byte, error) { return w.appendOne(b, item, &m) })
}

func (w valueWriter) appendOne(b []byte, t *row.Type, m *record.Member) ([]byte, error) {
	switch {
	case w.documents && (w.route.nested || w.column.Type.Elem != nil):
		m = new(record.UnwrapExtendedJSON(*m))
	case w.guided:
		read, err := w.route.guide.Decode(t.Kind, *m)
		if err != nil {
			return nil, fmt.Errorf("%.80q %w", m.AppendText(nil), err)
		}
		m = &read
	}
	interval := strings.HasPrefix(w.column.SQLType, "interval")
	switch {
	case w.route.unit != "" && (cell.IsTime(t.Kind) || interval):
		counted, err := cell.FromCount(m, w.route.unit, t.Kind)
		if err != nil {
			return nil, err
		}
		m = &counted
	case interval && cell.LacksUnit(m): // PostgreSQL would take it for seconds
		return nil, fmt.Errorf("%.80q %w", m.AppendText(nil), record.ErrNoUnit)
	}
	return cell.Append(b, t, m)
}
