package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// Position is how far a sink has come in one partition.
type Position struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Stored    bool   `json:"stored"` // if not, Next is where the sink will begin
	Next      int64  `json:"nextOffset"`
	Start     int64  `json:"startOffset"`
	End       int64  `json:"endOffset"`
	Lag       int64  `json:"lag"`
}

// Snapshot is a sink's partitions, as the destination and then Kafka have described them.
type Snapshot struct {
	Cluster    *kafka.Cluster
	Cursors    Cursors
	Topics     map[string]kafka.Found
	Partitions []kafka.Partition

	sink    *Sink
	extents map[kafka.Partition]kafka.Extent
}

// Snapshot reads the stored cursors, and then what Kafka has. It changes nothing, and needs no running sink.
func (s *Sink) Snapshot(ctx context.Context, cluster *kafka.Cluster) (*Snapshot, error) {
	stored, err := s.StoredCursors(ctx)
	if err != nil {
		return nil, err
	}
	return s.Measure(ctx, cluster, stored)
}

// Measure adds Kafka's part to cursors that have been read. It returns what it has found, even with an error.
func (s *Sink) Measure(ctx context.Context, cluster *kafka.Cluster, stored Cursors) (v *Snapshot, err error) {
	v = &Snapshot{Cluster: cluster, Cursors: stored, sink: s}
	if v.Topics, err = s.Topics(ctx, cluster); err != nil {
		return v, err
	}
	partitions := s.PartitionsOf(v.Topics)
	if v.extents, err = cluster.Extents(ctx, TopicsOf(partitions)); err == nil {
		v.Partitions = partitions
	}
	return v, err
}

// Position returns how far the sink has come in one partition.
func (v *Snapshot) Position(p kafka.Partition) Position {
	at, stored := v.Cursors[p]
	extent := v.extents[p]
	if !stored {
		at.Next = extent.Start
	}
	return Position{p.Topic, p.Number, stored, at.Next, extent.Start, extent.End, max(0, extent.End-at.Next)}
}

// Positions returns the position in each partition.
func (v *Snapshot) Positions() []Position {
	positions := []Position{}
	for _, p := range v.Partitions {
		positions = append(positions, v.Position(p))
	}
	return positions
}

// Applied returns the first offset of a partition that the destination does not show yet.
func (v *Snapshot) Applied(p kafka.Partition) int64 { return v.applied(v.Cursors, p) }

func (v *Snapshot) applied(cursors Cursors, p kafka.Partition) int64 {
	switch at, stored := cursors[p]; {
	case !stored:
		return v.extents[p].Start
	case at.Waiting:
		return min(at.Next, at.Merged)
	default:
		return at.Next
	}
}

// Behind counts the offsets that could be read at the time of the snapshot, and that a sink with some cursors has yet to apply.
func (v *Snapshot) Behind(cursors Cursors) (n int64) {
	for _, p := range v.Partitions {
		n += max(0, v.extents[p].Stable-v.applied(cursors, p))
	}
	return n
}

// Size counts the offsets that the sink reads of some topics. Compaction may have left fewer records.
func (v *Snapshot) Size(topics []string) (n int64) {
	for _, p := range v.Partitions {
		if slices.Contains(topics, p.Topic) {
			n += v.extents[p].End - v.extents[p].Start
		}
	}
	return n
}

// Tables returns the topics that go to each table.
func (v *Snapshot) Tables() (map[string][]string, error) {
	tables := map[string][]string{}
	for _, topic := range TopicsOf(v.Partitions) {
		table, err := v.sink.Mode.Table(topic)
		if err != nil {
			return nil, err
		}
		tables[table] = append(tables[table], topic)
	}
	return tables, nil
}

// Ends returns the offsets that would make a new sink skip what its topics now hold.
func (s *Sink) Ends(ctx context.Context, cluster *kafka.Cluster) (moves []dest.Move, _ error) {
	v, err := s.Measure(ctx, cluster, nil)
	for _, p := range v.Partitions {
		moves = append(moves, NewCursor(v.Topics[p.Topic].ID, v.extents[p].Stable).Move(p, dest.Nowhere))
	}
	return moves, err
}

// Await waits until some instance has applied all that the sink's topics now hold.
func (s *Sink) Await(ctx context.Context, cluster *kafka.Cluster) error {
	topics, err := s.Topics(ctx, cluster)
	if err = cmp.Or(err, s.Missing(topics)); err != nil {
		return err
	}
	partitions := s.PartitionsOf(topics)
	ends, err := committedEnds(ctx, cluster, partitions)
	for err == nil {
		var stored Cursors
		if stored, err = s.cursors(ctx); err != nil {
			break
		}
		if !slices.ContainsFunc(partitions, func(p kafka.Partition) bool { return stored[p].Next < ends[p] }) {
			return nil
		}
		err = retry.Sleep(ctx, 100*time.Millisecond)
	}
	return err
}

