package schemas

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// keyFormat is one way to write keys.
type keyFormat struct {
	describe func() string // stored, so it must stay the same while the bytes do
	encode   avro.SliceEncoder
	decode   func(b []byte) (row.Key, error)
}

// read accepts only the bytes that encode would write. Any other spelling of a
// key is another key to Kafka, perhaps on another partition.
func (f keyFormat) read(b []byte, what health.Plain) (row.Key, error) {
	key, err := f.decode(b)
	var again []byte
	if err == nil {
		again, err = f.encode(make([]byte, 0, len(b)), key)
	}
	if err == nil && !bytes.Equal(again, b) {
		err = errors.New("auditrelay writes this key with other bytes")
	}
	if err != nil {
		return nil, health.Parkf("not %s of this entity: %w", what, err)
	}
	return key, nil
}

func constant(text string) func() string { return func() string { return text } }

// single encodes a key that is one bare value.
func single(fields []row.Field, encode avro.Encoder) avro.SliceEncoder {
	return func(b []byte, key []any) ([]byte, error) {
		if len(key) != 1 {
			return nil, avro.WrongCount(key, fields)
		}
		b, err := encode(b, key[0])
		if err != nil {
			return nil, avro.InField(fields[0].Name, err)
		}
		return b, nil
	}
}

func stringKey(fields []row.Field) keyFormat {
	t := fields[0].Type
	return keyFormat{
		describe: constant(string(config.FormatString)),
		encode: single(fields, func(b []byte, v any) ([]byte, error) {
			if err := checkScalar(t, v); err != nil {
				return nil, err
			}
			return append(b, row.Format(t, v)...), nil
		}),
		decode: func(b []byte) (row.Key, error) {
			if b == nil {
				return nil, errors.New("the record has no key")
			}
			v, err := row.Parse(t, string(b))
			return row.Key{v}, err
		},
	}
}

func longKey(fields []row.Field) keyFormat {
	return keyFormat{
		describe: constant(string(config.FormatLong)),
		encode: single(fields, func(b []byte, value any) ([]byte, error) {
			v, ok := value.(int64)
			if !ok {
				return nil, avro.WrongType(value, row.Long)
			}
			return binary.BigEndian.AppendUint64(b, uint64(v)), nil
		}),
		decode: func(b []byte) (row.Key, error) {
			v, err := record.ReadLong(b)
			return row.Key{v}, err
		},
	}
}

func jsonKey(fields []row.Field) keyFormat {
	parts := make([]string, len(fields))
	for i, f := range fields {
		parts[i] = string(jsontext.AppendName(nil, f.Name)) + f.Type.Kind.String()
		if f.Type.Kind == row.Decimal {
			parts[i] += "(" + strconv.Itoa(f.Type.Scale) + ")"
		}
	}
	fields = keyFields(fields)
	return keyFormat{
		describe: constant("json:" + strings.Join(parts, ",")),
		encode:   compileJSONRecord(fields),
		decode: func(b []byte) (row.Key, error) {
			object, err := jsontext.ParseObject(b)
			if err != nil {
				return nil, err
			}
			key := make(row.Key, len(fields))
			for i, f := range fields {
				if key[i], err = columnFromJSON(f.Type, object[f.Name]); err != nil {
					return nil, avro.InField(f.Name, err)
				}
			}
			return key, nil
		},
	}
}

func columnFromJSON(t row.Type, value any) (any, error) {
	switch v := value.(type) {
	case bool:
		return v, nil
	case json.Number:
		return row.Parse(t, string(v))
	case string:
		if t.Kind == row.Bytes {
			return jsontext.ParseBase64(v)
		}
		return row.Parse(t, v)
	default:
		return nil, fmt.Errorf("is %s, not a %s", jsontext.Describe(v), avro.DescribeType(t))
	}
}

