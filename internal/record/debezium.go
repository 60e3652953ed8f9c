package record

import (
	"bytes"
	"context"
	"errors"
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
	// Notices is set alone, for a record that changes no row. It names such records in the plural, as in "heartbeats".
	Notices string

	connector []byte // its name, or nil if the record has no source
}

// DebeziumReader reads the keys or the values that Debezium's connectors write. It is
// used as a Reader is.
type DebeziumReader struct {
	reader      Reader
	avroShapes  map[*avro.Schema]*Shape
	jsonSchemas schemaCache[eventSchema]
	lastHead    []byte // the last JSON record that had a schema, up to its payload
	lastSchema  eventSchema

	// These hold what a key or value is taken apart into.
	outer, before, after []Member
	text                 buffer
}

// NewDebeziumReader returns a reader that holds next to nothing until it is used.
func NewDebeziumReader(registry *registry.Client) *DebeziumReader {
	return &DebeziumReader{reader: Reader{Registry: registry}, avroShapes: map[*avro.Schema]*Shape{}}
}

// Release lets go of the last input, and ends the validity of what was made of it.
func (d *DebeziumReader) Release() {
	d.reader.Release()
	d.outer = emptied(d.outer)
	d.before = emptied(d.before)
	d.after = emptied(d.after)
	d.text.reset(maxIdleBuffer)
}

var errNoEvent = health.Parkf("it is not a change event, having no op and source; " +
	"leave its topic out of the sink, or drop envelope if a transform has unwrapped the rows")

// noticesOf recognizes Debezium's other records by their fields. It requires several, since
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
	if b == nil {
		return ChangeEvent{}, nil
	}
	read := d.avroEvent
	if format == config.FormatJSON {
		read = d.jsonEvent
	}
	e, err := read(ctx, b, withBefore) // its rows are still as they were written
	switch {
	case errors.Is(err, ErrNullPayload):
		return ChangeEvent{}, nil
	case err != nil:
		return ChangeEvent{}, err
	case e.Notices != "":
		return ChangeEvent{Notices: e.Notices}, nil
	case e.Op == "" || e.connector == nil:
		return ChangeEvent{}, errNoEvent
	case e.Op == "m":
		return ChangeEvent{Notices: "logical decoding messages"}, nil
	case e.Documents || string(e.connector) == "mongodb":
		return d.document(e.Op, e.After.Members)
	}
	// The operation is of use to the caller even if a row cannot be read.
	event := ChangeEvent{Op: e.Op}
	if event.After, err = d.decodeRow(e.After, false); err == nil {
		event.Before, err = d.decodeRow(e.Before, string(e.connector) == "postgresql")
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
	switch key, err := read(ctx, b); {
	case errors.Is(err, ErrNullPayload):
		return Flat{}, nil
	case err != nil:
		return Flat{}, err
	case key.Shape == nil && len(key.Members) == 1 && key.Members[0].Name == nil:
		return d.reader.Bare(key.Members[0]), nil
	default:
		return d.decodeRow(key, false)
	}
}

// decodeRow gives members the types of their shape. If the row is sparse, some may stand in
// for values that the database did not log.
func (d *DebeziumReader) decodeRow(flat Flat, sparse bool) (Flat, error) {
	for i := range flat.Members {
		m := &flat.Members[i]
		m.Unchanged = isPlaceholder(m)
		if flat.Shape != nil {
			field := &flat.Shape.Fields[i]
			m.Doubtful = sparse && field.connect.defaultText == string(m.AppendText(nil))
			err := d.text.decode(m, field.connect)
			if err == nil && len(d.text) > maxNestedSize {
				err = fmt.Errorf("the row would be more than %d MiB", maxNestedSize>>20)
			}
			if err != nil {
				return Flat{}, Undecodable(fmt.Errorf("field %.80s: %w", field.Name, err))
			}
		}
		m.Doubtful = m.Doubtful || sparse && isZero(m)
	}
	return flat, nil
}

// isZero reports whether a member is what Debezium writes for a NOT NULL column that it has no value for.
func isZero(m *Member) bool {
	return m.Int == 0 && m.Float == 0 && len(bytes.Trim(bytes.TrimPrefix(m.Bytes, []byte("1970-01-01")), "0.-:TZ")) == 0
}

// placeholder is the default unavailable.value.placeholder, which stands for a
// large value that an update has not changed.
const placeholder = "__debezium_unavailable_value"

// isPlaceholder recognizes the placeholder in the form that each type gives it.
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
		if items.peek() == ']' || !items.text.isByte(items.value(), placeholder[i]) {
			return false
		}
	}
	return items.peek() == ']'
}

// isByte reports whether an item is the number c. It ignores a decimal's scale, which only a schema could tell.
func (b *buffer) isByte(item Member, c byte) bool {
	var scratch [3]byte
	digits := strconv.AppendUint(scratch[:0], uint64(c), 10)
	switch rest, ok := bytes.CutPrefix(item.Bytes, digits); {
	case ok:
		return len(rest) == 0 || string(bytes.TrimRight(rest, "0")) == "."
	case item.Kind == row.Record:
		return b.scaleAndValue(&item) == nil && bytes.Equal(item.Bytes, digits)
	default:
		return item.Kind == row.String && b.unscaled(&item, 0) == nil &&
			bytes.Equal(bytes.TrimRight(item.Bytes, "0"), bytes.TrimRight(digits, "0"))
	}
}

// SetOrigin says where the next input comes from.
func (d *DebeziumReader) SetOrigin(o registry.Origin) { d.reader.Origin = o }
