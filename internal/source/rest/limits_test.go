package rest

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/retry"
)

func sized(n int) string { return `{"a":"` + strings.Repeat("x", n-8) + `"}` }

func TestReplies(t *testing.T) {
	bodies := map[string]string{
		"bom": "\uFEFF {}\r\n", "empty": "", "list": "[{}]", "null": "null", "two": "{}{}", "html": "<p>" + secret,
		"latin1": "{\"a\":\"\xe9\"}", "largest": sized(maxReplyBytes), "larger": sized(maxReplyBytes + 1),
	}
	f := open(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
		zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		_, _ = io.WriteString(zipped, bodies[path.Base(r.URL.Path)])
		_ = zipped.Close()
	}), func(c *config.FetchHTTP) { c.Timeout = time.Minute })
	want(t, fetch(t, f, "bom", "empty", "list", "null", "two", "html", "latin1"), "{}", "park", "park", "park", "park", "park", "park")
	want(t, fetch(t, f, "largest", "larger"), bodies["largest"], "park")
}

func TestOneCallHoldsBoundedBytes(t *testing.T) {
	body := sized(maxReplyBytes)
	f := open(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }),
		func(c *config.FetchHTTP) { c.Concurrency, c.Timeout = 8, time.Minute })
	got := slices.DeleteFunc(fetch(t, f, numbered(12)...), func(s string) bool { return s == "not tried" })
	if len(got) == 0 || len(got)*maxReplyBytes > maxCallBytes || slices.ContainsFunc(got, func(s string) bool { return s != body }) {
		t.Errorf("got %.20q", got)
	}
}

func TestOneCallTakesBoundedTime(t *testing.T) {
	f := open(t, serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }),
		func(c *config.FetchHTTP) { c.Concurrency, c.Timeout = 2, time.Second })
	f.callTime = time.Second
	want(t, fetch(t, f, numbered(4)...), "wait", "wait", "not tried", "not tried")
}

func TestRateHoldsAcrossCalls(t *testing.T) {
	f := open(t, serve(t, byStatus), func(c *config.FetchHTTP) { c.Rate = 20 })
	start := time.Now()
	for range 3 {
		want(t, fetch(t, f, "gone404", "gone404"), "deleted", "deleted")
	}
	if took := time.Since(start); took < 250*time.Millisecond {
		t.Errorf("6 requests at 20 a second took %s", took)
	}
}

func TestConcurrencyHoldsAcrossCalls(t *testing.T) {
	var inFlight atomic.Int32
	var once sync.Once
	full := make(chan struct{})
	f := open(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
		n := inFlight.Add(1)
		if n > 4 {
			t.Errorf("%d requests in flight", n)
		}
		if n == 4 {
			once.Do(func() { time.AfterFunc(50*time.Millisecond, func() { close(full) }) })
		}
		<-full
		inFlight.Add(-1)
		_, _ = fmt.Fprint(w, "{}")
	}))
	var calls sync.WaitGroup
	for range 3 {
		calls.Go(func() { want(t, fetch(t, f, numbered(3)...), "{}", "{}", "{}") })
	}
	calls.Wait()
}

func TestThrottlingKeepsWhatArrivedAndPauses(t *testing.T) {
	var requests atomic.Int32
	f := open(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 3 {
			w.Header().Set("Retry-After", "120")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		_, _ = fmt.Fprint(w, "{}")
	}), func(c *config.FetchHTTP) { c.Concurrency = 1 })
	want(t, fetch(t, f, numbered(5)...), "{}", "{}", "wait", "not tried", "not tried")
	want(t, fetch(t, f, "3"), "all wait")
	if n := requests.Load(); n != 3 {
		t.Errorf("%d requests, want none after the third", n)
	}
	f.pause = retry.Pause{}
	f.pause.Extend(20*time.Millisecond, nil)
	want(t, fetch(t, f, "3"), "{}")
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	date := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for _, c := range []struct {
		retry, date string
		want        time.Duration
	}{
		{"7", "", 7 * time.Second},
		{"", "", defaultPause},
		{"-3", "", defaultPause},
		{"99999999999999999999", "", maxPause},
		{date(time.Minute), "", time.Minute},
		{date(-time.Minute), "", 0},
		{date(48 * time.Hour), "", maxPause},
		{date(time.Hour + time.Minute), date(time.Hour), time.Minute},
	} {
		if got := retryAfter(http.Header{"Retry-After": {c.retry}, "Date": {c.date}}, now); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
