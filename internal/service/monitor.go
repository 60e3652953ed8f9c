package service

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/source"
)

const (
	busySurvey = 2 * time.Second
	idleSurvey = 10 * time.Second
	slowSurvey = 30 * time.Second
	// surveyPatience is how late a survey may be before the last one is no longer live.
	surveyPatience = 5 * time.Second
	// surveyTimeout is when a survey that hangs is given up, and tried on new connections.
	surveyTimeout = time.Minute
)

var errOverdue = health.Waitf("Kafka or the database is not answering").WithFix("`auditrelay status` names the one that is not")

// monitor keeps the latest survey of a flow in memory, so that a scrape or an open console costs the
// servers nothing. A survey expires by itself, so nothing that hangs or ends can leave it looking live.
type monitor[T any] struct {
	interval time.Duration // the least time between two surveys
	log      *slog.Logger
	cancel   context.CancelFunc // nil unless it has been started
	running  sync.WaitGroup

	mu      sync.Mutex
	last    reading[T]
	took    time.Duration // the last survey that succeeded
	expires time.Time
}

// reading is what a monitor knows at one moment.
type reading[T any] struct {
	survey *T // the last one, however old; nil before the first
	at     time.Time
	live   bool  // the survey's lags and copies may be shown
	err    error // why it is not live or not whole; nil before the first try
}

// prober makes the surveys of one flow. It is not safe for concurrent use.
type prober[T any] interface {
	// Probe connects as needed. It may return a part of a survey with its error.
	Probe(ctx context.Context) (*T, error)
	// Idle reports whether this instance has seen nothing happen since a survey that found nothing waiting.
	Idle(last *T) bool
	// Disconnect makes the next Probe connect anew.
	Disconnect()
}

func newMonitor[T any](interval time.Duration, log *slog.Logger) *monitor[T] {
	return &monitor[T]{interval: interval, log: log, expires: time.Now().Add(slowSurvey)}
}

func (m *monitor[T]) read() reading[T] {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.last
	if time.Now().After(m.expires) {
		r.live = false
		if r.err == nil {
			r.err = errOverdue
		}
	}
	return r
}

// start surveys in the background until stop is called, unless it does so already.
// Only the flow's worker calls these two.
func (m *monitor[T]) start(ctx context.Context, p prober[T]) {
	if m.cancel == nil {
		ctx, m.cancel = context.WithCancel(ctx)
		m.running.Go(func() { m.run(ctx, p) })
	}
}

func (m *monitor[T]) stop() {
	if m.cancel != nil {
		m.cancel()
		m.running.Wait()
		m.cancel = nil
	}
}

func (m *monitor[T]) run(ctx context.Context, p prober[T]) {
	defer p.Disconnect()
	for {
		pause := m.interval
		if r := m.read(); r.survey == nil || r.err != nil || !p.Idle(r.survey) || time.Since(r.at) >= idleSurvey {
			pause = m.survey(ctx, p)
		}
		if retry.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// survey makes one, and returns the pause before the next.
func (m *monitor[T]) survey(ctx context.Context, p prober[T]) time.Duration {
	start := m.begin()
	bounded, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	survey, err := p.Probe(bounded)
	if ctx.Err() != nil {
		return 0
	}
	if err != nil && bounded.Err() != nil {
		err = errOverdue
	}
	pause := m.end(start, survey, err)
	if err != nil {
		p.Disconnect() // no Kafka client can follow a topic that was made again
	}
	return pause
}

// begin lets the last survey expire unless this one takes about as long as that did.
func (m *monitor[T]) begin() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if due := now.Add(surveyPatience + min(m.took, slowSurvey)); due.Before(m.expires) {
		m.expires = due
	}
	return now
}

func (m *monitor[T]) end(start time.Time, survey *T, err error) (pause time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Only a refusal is news: a stage meets any outage too, and says so itself.
	if health.Halts(err) && !health.Halts(m.last.err) && !errors.Is(err, source.ErrChanged) {
		m.log.Warn("cannot measure the lag", "reason", err.Error(), "fix", health.FixOf(err))
	}
	m.last.live, m.last.err = survey != nil, err
	if survey != nil {
		m.last.survey, m.last.at = survey, time.Now()
	}
	if err == nil {
		// A survey that takes long, as of many dead letters, is repeated less often.
		m.took = time.Since(start)
		pause = max(m.interval, min(3*m.took, slowSurvey))
	} else {
		pause = min(max(m.interval, stopPause), slowSurvey)
	}
	m.expires = time.Now().Add(pause + idleSurvey + surveyPatience + m.took)
	return pause
}
