package schemas

import (
	"slices"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

const newFieldFix = "give the column a new field name with `rename` (in fetch.sql, with AS)"

// evolution works out the type that a generated value schema describes. That is
// the tables' type, except where subscribers already know a field as another, or
// know a field that the tables have lost.
type evolution struct {
	kept health.Findings // a warning for each field that keeps an earlier type
}

// evolve returns the type to publish, and its warnings. It takes the subject's versions, the oldest first.
func evolve(t row.Type, versions []registry.Version) (row.Type, health.Findings) {
	var earlier []*avro.Schema
	for _, v := range slices.Backward(versions) {
		if v.Schema != nil {
			earlier = append(earlier, v.Schema)
		}
	}
	var e evolution
	t = e.typeOf(t, earlier, "")
	return t, e.kept
}

// typeOf takes what the versions have at the same path, the latest first. It leaves
// alone a type that can never fit, so that the compatibility check refuses it.
func (e *evolution) typeOf(t row.Type, earlier []*avro.Schema, path string) row.Type {
	switch {
	case len(earlier) == 0:
		return t
	case t.Kind == row.Record:
		return e.record(t, earlier, path)
	case t.Kind == row.Array:
		var elements []*avro.Schema
		for _, n := range earlier {
			if n.Base == avro.Array {
				elements = append(elements, n.Elem.WithoutNull())
			}
		}
		t.Elem = new(e.typeOf(*t.Elem, elements, path+"[]"))
		return t
	}
	was := earlier[0]
	if t.Kind == was.Scalar.Kind && t.Scale == was.Scalar.Scale || !avro.CanKeep(t, was) {
		return t
	}
	e.kept.Warn("schemas", "to publish the new type, "+newFieldFix+", or set topics.public to a new name",
		"field %s keeps its type %s although its column is now %s, so an entity whose value does not fit exactly is parked",
		path, avro.DescribeType(was.Scalar), avro.DescribeType(t))
	return was.Scalar
}

func (e *evolution) record(t row.Type, earlier []*avro.Schema, path string) row.Type {
	if path != "" {
		path += "."
	}
	fields := slices.Clone(t.Fields)
	for i, f := range fields {
		if isKey := f.Required && f.Type.Kind != row.Array; isKey {
			continue
		}
		var before []*avro.Schema
		for _, n := range earlier {
			if at := fieldAt(n, f.Name); at >= 0 {
				before = append(before, n.Fields[at].Schema.WithoutNull())
			}
		}
		fields[i].Type = e.typeOf(f.Type, before, path+f.Name)
	}
	for _, f := range t.Dropped {
		if i := slices.IndexFunc(earlier, func(n *avro.Schema) bool { return fieldAt(n, f.Name) >= 0 }); i >= 0 {
			fields = restore(fields, earlier[i], fieldAt(earlier[i], f.Name))
		}
	}
	return row.Type{Kind: row.Record, Fields: fields}
}

// restore puts a field of an earlier record back, after the nearest one that came
// before it there.
func restore(fields []row.Field, record *avro.Schema, at int) []row.Field {
	f, ok := generatedFrom(record.Fields[at], nil)
	if !ok || f.Required && f.Type.Kind != row.Array { // it could not be written as null or as empty
		return fields
	}
	for _, previous := range slices.Backward(record.Fields[:at]) {
		if i := slices.IndexFunc(fields, func(f row.Field) bool { return avro.EscapeName(f.Name) == previous.Name }); i >= 0 {
			return slices.Insert(fields, i+1, f)
		}
	}
	return slices.Insert(fields, 0, f)
}

// generatedFrom undoes the generator. It fails on what only a user's own schema can
// have, such as a map, or a record that is among its own outer records.
func generatedFrom(f avro.Field, outer []string) (_ row.Field, ok bool) {
	t, ok := rowType(f.Schema.WithoutNull(), outer)
	return row.Field{Name: avro.UnescapeName(f.Name), Type: t, Required: f.Schema.Base != avro.Union}, ok
}

func rowType(n *avro.Schema, outer []string) (_ row.Type, ok bool) {
	switch {
	case n.Base == avro.Array:
		elem, ok := rowType(n.Elem.WithoutNull(), outer)
		return row.Type{Kind: row.Array, Elem: &elem}, ok
	case n.Base == avro.Record && !slices.Contains(outer, n.Name):
		fields := make([]row.Field, len(n.Fields))
		for i, f := range n.Fields {
			if fields[i], ok = generatedFrom(f, append(outer, n.Name)); !ok {
				return row.Type{}, false
			}
		}
		return row.Type{Kind: row.Record, Fields: fields}, true
	default:
		return n.Scalar, n.Scalar.Kind != 0
	}
}

// fieldAt returns the position of the field that is generated for a column, or -1.
func fieldAt(n *avro.Schema, column string) int {
	if name := avro.EscapeName(column); n.HasField(name) {
		return n.Position[name]
	}
	return -1
}
