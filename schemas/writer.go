package schemas

import (
	"context"
	"encoding/json"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Writer writes flat records under one subject, for a topic that is no entity's.
type Writer struct {
	subject
	encode avro.RecordEncoder
}

// NewWriter derives a schema from fields that are scalars. It does no I/O.
func NewWriter(subjectName, namespace, name string, fields []row.Field) (*Writer, error) {
	name = avro.EscapeName(capitalize(name))
	schema := recordSchema{"record", name, avroNamespace(namespace), new(generator).fields(fields, nil)}
	text, _ := json.MarshalIndent(schema, "", "  ") // these types always marshal
	w := &Writer{subject: subject{File: File{name + ".avsc", subjectName, string(text) + "\n"}, result: true}}
	var err error
	if w.node, err = avro.Parse(w.Schema); err == nil {
		w.encode, err = avro.CompileRecord(fields, w.node)
	}
	return w, err
}

// Check finds the schema in the registry, or else that it could be registered.
func (w *Writer) Check(ctx context.Context, r *registry.Client) error {
	err := w.check(ctx, r)
	if err == nil && w.id == 0 && !r.AutoRegister() {
		return health.Stopf("subject %s does not have the schema %s, and registry.auto_register is false", w.Subject, w.Name).
			WithFix("register the files from `auditrelay schemas print`")
	}
	return err
}

// Register must succeed before Append is used.
func (w *Writer) Register(ctx context.Context, r *registry.Client) (registry.SchemaID, error) {
	err := w.Check(ctx, r)
	if err == nil {
		err = w.register(ctx, r)
	}
	return registry.SchemaID{Subject: w.Subject, ID: w.id, Fingerprint: registry.Fingerprint(w.node)}, err
}

// Append writes a record in the Confluent wire format. Its error is a Park error.
func (w *Writer) Append(b []byte, values []any) ([]byte, error) {
	b, err := w.encode(registry.AppendHeader(b, w.id), values)
	if err != nil {
		return nil, unencodable(err)
	}
	return b, nil
}
