package sink

import (
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/kafka"
)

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
