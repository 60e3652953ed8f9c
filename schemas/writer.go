package schemas

import (
	"context"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Writer writes flat records under one subject, for a topic that is no entity's.
type Writer struct {
	subject
	encode avro.SliceEncoder
}

// NewWriter derives a schema from fields that are scalars. It does no I/O.
func NewWriter(subjectName, namespace, name string, fields []row.Field) (*Writer, error) {
	name = avro.EscapeName(capitalize(name))
	text := schemaText(name, namespace, new(generator).fields(fields, nil))
	w := &Writer{subject: subject{File: File{name + ".avsc", subjectName, text}, result: true}}
	var err error
	if w.parsed, err = avro.Parse(w.Schema); err == nil {
		w.encode, err = avro.CompileRecord(fields, w.parsed)
	}
	return w, err
}

// Check finds the schema in the registry, or else that it could be registered.
func (w *Writer) Check(ctx context.Context, r *registry.Client) error {
	err := w.check(ctx, r)
	if err == nil && w.id == 0 && !r.AutoRegister {
		return w.notRegistered().WithFix("register the files from `auditrelay schemas print`")
	}
	return err
}

// Register must succeed before Append is used.
func (w *Writer) Register(ctx context.Context, r *registry.Client) (registry.SchemaID, error) {
	err := w.Check(ctx, r)
	if err == nil {
		err = w.register(ctx, r)
	}
	return registry.SchemaID{Subject: w.Subject, ID: w.id, Fingerprint: registry.Fingerprint(w.parsed)}, err
}

// Append writes a record in the Confluent wire format. Its error is a Park error.
func (w *Writer) Append(b []byte, values []any) ([]byte, error) {
	b, err := w.encode(registry.AppendHeader(b, w.id), values)
	if err != nil {
		return nil, unencodable(err)
	}
	return b, nil
}
