package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/survey"
)

// RunOptions says what to run.
type RunOptions struct {
	// Only lists stages as relay, enricher, sink or processor, each alone or with a colon
	// and a name. Nil is all.
	Only []string
	// Once does what is waiting and then returns.
	Once bool
}

// Needs returns the sections of the config that the chosen stages use.
func (o RunOptions) Needs() config.Section {
	const entities, sinks = config.SourceSection | config.EntitiesSection, config.SinksSection | config.SinkURLs
	const processors = config.ProcessorsSection | config.ProcessorURLs
	need := config.KafkaSection | config.RegistrySection
	for _, item := range o.Only {
		switch stage, _, _ := strings.Cut(strings.TrimSpace(item), ":"); stage {
		case "relay", "enricher":
			need |= entities
		case "sink":
			need |= sinks
		case "processor":
			need |= processors
		}
	}
	if len(o.Only) == 0 {
		need |= entities | sinks | processors
	}
	return need
}

// Runner runs the chosen stages of every entity, and the chosen sinks and processors.
type Runner struct {
	service    *Service
	workers    []*worker
	sinks      []*sinkWorker
	processors []*processorWorker
	once       bool
}

// NewRunner checks the choice of stages.
func (s *Service) NewRunner(opts RunOptions) (*Runner, error) {
	chosen := map[string]bool{}
	for _, item := range opts.Only {
		stage, name, named := strings.Cut(strings.TrimSpace(item), ":")
		switch {
		case stage != "relay" && stage != "enricher" && stage != "sink" && stage != "processor":
			return nil, health.Usagef("--only: %q is not a stage", item).
				WithFix("use relay, enricher, sink, processor, relay:ENTITY, enricher:ENTITY, sink:NAME or processor:NAME")
		case named && stage == "processor":
			found, err := s.Config.Processor(name)
			if err != nil {
				return nil, err
			}
			stage += ":" + found.Name
		case named && stage == "sink":
			found, err := s.Config.Sink(name)
			if err != nil {
				return nil, err
			}
			stage += ":" + found.Name
		case named:
			e, err := s.Config.Entity(name)
			if err != nil {
				return nil, err
			}
			stage += ":" + e.Name
		}
		chosen[stage] = true
	}
	r := &Runner{service: s, once: opts.Once}
	for _, cfg := range s.Config.Sinks {
		if name := "sink:" + cfg.Name; len(chosen) == 0 || chosen["sink"] || chosen[name] {
			r.sinks = append(r.sinks, s.newSinkWorker(cfg, opts.Once))
		}
	}
	for _, cfg := range s.Config.Processors {
		if len(chosen) == 0 || chosen["processor"] || chosen["processor:"+cfg.Name] {
			r.processors = append(r.processors, s.newProcessorWorker(cfg.Name, opts.Once))
		}
	}
	for _, e := range s.Config.Entities {
		status := func(stage string) *health.Status {
			if name := stage + ":" + e.Name; len(chosen) == 0 || chosen[stage] || chosen[name] {
				return health.NewStatus(name, s.log)
			}
			return nil
		}
		w := &worker{
			service: s, name: e.Name, cfg: e, once: opts.Once, began: time.Now(),
			status: health.NewStatus("entity:"+e.Name, s.log), relay: status("relay"), enricher: status("enricher"),
		}
		w.monitor = newMonitor[survey.Entity](busySurvey, w.status.Log())
		if len(w.stages()) > 0 {
			r.workers = append(r.workers, w)
		}
	}
	return r, nil
}

// Run returns nil once the context has ended and the stages have drained. The
// trouble of one entity or sink does not stop another, so it fails only if all of
// them refuse to start, or under Once.
func (r *Runner) Run(ctx context.Context) error {
	var refused atomic.Int64
	lastToRefuse := func() bool { return refused.Add(1) == int64(len(r.workers)+len(r.sinks)+len(r.processors)) }
	relent := func() { refused.Add(-1) }
	all, cancel := context.WithCancel(ctx)
	var announcer sync.WaitGroup
	defer announcer.Wait()
	defer cancel()
	if !r.once {
		announcer.Go(func() { r.announce(all) })
	}
	start := func(g *errgroup.Group, run func() error) {
		g.Go(func() error {
			err := run()
			if err != nil && !r.once {
				cancel()
			}
			return err
		})
	}
	var entities, processors, sinks errgroup.Group
	for _, w := range r.workers {
		start(&entities, func() error {
			if err := w.run(all, lastToRefuse, relent); err != nil {
				return fmt.Errorf("entity %s: %w", w.name, err)
			}
			return nil
		})
	}
	if r.once {
		_ = entities.Wait() // a sink may read what they publish; Wait repeats the error below
	}
	for _, w := range r.processors {
		if start(&processors, func() error { return w.run(all, lastToRefuse, relent) }); r.once {
			_ = processors.Wait() // and so may the next processor
		}
	}
	for _, w := range r.sinks {
		start(&sinks, func() error { return w.run(all, lastToRefuse, relent) })
	}
	return cmp.Or(entities.Wait(), processors.Wait(), sinks.Wait())
}

// Reports returns the status of every stage. An entity that is not running
// stands in for its stages.
func (r *Runner) Reports() []health.Report {
	var reports []health.Report
	for _, w := range r.workers {
		if report := w.status.Report(); !report.Ready() {
			reports = append(reports, report)
			continue
		}
		for _, stage := range w.stages() {
			reports = append(reports, stage.Report())
		}
	}
	for _, w := range r.processors {
		reports = append(reports, w.reports()...)
	}
	for _, w := range r.sinks {
		reports = append(reports, w.status.Report())
	}
	return reports
}

// Parked is what a run has left among the dead letters of one flow.
type Parked struct {
	Flow  string // as commands take it
	Count int64
}

// Parked lists the flows that have parked something. Call it after a Run under Once.
func (r *Runner) Parked() []Parked {
	var all []Parked
	for _, w := range r.workers {
		all = append(all, Parked{w.name, int64(w.parked)})
	}
	for _, w := range r.processors {
		count := w.streamCounts.Parked.Load() + w.tableCounts.Parked.Load() + w.resultCounts.Parked.Load()
		all = append(all, Parked{"processor:" + w.name, count})
	}
	for _, w := range r.sinks {
		all = append(all, Parked{"sink:" + w.name, w.counts.Parked.Load()})
	}
	return slices.DeleteFunc(all, func(p Parked) bool { return p.Count == 0 })
}

// Counts returns the work done for an entity, or nil if none of its stages runs here.
func (r *Runner) Counts(entity string) *pipeline.Counts {
	for _, w := range r.workers {
		if w.name == entity {
			return &w.counts
		}
	}
	return nil
}

// SinkCounts returns the work done by a sink, or nil if it does not run here.
func (r *Runner) SinkCounts(name string) *sink.Counts {
	for _, w := range r.sinks {
		if w.name == name {
			return &w.counts
		}
	}
	return nil
}
