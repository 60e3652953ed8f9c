package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/survey"
)

// measure takes the offsets from the destination. The group's are only a copy.
func (s *sinkSurveyor) measure(ctx context.Context, v *survey.Sink) error {
	positions, err := s.sink.Positions(ctx, s.cluster)
	if err != nil {
		return err
	}
	unread, beyond := map[kafka.Partition]kafka.Unread{}, false
	for _, p := range positions {
		unread[partitionOf(p)] = kafka.Unread{From: max(p.Next, p.Start), End: p.End}
		v.Problem, beyond = cmp.Or(outOfRange(p), v.Problem), beyond || p.Next > p.End
	}
	if s.name(v, unread); beyond { // the offsets belong to another log, so they measure nothing
		return nil
	}
	backlogs, err := s.cluster.Backlogs(ctx, unread)
	if err != nil {
		return err
	}
	var all kafka.Backlog
	for _, b := range backlogs {
		all.Add(b)
	}
	v.Lag = new(survey.LagOf(all))
	return nil
}

// measureTables is measure for a sink that merges, where one table's trouble is its own.
func (s *sinkSurveyor) measureTables(ctx context.Context, v *survey.Sink) error {
	progress, err := s.sink.Tables(ctx, s.cluster)
	if err != nil {
		return err
	}
	unmerged := map[kafka.Partition]kafka.Unread{}
	for _, t := range progress {
		for _, p := range t.Partitions {
			unmerged[partitionOf(p.Position)] = kafka.Unread{From: max(p.Merged, p.Start), End: p.End}
		}
	}
	s.name(v, unmerged)
	backlogs, err := s.cluster.Backlogs(ctx, unmerged)
	if err != nil {
		return err
	}
	var all survey.Lag
	tables := make([]survey.Table, len(progress))
	for i, t := range progress {
		if tables[i] = tableOf(t, backlogs); tables[i].Lag != nil {
			all.Add(*tables[i].Lag)
		}
	}
	v.Lag, v.Merge = &all, survey.NewMerge(tables)
	return nil
}

func tableOf(t sink.TableProgress, backlogs map[kafka.Partition]kafka.Backlog) survey.Table {
	var all kafka.Backlog
	step, trouble, beyond := survey.StepLoad, t.Trouble, false
	for _, p := range t.Partitions {
		b := backlogs[partitionOf(p.Position)]
		if gone := min(p.Start, p.Next) - p.Merged; gone > 0 { // staged, and no longer in Kafka
			b.Add(kafka.Backlog{Records: gone, Approximate: true})
		}
		before := all
		if all.Add(b); b.Records > 0 && (before.Records == 0 || all.Oldest.Before(before.Oldest)) {
			if step = survey.StepLoad; p.Merged < p.Next {
				step = survey.StepMerge
			}
		}
		if f := outOfRange(p.Position); f != nil && (trouble == nil || trouble.State != health.Stopped) {
			trouble = &health.Report{State: health.Stopped, Reason: f.Message, Fix: f.Fix}
		}
		beyond = beyond || p.Next > p.End
	}
	if beyond {
		return survey.NewTable(t.Table, nil, step, trouble)
	}
	return survey.NewTable(t.Table, new(survey.LagOf(all)), step, trouble)
}

// name lists the topics of some partitions, and their tables.
func (s *sinkSurveyor) name(v *survey.Sink, partitions map[kafka.Partition]kafka.Unread) {
	topics, tables := map[string]bool{}, map[string]bool{}
	for p := range partitions {
		topics[p.Topic] = true
	}
	v.Topics = append(v.Topics, slices.Sorted(maps.Keys(topics))...)
	v.MissingTopics = slices.DeleteFunc(slices.Clone(s.cfg.Topics), func(topic string) bool { return topics[topic] })
	for _, topic := range v.Topics {
		if table, err := s.sink.Table(topic); err == nil && !tables[table] {
			v.Tables, tables[table] = append(v.Tables, table), true
		}
	}
}

func partitionOf(p sink.Position) kafka.Partition {
	return kafka.Partition{Topic: p.Topic, Number: p.Partition}
}

// outOfRange returns nil if the stored offset is in its partition.
func outOfRange(p sink.Position) *health.Finding {
	if p.Start <= p.Next && p.Next <= p.End {
		return nil
	}
	return &health.Finding{
		Check: "offsets", Level: health.Problem, Fix: "`auditrelay doctor` gives the cause, and the command that goes on",
		Message: fmt.Sprintf("the stored offset %d is not in topic %s partition %d, which runs from %d to %d", p.Next, p.Topic, p.Partition, p.Start, p.End),
	}
}
