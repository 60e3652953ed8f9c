package record

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Avro reads the Confluent wire format, with the schema that wrote it.
func (f *Reader) Avro(ctx context.Context, b []byte) (Flat, error) {
	n, body, err := f.open(ctx, b)
	if err != nil {
		return Flat{}, err
	}
	return f.flatten(n, body)
}

func (f *Reader) flatten(schema *avro.Schema, body []byte) (Flat, error) {
	r := newAvroReader(body, f.text)
	if f.connectTypes == nil {
		f.connectTypes = connectTypeCache{}
	}
	r.connectTypes = f.connectTypes
	n := r.Branch(schema)
	if n.Base == avro.Null {
		r.Fail(errors.New("it is an Avro null"))
	}
	shape := f.shapeOf(schema, n)
	if len(shape.Fields) > maxMembers {
		return Flat{}, undecodable(fmt.Errorf("the schema has more than %d fields", maxMembers))
	}
	f.members = slices.Grow(f.members, len(shape.Fields))[:len(shape.Fields)]
	for i := range shape.Fields {
		field, m := &shape.Fields[i], &f.members[i]
		if field.schema == nil {
			*m = Member{Kind: row.String, Bytes: shape.branch}
			continue
		}
		*m = Member{}
		switch n := r.Branch(field.schema); {
		case field.skipped:
			r.skip(n, 1)
		case r.hasConnectType(n) && !field.asWritten:
			*m = r.connectValue(n, 1)
			m.Untyped = field.Type.Kind == row.Record && m.Kind == row.String
		case n.Scalar.Kind != 0:
			r.member(m, n)
			m.Untyped = field.Type.Kind == row.Record && (m.Kind == row.String || m.Kind == row.UUID)
			if n.Unit != 0 {
				m.Int = toMicros(m.Int, n.Unit)
			}
		case n.Base != avro.Null:
			start := len(r.text)
			r.branchJSON(field.schema, n, 1)
			m.Kind, m.Bytes = row.Record, r.text[start:]
		}
		if r.Err != nil && !shape.Bare {
			return Flat{}, undecodable(fmt.Errorf("field %s: %w", field.Name, r.Err))
		}
	}
	if f.text = r.text; r.End() != nil {
		return Flat{}, undecodable(r.End())
	}
	return Flat{shape, f.members}, nil
}

// toMicros drops what is finer, and stops at the ends of the range.
func toMicros(ticks, unit int64) int64 {
	switch {
	case unit == avro.Millis:
		return min(max(ticks, math.MinInt64/1000), math.MaxInt64/1000) * 1000
	case unit == avro.Nanos && ticks%1000 < 0:
		return ticks/1000 - 1
	case unit == avro.Nanos:
		return ticks / 1000
	default:
		return ticks
	}
}

// avroReader is a reader that builds no tree.
type avroReader struct {
	avro.Reader
	text         []byte
	connectTypes connectTypeCache // nil where connect.name does not count as a logical type
}

func newAvroReader(body, text []byte) avroReader {
	return avroReader{Reader: avro.NewReader(body), text: text}
}

func (r *avroReader) member(m *Member, n *avro.Schema) {
	m.Kind = n.Scalar.Kind
	switch n.Base {
	case avro.Boolean:
		if r.Scalar(n) == true {
			m.Int = 1
		}
	case avro.Int, avro.Long:
		if m.Int = r.Long(); n.Base == avro.Int && m.Int != int64(int32(m.Int)) {
			r.Fail(fmt.Errorf("%d is out of range for an int", m.Int))
		}
	case avro.Float:
		if b := r.Take(4); r.Err == nil {
			m.Float = float64(math.Float32frombits(binary.LittleEndian.Uint32(b)))
		}
	case avro.Double:
		if b := r.Take(8); r.Err == nil {
			m.Float = math.Float64frombits(binary.LittleEndian.Uint64(b))
		}
	case avro.String:
		m.Bytes = r.UTF8()
	case avro.Enum:
		if i, ok := r.Index(len(n.Symbols)); ok {
			r.keep(m, append(r.text, n.Symbols[i]...))
		}
	case avro.Bytes:
		r.raw(m, n, r.Take(r.Long()))
	default:
		r.raw(m, n, r.Take(int64(n.Size)))
	}
}

// keep gives a member what has just been added to the text.
func (r *avroReader) keep(m *Member, longer []byte) { m.Bytes, r.text = longer[len(r.text):], longer }

