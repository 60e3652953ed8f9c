package record

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

// ErrNullPayload is how Connect's JSON says that there is no key, or no value.
var ErrNullPayload = health.Parkf("the payload is null")

// ConnectJSON is JSON, except that it reads Kafka Connect's {"schema":…,"payload":…} as the
// payload, with the schema's types. A struct has no Shape, like any other JSON object.
func (f *Reader) ConnectJSON(b []byte) (Flat, error) {
	flat, err := f.JSON(b)
	if err != nil || len(flat.Members) != 2 {
		return flat, err
	}
	schema, payload := named(flat.Members, "schema"), named(flat.Members, "payload")
	if schema.Name == nil || payload.Name == nil {
		return flat, nil
	}
	t := new(connectType) // for data that has no schema, Connect writes a null
	if schema.Kind != 0 {
		if t, err = f.envelopes.parse(&schema); err != nil {
			return Flat{}, undecodable(err)
		}
	}
	// A reader that takes a field of this name, which the payload lacks, wants the envelope itself.
	if t == nil || t.fields["payload"] == nil && f.columnKind("payload") != 0 {
		return flat, nil
	}
	if payload.Kind == 0 {
		return Flat{}, ErrNullPayload
	}
	payload.Name, f.members = nil, emptied(f.members)
	s := splitter{text: f.text}
	if t.encoding == asItself && isObject(&payload) {
		f.members, err = s.refinedMembers(&payload, t, f.members)
		flat = Flat{Members: f.members}
	} else {
		if t.Kind != 0 {
			err = s.refine(&payload, t)
		}
		flat = f.bareOf(payload)
	}
	f.text = s.text
	if err != nil {
		return Flat{}, undecodable(fmt.Errorf("the payload: %w", err))
	}
	return flat, nil
}

// envelopeSchemas remembers the schemas that records carry, by their text.
type envelopeSchemas struct {
	byText map[string]*connectType
	size   int
}

// parse returns nil for a field that is only named schema, and holds something else.
func (c *envelopeSchemas) parse(schema *Member) (*connectType, error) {
	if !isObject(schema) || !bytes.Contains(schema.Bytes, []byte(`"type"`)) {
		return nil, nil
	}
	if t, known := c.byText[string(schema.Bytes)]; known {
		return t, nil
	}
	s := connectSchema{instants: true}
	err := json.Unmarshal(schema.Bytes, &s)
	t := new(connectType)
	if err == nil {
		*t, err = newConnectType(&s)
	}
	switch {
	case err != nil && s.Type == "struct": // no other kind of schema has that type
		return nil, fmt.Errorf("the schema of Kafka Connect: %w", err)
	case err != nil:
		t = nil
	}
	c.size += len(schema.Bytes)
	if c.byText == nil || c.size > maxJSONSchema {
		c.byText, c.size = map[string]*connectType{}, 0
	}
	c.byText[string(schema.Bytes)] = t
	return t, nil
}

// refinedMembers adds the members of a struct or a map. Those that its schema lacks stay as they are.
func (s *splitter) refinedMembers(object *Member, t *connectType, members []Member) ([]Member, error) {
	members = s.object(object, members)
	for i := 0; i < len(members) && s.err == nil; i++ {
		m, inner := &members[i], t.values
		if t.fields != nil {
			inner = t.fields[string(m.Name)]
		}
		if inner == nil {
			continue
		}
		name := m.Name
		if err := s.refine(m, inner); err != nil {
			return members, fmt.Errorf("field %.80s: %w", name, err)
		}
		if m.Name = name; len(s.text) > maxNestedSize {
			return members, errTooMuchJSON
		}
	}
	return members, s.err
}

// nestedObject writes a struct or a map again, with its times and decimals as people read them.
func (s *splitter) nestedObject(m *Member, t *connectType) error {
	if !isObject(m) {
		return errNotAsDeclared
	}
	var inner splitter
	members, err := inner.refinedMembers(m, t, nil)
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	text := append(s.text, '{')
	for i := range members {
		text = append(jsontext.AppendString(jsontext.AppendComma(text, i), members[i].Name), ':')
		text = members[i].AppendJSON(text)
	}
	s.keep(m, row.Record, append(text, '}'))
	return nil
}
