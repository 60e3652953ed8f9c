package processorflow

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
)

// survey is how a processor stands, by what its state holds. `status --json` prints it. Whatever is unknown is nil or "".
type survey struct {
	Name    string             `json:"processor"`
	Verdict flow.Verdict       `json:"verdict"`
	Inputs  []input            `json:"inputs"` // the stream, and then the joined tables
	Window  string             `json:"window,omitempty"`
	Topic   string             `json:"topic"`
	Schema  string             `json:"schema"`
	State   processor.Standing `json:"state"`
	// ClosedThrough is the time in the stream up to which windows are closed.
	ClosedThrough *time.Time      `json:"closedThrough"`
	Publisher     publisher       `json:"publisher"`
	DeadLetters   *letters        `json:"deadLetters"`
	Problem       *health.Finding `json:"problem"`
}

// input is how far a processor has read one topic.
type input struct {
	Name      string    `json:"input"`
	Topic     string    `json:"topic"`
	Missing   bool      `json:"missing,omitempty"` // the topic does not exist
	Instances *int      `json:"copies"`
	Lag       *flow.Lag `json:"lag"`
}

// publisher is how a processor's results stand. Its lag is those that are not on the topic yet.
type publisher struct {
	Instances *int      `json:"copies"`
	Leader    string    `json:"leader"` // host:pid, or ""
	Lag       *flow.Lag `json:"lag"`
}

// letters counts what a processor has parked.
type letters struct {
	Count   int      `json:"count"`
	Bad     int      `json:"bad"`
	Late    int      `json:"late"`
	Results int      `json:"results"`
	Oldest  []letter `json:"oldest"` // the first few, late records last
}

// Status implements flow.Flow.
func (f *Processor) Status(ctx context.Context, opts flow.StatusOptions) (flow.Status, error) {
	v, err := f.surveyOnce(ctx, opts.Cluster)
	evidence := f.evidence(v)
	evidence.Unmeasured = err
	out := opts.Judge(evidence)
	v.Verdict, out.JSON = out.Verdict, v
	if len(v.Inputs) == 0 { // The statement cannot be read.
		return out, nil
	}
	for _, in := range v.Inputs {
		if in.Missing {
			out.Field(in.Name, "%s: missing; `auditrelay doctor` says what to do", in.Topic)
		} else {
			out.Field(in.Name, "%s: %s; %s", in.Topic, in.Lag.Text("record"), flow.InstancesText(in.Instances))
		}
	}
	if v.ClosedThrough != nil {
		out.Field("windows", "%s, closed up to %s", v.Window, v.ClosedThrough.Format(time.RFC3339))
	} else if v.Window != "" && v.State != "" {
		out.Field("windows", "%s, none closed yet", v.Window)
	}
	out.Field("results", "%s: %s; %s", v.Topic, v.Publisher.Lag.Text("result"), flow.LeaderText(v.Publisher.Leader, v.Publisher.Instances))
	if l := v.DeadLetters; l != nil {
		out.Letters(f.ref(), &l.Count, fmt.Sprintf("%d bad, %d late, %s", l.Bad, l.Late, flow.Count(l.Results, "result")))
	} else {
		out.Letters(f.ref(), nil, "")
	}
	return out, nil
}

func (f *Processor) evidence(v *survey) flow.Evidence {
	e := flow.Evidence{Flow: f.ref(), Problem: v.Problem}
	for i, in := range v.Inputs {
		stage := flow.Stage{Kind: tablesStage, Instances: in.Instances, Lag: in.Lag}
		if i == 0 {
			stage.Kind = streamStage
		}
		e.Stages = append(e.Stages, stage)
		if in.Missing {
			e.Missing = append(e.Missing, in.Topic)
		}
	}
	e.Stages = append(e.Stages, flow.Stage{Kind: resultsStage, Instances: v.Publisher.Instances, Lag: v.Publisher.Lag})
	if v.DeadLetters != nil {
		e.Parked = v.DeadLetters.Count
	}
	return e
}

