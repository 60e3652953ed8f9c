package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// RunOptions says what to run.
type RunOptions struct {
	// Only lists stages, each alone or with a colon and the name of a flow. Nil is all.
	Only []string
	// Once does what is waiting and then returns.
	Once bool
	// Compact has Kafka keep the deadlines of the compacted topics.
	Compact bool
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
	env       *flow.Env
	workers   []worker // kind by kind
	compactor compactor
	once      bool
	refused   atomic.Int64 // counts the workers that have halted and never started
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
	if opts.Compact {
		r.compactor = newCompactor(s.Env)
	}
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

// ErrParked ends a run under Once that has left dead letters, and has logged them.
var ErrParked = errors.New("something was parked")

// Run returns nil once the context has ended and the stages have drained. The trouble of one
// flow does not stop another, so it fails only if all of them refuse to start, or under Once.
func (r *Runner) Run(ctx context.Context) error {
	if r.once {
		return r.runOnce(ctx)
	}
	g, ctx := errgroup.WithContext(ctx)
	var chores sync.WaitGroup
	defer chores.Wait()
	chores.Go(func() { r.announce(ctx) })
	chores.Go(func() { r.compactor.run(ctx) })
	for _, w := range r.workers {
		g.Go(func() error { return w.flow.Blame(r.supervise(ctx, w)) })
	}
	return g.Wait()
}

// runOnce lets a flow finish before any that may read what it writes begins. It succeeds only if all that was waiting has arrived.
func (r *Runner) runOnce(ctx context.Context) error {
	defer r.compactor.runOnce(ctx) // By then the topics have been created.
	var g errgroup.Group
	for i, w := range r.workers {
		if i > 0 && (w.flow.Kind.Chained || w.flow.Kind.Name != r.workers[i-1].flow.Kind.Name) {
			_ = g.Wait() // The last Wait repeats the first error.
		}
		g.Go(func() error { return w.flow.Blame(r.supervise(ctx, w)) })
	}
	err := cmp.Or(g.Wait(), ctx.Err())
	for _, w := range r.workers {
		if ref, parked := w.flow.Ref(), w.Parked(); parked > 0 {
			const advice = "`auditrelay dead-letters list %s` says why; fix that, then `auditrelay dead-letters retry %[1]s`"
			r.env.Log.Error("this run parked "+flow.Count(parked, "record"), "flow", ref, "fix", fmt.Sprintf(advice, ref))
			err = cmp.Or(err, ErrParked)
		}
	}
	return err
}

// supervise runs one flow again after each failure, so there is one path by which a flow comes to run. If
// every flow has halted without ever starting, the last of them returns its error, and the process exits.
func (r *Runner) supervise(ctx context.Context, w flow.Worker) error {
	defer w.Close()
	var backoff retry.Backoff
	var started, refused bool
	onStart := func() {
		if refused && !started {
			r.refused.Add(-1)
		}
		started = true
		backoff = retry.Backoff{}
	}
	for {
		err := w.Run(ctx, onStart)
		pause := backoff.Next()
		switch {
		case err == nil || ctx.Err() != nil:
			return nil
		case errors.Is(err, flow.ErrRestart):
		case r.once:
			return err
		case !health.Halts(err):
			w.Fail(ctx, err)
		default:
			if !started && !refused {
				refused = true
				if r.refused.Add(1) == int64(len(r.workers)) {
					return err
				}
			}
			w.Fail(ctx, err)
			pause = flow.StopPause
		}
		if retry.Sleep(ctx, pause) != nil {
			return nil
		}
	}
}
