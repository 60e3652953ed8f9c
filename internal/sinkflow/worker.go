package sinkflow

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// worker runs one sink, which waits out outages by itself.
type worker struct {
	flow    *Sink
	once    bool
	status  *health.Status
	counts  sink.Counts
	meter   flow.Meter
	monitor *flow.Monitor[report]
	// opened is nil until opening has succeeded. The sink then stays open even
	// while it is stopped, so that the monitor goes on when lag matters most.
	opened *sink.Sink
}

// Worker implements flow.Flow.
func (s *Sink) Worker(opts flow.RunOptions) flow.Worker {
	status := health.NewStatus(s.ref(), s.env.Log)
	interval := flow.BusySurvey
	if s.cfg.Mode == config.ModeMerge {
		// A warehouse may charge for each query, and its tables change no more often than they are merged.
		interval = max(5*time.Second, s.cfg.Merge.Interval)
	}
	return &worker{flow: s, once: opts.Once, status: status, monitor: flow.NewMonitor[report](interval, status.Log())}
}

func (w *worker) Run(ctx context.Context, started func()) error {
	if w.opened == nil {
		opened, err := w.flow.open(&w.meter)
		if err != nil && !health.Halts(err) { // Opening reaches no server, so there is no outage to wait out.
			err = health.Stopf("%w", err)
		}
		if err != nil {
			return err
		}
		w.opened = opened
	}
	if !w.once {
		w.monitor.Start(ctx, &prober{worker: w, reporter: reporter{sink: w.opened}})
	}
	err := w.opened.Run(ctx, sink.Options{Status: w.status, Counts: &w.counts, Once: w.once, Started: started})
	if err == nil {
		w.status.Log().Info("done", "records", w.counts.Records.Load(), "parked", w.Parked())
	}
	return err
}

func (w *worker) Fail(_ context.Context, err error) { w.status.Fail(err) }

func (w *worker) Parked() int64 { return w.counts.Parked.Load() }

func (w *worker) Close() {
	w.monitor.Stop()
	if w.opened != nil {
		w.opened.Close()
	}
}

func (w *worker) View() flow.View {
	applied, parked := w.counts.Records.Load(), w.counts.Parked.Load()
	only := flow.Stage{Kind: stage, Report: new(w.status.Report()), Work: w.meter.Work(applied+parked, applied, parked)}
	if w.flow.cfg.Mode == config.ModeMerge {
		only.Merges = &flow.Merges{Count: w.counts.Merges.Load(), Records: w.counts.Merged.Load()}
	}
	v := flow.View{Kind: Kind().Name, Name: w.flow.cfg.Name, Ref: w.flow.ref(), Reads: w.flow.cfg.Topics}
	tables := []string{w.flow.configuredPlace()}
	var evidence flow.Evidence
	r := w.monitor.Read()
	if s := r.Survey; s != nil {
		evidence = w.flow.evidence(s)
		v.DeadLetters = &flow.Letters{Count: s.DeadLetters.Count, Shown: s.DeadLetters.Oldest, Which: "oldest"}
		v.Tables = s.Merge
		v.MissingTopics = new(len(evidence.Missing))
		only.Letters = &s.DeadLetters.Count
		if r.Live {
			only.Measured(s.Instances, s.Lag, r.At)
		}
		if v.Reads == nil {
			v.Reads = s.Topics
		}
		if len(s.Tables) > 0 {
			tables = s.Tables
		}
	}
	v.Stores = []flow.Store{
		flow.NewStore("topic", flow.Plural(len(v.Reads), "Topic"), v.Reads...),
		flow.NewStore(w.flow.place(), flow.Plural(len(tables), "Destination "+w.flow.place()), tables...),
	}
	v.Stages = []flow.Stage{only}
	evidence.MeasuredAt, evidence.Unmeasured = r.At, r.Err
	v.Judge(evidence)
	return v
}

// prober reports on a sink that its worker has opened.
type prober struct {
	worker   *worker
	reporter reporter
	cluster  *kafka.Cluster // nil until it has connected
	commits  int64          // that this instance had made before the last probe
}

func (p *prober) Probe(ctx context.Context) (_ *report, err error) {
	if p.cluster == nil {
		if p.cluster, err = p.worker.flow.env.Kafka(); err != nil {
			return nil, err
		}
	}
	p.commits = p.worker.counts.Transactions.Load()
	s, err := p.reporter.report(ctx, p.cluster)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (p *prober) Idle(last *report) bool {
	quiet := p.commits == p.worker.counts.Transactions.Load() && p.worker.status.Report().Ready()
	return quiet && last.Lag != nil && last.Lag.Records == 0 && (last.Instances == nil || *last.Instances > 0)
}

func (p *prober) Disconnect() {
	if p.cluster != nil {
		p.cluster.Close()
		p.cluster = nil
	}
}
