package record

import (
	"errors"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/row"
)

// DocumentID is the field that identifies a document of MongoDB.
const DocumentID = "_id"

// StringID is the type of an id that is a string.
const StringID = "string"

// document takes apart the extended JSON in an event's after.
func (d *DebeziumReader) document(after []Member, event *ChangeEvent) error {
	if after == nil {
		return nil
	}
	if len(after) != 1 || after[0].Kind != row.String {
		return undecodable(errors.New("after is not a string"))
	}
	whole, err := d.extended(after[0].Bytes)
	if err != nil {
		return err
	}
	if d.after, err = d.split(&whole, emptied(d.after), nil); err != nil {
		return err
	}
	if id := named(d.after, DocumentID); id.Name != nil {
		event.IDType = idType(id)
	}
	s := splitter{text: d.text}
	for i := range d.after {
		s.unwrap(&d.after[i])
	}
	d.text = s.text
	event.Document, event.After = whole, Flat{Members: d.after}
	return nil
}

// DocumentKey turns the key that was last read, whose one field has a document's
// id in extended JSON, into a key with that id, and returns the id's type. It leaves
// any other key as it is.
func (d *DebeziumReader) DocumentKey(key Flat) (_ Flat, typeOfID string, _ error) {
	if len(key.Members) != 1 || key.Members[0].Kind != row.String ||
		string(key.Members[0].Name) != "id" && (key.Shape == nil || key.Shape.Fields[0].Name != "id") {
		return key, "", nil
	}
	id, err := d.extended(key.Members[0].Bytes)
	if err != nil {
		return Flat{}, "", err
	}
	id.Name = []byte(DocumentID)
	return Flat{Members: []Member{UnwrapExtendedJSON(id)}}, idType(id), nil
}

// idType names a type as MongoDB's $type does. Numbers have one name, since equal numbers
// of any type are the same id. The names are stored, so they may never change.
func idType(id Member) string {
	switch id.Kind {
	case 0:
		return "null"
	case row.String:
		return StringID
	case row.Decimal:
		return "number"
	case row.Bool:
		return "bool"
	}
	if parts := new(splitter).object(&id, nil); len(parts) > 0 {
		switch string(parts[0].Name) {
		case "$oid":
			return "objectId"
		case "$numberInt", "$numberLong", "$numberDecimal", "$numberDouble":
			return "number"
		case "$date":
			return "date"
		case "$binary", "$uuid":
			return "binData"
		}
	}
	return "object"
}

// UnwrapExtendedJSON returns what a value of extended JSON stands for. A document's own fields come unwrapped already.
func UnwrapExtendedJSON(m Member) Member {
	if isObject(&m) {
		new(splitter).unwrap(&m)
	}
	return m
}

// extended reads JSON that came in a string.
func (d *DebeziumReader) extended(text []byte) (Member, error) {
	if err := validJSON(text); err != nil {
		return Member{}, undecodable(fmt.Errorf("a document or its id: %w", err))
	}
	s := splitter{rest: text, text: d.text}
	s.space()
	m := s.value()
	if m.Name, d.text = []byte("the document"), s.text; s.err != nil {
		return Member{}, undecodable(s.err)
	}
	return m, nil
}

// unwrap turns a value such as {"$numberLong": "7"} into what it stands for.
// Whatever it does not know stays JSON.
func (s *splitter) unwrap(m *Member) {
	var scratch [2]Member
	parts := s.object(m, scratch[:0])
	if len(parts) == 0 || len(parts) > 2 || s.err != nil {
		s.err = nil
		return
	}
	v := parts[0]
	switch tag := string(v.Name); {
	case tag == "$binary":
		if isObject(&v) {
			v = named(s.object(&v, nil), "base64")
		}
		if s.binary(&v) != nil {
			return
		}
	case len(parts) > 1:
		return
	case tag == "$oid", tag == "$uuid":
	case tag == "$numberInt", tag == "$numberLong", tag == "$numberDecimal", tag == "$numberDouble":
		startsAsNumber := len(v.Bytes) > 0 && (v.Bytes[0] == '-' || '0' <= v.Bytes[0] && v.Bytes[0] <= '9')
		if v.Kind == row.String && startsAsNumber && validJSON(v.Bytes) == nil {
			v.Kind = row.Decimal // and NaN stays a string
		}
	case tag == "$date":
		if s.unwrap(&v); v.Kind != row.String {
			if integer(&v) != nil {
				return
			}
			v.Kind, v.Int = row.Timestamp, toMicros(v.Int, avro.Millis)
		}
	default:
		return
	}
	v.Name = m.Name
	*m = v
}
