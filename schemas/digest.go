package schemas

import (
	"cmp"
	"encoding/json"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
)

// digestSeed is shared so that digests outlive the Codec that made them, which
// is replaced when the tables change.
var digestSeed = maphash.MakeSeed()

// digester hashes a value as a reader with the current schema would see it.
type digester struct {
	record row.Type // zero for documents
	ignore []string // a document's members
	mask   mask
}

// mask marks what is ignored in a record, by the names of its Avro fields. An ignored field has
// the value nil, and any other field has the mask of the record in it.
type mask map[string]mask

func newDigester(e *entity.Entity) digester {
	if e.Config.Fetch.HTTP != nil {
		return digester{ignore: e.Config.Ignore}
	}
	return digester{record: e.Type}
}

func (g *digester) ignores(member string) bool {
	return slices.ContainsFunc(g.ignore, func(name string) bool { return strings.EqualFold(name, member) })
}

// bind works out which fields of the value schema are ignored.
func (g *digester) bind(n *avro.Schema) {
	g.mask = mask{}
	if g.record.Kind != 0 {
		g.mask.fill(g.record, n)
		return
	}
	for _, option := range n.Options() {
		for i := range option.Fields {
			if at, err := avro.MatchField(&option.Fields[i], g.ignore); at >= 0 || err != nil {
				g.mask[option.Fields[i].Name] = nil
			}
		}
	}
}

func (m mask) fill(t row.Type, n *avro.Schema) {
	for _, option := range n.Options() {
		if t.Kind == row.Array && option.Base == avro.Array {
			m.fill(*t.Elem, option.Elem)
		}
		if t.Kind != row.Record || option.Base != avro.Record {
			continue
		}
		from, _ := avro.MatchColumns(slices.Concat(t.Fields, t.Dropped), option) // such a branch is never written
		for i, column := range from {
			switch f := option.Fields[i]; {
			case column < 0 || column >= len(t.Fields):
			case t.Fields[column].Ignored:
				m[f.Name] = nil
			default:
				m[f.Name] = mask{}
				m[f.Name].fill(t.Fields[column].Type, f.Schema)
			}
		}
	}
}

// hasher tags each value and gives each its length, so that no two states feed
// it the same bytes.
type hasher struct{ maphash.Hash }

func (h *hasher) number(tag byte, v int64) {
	_ = h.WriteByte(tag) // a hash takes every write
	maphash.WriteComparable(&h.Hash, v)
}

func (h *hasher) text(tag byte, v string) {
	h.number(tag, int64(len(v)))
	_, _ = h.WriteString(v)
}

func (g *digester) sumAvro(reader *avro.Schema, d avro.Datum) uint64 {
	var h hasher
	h.SetSeed(digestSeed)
	if d.Schema.Base == avro.Map {
		d.Items = slices.DeleteFunc(d.Items, func(item avro.Datum) bool { return g.ignores(item.Key) })
	}
	h.datum(reader, d, g.mask)
	return h.Sum64()
}

func (h *hasher) datum(reader *avro.Schema, d avro.Datum, m mask) {
	if !d.Schema.IsContainer() {
		h.scalar(d)
		return
	}
	// What the reader cannot resolve is hashed as written, and so differs.
	reader = cmp.Or(avro.BranchFor(reader, d.Schema), d.Schema)
	if d.Schema.Base == avro.Record {
		h.record(reader, d, m)
		return
	}
	if d.Schema.Base == avro.Map {
		slices.SortStableFunc(d.Items, func(a, b avro.Datum) int { return strings.Compare(a.Key, b.Key) })
	}
	h.number(byte(d.Schema.Base), int64(len(d.Items)))
	for _, item := range d.Items {
		h.text('k', item.Key)
		h.datum(reader.Elem, item, m)
	}
}

func (h *hasher) record(reader *avro.Schema, d avro.Datum, m mask) {
	h.text('r', reader.Name)
	for i := range reader.Fields {
		f := &reader.Fields[i]
		below, listed := m[f.Name]
		if listed && below == nil {
			continue
		}
		if at := d.Schema.FieldFor(f); at >= 0 {
			h.datum(f.Schema, d.Items[at], below)
		} else if fallback, err := f.DefaultDatum(); err == nil {
			h.datum(f.Schema, fallback, below)
		} else {
			h.number('?', 0)
		}
	}
}

func (h *hasher) scalar(d avro.Datum) {
	n := d.Schema
	h.number(byte(n.Scalar.Kind), n.Unit+int64(n.Scalar.Scale))
	switch {
	case (n.Base == avro.Float || n.Base == avro.Double) && math.IsNaN(d.Float(n)): // whatever its bits are
		h.number('?', 0)
	case n.Base == avro.Enum:
		h.text('s', n.Symbols[d.Int])
	case d.Big != nil:
		h.text('d', d.Big.Text(16))
	case d.Bytes != nil:
		h.text('s', string(d.Bytes))
	default:
		h.number('i', d.Int)
	}
}

func (g *digester) sumJSON(object map[string]any) uint64 {
	var h hasher
	h.SetSeed(digestSeed)
	maps.DeleteFunc(object, func(name string, _ any) bool { return g.ignores(name) })
	h.typedJSON(g.record, object)
	return h.Sum64()
}

// typedJSON hashes a value as it is wherever t does not describe it.
func (h *hasher) typedJSON(t row.Type, value any) {
	switch v := value.(type) {
	case nil:
		h.number('0', 0)
	case bool:
		h.number('b', 0)
		maphash.WriteComparable(&h.Hash, v)
	case json.Number:
		h.text('n', string(v))
	case string:
		h.text('s', v)
	case []any:
		var elem row.Type
		if t.Kind == row.Array {
			elem = *t.Elem
		}
		h.number('a', int64(len(v)))
		for _, item := range v {
			h.typedJSON(elem, item)
		}
	case map[string]any:
		if t.Kind == row.Record {
			h.jsonRecord(t, v)
			return
		}
		h.number('o', int64(len(v)))
		for _, name := range slices.Sorted(maps.Keys(v)) {
			h.text('k', name)
			h.typedJSON(row.Type{}, v[name])
		}
	}
}

func (h *hasher) jsonRecord(t row.Type, members map[string]any) {
	h.number('r', 0)
	for _, f := range t.Dropped {
		member := members[f.Name]
		if member == nil && f.Type.Kind == row.Array {
			member = []any{}
		}
		h.typedJSON(row.Type{}, member)
	}
	for _, f := range t.Fields {
		member, found := members[f.Name]
		if !found && f.Required && f.Type.Kind == row.Array {
			member = []any{}
		}
		if !f.Ignored {
			h.typedJSON(f.Type, member)
		}
	}
}
