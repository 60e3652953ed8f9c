package record

import (
	"bytes"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json/jsontext"

	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// JSON reads an object into its members, and anything else as one bare value.
// It passes over a byte order mark, and the header of Confluent's JSON serializer.
func (f *Reader) JSON(b []byte) (Flat, error) {
	if err := f.reset(b); err != nil {
		return Flat{}, err
	}
	_, b, _ = registry.SplitPrefix(b)
	b = jsontext.TrimBOM(b)
	if err := jsontext.Check(b); err != nil {
		return Flat{}, Undecodable(err)
	}
	var flat Flat
	s := splitter{rest: b, text: f.text}
	switch s.peek() {
	case 'n':
		s.err = errors.New("it is a JSON null")
	case '{':
		f.members = s.members(f.members)
		flat.Members = f.members
	default:
		flat = f.bareOf(s.value())
	}
	f.text = s.text
	if s.err != nil {
		return Flat{}, Undecodable(s.err)
	}
	return flat, nil
}

// parseValue makes a member of JSON that is known to be valid.
func (b *buffer) parseValue(text []byte) (Member, error) {
	s := splitter{rest: text, text: *b}
	m := s.value()
	*b = s.text
	return m, s.err
}

// appendMembers adds the members of an object, and none for any other value.
func (b *buffer) appendMembers(members []Member, object *Member) ([]Member, error) {
	if !object.isObject() {
		return members, nil
	}
	s := splitter{rest: object.Bytes, text: *b}
	members = s.members(members)
	*b = s.text
	return members, s.err
}

// splitter walks JSON that is known to be valid. A general decoder would check
// a nested value again at each level that is taken apart.
type splitter struct {
	rest []byte
	text buffer
	err  error
}

// peek moves to the next token that is not a separator, and returns its first byte.
func (s *splitter) peek() byte {
	for c := s.rest[0]; c <= ' ' || c == ',' || c == ':'; c = s.rest[0] {
		s.rest = s.rest[1:]
	}
	return s.rest[0]
}

func (s *splitter) take(n int) []byte {
	token := s.rest[:n]
	s.rest = s.rest[n:]
	return token
}

// members adds those of the object that comes next.
func (s *splitter) members(members []Member) []Member {
	s.take(len("{"))
	for s.peek() != '}' && s.err == nil {
		if len(members) == maxMembers {
			s.err = fmt.Errorf("the object has more than %d members", maxMembers)
			break
		}
		name := s.string()
		m := s.value()
		m.Name = name
		members = append(members, m)
	}
	return members
}

func (s *splitter) value() Member {
	switch s.peek() {
	case '"':
		return Member{Untyped: true, Kind: row.String, Bytes: s.string()}
	case '{', '[':
		end, levels := jsontext.Nested(s.rest)
		if levels > jsontext.MaxDepth && s.err == nil {
			s.err = jsontext.ErrTooDeep
		}
		return Member{Untyped: true, Kind: row.Record, Bytes: s.take(end)}
	}
	end := 1
	for end < len(s.rest) && s.rest[end] > ' ' && s.rest[end] != ',' && s.rest[end] != '}' && s.rest[end] != ']' {
		end++
	}
	switch token := s.take(end); token[0] {
	case 't':
		return Member{Untyped: true, Kind: row.Bool, Int: 1}
	case 'f':
		return Member{Untyped: true, Kind: row.Bool}
	case 'n':
		return Member{Untyped: true}
	default:
		return Member{Untyped: true, Kind: row.Decimal, Bytes: token}
	}
}

// string refuses half of a surrogate pair, which encoding/json would silently replace.
func (s *splitter) string() []byte {
	quoted := s.take(jsontext.StringEnd(s.rest, 0) + 1)
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	longer, err := jsonv2.AppendUnquote(s.text, quoted)
	if err != nil { // jsontext.Check has ruled out every other fault
		s.err = errors.New("a string holds half of a surrogate pair")
	}
	return s.text.keep(longer)
}
