package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/enricher"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/survey"
	"github.com/auditrelay/auditrelay/internal/verify"
	"github.com/auditrelay/auditrelay/relay"
)

const (
	watchInterval = 10 * time.Second
	watchRetries  = 3
	// stopPause is how often a stopped entity looks whether it has been fixed.
	stopPause = 3 * time.Second
	// oncePatience is how long a stage may wait before --once gives up.
	oncePatience = 30 * time.Second
	// onceQuiet keeps --once from waiting out a long collapse.quiet.
	onceQuiet = 500 * time.Millisecond
)

var errDrained = errors.New("nothing is waiting")

// worker runs one entity's stages. They wait out outages by themselves. When one
// halts, or what they were opened on changes, it ends them all and starts again
// from the checks, so there is one path by which an entity comes to run.
type worker struct {
	service *Service
	name    string
	cfg     config.Entity
	once    bool
	began   time.Time
	counts  pipeline.Counts
	witness pipeline.Witness
	known   *entity.Memory  // as of the last start; nil before the first
	warned  health.Findings // likewise
	parked  int             // under Once, the keys that it has left parked

	status          *health.Status // of the checks
	relay, enricher *health.Status // nil if not chosen

	// For Flows.
	relayMeter, enricherMeter meter
	resolved                  atomic.Pointer[entity.Entity]
	monitor                   *monitor[survey.Entity]
}

func (w *worker) stages() []*health.Status {
	return slices.DeleteFunc([]*health.Status{w.relay, w.enricher}, func(s *health.Status) bool { return s == nil })
}

// run calls refuse if the entity halts before it has ever started, and gives up
// if that returns true. It calls relent if the entity starts after all.
func (w *worker) run(ctx context.Context, refuse func() bool, relent func()) error {
	var backoff retry.Backoff
	var started, refused bool
	w.witness.Waiting = w.status.Fail
	defer w.monitor.stop()
	for {
		blamed := w.status
		p, layout, err := w.open(ctx)
		if err == nil {
			if refused && !started {
				relent()
			}
			started, backoff = true, retry.Backoff{}
			w.status.Set(health.Running)
			w.monitor.stop()
			if !w.once {
				w.monitor.start(ctx, newEntityProber(w, p))
			}
			blamed, err = w.runStages(ctx, p, layout)
			w.monitor.stop()
			p.Close()
		}

		pause := backoff.Next()
		switch {
		case ctx.Err() != nil || errors.Is(err, errDrained):
			return nil
		case errors.Is(err, source.ErrChanged):
			w.status.Log().Info("the database, its tables or the topics have changed; checking them again")
		case w.once:
			return err
		case health.Halts(err):
			// A clone stays up: started anew, it would have forgotten that it is one.
			if !started && !refused && !errors.Is(err, pipeline.ErrOtherOrigin) {
				if refused = true; refuse() {
					return err
				}
			}
			blamed.Fail(err)
			pause = stopPause
		default:
			blamed.Fail(err)
		}
		if !errors.Is(err, source.ErrChanged) {
			w.monitor.start(ctx, &stoppedProber{worker: w})
			w.answerQuestions(ctx)
		}
		if retry.Sleep(ctx, pause) != nil {
			return nil
		}
	}
}

// answerQuestions tells an instance on a clone that our database is alive, although the entity is not running.
func (w *worker) answerQuestions(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopPause)
	defer cancel()
	s := w.service
	_ = pipeline.AnswerWhileStopped(ctx, s.Config, w.name, s.Source, w.status.Log()) // the next attempt to open meets any outage too
}

// open refuses whatever would lose data.
func (w *worker) open(ctx context.Context) (*pipeline.Pipeline, pipeline.Layout, error) {
	e, err := w.resolve(ctx)
	if err != nil {
		return nil, pipeline.Layout{}, err
	}
	w.resolved.Store(e.Entity)
	meterSource(e, &w.relayMeter, &w.enricherMeter)
	found, layout, err := e.Checker.Check(ctx)
	if err == nil {
		err = found.Err()
	}
	if err != nil {
		return nil, pipeline.Layout{}, err
	}
	p, err := w.service.open(ctx, e, pipeline.Options{Witness: &w.witness})
	if errors.Is(err, pipeline.ErrOtherOrigin) {
		w.service.Source.Reconnect() // source.url may lead to the origin by now
	}
	if err != nil {
		return nil, pipeline.Layout{}, err
	}
	if c := &p.Config.Collapse; w.once {
		c.Quiet = min(c.Quiet, onceQuiet)
	}
	found = append(found, e.Drift...)
	for _, f := range found {
		if f.Level == health.Warning && !slices.Contains(w.warned, f) {
			w.status.Log().Warn(f.Message, "fix", f.Fix)
		}
	}
	w.known, w.warned = &e.Memory, found
	return p, p.CurrentLayout(layout), nil
}

