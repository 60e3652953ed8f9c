package avro

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

// AppendDocument writes a document as n, or compacts it if n is nil.
func AppendDocument(b []byte, n *Schema, doc row.Document) ([]byte, error) {
	doc = jsontext.TrimBOM(doc)
	object, err := jsontext.ParseObject(doc)
	if err != nil {
		return nil, err
	}
	if n == nil {
		out := bytes.NewBuffer(b)
		err := json.Compact(out, doc)
		return out.Bytes(), err
	}
	w := documentWriter{budget: 64*len(doc) + spareValues}
	if b, err = w.append(b, n, object); err == nil && !takesAny(n, slices.Collect(maps.Keys(object))) {
		return nil, errors.New("no member of the reply matches a field of fetch.http.schema, so it is not the entity")
	}
	return b, err
}

// takesAny reports whether n has a place for one of an object's members. Where
// every field is optional, an error message would otherwise pass for an entity.
func takesAny(n *Schema, members []string) bool {
	for i := range n.Fields {
		if at, err := MatchField(&n.Fields[i], members); at >= 0 || err != nil {
			return true
		}
	}
	return n.Base == Map || slices.ContainsFunc(n.Branches, func(branch *Schema) bool { return takesAny(branch, members) })
}

// AppendDefault writes a field's default.
func AppendDefault(b []byte, n *Schema, value any) ([]byte, error) {
	w := documentWriter{budget: math.MaxInt, literal: true}
	return w.append(b, n, value)
}

// documentWriter writes a tree of maps, slices and scalars.
type documentWriter struct {
	budget  int  // of values, because trying the branches of nested unions can take exponential time
	literal bool // the tree is a default, so it ignores logical types, and its names match exactly
}

func (w *documentWriter) append(b []byte, n *Schema, value any) ([]byte, error) {
	w.budget--
	if w.budget < 0 {
		return nil, errors.New("too many branches of the schema's unions had to be tried")
	}
	if n.Base == Union {
		return w.appendUnion(b, n, value)
	}
	elem := func(b []byte, v any) ([]byte, error) { return w.append(b, n.Elem, v) }
	switch v := value.(type) {
	case nil:
		if n.Base == Null {
			return b, nil
		}
		return nil, errNull
	case []any:
		if n.Base == Array {
			return appendArray(b, v, elem)
		}
	case map[string]any:
		if n.Base == Map {
			return appendMap(b, v, elem)
		}
		if n.Base == Record {
			return w.appendRecord(b, n, v)
		}
	default:
		if w.literal {
			return n.appendLiteral(b, v)
		}
		if n.Scalar.Kind != 0 {
			scalar, err := scalarFromJSON(n, value)
			if err != nil {
				return nil, err
			}
			return n.appendScalar(b, scalar)
		}
	}
	return nil, mismatch(value, n)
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

func mismatch(v any, n *Schema) error {
	return fmt.Errorf("is %s, but the schema has %s", jsontext.Describe(v), n)
}

// appendUnion takes the first branch that fits, but "7" is a string and 7 a
// number wherever the union has both.
func (w *documentWriter) appendUnion(b []byte, n *Schema, v any) ([]byte, error) {
	var first error
	for _, natural := range [...]bool{true, false} {
		for i, branch := range n.Branches {
			if (branch.Base == Null) != (v == nil) || isNatural(branch, v) != natural {
				continue
			}
			out, err := w.append(binary.AppendVarint(b, int64(i)), branch, v)
			if err == nil {
				return out, nil
			}
			first = cmp.Or(first, err)
		}
	}
	return nil, cmp.Or(first, mismatch(v, n))
}

// isNatural reports whether JSON would usually write a value of n in the form that v has.
func isNatural(n *Schema, v any) bool {
	switch v.(type) {
	case json.Number:
		return isNumber(n.Scalar.Kind)
	case string:
		return n.Scalar.Kind != 0 && n.Scalar.Kind != row.Bytes && !isNumber(n.Scalar.Kind)
	default:
		return true
	}
}

func (w *documentWriter) appendRecord(b []byte, n *Schema, members map[string]any) (_ []byte, err error) {
	var names []string // made only if a field has no member of its exact name
	for i := range n.Fields {
		f := &n.Fields[i]
		v, found := members[f.Name]
		if !found && !w.literal {
			if names == nil {
				names = slices.Sorted(maps.Keys(members))
			}
			at, err := MatchField(f, names)
			if err != nil {
				return nil, InField(f.Name, err)
			}
			if at >= 0 {
				v, found = members[names[at]]
			}
		}
		if !found && f.hasDefault {
			b, err = AppendDefault(b, f.Schema, f.Default)
		} else if b, err = w.append(b, f.Schema, v); err != nil && !found {
			err = errors.New("is missing, and has no default")
		}
		if err != nil {
			return nil, InField(f.Name, err)
		}
	}
	return b, nil
}

// appendLiteral writes a scalar of a default, which has the Go type of n's base type.
func (n *Schema) appendLiteral(b []byte, value any) ([]byte, error) {
	switch v := value.(type) {
	case int32:
		value = int64(v)
	case string:
		if n.Base == String {
			return n.appendString(b, v)
		}
	case []byte:
		if n.Base == Bytes || n.Base == Fixed {
			return n.appendBytes(b, v)
		}
	}
	return n.appendScalar(b, value)
}

// scalarFromJSON returns what n.appendScalar takes.
func scalarFromJSON(n *Schema, value any) (any, error) {
	kind := n.Scalar.Kind
	switch v := value.(type) {
	case bool:
		if kind == row.Bool {
			return v, nil
		}
	case json.Number:
		if n.Base == Int || n.Base == Long { // also a time in the schema's unit
			return exactNumber(row.Type{Kind: row.Long}, string(v))
		}
		if isNumber(kind) || kind == row.String {
			return scalarFromText(n, string(v))
		}
	case string:
		if kind != row.Bool {
			return scalarFromText(n, v)
		}
	}
	return nil, mismatch(value, n)
}

func scalarFromText(n *Schema, text string) (any, error) {
	switch kind := n.Scalar.Kind; {
	case kind == row.Long || kind == row.Decimal:
		return exactNumber(n.Scalar, text)
	case kind == row.Bytes:
		return jsontext.ParseBase64(text)
	case n.Unit == Nanos: // finer than row.Parse goes
		layout := jsontext.LocalLayout
		if kind == row.Timestamp {
			layout += "Z07:00"
		}
		at, err := time.Parse(layout, text)
		_, fraction, _ := strings.Cut(text, ".")
		digits := len(fraction) - len(strings.TrimLeft(fraction, "0123456789"))
		if err != nil || digits > 9 || !time.Unix(0, at.UnixNano()).Equal(at) {
			return nil, inexact(text, n.String())
		}
		return at.UnixNano(), nil
	}
	v, err := row.Parse(n.Scalar, text)
	if err != nil || native(n.Scalar, n) {
		return v, err
	}
	return converterFor(n.Scalar, n)(v)
}
