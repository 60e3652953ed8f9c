package avro

import (
	"errors"

	"github.com/auditrelay/auditrelay/internal/jsontext"
)

// Datum is a decoded value with its type, which is never a union.
type Datum struct {
	Schema *Schema
	Key    string  // within a map
	Value  any     // of a scalar
	Items  []Datum // of an array, a map or a record
}

// Decode reads one value, which must take up all of b.
func Decode(n *Schema, b []byte) (Datum, error) {
	r := NewReader(b)
	d := r.read(n, 0)
	return d, r.End()
}

func (r *Reader) read(n *Schema, depth int) Datum {
	if !r.Spend() || depth > maxNesting {
		r.Fail(errors.New("the record has too many values or levels"))
	}
	d := Datum{Schema: n}
	if r.Err != nil {
		return d
	}
	switch n.Base {
	case Union:
		if i, ok := r.Index(len(n.Branches)); ok {
			r.budget++ // the union and its branch are one value
			return r.read(n.Branches[i], depth)
		}
	case Record:
		d.Items = make([]Datum, len(n.Fields))
		for i := range n.Fields {
			d.Items[i] = r.read(n.Fields[i].Schema, depth+1)
		}
	case Array, Map:
		d.Items = r.blocks(n, depth)
	default:
		d.Value = r.Scalar(n)
	}
	return d
}

// blocks never allocates for a count, only for the items that are really there.
func (r *Reader) blocks(n *Schema, depth int) (items []Datum) {
	r.EachItem(func(int) {
		var key string
		if n.Base == Map {
			key = string(r.UTF8())
		}
		item := r.read(n.Elem, depth+1)
		item.Key = key
		items = append(items, item)
	})
	return items
}

// DefaultDatum yields null for a nullable field that has no default.
func (f *Field) DefaultDatum() (Datum, error) {
	b, err := AppendDefault(nil, f.Schema, f.Default)
	if err != nil {
		return Datum{}, err
	}
	return Decode(f.Schema, b)
}

// AppendJSON writes a decoded Avro value as `format: json` would have.
func (d Datum) AppendJSON(b []byte) []byte {
	switch n := d.Schema; n.Base {
	case Array:
		b = append(b, '[')
		for i, item := range d.Items {
			b = item.AppendJSON(jsontext.AppendComma(b, i))
		}
		return append(b, ']')
	case Map, Record:
		b = append(b, '{')
		for i, item := range d.Items {
			if n.Base == Record {
				item.Key = n.Fields[i].Name
			}
			b = item.AppendJSON(jsontext.AppendName(jsontext.AppendComma(b, i), item.Key))
		}
		return append(b, '}')
	default:
		if ticks, ok := d.Value.(int64); ok && n.Unit != 0 {
			return jsontext.AppendTicks(b, n.Scalar.Kind, ticks, n.Unit)
		}
		return jsontext.AppendScalar(b, n.Scalar, d.Value)
	}
}
