package flow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
)

// State sums up an entity, a sink or a processor.
type State string

// The states of a flow.
const (
	Stopped     State = "stopped"      // until someone acts
	Waiting     State = "waiting"      // for something that is down or missing
	Unknown     State = "unknown"      // its lag cannot be measured
	NotRunning  State = "not running"  // no instance runs one of its stages
	DeadLetters State = "dead letters" // something is parked
	Behind      State = "behind"       // its lag is above the limit
	Starting    State = "starting"
	OK          State = "ok"
)

// States lists the states, the worst first.
func States() []State {
	return []State{Stopped, Waiting, Unknown, NotRunning, DeadLetters, Behind, Starting, OK}
}

// ChecksStage names the checks that an entity passes before any stage runs. Their report speaks for all stages.
const ChecksStage = "entity"

// DefaultMaxLag is how far a flow may lag, beyond the delay that its config asks for, before it is behind.
const DefaultMaxLag = time.Minute

// Verdict is the worst that is known of a flow. The console, the metrics and `status` all take it from Judge.
type Verdict struct {
	State State  `json:"state"`
	Rank  int    `json:"rank"`            // the state's place in States, so 0 is the worst
	Stage string `json:"stage,omitempty"` // the kind of the stage that it concerns, if it concerns only one
	// Instance is the host:pid of the process that has reported the state, if that is another.
	Instance string `json:"instance,omitempty"`
	// Reason is "" only if the state is ok. It can quote a row.
	Reason string    `json:"reason,omitempty"`
	Fix    string    `json:"fix,omitempty"`
	Since  time.Time `json:"since,omitzero"` // of a stopped or waiting state, if that is known
	// MeasuredAt is when the lag was last measured, and zero if it never was.
	MeasuredAt time.Time `json:"measuredAt,omitzero"`
}

// Troubled reports whether someone should look at the flow.
func (v Verdict) Troubled() bool { return v.State != OK && v.State != Starting }

// Evidence is what a verdict is made from.
type Evidence struct {
	Flow    string // as commands take it: ad, sink:NAME or processor:NAME
	Stages  []Stage
	Notices []Notice        // those of other flows are passed over
	Problem *health.Finding // what keeps it from running, or nil
	Outage  error           // what it would have to wait for if it were started, or nil
	Missing []string        // the topics that it is to read and that do not exist
	Tables  *Tables         // nil unless its tables move one by one
	Parked  int
	// Delay is the lag that the config asks for, as with merge.interval.
	Delay time.Duration
	// MaxLag replaces DefaultMaxLag, unless it is 0.
	MaxLag     time.Duration
	MeasuredAt time.Time
	// Unmeasured is why the lag is unknown, or nil.
	Unmeasured error
}

// Judge returns the worst that the evidence shows. Among equals, that is the first found.
func Judge(e Evidence) Verdict {
	found := e.judgeReports()
	if p := e.Problem; p != nil {
		found = append(found, Verdict{State: Stopped, Reason: p.Message, Fix: p.Fix})
	}
	if err := e.Outage; err != nil {
		found = append(found, Verdict{State: Waiting, Reason: health.OneLine(err), Fix: health.FixOf(err)})
	}
	if e.Tables != nil && len(e.Tables.Tables) > 0 && e.Tables.Tables[0].Trouble != nil {
		table, writer := e.Tables.Tables[0], e.Stages[len(e.Stages)-1].Kind
		t := table.Trouble
		reason := fmt.Sprintf("table %s: %s", table.Name, t.Reason)
		found = append(found, Verdict{State: State(table.State), Stage: writer, Reason: reason, Fix: t.Fix, Since: t.Since})
	}
	if len(e.Missing) > 0 {
		reason := "there is no topic " + strings.Join(e.Missing[:min(3, len(e.Missing))], " or ")
		found = append(found, Verdict{State: Waiting, Reason: reason, Fix: "create it, or correct the config"})
	}
	if e.Unmeasured != nil {
		reason := "the lag cannot be measured: " + e.Unmeasured.Error()
		found = append(found, Verdict{State: Unknown, Reason: reason, Fix: health.FixOf(e.Unmeasured)})
	}
	for _, stage := range e.Stages {
		found = append(found, e.judgeProgress(stage))
	}
	if e.Parked > 0 {
		fix := fmt.Sprintf("`auditrelay dead-letters list %s` gives the reasons", e.Flow)
		found = append(found, Verdict{State: DeadLetters, Reason: fmt.Sprintf("%d parked", e.Parked), Fix: fix})
	}
	if e.MeasuredAt.IsZero() {
		found = append(found, Verdict{State: Starting, Reason: "the lag has not been measured yet"})
	}
	found = append(found, Verdict{State: OK})
	for i := range found {
		found[i].Rank = slices.Index(States(), found[i].State)
		found[i].MeasuredAt = e.MeasuredAt
	}
	return slices.MinFunc(found, func(a, b Verdict) int { return a.Rank - b.Rank })
}

