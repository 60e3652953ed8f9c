package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/survey"
)

// processorWorker runs one processor's plan: a sink for each input, and the publisher.
// When one of them halts it ends them all, and starts again from the checks.
type processorWorker struct {
	service *Service
	name    string
	once    bool

	status          *health.Status // of the checks and the stream
	tables, results *health.Status
	// For Flows.
	streamCounts, tableCounts            sink.Counts
	resultCounts                         processor.Counts
	streamMeter, tableMeter, resultMeter meter
	outline                              processor.Outline // zero if the statement cannot be read
	monitor                              *monitor[survey.Processor]
	plan                                 atomic.Pointer[processor.Plan]
}

func (s *Service) newProcessorWorker(name string, once bool) *processorWorker {
	stage := "processor:" + name
	cfg, _ := s.Config.Processor(name)               // the runner found it there
	outline, _ := processor.OutlineOf(s.Config, cfg) // runJob meets the same mistake
	w := &processorWorker{
		service: s, name: name, once: once, outline: outline,
		status: health.NewStatus(stage, s.log), tables: health.NewStatus(stage+":tables", s.log), results: health.NewStatus(stage+":results", s.log),
	}
	w.monitor = newMonitor[survey.Processor](busySurvey, w.status.Log())
	return w
}

// reports lets a processor that is not running speak for its stages.
func (w *processorWorker) reports() []health.Report {
	reports, plan := []health.Report{w.status.Report()}, w.plan.Load()
	if plan == nil || reports[0].State == health.Stopped {
		return reports
	}
	if len(plan.Inputs) > 1 {
		reports = append(reports, w.tables.Report())
	}
	return append(reports, w.results.Report())
}

// run takes refuse and relent as a worker's does.
func (w *processorWorker) run(ctx context.Context, refuse func() bool, relent func()) error {
	if !w.once {
		w.monitor.start(ctx, &processorProber{worker: w})
		defer w.monitor.stop()
	}
	var backoff retry.Backoff
	var started, refused bool
	for {
		err := w.runJob(ctx, func() {
			if refused && !started {
				relent()
			}
			started, backoff = true, retry.Backoff{}
		})
		pause := backoff.Next()
		switch first := !started && !refused; {
		case err == nil || ctx.Err() != nil:
			return nil
		case errors.Is(err, processor.ErrRebuilt):
			w.status.Log().Info("the state has been rebuilt; opening it again")
		case w.once:
			return err
		case health.Halts(err):
			if refused = refused || first; first && refuse() {
				return err
			}
			pause = stopPause
			fallthrough
		default:
			w.status.Fail(err)
		}
		if retry.Sleep(ctx, pause) != nil {
			return nil
		}
	}
}

// runJob returns nil only when Once is done.
func (w *processorWorker) runJob(ctx context.Context, started func()) error {
	s := w.service
	p, err := s.openProcessor(w.name, &w.resultMeter)
	if err != nil {
		return err
	}
	defer p.Close()
	cluster, err := kafka.New(s.Config.Name, s.Config.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	job, err := p.Open(ctx, cluster, s.Origin(p, cluster))
	if err == nil {
		err = lostSchema(ctx, job, cluster) // Left to the publisher, each new try would show as running for seconds.
	}
	if err == nil {
		w.plan.Store(job.Plan)
		started()
		err = w.runStages(ctx, job, cluster)
	}
	if err != nil {
		return fmt.Errorf("processor %s: %w", w.name, err)
	}
	return nil
}

func (w *processorWorker) runStages(ctx context.Context, job *processor.Job, cluster *kafka.Cluster) error {
	feed := &feed{
		service: w.service, job: job, cluster: cluster, once: w.once,
		stream: feedPart{w.status, &w.streamCounts, &w.streamMeter}, tables: feedPart{w.tables, &w.tableCounts, &w.tableMeter},
		publish: func(ctx context.Context) error { return w.publish(ctx, job) },
	}
	if w.once {
		// What came before a record that halts it is still published.
		fed := feed.run(ctx)
		err := cmp.Or(fed, w.publish(ctx, job))
		if err == nil {
			w.status.Log().Info("done", "records", w.streamCounts.Records.Load(), "parked", w.streamCounts.Parked.Load(), "results", w.resultCounts.Published.Load())
		}
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return feed.run(ctx) })
	g.Go(func() error { return retry.Do(ctx, w.results.Fail, func() error { return w.publish(ctx, job) }) })
	return g.Wait()
}

// publish connects afresh, because a client cannot follow a topic that was made again.
func (w *processorWorker) publish(ctx context.Context, job *processor.Job) error {
	cluster, err := kafka.New(w.service.Config.Name, w.service.Config.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	letters, err := postgres.New(job.Options(processor.OutputLetters))
	if err != nil {
		return err
	}
	defer letters.Close()
	return job.Publish(ctx, cluster, processor.PublishOptions{Status: w.results, Counts: &w.resultCounts, Letters: letters, Once: w.once})
}
