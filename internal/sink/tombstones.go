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
// how recently it was written, as the checkpoints in the places or an earlier record tell.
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
	if !s.mirrors() {
		return nil
	}
	return &tombstoneGuard{log: cluster, now: time.Now}
}

// takeCheckpoints gives the places the checkpoints that are due. It must be called before
// the first record is read. A busy partition stores its own with its next batch.
func (l *loader) takeCheckpoints(ctx context.Context) error {
	if l.guard == nil {
		return nil
	}
	now := l.guard.now()
	var due []kafka.Partition
	for p, at := range l.places {
		if at.needsCheckpoint(now) {
			due = append(due, p)
		}
	}
	extents, err := l.guard.log.Extents(ctx, topicsOf(due))
	if err != nil {
		return err
	}
	retentions := map[string]kafka.Retention{}
	for _, topic := range topicsOf(due) {
		if retentions[topic], err = l.guard.log.TombstoneRetention(ctx, topic); err != nil {
			return err
		}
	}
	idle := map[kafka.Partition]place{}
	for _, p := range due {
		extent, measured := extents[p]
		if !measured {
			return errTopicsChanged
		}
		was := l.places[p]
		at := was.withCheckpoint(checkpoint{now.UnixMilli(), extent.Stable, retentions[p.Topic]})
		if was.needsIdleCheckpoint(now) && at.Next >= extent.Stable {
			idle[p] = at
		} else {
			l.places[p] = at
		}
	}
	return l.storePlaces(ctx, idle)
}

// tally is what some entries hold of one partition.
type tally struct{ records, markers int64 }

func tallies(entries []entry) map[kafka.Partition]*tally {
	all := map[kafka.Partition]*tally{}
	var current *tally
	for i := range entries {
		e, p := &entries[i], partitionOf(&entries[i])
		if i == 0 || p != partitionOf(&entries[i-1]) {
			if all[p] == nil {
				all[p] = new(tally)
			}
			current = all[p]
		}
		if e.target != nil {
			current.records++
		} else if e.record.Attrs.IsControl() { // any other entry only stands for offsets that were passed over
			current.markers++
		}
	}
	return all
}

// checkTombstones refuses entries among which a delete may be missing. Otherwise it
// brings the notes of the places that follow them up to date.
func (l *loader) checkTombstones(ctx context.Context, entries []entry, reached map[kafka.Partition]place) error {
	if l.guard == nil {
		return nil
	}
	for p, read := range tallies(entries) {
		from, to := l.places[p], reached[p]
		var doubt bool
		if read.records+read.markers < to.Next-from.Next && !from.FirstLoad.Recount {
			var err error
			if doubt, err = l.guard.mayMissDeletes(ctx, p, from, to.Next); err != nil {
				return err
			}
		}
		if from.FirstLoad == (firstLoad{}) {
			if doubt {
				return l.errMissedDeletes(p, from)
			}
			reached[p] = to.withoutOldCheckpoints()
			continue
		}
		to.FirstLoad.Records += read.records
		to.FirstLoad.Recount = to.FirstLoad.Recount || doubt
		if to.Next >= to.FirstLoad.End {
			var err error
			if to, err = l.endFirstLoad(ctx, p, to); err != nil {
				return err
			}
		}
		reached[p] = to.withoutOldCheckpoints()
	}
	return nil
}

// mayMissDeletes reports whether compaction has removed an offset between a place and end
// that may be old enough to have held an expired tombstone.
func (g *tombstoneGuard) mayMissDeletes(ctx context.Context, p kafka.Partition, at place, end int64) (bool, error) {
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

func (l *loader) endFirstLoad(ctx context.Context, p kafka.Partition, to place) (place, error) {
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
		to.Checkpoints = []checkpoint{{now.UnixMilli(), to.Next, retention}}
		return to, nil
	}
	// This is stored, or the stopped sink would read the whole partition at each try.
	failed := l.places[p]
	failed.FirstLoad.Failed = true
	if err := l.storePlaces(ctx, map[kafka.Partition]place{p: failed}); err != nil {
		return to, err
	}
	return to, l.errMissedDeletes(p, failed)
}
