package sink

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pipeline"
)

// tombstoneGuard keeps a mirror from passing an offset that may have held a tombstone
// which has expired. The offset itself does not show what it held, so the guard goes by
// how recently it was written, as the checkpoints in the cursors or an earlier record tell.
type tombstoneGuard struct {
	log topicLog
	now func() time.Time
}

// topicLog is what the guard asks of a kafka.Cluster.
type topicLog interface {
	Extents(ctx context.Context, topics []string) (map[kafka.Partition]kafka.Extent, error)
	TombstoneRetention(ctx context.Context, topic string) (kafka.Retention, error)
	WrittenSince(ctx context.Context, p kafka.Partition, since time.Time, dated func(*kgo.Record) bool) (int64, error)
	HasGaps(ctx context.Context, p kafka.Partition, from, to int64) (bool, error)
	CountRecords(ctx context.Context, p kafka.Partition, from, to int64) (int64, error)
}

// TakeCheckpoints gives the cursors the checkpoints that are due. It must be called before
// the first record is read. A busy partition stores its own with its next batch.
func (l *Loader) TakeCheckpoints(ctx context.Context) error {
	if !l.run.Sink.keepsLatest() {
		return nil
	}
	now := l.guard.now()
	var due []kafka.Partition
	for p, at := range l.Cursors {
		if at.needsCheckpoint(now) {
			due = append(due, p)
		}
	}
	extents, err := l.guard.log.Extents(ctx, TopicsOf(due))
	if err != nil {
		return err
	}
	retentions := map[string]kafka.Retention{}
	for _, topic := range TopicsOf(due) {
		if retentions[topic], err = l.guard.log.TombstoneRetention(ctx, topic); err != nil {
			return err
		}
	}
	idle := Cursors{}
	for _, p := range due {
		extent, measured := extents[p]
		if !measured {
			return ErrTopicsChanged
		}
		was := l.Cursors[p]
		at := was.withCheckpoint(Checkpoint{now.UnixMilli(), extent.Stable, retentions[p.Topic]})
		if was.NeedsIdleCheckpoint(now) && at.Next >= extent.Stable {
			idle[p] = at
		} else {
			l.Cursors[p] = at
		}
	}
	return l.StoreCursors(ctx, idle)
}

// checkTombstones refuses to move a partition's cursor past entries among which a delete
// may be missing. Otherwise it returns the new cursor, with its notes brought up to date.
func (l *Loader) checkTombstones(ctx context.Context, p kafka.Partition, to Cursor, read *tally) (_ Cursor, err error) {
	if !l.run.Sink.keepsLatest() {
		return to, nil
	}
	from := l.Cursors[p]
	var doubt bool
	if read.records+read.markers < to.Next-from.Next && !from.FirstLoad.Recount {
		if doubt, err = l.guard.mayMissDeletes(ctx, p, from, to.Next); err != nil {
			return to, err
		}
	}
	if from.FirstLoad == (firstLoad{}) {
		if doubt {
			return to, l.run.Sink.errMissedDeletes(p, from)
		}
		return to.withoutOldCheckpoints(), nil
	}
	to.FirstLoad.Records += read.records
	to.FirstLoad.Recount = to.FirstLoad.Recount || doubt
	if to.Next >= to.FirstLoad.End {
		to, err = l.endFirstLoad(ctx, p, to)
	}
	return to.withoutOldCheckpoints(), err
}

// mayMissDeletes reports whether compaction has removed an offset between a cursor and end
// that may be old enough to have held an expired tombstone.
func (g tombstoneGuard) mayMissDeletes(ctx context.Context, p kafka.Partition, at Cursor, end int64) (bool, error) {
	retention, err := g.log.TombstoneRetention(ctx, p.Topic)
	if err != nil {
		return false, err
	}
	if since, known := at.keptSince(g.now(), retention); known {
		if since.UnixMilli() == 0 || at.wasUpToDateAfter(since) { // the former if no tombstone ever expires
			return false, nil
		}
		recent, err := g.log.WrittenSince(ctx, p, since, isDatedByEnricher)
		if err != nil || recent <= at.Next {
			return false, err
		}
		end = min(end, recent)
	}
	return g.log.HasGaps(ctx, p, at.Next, end)
}

// isDatedByEnricher reports whether a record's timestamp is when an enricher sent it.
func isDatedByEnricher(r *kgo.Record) bool { return kafka.Header(r, pipeline.AuditIDHeader) != "" }

func (l *Loader) endFirstLoad(ctx context.Context, p kafka.Partition, to Cursor) (Cursor, error) {
	load := to.FirstLoad
	to.FirstLoad = firstLoad{}
	if !load.Recount {
		return to, nil
	}
	now := l.guard.now()
	retention, err := l.guard.log.TombstoneRetention(ctx, p.Topic)
	if err != nil {
		return to, err
	}
	extents, err := l.guard.log.Extents(ctx, []string{p.Topic})
	if err != nil {
		return to, err
	}
	left, err := l.guard.log.CountRecords(ctx, p, max(load.From, extents[p].Start), to.Next)
	if err != nil {
		return to, err
	}
	if left == load.Records {
		to.Checkpoints = []Checkpoint{{now.UnixMilli(), to.Next, retention}}
		return to, nil
	}
	// This is stored, or the stopped sink would read the whole partition at each try.
	failed := l.Cursors[p]
	failed.FirstLoad.Failed = true
	if err := l.StoreCursors(ctx, Cursors{p: failed}); err != nil {
		return to, err
	}
	return to, l.run.Sink.errMissedDeletes(p, failed)
}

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
		return CommandError{health.Stopf("cannot tell whether deletes were missed: %s was compacted before it was read, "+
			"and its offset was stored without a time, as by an earlier release", p).
			WithFix("if it was up to date within the topic's delete.retention.ms, nothing was missed: run %s; otherwise %s",
				s.SeekCommand(p, at.Next), reload)}
	}
	return CommandError{health.Stopf("deletes may have been missed: %s was compacted before it was read, and %s", p, cause).
		WithFix("%s; or, to go on with rows that may have been deleted, run %s", reload, s.SeekCommand(p, at.Next))}
}
