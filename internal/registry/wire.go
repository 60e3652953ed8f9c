package registry

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
)

// AppendHeader starts the Confluent wire format, which is a zero byte, the schema's id, and then the Avro bytes.
func AppendHeader(b []byte, id int) []byte {
	b, _ = new(sr.ConfluentHeader).AppendEncode(b, id, nil) // it never fails
	return b
}

// ErrWireFormat says that some bytes name no schema.
var ErrWireFormat = errors.New("the bytes are not in the Confluent wire format")

// Body returns what follows the header, which must name this schema.
func Body(b []byte, want int) ([]byte, error) {
	id, body, err := new(sr.ConfluentHeader).DecodeID(b)
	if err != nil {
		return nil, ErrWireFormat
	}
	if id != want {
		return nil, fmt.Errorf("the schema id is %d, not %d", id, want)
	}
	return body, nil
}

// The headers in which Confluent's serializers can name a schema, leaving key and value bare.
const (
	KeySchemaHeader   = "__key_schema_id"
	ValueSchemaHeader = "__value_schema_id"
)

// GUIDPrefixSize is the size of a byte 1 and a schema's GUID.
const GUIDPrefixSize = 17

// SplitPrefix cuts off the bytes that name a schema, in either of Confluent's forms.
func SplitPrefix(b []byte) (prefix, body []byte, ok bool) {
	if _, body, err := new(sr.ConfluentHeader).DecodeID(b); err == nil {
		return b[:len(b)-len(body)], body, true
	}
	if len(b) >= GUIDPrefixSize && b[0] == 1 { // DecodeGUID would allocate for every record
		return b[:GUIDPrefixSize], b[GUIDPrefixSize:], true
	}
	return nil, b, false
}

// NamesSchema reports whether bytes begin with what could be a schema's id or GUID.
func NamesSchema(b []byte) bool {
	id, guid, _, err := new(sr.ConfluentHeader).DecodeIDOrGUID(b)
	return err == nil && (guid != "" || isSchemaID(id))
}

func isSchemaID(id int) bool { return id > 0 && id < 1<<31 }

// SchemaHeader returns the schema's id or GUID that the last header of a name holds, or nil.
// It has the form that would stand in front of a key or value.
func SchemaHeader(r *kgo.Record, name string) []byte {
	var last []byte
	for _, h := range r.Headers {
		if h.Key == name {
			last = h.Value
		}
	}
	prefix, _, _ := SplitPrefix(last)
	return prefix
}

// WithoutGUID returns Avro bytes as they were before a GUID was put in front of them.
func WithoutGUID(b []byte) []byte {
	if prefix, body, _ := SplitPrefix(b); len(prefix) == GUIDPrefixSize {
		return body
	}
	return b
}