// judgeReports goes by what the stages say of themselves, in this process or in others.
func (e Evidence) judgeReports() (found []Verdict) {
	add := func(instance, stage string, r health.Report) {
		if strings.HasPrefix(r.Stage, ChecksStage+":") && r.State != health.Starting {
			stage = ""
		}
		v := Verdict{State: Waiting, Stage: stage, Instance: instance, Reason: r.Reason, Fix: r.Fix, Since: r.Since}
		switch r.State {
		case health.Stopped:
			v.State = Stopped
		case health.Starting:
			v.State, v.Reason = Starting, "the "+stage+" is starting"
		}
		found = append(found, v)
	}
	for _, s := range e.Stages {
		if s.Report != nil && !s.Report.Ready() {
			add("", s.Kind, *s.Report)
		}
	}
	for _, n := range e.Notices {
		if strings.EqualFold(n.Flow, e.Flow) {
			add(n.Instance, n.Stage, e.inFull(n.Report))
		}
	}
	return found
}

// inFull prefers a refusal that we have met ourselves to an announced one, of which parts are withheld.
func (e Evidence) inFull(r health.Report) health.Report {
	switch {
	case r.State != health.Stopped || !strings.Contains(r.Reason+r.Fix, health.Withheld):
	case e.Problem != nil:
		r.Reason, r.Fix = e.Problem.Message, e.Problem.Fix
	case health.Halts(e.Unmeasured):
		r.Reason, r.Fix = health.OneLine(e.Unmeasured), health.FixOf(e.Unmeasured)
	}
	return r
}

func (e Evidence) judgeProgress(s Stage) Verdict {
	var age time.Duration
	if s.Lag != nil {
		age = time.Duration(s.Lag.Seconds * float64(time.Second))
	}
	behind := age > cmp.Or(e.MaxLag, DefaultMaxLag)+e.Delay
	age = age.Round(time.Second)
	absent := Verdict{
		State: NotRunning, Stage: s.Kind, Reason: "no instance runs the " + s.Kind,
		Fix: "start `auditrelay run`, with an --only that includes it or with none",
	}
	switch unattended := s.Instances != nil && !e.runs(s); {
	case unattended && slices.ContainsFunc(e.Stages, e.runs):
		return absent
	// A flow of which nothing runs may be one that `run --once` serves from cron, so only what waits for it can tell.
	case unattended && behind:
		absent.Reason += fmt.Sprintf(", which is %s behind", age)
		absent.Fix = "start `auditrelay run`; if `run --once` runs on a schedule, give `status` a --max-lag above its period"
		return absent
	case unattended && s.OtherWork != "":
		absent.Reason += ", and " + s.OtherWork
		absent.Fix = "start `auditrelay run`, or let `auditrelay run --once` finish"
		return absent
	case behind:
		return Verdict{
			State: Behind, Stage: s.Kind, Reason: fmt.Sprintf("the %s is %s behind", s.Kind, age),
			Fix: "see AuditrelayLagHigh in docs/operations.md",
		}
	default:
		return Verdict{State: OK}
	}
}

// runs reports whether some instance has a stage. One that is not ready may be outside the stage's group.
func (e Evidence) runs(s Stage) bool {
	announced := func(n Notice) bool { return strings.EqualFold(n.Flow, e.Flow) && n.Stage == s.Kind }
	return s.Report != nil || s.Instances != nil && *s.Instances > 0 || slices.ContainsFunc(e.Notices, announced)
}
