package sinkflow

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/merge"
)

// measure takes the offsets from the destination. The group's are only a copy.
func (s *reporter) measure(ctx context.Context, cluster *kafka.Cluster, v *report) error {
	positions, err := s.sink.Positions(ctx, cluster)
	if err != nil {
		return err
	}
	topics := map[string]bool{}
	for _, p := range positions {
		topics[p.Topic] = true
		v.Problem = cmp.Or(OutOfRange(p), v.Problem)
	}
	s.name(v, topics)
	v.Lag, err = LagOf(ctx, cluster, positions)
	return err
}

// LagOf measures what follows some positions. It returns nil if one is past its
// partition's end, since the offsets then belong to another log.
func LagOf(ctx context.Context, cluster *kafka.Cluster, positions []sink.Position) (*flow.Lag, error) {
	unread := map[kafka.Partition]kafka.Unread{}
	for _, p := range positions {
		if p.Next > p.End {
			return nil, nil
		}
		unread[partitionOf(p)] = kafka.Unread{From: max(p.Next, p.Start), End: p.End}
	}
	backlogs, err := cluster.Backlogs(ctx, unread)
	if err != nil {
		return nil, err
	}
	var all kafka.Backlog
	for _, b := range backlogs {
		all.Add(b)
	}
	return new(flow.LagOf(all)), nil
}

// measureTables is measure for a sink that merges, where one table's trouble is its own.
func (s *reporter) measureTables(ctx context.Context, warehouse *merge.Warehouse, cluster *kafka.Cluster, v *report) error {
	progress, err := warehouse.Progress(ctx, s.sink, cluster)
	if err != nil {
		return err
	}
	unmerged, topics := map[kafka.Partition]kafka.Unread{}, map[string]bool{}
	for _, t := range progress {
		for _, p := range t.Partitions {
			unmerged[partitionOf(p.Position)] = kafka.Unread{From: max(p.Merged, p.Start), End: p.End}
			topics[p.Topic] = true
		}
	}
	s.name(v, topics)
	backlogs, err := cluster.Backlogs(ctx, unmerged)
	if err != nil {
		return err
	}
	var all flow.Lag
	tables := make([]flow.Table, len(progress))
	for i, t := range progress {
		tables[i] = tableOf(t, backlogs)
		if tables[i].Lag != nil {
			all.Add(*tables[i].Lag)
		}
	}
	v.Lag = &all
	v.Merge = flow.NewTables(tables)
	return nil
}

func tableOf(t merge.TableProgress, backlogs map[kafka.Partition]kafka.Backlog) flow.Table {
	var all kafka.Backlog
	step, trouble, beyond := flow.StepLoad, t.Trouble, false
	for _, p := range t.Partitions {
		b := backlogs[partitionOf(p.Position)]
		if gone := min(p.Start, p.Next) - p.Merged; gone > 0 { // staged, and no longer in Kafka
			b.Add(kafka.Backlog{Records: gone, Approximate: true})
		}
		before := all
		all.Add(b)
		if b.Records > 0 && (before.Records == 0 || all.Oldest.Before(before.Oldest)) {
			step = flow.StepLoad
			if p.Merged < p.Next {
				step = flow.StepMerge
			}
		}
		if f := OutOfRange(p.Position); f != nil && (trouble == nil || trouble.State != health.Stopped) {
			trouble = &health.Report{State: health.Stopped, Reason: f.Message, Fix: f.Fix}
		}
		beyond = beyond || p.Next > p.End
	}
	if beyond {
		return flow.NewTable(t.Table, nil, step, trouble)
	}
	return flow.NewTable(t.Table, new(flow.LagOf(all)), step, trouble)
}

// name lists the topics that exist, their tables, and the topics that are missing.
func (s *reporter) name(v *report, topics map[string]bool) {
	tables := map[string]bool{}
	v.Topics = append(v.Topics, slices.Sorted(maps.Keys(topics))...)
	v.MissingTopics = slices.DeleteFunc(slices.Clone(s.cfg.Topics), func(topic string) bool { return topics[topic] })
	for _, topic := range v.Topics {
		if table, err := s.sink.Mode.Table(topic); err == nil && !tables[table] {
			v.Tables = append(v.Tables, table)
			tables[table] = true
		}
	}
}

func partitionOf(p sink.Position) kafka.Partition {
	return kafka.Partition{Topic: p.Topic, Number: p.Partition}
}

// OutOfRange returns nil if the stored offset is in its partition.
func OutOfRange(p sink.Position) *health.Finding {
	if p.Start <= p.Next && p.Next <= p.End {
		return nil
	}
	return &health.Finding{
		Check: "offsets", Level: health.Problem, Fix: "`auditrelay doctor` gives the cause, and the command that goes on",
		Message: fmt.Sprintf("the stored offset %d is not in topic %s partition %d, which runs from %d to %d",
			p.Next, p.Topic, p.Partition, p.Start, p.End),
	}
}
