// Package service picks the back ends that a config names, and wires and
// supervises the stages.
package service

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/source/postgres"
	"github.com/auditrelay/auditrelay/internal/source/rest"
	"github.com/auditrelay/auditrelay/internal/source/sqlserver"
	"github.com/auditrelay/auditrelay/schemas"
)

// Service is what one process shares among its entities: one pool of
// connections to the source, and one budget for the load on it.
type Service struct {
	Config   *config.Config
	Source   source.Database
	Budget   *source.Budget
	Registry *schemas.Registry
	log      *slog.Logger

	markingFails atomic.Bool
}

// New returns a service that has not connected to anything yet.
func New(cfg *config.Config, log *slog.Logger) (*Service, error) {
	registry, err := schemas.NewRegistry(cfg.Registry)
	if err != nil {
		return nil, err
	}
	if cfg.Source.URL == "" { // only sinks or processors
		return &Service{Config: cfg, Registry: registry, log: log}, nil
	}
	database, err := openSource(cfg)
	if err != nil && len(cfg.Sinks)+len(cfg.Processors) == 0 {
		return nil, err
	}
	if err != nil {
		database = &lateSource{cfg: cfg}
	}
	return &Service{Config: cfg, Source: database, Budget: source.NewBudget(cfg.Source), Registry: registry, log: log}, nil
}

// backEnd is all that a source offers.
type backEnd interface {
	source.Database
}

func openSource(cfg *config.Config) (backEnd, error) {
	if strings.HasPrefix(cfg.Source.URL, "sqlserver://") {
		return sqlserver.New(cfg)
	}
	return postgres.New(cfg)
}

// Close releases the source.
func (s *Service) Close() {
	if s.Source != nil {
		s.Source.Close()
	}
}

// Entities resolves every entity of the config, with no Kafka.
func (s *Service) Entities(ctx context.Context) ([]*entity.Entity, error) {
	var entities []*entity.Entity
	for _, cfg := range s.Config.Entities {
		e, err := s.Source.Open(ctx, cfg.Name, entity.Memory{})
		if err != nil {
			return nil, fmt.Errorf("entity %s: %w", cfg.Name, err)
		}
		entities = append(entities, e.Entity)
	}
	return entities, nil
}

// InstallScript returns the SQL that gives every entity of the config its triggers.
func (s *Service) InstallScript(ctx context.Context, prune bool) (string, error) {
	entities, err := s.Entities(ctx)
	if err != nil {
		return "", err
	}
	return s.Source.InstallScript(entities, prune)
}

// recall resolves an entity with what `run` has stored of it. If both servers are at
// fault, the error is the source's: a mistake in the config should not wait for Kafka.
func (s *Service) recall(ctx context.Context, name string) (*source.Entity, error) {
	if len(s.Config.Kafka.Brokers) == 0 { // the command needs no Kafka
		return s.Source.Open(ctx, name, entity.Memory{})
	}
	known, kafkaErr := pipeline.Recall(ctx, s.Config, name)
	e, err := s.Source.Open(ctx, name, known)
	return e, cmp.Or(err, kafkaErr)
}

// Installed resolves an entity whose audit table must exist.
func (s *Service) Installed(ctx context.Context, name string) (*source.Entity, error) {
	e, err := s.recall(ctx, name)
	if err != nil || e.Audit.Existing != nil {
		return e, err
	}
	found, _, err := e.Checker.Check(ctx)
	if err == nil {
		err = found.Err()
	}
	return nil, cmp.Or(err, source.ErrChanged)
}

// Pipeline opens an entity for a command. It does not insist on the triggers:
// replay and verify are most needed when something is wrong.
func (s *Service) Pipeline(ctx context.Context, name string) (*pipeline.Pipeline, error) {
	e, err := s.Installed(ctx, name)
	if err != nil {
		return nil, err
	}
	return s.open(ctx, e, pipeline.Options{})
}

// SetCursor asks the relay, now or when it next runs, to go on after an audit id.
func (s *Service) SetCursor(ctx context.Context, name string, after int64) error {
	e, err := s.Installed(ctx, name)
	if err != nil {
		return err
	}
	last, err := e.Log.Sequence(ctx)
	if err != nil {
		return err
	}
	if after > last {
		return health.Usagef("audit id %d has not been handed out yet, so the next rows would be skipped", after).
			WithFix("give an id of at most %d", last)
	}
	p, err := s.open(ctx, e, pipeline.Options{AcceptLostState: true})
	if err != nil {
		return err
	}
	defer p.Close()
	return p.State.RequestCursor(ctx, after)
}

func (s *Service) open(ctx context.Context, e *source.Entity, opts pipeline.Options) (_ *pipeline.Pipeline, err error) {
	if e.Config.Fetch.HTTP != nil {
		if e.Fetcher, err = rest.New(e.Entity, e.Fetcher); err != nil {
			return nil, err
		}
	}
	opts.Config, opts.Budget, opts.Registry, opts.Logger = s.Config, s.Budget, s.Registry, s.log
	return pipeline.Open(ctx, e, opts)
}
