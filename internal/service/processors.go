package service

import (
	"context"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// Processor parses a processor's statement. It does no I/O, and the caller closes it.
func (s *Service) Processor(name string) (*processor.Processor, error) {
	return s.openProcessor(name, new(meter))
}

// openProcessor times what the processor does by itself, which is all but its inputs' batches.
func (s *Service) openProcessor(name string, m *meter) (*processor.Processor, error) {
	cfg, err := s.Config.Processor(name)
	if err != nil {
		return nil, err
	}
	p, err := processor.New(s.Config, cfg, s.Registry, func(opts dest.Options) (dest.Database, error) {
		db, err := postgres.New(opts)
		return meteredDestination{db, m}, err
	})
	if err == nil {
		if err = p.CheckStanding(); err != nil {
			p.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("processor %s: %w", cfg.Name, err)
	}
	return p, nil
}

func (s *Service) newProcessor(cfg config.Processor) (*processor.Processor, error) {
	return processor.New(s.Config, cfg, s.Registry, func(opts dest.Options) (dest.Database, error) { return postgres.New(opts) })
}

// Origin finds where a processor that starts at the latest record begins.
func (s *Service) Origin(p *processor.Processor, cluster *kafka.Cluster) processor.Origin {
	return func(ctx context.Context, stream *processor.Input) ([]dest.Move, error) {
		return sink.NewTap(s.Config, p.Sink(stream), s.Registry, nil, dest.Options{}, &stream.Tap).Ends(ctx, cluster)
	}
}

// Tap opens the sink that feeds one of a job's inputs. It does no I/O, and the caller closes it.
func (s *Service) Tap(job *processor.Job, in *processor.Input) (*sink.Sink, error) {
	return s.openTap(job, in, func(db dest.Database) dest.Database { return db })
}

// openTap has the sink write to whatever wrap makes of its database.
func (s *Service) openTap(job *processor.Job, in *processor.Input, wrap func(dest.Database) dest.Database) (*sink.Sink, error) {
	own := job.Options(in.Name)
	db, err := postgres.New(own)
	if err != nil {
		return nil, err
	}
	return sink.NewTap(s.Config, job.Sink(in), s.Registry, wrap(job.Guard(db)), own, &in.Tap), nil
}
