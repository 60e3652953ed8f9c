package record

import (
	"encoding/json"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/jsontext"
)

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
