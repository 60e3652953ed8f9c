package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

const cursorVersion = 1

// Cursor is what the destination stores for one partition. Its notes, which
// are all but Next, go into the State of a dest.Offset as JSON.
type Cursor struct {
	Next    int64  `json:"-"`
	Version int    `json:"version"`
	TopicID string `json:"topicId,omitempty"`
	Epoch   int32  `json:"leaderEpoch"`
	// Table is where the partition's rows have gone, once there are any.
	Table string `json:"table,omitempty"`
	// Columns are those of a mirror that records have filled. A record that lacks
	// one of them clears it; the table's other columns are someone else's.
	Columns []string `json:"columns,omitempty"`
	// KeyFormat is how the topic's keys have been read, unless the config has said so.
	KeyFormat config.Format `json:"keyFormat,omitempty"`
	// Checkpoints tell how far behind a mirror is in time, the oldest first.
	Checkpoints []Checkpoint `json:"checkpoints,omitempty"`
	FirstLoad   firstLoad    `json:"firstLoad,omitzero"`
	// StagedFrom is where the loads had come when the staging table was last found to be gone.
	StagedFrom int64 `json:"stagedFrom,omitempty"`

	// These are what a warehouse says of its merges, as in dest.Progress.
	Waiting bool  `json:"-"`
	Merged  int64 `json:"-"`
}

// Cursors has the cursor of each partition.
type Cursors map[kafka.Partition]Cursor

// NewCursor returns a cursor without notes.
func NewCursor(topicID string, next int64) Cursor {
	return Cursor{Next: next, Version: cursorVersion, TopicID: topicID, Epoch: -1}
}

// Move returns what stores a cursor over the offset from.
func (at Cursor) Move(p kafka.Partition, from int64) dest.Move {
	state, _ := json.Marshal(at) // This cannot fail, since it holds only numbers and text.
	offset := dest.Offset{Topic: p.Topic, Partition: p.Number, Next: at.Next, State: string(state)}
	return dest.Move{Offset: offset, From: from}
}

// InKafka returns where reading goes on.
func (at Cursor) InKafka() kafka.Place {
	return kafka.Place{Next: at.Next, Epoch: at.Epoch, TopicID: at.TopicID}
}

// MovesTo returns what stores other cursors over these.
func (c Cursors) MovesTo(next Cursors) (moves []dest.Move) {
	for _, p := range slices.SortedFunc(maps.Keys(next), kafka.Partition.Compare) {
		from := dest.Nowhere
		if at, stored := c[p]; stored {
			from = at.Next
		}
		moves = append(moves, next[p].Move(p, from))
	}
	return moves
}

// ReadCursor reads what Move has stored.
func ReadCursor(o dest.Offset) (Cursor, error) {
	p := Cursor{Next: o.Next}
	if err := json.Unmarshal([]byte(o.State), &p); err != nil || p.Version != cursorVersion || o.Next < 0 {
		return p, CommandError{health.Stopf("the stored offset of topic %s partition %d was written by a newer auditrelay, or by hand",
			o.Topic, o.Partition).
			WithFix("upgrade auditrelay; or note that row's next_offset, delete the row, and use `auditrelay cursor set`")}
	}
	return p, nil
}

// CursorsOf reads cursors together with the progress of their merges. It passes on the error of the call that returned them.
func CursorsOf(progress []dest.Progress, err error) (Cursors, error) {
	if err != nil {
		return nil, err
	}
	cursors := make(Cursors, len(progress))
	for _, p := range progress {
		at, err := ReadCursor(p.Offset)
		if err != nil {
			return nil, err
		}
		at.Waiting, at.Merged = p.Waiting, p.Merged
		cursors[kafka.Partition{Topic: p.Topic, Number: p.Partition}] = at
	}
	return cursors, nil
}

// cursors reads what is stored, also for partitions that the sink no longer reads.
func (s *Sink) cursors(ctx context.Context) (Cursors, error) {
	offsets, err := s.Replica.Offsets(ctx)
	progress := make([]dest.Progress, len(offsets))
	for i, o := range offsets {
		progress[i].Offset = o
	}
	return CursorsOf(progress, err)
}

