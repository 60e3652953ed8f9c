package record

import (
	"context"
	"errors"
	"slices"

	"github.com/auditrelay/auditrelay/internal/avro"
)

// avroShape returns the shape of a key or of a row, with the types that Kafka Connect gave its fields.
func (d *DebeziumReader) avroShape(n *avro.Schema) (*Shape, error) {
	if shape := d.avroShapes[n]; shape != nil {
		return shape, nil
	}
	shape, err := connectShape(new(connectSchemaOf(n, 0)))
	if err != nil {
		return nil, Undecodable(err)
	}
	for i, f := range n.Fields {
		if f.Schema.WithoutNull().Base == avro.Record { // so that a path into it has a type
			shape.Fields[i].schema = f.Schema
		}
	}
	d.avroShapes[n] = shape
	return shape, nil
}

// rowSchema returns the schema of an event's rows, or nil if they are not records.
func rowSchema(n *avro.Schema) *avro.Schema {
	if at, ok := n.Position["after"]; ok && n.Base == avro.Record {
		if after := n.Fields[at].Schema.WithoutNull(); after.Base == avro.Record {
			return after
		}
	}
	return nil
}

func (d *DebeziumReader) avroKey(ctx context.Context, b []byte) (Flat, error) {
	n, body, err := d.reader.open(ctx, b)
	if err != nil {
		return Flat{}, err
	}
	r := newAvroReader(body, d.text)
	n = r.root(n)
	d.outer = r.row(n, d.outer)
	if err := r.finish(&d.text); err != nil {
		return Flat{}, err
	}
	shape, err := d.avroShape(n)
	return Flat{shape, d.outer}, err
}

func (d *DebeziumReader) avroEvent(ctx context.Context, b []byte, withBefore bool) (e ChangeEvent, _ error) {
	n, body, err := d.reader.open(ctx, b)
	if err != nil {
		return e, err
	}
	r := newAvroReader(body, d.text)
	n = r.Branch(n)
	if n.Base != avro.Record && r.Err == nil {
		return e, errNoEvent
	}
	rows := rowSchema(n)
	if rows != nil {
		if e.After.Shape, err = d.avroShape(rows); err != nil {
			return e, err
		}
		e.Before.Shape = e.After.Shape
	}
	for _, f := range n.Fields {
		switch n := r.Branch(f.Schema); {
		case f.Name == "op" && n.Base == avro.String:
			e.Op = string(r.Scalar(n).Bytes)
		case f.Name == "source" && n.Base == avro.Record:
			e.connector = r.connector(n)
		case f.Name == "after" && (n == rows || n.Base == avro.String):
			d.after = r.row(n, d.after)
			e.After.Members = d.after
			e.Documents = n != rows
		case f.Name == "before" && withBefore && rows != nil && n.Base == avro.Record:
			if !slices.EqualFunc(n.Fields, rows.Fields, func(a, b avro.Field) bool { return a.Name == b.Name }) {
				r.Fail(errors.New("before has other fields than after"))
			}
			d.before = r.row(n, d.before)
			e.Before.Members = d.before
		default:
			r.skip(n, 1)
		}
	}
	if e.Op == "" {
		e.Notices = noticesOf(len(n.Fields), n.HasField)
	}
	return e, r.finish(&d.text)
}

// connector reads an event's source, and returns the name of its connector.
func (r *avroReader) connector(source *avro.Schema) []byte {
	name := []byte{}
	for _, f := range source.Fields {
		if n := r.Branch(f.Schema); f.Name == "connector" && n.Base == avro.String {
			name = r.Scalar(n).Bytes
		} else {
			r.skip(n, 2)
		}
	}
	return name
}

// row adds the fields of a record, or else one value.
func (r *avroReader) row(n *avro.Schema, members []Member) []Member {
	fields := n.Fields
	if n.Base != avro.Record {
		fields = []avro.Field{{Schema: n}}
	}
	for i := range fields {
		var m Member
		branch := r.Branch(fields[i].Schema)
		r.member(&m, branch, branch)
		members = append(members, m)
	}
	return members
}

// Shapes returns the shapes of every version of a subject, oldest first. They are the shapes
// of its keys or, if events is set, of the rows in its values.
func (d *DebeziumReader) Shapes(ctx context.Context, subject string, events bool) (shapes []*Shape, _ error) {
	versions, err := d.reader.Registry.Versions(ctx, subject)
	for _, v := range versions {
		n := v.Schema
		if n != nil && events {
			n = rowSchema(n.WithoutNull())
		}
		if n == nil {
			continue
		}
		shape, err := d.avroShape(n.WithoutNull())
		if err != nil {
			return nil, err
		}
		shapes = append(shapes, shape)
	}
	return shapes, err
}
