package record

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Key reads a key of a known format. One that is absent has no members.
func (f *Reader) Key(ctx context.Context, format config.Format, b []byte) (Flat, error) {
	if b == nil || format == config.FormatNone {
		return Flat{}, nil
	}
	switch format {
	case config.FormatAvro:
		return f.Avro(ctx, b)
	case config.FormatJSON:
		key, err := f.ConnectJSON(b)
		if errors.Is(err, ErrNullPayload) {
			return Flat{}, nil
		}
		return key, err
	case config.FormatLong:
		v, err := ReadLong(b)
		if err != nil {
			return Flat{}, Undecodable(err)
		}
		return f.Bare(Member{Kind: row.Long, Int: v}), nil
	case config.FormatInt:
		if len(b) != 4 {
			return Flat{}, Undecodable(fmt.Errorf("an int has 4 bytes, not %d", len(b)))
		}
		return f.Bare(Member{Kind: row.Long, Int: int64(int32(binary.BigEndian.Uint32(b)))}), nil
	default:
		if !utf8.Valid(b) {
			return Flat{}, Undecodable(fmt.Errorf("the string %w", jsontext.ErrUTF8))
		}
		return f.Bare(Member{Kind: row.String, Bytes: b}), nil
	}
}

// KeyShape returns the shape that every key of a format has, or nil if the format does not tell.
func KeyShape(format config.Format) *Shape {
	switch format {
	case config.FormatString:
		return bareShape(row.String)
	case config.FormatLong, config.FormatInt:
		return bareShape(row.Long)
	default:
		return nil
	}
}

// FormatUnknown is the format of keys that nothing has proven. A processor's state stores it.
const FormatUnknown config.Format = "unknown"

// maxKeySamples is how many of a topic's first records are searched for a key that proves its format.
const maxKeySamples = 1000

// SearchFunc returns the first record of a topic that is wanted, or nil.
type SearchFunc func(ctx context.Context, topic string, wanted func(*kgo.Record) bool) (*kgo.Record, error)

// FindKeyFormat decides how a topic's keys are written, for sinks and processors alike. The key subject
// decides if there is one. Otherwise the record at hand, or one of the topic's first, must prove the format.
// Both atHand and search may be nil. The sample is the record that proved it, or else the first that had a key.
func FindKeyFormat(ctx context.Context, r *registry.Client, topic string, atHand *kgo.Record, search SearchFunc,
) (format config.Format, sample *kgo.Record, err error) {
	// A key that names no schema needs no registry.
	if atHand == nil || KeyNamesSchema(r, atHand) {
		if format, err = r.SubjectFormat(ctx, topic+"-key", nil); format != "" || err != nil {
			return format, atHand, err
		}
	}
	format = FormatUnknown
	seen := 0
	decides := func(record *kgo.Record) bool {
		if record.Key != nil {
			format = ProvenKeyFormat(ctx, r, record)
			if sample == nil || format != FormatUnknown {
				sample = record
			}
		}
		seen++
		return format != FormatUnknown || seen > maxKeySamples
	}
	if decided := atHand != nil && decides(atHand); !decided && search != nil {
		_, err = search(ctx, topic, decides)
	}
	return format, sample, err
}

// ProvenKeyFormat returns the only format that can have written a key, or FormatUnknown. Any four
// bytes are an int or a float too, and any eight a long: the text 1234 is the int 825373492.
func ProvenKeyFormat(ctx context.Context, r *registry.Client, record *kgo.Record) config.Format {
	key := record.Key
	switch {
	case IsJSONObject(key):
		return config.FormatJSON
	case KeyNamesSchema(r, record):
		// Every long from 16,777,216 on begins like a schema's id.
		mayBeLong := len(key) == 8 && registry.SchemaHeader(record, registry.KeySchemaHeader) == nil
		if !mayBeLong && decodesKey(ctx, r, record) {
			return config.FormatAvro
		}
	case len(key) == 8:
		if n, _ := ReadLong(key); n > 0 && n < 1<<24 { // zero is also a double
			return config.FormatLong
		}
	case len(key) != 4 && isPlainText(key):
		return config.FormatString
	}
	return FormatUnknown
}

