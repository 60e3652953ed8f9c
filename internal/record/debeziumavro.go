package record

import (
	"context"
	"errors"
	"slices"

	"github.com/auditrelay/auditrelay/internal/avro"
)

// open starts on the Confluent wire format.
func (d *DebeziumReader) open(ctx context.Context, b []byte) (r avroReader, n *avro.Schema, err error) {
	n, body, err := d.flat.open(ctx, b)
	if err != nil {
		return r, nil, err
	}
	r = newAvroReader(body, d.text)
	n = r.Branch(n)
	return r, n, nil
}

func (d *DebeziumReader) finish(r *avroReader) error {
	if d.text = r.text; r.End() != nil {
		return undecodable(r.End())
	}
	return nil
}

func (d *DebeziumReader) rowOf(n *avro.Schema) (*connectRow, error) {
	if r := d.byNode[n]; r != nil {
		return r, nil
	}
	r, err := newConnectRow(new(connectSchemaOf(n, 0)))
	if err != nil {
		return nil, undecodable(err)
	}
	for i, f := range n.Fields {
		if f.Schema.WithoutNull().Base == avro.Record { // so that a path into it has a type
			r.shape.Fields[i].schema = f.Schema
		}
	}
	if d.byNode == nil {
		d.byNode = map[*avro.Schema]*connectRow{}
	}
	d.byNode[n] = r
	return r, nil
}

// afterOf returns the schema of an event's rows, or nil if they are not records.
func afterOf(n *avro.Schema) *avro.Schema {
	if at, ok := n.Position["after"]; ok && n.Base == avro.Record {
		if after := n.Fields[at].Schema.WithoutNull(); after.Base == avro.Record {
			return after
		}
	}
	return nil
}

func (d *DebeziumReader) avroKey(ctx context.Context, b []byte) ([]Member, *connectRow, error) {
	r, n, err := d.open(ctx, b)
	if err != nil {
		return nil, nil, err
	}
	d.outer = r.row(n, d.outer)
	if err := d.finish(&r); err != nil {
		return nil, nil, err
	}
	key, err := d.rowOf(n.WithoutNull())
	return d.outer, key, err
}

func (d *DebeziumReader) avroEnvelope(ctx context.Context, b []byte, withBefore bool) (*envelope, error) {
	r, n, err := d.open(ctx, b)
	if err != nil {
		return nil, err
	}
	e, after := new(envelope), afterOf(n)
	if after != nil {
		if e.row, err = d.rowOf(after); err != nil {
			return nil, err
		}
	}
	for _, f := range n.Fields {
		switch n := r.Branch(f.Schema); {
		case f.Name == "op" && n.Base == avro.String:
			e.op = r.Scalar(n).Bytes
		case f.Name == "source" && n.Base == avro.Record:
			e.connector = r.connector(n)
		case f.Name == "after" && (n == after || n.Base == avro.String):
			d.after = r.row(n, d.after)
			e.after, e.documents = d.after, n != after
		case f.Name == "before" && withBefore && after != nil && n.Base == avro.Record:
			if !slices.EqualFunc(n.Fields, after.Fields, func(a, b avro.Field) bool { return a.Name == b.Name }) {
				r.Fail(errors.New("before has other fields than after"))
			}
			d.before = r.row(n, d.before)
			e.before = d.before
		default:
			r.skip(n, 1)
		}
	}
	if n.Base != avro.Record && r.Err == nil {
		return e, nil
	}
	if len(e.op) == 0 {
		e.notices = noticesOf(len(n.Fields), func(field string) bool { _, ok := n.Position[field]; return ok })
	}
	return e, d.finish(&r)
}

// connector reads an event's source.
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

// row adds the fields of a record, or else one value, leaving times in their ticks.
func (r *avroReader) row(n *avro.Schema, members []Member) []Member {
	if n.Base != avro.Record {
		return append(members, r.value(n))
	}
	for _, f := range n.Fields {
		members = append(members, r.value(f.Schema))
	}
	return members
}

func (r *avroReader) value(schema *avro.Schema) (m Member) {
	n := r.Branch(schema)
	r.member(&m, n, n)
	return m
}

// Shapes returns those of every version of a subject, oldest first: of its keys,
// or with events, of the rows in its values.
func (d *DebeziumReader) Shapes(ctx context.Context, subject string, events bool) ([]*Shape, error) {
	if !d.flat.Registry.Configured() {
		return nil, nil
	}
	versions, err := d.flat.Registry.Versions(ctx, subject)
	if err != nil {
		return nil, err
	}
	var shapes []*Shape
	for _, v := range versions {
		n := v.Schema
		if n != nil && events {
			n = afterOf(n.WithoutNull())
		}
		if n == nil {
			continue
		}
		r, err := d.rowOf(n.WithoutNull())
		if err != nil {
			return nil, err
		}
		shapes = append(shapes, r.shape)
	}
	return shapes, nil
}
