package record

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// ChangeEvent is one of Debezium's change events.
type ChangeEvent struct {
	Op string // "c", "r", "u", "d", or whatever else it says; "" for a tombstone
	// Before and After have no Members if the event lacks them. They share a Shape
	// even then, if there is a schema and they are not documents.
	Before, After Flat
	Documents     bool   // it is from MongoDB
	Document      Member // all of After, if that is a document
	IDType        string // of that document's id, such as StringID
	// Notices names, in the plural, what it is if it changes no row. Nothing else is set then.
	Notices string
}

// DebeziumReader reads the keys or the values that Debezium's connectors write. It is
// used as a Reader is.
type DebeziumReader struct {
	flat   Reader
	byNode map[*avro.Schema]*connectRow
	json   jsonSchemas
	// What a key or value is taken apart into.
	outer, before, after []Member
	text                 buffer
}

// NewDebeziumReader returns a reader that holds next to nothing until it is used.
func NewDebeziumReader(registry *registry.Client) *DebeziumReader {
	return &DebeziumReader{flat: Reader{Registry: registry}}
}

// Release lets go of the last input, and ends the validity of what was made of it.
func (d *DebeziumReader) Release() {
	d.flat.Release()
	d.outer, d.before, d.after = emptied(d.outer), emptied(d.before), emptied(d.after)
	d.text.reset(maxIdleBuffer)
}

// envelope is a change event whose rows are still as they were written.
type envelope struct {
	op, connector []byte
	row           *connectRow // nil without a schema
	before, after []Member    // nil if it is null; a document is one member
	documents     bool
	notices       string
}

var errNoEvent = health.Parkf("it is not a change event, having no op and source; " +
	"leave its topic out of the sink, or drop envelope if a transform has unwrapped the rows")

// noticesOf knows Debezium's other records by their fields. It asks for many, since
// a row that a transform has unwrapped must not be skipped as one of them.
func noticesOf(fields int, has func(field string) bool) string {
	switch {
	case fields == 1 && has("ts_ms"):
		return "heartbeats"
	case has("status") && has("id") && has("event_count") && has("data_collections"):
		return "transaction boundaries"
	case has("source") && has("ddl") && has("databaseName"):
		return "schema changes"
	default:
		return ""
	}
}

// Event reads a value. It reads the row before the change only if asked to.
func (d *DebeziumReader) Event(ctx context.Context, format config.Format, b []byte, withBefore bool) (ChangeEvent, error) {
	d.Release()
	var e *envelope
	var err error
	switch {
	case b == nil:
	case format == config.FormatJSON:
		e, err = d.jsonEnvelope(b, withBefore)
	default:
		e, err = d.avroEnvelope(ctx, b, withBefore)
	}
	if e == nil || err != nil {
		return ChangeEvent{}, err
	}
	switch {
	case e.notices != "":
		return ChangeEvent{Notices: e.notices}, nil
	case len(e.op) == 0 || e.connector == nil:
		return ChangeEvent{}, errNoEvent
	case string(e.op) == "m":
		return ChangeEvent{Notices: "logical decoding messages"}, nil
	}
	event := ChangeEvent{Op: string(e.op), Documents: e.documents || string(e.connector) == "mongodb"}
	if event.Documents {
		err = d.document(e.after, &event)
		return event, err
	}
	if event.After, err = d.row(e.after, e.row, false); err == nil {
		event.Before, err = d.row(e.before, e.row, string(e.connector) == "postgresql")
	}
	return event, err
}

// Key reads a key that is not nil.
func (d *DebeziumReader) Key(ctx context.Context, format config.Format, b []byte) (Flat, error) {
	d.Release()
	read := d.avroKey
	if format == config.FormatJSON {
		read = d.jsonKey
	}
	members, r, err := read(ctx, b)
	if err != nil {
		return Flat{}, err
	}
	if r == nil && len(members) == 1 && members[0].Name == nil {
		return d.flat.Bare(members[0]), nil
	}
	return d.row(members, r, false)
}

// row gives members their meaning. With sparse, some may stand in for values
// that the database did not log.
func (d *DebeziumReader) row(members []Member, r *connectRow, sparse bool) (Flat, error) {
	flat, s := Flat{Members: members}, splitter{text: d.text}
	if r != nil {
		flat.Shape = r.shape
	}
	for i := range members {
		m := &members[i]
		m.Unchanged = isPlaceholder(m)
		if r != nil {
			m.Doubtful = sparse && r.types[i].fallback == string(m.AppendText(nil))
			err := s.refine(m, &r.types[i])
			if err == nil && len(s.text) > maxNestedSize {
				err = fmt.Errorf("the row would be more than %d MiB", maxNestedSize>>20)
			}
			if err != nil {
				return Flat{}, undecodable(fmt.Errorf("field %.80s: %w", r.shape.Fields[i].Name, err))
			}
		}
		m.Doubtful = m.Doubtful || sparse && isZero(m)
	}
	d.text = s.text
	return flat, nil
}

// isZero knows what Debezium writes for a NOT NULL column that it has no value for.
func isZero(m *Member) bool {
	return m.Int == 0 && m.Float == 0 && len(bytes.Trim(bytes.TrimPrefix(m.Bytes, []byte("1970-01-01")), "0.-:TZ")) == 0
}

// placeholder is the default unavailable.value.placeholder, which stands for a
// large value that an update has not changed.
const placeholder = "__debezium_unavailable_value"

// isPlaceholder knows its form in each type.
func isPlaceholder(m *Member) bool {
	const (
		base64  = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="
		hstore  = `{"` + placeholder + `":"` + placeholder + `"}`
		uuids   = `["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]`
		longest = 1000 // with any likely indentation
	)
	b := m.Bytes
	if len(b) < len(placeholder) || len(b) > longest {
		return false
	}
	if m.Kind != row.Record {
		return string(b) == placeholder || string(b) == base64 || string(b) == hstore
	}
	var scratch [longest]byte
	switch string(slices.DeleteFunc(append(scratch[:0], b...), func(c byte) bool { return c <= ' ' })) {
	case `["` + placeholder + `"]`, `["` + base64 + `"]`, hstore, uuids:
		return true
	}
	return b[0] == '[' && spellsPlaceholder(b)
}

// spellsPlaceholder reports whether an array has a number for each byte of the placeholder.
func spellsPlaceholder(array []byte) bool {
	if bytes.Count(array, []byte(",")) < len(placeholder)-1 {
		return false
	}
	items := splitter{rest: array[1:]}
	for i := range len(placeholder) {
		if items.space() == ']' || !items.isByte(items.value(), placeholder[i]) {
			return false
		}
	}
	return items.space() == ']'
}

// isByte ignores a decimal's scale, which only a schema could tell.
func (s *splitter) isByte(item Member, c byte) bool {
	var scratch [3]byte
	digits := strconv.AppendUint(scratch[:0], uint64(c), 10)
	switch rest, ok := bytes.CutPrefix(item.Bytes, digits); {
	case ok:
		return len(rest) == 0 || string(bytes.TrimRight(rest, "0")) == "."
	case item.Kind == row.Record:
		return s.scaleAndValue(&item) == nil && bytes.Equal(item.Bytes, digits)
	default:
		return item.Kind == row.String && s.unscaled(&item, 0) == nil &&
			bytes.Equal(bytes.TrimRight(item.Bytes, "0"), bytes.TrimRight(digits, "0"))
	}
}

// SetOrigin says where the next input comes from.
func (d *DebeziumReader) SetOrigin(o registry.Origin) { d.flat.Origin = o }
