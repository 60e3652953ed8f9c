package console

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
)

const (
	token   = "0123456789abcdef"
	rowData = "a row's value"
)

type stages []flow.View

func (s stages) Flows() []flow.View { return s }

// waiting is a flow of a kind that the console has never heard of.
func waiting() stages {
	report := &health.Report{Stage: "pump:water", State: health.Waiting, Reason: rowData}
	return stages{{
		Kind: "pump", Name: "water", Verdict: flow.Verdict{State: flow.Waiting, Reason: rowData},
		Stages: []flow.Stage{{Kind: "pump", Report: report, Lag: &flow.Lag{Records: 7}}},
	}}
}

// open returns a console that believes that it listens at an address. It does not.
func open(t *testing.T, ip, settings string, s stages) *console {
	t.Helper()
	cfg, err := config.Parse("a.yaml", []byte("http: {"+settings+"}"), config.HTTPSection, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	trace := func(context.Context, string, string) (inspect.Trace, error) { return inspect.Trace{Key: rowData}, nil }
	return newConsole(Options{HTTP: cfg.HTTP, Views: s.Flows, Trace: trace}, &net.TCPAddr{IP: net.ParseIP(ip)})
}

func ask(c *console, method, path, host string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	r.Host = host
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	c.handler().ServeHTTP(w, r)
	return w
}

func TestWhoSeesEntityData(t *testing.T) {
	const with, auth = "token: " + token, "Authorization"
	for _, c := range []struct {
		listen, settings, host string
		headers                []string
		data, page             int
	}{
		{"127.0.0.1", "", "127.0.0.1:9480", nil, 200, 200},
		{"127.0.0.1", "", "LOCALHOST:8000", nil, 200, 200},
		{"::1", "", "[::1]:9480", nil, 200, 200},
		{"::1", "", "[::1]", nil, 200, 200},
		{"127.0.0.1", "", "other.example:9480", nil, 403, 403},
		{"127.0.0.1", "", "localhost.other.example", nil, 403, 403},
		{"127.0.0.1", "", "127.0.0.1.other.example", nil, 403, 403},
		{"127.0.0.1", "", "", nil, 403, 403},
		{"127.0.0.1", "", "localhost", []string{"Sec-Fetch-Site", "cross-site"}, 403, 200},
		{"127.0.0.1", with, "localhost", nil, 401, 200},
		{"127.0.0.1", with, "proxy.example", []string{auth, "Bearer " + token}, 200, 200},
		{"::", "", "localhost", nil, 403, 200},
		{"0.0.0.0", "", "localhost", []string{auth, "Bearer "}, 403, 200},
		{"192.0.2.1", "", "192.0.2.1", nil, 403, 200},
		{"::", with, "localhost", nil, 401, 200},
		{"::", with, "a.example", []string{auth, "Bearer " + token[1:]}, 401, 200},
		{"::", with, "a.example", []string{auth, "Basic " + token}, 401, 200},
		{"::", with, "a.example", []string{auth, "bearer " + token}, 200, 200},
	} {
		console := open(t, c.listen, c.settings, waiting())
		for path, want := range map[string]int{
			"/api/state": c.data, "/api/overview": c.data, "/api/trace?entity=a&key=1": c.data, "/": c.page, "/assets/main.js": c.page,
			"/healthz": 200, "/metrics": 200, "/readyz": 503,
		} {
			got := ask(console, http.MethodGet, path, c.host, c.headers...)
			shows := c.data == 200 && (strings.HasPrefix(path, "/api/") || path == "/readyz")
			if body := got.Body.String(); got.Code != want || strings.Contains(body, rowData) != shows || strings.Contains(body, token) {
				t.Errorf("%+v: %s: got %d, want %d: %.200s", c, path, got.Code, want, body)
			}
			if !strings.Contains(got.Header().Get("Content-Security-Policy"), "default-src 'none'") {
				t.Errorf("%s has no policy", path)
			}
		}
	}
}

func TestOtherRequestsAreRefused(t *testing.T) {
	c := open(t, "127.0.0.1", "", waiting())
	for request, want := range map[string]int{
		"POST /api/state": 405, "DELETE /": 405, "GET /api/trace?entity=a": 400, "GET /assets/none.js": 404, "GET /assets/..%2fpage.go": 404, "GET /other": 404,
	} {
		method, path, _ := strings.Cut(request, " ")
		if got := ask(c, method, path, "localhost").Code; got != want {
			t.Errorf("%s: got %d, want %d", request, got, want)
		}
	}
}

func TestOneTraceRunsAtATime(t *testing.T) {
	c := open(t, "127.0.0.1", "", nil)
	trace := func() int { return ask(c, http.MethodGet, "/api/trace?entity=a&key=1", "localhost").Code }
	var during int
	c.Trace = func(context.Context, string, string) (inspect.Trace, error) {
		during = trace()
		return inspect.Trace{}, nil
	}
	if first, next := trace(), trace(); first != 200 || during != 429 || next != 200 {
		t.Errorf("got %d, %d during it, and %d after it", first, during, next)
	}
}

func TestAnyKindOfStageIsShownAndNoneIsNeeded(t *testing.T) {
	for path, want := range map[string][2]string{
		"/metrics":   {`auditrelay_lag_records{name="water",stage="pump"} 7`, "auditrelay_build_info"},
		"/api/state": {`"kind":"pump"`, `"flow":null`},
		"/readyz":    {`"ready":false`, `{"ready":true,"stages":[]}`},
	} {
		for i, s := range []stages{waiting(), nil} {
			if got := ask(open(t, "127.0.0.1", "", s), http.MethodGet, path, "localhost").Body.String(); !strings.Contains(got, want[i]) {
				t.Errorf("%s lacks %s: %.300s", path, want[i], got)
			}
		}
	}
}

func TestHistoryKeepsRatesAndGapsAndStaysSmall(t *testing.T) {
	h, flows, now := newHistory(), waiting(), time.Unix(1, 0)
	stage := &flows[0].Stages[0]
	stage.Work.Written = 1_000_000 // before the first sample, so in no rate
	step := func(written int64, lag *flow.Lag) {
		now, stage.Work.Written, stage.Lag = now.Add(2*time.Second), stage.Work.Written+written, lag
		h.add(now, flows)
	}
	step(0, nil)
	step(10, &flow.Lag{Seconds: 1.5})
	step(30, nil)
	got, err := json.Marshal(h.series(flows[0]))
	if want := `[{"read":[0,0],"written":[5,15],"databaseSeconds":[0,0],"lagSeconds":[1.5,null]}]`; err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	for range 2 * keptSamples {
		step(4, nil)
	}
	samples := h.tracks[trackID{"pump:water", "pump"}].samples
	if rates := fmt.Sprint(h.rates(flows[0])); len(samples) != keptSamples || cap(samples) != keptSamples || rates != "[2]" {
		t.Errorf("got %d of %d samples, and the rates %s", len(samples), cap(samples), rates)
	}
}
