package processorflow

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
)

// worker runs one processor's job: a sink for each input, and the publisher. When one of them halts, it ends them all.
type worker struct {
	flow    *Processor
	once    bool
	parsed  *processor.Processor // has no connections, and is nil if the statement cannot be read
	stages  *processor.Stages    // the stream's status is also that of the checks
	started atomic.Bool
	monitor *flow.Monitor[survey]
}

// Worker implements flow.Flow.
func (f *Processor) Worker(opts flow.RunOptions) flow.Worker {
	parsed, _ := parse(f.env.Config, f.cfg) // Run meets the same mistake.
	stages := processor.NewStages(f.ref(), f.env.Log)
	monitor := flow.NewMonitor[survey](flow.BusySurvey, stages.Stream.Status.Log())
	return &worker{flow: f, once: opts.Once, parsed: parsed, stages: stages, monitor: monitor}
}

func (w *worker) Run(ctx context.Context, started func()) error {
	if !w.once {
		w.monitor.Start(ctx, &prober{worker: w})
	}
	err := w.flow.with(&w.stages.Results.Meter, func(p *processor.Processor, cluster *kafka.Cluster) error {
		job, err := p.Open(ctx, cluster)
		if err != nil {
			return err
		}
		// If this were left to the publisher, each new try would show as running for seconds.
		if err := job.LostSchema(ctx, cluster); err != nil {
			return err
		}
		w.started.Store(true)
		started()
		return job.Run(ctx, cluster, w.stages, w.once)
	})
	if errors.Is(err, processor.ErrRebuilt) && ctx.Err() == nil {
		w.stages.Stream.Status.Log().Info("the state has been rebuilt; opening it again")
		return flow.ErrRestart
	}
	return err
}

func (w *worker) Fail(_ context.Context, err error) {
	w.stages.Stream.Status.Fail(named(w.flow.Name(), err))
}

func (w *worker) Parked() int64 { return w.stages.Parked() }

func (w *worker) Close() { w.monitor.Stop() }

func (w *worker) View() flow.View {
	s := w.stages
	published, refused := s.Results.Published.Load(), s.Results.Parked.Load()
	stream := flow.Stage{Kind: streamStage, Title: "stream", Report: new(s.Stream.Status.Report()), Work: inputWork(&s.Stream)}
	stream.Late = &flow.Late{Total: s.Stream.Late.Load()}
	tables := flow.Stage{Kind: tablesStage, Title: "tables", Report: w.report(stream.Report, s.Tables.Status), Work: inputWork(&s.Tables)}
	results := flow.Stage{Kind: resultsStage, Title: "results", Report: w.report(stream.Report, s.Results.Status)}
	results.Work = s.Results.Meter.Work(published+refused, published, refused)

	v := flow.View{Kind: Kind().Name, Name: w.flow.Name(), Ref: w.flow.ref(), Stores: w.stores()}
	if w.parsed != nil {
		v.Reads = w.parsed.Topics
	}
	var evidence flow.Evidence
	r := w.monitor.Read()
	if found := r.Survey; found != nil {
		evidence = w.flow.evidence(found)
		parked := found.DeadLetters
		v.DeadLetters = &flow.Letters{Count: parked.Count, Shown: parked.Oldest, Which: "oldest, with late records last"}
		v.Figures = figures(found)
		v.MissingTopics = new(len(evidence.Missing))
		stream.Letters, stream.Late.Letters, results.Letters = &parked.Bad, &parked.Late, &parked.Results
		if r.Live {
			stream.Measured(found.Inputs[0].Instances, found.Inputs[0].Lag, r.At)
			tables.Measured(found.Inputs[len(found.Inputs)-1].Instances, totalLag(found.Inputs[1:]), r.At)
			results.Measured(found.Publisher.Instances, found.Publisher.Lag, r.At)
		}
	}
	v.Stages = []flow.Stage{stream, results}
	if len(v.Reads) > 1 {
		joined := slices.Compact(slices.Sorted(slices.Values(v.Reads[1:])))
		tables.From = new(flow.NewStore("topic", flow.Plural(len(joined), "Joined topic"), joined...))
		v.Stages = append(v.Stages, tables)
	}
	evidence.MeasuredAt, evidence.Unmeasured = r.At, r.Err
	v.Judge(evidence)
	return v
}

