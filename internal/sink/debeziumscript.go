package sink

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/record"
)

// includeEvents is includeTopic for change events. JSON has no registered
// schemas, so only that of the first record is known.
func (p *plan) includeEvents(ctx context.Context, cluster *kafka.Cluster, topic string, exists bool) (fields []string, err error) {
	m := p.newMapper(nil)
	m.keyFormats = p.keyFormats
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
		sample, err := m.sample(ctx, cluster, topic)
		if sample == nil || err != nil {
			return nil, err
		}
		event, err := m.events.values.Event(ctx, p.cfg.Format, sample.Value, false)
		switch {
		case err != nil:
			return nil, err
		case event.Notices != "":
			return nil, health.Parkf("it holds Debezium's %s, %w", event.Notices, errSkipped)
		case event.After.Shape == nil && p.exists:
			return p.columnFields(), nil
		}
		if key, err = m.eventKey(ctx, sample, &event); err != nil {
			return nil, err
		}
		shape := event.After.Shape
		if event.Documents {
			if key.Shape, shape = p.documentShapes(key); shape == nil {
				return nil, health.Parkf("table %s does not exist, and %s; %s", p.table.Name, notForFields, documentsFix)
			}
		}
		if shape == nil {
			return nil, health.Parkf("its records have no schema to make table %s from; %s", p.table.Name, schemalessFix)
		}
		shapes = append(shapes, shape)
	}
	return p.includeShapes(key, shapes)
}

// columnFields names the fields that could go to the table's columns.
func (p *plan) columnFields() []string {
	fields := slices.Clone(p.cfg.Columns)
	for _, c := range p.table.Columns {
		fields = append(fields, c.Name)
	}
	for _, pair := range p.cfg.Rename {
		fields = append(fields, pair.From)
	}
	return fields
}
