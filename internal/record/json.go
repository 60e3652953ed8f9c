package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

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
	b = bytes.TrimPrefix(b, []byte("\ufeff"))
	if err := validJSON(b); err != nil {
		return Flat{}, undecodable(err)
	}
	s := splitter{rest: b, text: f.text}
	var flat Flat
	if s.space() == '{' {
		f.members = s.members(f.members)
		flat.Members = f.members
	} else if m := s.value(); m.Kind != 0 {
		flat = f.bareOf(m)
	} else {
		s.err = errors.New("it is a JSON null")
	}
	if f.text = s.text; s.err != nil {
		return Flat{}, undecodable(s.err)
	}
	return flat, nil
}

func validJSON(b []byte) error {
	if !utf8.Valid(b) {
		return fmt.Errorf("the JSON %w", jsontext.ErrUTF8)
	}
	if !json.Valid(b) {
		return fmt.Errorf("not JSON: %w", json.Unmarshal(b, new(json.RawMessage)))
	}
	return nil
}

// splitter walks JSON that is known to be valid.
type splitter struct {
	rest []byte
	text []byte
	err  error
}

// space moves to the next token that is not a separator, and returns its first byte.
func (s *splitter) space() byte {
	for c := s.rest[0]; c <= ' ' || c == ',' || c == ':'; c = s.rest[0] {
		s.rest = s.rest[1:]
	}
	return s.rest[0]
}

func (s *splitter) take(n int) (token []byte) {
	token, s.rest = s.rest[:n], s.rest[n:]
	return token
}

// members adds those of the object that comes next.
func (s *splitter) members(members []Member) []Member {
	for s.rest = s.rest[1:]; s.space() != '}' && s.err == nil; {
		if len(members) == maxMembers {
			s.err = fmt.Errorf("the object has more than %d members", maxMembers)
			break
		}
		name := s.string()
		s.space()
		m := s.value()
		m.Name = name
		members = append(members, m)
	}
	return members
}

func (s *splitter) value() Member {
	m := Member{Untyped: true}
	switch s.rest[0] {
	case '"':
		m.Kind, m.Bytes = row.String, s.string()
	case '{', '[':
		m.Kind, m.Bytes = row.Record, s.nested()
	case 't':
		m.Kind, m.Int = row.Bool, 1
		s.take(len("true"))
	case 'f':
		m.Kind = row.Bool
		s.take(len("false"))
	case 'n':
		s.take(len("null"))
	default:
		end := 0
		for end < len(s.rest) && s.rest[end] > ' ' && s.rest[end] != ',' && s.rest[end] != '}' && s.rest[end] != ']' {
			end++
		}
		m.Kind, m.Bytes = row.Decimal, s.take(end)
	}
	return m
}

// stringEnd returns the position of the quote that closes the one at start.
func stringEnd(b []byte, start int) int {
	i := start + 1
	for ; b[i] != '"'; i++ {
		if b[i] == '\\' {
			i++
		}
	}
	return i
}

func (s *splitter) nested() []byte {
	for i, depth := 0, 0; ; i++ {
		switch s.rest[i] {
		case '"':
			i = stringEnd(s.rest, i)
		case '{', '[':
			if depth++; depth > jsontext.MaxDepth && s.err == nil {
				s.err = fmt.Errorf("the JSON nests more than %d levels deep", jsontext.MaxDepth)
			}
		case '}', ']':
			if depth--; depth == 0 {
				return s.take(i + 1)
			}
		}
	}
}

// string refuses half of a surrogate pair, which encoding/json would replace
// without a word.
func (s *splitter) string() []byte {
	quoted := s.take(stringEnd(s.rest, 0) + 1)
	raw, start := quoted[1:len(quoted)-1], len(s.text)
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw
	}
	for {
		plain, escape, found := bytes.Cut(raw, []byte{'\\'})
		if s.text = append(s.text, plain...); !found {
			return s.text[start:]
		}
		if escape[0] != 'u' {
			s.text, raw = append(s.text, "\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, escape[0])]), escape[1:]
			continue
		}
		r := hexRune(escape[1:5])
		if raw = escape[5:]; utf16.IsSurrogate(r) {
			var low rune
			if bytes.HasPrefix(raw, []byte(`\u`)) {
				low, raw = hexRune(raw[2:6]), raw[6:]
			}
			if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
				s.err = errors.New("a string holds half of a surrogate pair")
			}
		}
		s.text = utf8.AppendRune(s.text, r)
	}
}

func hexRune(digits []byte) rune {
	r, _ := strconv.ParseUint(string(digits), 16, 16) // json.Valid has checked them
	return rune(r)
}

// object adds the members of an object, and none for any other value.
func (s *splitter) object(m *Member, members []Member) []Member {
	if !isObject(m) {
		return members
	}
	inner := splitter{rest: m.Bytes, text: s.text, err: s.err}
	members = inner.members(members)
	s.text, s.err = inner.text, inner.err
	return members
}
