package rowmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// begin readies the mapper for a record. If headers name the record's Avro schemas, it returns
// a copy with those names in front of key and value, since a dead letter keeps no headers.
func (m *Mapper) begin(ctx context.Context, record *kgo.Record) (*kgo.Record, error) {
	m.values.Origin = registry.Origin{Topic: record.Topic, Time: record.Timestamp, Parked: m.isLetter || record.Timestamp.IsZero()}
	m.keys.Origin = m.values.Origin
	m.keys.Origin.Key = true
	if m.cfg.Debezium {
		m.events.keys.SetOrigin(m.keys.Origin)
		m.events.values.SetOrigin(m.values.Origin)
	}
	keyPrefix := registry.SchemaHeader(record, registry.KeySchemaHeader)
	valuePrefix := registry.SchemaHeader(record, registry.ValueSchemaHeader)
	if keyPrefix == nil && valuePrefix == nil {
		return record, nil
	}
	prefixed := *record
	if valuePrefix != nil && record.Value != nil && m.cfg.Format == config.FormatAvro {
		prefixed.Value = slices.Concat(valuePrefix, record.Value)
	}
	if keyPrefix == nil {
		return &prefixed, nil
	}
	isAvro, err := m.readsAvroKey(ctx, record)
	if isAvro || m.keyPolicy.keepsSchemaName && record.Key != nil {
		prefixed.Key = slices.Concat(keyPrefix, record.Key)
	}
	return &prefixed, err
}

func (m *Mapper) readsAvroKey(ctx context.Context, rec *kgo.Record) (bool, error) {
	if rec.Key == nil || m.keyPolicy.unread {
		return false, nil
	}
	if stated := m.cfg.statedKeyFormat(); stated != "" || !record.KeyNamesSchema(m.registry, rec) {
		return stated == config.FormatAvro, nil
	}
	format, err := m.keyFormat(ctx, rec)
	return format == config.FormatAvro, err
}

// key reads the key of the record that begin has returned.
func (m *Mapper) key(ctx context.Context, rec *kgo.Record) (key record.Flat, err error) {
	if rec.Key == nil {
		return key, nil
	}
	format, err := m.keyFormat(ctx, rec)
	switch {
	case err != nil:
	case format == formatBytes:
		key = m.keys.Bare(record.Member{Kind: row.Bytes, Bytes: rec.Key})
	case format == config.FormatNone && m.cfg.statedKeyFormat() == "":
		// The key has no column and stays unread, but a record that lacks a row key can be told of it.
		key = m.keys.Bare(record.Member{Kind: row.String})
		key.Members[0] = record.Member{}
	default:
		key, err = m.keys.Key(ctx, format, rec.Key)
	}
	if err != nil {
		return record.Flat{}, fmt.Errorf("key: %w", err)
	}
	return key, nil
}

// value reads the value of the record that begin has returned. Connect's JSON
// can wrap a null, and the record then comes back as the tombstone that it means.
func (m *Mapper) value(ctx context.Context, rec *kgo.Record) (_ *kgo.Record, value record.Flat, err error) {
	switch {
	case rec.Value == nil:
	case m.cfg.Format == config.FormatJSON:
		value, err = m.values.ConnectJSON(rec.Value)
	default:
		value, err = m.values.Avro(ctx, rec.Value)
	}
	if errors.Is(err, record.ErrNullPayload) {
		tombstone := *rec
		tombstone.Value = nil
		return &tombstone, value, nil
	}
	return rec, value, err
}

// valueFieldKind returns the type of the column that a field of the present record's value goes to, or 0.
func (m *Mapper) valueFieldKind(field string) row.Kind {
	if m.current == nil {
		return 0
	}
	return m.current.columnKind(cmp.Or(field, bareValue))
}

// keyFieldKind is valueFieldKind for the key.
func (m *Mapper) keyFieldKind(field string) row.Kind {
	switch {
	case m.current == nil, field == "payload": // A table's column of that name is for the value's field.
		return 0
	case field == "":
		kind, _ := m.keyColumn()
		return kind
	default:
		return m.current.columnKind(field)
	}
}

// columnKind returns the type of the column that a field goes to, or 0. One
// of which the config takes only nested fields counts as a record.
func (t *target) columnKind(field string) row.Kind {
	if !t.cfg.picks(field) && t.cfg.reads(field) {
		return row.Record
	}
	if t.layout == nil {
		return 0
	}
	column := t.cfg.columnOf(t.layout.Columns, field)
	if column < 0 || !t.cfg.picks(field) && !slices.Contains(t.layout.key, column) {
		return 0
	}
	return t.layout.Columns[column].Type.Kind
}
