package flow

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type fakeProber struct {
	hangs, fails, busy atomic.Bool
}

func (p *fakeProber) Probe(ctx context.Context) (*int, error) {
	if p.hangs.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if p.fails.Load() {
		return nil, errors.New("refused")
	}
	return new(7), nil
}

func (p *fakeProber) Idle(*int) bool { return !p.busy.Load() }
func (p *fakeProber) Disconnect()    {}

func TestASurveyIsLiveOnlyWhileItIsKeptUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, p := NewMonitor[int](BusySurvey, slog.New(slog.DiscardHandler)), &fakeProber{}
		m.Start(t.Context(), p)
		after := func(d time.Duration, when string, live bool) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			if r := m.Read(); r.Live != live || (r.Err == nil) != live || *r.Survey != 7 {
				t.Fatalf("%s: got %+v", when, r)
			}
		}
		for range 60 {
			after(time.Second, "when idle", true)
		}
		p.hangs.Store(true)
		after(16*time.Second, "when an idle flow's server hangs", false)
		for range 200 {
			after(time.Second, "while it goes on hanging", false)
		}
		p.hangs.Store(false)
		after(surveyTimeout+StopPause, "when it is back", true)
		p.busy.Store(true)
		p.fails.Store(true)
		after(BusySurvey, "when a server refuses", false)
		p.fails.Store(false)
		after(StopPause, "when it answers again", true)
		m.Stop()
		after(20*time.Second, "when nothing surveys", false)
	})
}
