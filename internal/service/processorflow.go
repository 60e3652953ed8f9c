package service

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/survey"
)

func (w *processorWorker) flow() Flow {
	published, refused := w.resultCounts.Published.Load(), w.resultCounts.Parked.Load()
	stream := Stage{
		Kind: survey.StreamStage, Title: "stream", Report: new(w.status.Report()),
		Work: tapWork(&w.streamMeter, &w.streamCounts),
	}
	tables := Stage{
		Kind: survey.TablesStage, Title: "tables", Report: w.report(w.tables),
		Work: tapWork(&w.tableMeter, &w.tableCounts),
	}
	results := Stage{
		Kind: survey.ResultsStage, Title: "results", Report: w.report(w.results),
		Work: w.resultMeter.work(published+refused, published, refused),
	}
	stream.Late = &Late{Total: w.streamCounts.Late.Load()}

	f := Flow{Kind: "processor", Name: w.name}
	var evidence survey.Evidence
	r := w.monitor.read()
	if s := r.survey; s != nil {
		evidence = s.Evidence()
		f.Processor, f.DeadLetters = s, &survey.DeadLetters{Count: s.DeadLetters.Count}
		stream.Letters, stream.Late.Letters, results.Letters = &s.DeadLetters.Bad, &s.DeadLetters.Late, &s.DeadLetters.Results
		if r.live {
			stream.show(s.Inputs[0].Copies, s.Inputs[0].Lag, r.at)
			tables.show(s.Inputs[len(s.Inputs)-1].Copies, s.TablesLag(), r.at)
			results.show(s.Publisher.Copies, s.Publisher.Lag, r.at)
		}
	}
	evidence.MeasuredAt, evidence.Unmeasured = r.at, r.err

	o := w.outline
	if o.Inputs == nil { // the statement has a mistake, which the report gives
		f.Stores, f.Stages = []Store{newStore("topic", "Stream"), newStore("table", "State"), newStore("topic", "Result topic")}, []Stage{stream, results}
		f.Judge(evidence)
		return f
	}
	state := newStore("table", "State", o.Schema)
	if o.Window != "" {
		state = newStore("window", "Windows", o.Window)
	}
	f.Stores = []Store{newStore("topic", "Stream", o.Inputs[0].Topic), state, newStore("topic", "Result topic", o.Output.Name)}
	f.Stages = []Stage{stream, results}
	if joined := slices.Compact(slices.Sorted(slices.Values(o.Topics()[1:]))); len(joined) > 0 {
		tables.From = new(newStore("topic", plural("Joined topic", joined), joined...))
		f.Stages = append(f.Stages, tables)
	}
	f.Judge(evidence)
	return f
}

// tapWork counts a late record as read, but not as parked.
func tapWork(m *meter, c *sink.Counts) Work {
	applied := c.Records.Load()
	return m.work(applied+c.Parked.Load(), applied, c.Bad.Load())
}

// report lets a processor that is not running speak for its stages.
func (w *processorWorker) report(stage *health.Status) *health.Report {
	if report := w.status.Report(); w.plan.Load() == nil || report.State == health.Stopped {
		return &report
	}
	return new(stage.Report())
}

// processorProber surveys a processor, on connections of its own.
type processorProber struct {
	worker *processorWorker
	// These are nil until it has connected.
	processor *processor.Processor
	cluster   *kafka.Cluster
	work      int64 // that this instance had done before the last probe
}

func (p *processorProber) Probe(ctx context.Context) (_ *survey.Processor, err error) {
	s := p.worker.service
	if p.processor == nil {
		if p.processor, err = s.Processor(p.worker.name); err != nil {
			return nil, health.Waitf("%w", err) // the processor's own report has this refusal, so the monitor need not log it
		}
		if p.cluster, err = kafka.New(s.Config.Name, s.Config.Kafka); err != nil {
			return nil, err
		}
	}
	p.work = p.done()
	found := s.surveyProcessor(ctx, p.processor, p.cluster)
	if found.Err != nil {
		return nil, found.Err
	}
	return &found, nil
}

func (p *processorProber) done() int64 {
	w := p.worker
	results := w.resultCounts.Published.Load() + w.resultCounts.Parked.Load()
	return w.streamCounts.Transactions.Load() + w.tableCounts.Transactions.Load() + results
}

func (p *processorProber) Idle(last *survey.Processor) bool {
	busy := func(in survey.Input) bool { return in.Lag == nil || in.Lag.Records > 0 || *in.Copies == 0 }
	quiet := p.work == p.done() && p.worker.status.Report().Ready()
	return quiet && !slices.ContainsFunc(last.Inputs, busy) && last.Publisher.Leader != "" && last.Publisher.Lag.Records == 0
}

func (p *processorProber) Disconnect() {
	if p.processor != nil {
		p.processor.Close()
	}
	if p.cluster != nil {
		p.cluster.Close()
	}
	p.processor, p.cluster = nil, nil
}
