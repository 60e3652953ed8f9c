package record

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/jsontext"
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

	decoded bool // Avro has a logical type for it
	// instants is set outside a change event, where Connect's Timestamp is an instant and not a local time.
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
	encoding    encoding
	unit        int64  // of ticks
	scale       int    // of a decimal, which may be negative
	length      int    // of bits
	decoded     bool   // Avro has a logical type for it, so it is text within an array
	defaultText string // the default of its column

	elem    *connectType            // of an array
	fields  map[string]*connectType // of a struct
	values  *connectType            // of a map with keys of text
	pair    []*connectType          // the key and the value of any other map, which is an array of pairs
	encoded bool                    // something nested in it is not written as itself
}

// connectShape returns the shape of a key, or of a row in a change event.
func connectShape(s *connectSchema) (*Shape, error) {
	shape := &Shape{Bare: s.Type != "struct"}
	fields := s.Fields
	if shape.Bare {
		fields = []connectSchema{*s}
	}
	if len(fields) > maxMembers {
		return nil, errTooManyFields
	}
	for _, f := range fields {
		t, err := newConnectType(&f)
		if err != nil {
			return nil, fmt.Errorf("the schema of field %.80q: %w", f.Field, err)
		}
		shape.Fields = append(shape.Fields, Field{Name: f.Field, Type: t.Type, connect: t})
	}
	return shape, nil
}

