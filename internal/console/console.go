// Package console is the HTTP side of a running service: probes, metrics, and a
// read-only web page. Everything but a trace is answered from memory.
package console

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/auth"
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
	// MarkingFails is service.Runner.MarkingFails, or nil.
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
	mux.HandleFunc("GET /{$}", guarded(c.checkHost, asset))
	mux.HandleFunc("GET /assets/{file}", guarded(c.checkHost, asset))
	mux.HandleFunc("GET /api/overview", guarded(c.admit, c.overview))
	mux.HandleFunc("GET /api/state", guarded(c.admit, c.state))
	mux.HandleFunc("GET /api/trace", guarded(c.admit, c.trace))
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

// IsLoopback reports whether a console at an address can do without a token.
func IsLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// guarded passes on only the requests that check does not refuse.
func guarded(check func(*http.Request) *refusal, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if refused := check(r); refused != nil {
			refused.send(w)
			return
		}
		next(w, r)
	}
}

// admit returns nil if a request may see entity data. A token, once configured,
// is needed on loopback too, where a proxy may be passing on anyone's requests.
func (c *console) admit(r *http.Request) *refusal {
	// Another site's page could not read a reply, but it could set off traces.
	if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
		return &refusal{http.StatusForbidden, "the request comes from another site's page", "open the console's own address"}
	}
	token, err := c.HTTP.ReadToken()
	switch {
	case err != nil:
		return &refusal{http.StatusServiceUnavailable, "the file that http.token_file names no longer holds a usable token", "put one back"}
	case token == "" && !c.loopback:
		return &refusal{http.StatusForbidden, "auditrelay listens beyond loopback and has no token, so it shows no entity data",
			"set http.token or http.token_file, and restart it"}
	case token == "":
		return c.checkHost(r)
	case !bears(r, token):
		return &refusal{http.StatusUnauthorized, "the token is missing or wrong",
			"send what http.token or http.token_file holds, as Authorization: Bearer TOKEN"}
	default:
		return nil
	}
}

// checkHost keeps out a page whose own name has been made to resolve to loopback.
// The port is free to differ, as it does behind a tunnel.
func (c *console) checkHost(r *http.Request) *refusal {
	if !c.loopback || c.HTTP.Token.IsSet() || auth.IsLocal((&url.URL{Host: r.Host}).Hostname()) {
		return nil
	}
	return &refusal{http.StatusForbidden, "the Host header does not name loopback",
		"open the console as localhost or 127.0.0.1; behind a proxy, set http.token"}
}

// bears compares digests, so that its time tells not even the token's length.
func bears(r *http.Request, token string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	have, want := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(have[:], want[:]) == 1
}
