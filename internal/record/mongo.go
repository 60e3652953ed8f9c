package record

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

// DocumentID is the field that identifies a document of MongoDB.
const DocumentID = "_id"

// StringID is the type of an id that is a string.
const StringID = "string"

// document takes apart the extended JSON in an event's after.
func (d *DebeziumReader) document(op string, after []Member) (ChangeEvent, error) {
	event := ChangeEvent{Op: op, Documents: true}
	if after == nil {
		return event, nil
	}
	if len(after) != 1 || after[0].Kind != row.String {
		return event, Undecodable(errors.New("after is not a string"))
	}
	whole, err := d.parseExtended(after[0].Bytes)
	if err != nil {
		return event, err
	}
	if d.after, err = d.split(&whole, emptied(d.after), nil); err != nil {
		return event, err
	}
	if id := named(d.after, DocumentID); id.Name != nil {
		event.IDType = idType(id)
	}
	for i := range d.after {
		d.text.unwrap(&d.after[i])
	}
	event.Document = whole
	event.After = Flat{Members: d.after}
	return event, nil
}

// DocumentKey turns the key that was last read, whose one field has a document's
// id in extended JSON, into a key with that id, and returns the id's type. It leaves
// any other key as it is.
func (d *DebeziumReader) DocumentKey(key Flat) (_ Flat, typeOfID string, _ error) {
	if len(key.Members) != 1 || key.Members[0].Kind != row.String ||
		string(key.Members[0].Name) != "id" && (key.Shape == nil || key.Shape.Fields[0].Name != "id") {
		return key, "", nil
	}
	id, err := d.parseExtended(key.Members[0].Bytes)
	if err != nil {
		return Flat{}, "", err
	}
	id.Name = []byte(DocumentID)
	return Flat{Members: []Member{UnwrapExtendedJSON(id)}}, idType(id), nil
}

// These name the types of ids as MongoDB's $type does. Numbers have one name, since equal
// numbers of any type are the same id. The names are stored, so they may never change.
var (
	typesOfKinds = map[row.Kind]string{0: "null", row.String: StringID, row.Decimal: "number", row.Bool: "bool"}
	typesOfTags  = map[string]string{
		"$oid": "objectId", "$date": "date", "$binary": "binData", "$uuid": "binData",
		"$numberInt": "number", "$numberLong": "number", "$numberDecimal": "number", "$numberDouble": "number",
	}
)

func idType(id Member) string {
	if parts, _ := new(buffer).appendMembers(nil, &id); len(parts) > 0 {
		return cmp.Or(typesOfTags[string(parts[0].Name)], "object")
	}
	return cmp.Or(typesOfKinds[id.Kind], "object")
}

// UnwrapExtendedJSON returns what a value of extended JSON stands for. A document's own fields come unwrapped already.
func UnwrapExtendedJSON(m Member) Member {
	new(buffer).unwrap(&m)
	return m
}

// parseExtended reads JSON that came in a string.
func (d *DebeziumReader) parseExtended(text []byte) (Member, error) {
	if err := jsontext.Check(text); err != nil {
		return Member{}, Undecodable(fmt.Errorf("a document or its id: %w", err))
	}
	m, err := d.text.parseValue(text)
	m.Name = []byte("the document")
	return m, Undecodable(err)
}

// unwrap turns a value such as {"$numberLong": "7"} into what it stands for.
// Whatever it does not know stays JSON.
func (b *buffer) unwrap(m *Member) {
	var scratch [2]Member
	parts, err := b.appendMembers(scratch[:0], m)
	if len(parts) == 0 || len(parts) > 2 || err != nil {
		return
	}
	v := parts[0]
	switch tag := string(v.Name); {
	case tag == "$binary":
		if v.isObject() {
			inner, _ := b.appendMembers(nil, &v) // binary refuses what cannot be read
			v = named(inner, "base64")
		}
		if b.binary(&v) != nil {
			return
		}
	case len(parts) > 1:
		return
	case tag == "$oid", tag == "$uuid":
	case tag == "$numberInt", tag == "$numberLong", tag == "$numberDecimal", tag == "$numberDouble":
		startsAsNumber := len(v.Bytes) > 0 && (v.Bytes[0] == '-' || '0' <= v.Bytes[0] && v.Bytes[0] <= '9')
		if v.Kind == row.String && startsAsNumber && jsontext.Check(v.Bytes) == nil {
			v.Kind = row.Decimal // and NaN stays a string
		}
	case tag == "$date":
		b.unwrap(&v)
		if v.Kind != row.String {
			if v.toInteger() != nil {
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