func (r *avroReader) raw(m *Member, n *avro.Schema, b []byte) {
	switch {
	case r.Err != nil:
	case m.Kind == row.UUID:
		r.keep(m, jsontext.AppendUUID(r.text, [16]byte(b)))
	case m.Kind != row.Decimal:
		m.Bytes = b
	case len(b) == 0:
		r.Fail(errors.New("a decimal has no bytes"))
	case len(b) <= 8:
		v := int64(int8(b[0]))
		for _, c := range b[1:] {
			v = v<<8 | int64(c)
		}
		var digits [20]byte
		r.decimal(m, n, strconv.AppendInt(digits[:0], v, 10))
	default:
		if v, _ := r.Binary(n, b).(*big.Int); r.Err == nil {
			r.decimal(m, n, v.Append(nil, 10))
		}
	}
}

func (r *avroReader) decimal(m *Member, n *avro.Schema, digits []byte) {
	if len(bytes.TrimPrefix(digits, []byte("-"))) > n.Scalar.Precision {
		r.Fail(fmt.Errorf("a number has too many digits for %s", n))
	}
	r.keep(m, jsontext.AppendScaled(r.text, digits, n.Scalar.Scale))
}

// enter counts one value against the limits.
func (r *avroReader) enter(depth int) bool {
	if !r.Spend() || depth > jsontext.MaxDepth {
		r.Fail(fmt.Errorf("it has too many values for its size, or nests more than %d levels deep", jsontext.MaxDepth))
	} else if len(r.text) > maxNestedSize {
		r.Fail(fmt.Errorf("it would make more than %d MiB of JSON", maxNestedSize>>20))
	}
	return r.Err == nil
}

// json adds a value to the text.
func (r *avroReader) json(n *avro.Schema, depth int) { r.branchJSON(n, r.Branch(n), depth) }

// branchJSON is json for a value whose branch n, if the schema is a union, has been read.
func (r *avroReader) branchJSON(schema, n *avro.Schema, depth int) {
	if !r.enter(depth) {
		return
	}
	if start := len(r.text); r.hasConnectType(n) {
		m := r.connectValue(n, depth)
		end := len(r.text)
		r.text = m.AppendJSON(r.text)
		r.text = append(r.text[:start], r.text[end:]...)
		return
	}
	switch n.Base {
	case avro.Record:
		r.text = append(r.text, '{')
		for i := 0; i < len(n.Fields) && r.Err == nil; i++ {
			r.text = jsontext.AppendName(jsontext.AppendComma(r.text, i), n.Fields[i].Name)
			r.json(n.Fields[i].Schema, depth+1)
		}
		if hidesBranch(schema, n) {
			r.text = jsontext.AppendString(jsontext.AppendName(jsontext.AppendComma(r.text, len(n.Fields)), branchLabel(n)), n.Name)
		}
		r.text = append(r.text, '}')
	case avro.Map:
		r.text = append(r.text, '{')
		r.EachItem(func(i int) {
			r.text = append(jsontext.AppendString(jsontext.AppendComma(r.text, i), r.UTF8()), ':')
			r.json(n.Elem, depth+1)
		})
		r.text = append(r.text, '}')
	case avro.Array:
		r.text = append(r.text, '[')
		r.EachItem(func(i int) {
			r.text = jsontext.AppendComma(r.text, i)
			r.json(n.Elem, depth+1)
		})
		r.text = append(r.text, ']')
	case avro.Null:
		r.text = append(r.text, "null"...)
	default:
		var m Member
		start := len(r.text)
		r.member(&m, n)
		// The member may itself lie in the text, so write after it and move down.
		end := len(r.text)
		if n.Unit != 0 {
			r.text = jsontext.AppendTicks(r.text, m.Kind, m.Int, n.Unit)
		} else {
			r.text = m.AppendJSON(r.text)
		}
		r.text = append(r.text[:start], r.text[end:]...)
	}
}

// skip checks a value as json would, at a fraction of the cost.
func (r *avroReader) skip(n *avro.Schema, depth int) {
	if n = r.Branch(n); !r.enter(depth) {
		return
	}
	switch n.Base {
	case avro.Record:
		for i := 0; i < len(n.Fields) && r.Err == nil; i++ {
			r.skip(n.Fields[i].Schema, depth+1)
		}
	case avro.Map, avro.Array:
		r.EachItem(func(int) {
			if n.Base == avro.Map {
				r.UTF8()
			}
			r.skip(n.Elem, depth+1)
		})
	case avro.Null:
	default:
		start := len(r.text)
		r.member(new(Member), n)
		r.text = r.text[:start]
	}
}
