package rowmap

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// IncludeTopic adds what a topic's registered schemas need, and its first record, which
// shows the keys that have no schema.
func (p *Migration) IncludeTopic(ctx context.Context, v *sink.Snapshot, topic string) (err error) {
	m := p.NewMapper(v.Cursors, v.Cluster.First, nil)
	_, exists := v.Topics[topic]
	if p.cfg.Debezium {
		return p.includeEvents(ctx, m, topic, exists)
	}
	m.current = p.newTarget(p.Table.Name)
	if p.Exists && m.current.adopt(&p.Table) != nil {
		m.current.layout = nil // A table that cannot be a mirror is reported by its own check.
	}
	shapes, err := m.values.Shapes(ctx, topic+"-value")
	keys := []*record.Shape{record.KeyShape(p.cfg.KeyFormat)}
	if err == nil && (p.cfg.KeyFormat == "" || p.cfg.KeyFormat == config.FormatAvro) {
		keys, err = m.keys.LatestShapes(ctx, topic+"-key", nil)
	}
	var key record.Flat
	if len(keys) > 0 {
		key.Shape = keys[len(keys)-1]
	}
	var sample *kgo.Record
	if err == nil && exists && (key.Shape == nil || len(shapes) == 0) {
		sample, err = m.sample(ctx, topic)
	}
	if sample != nil && err == nil && key.Shape == nil {
		key, err = m.key(ctx, sample)
	}
	if sample != nil && err == nil && len(shapes) == 0 {
		shapes, err = m.unlistedShapes(ctx, sample)
	}
	if err != nil {
		return err
	}
	return p.includeShapes(key, shapes)
}

func (p *Migration) includeShapes(key record.Flat, shapes []*record.Shape) error {
	var names []string
	for _, shape := range shapes {
		value := record.Flat{Shape: shape}
		if err := p.include(key, value); err != nil {
			return err
		}
		for _, f := range slices.Concat(p.cfg.keyFields(p.Table.Name, key), p.cfg.valueFields(p.Table.Name, value)) {
			names = append(names, f.Name)
		}
	}
	p.Fields = append(p.Fields, names...)
	return nil
}

// unlistedShapes returns the shapes of a topic whose subject was not found: those of a
// record, and of the newest schema if the subject exists after all.
func (m *Mapper) unlistedShapes(ctx context.Context, sample *kgo.Record) ([]*record.Shape, error) {
	shapes, err := m.values.Branches(ctx, sample.Value)
	if err != nil {
		return nil, err
	}
	newest, err := m.values.LatestShapes(ctx, m.values.Origin.Subject(), sample.Value)
	return append(shapes, newest...), err
}

// sample begins on a record that has a value, or returns nil if none comes soon.
func (m *Mapper) sample(ctx context.Context, topic string) (*kgo.Record, error) {
	first, err := m.search(ctx, topic, kafka.HasValue)
	if first == nil || err != nil {
		return nil, err
	}
	return m.begin(ctx, first)
}

// includeEvents is IncludeTopic for change events. JSON has no registered
// schemas, so only that of the first record is known.
func (p *Migration) includeEvents(ctx context.Context, m *Mapper, topic string, exists bool) (err error) {
	var shapes, keys []*record.Shape
	if p.cfg.Format == config.FormatAvro {
		shapes, err = m.eventValues.Shapes(ctx, topic+"-value", true)
	}
	if err == nil && len(shapes) > 0 && (p.cfg.KeyFormat == "" || p.cfg.KeyFormat == config.FormatAvro) {
		keys, err = m.eventKeys.Shapes(ctx, topic+"-key", false)
	}
	switch {
	case err != nil:
		return err
	case len(keys) > 0:
		return p.includeShapes(record.Flat{Shape: keys[len(keys)-1]}, shapes)
	case !exists:
		return p.includeShapes(record.Flat{}, shapes)
	}
	sample, err := m.sample(ctx, topic)
	if sample == nil || err != nil {
		return err
	}
	event, err := m.eventValues.Event(ctx, p.cfg.Format, sample.Value, false)
	switch {
	case err != nil:
		return err
	case event.Notices != "":
		return health.Parkf("it holds Debezium's %s, %w", event.Notices, ErrSkipped)
	case event.After.Shape == nil && p.Exists: // Its fields could go to any of the table's columns.
		p.Fields = slices.Concat(p.Fields, p.cfg.namedFields(), namesOf(p.Table.Columns))
		return nil
	}
	key, err := m.eventKey(ctx, sample, &event)
	if err != nil {
		return err
	}
	shape := event.After.Shape
	if event.Documents {
		key.Shape, shape = p.cfg.documentShapes(key)
		if shape == nil {
			return health.Parkf("table %s does not exist, and %s; %s", p.Table.Name, notForFields, documentsFix)
		}
	}
	if shape == nil {
		return health.Parkf("its records have no schema to make table %s from; %s", p.Table.Name, schemalessFix)
	}
	return p.includeShapes(key, append(shapes, shape))
}

// UnknownFields returns the fields that the config names, and that no schema has. Without any schema, there are none.
func (p *Migration) UnknownFields() []string {
	return slices.DeleteFunc(p.cfg.namedFields(), func(f string) bool { return p.Fields == nil || listed(p.Fields, f) || IsPosition(f) })
}
