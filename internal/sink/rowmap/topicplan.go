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

// IncludeTopic adds to a plan what a topic's registered schemas need, and its first record, which
// shows the keys that have no schema. It returns the names of all fields.
func (t *Tables) IncludeTopic(ctx context.Context, p *TablePlan, v *sink.Snapshot, topic string) (fields []string, err error) {
	m := t.NewMapper(MapperOptions{Stored: v.Cursors, Search: v.Cluster.First})
	_, exists := v.Topics[topic]
	if t.cfg.Debezium {
		return p.includeEvents(ctx, m, topic, exists)
	}
	m.current = t.target(p.Table.Name)
	if p.Exists && m.current.adopt(&p.Table) != nil {
		m.current.layout = nil // A table that cannot be a mirror is reported by its own check.
	}
	shapes, err := m.values.Shapes(ctx, topic+"-value")
	if err != nil {
		return nil, err
	}
	keys := []*record.Shape{record.KeyShape(p.cfg.KeyFormat)}
	if p.cfg.KeyFormat == "" || p.cfg.KeyFormat == config.FormatAvro {
		if keys, err = m.keys.LatestShapes(ctx, topic+"-key", nil); err != nil {
			return nil, err
		}
	}
	var key record.Flat
	if len(keys) > 0 {
		key.Shape = keys[len(keys)-1]
	}
	if !exists || key.Shape != nil && len(shapes) > 0 {
		return p.includeShapes(key, shapes)
	}
	sample, err := m.sample(ctx, topic)
	if sample != nil && err == nil && key.Shape == nil {
		key, err = m.key(ctx, sample)
	}
	if sample != nil && err == nil && len(shapes) == 0 {
		shapes, err = m.unlistedShapes(ctx, sample)
	}
	if err != nil {
		return nil, err
	}
	return p.includeShapes(key, shapes)
}

func (p *TablePlan) includeShapes(key record.Flat, shapes []*record.Shape) (fields []string, err error) {
	for _, shape := range shapes {
		value := record.Flat{Shape: shape}
		if err := p.include(key, value); err != nil {
			return nil, err
		}
		for _, f := range slices.Concat(p.cfg.keyFields(p.Table.Name, key), p.cfg.valueFields(p.Table.Name, value)) {
			fields = append(fields, f.Name)
		}
	}
	return fields, nil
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
func (p *TablePlan) includeEvents(ctx context.Context, m *Mapper, topic string, exists bool) (fields []string, err error) {
	var shapes, keys []*record.Shape
	if p.cfg.Format == config.FormatAvro {
		if shapes, err = m.events.values.Shapes(ctx, topic+"-value", true); err != nil {
			return nil, err
		}
	}
	if len(shapes) > 0 && (p.cfg.KeyFormat == "" || p.cfg.KeyFormat == config.FormatAvro) {
		if keys, err = m.events.keys.Shapes(ctx, topic+"-key", false); err != nil {
			return nil, err
		}
	}
	var key record.Flat
	if len(keys) > 0 {
		key.Shape = keys[len(keys)-1]
	} else if exists {
		sample, err := m.sample(ctx, topic)
		if sample == nil || err != nil {
			return nil, err
		}
		event, err := m.events.values.Event(ctx, p.cfg.Format, sample.Value, false)
		switch {
		case err != nil:
			return nil, err
		case event.Notices != "":
			return nil, health.Parkf("it holds Debezium's %s, %w", event.Notices, ErrSkipped)
		case event.After.Shape == nil && p.Exists:
			return p.columnFields(), nil
		}
		if key, err = m.eventKey(ctx, sample, &event); err != nil {
			return nil, err
		}
		shape := event.After.Shape
		if event.Documents {
			key.Shape, shape = p.cfg.documentShapes(key)
			if shape == nil {
				return nil, health.Parkf("table %s does not exist, and %s; %s", p.Table.Name, notForFields, documentsFix)
			}
		}
		if shape == nil {
			return nil, health.Parkf("its records have no schema to make table %s from; %s", p.Table.Name, schemalessFix)
		}
		shapes = append(shapes, shape)
	}
	return p.includeShapes(key, shapes)
}

// columnFields names the fields that could go to the table's columns.
func (p *TablePlan) columnFields() []string {
	fields := p.cfg.namedFields()
	for _, c := range p.Table.Columns {
		fields = append(fields, c.Name)
	}
	return fields
}

// UnknownFields returns the fields that the config names, and that are not among those of a topic's schemas.
func (p *TablePlan) UnknownFields(fields []string) []string {
	return slices.DeleteFunc(p.cfg.namedFields(), func(field string) bool { return listed(fields, field) || IsPosition(field) })
}
