package health

import (
	"log/slog"
	"sync"
	"time"
)

// State is what a stage is doing.
type State string

// The states of a stage.
const (
	Starting State = "starting"
	Running  State = "running"
	Standby  State = "standby" // another instance leads
	Waiting  State = "waiting" // for something that is down
	Stopped  State = "stopped" // until someone acts
)

// Report is a stage's status at one moment.
type Report struct {
	Stage  string    `json:"stage"`
	State  State     `json:"state"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason,omitempty"`
	Fix    string    `json:"fix,omitempty"`

	publicReason, publicFix string
}

// Public returns the report with all that may be data withheld.
func (r Report) Public() Report {
	return Report{Stage: r.Stage, State: r.State, Since: r.Since, Reason: r.publicReason, Fix: r.publicFix}
}

// Ready reports whether the stage does its work, or could at once.
func (r Report) Ready() bool { return r.State == Running || r.State == Standby }

// Status tracks one stage. It logs changes of state and nothing else, so an
// outage is one line however many times it is retried.
type Status struct {
	log *slog.Logger

	mu     sync.Mutex
	report Report
}

// NewStatus returns the status of a stage that is starting.
func NewStatus(stage string, log *slog.Logger) *Status {
	return &Status{
		log:    log.With("stage", stage),
		report: Report{Stage: stage, State: Starting, Since: time.Now()},
	}
}

// Log returns the stage's logger.
func (s *Status) Log() *slog.Logger { return s.log }

// Report returns the current status.
func (s *Status) Report() Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.report
}

// Set records that the stage is in a good state.
func (s *Status) Set(state State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.report.State != state {
		s.report = Report{Stage: s.report.Stage, State: state, Since: time.Now()}
		s.log.Info(string(state))
	}
}

// Fail records why the stage cannot work.
func (s *Status) Fail(err error) {
	state, log := Waiting, s.log.Warn
	if Halts(err) {
		state, log = Stopped, s.log.Error
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.report
	s.report.State = state
	s.report.Reason, s.report.Fix = OneLine(err), FixOf(err)
	s.report.publicReason, s.report.publicFix = Public(err)
	// The text of one outage varies from try to try, but a new fix is news.
	if was.State == state && (state == Waiting || was.Fix == s.report.Fix) {
		return
	}
	s.report.Since = time.Now()
	attrs := []any{"reason", s.report.Reason}
	if s.report.Fix != "" {
		attrs = append(attrs, "fix", s.report.Fix)
	}
	log(string(state), attrs...)
}