func avroKey(columns []row.Field, s *subject) (keyFormat, error) {
	n := s.parsed
	if n.Base != avro.Record {
		if len(columns) != 1 {
			return keyFormat{}, fmt.Errorf("a key of %d columns needs a record, not %s", len(columns), n)
		}
		// A bare value has the same bytes as a record that holds only it.
		n = &avro.Schema{Base: avro.Record, Fields: []avro.Field{{Name: avro.EscapeName(columns[0].Name), Schema: n}}}
	}
	encode, err := avro.CompileRecord(columns, n)
	if err != nil {
		return keyFormat{}, err
	}
	from, err := avro.MatchColumns(columns, n)
	for i, c := range columns {
		if !slices.Contains(from, i) {
			return keyFormat{}, fmt.Errorf("no field holds the key column %q, so different entities would share a key", c.Name)
		}
	}
	return keyFormat{
		describe: func() string { return "avro:" + strconv.Itoa(s.id) },
		encode:   func(b []byte, key []any) ([]byte, error) { return encode(registry.AppendHeader(b, s.id), key) },
		decode: func(b []byte) (row.Key, error) {
			b, err := registry.Body(b, s.id)
			if err != nil {
				return nil, err
			}
			r := avro.NewReader(b, avro.OwnLimits)
			key := make(row.Key, len(columns))
			for i, at := range from {
				branch := r.Branch(n.Fields[i].Schema)
				if at < 0 || key[at] != nil {
					r.Skip(branch, 1)
				} else if v := r.Scalar(branch); r.Err == nil {
					if key[at], err = avro.ColumnValue(columns[at].Type, branch, v); err != nil {
						return nil, avro.InField(columns[at].Name, err)
					}
				}
			}
			return key, r.End()
		},
	}, err
}

// asIntegers returns an entity's key with its numeric columns taken as integers,
// which is what they hold in a schema that came from Oracle.
func asIntegers(e *entity.Entity) []row.Field {
	fields := slices.Clone(e.Key)
	for i, c := range e.KeyColumns {
		// A numeric without precision is fetched as text.
		if c.Type.Kind == row.Decimal && c.Type.Scale == 0 || c.Type.Kind == row.String && c.SQLType == "numeric" {
			fields[i].Type = row.Type{Kind: row.Long}
		}
	}
	return fields
}

// adapt turns a format for the fields that asIntegers returns into one for the columns as they are fetched.
func (f keyFormat) adapt(fields, columns []row.Field) keyFormat {
	if slices.EqualFunc(columns, fields, func(a, b row.Field) bool { return a.Type.Kind == b.Type.Kind }) {
		return f
	}
	return keyFormat{
		describe: f.describe,
		encode: func(b []byte, key []any) ([]byte, error) {
			key, err := convertKey(key, columns, fields)
			if err != nil {
				return nil, err
			}
			return f.encode(b, key)
		},
		decode: func(b []byte) (row.Key, error) {
			key, err := f.decode(b)
			if err != nil {
				return nil, err
			}
			return convertKey(key, fields, columns)
		},
	}
}

// convertKey turns numeric columns into integers or back. It refuses 7.0 as well as 7.5.
// On the audit topic it is another key than 7, and a tombstone for the one would delete the other.
func convertKey(key row.Key, from, to []row.Field) (row.Key, error) {
	if len(key) != len(from) {
		return nil, avro.WrongCount(key, from)
	}
	key = slices.Clone(key)
	for i, f := range from {
		if f.Type.Kind == to[i].Type.Kind {
			continue
		}
		if !avro.Holds(f.Type.Kind, key[i]) {
			return nil, avro.InField(f.Name, avro.WrongType(key[i], row.Long))
		}
		text := row.Format(f.Type, key[i])
		if _, err := strconv.ParseInt(text, 10, 64); err != nil {
			return nil, avro.InField(f.Name, fmt.Errorf("%.80s is not a 64-bit integer without decimal places", text))
		}
		var err error
		if key[i], err = row.Parse(to[i].Type, text); err != nil {
			return nil, avro.InField(f.Name, err)
		}
	}
	return key, nil
}
