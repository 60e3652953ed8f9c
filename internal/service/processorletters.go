package service

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// RetryProcessor hands the letters of one kind to the processor again, as if they had just
// arrived. It may be running meanwhile. Their results wait in the outbox for a publisher.
func (s *Service) RetryProcessor(ctx context.Context, p *processor.Processor, cluster *kafka.Cluster, kind processor.LetterKind,
	failed func(letter dest.Letter, reason string)) (all sink.Retried, _ error) {
	if kind == processor.RefusedResult {
		return all, health.Usagef("a parked result is not published again, since it could replace a newer one").
			WithFix("mend the cause; a group's next record then publishes its result, and `auditrelay processors rebuild %s` all of them", p.Name())
	}
	job, err := p.Attach(ctx, cluster)
	if job == nil {
		return all, err
	}
	job.Retrying = true
	// The tables first, as at a start, so that the stream's records join their rows.
	for _, in := range slices.Backward(job.Inputs) {
		tap, err := s.Tap(job, in)
		if err != nil {
			return all, err
		}
		outcome, err := tap.RetryTapped(ctx, cluster, kind == processor.LateRecord, failed)
		if tap.Close(); err != nil {
			return all, err
		}
		all = sink.Retried{Applied: all.Applied + outcome.Applied, Superseded: all.Superseded + outcome.Superseded, Failed: all.Failed + outcome.Failed}
	}
	return all, nil
}
