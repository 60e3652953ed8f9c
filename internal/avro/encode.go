package avro

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/auditrelay/auditrelay/internal/row"
)

// Encoder appends one value.
type Encoder func(b []byte, v any) ([]byte, error)

// SliceEncoder appends a record, a key or an array. It is not an Encoder because putting
// the slice in an interface would allocate.
type SliceEncoder func(b []byte, values []any) ([]byte, error)

// Compile works out once how values of t are written as n, or why none can be.
// Generated schemas and the user's own take the same path.
func Compile(t row.Type, n *Schema) (Encoder, error) {
	switch {
	case n.Base == Union:
		return compileUnion(t, n)
	case t.Kind == row.Record && n.Base == Record:
		record, err := CompileRecord(t.Fields, n, t.Dropped...)
		return record.Boxed(row.Record), err
	case t.Kind == row.Array && n.Base == Array:
		elem, err := Compile(*t.Elem, n.Elem)
		array := func(b []byte, items []any) ([]byte, error) { return appendArray(b, items, elem) }
		return SliceEncoder(array).Boxed(row.Array), err
	case native(t, n):
		return n.appendScalar, nil
	}
	convert := converterFor(t, n)
	if n.generated {
		convert = keptConverter(t, n)
	}
	if convert == nil {
		return nil, fmt.Errorf("a column of type %s cannot be written as %s", DescribeType(t), n)
	}
	return func(b []byte, v any) ([]byte, error) {
		v, err := convert(v)
		if err != nil {
			return nil, err
		}
		return n.appendScalar(b, v)
	}, nil
}

// Boxed returns an Encoder for records or arrays, which takes the values as a []any.
func (encode SliceEncoder) Boxed(kind row.Kind) Encoder {
	return func(b []byte, v any) ([]byte, error) {
		values, ok := v.([]any)
		if !ok {
			return nil, WrongType(v, kind)
		}
		return encode(b, values)
	}
}

func appendArray(b []byte, items []any, elem Encoder) (_ []byte, err error) {
	if len(items) > 0 {
		b = binary.AppendVarint(b, int64(len(items)))
	}
	for i, v := range items {
		if b, err = elem(b, v); err != nil {
			return nil, InElement(i, err)
		}
	}
	return append(b, 0), nil
}

func compileUnion(t row.Type, n *Schema) (Encoder, error) {
	type branch struct {
		index, rank int64
		encode      Encoder
	}
	var branches []branch
	var refusal error
	null := int64(-1)
	for i, option := range n.Branches {
		if option.Base == Null {
			null = int64(i)
		} else if encode, err := Compile(t, option); err != nil {
			refusal = cmp.Or(refusal, err)
		} else {
			branches = append(branches, branch{int64(i), distance(t, option), encode})
		}
	}
	if len(branches) == 0 {
		return nil, cmp.Or(refusal, errors.New("can only be null"))
	}
	slices.SortStableFunc(branches, func(a, b branch) int { return cmp.Compare(a.rank, b.rank) })
	return func(b []byte, v any) ([]byte, error) {
		if v == nil && null >= 0 {
			return binary.AppendVarint(b, null), nil
		}
		var first error
		for _, branch := range branches {
			out, err := branch.encode(binary.AppendVarint(b, branch.index), v)
			if err == nil {
				return out, nil
			}
			first = cmp.Or(first, err)
		}
		return nil, first
	}, nil
}

// distance orders the branches of a union that could all hold t.
func distance(t row.Type, n *Schema) int64 {
	switch n.Scalar.Kind {
	case t.Kind:
		return 0
	case row.String:
		return 2
	default:
		return 1
	}
}

// MatchColumns returns, for each field of n, the column that fills it or -1.
func MatchColumns(columns []row.Field, n *Schema) (from []int, err error) {
	names := FieldNames(columns)
	from = make([]int, len(n.Fields))
	for i := range n.Fields {
		if from[i], err = MatchField(&n.Fields[i], names); err != nil {
			return nil, InField(n.Fields[i].Name, err)
		}
	}
	return from, nil
}

// CompileRecord is Compile for the columns of a record or a key.
func CompileRecord(columns []row.Field, n *Schema, dropped ...row.Field) (SliceEncoder, error) {
	type step struct {
		column   int
		encode   Encoder // nil for a constant
		constant []byte
	}
	// A dropped column still claims its field, or one with a similar name would fill it.
	from, err := MatchColumns(slices.Concat(columns, dropped), n)
	if err != nil {
		return nil, err
	}
	steps := make([]step, len(n.Fields))
	for i, f := range n.Fields {
		s := &steps[i]
		s.column = from[i]
		switch {
		case s.column >= len(columns) && !f.hasDefault:
			if s.constant, err = AppendDefault(nil, f.Schema, nil); err != nil {
				err = errDropped
			}
		case s.column >= 0 && s.column < len(columns):
			s.encode, err = Compile(columns[s.column].Type, f.Schema)
		case f.hasDefault:
			s.constant, err = AppendDefault(nil, f.Schema, f.Default)
		default:
			err = errors.New("has no column of that name, and no default")
		}
		if err != nil {
			return nil, InField(f.Name, err)
		}
	}
	return func(b []byte, values []any) (_ []byte, err error) {
		if len(values) != len(columns) {
			return nil, WrongCount(values, columns)
		}
		for i := range steps {
			if s := &steps[i]; s.encode == nil {
				b = append(b, s.constant...)
			} else if b, err = s.encode(b, values[s.column]); err != nil {
				return nil, InField(columns[s.column].Name, err)
			}
		}
		return b, nil
	}, nil
}

// AppendDefault writes a field's default. Unlike a document, it ignores logical types, and its names match exactly.
func AppendDefault(b []byte, n *Schema, value any) ([]byte, error) {
	for i, branch := range n.Branches {
		if out, err := AppendDefault(binary.AppendVarint(b, int64(i)), branch, value); err == nil {
			return out, nil
		}
	}
	elem := func(b []byte, v any) ([]byte, error) { return AppendDefault(b, n.Elem, v) }
	switch v := value.(type) {
	case nil:
		if n.Base == Null {
			return b, nil
		}
	case int32:
		return n.appendScalar(b, int64(v))
	case string:
		if n.Base == String || n.Base == Enum {
			return n.appendString(b, v)
		}
	case []byte:
		if n.Base == Bytes || n.Base == Fixed {
			return n.appendBytes(b, v)
		}
	case []any:
		if n.Base == Array {
			return appendArray(b, v, elem)
		}
	case map[string]any:
		if n.Base == Map {
			return appendMap(b, v, elem)
		}
		if n.Base == Record {
			return appendRecordDefault(b, n, v)
		}
	default:
		return n.appendScalar(b, v)
	}
	return nil, fmt.Errorf("its default is not a %s", n)
}

func appendRecordDefault(b []byte, n *Schema, members map[string]any) (_ []byte, err error) {
	for _, f := range n.Fields {
		v, ok := members[f.Name]
		if !ok {
			v = f.Default
		}
		if b, err = AppendDefault(b, f.Schema, v); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// appendMap writes the keys in order, so that equal maps give equal bytes.
func appendMap(b []byte, members map[string]any, elem Encoder) (_ []byte, err error) {
	if len(members) > 0 {
		b = binary.AppendVarint(b, int64(len(members)))
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if b, err = elem(appendSized(b, key), members[key]); err != nil {
			return nil, within(fmt.Sprintf("[%.80q]", key), err)
		}
	}
	return append(b, 0), nil
}
