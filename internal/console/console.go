// Package console is the HTTP side of a running service: probes, metrics, and a
// read-only web page. Everything but a trace is answered from memory.
package console

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// Options says what to show, and to whom.
type Options struct {
	Name    string // the config's
	Version string
	HTTP    config.HTTP
	Views   func() []flow.View // of the flows that run, from memory
	Trace   func(ctx context.Context, entity, key string) (inspect.Trace, error)
	// MarkingFails is service.Service.MarkingFails, or nil.
	MarkingFails func() bool
}

type console struct {
	Options
	loopback bool // it listens nowhere else
	history  *history
	tracing  chan struct{} // holds the one trace that may run
}

func newConsole(opts Options, address net.Addr) *console {
	return &console{Options: opts, loopback: IsLoopback(address), history: newHistory(), tracing: make(chan struct{}, 1)}
}

// Serve answers on a listener until the context ends.
func Serve(ctx context.Context, listener net.Listener, opts Options) error {
	c := newConsole(opts, listener.Addr())
	server := &http.Server{
		Handler:           c.handler(),
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       traceTimeout + 10*time.Second, // its end cancels the request
		WriteTimeout:      traceTimeout + 10*time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return server.Serve(listener) })
	g.Go(func() error {
		for ok := true; ok; ok = retry.Sleep(ctx, sampleInterval) == nil {
			c.history.add(time.Now(), c.Views())
		}
		return server.Close()
	})
	if err := g.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// policy lets the page load only our own files, and never build markup from text.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

func (c *console) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", healthz)
	mux.HandleFunc("GET /readyz", c.readyz)
	mux.Handle("GET /metrics", c.metrics())
	mux.HandleFunc("GET /{$}", c.asset)
	mux.HandleFunc("GET /assets/{file}", c.asset)
	mux.HandleFunc("GET /api/overview", c.guarded(c.overview))
	mux.HandleFunc("GET /api/state", c.guarded(c.state))
	mux.HandleFunc("GET /api/trace", c.guarded(c.trace))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cache-Control", "no-store")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("X-Content-Type-Options", "nosniff")
		mux.ServeHTTP(w, r)
	})
}

// healthz says only that the process is alive, since restarting it fixes nothing
// that it cannot fix itself.
func healthz(w http.ResponseWriter, _ *http.Request) {
	_, _ = w.Write([]byte("ok\n")) // the prober has gone
}

// readyz says whether every stage is running or standing by. Anyone may know
// that, but a reason can quote a row.
func (c *console) readyz(w http.ResponseWriter, r *http.Request) {
	reports := []health.Report{}
	for _, view := range c.Views() {
		for _, stage := range view.Stages {
			if stage.Report != nil {
				reports = append(reports, *stage.Report)
			}
		}
	}
	// A flow that is not running gives all its stages the same report.
	reports = slices.CompactFunc(reports, func(a, b health.Report) bool { return a.Stage == b.Stage })
	if c.admit(r) != nil {
		for i := range reports {
			reports[i].Reason, reports[i].Fix = "", ""
		}
	}
	code := http.StatusOK
	if slices.ContainsFunc(reports, func(r health.Report) bool { return !r.Ready() }) {
		code = http.StatusServiceUnavailable
	}
	reply(w, code, map[string]any{"ready": code == http.StatusOK, "stages": reports})
}

func reply(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}

// refusal is the reply to a request that is not served.
type refusal struct {
	code  int
	Error string `json:"error"`
	Fix   string `json:"fix,omitempty"`
}

func (r refusal) send(w http.ResponseWriter) {
	if r.code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	reply(w, r.code, r)
}
