package sink

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// check describes a table for the first time, unless it is known, and finds what would stop the sink.
func (t *target) check(ctx context.Context, known *dest.Table) (_ health.Findings, err error) {
	if known != nil {
		err = t.adopt(known)
	} else {
		err = t.describe(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := t.checkJSON(); err != nil {
		return nil, err
	}
	return t.db.Check(ctx, cmp.Or(t.table(), &dest.Table{Name: t.name}), t.mirrors())
}

// Check checks everything that the sink rests on, and changes nothing. What one
// failure keeps it from checking is left out.
func (s *Sink) Check(ctx context.Context, cluster *kafka.Cluster) health.Findings {
	var found health.Findings
	isSetUp, err := s.isSetUp(ctx)
	switch {
	case !found.Add("destination", err):
		return found
	case isSetUp:
		found.Pass("destination", "reachable, with the tables %s and %s", s.own.Offsets, s.own.Letters)
	case s.cfg.Create:
		found.Pass("destination", "reachable; `run` will create the tables %s and %s", s.own.Offsets, s.own.Letters)
	default:
		found.Add("destination", s.errNotSetUp())
	}
	var v survey
	if isSetUp {
		v.places, err = s.places(ctx)
		found.Add("offsets", err)
	}
	v.keyFormats = storedKeyFormats(v.places)
	measured := found.Add("topics", s.measure(ctx, cluster, &v))
	if missing := s.missing(v.topics); measured && missing != nil {
		found.Warn("topics", health.FixOf(missing), "%v", missing)
	}
	found.Pass("topics", "%d, with %d partitions to read", len(v.topics), len(v.partitions))

	topics := s.cfg.Topics
	if topics == nil {
		topics = topicsOf(v.partitions)
	}
	for _, topic := range topics {
		s.checkTopic(ctx, &found, cluster, v, topic)
	}
	var lag int64
	for _, p := range v.partitions {
		lag += v.position(p).Lag
	}
	if len(topics) > 0 {
		found.Pass("table", "ready for mode %s", s.cfg.Mode)
	}
	if measured {
		found.Pass("offsets", "%d behind the end", lag)
	}

	if parked, err := s.Parked(ctx); found.Add("dead letters", err) && parked > 0 {
		found.Warn("dead letters", "auditrelay dead-letters list "+s.ref(), "%d parked", parked)
	}
	found.Pass("dead letters", "none")

	// Topics and partitions that share a cause would each repeat it.
	var distinct health.Findings
	for _, f := range found {
		if !slices.Contains(distinct, f) {
			distinct = append(distinct, f)
		}
	}
	return distinct
}

func (s *Sink) checkTopic(ctx context.Context, found *health.Findings, cluster *kafka.Cluster, v survey, topic string) {
	name, err := s.tableFor(topic)
	if !found.Add("table", err) {
		return
	}
	t := &target{Sink: s, name: name, warn: func(message string) {
		found.Warn("table", "add the columns _topic, _partition and _offset, or list the sink's columns", "%s", message)
	}}
	more, err := t.check(ctx, nil)
	if *found = append(*found, more...); !found.Add("table", err) {
		return
	}
	for _, p := range v.partitions {
		if at, stored := v.places[p]; stored && p.Topic == topic {
			found.Add("offsets", s.checkPlace(p, at, v.topics[topic], v.extents[p], t.table()))
		}
	}
	found.Add("offsets", s.missedDeletes(ctx, cluster, topic, v.places, v.partitions))
	if _, exists := v.topics[topic]; exists && s.mirrors() {
		if retention, err := cluster.TombstoneRetention(ctx, topic); found.Add("topics", err) && retention == kafka.RetentionUnknown {
			found.Warn("topics", "allow DescribeConfigs on it, as `auditrelay kafka print` lists",
				"the delete.retention.ms of topic %s cannot be read, so the sink stops whenever compaction overtakes it", topic)
		}
	}
	p := s.newPlan(name, t.table())
	p.keyFormats = v.keyFormats
	if s.cfg.Format != config.FormatAvro && !s.cfg.Debezium {
		p.checkStaging(ctx, found, nil)
		return
	}
	_, exists := v.topics[topic]
	fields, err := p.includeTopic(ctx, cluster, topic, exists)
	if errors.Is(err, errSkipped) {
		return
	}
	if err != nil && health.KindOf(err) == health.Park {
		found.Warn("schemas", "check the sink's format, key and rename", "records of topic %s would be refused: %v", topic, err)
		return
	}
	if !found.Add("schemas", err) {
		return
	}
	if p.checkStaging(ctx, found, fields); !s.cfg.Create {
		found.Add("table", p.refusal())
	} else if len(p.statements()) > 0 {
		found.Pass("table", "`run` will create or widen %s, as `sinks print` shows", name)
	}
	if len(fields) == 0 {
		return
	}
	for _, f := range positions() {
		fields = append(fields, f.Name)
	}
	named := slices.Clone(s.cfg.Columns)
	for _, pair := range s.cfg.Rename {
		named = append(named, pair.From)
	}
	for _, field := range named {
		if !listed(fields, field) {
			found.Warn("schemas", "correct the sink's columns or rename", "no schema of topic %s has a field %s", topic, field)
		}
	}
}
