package observe

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/console"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/pipeline"
)

// madeUpFlows stands in for a service, since real flows need minutes to get into every state.
// While it is locked, the console hangs.
type madeUpFlows struct {
	sync.Mutex
	flows []flow.View
}

func (m *madeUpFlows) Flows() []flow.View {
	m.Lock()
	defer m.Unlock()
	return slices.Clone(m.flows)
}

// replace changes the flow of the same name.
func (m *madeUpFlows) replace(f flow.View) {
	m.Lock()
	defer m.Unlock()
	m.flows[slices.IndexFunc(m.flows, func(old flow.View) bool { return old.Name == f.Name })] = f
}

func serveFlows(t *testing.T, flows *madeUpFlows, trace func(context.Context, string, string) (inspect.Trace, error)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	served := make(chan error)
	go func(ctx context.Context) {
		served <- console.Serve(ctx, listener, console.Options{Name: "auditrelay", Views: flows.Flows, Trace: trace})
	}(t.Context())
	t.Cleanup(func() { must(t, <-served) })
	return "http://" + listener.Addr().String() + "/"
}

// condition is what is wrong with a made-up flow.
type condition struct {
	failure    health.Report
	unmeasured error
	parked     int
	lag        flow.Lag
}

func madeUpFlow(kind, name string, c condition) flow.View {
	f := flow.View{Kind: kind, Name: name, Ref: name, Traceable: kind == "entity"}
	var newest []pipeline.DeadLetter
	stages := map[string][]string{"entity": {"relay", "enricher"}, "sink": {"sink"}, "processor": {"processor", "processor-results"}}
	store := flow.Store{Kind: "table", Title: "Table", Names: []string{name}}
	f.Stores = []flow.Store{store}
	evidence := flow.Evidence{Parked: c.parked, Unmeasured: c.unmeasured, MeasuredAt: time.Now()}
	for _, kind := range stages[kind] {
		stage := flow.Stage{Kind: kind, Report: &health.Report{State: health.Running}, Lag: new(c.lag)}
		if c.failure.State != "" {
			stage.Report = &c.failure
		}
		if c.failure.State != "" || c.unmeasured != nil {
			stage.Lag, evidence.MeasuredAt = nil, time.Now().Add(-4*time.Minute)
		}
		f.Stages, f.Stores = append(f.Stages, stage), append(f.Stores, store)
	}
	for i := range c.parked {
		letter := pipeline.DeadLetter{Key: fmt.Sprint(4711 + i), Reason: "cannot encode: price is NaN", At: time.Now()}
		newest = append(newest, letter)
	}
	f.DeadLetters = &flow.Letters{Count: c.parked, Shown: newest, Which: "newest"}
	f.Judge(evidence)
	return f
}

// twentyFlows has one outage that six flows word differently, and one flow in each other kind of trouble.
func twentyFlows() *madeUpFlows {
	m, since := &madeUpFlows{}, time.Now().Add(-4*time.Minute)
	add := func(kind, name string, c condition) { m.flows = append(m.flows, madeUpFlow(kind, name, c)) }
	for _, name := range []string{"ad", "address", "basket", "category", "customer", "invoice"} {
		add("entity", name, condition{})
	}
	add("entity", "marketplace_seller_payout_adjustment_history", condition{})
	add("processor", "daily_totals", condition{})
	add("sink", "bookmarks", condition{})
	add("sink", "search", condition{lag: flow.Lag{Records: 12, Seconds: 0.4}})
	for i, name := range []string{"crm", "finance", "ledger", "reports", "returns", "tax"} {
		add("sink", name, condition{failure: health.Report{
			State: health.Waiting, Since: since, Fix: "check that it is running, and that the sink's url names it",
			Reason: fmt.Sprintf("cannot reach PostgreSQL at reports:5432: read tcp 127.0.0.1:4100%d: connection reset by peer", i),
		}})
	}
	add("entity", "payment", condition{parked: 3})
	add("entity", "review", condition{lag: flow.Lag{Records: 196, Seconds: 80}})
	add("processor", "visits", condition{unmeasured: health.Waitf("no answer for 20s")})
	add("entity", "warehouse", condition{parked: 2, failure: health.Report{
		State: health.Stopped, Since: since, Fix: "run `auditrelay triggers install`",
		Reason: "table <b>stock</b> has no audit trigger, so its changes are not captured",
	}})
	return m
}
