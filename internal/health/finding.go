package health

import (
	"errors"
	"fmt"
	"slices"
)

// Level is how much a finding matters.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Warning Level = "warning" // costs time or space, or could become a problem
	Problem Level = "problem" // would lose or corrupt data, so the entity does not run
	// Skipped is the level of a check that was not made, as a rule because a right
	// forbids it. It says nothing either way, so it does not keep an entity from running.
	Skipped Level = "skipped"
)

// Finding is the outcome of one check.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`

	public, publicFix string // of a problem; see Public
}

// Findings collects the outcomes of several checks.
type Findings []Finding

// Warn adds a warning.
func (fs *Findings) Warn(check, fix, format string, args ...any) {
	*fs = append(*fs, Finding{Check: check, Level: Warning, Message: fmt.Sprintf(format, args...), Fix: fix})
}

// Fail adds a problem. Its fix may hold no data.
func (fs *Findings) Fail(check, fix, format string, args ...any) {
	*fs = append(*fs, Finding{check, Problem, fmt.Sprintf(format, args...), fix, publicText(format, args), fix})
}

// Pass records that a check was made, unless it has already found something.
func (fs *Findings) Pass(check, format string, args ...any) {
	if !slices.ContainsFunc(*fs, func(f Finding) bool { return f.Check == check }) {
		*fs = append(*fs, Finding{Check: check, Level: OK, Message: fmt.Sprintf(format, args...)})
	}
}

// Skip records that a check was not made. The message says why.
func (fs *Findings) Skip(check, fix, format string, args ...any) {
	*fs = append(*fs, Finding{Check: check, Level: Skipped, Message: "not made: " + fmt.Sprintf(format, args...), Fix: fix})
}

// Add records err as a problem, and reports whether there was none.
func (fs *Findings) Add(check string, err error) bool {
	if err != nil {
		public, publicFix := Public(err)
		*fs = append(*fs, Finding{check, Problem, OneLine(err), FixOf(err), public, publicFix})
	}
	return err == nil
}

// AsProblems returns a copy in which every warning is a problem.
func (fs Findings) AsProblems() Findings {
	strict := slices.Clone(fs)
	for i, f := range strict {
		if f.Level == Warning {
			strict[i].Level = Problem
		}
	}
	return strict
}

// FirstProblem returns nil if there is none.
func (fs Findings) FirstProblem() *Finding {
	if i := slices.IndexFunc(fs, func(f Finding) bool { return f.Level == Problem }); i >= 0 {
		return new(fs[i])
	}
	return nil
}

// Err returns the first problem as a Stop error, or nil.
func (fs Findings) Err() error {
	if f := fs.FirstProblem(); f != nil {
		return &Error{Kind: Stop, Err: errors.New(f.Message), Fix: f.Fix, public: f.public, publicFix: f.publicFix}
	}
	return nil
}