func (w *worker) resolve(ctx context.Context) (*source.Entity, error) {
	if w.known == nil {
		return w.service.recall(ctx, w.name)
	}
	return w.service.Source.Open(ctx, w.name, *w.known)
}

// blame ties an error to the status that should show it.
type blame struct {
	error
	status *health.Status
}

func (b blame) Unwrap() error { return b.error }

func (w *worker) runStages(ctx context.Context, p *pipeline.Pipeline, layout pipeline.Layout) (*health.Status, error) {
	g, ctx := errgroup.WithContext(ctx)
	start := func(status *health.Status, run func() error) {
		if status != nil {
			g.Go(func() error { return blame{cmp.Or(run(), context.Canceled), status} })
		}
	}
	start(w.status, func() error { return w.watch(ctx, p, layout) })
	start(w.relay, func() error {
		return relay.Run(ctx, p, relay.Options{
			Status: w.relay, Counts: &w.counts, Layout: layout,
			Repair: func(ctx context.Context, since time.Time) (int, error) {
				report, err := verify.Run(ctx, p, verify.Options{Repair: true, Since: since})
				return int(report.Republished), err
			},
		})
	})
	start(w.enricher, func() error {
		return enricher.Run(ctx, p, enricher.Options{Status: w.enricher, Counts: &w.counts})
	})
	if w.once {
		start(w.status, func() error { return cmp.Or(w.awaitDrained(ctx, p), errDrained) })
	}
	first, _ := errors.AsType[blame](g.Wait())
	return first.status, first.error
}

// watch repeats the checks, and returns when they find a change or keep failing.
// An instance that has lost the database thus leaves its work to one that has not.
func (w *worker) watch(ctx context.Context, p *pipeline.Pipeline, layout pipeline.Layout) error {
	var failures int
	for pause := watchInterval; ; {
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
		switch err := w.recheck(ctx, p, layout); {
		case err == nil:
			failures, pause = 0, watchInterval
			w.status.Set(health.Running)
		case health.Halts(err) || ctx.Err() != nil || failures == watchRetries:
			return err
		default:
			failures, pause = failures+1, stopPause
			w.status.Fail(err)
		}
	}
}

func (w *worker) recheck(ctx context.Context, p *pipeline.Pipeline, layout pipeline.Layout) error {
	found, now, err := p.Checker.Check(ctx)
	if err != nil {
		return err
	}
	topics, err := p.Kafka.Describe(ctx, p.Config.Topics)
	if err != nil {
		return err
	}
	// What was found may only seem wrong against a catalog that is out of date.
	if found.Err() != nil || now != layout.Source || topics != p.Topics {
		return source.ErrChanged
	}
	if err := p.State.Peek(ctx); err != nil {
		return err
	}
	if err := p.StillOrigin(ctx); err != nil {
		w.service.Source.Reconnect() // the others may have followed a name that has moved
		return err
	}
	if err := p.ConfirmSchemas(ctx, &w.witness); err != nil {
		return err
	}
	for _, stage := range w.stages() {
		if r := stage.Report(); w.once && r.State == health.Waiting && time.Since(r.Since) > oncePatience {
			return health.Waitf("%s", r.Reason).WithFix("%s", r.Fix)
		}
	}
	return nil
}

// awaitDrained goes round twice, since the enricher can make more work: a repair
// for records that it has missed, or a key in the database's spelling.
func (w *worker) awaitDrained(ctx context.Context, p *pipeline.Pipeline) error {
	for range 2 {
		if w.relay != nil {
			if err := p.AwaitRelay(ctx, w.enricher != nil); err != nil {
				return err
			}
		}
		if w.enricher != nil {
			if err := p.AwaitEnricher(ctx); err != nil {
				return err
			}
		}
	}
	return w.countParked(ctx, p)
}

// countParked goes by the topic, since a key may have been parked twice, or cleared again.
func (w *worker) countParked(ctx context.Context, p *pipeline.Pipeline) error {
	if w.enricher == nil {
		return nil
	}
	letters, err := pipeline.DeadLetters(ctx, p.Kafka, p.Topics.DeadLetters.Name, nil)
	w.parked = len(slices.DeleteFunc(letters, func(l pipeline.DeadLetter) bool { return l.At.Before(w.began) }))
	return err
}
