// Package query runs an ad hoc query: a processor that writes nothing to Kafka, and whose state lasts only as long as it runs.
package query

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/streamsql"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

const (
	pollInterval = 200 * time.Millisecond
	// warnAfter is how long a query runs before its bad records are worth interrupting it for.
	warnAfter = 2 * time.Second
	// cleanUpTimeout bounds the dropping of a query's schema. A later query finishes the job.
	cleanUpTimeout = 15 * time.Second
)

// Query says what to run, and where its results go.
type Query struct {
	config.Processor // its Name and Park are ignored
	// Follow shows every change until the context ends. Otherwise the query reads what
	// the topics hold now, and shows final results.
	Follow bool
	// Compacted skips the records of the stream's history that a later one has replaced.
	Compacted bool

	// Begin is told the columns before the first result, and whether the results have keys, which may be retracted.
	Begin func(columns []Column, keyed bool)
	Show  func([]processor.Result) error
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
	q.Name = newName()
	q.Park = true
	if !q.Follow {
		q.Grace = processor.Forever
	}
	p, err := processor.Parse(env.Config, q.Processor)
	if err != nil {
		return left, err
	}
	if err := p.Connect(env.Registry, nil); err != nil {
		return left, err
	}
	defer p.Close()
	if order := p.Statement.OrderBy; q.Follow && order != nil {
		endless := streamsql.Errorf(order[0].Expr[0].Pos, "a query that follows its topic has no end to sort at")
		return left, processor.Locate(endless.WithFix("remove ORDER BY, or --follow"), q.SQL)
	}
	cluster, err := env.Kafka()
	if err != nil {
		return left, err
	}
	defer cluster.Close()
	ctx, lost := context.WithCancelCause(parent)
	defer lost(nil)
	release, err := claimSchema(ctx, p, q.URL, lost)
	if err != nil {
		return left, err
	}
	defer release()

	r := &run{query: q, cluster: cluster, stages: processor.NewStages("sql", slog.New(troubleOnly{env.Log.Handler()}))}
	r.job, err = p.Open(ctx, cluster)
	if err == nil {
		err = r.run(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if _, ok := errors.AsType[sink.CommandError](err); ok { // Its fix is a command on a processor, and there is none.
		err = health.Stopf("%w", err).WithFix("run it again")
	}

	ending, cancel := context.WithTimeout(context.WithoutCancel(parent), cleanUpTimeout)
	defer cancel()
	left.Records = r.stages.Parked()
	if left.Records > 0 {
		left.First = r.firstParked(ending)
	}
	// Hidden records do not matter to a plain LIMIT that has been reached, since any rows will do for it.
	if err == nil && !q.Follow && (r.remaining > 0 || r.needsSort() || len(p.Topics) > 1) {
		left.Hidden = r.hidden
	}
	if err := dropSchema(ending, p, p.Schema); err != nil && r.job != nil {
		env.Log.Warn("the query's schema is left for a later query to drop", "reason", err)
	}
	return left, err
}

// troubleOnly logs only warnings and errors. It leaves out those about parked records too, since the query sums them up.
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

// run is a query that has its state.
type run struct {
	query     Query
	job       *processor.Job
	cluster   *kafka.Cluster
	stages    *processor.Stages
	remaining int64            // how many more results the LIMIT allows
	last      processor.Result // that was shown
	hidden    []string
	// draining holds the stream back, or a reader that has paused would have the whole topic copied to PostgreSQL.
	draining sync.Mutex
}

func (r *run) run(ctx context.Context) error {
	r.query.Begin(columnsOf(r.job.Plan), r.job.Plan.Key != nil)
	r.remaining = math.MaxInt64
	if limit := r.job.Statement.Limit; limit != nil {
		r.remaining = limit.Rows
	}
	if r.remaining == 0 {
		return nil
	}
	last, err := r.measure(ctx)
	if err != nil {
		return err
	}
	if r.query.Follow { // A total shows its value over no records at once, if it has one.
		if err := r.addTotal(ctx); err != nil && health.KindOf(err) != health.Park {
			return err
		}
	}
	r.job.Plan.Inputs[0].Sink.Skip = func(partition int32, offset int64) bool {
		r.draining.Lock()
		defer r.draining.Unlock()
		return r.query.Compacted && last[partition].skips(offset, r.query.Follow)
	}
	if r.query.Follow || !r.needsSort() {
		return r.feedWhile(ctx, r.drain)
	}
	if err := r.feedWhile(ctx, func(context.Context) error { return nil }); err != nil {
		return err
	}
	if err := r.sortResults(ctx); err != nil {
		return err
	}
	return r.drain(ctx)
}

// feedWhile feeds the job until its inputs end or the LIMIT is reached, and calls show now and then.
func (r *run) feedWhile(ctx context.Context, show func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	fed := make(chan error, 1)
	var feeding sync.WaitGroup
	feeding.Go(func() { fed <- r.job.ReadInputs(ctx, r.cluster, r.stages, !r.query.Follow) })
	defer feeding.Wait()
	defer cancel()

	began, sweptAt := time.Now(), time.Now()
	warned := false
	for {
		select {
		case err := <-fed:
			return cmp.Or(show(ctx), err)
		case <-time.After(pollInterval):
		}
		if err := show(ctx); err != nil || r.remaining == 0 {
			return err
		}
		if !warned && r.stages.Parked() > 0 && time.Since(began) >= warnAfter {
			warned = true
			r.query.Warn(r.firstParked(ctx))
		}
		if r.query.Follow && time.Since(sweptAt) >= time.Second {
			// While Kafka is away the stream says so, and the windows can close later.
			if err := r.job.Sweep(ctx, r.cluster); health.Halts(err) {
				return err
			}
			sweptAt = time.Now()
		}
	}
}

// firstParked describes the first record that was parked.
func (r *run) firstParked(ctx context.Context) (text string) {
	query := "SELECT coalesce((SELECT concat(topic, ' partition ', kafka_partition, ' offset ', kafka_offset, ': ', reason) FROM " +
		r.job.Table("dead_letters") + " ORDER BY id LIMIT 1), '')"
	if err := r.job.Scan(ctx, query, &text); err != nil {
		return "not known: " + err.Error()
	}
	return text
}

// Topics lists the topics that a query reads, the stream first. It needs no config.
func Topics(statement string) ([]string, error) {
	s, err := streamsql.Parse(statement)
	if err == nil && s.Into.Text != "" {
		err = streamsql.Errorf(s.Into.Pos, "an ad hoc query writes no topic").
			WithFix("remove INSERT INTO, or put the statement under processors in the config")
	}
	if err != nil {
		return nil, processor.Locate(err, statement)
	}
	return compile.Topics(s), nil
}

// Inputs reads each topic as the first processor that declares it does, except where --column or --key-format says otherwise.
func Inputs(topics []string, processors []config.Processor, columns, keyFormats []string) ([]config.Input, error) {
	var declaring config.Processor
	for _, p := range processors {
		declaring.Inputs = append(declaring.Inputs, p.Inputs...)
	}
	inputs := xslices.Map(topics, declaring.Input)
	named := func(flag, text string) (*config.Input, string, error) {
		topic, rest, qualified := strings.Cut(text, ":")
		if !qualified {
			topic, rest = topics[0], text
		}
		if at := slices.Index(topics, topic); at >= 0 {
			return &inputs[at], rest, nil
		}
		return nil, "", health.Usagef("%s: the statement does not read topic %s", flag, topic).
			WithFix("name one of: %s", strings.Join(topics, ", "))
	}
	declared := map[string][]config.Pair{}
	for _, text := range columns {
		in, column, err := named("--column", text)
		if err != nil {
			return nil, err
		}
		name, kind, _ := strings.Cut(column, "=")
		if name == "" || kind == "" {
			return nil, health.Usagef("--column: %q is not a field and a type", text).WithFix("write it like --column id=bigint")
		}
		declared[in.Topic] = append(declared[in.Topic], config.Pair{From: name, To: kind})
		in.Format = config.FormatJSON
		in.Columns = declared[in.Topic]
	}
	formats := []config.Format{config.FormatAvro, config.FormatJSON, config.FormatString, config.FormatLong, config.FormatInt}
	for _, text := range keyFormats {
		in, format, err := named("--key-format", text)
		if err != nil {
			return nil, err
		}
		in.KeyFormat = config.Format(format)
		if !slices.Contains(formats, in.KeyFormat) {
			return nil, health.Usagef("--key-format cannot be %q", format).WithFix("give avro, json, string, int or long")
		}
	}
	return inputs, nil
}

// SharedStateURL returns the processors' url, unless they have several or it is the source's.
func SharedStateURL(env *flow.Env) string {
	processors := env.Config.Processors
	if len(processors) == 0 || slices.ContainsFunc(processors, func(p config.Processor) bool { return p.URL != processors[0].URL }) {
		return ""
	}
	if cfg, err := env.Load(config.SourceSection); err == nil && sameDatabase(cfg.Source.URL, processors[0].URL) {
		return ""
	}
	return processors[0].URL
}

func sameDatabase(one, other string) bool {
	a, errA := pgconn.ParseConfig(one)
	b, errB := pgconn.ParseConfig(other)
	return errA == nil && errB == nil && a.Host == b.Host && a.Port == b.Port && a.Database == b.Database
}
