package record

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/row"
)

// connectSchema is a schema of Kafka Connect, as its JSON converter writes it.
type connectSchema struct {
	Type       string            `json:"type"`
	Name       string            `json:"name"`
	Field      string            `json:"field"`
	Parameters map[string]string `json:"parameters"`
	Default    json.RawMessage   `json:"default"`
	Items      *connectSchema    `json:"items"`
	Fields     []connectSchema   `json:"fields"`
	Keys       *connectSchema    `json:"keys"`
	Values     *connectSchema    `json:"values"`

	decoded bool
	// instants takes Connect's Timestamp for the instant that it is outside a change event.
	instants bool
}

// encoding is how Connect or Debezium writes the values of a type.
type encoding uint8

const (
	asItself encoding = iota
	asUnscaled
	asScaleAndValue
	asDays
	asTicks
	asISO
	asDuration
	asBits
	asPair
)

// connectType says how to read one field.
type connectType struct {
	row.Type
	encoding encoding
	unit     int64 // of ticks
	scale    int   // of a decimal, which may be negative
	length   int   // of bits
	decoded  bool  // Avro has a logical type for it, so it is text within an array
	elem     *connectType
	fallback string // the default of its column

	fields  map[string]*connectType // of a struct
	values  *connectType            // of a map with keys of text
	pair    []connectType           // the key and the value of any other map, which is an array of pairs
	encoded bool                    // something nested in it is not written as itself
}

// connectRow says how to read a key, or a row in a change event.
type connectRow struct {
	shape *Shape
	types []connectType
}

func newConnectRow(s *connectSchema) (*connectRow, error) {
	r, fields := &connectRow{shape: &Shape{Bare: s.Type != "struct"}}, s.Fields
	if r.shape.Bare {
		fields = []connectSchema{*s}
	}
	if len(fields) > maxMembers {
		return nil, fmt.Errorf("the schema has more than %d fields", maxMembers)
	}
	for i := range fields {
		t, err := newConnectType(&fields[i])
		if err != nil {
			return nil, fmt.Errorf("the schema of field %.80q: %w", fields[i].Field, err)
		}
		r.types, r.shape.Fields = append(r.types, t), append(r.shape.Fields, Field{Name: fields[i].Field, Type: t.Type})
	}
	return r, nil
}

func newConnectType(s *connectSchema) (connectType, error) {
	t := semanticType(s.Name)
	t.decoded, t.Kind = s.decoded, cmp.Or(t.Kind, literalKind(s.Type))
	if json.Unmarshal(s.Default, &t.fallback) != nil {
		t.fallback = string(s.Default)
	}
	var err error
	switch {
	case t.Kind == 0:
		return t, fmt.Errorf("%.80q is not a type of Kafka Connect", s.Type)
	case t.encoding == asUnscaled:
		if t.scale, err = strconv.Atoi(s.Parameters["scale"]); err != nil {
			return t, errors.New("a decimal has no scale")
		}
		if precision, _ := strconv.Atoi(s.Parameters["connect.decimal.precision"]); t.scale >= 0 && precision >= t.scale && precision > 0 {
			t.Precision, t.Scale = precision, t.scale
		}
	case t.encoding == asBits:
		t.length, _ = strconv.Atoi(s.Parameters["length"]) // without it, there are no leading zeros
	case s.instants && s.Name == "org.apache.kafka.connect.data.Timestamp":
		t.Kind = row.Timestamp
	case t.encoding == asItself:
		err = t.addNested(s)
	}
	return t, err
}

// addNested gives an array, a map or a struct the types of what it holds.
func (t *connectType) addNested(s *connectSchema) (err error) {
	nested := func(inner *connectSchema) *connectType {
		inner.instants = s.instants
		n, innerErr := newConnectType(inner)
		err = cmp.Or(err, innerErr)
		t.encoded = t.encoded || n.encoded || n.encoding != asItself
		return &n
	}
	switch {
	case s.Type == "array" && s.Items != nil:
		t.elem = nested(s.Items)
	case s.Type == "map" && s.Keys != nil && s.Values != nil && s.Keys.Type == "string":
		t.values = nested(s.Values)
	case s.Type == "map" && s.Keys != nil && s.Values != nil:
		t.pair = []connectType{*nested(s.Keys), *nested(s.Values)}
	case s.Type == "struct":
		t.fields = map[string]*connectType{}
		for i := range s.Fields {
			t.fields[s.Fields[i].Field] = nested(&s.Fields[i])
		}
	}
	return err
}

func literalKind(name string) row.Kind {
	switch name {
	case "boolean":
		return row.Bool
	case "int8", "int16", "int32", "int64":
		return row.Long
	case "float", "float32":
		return row.Float
	case "double", "float64":
		return row.Double
	case "bytes":
		return row.Bytes
	case "string":
		return row.String
	case "array", "map", "struct":
		return row.Record
	default:
		return 0
	}
}

// semanticType is zero for a name, such as Enum or Year, that the literal type serves.
func semanticType(name string) connectType {
	const connect, data, time = "org.apache.kafka.connect.data.", "io.debezium.data.", "io.debezium.time."
	of := func(kind row.Kind, e encoding, unit int64) connectType {
		return connectType{Type: row.Type{Kind: kind}, encoding: e, unit: unit}
	}
	switch name {
	case connect + "Decimal":
		return of(row.Decimal, asUnscaled, 0)
	case data + "VariableScaleDecimal":
		return of(row.Decimal, asScaleAndValue, 0)
	case data + "Json":
		return of(row.Record, asItself, 0)
	case data + "Uuid":
		return of(row.UUID, asItself, 0)
	case data + "Bits":
		return of(row.String, asBits, 0)
	case time + "Date", connect + "Date":
		return of(row.Date, asDays, 0)
	case time + "Time", connect + "Time":
		return of(row.Time, asTicks, avro.Millis)
	case time + "MicroTime":
		return of(row.Time, asTicks, avro.Micros)
	case time + "NanoTime":
		return of(row.Time, asTicks, avro.Nanos)
	case time + "Timestamp", connect + "Timestamp": // Debezium has both only for columns with no zone
		return of(row.LocalTimestamp, asTicks, avro.Millis)
	case time + "MicroTimestamp":
		return of(row.LocalTimestamp, asTicks, avro.Micros)
	case time + "NanoTimestamp":
		return of(row.LocalTimestamp, asTicks, avro.Nanos)
	case time + "ZonedTimestamp":
		return of(row.Timestamp, asISO, 0)
	case time + "IsoDate":
		return of(row.Date, asISO, 0)
	case time + "IsoTime":
		return of(row.Time, asISO, 0)
	case time + "IsoTimestamp":
		return of(row.LocalTimestamp, asISO, 0)
	case time + "MicroDuration":
		return of(row.String, asDuration, avro.Micros)
	case time + "NanoDuration":
		return of(row.String, asDuration, avro.Nanos)
	default:
		return connectType{}
	}
}
