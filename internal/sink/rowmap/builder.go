package rowmap

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink/cell"
)

// rowBuilder makes the cells of one entry, and keeps the first thing that is wrong.
type rowBuilder struct {
	*Batch
	*target
	row   []span
	bad   error
	event *record.ChangeEvent // nil without an envelope

	// The fields of a change event that cannot be read until the config says more.
	needUnits, needScales []string
}

// newRow gives an entry an empty cell for each column that its table has now.
func (b *Batch) newRow(e *entry) rowBuilder {
	e.layout, e.first = e.target.layout, int32(len(b.cells))
	b.cells = append(b.cells, make([]span, len(e.layout.Columns))...)
	return rowBuilder{Batch: b, target: e.target, row: b.cells[e.first:]}
}

func (rb *rowBuilder) fail(format string, args ...any) {
	if rb.bad == nil {
		rb.bad = health.Parkf(format, args...)
	}
}

func (m *Mapper) fill(b *Batch, e *entry, key, value record.Flat, to binding, event *record.ChangeEvent) error {
	rb := b.newRow(e)
	rb.event = event

	rb.fillRow(e, key, value, to)
	if err := rb.errNeedsSettings(); err != nil {
		return err
	}
	if string(m.topic) != e.Record.Topic {
		m.topic = []byte(e.Record.Topic)
	}
	rb.setPositions(m.topic, e.Record)

	if !m.cfg.mirror {
		if event != nil {
			rb.setMarks(e.op)
		}
		if !slices.ContainsFunc(rb.row, span.present) {
			e.layout = nil
			if e.Record.Value != nil {
				rb.fail("the record has none of the fields in columns")
			}
		}
		return rb.bad
	}
	for _, column := range e.layout.key {
		if !rb.row[column].filled() {
			rb.failWithoutKey(e.layout.Columns[column].Name, key, e.op)
			return rb.bad
		}
	}
	e.key = b.joinKey(e)
	if event != nil && e.Bad == nil {
		rb.checkEvent(e, to)
	}
	return rb.bad
}

// fillRow sets the cells that come from a record's bytes.
func (rb *rowBuilder) fillRow(e *entry, key, value record.Flat, to binding) {
	l, matched := rb.layout, false
	rb.eachField(value, to.value, func(r *route, m *record.Member) {
		if r.column >= 0 && rb.takes(e, r.column, m) {
			rb.put(r.column, rb.cellOf(r, m))
			matched = true
		}
	})
	if rb.event != nil && rb.event.Document.Kind != 0 && e.Bad == nil && l.document >= 0 {
		rb.set(l.document, &rb.event.Document)
		matched = true
	}
	if rb.event != nil && rb.event.IDType != "" && l.idType >= 0 {
		rb.set(l.idType, &record.Member{Kind: row.String, Bytes: []byte(rb.event.IDType)})
	}
	if !matched && e.op != opDelete && rb.parksUnmatched(value) {
		rb.fail("no field of the record has a column in table %s", l.Name)
	}
	rb.eachField(key, to.key, rb.setKey)
}

// eachField visits the members of a key or value, and then the nested fields that the config names.
func (rb *rowBuilder) eachField(flat record.Flat, rs routes, visit func(*route, *record.Member)) {
	for i := range flat.Members {
		visit(rb.routeOf(flat, rs, i), &flat.Members[i])
	}
	for _, r := range rs.nested {
		if m, found, err := flat.Nested(r.field, r.declared); err != nil {
			rb.fail("field %s: %w", r.field, err)
		} else if found {
			visit(r, &m)
		}
	}
}

// takes reports whether a field of the value is wanted. Those of a delete are
// from the row before it, of which a mirror needs only the key.
func (rb *rowBuilder) takes(e *entry, column int, m *record.Member) bool {
	return e.op != opDelete || isLogged(m, e.Record) && (!rb.cfg.mirror || slices.Contains(rb.layout.key, column))
}

func (rb *rowBuilder) failWithoutKey(column string, key record.Flat, op operation) {
	var fix string
	if key.Shape != nil && key.Shape.Bare && rb.cfg.Key != nil {
		fix = fmt.Sprintf("; if the record's key is that value, add rename: {%s: %s}", bareKey, column)
	} else if rb.event != nil && op == opDelete {
		fix = ", or only a zero or a default that may stand for one; " +
			"name the key in the connector's message.key.columns, and set REPLICA IDENTITY FULL"
	}
	rb.fail("the record has no value for the key column %s%s", column, fix)
}

func (rb *rowBuilder) put(column int, cell span) {
	if rb.row[column].present() {
		rb.fail("two fields go to column %s; rename one", rb.layout.Columns[column].Name)
		return
	}
	rb.row[column] = cell
}

// setKey fills what the value has left empty. Where the record's key identifies
// the row, all of it must be in the table's key and agree with the value, or its
// tombstone would delete some other row.
func (rb *rowBuilder) setKey(r *route, m *record.Member) {
	const fix = "; if that is meant, name the fields that identify a row in the sink's key"
	column, strict := r.column, rb.cfg.keyedByRecord()
	switch {
	case strict && !slices.Contains(rb.layout.key, column):
		rb.fail("the record's key does not fit the table's key (%s)"+fix, strings.Join(rb.layout.keyNames(), ", "))
	case column < 0:
	case !rb.row[column].filled():
		rb.row[column] = rb.cellOf(r, m)
	case strict:
		fromKey := rb.cellOf(r, m)
		if !bytes.Equal(rb.bytes(fromKey), rb.bytes(rb.row[column])) {
			rb.fail("the record's key has %.80q for column %s, and its value has %.80q"+fix,
				rb.bytes(fromKey), rb.layout.Columns[column].Name, rb.bytes(rb.row[column]))
			rb.row[column] = fromKey
		}
	}
}

func (rb *rowBuilder) setPositions(topic []byte, r *kgo.Record) {
	parts := [...]dest.Part{1: dest.FromPartition, 2: dest.FromOffset, 3: dest.FromTimestamp}
	for i, column := range &rb.layout.positions {
		if column < 0 {
			continue
		}
		m := record.Member{Kind: row.String, Bytes: topic}
		if i > 0 {
			m = envelopeMember(parts[i], r)
		}
		rb.set(column, &m)
	}
}

// envelopeMember returns a record's partition, offset or timestamp. For any other part it returns null.
func envelopeMember(part dest.Part, r *kgo.Record) record.Member {
	switch {
	case part == dest.FromPartition:
		return record.Member{Kind: row.Long, Int: int64(r.Partition)}
	case part == dest.FromOffset:
		return record.Member{Kind: row.Long, Int: r.Offset}
	case (part == dest.FromTimestamp || part == dest.FromProduced) && r.Timestamp.UnixMilli() >= 0:
		return record.Member{Kind: row.Timestamp, Int: r.Timestamp.UnixMicro()}
	default: // A record may have no timestamp, and a dead letter keeps none.
		return record.Member{}
	}
}

// set makes the cell of a value that is not one of the record's fields, such as its offset.
func (rb *rowBuilder) set(column int, m *record.Member) {
	written, err := rb.write(column, m)
	if err != nil {
		rb.fail("column %s: %w", rb.layout.Columns[column].Name, err)
	}
	rb.put(column, written)
}

func (rb *rowBuilder) write(column int, m *record.Member) (span, error) {
	if m.Kind == 0 {
		return null(), nil
	}
	text, err := cell.Append(rb.text, &rb.layout.Columns[column].Type, m)
	if err != nil {
		return span{}, err
	}
	return rb.extend(text), nil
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
