package record

import (
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Flat is a key or value from any producer, taken apart into what could be columns.
type Flat struct {
	Shape   *Shape // nil for a JSON object, which has no schema
	Members []Member
}

// Shape is the top level of a schema. A Reader has one for each, so shapes
// can be compared by their address.
type Shape struct {
	Fields []Field
	Bare   bool         // not a record: its one field has no name
	record *avro.Schema // or nil, if it is not Avro's
	branch []byte       // the value of its last field, if that names the branch of a union
}

// Field is one field of a Shape.
type Field struct {
	Name         string
	Aliases      []string
	Type         row.Type // a scalar, or Record for whatever becomes JSON
	schema       *avro.Schema
	defaultValue any          // its default, or nil
	connect      *connectType // only in a change event
	skipped      bool         // Reader.Skip names it, so it is checked and then given as null
	// asWritten leaves a type of Kafka Connect as the number or the bytes that its column holds.
	asWritten bool
}

// Member is one value. Its Kind is 0 for null. A Bool, Long, Date, Time or
// timestamp is in Int, in the units of package row, and a Float or Double is in
// Float. The rest are in Bytes: a Decimal as JSON writes numbers, a UUID as
// text, and a Record, which stands for anything nested, as JSON.
type Member struct {
	Name    []byte // only without a Shape
	Bytes   []byte
	Int     int64
	Float   float64
	Kind    row.Kind
	Untyped bool // no schema promises that the field always has this Kind

	// These are only in a change event.
	Unchanged bool // it stands for a value that the event left out
	Doubtful  bool // it may be a zero or a default in the place of a value that was not logged
}

// AppendText writes a value that is not null as people read it: numbers in full
// and times in ISO 8601.
func (m *Member) AppendText(b []byte) []byte {
	switch m.Kind {
	case row.Bool:
		return strconv.AppendBool(b, m.Int != 0)
	case row.Long:
		return strconv.AppendInt(b, m.Int, 10)
	case row.Float:
		return strconv.AppendFloat(b, m.Float, 'g', -1, 32)
	case row.Double:
		return strconv.AppendFloat(b, m.Float, 'g', -1, 64)
	case row.Date, row.Time, row.Timestamp, row.LocalTimestamp:
		return append(b, row.Format(row.Type{Kind: m.Kind}, m.Int)...)
	default:
		return append(b, m.Bytes...)
	}
}

// AppendJSON writes a value as `format: json` would have.
func (m *Member) AppendJSON(b []byte) []byte {
	switch m.Kind {
	case 0:
		return append(b, "null"...)
	case row.Bool, row.Long, row.Record:
		return m.AppendText(b)
	case row.Float:
		return jsontext.AppendFloat(b, m.Float, 32)
	case row.Double:
		return jsontext.AppendFloat(b, m.Float, 64)
	case row.Bytes:
		return jsontext.AppendBase64(b, m.Bytes)
	case row.String, row.UUID:
		return jsontext.AppendString(b, m.Bytes)
	case row.Decimal:
		if m.Untyped {
			return append(b, m.Bytes...)
		}
	}
	return append(m.AppendText(append(b, '"')), '"')
}

// Binary returns the bytes that a Bytes or a String stands for. JSON has them in base64.
func (m *Member) Binary() ([]byte, error) {
	if m.Kind == row.String && m.Untyped {
		return jsontext.ParseBase64(strings.TrimSpace(string(m.Bytes)))
	}
	return m.Bytes, nil
}

// IsArray reports whether a value is an array.
func (m *Member) IsArray() bool { return m.Kind == row.Record && m.Bytes[0] == '[' }

// Items returns the items of an array, as JSON has them.
func (m *Member) Items() ([]Member, error) {
	var items []Member
	s := splitter{rest: m.Bytes[1:]}
	for s.err == nil && s.peek() != ']' {
		items = append(items, s.value())
	}
	return items, s.err
}

// named returns the member of a name, or a null that has no name.
func named(members []Member, name string) Member {
	for _, m := range members {
		if string(m.Name) == name {
			return m
		}
	}
	return Member{}
}

func (m *Member) isObject() bool { return m.Kind == row.Record && m.Bytes[0] == '{' }
