package sink

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// Check checks everything that the sink rests on, and changes nothing. What one
// failure keeps it from checking is left out.
func (s *Sink) Check(ctx context.Context, cluster *kafka.Cluster) health.Findings {
	var found health.Findings
	isSetUp, err := s.Replica.IsSetUp(ctx)
	if !found.Add("destination", err) {
		return found
	}
	found = append(found, s.Replica.Check(ctx)...)
	var stored Cursors
	if isSetUp {
		stored, err = s.cursors(ctx)
		found.Add("offsets", err)
	}
	v, err := s.Measure(ctx, cluster, stored)
	measured := found.Add("topics", err)
	if missing := s.Missing(v.Topics); measured && missing != nil {
		found.Warn("topics", health.FixOf(missing), "%v", missing)
	}
	found.Pass("topics", "%d, with %d partitions to read", len(v.Topics), len(v.Partitions))

	topics := s.Config.Topics
	if topics == nil {
		topics = TopicsOf(v.Partitions)
	}
	for _, topic := range topics {
		s.Mode.CheckTopic(ctx, &found, v, topic)
	}
	if s.NoTables {
		found.Pass("destination", "reachable")
	} else if len(topics) > 0 {
		found.Pass("table", "ready for mode %s", s.Config.Mode)
	}
	if measured {
		found.Pass("offsets", "%d behind the end", v.lag())
	}

	if parked, err := s.Parked(ctx); found.Add("dead letters", err) && parked > 0 {
		found.Warn("dead letters", "auditrelay dead-letters list "+s.ref(), "%d parked", parked)
	}
	found.Pass("dead letters", "none")
	return Distinct(found)
}

// Distinct leaves out repeated findings, which come from inputs, topics and partitions that share a cause.
func Distinct(found health.Findings) (distinct health.Findings) {
	for _, f := range found {
		if !slices.Contains(distinct, f) {
			distinct = append(distinct, f)
		}
	}
	return distinct
}

// CheckInput is the part of Check that concerns a processor's input: what would stop it at its stored offsets.
func (s *Sink) CheckInput(ctx context.Context, cluster *kafka.Cluster, found *health.Findings) (lag int64) {
	v, err := s.Snapshot(ctx, cluster)
	if !found.Add("offsets", err) {
		return 0
	}
	if missing := s.Missing(v.Topics); missing != nil {
		found.Warn("offsets", "create it", "%v", missing)
	}
	table, _ := s.Mode.Table(s.Config.Topics[0]) // The processor has named it, so this cannot fail.
	v.checkCursors(ctx, found, s.Config.Topics[0], table)
	return v.lag()
}

func (v *Snapshot) lag() (lag int64) {
	for _, p := range v.Partitions {
		lag += v.Position(p).Lag
	}
	return lag
}

// CheckCursors returns an error unless every stored offset is a place in its topic as that is now.
func (v *Snapshot) CheckCursors() (err error) {
	for _, p := range v.Partitions {
		if at, stored := v.Cursors[p]; stored {
			err = cmp.Or(err, v.sink.CheckCursor(p, at, v.Topics[p.Topic].ID, v.extents[p], at.Table))
		}
	}
	return err
}

// checkCursors adds what would stop a topic at its stored cursors. The table is "" if it does not exist.
func (v *Snapshot) checkCursors(ctx context.Context, found *health.Findings, topic, table string) {
	var partitions []kafka.Partition
	for _, p := range v.Partitions {
		if at, stored := v.Cursors[p]; stored && p.Topic == topic {
			found.Add("offsets", v.sink.CheckCursor(p, at, v.Topics[topic].ID, v.extents[p], table))
			partitions = append(partitions, p)
		}
	}
	found.Add("offsets", v.missedDeletes(ctx, partitions))
}

// CheckTopic is checkCursors, and also warns if the sink cannot tell how long the topic keeps its tombstones.
func (v *Snapshot) CheckTopic(ctx context.Context, found *health.Findings, topic, table string) {
	v.checkCursors(ctx, found, topic, table)
	if _, exists := v.Topics[topic]; !exists || !v.sink.keepsLatest() {
		return
	}
	if retention, err := v.Cluster.TombstoneRetention(ctx, topic); found.Add("topics", err) && retention == kafka.RetentionUnknown {
		found.Warn("topics", "allow DescribeConfigs on it, as `auditrelay kafka print` lists",
			"the delete.retention.ms of topic %s cannot be read, so the sink stops whenever compaction overtakes it", topic)
	}
}

// MissedDeletes returns the Stop error that a mirror would meet for want of a tombstone, as
// far as a short search of its backlog shows. It changes nothing, and needs no running sink.
func (s *Sink) MissedDeletes(ctx context.Context, cluster *kafka.Cluster) error {
	v, err := s.Snapshot(ctx, cluster)
	if err != nil {
		return err
	}
	for _, p := range v.Partitions {
		if at := v.Cursors[p]; at.FirstLoad.Failed && v.Position(p).Lag > 0 {
			return s.errMissedDeletes(p, at)
		}
	}
	return v.missedDeletes(ctx, v.Partitions)
}

// missedDeletes gives up on a long backlog, which the sink checks as it reads. A mirror that has
// stopped for missed deletes stands within a batch of the gap, so the first fetch finds it.
func (v *Snapshot) missedDeletes(ctx context.Context, partitions []kafka.Partition) error {
	bounded, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	guard := tombstoneGuard{v.Cluster, time.Now}
	for _, p := range partitions {
		at, extent := v.Cursors[p], v.extents[p]
		filling := v.sink.keepsLatest() && len(at.history()) > 0 && at.FirstLoad == firstLoad{}
		if !filling || at.Next < extent.Start || at.Next >= extent.Stable {
			continue
		}
		switch doubt, err := guard.mayMissDeletes(bounded, p, at, extent.Stable); {
		case bounded.Err() != nil:
			return ctx.Err()
		case err != nil:
			return err
		case doubt:
			return v.sink.errMissedDeletes(p, at)
		}
	}
	return nil
}