// surveyOnce also makes the checks that a running instance would make and announce itself.
// It returns what it has found, even with an error.
func (f *Processor) surveyOnce(ctx context.Context, cluster *kafka.Cluster) (*survey, error) {
	p, err := f.open(nil)
	if err != nil {
		return &survey{Name: f.cfg.Name, Inputs: []input{}, Problem: flow.ProblemOf("statement", f.named(err))}, nil
	}
	defer p.Close()
	v, err := surveyOf(ctx, p, cluster)
	if err != nil || v.Problem != nil || v.State == processor.Absent {
		return v, err
	}
	var leftBehind []int
	for i, in := range v.Inputs {
		if i > 0 && sinkflow.IsLeftBehind(in.Lag, in.Instances) { // The first is the stream, which has no deletes to miss.
			leftBehind = append(leftBehind, i)
		}
	}
	unpublished := *v.Publisher.Instances == 0
	if leftBehind == nil && !unpublished {
		return v, nil
	}
	job, err := p.Attach(ctx, cluster)
	if job == nil {
		return v, err
	}
	for _, i := range leftBehind {
		v.Problem, err = flow.SplitProblem("offsets", job.MissedDeletes(ctx, cluster, i))
		if v.Problem != nil || err != nil {
			return v, err
		}
	}
	if unpublished {
		v.Problem, err = flow.SplitProblem("schemas", job.LostSchema(ctx, cluster))
	}
	return v, err
}

// named is for an error that is shown without the processor's name beside it.
func (f *Processor) named(err error) error { return fmt.Errorf("processor %s: %w", f.cfg.Name, err) }

// surveyOf returns what it has found, even with an error.
func surveyOf(ctx context.Context, p *processor.Processor, cluster *kafka.Cluster) (*survey, error) {
	o := p.Outline()
	v := &survey{Name: p.Name(), Window: o.Window, Topic: o.Output.Name, Schema: o.Schema}
	for _, in := range o.Inputs {
		v.Inputs = append(v.Inputs, input{Name: in.Name, Topic: in.Topic})
	}
	if err := v.countInstances(ctx, cluster, o); err != nil {
		return v, err
	}
	ledger, err := p.Ledger(ctx, sinkflow.ShownLetters)
	if err != nil {
		return v, err
	}
	v.State, v.DeadLetters = ledger.Standing, lettersOf(ledger)
	v.Publisher.Lag = &flow.Lag{Records: ledger.Unpublished, Seconds: ledger.Waiting.Seconds()}
	if !ledger.Horizon.IsZero() {
		v.ClosedThrough = &ledger.Horizon
	}
	if ledger.Standing == processor.Changed {
		v.Problem = flow.ProblemOf("state", p.ErrChanged())
		return v, nil
	}
	positions, err := p.Positions(ctx, cluster, ledger)
	if err != nil {
		return v, err
	}
	byInput := map[string][]sink.Position{}
	for _, at := range positions {
		byInput[at.Input] = append(byInput[at.Input], at.Position)
		v.Problem = cmp.Or(v.Problem, sinkflow.OutOfRange(at.Position))
	}
	for i := range v.Inputs {
		in := &v.Inputs[i]
		in.Missing = byInput[in.Name] == nil
		if in.Missing {
			continue
		}
		if in.Lag, err = sinkflow.LagOf(ctx, cluster, byInput[in.Name]); err != nil {
			return v, err
		}
	}
	return v, nil
}

func (v *survey) countInstances(ctx context.Context, cluster *kafka.Cluster, o processor.Outline) error {
	for i, in := range o.Inputs {
		instances, err := cluster.Members(ctx, in.Tap.Group)
		if err != nil {
			return err
		}
		v.Inputs[i].Instances = &instances
	}
	leader, instances, err := cluster.Leader(ctx, o.ID)
	if err == nil {
		v.Publisher.Leader, v.Publisher.Instances = leader, &instances
	}
	return err
}

func lettersOf(ledger processor.Ledger) *letters {
	parked := &letters{
		Bad: ledger.Count(processor.BadRecord), Late: ledger.Count(processor.LateRecord), Results: ledger.Count(processor.RefusedResult),
		Oldest: []letter{},
	}
	parked.Count = parked.Bad + parked.Late + parked.Results
	for _, l := range ledger.Oldest {
		parked.Oldest = append(parked.Oldest, letterOf(l))
	}
	return parked
}
