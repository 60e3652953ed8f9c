package service

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
)

// RunOptions says what to run.
type RunOptions struct {
	// Only lists stages, each alone or with a colon and the name of a flow. Nil is all.
	Only []string
	// Once does what is waiting and then returns.
	Once bool
}

// Needs returns the parts of the config that the chosen stages use.
func (o RunOptions) Needs() config.Section {
	if len(o.Only) == 0 {
		return Needs()
	}
	need := config.KafkaSection | config.RegistrySection
	for _, item := range o.Only {
		stage, _, _ := strings.Cut(strings.TrimSpace(item), ":")
		kind, _ := kindWithStage(stage) // NewRunner refuses an unknown stage.
		need |= kind.Needs
	}
	return need
}

func kindWithStage(stage string) (flow.Kind, bool) {
	for _, kind := range Kinds() {
		if slices.Contains(kind.Stages, stage) {
			return kind, true
		}
	}
	return flow.Kind{}, false
}

// StageChoices lists the forms that an item of RunOptions.Only can have.
func StageChoices() []string {
	var alone, named []string
	for _, kind := range Kinds() {
		for _, stage := range kind.Stages {
			alone = append(alone, stage)
			named = append(named, stage+":"+kind.Placeholder)
		}
	}
	return append(alone, named...)
}

// chosenStages checks the items of --only, and spells their names as the config does.
func (s *Service) chosenStages(only []string) (map[string]bool, error) {
	chosen := map[string]bool{}
	for _, item := range only {
		stage, name, named := strings.Cut(strings.TrimSpace(item), ":")
		kind, known := kindWithStage(stage)
		if !known {
			return nil, health.Usagef("--only: %q is not a stage", item).WithFix("use %s", flow.OneOf(StageChoices()))
		}
		if named {
			found, err := kind.Find(s.Env, name)
			if err != nil {
				return nil, err
			}
			stage += ":" + found.Name()
		}
		chosen[stage] = true
	}
	return chosen, nil
}

// Runner runs the chosen stages of every flow.
type Runner struct {
	env     *flow.Env
	workers []worker // kind by kind
	once    bool
	refused atomic.Int64 // counts the workers that have halted and never started
}

type worker struct {
	flow.Worker
	flow Flow
}

// NewRunner checks the choice of stages.
func (s *Service) NewRunner(opts RunOptions) (*Runner, error) {
	chosen, err := s.chosenStages(opts.Only)
	if err != nil {
		return nil, err
	}
	r := &Runner{env: s.Env, once: opts.Once}
	for _, f := range s.Flows() {
		stages := slices.DeleteFunc(slices.Clone(f.Kind.Stages), func(stage string) bool {
			return len(chosen) > 0 && !chosen[stage] && !chosen[stage+":"+f.Name()]
		})
		if len(stages) > 0 {
			r.workers = append(r.workers, worker{f.Worker(flow.RunOptions{Stages: stages, Once: opts.Once}), f})
		}
	}
	return r, nil
}

// Views describes what runs, from memory. Their number and order never change.
func (r *Runner) Views() []flow.View {
	views := []flow.View{}
	for _, w := range r.workers {
		views = append(views, w.View())
	}
	return views
}

// Parked yields each flow that has parked something, as commands call it, and how much. Call it after a Run under Once.
func (r *Runner) Parked(yield func(ref string, count int64) bool) {
	for _, w := range r.workers {
		if count := w.Parked(); count > 0 && !yield(w.flow.Ref(), count) {
			return
		}
	}
}
