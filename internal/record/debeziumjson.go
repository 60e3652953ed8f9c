package record

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/auditrelay/auditrelay/internal/row"
)

// schemaMemory is how much text a reader parses before it forgets its schemas.
const schemaMemory = 16 << 20

// eventSchema holds one schema both as that of a key, and as that of an event's rows.
type eventSchema struct{ key, rows *Shape }

func parseEventSchema(text []byte) (*eventSchema, error) {
	if len(text) > maxJSONSchema {
		return nil, fmt.Errorf("the schema is more than %d MiB", maxJSONSchema>>20)
	}
	var s connectSchema
	if err := json.Unmarshal(text, &s); err != nil {
		return nil, fmt.Errorf("the schema is not one of Kafka Connect: %w", err)
	}
	key, err := connectShape(&s)
	at := slices.IndexFunc(s.Fields, func(f connectSchema) bool { return f.Field == "after" && f.Type == "struct" })
	if at < 0 || err != nil {
		return &eventSchema{key: key}, err
	}
	rows, err := connectShape(&s.Fields[at])
	return &eventSchema{key, rows}, err
}

// payload returns what a record holds, with its schema, which is zero if the record carries none.
// An object comes as members with names, and null as ErrNullPayload.
func (d *DebeziumReader) payload(b []byte) (_ []Member, schema eventSchema, _ error) {
	// A record is mostly its schema, and mostly has that of the one before, so this saves most of the parsing.
	rest, ok := bytes.CutPrefix(b, d.lastHead)
	if ok && d.lastHead != nil && bytes.HasPrefix(rest, []byte("{")) && bytes.HasSuffix(rest, []byte("}")) {
		if flat, err := d.reader.JSON(rest[:len(rest)-1]); err == nil {
			return flat.Members, d.lastSchema, nil
		}
	}
	flat, err := d.reader.JSON(b)
	if err != nil {
		return nil, schema, err
	}
	text, payload, ok := splitEnvelope(flat.Members)
	if !ok {
		return flat.Members, schema, nil
	}
	if text.Kind != 0 {
		parsed, err := d.jsonSchemas.get(text.Bytes, schemaMemory, parseEventSchema)
		if err != nil {
			return nil, schema, Undecodable(err)
		}
		schema = *parsed
		d.lastSchema = schema
		d.lastHead = append(append(append(d.lastHead[:0], `{"schema":`...), text.Bytes...), `,"payload":`...)
	}
	switch {
	case payload.Kind == 0:
		return nil, schema, ErrNullPayload
	case payload.isObject():
		d.outer, err = d.split(&payload, d.outer, nil)
	default:
		d.outer = append(d.outer, payload)
	}
	return d.outer, schema, err
}

func (d *DebeziumReader) jsonKey(_ context.Context, b []byte) (Flat, error) {
	members, schema, err := d.payload(b)
	if err != nil {
		return Flat{}, err
	}
	return Flat{schema.key, members}, arrange(members, schema.key)
}

func (d *DebeziumReader) jsonEvent(_ context.Context, b []byte, withBefore bool) (e ChangeEvent, _ error) {
	members, schema, err := d.payload(b)
	if err != nil {
		return e, err
	}
	op, source := named(members, "op"), named(members, "source")
	if op.Kind != row.String || !source.isObject() {
		e.Notices = noticesOf(len(members), func(field string) bool { return named(members, field).Name != nil })
		return e, nil
	}
	if d.after, err = d.split(&source, d.after, nil); err != nil {
		return e, err
	}
	e = ChangeEvent{Op: string(op.Bytes), Before: Flat{Shape: schema.rows}, After: Flat{Shape: schema.rows}}
	e.connector = append([]byte{}, named(d.after, "connector").Bytes...)
	d.after = emptied(d.after)
	before, after := named(members, "before"), named(members, "after")
	if after.Kind == row.String {
		e.Documents = true
		e.After.Members = []Member{after}
		return e, nil
	}
	if after.Kind != 0 {
		d.after, err = d.split(&after, d.after, schema.rows)
		e.After.Members = d.after
	}
	if before.isObject() && withBefore && err == nil {
		d.before, err = d.split(&before, d.before, schema.rows)
		e.Before.Members = d.before
	}
	return e, err
}

// split takes an object apart, in the order of its shape if it has one.
func (d *DebeziumReader) split(object *Member, into []Member, shape *Shape) ([]Member, error) {
	if !object.isObject() {
		return into, Undecodable(fmt.Errorf("%s is not an object", object.Name))
	}
	into, err := d.text.appendMembers(into, object)
	if err != nil {
		return into, Undecodable(err)
	}
	return into, arrange(into, shape)
}

// arrange puts members in the order of a shape, which they nearly always have. The shape may be nil.
func arrange(members []Member, shape *Shape) error {
	if shape == nil {
		return nil
	}
	if len(members) != len(shape.Fields) {
		return Undecodable(errors.New("the payload has other fields than its schema"))
	}
	for i := range shape.Fields {
		name := shape.Fields[i].Name
		at := slices.IndexFunc(members[i:], func(m Member) bool { return string(m.Name) == name })
		if at < 0 {
			return Undecodable(fmt.Errorf("the payload lacks the field %.80q of its schema", name))
		}
		members[i], members[i+at] = members[i+at], members[i]
	}
	return nil
}
