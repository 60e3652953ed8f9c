package sink

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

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

// newTombstoneGuard returns nil unless the sink mirrors.
func (s *Sink) newTombstoneGuard(cluster *kafka.Cluster) *tombstoneGuard {
	if !s.keepsLatest() {
		return nil
	}
	return &tombstoneGuard{log: cluster, now: time.Now}
}

// TakeCheckpoints gives the cursors the checkpoints that are due. It must be called before
// the first record is read. A busy partition stores its own with its next batch.
func (l *Loader) TakeCheckpoints(ctx context.Context) error {
	if l.guard == nil {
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
	if l.guard == nil {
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
			return to, l.sink.errMissedDeletes(p, from)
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
func (g *tombstoneGuard) mayMissDeletes(ctx context.Context, p kafka.Partition, at Cursor, end int64) (bool, error) {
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
	return to, l.sink.errMissedDeletes(p, failed)
}