// StoredCursors returns the cursors that are stored. A sink that is not set up has none.
func (s *Sink) StoredCursors(ctx context.Context) (Cursors, error) {
	if exists, err := s.Replica.IsSetUp(ctx); !exists {
		return nil, err
	}
	return s.cursors(ctx)
}

// CommandError is an error whose fix is a command on the sink or processor, such as `cursor set` or `processors rebuild`.
// An ad hoc query has no name that a command could take, so it gives another fix.
type CommandError struct{ Err error }

func (e CommandError) Error() string { return e.Err.Error() }
func (e CommandError) Unwrap() error { return e.Err }

// CheckCursor refuses to go on from a cursor where records would be missed. The
// cursor must have been read before the topic and the table, whose name is "" if it does not exist.
func (s *Sink) CheckCursor(p kafka.Partition, at Cursor, topicID string, extent kafka.Extent, table string) error {
	again := fmt.Sprintf("`auditrelay cursor set %s --topic %s --offset earliest`", s.ref(), p.Topic)
	afresh := "empty the table first if its rows should go"
	if s.Rebuild != "" {
		afresh = fmt.Sprintf("that keeps what the old records did, and `%s` does not", s.Rebuild)
	}
	switch {
	case at.IsOfAnotherLog(topicID):
		return CommandError{health.Stopf("topic %s was deleted and recreated, so the stored offsets belong to another log", p.Topic).
			WithFix("to read the new topic from its start, run %s; %s", again, afresh)}
	case at.Next > extent.End:
		return CommandError{health.Stopf("%s ends at offset %d, before the stored offset %d: the topic was recreated, or has lost records",
			p, extent.End, at.Next).
			WithFix("to read it from its start, run %s; %s", again, afresh)}
	case at.Next < extent.Start:
		return CommandError{health.Stopf("retention has passed the stored offset: %s has lost offsets %d to %d, which the sink never read",
			p, at.Next, extent.Start-1).
			WithFix("to go on without them, run %s", s.SeekCommand(p, "earliest"))}
	case at.FirstLoad.Failed:
		return s.errMissedDeletes(p, at)
	case at.Table != "" && at.Table != table:
		return CommandError{health.Stopf("the rows of topic %s went to table %s, which is gone or is no longer the sink's",
			p.Topic, at.Table).WithFix("to fill the table from the start, run %s; "+
			"to go on from here, set each partition to the offset that `cursor show` gives", again)}
	}
	return nil
}

// IsOfAnotherLog reports whether the topic was made again since the cursor was stored. Old brokers have no ids that would tell.
func (at Cursor) IsOfAnotherLog(topicID string) bool {
	return at.TopicID != "" && topicID != "" && at.TopicID != topicID
}

// SeekCommand is how a fix says to set the cursor of one partition.
func (s *Sink) SeekCommand(p kafka.Partition, offset any) health.Plain {
	const command = "`auditrelay cursor set %s --topic %s --partition %d --offset %v`"
	return health.Plain(fmt.Sprintf(command, s.ref(), p.Topic, p.Number, offset))
}

// ExplainLost stops the sink if a read has found that Kafka lost records which were applied. It leaves other errors alone.
func (s *Sink) ExplainLost(err error) error {
	if !errors.Is(err, kafka.ErrLost) {
		return err
	}
	return CommandError{health.Stopf("%w", err).
		WithFix("the table holds rows that the topic does not; to go on, set that offset with `auditrelay cursor set %s`", s.ref())}
}

// ExplainOwnTables returns the error for a sink that cannot read its cursors as it starts.
func ExplainOwnTables(err error) error {
	if !errors.Is(err, dest.ErrChanged) {
		return err
	}
	return CommandError{health.Stopf("the sink's own tables are gone or altered: %w", err).
		WithFix("compare them with `auditrelay sinks print`")}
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
