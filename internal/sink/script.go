package sink

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/record"
)

// Script is the DDL that a sink needs.
type Script struct {
	Sink       string   `json:"sink"`
	Statements []string `json:"statements"`
	Notes      []string `json:"notes"` // on what the statements leave out
}

// Script covers every registered version of each topic's schema. For a table
// that exists, it has only the columns that are missing. It changes nothing.
func (s *Sink) Script(ctx context.Context, cluster *kafka.Cluster) (Script, error) {
	script := Script{Sink: s.cfg.Name, Statements: s.db.Setup(), Notes: []string{}}
	note := func(format string, args ...any) { script.Notes = append(script.Notes, fmt.Sprintf(format, args...)) }
	found, err := cluster.Find(ctx, s.subscription())
	if err != nil {
		return script, err
	}
	topics := s.cfg.Topics
	if topics == nil {
		topics = slices.Sorted(maps.Keys(found))
	}
	var places map[kafka.Partition]place
	isSetUp, unreachable := s.isSetUp(ctx)
	if isSetUp {
		places, _ = s.places(ctx) // without them, the topics show how their keys are written
	}
	formats := storedKeyFormats(places)
	if unreachable != nil {
		note("this assumes that no table exists yet, because the destination could not be read: %v", unreachable)
	}

	var plans []*plan
	byName, filled := map[dest.Name]*plan{}, map[*plan][]string{}
	for _, topic := range topics {
		name, err := s.tableFor(topic)
		if err != nil {
			return script, err
		}
		if byName[name] == nil {
			var existing *dest.Table
			if unreachable == nil {
				if existing, err = s.db.Describe(ctx, name); err != nil {
					return script, err
				}
			}
			byName[name] = s.newPlan(name, existing)
			byName[name].keyFormats = formats
			plans = append(plans, byName[name])
		}
		if s.cfg.Format == config.FormatJSON && !s.cfg.Debezium {
			if !byName[name].exists {
				note("write table %s yourself: JSON has no schema to make it from", name)
			}
			continue
		}
		_, exists := found[topic]
		switch fields, err := byName[name].includeTopic(ctx, cluster, topic, exists); {
		case err != nil && health.KindOf(err) != health.Park:
			return script, err
		case err != nil:
			note("topic %s: %v", topic, err)
		case len(fields) == 0:
			note("topic %s has no schema and no record yet, so table %s is left out", topic, name)
		default:
			filled[byName[name]] = append(filled[byName[name]], fields...)
		}
	}
	for _, p := range plans {
		staging, err := p.stagingScript(ctx, filled[p], unreachable == nil)
		if err != nil {
			note("%v", err)
		}
		script.Statements = slices.Concat(script.Statements, p.statements(), staging)
	}
	return script, nil
}

// includeTopic plans for a topic's registered schemas and for its first record,
// which shows the keys that have no schema. It returns the names of all fields.
func (p *plan) includeTopic(ctx context.Context, cluster *kafka.Cluster, topic string, exists bool) (fields []string, err error) {
	if p.cfg.Debezium {
		return p.includeEvents(ctx, cluster, topic, exists)
	}
	m := p.newMapper(nil)
	m.keyFormats = p.keyFormats
	m.current = &target{Sink: p.Sink, name: p.table.Name}
	if p.exists && m.current.adopt(&p.table) != nil {
		m.current.layout = nil // a table that cannot be a mirror is reported by its own check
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
	sample, err := m.sample(ctx, cluster, topic)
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

func (p *plan) includeShapes(key record.Flat, shapes []*record.Shape) (fields []string, err error) {
	for _, shape := range shapes {
		value := record.Flat{Shape: shape}
		if err := p.include(key, value); err != nil {
			return nil, err
		}
		for _, f := range p.recordFields(key, value) {
			fields = append(fields, f.Name)
		}
	}
	return fields, nil
}

// unlistedShapes returns the shapes of a topic whose subject was not found: those of a
// record, and of the newest schema if the subject exists after all.
func (m *mapper) unlistedShapes(ctx context.Context, sample *kgo.Record) ([]*record.Shape, error) {
	shapes, err := m.values.Branches(ctx, sample.Value)
	if err != nil {
		return nil, err
	}
	newest, err := m.values.LatestShapes(ctx, m.values.Origin.Subject(), sample.Value)
	return append(shapes, newest...), err
}

// sample begins on a record that has a value, or returns nil if none comes soon.
func (m *mapper) sample(ctx context.Context, cluster *kafka.Cluster, topic string) (*kgo.Record, error) {
	first, err := cluster.First(ctx, topic, kafka.HasValue)
	if first == nil || err != nil {
		return nil, err
	}
	m.search = cluster.First
	return m.begin(ctx, first)
}
