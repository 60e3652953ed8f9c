package sink

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// begin readies the mapper for a record. If headers name the record's Avro schemas, it returns
// a copy with those names in front of key and value, since a dead letter keeps no headers.
func (m *mapper) begin(ctx context.Context, record *kgo.Record) (*kgo.Record, error) {
	// A letter has no time, unless a dater has found it.
	isLetter := record.Timestamp.IsZero() || m.dater != nil
	m.values.Origin = registry.Origin{Topic: record.Topic, Time: record.Timestamp, Parked: isLetter}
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
	// A processor's results may repeat a key that it does not read, and they have no headers either.
	keepsName := m.tap != nil && !m.mirrors() && !m.tapped.readsKey && record.Key != nil
	isAvro, err := m.readsAvroKey(ctx, record)
	if isAvro || keepsName {
		prefixed.Key = slices.Concat(keyPrefix, record.Key)
	}
	return &prefixed, err
}

func (m *mapper) readsAvroKey(ctx context.Context, rec *kgo.Record) (bool, error) {
	if rec.Key == nil || m.tap != nil && !m.tapped.readsKey {
		return false, nil
	}
	if stated := m.statedKeyFormat(); stated != "" || !record.KeyNamesSchema(m.registry, rec) {
		return stated == config.FormatAvro, nil
	}
	format, err := m.keyFormat(ctx, rec)
	return format == config.FormatAvro, err
}

// value reads the value of the record that begin has returned. Connect's JSON
// can wrap a null, and the record then comes back as the tombstone that it means.
func (m *mapper) value(ctx context.Context, rec *kgo.Record) (_ *kgo.Record, value record.Flat, err error) {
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

// takenAs returns the type of the column that a field of the present record goes to, or 0.
func (m *mapper) takenAs(part dest.Part, field string) row.Kind {
	switch {
	case m.tap != nil:
		at := slices.IndexFunc(m.tap.Takes, func(t dest.Take) bool { return t.From == part && strings.EqualFold(t.Field, field) })
		if at < 0 {
			return 0
		}
		return m.tap.Table.Columns[at].Type.Kind
	case m.current == nil:
		return 0
	case part == dest.FromValue:
		return m.current.columnKind(cmp.Or(field, bareValue))
	case field == "":
		kind, _ := m.keyColumn()
		return kind
	case field == "payload": // a table's column of that name is for the value's field
		return 0
	default:
		return m.current.columnKind(field)
	}
}

// columnKind returns the type of the column that a field goes to, or 0. One
// of which the config takes only nested fields counts as a record.
func (t *target) columnKind(field string) row.Kind {
	if !t.picks(field) && t.reads(field) {
		return row.Record
	}
	if t.layout == nil {
		return 0
	}
	column := t.columnOf(t.layout.Columns, field)
	if column < 0 || !t.picks(field) && !slices.Contains(t.layout.key, column) {
		return 0
	}
	return t.layout.Columns[column].Type.Kind
}