// inputWork counts a late record as read, but not as parked.
func inputWork(in *processor.InputStage) flow.Work {
	applied := in.Records.Load()
	return in.Meter.Work(applied+in.Parked.Load(), applied, in.Bad.Load())
}

// report returns a stage's own report while the processor runs, and otherwise that of its checks, which says why it does not.
func (w *worker) report(checks *health.Report, stage *health.Status) *health.Report {
	if !w.started.Load() || checks.State == health.Stopped {
		return checks
	}
	return new(stage.Report())
}

// totalLag returns nil if the lag of some input is unknown.
func totalLag(inputs []input) *flow.Lag {
	var all flow.Lag
	for _, in := range inputs {
		if in.Lag == nil {
			return nil
		}
		all.Add(*in.Lag)
	}
	return &all
}

func (w *worker) stores() []flow.Store {
	p := w.parsed
	if p == nil { // The statement has a mistake, which the report gives.
		return []flow.Store{flow.NewStore("topic", "Stream"), flow.NewStore("table", "State"), flow.NewStore("topic", "Result topic")}
	}
	state := flow.NewStore("table", "State", p.Schema)
	if p.Statement.Window != nil {
		state = flow.NewStore("window", "Windows", windowText(p.Statement.Window))
	}
	return []flow.Store{flow.NewStore("topic", "Stream", p.Topics[0]), state, flow.NewStore("topic", "Result topic", p.Output.Name)}
}

func figures(v *survey) []flow.Figure {
	parked := func(label string, n int, note string) flow.Figure {
		return flow.Figure{Label: label, Value: flow.Grouped(n), Note: note, Warn: n > 0}
	}
	readers := flow.Count(*v.Inputs[0].Instances, "reader")
	all := []flow.Figure{flow.LeaderFigure("Publisher", v.Publisher.Leader, *v.Publisher.Instances, readers)}
	if v.Window != "" {
		closed := flow.Figure{Label: "Closed up to", Value: "none yet", Note: "in the records' time"}
		if v.ClosedThrough != nil {
			closed.Value = strings.TrimPrefix(v.ClosedThrough.Format(time.DateTime+"Z"), time.Now().UTC().Format(time.DateOnly+" "))
		}
		all = append(all, closed, parked("Late records", v.DeadLetters.Late, "parked, and in no window"))
	}
	return append(all,
		parked("Bad records", v.DeadLetters.Bad, "parked, and can be retried"),
		parked("Refused results", v.DeadLetters.Results, "parked, and not on the topic"))
}

// prober surveys a processor, on connections of its own.
type prober struct {
	worker *worker
	// These are nil until it has connected.
	processor *processor.Processor
	cluster   *kafka.Cluster
	work      int64 // that this instance had done before the last probe
}

func (p *prober) Probe(ctx context.Context) (_ *survey, err error) {
	if p.processor == nil {
		if p.processor, err = p.worker.flow.open(nil); err != nil {
			return nil, health.Waitf("%w", err) // The processor's own report has this refusal, so the monitor need not log it.
		}
		if p.cluster, err = p.worker.flow.env.Kafka(); err != nil {
			return nil, err
		}
	}
	p.work = p.done()
	found, err := p.worker.flow.survey(ctx, p.processor, p.cluster)
	if err != nil {
		return nil, err
	}
	return found, nil
}

func (p *prober) done() int64 {
	s := p.worker.stages
	return s.Stream.Transactions.Load() + s.Tables.Transactions.Load() + s.Results.Published.Load() + s.Results.Parked.Load()
}

func (p *prober) Idle(last *survey) bool {
	busy := func(in input) bool { return in.Lag == nil || in.Lag.Records > 0 || *in.Instances == 0 }
	quiet := p.work == p.done() && p.worker.stages.Stream.Status.Report().Ready()
	return quiet && !slices.ContainsFunc(last.Inputs, busy) && last.Publisher.Leader != "" && last.Publisher.Lag.Records == 0
}

func (p *prober) Disconnect() {
	if p.processor != nil {
		p.processor.Close()
	}
	if p.cluster != nil {
		p.cluster.Close()
	}
	p.processor, p.cluster = nil, nil
}
