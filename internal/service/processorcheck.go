package service

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
)

// CheckProcessor checks everything that a processor rests on, and changes nothing.
func (s *Service) CheckProcessor(ctx context.Context, name string) (found health.Findings) {
	p, err := s.Processor(name)
	if !found.Add("statement", err) {
		return found
	}
	defer p.Close()
	cluster, err := kafka.New(s.Config.Name, s.Config.Kafka)
	if !found.Add("config", err) {
		return found
	}
	defer cluster.Close()
	found, job := p.Check(ctx, cluster)
	if job != nil {
		s.checkOffsets(ctx, job, cluster, &found)
	} else if found.Err() != nil {
		found.Skip("offsets", "", "a problem above is in the way")
	}
	// Inputs and partitions that share a cause would each repeat it.
	var distinct health.Findings
	for _, f := range found {
		if !slices.Contains(distinct, f) {
			distinct = append(distinct, f)
		}
	}
	return distinct
}

// lostSchema is CheckSchemas for callers that need no registry, and so take one that does not answer for no proof.
func lostSchema(ctx context.Context, job *processor.Job, cluster *kafka.Cluster) error {
	if err := job.CheckSchemas(ctx, cluster); health.Halts(err) {
		return err
	}
	return nil
}

func (s *Service) checkOffsets(ctx context.Context, job *processor.Job, cluster *kafka.Cluster, found *health.Findings) {
	var lag int64
	for _, in := range job.Inputs {
		if tap, err := s.Tap(job, in); found.Add("offsets", err) {
			lag += tap.CheckTapped(ctx, cluster, found)
			tap.Close()
		}
	}
	found.Pass("offsets", "%d behind the end", lag)
}
