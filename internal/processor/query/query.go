// Package query runs an ad hoc query: a processor that writes nothing to Kafka, and whose state lasts only as long as it runs.
package query

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/sink"
)

const (
	queryPoll = 200 * time.Millisecond
	// queryWarning is how long a query runs before its bad records are worth interrupting it for.
	queryWarning = 2 * time.Second
	// queryCleanUp bounds the dropping of a query's schema. A later query finishes the job.
	queryCleanUp = 15 * time.Second
)

// Query says what to run, and where its results go.
type Query struct {
	config.Processor // its Name and Park are ignored
	// Follow shows every change until the context ends. Otherwise the query reads what
	// the topics hold now, and shows final results.
	Follow bool
	// Compacted skips the records of the stream's history that a later one has replaced.
	Compacted bool

	Planned func(*processor.Plan)
	Show    func([]processor.Result) error
	// Warn is told of the first record that is left out, unless the query ends soon.
	Warn func(first string)
}

// LeftOut is the records that a query found bad or late, or could not see.
type LeftOut struct {
	Records int64
	First   string // its place and reason
	// Hidden is where open transactions begin. History was read only so far.
	Hidden []string
}

// Run runs the query.
func (q Query) Run(parent context.Context, env *flow.Env) (left LeftOut, err error) {
	q.Name, q.Park = processor.QueryName(), true
	if !q.Follow {
		q.Grace = processor.Forever
	}
	p, err := processor.New(env.Config, q.Processor, env.Registry, nil)
	if err != nil {
		return left, err
	}
	defer p.Close()
	if q.Follow {
		if err := p.CheckFollowing(); err != nil {
			return left, err
		}
	}
	cluster, err := env.Kafka()
	if err != nil {
		return left, err
	}
	defer cluster.Close()
	ctx, lost := context.WithCancelCause(parent)
	defer lost(nil)
	release, err := p.Claim(ctx, lost)
	if err != nil {
		return left, err
	}
	defer release()

	r := &run{Query: q, left: p.Limit(), cluster: cluster, stages: processor.NewStages("sql", slog.New(troubleOnly{env.Log.Handler()}))}
	if r.job, err = p.OpenQuery(ctx, cluster); err == nil {
		q.Planned(r.job.Plan)
		err = r.run(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if _, lost := errors.AsType[sink.OffsetError](err); lost { // Its fix is a command on a processor, and there is none.
		err = health.Stopf("%w", err).WithFix("run it again")
	}

	ending, cancel := context.WithTimeout(context.WithoutCancel(parent), queryCleanUp)
	defer cancel()
	if left.Records = r.parked(); left.Records > 0 {
		left.First = r.firstParked(ending)
	}
	if err == nil && !q.Follow && (r.left > 0 || r.job.NeedsFinish() || len(r.job.Inputs) > 1) { // any rows do for a plain LIMIT
		left.Hidden = r.hidden
	}
	if err := p.Drop(ending); err != nil && r.job != nil {
		env.Log.Warn("the query's schema is left for a later query to drop", "reason", err)
	}
	return left, err
}

// troubleOnly keeps a stage's progress out of a query's way, and its parked records, which the query sums up.
type troubleOnly struct{ slog.Handler }

func (h troubleOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return troubleOnly{h.Handler.WithAttrs(attrs)}
}

func (h troubleOnly) Handle(ctx context.Context, r slog.Record) error {
	if r.Level < slog.LevelWarn || r.Message == "parked" {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

type run struct {
	Query
	job     *processor.Job
	cluster *kafka.Cluster
	stages  *processor.Stages
	left    int64 // of the LIMIT
	last    processor.Result
	hidden  []string
	// draining holds the stream back, or a reader that has paused would have the whole topic copied to PostgreSQL.
	draining sync.Mutex
}

func (r *run) run(ctx context.Context) error {
	if r.left == 0 {
		return nil
	}
	last, err := r.measure(ctx)
	if err == nil && r.Follow {
		err = r.job.BeginFollowing(ctx)
	}
	if err != nil {
		return err
	}
	r.job.Inputs[0].Tap.Skip = func(partition int32, offset int64) bool {
		r.draining.Lock()
		defer r.draining.Unlock()
		return r.Compacted && last[partition].skips(offset, r.Follow)
	}
	if r.Follow || !r.job.NeedsFinish() {
		return r.feedWhile(ctx, r.drain)
	}
	if err := r.feedWhile(ctx, func(context.Context) error { return nil }); err != nil {
		return err
	}
	if err := r.job.Finish(ctx); err != nil {
		return err
	}
	return r.drain(ctx)
}

// measure notes what open transactions hide, and under Compacted finds the stream's last records.
func (r *run) measure(ctx context.Context) (last map[int32]lastRecords, _ error) {
	for i, in := range r.job.Inputs {
		compacts := i == 0 && r.Compacted
		if r.Follow && !compacts {
			continue
		}
		ends, hidden, err := readableEnds(ctx, r.cluster, in.Topic)
		if err == nil && compacts {
			last, err = findLastRecords(ctx, r.cluster, in.Topic, ends)
		}
		if err != nil {
			return nil, err
		}
		r.hidden = append(r.hidden, hidden...)
	}
	slices.Sort(r.hidden)
	r.hidden = slices.Compact(r.hidden) // a topic may be joined to itself
	return last, nil
}

// feedWhile feeds the job until its inputs end or the LIMIT is reached, and calls show now and then.
func (r *run) feedWhile(ctx context.Context, show func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var fed error
	ended := make(chan struct{})
	go func() { defer close(ended); fed = r.job.Feed(ctx, r.cluster, r.stages, !r.Follow) }()
	defer func() { cancel(); <-ended }()

	began, sweptAt, warned := time.Now(), time.Now(), false
	for {
		select {
		case <-ended:
			return cmp.Or(show(ctx), fed)
		case <-time.After(queryPoll):
		}
		if err := show(ctx); err != nil || r.left == 0 {
			return err
		}
		if !warned && r.parked() > 0 && time.Since(began) >= queryWarning {
			warned = true
			r.Warn(r.firstParked(ctx))
		}
		if r.Follow && time.Since(sweptAt) >= time.Second {
			// While Kafka is away the stream says so, and the windows can close later.
			if err := r.job.Sweep(ctx, r.cluster); err != nil && health.Halts(err) {
				return err
			}
			sweptAt = time.Now()
		}
	}
}

// drain shows the results that wait.
func (r *run) drain(ctx context.Context) error {
	r.draining.Lock()
	defer r.draining.Unlock()
	for r.left > 0 {
		page, more, err := r.job.Results(ctx)
		if err != nil || len(page) == 0 {
			return err
		}
		var shown []processor.Result
		for _, result := range page {
			// A batch gives a total again, even if it is the same.
			repeats := r.job.IsTotal() && result.Retracted == r.last.Retracted && reflect.DeepEqual(result.Value, r.last.Value)
			if r.left > 0 && !repeats {
				shown, r.last, r.left = append(shown, result), result, r.left-1
			}
		}
		if err := r.Show(shown); err != nil {
			return err
		}
		if err := r.job.Forget(ctx, page); err != nil || !more {
			return err
		}
	}
	return nil
}

func (r *run) parked() int64 {
	return r.stages.Stream.Parked.Load() + r.stages.Tables.Parked.Load()
}

func (r *run) firstParked(ctx context.Context) string {
	first, err := r.job.FirstParked(ctx)
	if err != nil {
		return "not known: " + err.Error()
	}
	return first
}
