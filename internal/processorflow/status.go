package processorflow

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// survey is how a processor stands, by what its state holds. `status --json` prints it. Whatever is unknown is nil or "".
type survey struct {
	Name    string                `json:"processor"`
	Verdict flow.Verdict          `json:"verdict"`
	Inputs  []input               `json:"inputs"` // the stream, and then the joined tables
	Window  string                `json:"window,omitempty"`
	Topic   string                `json:"topic"`
	Schema  string                `json:"schema"`
	State   processor.StateStatus `json:"state"`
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
	v.Verdict = out.Verdict
	out.JSON = v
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
		return &survey{Name: f.cfg.Name, Inputs: []input{}, Problem: flow.ProblemOf("statement", named(f.cfg.Name, err))}, nil
	}
	defer p.Close()
	v, err := f.survey(ctx, p, cluster)
	if err != nil || v.Problem != nil || v.State == processor.Absent {
		return v, err
	}
	var leftBehind []int
	for i, in := range v.Inputs {
		if i > 0 && sinkflow.IsLeftBehind(in.Lag, in.Instances) { // The first is the stream, which has no deletes to miss.
			leftBehind = append(leftBehind, i)
		}
	}
	noPublisher := *v.Publisher.Instances == 0
	if leftBehind == nil && !noPublisher {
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
	if noPublisher {
		v.Problem, err = flow.SplitProblem("schemas", job.LostSchema(ctx, cluster))
	}
	return v, err
}

// survey returns what it has found, even with an error.
func (f *Processor) survey(ctx context.Context, p *processor.Processor, cluster *kafka.Cluster) (*survey, error) {
	v := &survey{Name: f.cfg.Name, Window: windowText(p.Statement.Window), Topic: p.Output.Name, Schema: p.Schema}
	for i, topic := range p.Topics {
		v.Inputs = append(v.Inputs, input{Name: compile.InputName(i), Topic: topic})
	}
	for i := range v.Inputs {
		instances, err := cluster.Members(ctx, p.Group(i))
		if err != nil {
			return v, err
		}
		v.Inputs[i].Instances = &instances
	}
	leader, instances, err := cluster.Leader(ctx, p.ID)
	if err != nil {
		return v, err
	}
	v.Publisher = publisher{Instances: &instances, Leader: leader}
	progress, err := p.Progress(ctx, sinkflow.ShownLetters)
	if err != nil {
		return v, err
	}
	v.State = progress.State
	v.ClosedThrough = progress.Horizon
	v.DeadLetters = lettersOf(progress)
	v.Publisher.Lag = &progress.Unpublished
	if progress.State == processor.Changed {
		v.Problem = flow.ProblemOf("state", p.ErrChanged())
		return v, nil
	}
	byInput, err := p.Positions(ctx, cluster, progress)
	for i := 0; i < len(byInput) && err == nil; i++ {
		for _, at := range byInput[i] {
			v.Problem = cmp.Or(v.Problem, sinkflow.OutOfRange(at))
		}
		if byInput[i] == nil {
			v.Inputs[i].Missing = true
		} else {
			v.Inputs[i].Lag, err = sinkflow.LagOf(ctx, cluster, byInput[i])
		}
	}
	return v, err
}

func lettersOf(progress processor.Progress) *letters {
	n := progress.Parked
	l := &letters{Bad: n[processor.BadRecord], Late: n[processor.LateRecord], Results: n[processor.RefusedResult], Oldest: []letter{}}
	l.Count = l.Bad + l.Late + l.Results
	for _, oldest := range progress.Oldest {
		l.Oldest = append(l.Oldest, letterOf(oldest))
	}
	return l
}

// windowText writes a window as a statement could, or returns "" for none.
func windowText(w *streamsql.Window) string {
	if w == nil {
		return ""
	}
	arguments := processor.DurationText(w.Size, ", ")
	if w.Kind == streamsql.Hop {
		arguments += ", " + processor.DurationText(w.Advance, ", ")
	}
	if w.Zone != nil {
		arguments += fmt.Sprintf(", '%s'", w.Zone)
	}
	return fmt.Sprintf("%s(%s)", strings.ToUpper(string(w.Kind)), arguments)
}
