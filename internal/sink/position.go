package sink

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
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

func (s *Sink) snapshot(ctx context.Context, cluster *kafka.Cluster) (*Snapshot, error) {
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

// Positions reads the stored offsets and the ends of the partitions that exist.
// It changes nothing, and needs no running sink.
func (s *Sink) Positions(ctx context.Context, cluster *kafka.Cluster) ([]Position, error) {
	v, err := s.snapshot(ctx, cluster)
	if err != nil {
		return nil, err
	}
	positions := []Position{}
	for _, p := range v.Partitions {
		positions = append(positions, v.Position(p))
	}
	return positions, nil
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
	if err = cmp.Or(err, s.missing(topics)); err != nil {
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
