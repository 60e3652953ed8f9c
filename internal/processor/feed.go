package processor

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// Stages is what one instance knows of the three stages of a processor. It outlasts each job.
type Stages struct {
	Stream, Tables InputStage
	Results        ResultStage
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
	publish := func(ctx context.Context) error { return j.publishAfresh(ctx, &stages.Results, once) }
	j.Inputs[0].Tap.Ready = func(ctx context.Context) error { return j.awaitRoom(ctx, stages.Stream.Status, once, publish) }
	if once {
		// What came before a record that halts the stream is still published.
		fed := j.Feed(ctx, cluster, stages, true)
		if err := cmp.Or(fed, publish(ctx)); err != nil {
			return err
		}
		stream := &stages.Stream
		stream.Status.Log().Info("done", "records", stream.Records.Load(), "parked", stream.Parked.Load(),
			"results", stages.Results.Published.Load())
		return nil
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return j.Feed(ctx, cluster, stages, false) })
	g.Go(func() error { return retry.Do(ctx, stages.Results.Status.Fail, func() error { return publish(ctx) }) })
	return g.Wait()
}

// publishAfresh makes its own connections, because a client cannot follow a topic that was made again.
func (j *Job) publishAfresh(ctx context.Context, stage *ResultStage, once bool) error {
	cluster, err := kafka.New(j.service.Name, j.service.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	letters, err := postgres.New(j.Options(OutputLetters))
	if err != nil {
		return err
	}
	defer letters.Close()
	return j.Publish(ctx, cluster, PublishOptions{Status: stage.Status, Counts: stage, Letters: letters, Once: once})
}

// openSink opens the sink that feeds an input. It does no I/O, and the caller closes the sink. The meter may be nil.
func (j *Job) openSink(in *Input, meter *flow.Meter) (*sink.Sink, error) {
	own := j.Options(in.Name)
	db, err := postgres.New(own)
	if err != nil {
		return nil, err
	}
	return sink.NewTap(j.service, j.Sink(in), j.registry, j.Guard(db), own, &in.Tap, meter), nil
}

// Feed runs the sinks of the inputs. The stream begins once the joined tables are loaded to the
// ends that their topics had at the start. With once, it reads each input to its end and returns.
func (j *Job) Feed(ctx context.Context, cluster *kafka.Cluster, stages *Stages, once bool) error {
	stream, err := j.openSink(j.Inputs[0], &stages.Stream.Meter)
	if err != nil {
		return err
	}
	defer stream.Close()
	var tables []*sink.Sink
	for _, in := range j.Inputs[1:] {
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
	var steps []func() error // that come before the stream
	for _, table := range tables {
		if once {
			steps = append(steps, func() error { return run(table, &stages.Tables) })
			continue
		}
		g.Go(func() error { return run(table, &stages.Tables) })
		steps = append(steps, func() error { return table.Await(ctx, cluster) }) // Another instance may have its partitions.
	}
	steps = append(steps, func() error { return j.Analyze(ctx) })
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
