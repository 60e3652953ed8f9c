package record

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/auditrelay/auditrelay/internal/row"
)

const (
	maxJSONSchema = 1 << 20
	// schemaMemory is how much text a reader parses before it forgets its schemas.
	// What it keeps of them is a fraction of that.
	schemaMemory = 16 << 20
)

// jsonSchemas remembers the schemas that JSON records carry.
type jsonSchemas struct {
	byDigest map[[sha256.Size]byte]*jsonSchema
	parsed   int
	// A record is mostly its schema, and mostly has that of the one before.
	head []byte // of that record, up to its payload
	last *jsonSchema
}

// jsonSchema has a schema both as that of a key, and as that of an event's rows.
type jsonSchema struct{ whole, after *connectRow }

func (c *jsonSchemas) parse(text []byte) (*jsonSchema, error) {
	if len(text) > maxJSONSchema {
		return nil, fmt.Errorf("the schema is more than %d MiB", maxJSONSchema>>20)
	}
	digest := sha256.Sum256(text)
	schema := c.byDigest[digest]
	if schema == nil {
		var s connectSchema
		if err := json.Unmarshal(text, &s); err != nil {
			return nil, fmt.Errorf("the schema is not one of Kafka Connect: %w", err)
		}
		whole, err := newConnectRow(&s)
		schema = &jsonSchema{whole: whole}
		at := slices.IndexFunc(s.Fields, func(f connectSchema) bool { return f.Field == "after" && f.Type == "struct" })
		if at >= 0 && err == nil {
			schema.after, err = newConnectRow(&s.Fields[at])
		}
		if err != nil {
			return nil, err
		}
		if c.parsed += len(text); c.byDigest == nil || c.parsed > schemaMemory {
			c.byDigest, c.parsed = map[[sha256.Size]byte]*jsonSchema{}, len(text)
		}
		c.byDigest[digest] = schema
	}
	c.head, c.last = append(append(append(c.head[:0], `{"schema":`...), text...), `,"payload":`...), schema
	return schema, nil
}

// payload returns what a record holds, with its schema if it carries one. A
// payload that is an object comes as members with names, and null as none.
func (d *DebeziumReader) payload(b []byte) ([]Member, *jsonSchema, error) {
	rest, ok := bytes.CutPrefix(b, d.json.head)
	if ok && d.json.last != nil && bytes.HasPrefix(rest, []byte("{")) && bytes.HasSuffix(rest, []byte("}")) {
		if flat, err := d.flat.JSON(rest[:len(rest)-1]); err == nil {
			return nonNil(flat.Members), d.json.last, nil
		}
	}
	flat, err := d.flat.JSON(b)
	if err != nil {
		return nil, nil, err
	}
	members := flat.Members
	text, payload := named(members, "schema"), named(members, "payload")
	if len(members) != 2 || text.Name == nil || payload.Name == nil || text.Kind != 0 && !isObject(&text) {
		return nonNil(members), nil, nil
	}
	var schema *jsonSchema
	if text.Kind != 0 {
		if schema, err = d.json.parse(text.Bytes); err != nil {
			return nil, nil, undecodable(err)
		}
	}
	switch payload.Name = nil; {
	case payload.Kind == 0:
		return nil, schema, nil
	case !isObject(&payload):
		d.outer = append(d.outer, payload)
		return d.outer, schema, nil
	}
	d.outer, err = d.split(&payload, d.outer, nil)
	return nonNil(d.outer), schema, err
}

func nonNil(members []Member) []Member {
	if members == nil {
		return []Member{}
	}
	return members
}

func (d *DebeziumReader) jsonKey(_ context.Context, b []byte) ([]Member, *connectRow, error) {
	members, schema, err := d.payload(b)
	if members == nil || schema == nil || err != nil {
		return members, nil, err
	}
	return members, schema.whole, schema.whole.arrange(members)
}

func (d *DebeziumReader) jsonEnvelope(b []byte, withBefore bool) (*envelope, error) {
	members, schema, err := d.payload(b)
	if members == nil || err != nil {
		return nil, err
	}
	e, source, before, after := new(envelope), named(members, "source"), named(members, "before"), named(members, "after")
	if op := named(members, "op"); op.Kind != row.String || !isObject(&source) {
		e.notices = noticesOf(len(members), func(field string) bool { return named(members, field).Name != nil })
		return e, nil
	} else if e.op = op.Bytes; schema != nil {
		e.row = schema.after
	}
	if d.after, err = d.split(&source, d.after, nil); err != nil {
		return nil, err
	}
	e.connector, d.after = append([]byte{}, named(d.after, "connector").Bytes...), emptied(d.after)
	if after.Kind == row.String {
		e.documents, e.after = true, []Member{after}
		return e, nil
	}
	if after.Kind != 0 {
		d.after, err = d.split(&after, d.after, e.row)
		e.after = d.after
	}
	if isObject(&before) && withBefore && err == nil {
		d.before, err = d.split(&before, d.before, e.row)
		e.before = d.before
	}
	return e, err
}

// split takes an object apart, in the order of its schema if it has one.
func (d *DebeziumReader) split(object *Member, into []Member, r *connectRow) ([]Member, error) {
	if !isObject(object) {
		return into, undecodable(fmt.Errorf("%s is not an object", object.Name))
	}
	s := splitter{text: d.text}
	into = s.object(object, into)
	if d.text = s.text; s.err != nil {
		return into, undecodable(s.err)
	}
	if r == nil {
		return into, nil
	}
	return into, r.arrange(into)
}

// arrange puts members in the schema's order, which they nearly always have.
func (r *connectRow) arrange(members []Member) error {
	if len(members) != len(r.types) {
		return undecodable(errors.New("the payload has other fields than its schema"))
	}
	for i, f := range r.shape.Fields {
		at := slices.IndexFunc(members[i:], func(m Member) bool { return string(m.Name) == f.Name })
		if at < 0 {
			return undecodable(fmt.Errorf("the payload lacks the field %.80q of its schema", f.Name))
		}
		members[i], members[i+at] = members[i+at], members[i]
	}
	return nil
}
