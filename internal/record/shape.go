package record

import (
	"context"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/row"
)

// shapeOf returns the shape of a schema's values, or of those in one branch of it.
func (f *Reader) shapeOf(schema, n *avro.Schema) *Shape {
	if shape := f.shapes[n]; shape != nil {
		return shape
	}
	shape := &Shape{Bare: n.Base != avro.Record, record: n}
	if shape.Bare {
		shape.Fields = []Field{f.shapeField(avro.Field{Schema: n})}
	}
	for _, field := range n.Fields {
		shape.Fields = append(shape.Fields, f.shapeField(field))
	}
	if hidesBranch(schema, n) {
		shape.branch = []byte(n.Name)
		shape.Fields = append(shape.Fields, Field{Name: branchLabel(n), Type: row.Type{Kind: row.String}})
	}
	f.shapes[n] = shape
	return shape
}

func (f *Reader) shapeField(from avro.Field) Field {
	s := Field{Name: from.Name, Aliases: from.Aliases, Type: flatType(from.Schema), schema: from.Schema, fallback: from.Default}
	if n := from.Schema.WithoutNull(); connectTypeOf(n) != nil && n.Scalar.Kind != 0 && f.columnKind(s.Name) == n.Scalar.Kind {
		s.Type, s.asWritten = n.Scalar, true
	}
	s.skipped = s.Name != "" && s.Type.Kind == row.Record && f.Skip != nil && f.Skip(s.Name) &&
		!slices.ContainsFunc(s.Aliases, func(alias string) bool { return !f.Skip(alias) })
	return s
}

// flatType is the one scalar type that a schema's values have, null aside, or else Record.
func flatType(n *avro.Schema) row.Type {
	var types []row.Type
	for _, option := range n.Options() {
		if t := connectTypeOf(option); t != nil {
			types = append(types, t.Type)
		} else if option.Base != avro.Null {
			types = append(types, option.Scalar)
		}
	}
	if len(types) != 1 || types[0].Kind == 0 {
		return row.Type{Kind: row.Record}
	}
	return types[0]
}

// Shapes returns those of every version of a subject, oldest first. There are
// none if the subject does not exist, or no registry is configured.
func (f *Reader) Shapes(ctx context.Context, subject string) ([]*Shape, error) {
	if !f.Registry.Configured() {
		return nil, nil
	}
	versions, err := f.Registry.Versions(ctx, subject)
	if err != nil {
		return nil, err
	}
	var shapes []*Shape
	for _, v := range versions {
		shapes = append(shapes, f.shapesOf(v.Schema)...)
	}
	return shapes, nil
}

// Branches returns the shapes that the schema of some Avro bytes allows.
func (f *Reader) Branches(ctx context.Context, b []byte) ([]*Shape, error) {
	n, _, err := f.open(ctx, b)
	return f.shapesOf(n), err
}

// shapesOf takes nil for a schema that is not Avro.
func (f *Reader) shapesOf(schema *avro.Schema) (shapes []*Shape) {
	if schema == nil || f.reset(nil) != nil {
		return nil
	}
	for _, option := range schema.Options() {
		if option.Base != avro.Null {
			shapes = append(shapes, f.shapeOf(schema, option))
		}
	}
	return shapes
}

// branchField is the field that names which record of a union a value is.
const branchField = "_branch"

// hidesBranch reports whether the JSON of a union's branch could be that of another branch.
func hidesBranch(n *avro.Schema, branch *avro.Schema) bool {
	if branch.Base != avro.Record {
		return false
	}
	for _, other := range n.Branches {
		if other != branch && (other.Base == avro.Record || other.Base == avro.Map) {
			return true
		}
	}
	return false
}

// branchLabel is branchField, with more underscores if the record has a field of that name.
func branchLabel(n *avro.Schema) string {
	for label := branchField; ; label = "_" + label {
		if _, taken := n.Position[label]; !taken {
			return label
		}
	}
}

// Members returns the fields of one that is a record, or else nil.
func (f Field) Members() []Field {
	if f.Type.Kind != row.Record || f.schema == nil {
		return nil
	}
	var record *avro.Schema
	for _, option := range f.schema.Options() {
		if option.Base != avro.Null && (record != nil || option.Base != avro.Record) {
			return nil
		}
		if option.Base == avro.Record {
			record = option
		}
	}
	if record == nil {
		return nil
	}
	var members []Field
	for _, field := range record.Fields {
		members = append(members, new(Reader).shapeField(field))
	}
	return members
}

// LatestShapes returns the shapes of a subject's newest schema: one, or one for each branch of a
// union. There are none unless the subject exists and holds Avro. Given a key or value
// that names a schema, it waits for a registry that may be lagging.
func (f *Reader) LatestShapes(ctx context.Context, subject string, written []byte) ([]*Shape, error) {
	n, err := f.Registry.LatestSchema(ctx, subject, written)
	return f.shapesOf(n), err
}

// Names returns an Avro record's name and then its aliases. They have no namespace,
// since that is how Avro matches a reader's record with a writer's.
func (s *Shape) Names() (names []string) {
	if s.record == nil || s.Bare {
		return nil
	}
	for _, name := range append([]string{s.record.Name}, s.record.Aliases...) {
		names = append(names, name[strings.LastIndexByte(name, '.')+1:])
	}
	return names
}

// Has reports whether a shape has a field under any of some names, in any case.
func (s *Shape) Has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return s.index(name) >= 0 })
}

func (s *Shape) index(name string) int {
	return findName(len(s.Fields), func(i int) string { return s.Fields[i].Name }, name)
}

func (s *Shape) field(name string) (Field, bool) {
	if at := s.index(name); at >= 0 {
		return s.Fields[at], true
	}
	return Field{}, false
}

// LatestShapeFor returns what the shape of a value has become in a subject's newest schema, or nil.
// While the registry is down, its last answer stands.
func (f *Reader) LatestShapeFor(ctx context.Context, subject string, value []byte, written *Shape) (*Shape, error) {
	names := written.Names()
	if names == nil {
		return nil, nil
	}
	n, err := f.Registry.LatestOrKnown(ctx, subject, value)
	for _, shape := range f.shapesOf(n) {
		if slices.Contains(shape.Names(), names[0]) {
			return shape, nil
		}
	}
	return nil, err
}
