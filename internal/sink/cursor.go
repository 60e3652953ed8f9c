package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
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

// survey is a sink's partitions, as the destination and then Kafka describe them.
type survey struct {
	partitions []kafka.Partition
	places     map[kafka.Partition]place
	topics     map[string]kafka.Found
	extents    map[kafka.Partition]kafka.Extent
	keyFormats keyFormats // only for Check
}

func (s *Sink) survey(ctx context.Context, cluster *kafka.Cluster) (survey, error) {
	var v survey
	exists, err := s.isSetUp(ctx)
	if exists {
		v.places, err = s.places(ctx)
	}
	if err != nil {
		return v, err
	}
	err = s.measure(ctx, cluster, &v)
	return v, err
}

// measure fills in Kafka's part of a survey.
func (s *Sink) measure(ctx context.Context, cluster *kafka.Cluster, v *survey) (err error) {
	if v.topics, err = cluster.Find(ctx, s.subscription()); err != nil {
		return err
	}
	partitions := s.partitionsOf(v.topics)
	if v.extents, err = cluster.Extents(ctx, topicsOf(partitions)); err == nil {
		v.partitions = partitions
	}
	return err
}

func (v survey) position(p kafka.Partition) Position {
	at, stored := v.places[p]
	extent := v.extents[p]
	if !stored {
		at.Next = extent.Start
	}
	return Position{p.Topic, p.Number, stored, at.Next, extent.Start, extent.End, max(0, extent.End-at.Next)}
}

// Positions reads the stored offsets and the ends of the partitions that exist.
// It changes nothing, and needs no running sink.
func (s *Sink) Positions(ctx context.Context, cluster *kafka.Cluster) ([]Position, error) {
	v, err := s.survey(ctx, cluster)
	if err != nil {
		return nil, err
	}
	positions := []Position{}
	for _, p := range v.partitions {
		positions = append(positions, v.position(p))
	}
	return positions, nil
}

// The offsets of a Seek that stand for the ends of each partition.
const (
	Earliest int64 = -2
	Latest   int64 = -1
)

// Seek says where a sink is to go on.
type Seek struct {
	Topic     string // "" for all
	Partition int32  // -1 for all
	Offset    int64  // of the next record to read
	// Forward refuses to read a record again, with ErrRewind. It returns dest.ErrMoved if
	// a copy commits meanwhile, since that may have passed the offset.
	Forward bool
}

// ErrRewind is the refusal of a Seek that may only go Forward.
var ErrRewind = errors.New("records would be applied twice")

// Seek stores new offsets, and returns them. Running copies follow within seconds.
// It drops the dead letters of the records that will be read again.
func (s *Sink) Seek(ctx context.Context, cluster *kafka.Cluster, to Seek) ([]Position, error) {
	if err := s.setUp(ctx); err != nil {
		return nil, err
	}
	v, err := s.survey(ctx, cluster)
	if err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(v.partitions, func(p kafka.Partition) bool {
		return to.Topic != "" && p.Topic != to.Topic || to.Partition >= 0 && p.Number != to.Partition
	})
	switch kind, _, _ := strings.Cut(s.ref(), ":"); {
	case len(chosen) == 0:
		return nil, health.Usagef("the %s reads no such topic or partition", kind).WithFix("see `auditrelay cursor show %s`", s.ref())
	case len(chosen) > 1 && to.Offset >= 0:
		return nil, health.Usagef("an offset belongs to one partition, and %d are chosen", len(chosen)).
			WithFix("add --topic and --partition, or give earliest or latest")
	}
	places := map[kafka.Partition]place{}
	rewound := map[kafka.Partition]int64{}
	var moves []dest.Move
	for _, p := range chosen {
		extent, next := v.extents[p], to.Offset
		switch next {
		case Earliest:
			next = extent.Start
		case Latest:
			next = extent.Stable
		}
		if next < extent.Start || next > extent.End {
			return nil, health.Usagef("%s has no offset %d", p, next).WithFix("give one from %d to %d", extent.Start, extent.End)
		}
		at, from := newPlace(v.topics[p.Topic].ID, next), dest.Nowhere
		if old, stored := v.places[p]; stored {
			at.Columns, from = old.Columns, dest.Anywhere
			if remade := old.Next > extent.End || old.TopicID != "" && at.TopicID != "" && old.TopicID != at.TopicID; to.Forward && !remade {
				if from = old.Next; next < from {
					return nil, fmt.Errorf("%s has been read up to offset %d, so %w", p, from, ErrRewind)
				}
			}
			// Skipping some records says nothing of the deletes among those that follow.
			if s.mirrors() && next > old.Next && old.TopicID == at.TopicID {
				at.Checkpoints, at.FirstLoad = old.history(), old.FirstLoad
			}
			if old.TopicID == at.TopicID {
				at.StagedFrom = min(old.StagedFrom, next)
			}
			// Reading from the start again is also the way to have the keys' format found again.
			if old.TopicID == at.TopicID && to.Offset != Earliest {
				at.KeyFormat = old.KeyFormat
			}
			// Without topic ids, the same offsets may be those of another log.
			if next < old.Next && old.Next <= extent.End && old.TopicID != "" && old.TopicID == at.TopicID {
				rewound[p] = next
			}
		}
		if s.mirrors() && at.isUndated() && next > extent.Start && next >= extent.Stable {
			at.Checkpoints = []checkpoint{{time.Now().UnixMilli(), next, kafka.RetentionUnknown}}
		}
		places[p], moves = at, append(moves, at.move(p, from))
	}
	// Listed before the move, so that none is a letter of the second reading.
	stale, err := s.lettersFrom(ctx, rewound)
	if err != nil {
		return nil, err
	}
	if err := s.jump(ctx, moves); err != nil {
		return nil, err
	}
	if err := s.drop(ctx, stale); err != nil {
		return nil, fmt.Errorf("the offsets are set, but dead letters from them on are left, which a retry would repeat: %w", err)
	}
	v.places = places
	var positions []Position
	for _, p := range slices.SortedFunc(maps.Keys(places), kafka.Partition.Compare) {
		positions = append(positions, v.position(p))
	}
	return positions, nil
}

func (s *Sink) jump(ctx context.Context, moves []dest.Move) error {
	if !s.merges() {
		return s.writeTx(ctx, func(tx dest.Tx) error { return tx.Advance(ctx, moves) })
	}
	offsets := make([]dest.Offset, len(moves))
	for i, m := range moves {
		offsets[i] = m.Offset
	}
	return s.warehouse.Seek(ctx, offsets)
}
