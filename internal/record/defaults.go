package record

import (
	"strings"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Default returns what a field is in a record that lacks it. That is null if
// it has no default, or one that means nothing, such as a decimal of no bytes.
func (f Field) Default() Member {
	if f.defaultValue == nil {
		return Member{}
	}
	body, err := avro.AppendDefault(nil, f.schema, f.defaultValue)
	if err != nil {
		return Member{}
	}
	r := newAvroReader(body, nil)
	r.connectTypes = connectTypeCache{}
	var m Member
	r.field(&m, &f)
	if r.End() != nil {
		return Member{}
	}
	return m
}

// DefaultJSON is Default as JSON, or "" for null.
func (f Field) DefaultJSON() string {
	if m := f.Default(); m.Kind != 0 {
		return string(m.AppendJSON(nil))
	}
	return ""
}

// DefaultAt returns the default of a field, at any depth, that a written shape lacks, or else null.
// It applies only where the record at the path parent is not null; that is "" for the whole value.
func (s *Shape) DefaultAt(path string, written *Shape) (m Member, parent string) {
	steps := strings.Split(path, ".")
	reader, writer := s, written
	for i, step := range steps {
		at := reader.index(step)
		if at < 0 {
			break
		}
		field := reader.Fields[at]
		if !writer.Has(step) && !writer.Has(field.Aliases...) {
			m = field.Default()
			if i+1 < len(steps) {
				t, _ := s.NestedType(path)
				holder := Flat{&Shape{Fields: []Field{field}}, []Member{m}}
				m, _, _ = holder.Nested(strings.Join(steps[i:], "."), t) // a default fits its own schema
			}
			return m, strings.Join(steps[:i], ".")
		}
		old := writer.index(step)
		if old < 0 || writer.Fields[old].Members() == nil {
			break
		}
		reader = &Shape{Fields: field.Members()}
		writer = &Shape{Fields: writer.Fields[old].Members()}
	}
	return Member{}, ""
}

// IsNull reports whether a field of an Avro record, at any depth, is null or absent.
func (f Flat) IsNull(path string) bool {
	if at := f.Shape.index(path); at >= 0 {
		return f.Members[at].Kind == 0
	}
	m, _, _ := f.Nested(path, row.Type{}) // what cannot be found is absent
	return m.Kind == 0
}
