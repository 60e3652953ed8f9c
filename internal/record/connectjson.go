package record

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

// maxJSONSchema bounds the text of a schema that a record carries.
const maxJSONSchema = 1 << 20

// ErrNullPayload is how Connect's JSON says that there is no key, or no value.
var ErrNullPayload = health.Parkf("the payload is null")

// ConnectJSON is JSON, except that it reads Kafka Connect's {"schema":…,"payload":…} as the
// payload, with the schema's types. A struct has no Shape, like any other JSON object.
func (f *Reader) ConnectJSON(b []byte) (Flat, error) {
	flat, err := f.JSON(b)
	schema, payload, ok := splitEnvelope(flat.Members)
	if !ok {
		return flat, err
	}
	t := new(connectType) // for data that has no schema, Connect writes a null
	if schema.Kind != 0 {
		if !bytes.Contains(schema.Bytes, []byte(`"type"`)) {
			return flat, nil
		}
		if t, err = f.envelopeTypes.get(schema.Bytes, maxJSONSchema, parseEnvelopeType); err != nil {
			return Flat{}, Undecodable(err)
		}
	}
	// A reader that takes a field of this name, which the payload lacks, wants the envelope itself.
	if t == nil || t.fields["payload"] == nil && f.columnKind("payload") != 0 {
		return flat, nil
	}
	f.members = emptied(f.members)
	switch {
	case payload.Kind == 0:
		return Flat{}, ErrNullPayload
	case t.encoding == asItself && payload.isObject():
		f.members, err = f.text.decodeMembers(f.members, &payload, t)
		flat = Flat{Members: f.members}
	default:
		if t.Kind != 0 {
			err = f.text.decode(&payload, t)
		}
		flat = f.bareOf(payload)
	}
	if err != nil {
		return Flat{}, Undecodable(fmt.Errorf("the payload: %w", err))
	}
	return flat, nil
}

// splitEnvelope reports whether an object has only a payload and a schema, which is an object or null.
func splitEnvelope(members []Member) (schema, payload Member, ok bool) {
	if len(members) != 2 {
		return schema, payload, false
	}
	schema, payload = named(members, "schema"), named(members, "payload")
	ok = schema.Name != nil && payload.Name != nil && (schema.Kind == 0 || schema.isObject())
	payload.Name = nil
	return schema, payload, ok
}

// parseEnvelopeType returns nil for a field that is only named schema, and holds something else.
func parseEnvelopeType(text []byte) (*connectType, error) {
	s := connectSchema{instants: true}
	var t *connectType
	err := json.Unmarshal(text, &s)
	if err == nil {
		t, err = newConnectType(&s)
	}
	if err != nil && s.Type == "struct" { // no other kind of schema has that type
		return nil, fmt.Errorf("the schema of Kafka Connect: %w", err)
	}
	return t, nil
}

// schemaCache remembers what was made of the schemas that JSON records carry.
type schemaCache[T any] struct {
	byText map[string]*T
	size   int
}

// get parses a text that it does not know. It forgets all others once their size is more than maxSize.
func (c *schemaCache[T]) get(text []byte, maxSize int, parse func([]byte) (*T, error)) (*T, error) {
	if schema, known := c.byText[string(text)]; known {
		return schema, nil
	}
	schema, err := parse(text)
	if err != nil {
		return nil, err
	}
	if c.byText == nil || c.size+len(text) > maxSize {
		*c = schemaCache[T]{byText: map[string]*T{}}
	}
	c.byText[string(text)] = schema
	c.size += len(text)
	return schema, nil
}

// decodeMembers adds the members of a struct or a map. Those that its schema lacks stay as they are.
func (b *buffer) decodeMembers(members []Member, object *Member, t *connectType) ([]Member, error) {
	members, err := b.appendMembers(members, object)
	for i := 0; i < len(members) && err == nil; i++ {
		name := members[i].Name
		inner := cmp.Or(t.values, t.fields[string(name)])
		if inner == nil {
			continue
		}
		if err := b.decode(&members[i], inner); err != nil {
			return members, fmt.Errorf("field %.80s: %w", name, err)
		}
		members[i].Name = name
		if len(*b) > maxNestedSize {
			return members, errTooMuchJSON
		}
	}
	return members, err
}

// object writes a struct or a map again, with its times and decimals as people read them.
func (b *buffer) object(m *Member, t *connectType) error {
	if !m.isObject() {
		return errNotAsDeclared
	}
	members, err := new(buffer).decodeMembers(nil, m, t)
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	text := append(*b, '{')
	for i := range members {
		text = members[i].AppendJSON(jsontext.AppendName(jsontext.AppendComma(text, i), members[i].Name))
	}
	b.set(m, row.Record, append(text, '}'))
	return nil
}

// array writes an array again in the same way. Its items have each of the types in turn.
func (b *buffer) array(m *Member, types ...*connectType) error {
	if !m.IsArray() {
		return errNotAsDeclared
	}
	items := splitter{rest: m.Bytes[1:]}
	text := append(*b, '[')
	for i := 0; items.peek() != ']'; i++ {
		items.text = items.text[:0]
		item := items.value()
		t := types[i%len(types)]
		if err := errors.Join(items.err, items.text.decode(&item, t)); err != nil {
			return fmt.Errorf("has an item that cannot be read: %w", err)
		}
		if t.Kind == row.Record && item.Kind == row.String && json.Valid(item.Bytes) {
			item.Kind = row.Record
		}
		text = item.AppendJSON(jsontext.AppendComma(text, i))
		if len(text) > maxNestedSize {
			return errTooMuchJSON
		}
	}
	b.set(m, row.Record, append(text, ']'))
	return nil
}
