package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// Seek says where a sink is to go on.
type Seek struct {
	Topic     string // "" for all
	Partition int32  // -1 for all
	Offset    int64  // of the next record to read
	// Forward refuses to read a record again, with ErrRewind. It returns dest.ErrMoved if
	// an instance commits meanwhile, since that may have passed the offset.
	Forward bool
}

// ErrRewind is the refusal of a Seek that may only go Forward.
var ErrRewind = errors.New("records would be applied twice")

// Seek stores new offsets, and returns them. Running instances follow within seconds.
// It drops the dead letters of the records that will be read again.
func (s *Sink) Seek(ctx context.Context, cluster *kafka.Cluster, to Seek) ([]Position, error) {
	if err := s.Replica.SetUp(ctx); err != nil {
		return nil, err
	}
	v, err := s.snapshot(ctx, cluster)
	if err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(v.Partitions, func(p kafka.Partition) bool {
		return to.Topic != "" && p.Topic != to.Topic || to.Partition >= 0 && p.Number != to.Partition
	})
	switch {
	case len(chosen) == 0:
		return nil, health.Usagef("the %s reads no such topic or partition", s.Kind).WithFix("see `auditrelay cursor show %s`", s.ref())
	case len(chosen) > 1 && to.Offset >= 0:
		return nil, health.Usagef("an offset belongs to one partition, and %d are chosen", len(chosen)).
			WithFix("add --topic and --partition, or give earliest or latest")
	}
	moved := Cursors{}
	rewound := map[kafka.Partition]int64{}
	var moves []dest.Move
	for _, p := range chosen {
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
		if old, stored := v.Cursors[p]; stored {
			from = dest.Anywhere
			remade := old.Next > extent.End || old.TopicID != "" && at.TopicID != "" && old.TopicID != at.TopicID
			if to.Forward && !remade {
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
		moved[p] = at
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
	v.Cursors = moved
	var positions []Position
	for _, p := range chosen {
		positions = append(positions, v.Position(p))
	}
	return positions, nil
}

// keepNotes gives a cursor that is being set those notes of the old one that still hold.
func (s *Sink) keepNotes(at *Cursor, old Cursor, to Seek) {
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
