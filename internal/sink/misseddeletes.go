package sink

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// searchTime is how long `status` and `doctor` look for missed deletes. A mirror that has
// stopped for them stands within a batch of the gap, so the first fetch finds it.
const searchTime = 10 * time.Second

func (s *Sink) errMissedDeletes(p kafka.Partition, at Cursor) error {
	cause := "nothing shows that the table was up to date within the topic's delete.retention.ms"
	if at.FirstLoad.Failed {
		cause = "nothing shows that the first load took less than the topic's delete.retention.ms"
	}
	table, _ := s.Mode.Table(p.Topic) // It has been named before, so this cannot fail.
	topics := " --topic " + p.Topic
	if s.Config.Table != "" { // which all the topics fill
		topics = ""
	}
	reload := fmt.Sprintf("stop the sink, empty table %s and run `auditrelay cursor set %s%s --offset earliest`",
		table, s.ref(), topics)
	if s.Rebuild != "" {
		reload = "run `" + s.Rebuild + "`"
	}
	if n := len(at.Checkpoints); n > 0 && at.Checkpoints[n-1].AtMs > 0 && at.Checkpoints[n-1].Retention == kafka.RetentionUnknown {
		reload = "allow DescribeConfigs on the topic; if this stays, " + reload
	}
	if at.FirstLoad.Failed {
		reload = "give the topic a delete.retention.ms that outlasts a load; " + reload
	} else if at.isUndated() {
		return OffsetError{health.Stopf("cannot tell whether deletes were missed: %s was compacted before it was read, "+
			"and its offset was stored without a time, as by an earlier release", p).
			WithFix("if it was up to date within the topic's delete.retention.ms, nothing was missed: run %s; otherwise %s",
				s.SeekCommand(p, at.Next), reload)}
	}
	return OffsetError{health.Stopf("deletes may have been missed: %s was compacted before it was read, and %s", p, cause).
		WithFix("%s; or, to go on with rows that may have been deleted, run %s", reload, s.SeekCommand(p, at.Next))}
}

// missedDeletes finds for doctor what would stop a mirror on its way to the end of a topic.
// It gives up on a long backlog, which the sink checks as it reads.
func (v *Snapshot) missedDeletes(ctx context.Context, topic string) error {
	guard := v.sink.newTombstoneGuard(v.Cluster)
	filling := slices.DeleteFunc(slices.Clone(v.Partitions), func(p kafka.Partition) bool {
		at := v.Cursors[p]
		return p.Topic != topic || len(at.history()) == 0 || at.FirstLoad != (firstLoad{})
	})
	if guard == nil || len(filling) == 0 {
		return nil
	}
	extents, err := v.Cluster.Extents(ctx, []string{topic})
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	for _, p := range filling {
		at, extent := v.Cursors[p], extents[p]
		if at.Next < extent.Start || at.Next >= extent.Stable {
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

// MissedDeletes returns the Stop error that a mirror would meet for want of a tombstone, as
// far as a short search of its backlog shows. It changes nothing, and needs no running sink.
func (s *Sink) MissedDeletes(ctx context.Context, cluster *kafka.Cluster) error {
	v, err := s.snapshot(ctx, cluster)
	if err != nil {
		return err
	}
	v.Partitions = slices.DeleteFunc(v.Partitions, func(p kafka.Partition) bool { return v.Position(p).Lag == 0 })
	for _, p := range v.Partitions {
		if at := v.Cursors[p]; at.FirstLoad.Failed {
			return s.errMissedDeletes(p, at)
		}
	}
	bounded, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	for _, topic := range TopicsOf(v.Partitions) {
		switch err := v.missedDeletes(bounded, topic); {
		case bounded.Err() != nil:
			return ctx.Err()
		case err != nil:
			return err
		}
	}
	return nil
}
