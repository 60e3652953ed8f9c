package sink

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

// filler makes the cells of one entry, and keeps the first thing that is wrong.
type filler struct {
	*batch
	*target
	row   []span
	bad   error
	event *record.ChangeEvent // nil without an envelope

	// The fields of a change event that cannot be read until the config says more.
	needUnits, needScales []string
}

func (f *filler) fail(format string, args ...any) {
	if f.bad == nil {
		f.bad = health.Parkf(format, args...)
	}
}

func (m *mapper) fill(b *batch, e *entry, key, value record.Flat, to binding, event *record.ChangeEvent) error {
	l := e.target.layout
	e.layout, e.first = l, len(b.cells)
	b.cells = append(b.cells, make([]span, len(l.Columns))...)
	f := filler{batch: b, target: e.target, row: b.cells[e.first:], event: event}

	f.fillRow(e, key, value, to)
	if err := f.errUnsaid(); err != nil {
		return err
	}
	if string(m.topic) != e.record.Topic {
		m.topic = []byte(e.record.Topic)
	}
	f.setPositions(m.topic, e.record)

	if !m.mirrors() {
		if event != nil {
			f.setMarks(e.op)
		}
		if !slices.ContainsFunc(f.row, span.present) {
			if e.layout = nil; e.record.Value != nil {
				f.fail("the record has none of the fields in columns")
			}
		}
		return f.bad
	}
	for _, column := range l.key {
		if !f.row[column].filled() {
			f.failWithoutKey(l.Columns[column].Name, key, e.op)
			return f.bad
		}
	}
	if e.key = b.joinKey(e); event != nil && e.bad == nil {
		f.checkEvent(e, to)
	}
	return f.bad
}

// fillRow sets the cells that come from a record's bytes.
func (f *filler) fillRow(e *entry, key, value record.Flat, to binding) {
	l, matched := f.layout, false
	f.eachField(value, to.value, func(r *route, m *record.Member) {
		if r.column >= 0 && f.takes(e, r.column, m) {
			f.put(r.column, f.cellOf(r, m))
			matched = true
		}
	})
	if f.event != nil && f.event.Document.Kind != 0 && e.bad == nil && l.document >= 0 {
		f.set(l.document, &f.event.Document)
		matched = true
	}
	if f.event != nil && f.event.IDType != "" && l.idType >= 0 {
		f.set(l.idType, &record.Member{Kind: row.String, Bytes: []byte(f.event.IDType)})
	}
	if !matched && e.op != opDelete && f.parksStrangers(value) {
		f.fail("no field of the record has a column in table %s", l.Name)
	}
	f.eachField(key, to.key, f.setKey)
}

// eachField visits the members of a key or value, and then the nested fields that the config names.
func (f *filler) eachField(flat record.Flat, rs routes, visit func(*route, *record.Member)) {
	for i := range flat.Members {
		visit(f.routeOf(flat, rs, i), &flat.Members[i])
	}
	for _, r := range rs.nested {
		if m, found, err := flat.Nested(r.field, r.declared); err != nil {
			f.fail("field %s: %w", r.field, err)
		} else if found {
			visit(r, &m)
		}
	}
}

// takes reports whether a field of the value is wanted. Those of a delete are
// from the row before it, of which a mirror needs only the key.
func (f *filler) takes(e *entry, column int, m *record.Member) bool {
	return e.op != opDelete || isLogged(m, e.record) && (!f.mirrors() || slices.Contains(f.layout.key, column))
}

func (f *filler) failWithoutKey(column string, key record.Flat, op operation) {
	var fix string
	if key.Shape != nil && key.Shape.Bare && f.cfg.Key != nil {
		fix = fmt.Sprintf("; if the record's key is that value, add rename: {%s: %s}", bareKey, column)
	} else if f.event != nil && op == opDelete {
		fix = ", or only a zero or a default that may stand for one; name the key in the connector's message.key.columns, and set REPLICA IDENTITY FULL"
	}
	f.fail("the record has no value for the key column %s%s", column, fix)
}

func (f *filler) set(column int, m *record.Member) { f.put(column, f.convert(column, m)) }

func (f *filler) put(column int, cell span) {
	if f.row[column].present() {
		f.fail("two fields go to column %s; rename one", f.layout.Columns[column].Name)
		return
	}
	f.row[column] = cell
}

// setKey fills what the value has left empty. Where the record's key identifies
// the row, all of it must be in the table's key and agree with the value, or its
// tombstone would delete some other row.
func (f *filler) setKey(r *route, m *record.Member) {
	const fix = "; if that is meant, name the fields that identify a row in the sink's key"
	column, strict := r.column, f.keyedByRecord()
	switch {
	case strict && !slices.Contains(f.layout.key, column):
		f.fail("the record's key does not fit the table's key (%s)"+fix, strings.Join(f.layout.keyNames(), ", "))
	case column < 0:
	case !f.row[column].filled():
		f.row[column] = f.cellOf(r, m)
	case strict:
		fromKey := f.cellOf(r, m)
		if !bytes.Equal(f.bytes(fromKey), f.bytes(f.row[column])) {
			f.fail("the record's key has %.80q for column %s, and its value has %.80q"+fix, f.bytes(fromKey), f.layout.Columns[column].Name, f.bytes(f.row[column]))
			f.row[column] = fromKey
		}
	}
}

func (f *filler) setPositions(topic []byte, r *kgo.Record) {
	for i, column := range &f.layout.positions {
		if column < 0 {
			continue
		}
		var m record.Member
		switch i {
		case 0:
			m.Kind, m.Bytes = row.String, topic
		case 1:
			m.Kind, m.Int = row.Long, int64(r.Partition)
		case 2:
			m.Kind, m.Int = row.Long, r.Offset
		default:
			if r.Timestamp.UnixMilli() >= 0 { // a record may have none, and a dead letter keeps none
				m.Kind, m.Int = row.Timestamp, r.Timestamp.UnixMicro()
			}
		}
		f.set(column, &m)
	}
}