// KeysMayBeAvro reports whether the key at hand, and those of the topic's first records, all
// decode with the schemas that they seem to name. Longs and hashes seldom decode many times in a row.
func KeysMayBeAvro(ctx context.Context, r *registry.Client, atHand *kgo.Record, search SearchFunc) (bool, error) {
	may := decodesKey(ctx, r, atHand)
	if !may || search == nil {
		return may, nil
	}
	seen := 0
	_, err := search(ctx, atHand.Topic, func(record *kgo.Record) bool {
		may = record.Key == nil || decodesKey(ctx, r, record)
		seen++
		return !may || seen >= maxKeySamples
	})
	return may, err
}

func decodesKey(ctx context.Context, r *registry.Client, record *kgo.Record) bool {
	reader := Reader{Registry: r, Origin: registry.Origin{Topic: record.Topic, Key: true, Parked: true}}
	_, err := reader.Avro(ctx, slices.Concat(registry.SchemaHeader(record, registry.KeySchemaHeader), record.Key))
	return err == nil
}

// KeyFits reports whether a key can be of a format that was found for its topic.
func KeyFits(r *registry.Client, format config.Format, record *kgo.Record) bool {
	switch format {
	case config.FormatAvro:
		return KeyNamesSchema(r, record)
	case config.FormatJSON: // callers recognize a JSON object first, so any other key needs a JSON Schema
		_, body, _ := registry.SplitPrefix(record.Key)
		return KeyNamesSchema(r, record) && json.Valid(body)
	case config.FormatLong:
		return len(record.Key) == 8
	case config.FormatString:
		return isPlainText(record.Key) && !KeyNamesSchema(r, record)
	default:
		return false
	}
}

// KeyNamesSchema reports whether a key has what could be the name of a schema, in a header or in front.
func KeyNamesSchema(r *registry.Client, record *kgo.Record) bool {
	return (registry.NamesSchema(record.Key) || registry.SchemaHeader(record, registry.KeySchemaHeader) != nil) && r.Configured()
}

// KeyFormatError says that a record's key has made a key_format necessary, and why.
func KeyFormatError(record *kgo.Record, why health.Plain) *health.Error {
	return health.Stopf("topic %s needs a key_format: the key %.40q at offset %d of partition %d %s",
		record.Topic, record.Key, record.Offset, record.Partition, why)
}

// ReasonUnknownFormat is the reason to give KeyFormatError where the format is unknown.
const ReasonUnknownFormat = "does not show how it was written, and the registry shows no key subject; " +
	"a key such as 1234 could be digits, an int or a long"

// KeyFormatChoices ends a fix that asks for a key_format.
const KeyFormatChoices = "string, int, long, json or avro, as the producer writes keys"

// IsJSONObject reports whether a key is a JSON object.
func IsJSONObject(key []byte) bool { return isJSON(key, '{') }

// IsJSONString reports whether a key is a JSON string, quotes included.
func IsJSONString(key []byte) bool { return isJSON(key, '"') }

func isJSON(key []byte, first byte) bool {
	key = bytes.TrimLeft(key, " \t\r\n")
	return len(key) > 0 && key[0] == first && json.Valid(key)
}

// isPlainText refuses the control characters that nearly every binary number has,
// and a JSON string, whose quotes may or may not be part of the key.
func isPlainText(key []byte) bool {
	isBinary := func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' }
	return utf8.Valid(key) && !bytes.ContainsFunc(key, isBinary) && !IsJSONString(key)
}

// ReadLong reads a key that Kafka's LongSerializer wrote.
func ReadLong(b []byte) (int64, error) {
	if len(b) != 8 {
		return 0, fmt.Errorf("a long has 8 bytes, not %d", len(b))
	}
	return int64(binary.BigEndian.Uint64(b)), nil
}