// ErrRewind is the refusal of a Seek that would go back without Force.
var ErrRewind = errors.New("records would be applied twice")

// Seek stores new offsets, and returns them. Running instances follow within seconds.
// It drops the dead letters of the records that will be read again. Without Force it refuses to read a record
// again, with ErrRewind, and returns dest.ErrMoved if an instance commits meanwhile, since that may have passed the offset.
func (s *Sink) Seek(ctx context.Context, cluster *kafka.Cluster, to flow.Seek) ([]Position, error) {
	if err := s.Replica.SetUp(ctx); err != nil {
		return nil, err
	}
	v, err := s.Snapshot(ctx, cluster)
	if err != nil {
		return nil, err
	}
	v.Partitions = slices.DeleteFunc(v.Partitions, func(p kafka.Partition) bool {
		return to.Topic != "" && p.Topic != to.Topic || to.Partition >= 0 && p.Number != to.Partition
	})
	switch {
	case len(v.Partitions) == 0:
		return nil, health.Usagef("the %s reads no such topic or partition", s.Kind).WithFix("see `auditrelay cursor show %s`", s.ref())
	case len(v.Partitions) > 1 && to.Offset >= 0:
		return nil, health.Usagef("an offset belongs to one partition, and %d are chosen", len(v.Partitions)).
			WithFix("add --topic and --partition, or give earliest or latest")
	}
	before := v.Cursors
	v.Cursors = Cursors{}
	rewound := map[kafka.Partition]int64{}
	var moves []dest.Move
	for _, p := range v.Partitions {
		extent, next := v.extents[p], to.Offset
		switch next {
		case flow.Earliest:
			next = extent.Start
		case flow.Latest:
			next = extent.Stable
		}
		if next < extent.Start || next > extent.End {
			return nil, health.Usagef("%s has no offset %d", p, next).WithFix("give one from %d to %d", extent.Start, extent.End)
		}
		at, from := NewCursor(v.Topics[p.Topic].ID, next), dest.Nowhere
		if old, stored := before[p]; stored {
			from = dest.Anywhere
			if !to.Force && old.Next <= extent.End && !old.IsOfAnotherLog(at.TopicID) {
				from = old.Next
			}
			if next < from {
				return nil, fmt.Errorf("%s has been read up to offset %d, so %w", p, from, ErrRewind)
			}
			s.keepNotes(&at, old, to)
			// Without topic ids, the same offsets may be those of another log.
			if next < old.Next && old.Next <= extent.End && old.TopicID != "" && old.TopicID == at.TopicID {
				rewound[p] = next
			}
		}
		if s.keepsLatest() && at.isUndated() && next > extent.Start && next >= extent.Stable {
			at.Checkpoints = []Checkpoint{{time.Now().UnixMilli(), next, kafka.RetentionUnknown}}
		}
		v.Cursors[p] = at
		moves = append(moves, at.Move(p, from))
	}
	// They are listed before the move, so that none is a letter of the second reading.
	var stale []dest.Letter
	if len(rewound) > 0 {
		stale, err = s.FindLetters(ctx, func(l dest.Letter) bool {
			from, ok := rewound[PartitionOf(RecordOf(l))]
			return ok && l.Offset >= from
		})
	}
	if err != nil {
		return nil, err
	}
	if err := s.Replica.Write(ctx, dest.Batch{Moves: moves}); err != nil {
		return nil, err
	}
	if err := s.Replica.Discard(ctx, stale); err != nil {
		return nil, fmt.Errorf("the offsets are set, but dead letters from them on are left, which a retry would repeat: %w", err)
	}
	return v.Positions(), nil
}

// keepNotes gives a cursor that is being set those notes of the old one that still hold.
func (s *Sink) keepNotes(at *Cursor, old Cursor, to flow.Seek) {
	at.Columns = old.Columns
	if old.TopicID != at.TopicID {
		return
	}
	at.StagedFrom = min(old.StagedFrom, at.Next)
	// Skipping some records says nothing of the deletes among those that follow.
	if s.keepsLatest() && at.Next > old.Next {
		at.Checkpoints, at.FirstLoad = old.history(), old.FirstLoad
	}
	// Reading from the start again is also the way to have the keys' format found again.
	if to.Offset != flow.Earliest {
		at.KeyFormat = old.KeyFormat
	}
}
