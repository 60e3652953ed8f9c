package processor

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/sqlsink"
)

// Stages is what one instance knows of the three stages of a processor. It outlasts each job.
type Stages struct {
	Stream, Tables InputStage
	Results        ResultStage
}

// Parked counts the records and results that this instance has parked.
func (s *Stages) Parked() int64 {
	return s.Stream.Parked.Load() + s.Tables.Parked.Load() + s.Results.Parked.Load()
}

// InputStage reads the stream, or all the joined tables.
type InputStage struct {
	Status *health.Status
	Meter  flow.Meter
	sink.Counts
}

// ResultStage publishes the outbox.
type ResultStage struct {
	Status            *health.Status
	Meter             flow.Meter
	Published, Parked atomic.Int64
}

// NewStages returns stages that are starting. Their names in the log begin with the one given.
func NewStages(name string, log *slog.Logger) *Stages {
	return &Stages{
		Stream:  InputStage{Status: health.NewStatus(name, log)},
		Tables:  InputStage{Status: health.NewStatus(name+":tables", log)},
		Results: ResultStage{Status: health.NewStatus(name+":results", log)},
	}
}

// Run reads the inputs and publishes the results until a stage halts. With once, it returns when it has done what is waiting.
func (j *Job) Run(ctx context.Context, cluster *kafka.Cluster, stages *Stages, once bool) error {
	j.Plan.Inputs[0].Sink.Ready = func(ctx context.Context) error { return j.awaitRoom(ctx, stages, once) }
	if once {
		// What came before a record that halts the stream is still published.
		fed := j.ReadInputs(ctx, cluster, stages, true)
		if err := cmp.Or(fed, j.publish(ctx, &stages.Results, true)); err != nil {
			return err
		}
		stream := &stages.Stream
		stream.Status.Log().Info("done", "records", stream.Records.Load(), "parked", stream.Parked.Load(),
			"results", stages.Results.Published.Load())
		return nil
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return j.ReadInputs(ctx, cluster, stages, false) })
	failed := func(err error) {
		j.publishFailure.Store(&err)
		stages.Results.Status.Fail(err)
	}
	g.Go(func() error {
		return retry.Do(ctx, failed, func() error { return j.publish(ctx, &stages.Results, false) })
	})
	return g.Wait()
}

// ReadInputs runs the sinks of the inputs. The stream begins once the joined tables are loaded to the
// ends that their topics had at the start. With once, it reads each input to its end and returns.
func (j *Job) ReadInputs(ctx context.Context, cluster *kafka.Cluster, stages *Stages, once bool) error {
	stream, err := j.openSink(j.Plan.Inputs[0], &stages.Stream.Meter)
	if err != nil {
		return err
	}
	defer stream.Close()
	var tables []*sink.Sink
	for _, in := range j.Plan.Inputs[1:] {
		table, err := j.openSink(in, &stages.Tables.Meter)
		if err != nil {
			return err
		}
		defer table.Close()
		tables = append(tables, table)
	}

	g, ctx := errgroup.WithContext(ctx)
	run := func(s *sink.Sink, stage *InputStage) error {
		return s.Run(ctx, sink.Options{Status: stage.Status, Counts: &stage.Counts, Once: once})
	}
	var steps []func() error // These come before the stream.
	for i, table := range tables {
		load := func() error { return run(table, &stages.Tables) }
		if !once {
			g.Go(load)
			load = func() error { return table.Await(ctx, cluster) } // Another instance may have its partitions.
		}
		// Until autovacuum came to give the planner statistics, each batch would read the table whole.
		analyze := func() error { return j.Exec(ctx, "ANALYZE (SKIP_LOCKED) "+j.Table(compile.InputName(i+1))) }
		steps = append(steps, load, analyze)
	}
	g.Go(func() (err error) {
		for _, step := range steps {
			if once {
				err = step()
			} else {
				err = retry.Do(ctx, stages.Stream.Status.Fail, step)
			}
			if err != nil {
				return err
			}
		}
		return run(stream, &stages.Stream)
	})
	return g.Wait()
}

// openSink opens the sink that feeds an input. It does no I/O, and the caller closes the sink. The meter may be nil.
func (j *Job) openSink(in *compile.Input, meter *flow.Meter) (*sink.Sink, error) {
	db, err := postgres.New(j.dbOptions(in.Name))
	if err != nil {
		return nil, err
	}
	return j.newSink(in, guarded{db, j}, meter), nil
}

func (p *Processor) newSink(in *compile.Input, db dest.Database, meter *flow.Meter) *sink.Sink {
	formats := p.cfg.Input(in.Topic)
	cfg := config.Sink{Name: p.cfg.Name, Topics: []string{in.Topic}, Format: formats.Format, KeyFormat: formats.KeyFormat, Park: p.cfg.Park}
	return sqlsink.NewInput(p.service, cfg, p.registry, db, p.dbOptions(in.Name), &in.Sink, meter)
}

// Retry feeds the letters of one kind to the processor again, as if they had just
// arrived. It may be running meanwhile. Their results wait in the outbox for a publisher.
func (p *Processor) Retry(ctx context.Context, cluster *kafka.Cluster, kind LetterKind,
	failed func(letter dest.Letter, reason string)) (all sink.Retried, _ error) {
	if kind == RefusedResult {
		return all, health.Usagef("a parked result is not published again, since it could replace a newer one").
			WithFix("fix the cause; a group's next record then publishes its result, and `auditrelay processors rebuild %s` all of them",
				p.cfg.Name)
	}
	job, err := p.Attach(ctx, cluster)
	if job == nil {
		return all, err
	}
	job.retrying = true
	// The tables come first, as at a start, so that the stream's records join their rows.
	for _, in := range slices.Backward(job.Plan.Inputs) {
		s, err := job.openSink(in, nil)
		if err != nil {
			return all, err
		}
		outcome, err := s.Retry(ctx, cluster, func(l dest.Letter) bool { return l.Late() == (kind == LateRecord) }, failed)
		s.Close()
		if err != nil {
			return all, err
		}
		all.Applied += outcome.Applied
		all.Superseded += outcome.Superseded
		all.Failed += outcome.Failed
	}
	return all, nil
}