func newConnectType(s *connectSchema) (*connectType, error) {
	semantic := semanticTypes[s.Name]
	t := &connectType{encoding: semantic.encoding, unit: semantic.unit, decoded: s.decoded}
	t.Kind = cmp.Or(semantic.kind, literalKinds[s.Type])
	if json.Unmarshal(s.Default, &t.defaultText) != nil {
		t.defaultText = string(s.Default)
	}
	var err error
	switch {
	case t.Kind == 0:
		return nil, fmt.Errorf("%.80q is not a type of Kafka Connect", s.Type)
	case t.encoding == asUnscaled:
		if t.scale, err = strconv.Atoi(s.Parameters["scale"]); err != nil {
			return nil, errors.New("a decimal has no scale")
		}
		if precision, _ := strconv.Atoi(s.Parameters["connect.decimal.precision"]); t.scale >= 0 && precision >= max(t.scale, 1) {
			t.Precision, t.Scale = precision, t.scale
		}
	case t.encoding == asBits:
		t.length, _ = strconv.Atoi(s.Parameters["length"]) // without it, there are no leading zeros
	case s.instants && s.Name == connectData+"Timestamp":
		t.Kind = row.Timestamp
	case t.encoding == asItself:
		if err := t.addNested(s); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// addNested gives an array, a map or a struct the types of what it holds.
func (t *connectType) addNested(s *connectSchema) (err error) {
	nested := func(inner *connectSchema) *connectType {
		inner.instants = s.instants
		n, innerErr := newConnectType(inner)
		err = cmp.Or(err, innerErr)
		t.encoded = t.encoded || n != nil && (n.encoded || n.encoding != asItself)
		return n
	}
	switch {
	case s.Type == "array" && s.Items != nil:
		t.elem = nested(s.Items)
	case s.Type == "map" && s.Keys != nil && s.Values != nil && s.Keys.Type == "string":
		t.values = nested(s.Values)
	case s.Type == "map" && s.Keys != nil && s.Values != nil:
		t.pair = []*connectType{nested(s.Keys), nested(s.Values)}
	case s.Type == "struct":
		t.fields = map[string]*connectType{}
		for i := range s.Fields {
			t.fields[s.Fields[i].Field] = nested(&s.Fields[i])
		}
	}
	return err
}

var literalKinds = map[string]row.Kind{
	"boolean": row.Bool, "bytes": row.Bytes, "string": row.String,
	"int8": row.Long, "int16": row.Long, "int32": row.Long, "int64": row.Long,
	"float": row.Float, "float32": row.Float, "double": row.Double, "float64": row.Double,
	"array": row.Record, "map": row.Record, "struct": row.Record,
}

const (
	connectData  = "org.apache.kafka.connect.data."
	debeziumData = "io.debezium.data."
	debeziumTime = "io.debezium.time."
)

// semanticTypes leaves out the names, such as Enum and Year, for which the literal type is enough.
var semanticTypes = map[string]struct {
	kind     row.Kind
	encoding encoding
	unit     int64
}{
	connectData + "Decimal":               {row.Decimal, asUnscaled, 0},
	connectData + "Date":                  {row.Date, asDays, 0},
	connectData + "Time":                  {row.Time, asTicks, avro.Millis},
	connectData + "Timestamp":             {row.LocalTimestamp, asTicks, avro.Millis}, // Debezium has it only for columns with no zone
	debeziumData + "VariableScaleDecimal": {row.Decimal, asScaleAndValue, 0},
	debeziumData + "Json":                 {row.Record, asItself, 0},
	debeziumData + "Uuid":                 {row.UUID, asItself, 0},
	debeziumData + "Bits":                 {row.String, asBits, 0},
	debeziumTime + "Date":                 {row.Date, asDays, 0},
	debeziumTime + "Time":                 {row.Time, asTicks, avro.Millis},
	debeziumTime + "MicroTime":            {row.Time, asTicks, avro.Micros},
	debeziumTime + "NanoTime":             {row.Time, asTicks, avro.Nanos},
	debeziumTime + "Timestamp":            {row.LocalTimestamp, asTicks, avro.Millis},
	debeziumTime + "MicroTimestamp":       {row.LocalTimestamp, asTicks, avro.Micros},
	debeziumTime + "NanoTimestamp":        {row.LocalTimestamp, asTicks, avro.Nanos},
	debeziumTime + "ZonedTimestamp":       {row.Timestamp, asISO, 0},
	debeziumTime + "IsoDate":              {row.Date, asISO, 0},
	debeziumTime + "IsoTime":              {row.Time, asISO, 0},
	debeziumTime + "IsoTimestamp":         {row.LocalTimestamp, asISO, 0},
	debeziumTime + "MicroDuration":        {row.String, asDuration, avro.Micros},
	debeziumTime + "NanoDuration":         {row.String, asDuration, avro.Nanos},
}

// connectTypeOf returns the type that a schema's connect.name gives it where Avro's own logical
// types do not, or else nil. Like one of those, a name on the wrong type is ignored.
func connectTypeOf(n *avro.Schema) *connectType {
	var fits bool
	switch semanticTypes[n.ConnectName].encoding {
	case asDays, asTicks, asDuration:
		fits = n.Base == avro.Int || n.Base == avro.Long
	case asUnscaled, asBits:
		fits = n.Base == avro.Bytes || n.Base == avro.Fixed
	case asISO:
		fits = n.Base == avro.String
	case asScaleAndValue:
		fits = n.Base == avro.Record
	default:
	}
	if !fits || n.Logical != "" {
		return nil
	}
	s := connectSchemaOf(n, 1)
	s.instants = true
	t, _ := newConnectType(&s) // it is nil if the parameters are wrong
	return t
}

// hasConnectType reports whether a value is to be read by connectValue.
func (r *avroReader) hasConnectType(n *avro.Schema) bool {
	return n.ConnectName != "" && r.connectTypes.has(n)
}

// connectTypeCache remembers the results of connectTypeOf, which allocates.
type connectTypeCache map[*avro.Schema]*connectType

func (c connectTypeCache) has(n *avro.Schema) bool {
	t, known := c[n]
	if !known && c != nil {
		t = connectTypeOf(n)
		c[n] = t
	}
	return t != nil
}

// connectValue reads a value that has such a type, by way of the form that Connect's JSON gives it.
func (r *avroReader) connectValue(n *avro.Schema, depth int) Member {
	start := len(r.text)
	types := r.connectTypes
	r.connectTypes = nil
	r.json(n, n, depth)
	r.connectTypes = types
	if r.Err != nil {
		return Member{}
	}
	m, _ := r.text.parseValue(r.text[start:]) // this reader has just written it
	if err := r.text.decode(&m, types[n]); err != nil {
		r.Fail(err)
	}
	return m
}

// connectSchemaOf undoes what an Avro converter did, as far as reading a row needs.
func connectSchemaOf(n *avro.Schema, depth int) connectSchema {
	n = n.WithoutNull()
	if depth > jsontext.MaxDepth {
		return connectSchema{Type: "struct"}
	}
	s := connectSchema{Type: n.Base.String(), Name: n.ConnectName, Parameters: map[string]string{}, decoded: n.Logical != ""}
	parameters, _ := n.Props["connect.parameters"].(map[string]any)
	for name, value := range parameters {
		s.Parameters[name] = fmt.Sprint(value)
	}
	switch n.Base {
	case avro.Int, avro.Long:
		s.Type = "int64"
	case avro.Enum:
		s.Type = "string"
	case avro.Fixed:
		s.Type = "bytes"
	case avro.Array:
		s.Items = new(connectSchemaOf(n.Elem, depth+1))
	case avro.Record, avro.Union, avro.Null:
		s.Type = "struct"
	}
	for i := 0; depth == 0 && i < len(n.Fields); i++ { // a nested record stays as it is
		f := connectSchemaOf(n.Fields[i].Schema, 1)
		f.Field = n.Fields[i].Name
		f.Default, _ = json.Marshal(n.Fields[i].Default) // one that JSON cannot hold counts as none
		s.Fields = append(s.Fields, f)
	}
	return s
}
