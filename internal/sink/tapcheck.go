package sink

import (
	"context"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// CheckTapped adds what would stop a tap at its stored offsets. It changes nothing.
func (s *Sink) CheckTapped(ctx context.Context, cluster *kafka.Cluster, found *health.Findings) (lag int64) {
	v, err := s.survey(ctx, cluster)
	if !found.Add("offsets", err) {
		return 0
	}
	if missing := s.missing(v.topics); missing != nil {
		found.Warn("offsets", "create it", "%v", missing)
	}
	for _, p := range v.partitions {
		if at, stored := v.places[p]; stored {
			found.Add("offsets", s.checkPlace(p, at, v.topics[p.Topic], v.extents[p], &s.tap.Table))
		}
		lag += v.position(p).Lag
	}
	found.Add("offsets", s.missedDeletes(ctx, cluster, s.cfg.Topics[0], v.places, v.partitions))
	return lag
}
