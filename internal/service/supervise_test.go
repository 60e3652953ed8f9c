package service

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
)

// pump is a kind of flow that the service has never heard of. Each Run takes the next step of its script.
type pump struct {
	flow.Flow
	name   string
	script []step // the last step is repeated

	mu       sync.Mutex
	runs     []time.Time
	failures []error
	closed   bool
}

// step is one Run. Without an error or a length, it works until the context ends.
type step struct {
	starts bool
	takes  time.Duration
	err    error
}

var (
	errRefused = health.Stopf("no trigger")
	errDown    = errors.New("connection refused")
)

func (p *pump) Name() string    { return p.name }
func (p *pump) View() flow.View { return flow.View{} }
func (p *pump) Parked() int64   { return 0 }
func (p *pump) Close()          { p.closed = true }

func (p *pump) Fail(_ context.Context, err error) { p.failures = append(p.failures, err) }

func (p *pump) Run(ctx context.Context, started func()) error {
	p.mu.Lock()
	s := p.script[min(len(p.runs), len(p.script)-1)]
	p.runs = append(p.runs, time.Now())
	p.mu.Unlock()
	if s.starts {
		started()
	}
	if s.err == nil && s.takes == 0 {
		<-ctx.Done()
		return ctx.Err()
	}
	time.Sleep(s.takes)
	return s.err
}

// runFor runs some pumps of one kind, and ends them after a minute.
func runFor(t *testing.T, r *Runner, pumps ...*pump) (took time.Duration, _ error) {
	for _, p := range pumps {
		r.workers = append(r.workers, worker{p, Flow{p, flow.Kind{Name: "pump"}}})
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	began := time.Now()
	err := r.Run(ctx)
	for _, p := range pumps {
		if !p.closed {
			t.Errorf("pump %s was not closed", p.name)
		}
	}
	return time.Since(began), err
}

func TestTheProcessExitsOnlyIfEveryFlowRefusesToStart(t *testing.T) {
	refuses, works := step{err: errRefused}, step{starts: true}
	slowly := step{takes: 10 * time.Second, err: errRefused}
	for name, c := range map[string]struct {
		a, b  []step
		exits bool
	}{
		"both refuse":                       {[]step{refuses}, []step{slowly}, true},
		"one works":                         {[]step{refuses}, []step{works}, false},
		"one waits for a server":            {[]step{refuses}, []step{{err: errDown}}, false},
		"one stops after it has run":        {[]step{refuses}, []step{{starts: true, err: errRefused}, refuses}, false},
		"one was fixed before the other is": {[]step{refuses, works}, []step{slowly}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			took, err := runFor(t, &Runner{}, &pump{name: "a", script: c.a}, &pump{name: "b", script: c.b})
			if c.exits && (!errors.Is(err, errRefused) || !strings.HasPrefix(err.Error(), "pump b: ") || took != slowly.takes) {
				t.Errorf("%s: got %v after %s", name, err, took)
			}
			if !c.exits && (err != nil || took < time.Minute) {
				t.Errorf("%s: it ended with %v after %s", name, err, took)
			}
		})
	}
}

func TestAFlowIsRunAgainAtThePaceOfItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &pump{script: []step{{starts: true, err: flow.ErrRestart}, {err: errDown}, {err: errRefused}, {starts: true}}}
		if _, err := runFor(t, &Runner{}, p); err != nil || len(p.runs) != 4 {
			t.Fatalf("got %v after %d runs", err, len(p.runs))
		}
		if !slices.Equal(p.failures, []error{errDown, errRefused}) {
			t.Errorf("operators were shown %v, and a restart is no failure", p.failures)
		}
		if first, last := p.runs[2].Sub(p.runs[0]), p.runs[3].Sub(p.runs[2]); first > time.Second || last != flow.StopPause {
			t.Errorf("the restart and the outage took %s, and the stop %s", first, last)
		}
	})
}

func TestOnceRunsWritersBeforeTheirReadersAndGoesOnAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := &Runner{once: true}, time.Now()
		side, chained, last := flow.Kind{Name: "side"}, flow.Kind{Name: "chained", Chained: true}, flow.Kind{Name: "last"}
		var pumps []*pump
		for _, kind := range []flow.Kind{side, side, chained, chained, last, last} {
			p := &pump{name: "p", script: []step{{takes: time.Second}}}
			pumps = append(pumps, p)
			r.workers = append(r.workers, worker{p, Flow{p, kind}})
		}
		pumps[2].script[0].err = errDown
		if _, err := runFor(t, r); !errors.Is(err, errDown) {
			t.Errorf("got %v", err)
		}
		for i, second := range []float64{0, 0, 1, 2, 3, 3} {
			if runs := pumps[i].runs; len(runs) != 1 || runs[0].Sub(began).Seconds() != second {
				t.Errorf("flow %d ran at %v, and not once at second %v", i, runs, second)
			}
		}
	})
}
