package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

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
	if s.Progress != nil {
		return CursorsOf(s.Progress(ctx))
	}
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

// CursorError says that a sink cannot go on from its stored offsets. Reading its topics from the start gets past it.
type CursorError struct{ Err error }

func (e CursorError) Error() string { return e.Err.Error() }
func (e CursorError) Unwrap() error { return e.Err }

func errCursor(err error) error { return CommandError{CursorError{err}} }

// CheckCursor refuses to go on from a cursor where records would be missed. The
// cursor must have been read before the topic and the table, whose name is "" if it does not exist.
func (s *Sink) CheckCursor(p kafka.Partition, at Cursor, topicID string, extent kafka.Extent, table string) error {
	again := fmt.Sprintf("`auditrelay cursor set %s --topic %s --offset earliest`", s.ref(), p.Topic)
	fromStart := "run " + again
	if s.Rebuild != "" {
		fromStart = fmt.Sprintf("run `%s`; or, to keep what the old records have written, run %s", s.Rebuild, again)
	} else if !s.NoTables {
		fromStart += "; empty the table first if its rows should go"
	}
	switch {
	case at.IsOfAnotherLog(topicID):
		return errCursor(health.Stopf("topic %s was deleted and recreated, so the stored offsets belong to another log", p.Topic).
			WithFix("to read the new topic from its start, %s", health.Plain(fromStart)))
	case at.Next > extent.End:
		return errCursor(health.Stopf("%s ends at offset %d, before the stored offset %d: the topic was recreated, or has lost records",
			p, extent.End, at.Next).
			WithFix("to read it from its start, %s", health.Plain(fromStart)))
	case at.Next < extent.Start:
		return errCursor(health.Stopf("retention has passed the stored offset: %s has lost offsets %d to %d, which the sink never read",
			p, at.Next, extent.Start-1).
			WithFix("to go on without them, run %s", s.SeekCommand(p, "earliest")))
	case at.FirstLoad.Failed:
		return s.errMissedDeletes(p, at)
	case at.Table != "" && at.Table != table:
		return errCursor(health.Stopf("the rows of topic %s went to table %s, which is gone or is no longer the sink's",
			p.Topic, at.Table).WithFix("to fill the table from the start, run %s; "+
			"to go on from here, set each partition to the offset that `cursor show` gives", again))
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
	return errCursor(health.Stopf("%w", err).
		WithFix("the destination holds what the topic does not; to go on, set that offset with `auditrelay cursor set %s`", s.ref()))
}

// ExplainOwnTables returns the error for a sink that cannot read its cursors as it starts.
func ExplainOwnTables(err error) error {
	if !errors.Is(err, dest.ErrChanged) {
		return err
	}
	return CommandError{health.Stopf("the sink's own tables are gone or altered: %w", err).
		WithFix("compare them with `auditrelay sinks print`")}
}
