package sink

import (
	"context"
	"fmt"
	"slices"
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
	cause := "nothing shows that the destination was up to date within the topic's delete.retention.ms"
	if at.FirstLoad.Failed {
		cause = "nothing shows that the first load took less than the topic's delete.retention.ms"
	}
	reload := fmt.Sprintf("have the receiver drop what it holds, and run `auditrelay cursor set %s --topic %s --offset earliest`",
		s.ref(), p.Topic)
	if s.Rebuild != "" {
		reload = "run `" + s.Rebuild + "`"
	}
	if n := len(at.Checkpoints); n > 0 && at.Checkpoints[n-1].AtMs > 0 && at.Checkpoints[n-1].Retention == kafka.RetentionUnknown {
		reload = "allow DescribeConfigs on the topic; if this stays, " + reload
	}
	if at.FirstLoad.Failed {
		reload = "give the topic a delete.retention.ms that outlasts a load; " + reload
	} else if at.isUndated() {
		return errCursor(health.Stopf("cannot tell whether deletes were missed: %s was compacted before it was read, "+
			"and its offset was stored without a time, as by an earlier release", p).
			WithFix("if it was up to date within the topic's delete.retention.ms, nothing was missed: run %s; otherwise %s",
				s.SeekCommand(p, at.Next), reload))
	}
	return errCursor(health.Stopf("deletes may have been missed: %s was compacted before it was read, and %s", p, cause).
		WithFix("%s; or, to go on with rows that may have been deleted, run %s", reload, s.SeekCommand(p, at.Next)))
}

// checkpointsPerRetention is how many checkpoints are taken in one delete.retention.ms.
const checkpointsPerRetention = 16

// Checkpoint says that a partition could be read up to End at some time. Kafka starts a
// tombstone's delete.retention.ms when it first compacts it, whatever the record's
// timestamp, and compacts only what can be read. So every tombstone from End on is kept
// until that time plus the retention, at least.
type Checkpoint struct {
	AtMs      int64           `json:"atMs"`
	End       int64           `json:"end"`
	Retention kafka.Retention `json:"deleteRetentionMs"`
}

// firstLoad is the reading of what a partition held when a mirror began. Those tombstones
// may be old, but one matters only if the mirror has read an earlier record of its key, and
// compaction removes such records when it starts the tombstone's time. So the load is right
// if it ends within the retention, or else if all the records that it read are still there.
type firstLoad struct {
	From    int64 `json:"from"`
	End     int64 `json:"end"`
	Records int64 `json:"records"` // read so far
	// Recount is set once it has met a gap too late, and Failed if records were then missing.
	Recount bool `json:"recount,omitempty"`
	Failed  bool `json:"failed,omitempty"`
}

// history returns the checkpoints. A cursor that has led to rows and has none, as earlier
// releases stored it, was last up to date at some unknown time, which is taken to be 1970.
func (at Cursor) history() []Checkpoint {
	if len(at.Checkpoints) == 0 && at.Table != "" {
		return []Checkpoint{{Retention: kafka.RetentionUnknown}}
	}
	return at.Checkpoints
}

// isUndated reports whether nothing tells when the cursor was last up to date.
func (at Cursor) isUndated() bool { return len(at.Checkpoints) == 0 || at.Checkpoints[0].AtMs == 0 }

// needsCheckpoint reports whether the newest checkpoint is too old.
func (at Cursor) needsCheckpoint(now time.Time) bool {
	if len(at.Checkpoints) == 0 {
		return true
	}
	last := at.Checkpoints[len(at.Checkpoints)-1]
	retention := int64(last.Retention)
	if last.Retention == kafka.RetentionUnknown || last.Retention == kafka.NotCompacted {
		retention = (24 * time.Hour).Milliseconds() // Kafka's default
	}
	return now.UnixMilli()-last.AtMs > max(retention/checkpointsPerRetention, WatchInterval.Milliseconds())
}

// NeedsIdleCheckpoint reports whether a checkpoint is worth a transaction of its own.
func (at Cursor) NeedsIdleCheckpoint(now time.Time) bool {
	n := len(at.Checkpoints)
	filled := at.Table != "" || len(at.Columns) > 0 // `cursor set` keeps only the columns
	return filled && at.needsCheckpoint(now) && (n == 0 || at.Checkpoints[n-1].Retention != kafka.NotCompacted)
}

// withCheckpoint adds the newest checkpoint. A cursor that has led to no rows yet begins a first load.
func (at Cursor) withCheckpoint(c Checkpoint) Cursor {
	at.Checkpoints = at.history()
	if len(at.Checkpoints) == 0 && at.Next < c.End {
		at.FirstLoad = firstLoad{From: at.Next, End: c.End}
		at.Checkpoints = []Checkpoint{{c.AtMs, at.Next, c.Retention}}
	}
	kept := at.Checkpoints[:min(len(at.Checkpoints), checkpointsPerRetention)]
	at.Checkpoints = append(slices.Clone(kept), c)
	return at.withoutOldCheckpoints()
}

// withoutOldCheckpoints keeps only the newest of the checkpoints that have been reached.
func (at Cursor) withoutOldCheckpoints() Cursor {
	for len(at.Checkpoints) > 1 && at.Checkpoints[1].End <= at.Next {
		at.Checkpoints = at.Checkpoints[1:]
	}
	return at
}

// keptSince returns a time such that every tombstone which was written since is still there,
// or false if there is none. It goes by the shortest retention that the cursor knows of, since
// raising it brings no tombstone back.
func (at Cursor) keptSince(now time.Time, retention kafka.Retention) (time.Time, bool) {
	for _, c := range at.Checkpoints {
		if c.Retention != kafka.RetentionUnknown {
			retention = min(retention, c.Retention)
		}
	}
	// The margin is for clocks that differ, and for a compaction that was under way at a checkpoint.
	since := now.UnixMilli() - int64(retention-retention/8)
	return time.UnixMilli(max(since, 0)), retention != kafka.RetentionUnknown
}

// wasUpToDateAfter reports whether all that the cursor has yet to read became readable after some time.
func (at Cursor) wasUpToDateAfter(since time.Time) bool {
	return len(at.Checkpoints) > 0 && at.Checkpoints[0].End <= at.Next && at.Checkpoints[0].AtMs > since.UnixMilli()
}
