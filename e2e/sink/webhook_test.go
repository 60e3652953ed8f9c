package sink_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const webhookSecret = "whsec_YWJjZGVmZ2hpamtsbW5vcHFyc3R1dnd4"

// hook is a receiver of records like {"n": 1}.
type hook struct {
	url      string
	requests atomic.Int64

	mu      sync.Mutex
	status  int   // that it answers to everything, unless it is 0
	refused []int // the values of n that it answers with 422
	taken   []int
}

func newHook(t *testing.T) *hook {
	h := &hook{}
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	h.url = server.URL + "/hunter2?key=hunter2"
	return h
}

func (h *hook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Records []struct{ Value struct{ N int } }
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests.Add(1)
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil || h.status != 0 {
		w.WriteHeader(max(h.status, http.StatusBadRequest))
		return
	}
	var values []int
	for _, record := range body.Records {
		if slices.Contains(h.refused, record.Value.N) {
			http.Error(w, "too picky for "+r.RequestURI, http.StatusUnprocessableEntity)
			return
		}
		values = append(values, record.Value.N)
	}
	h.taken = append(h.taken, values...)
}

func (h *hook) answer(status int, refused ...int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.status, h.refused = status, refused
}

// took compares the values that have been taken, and forgets them if they are those wanted.
func (h *hook) took(want ...int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Equal(h.taken, want) {
		return fmt.Errorf("the receiver took %v, want %v", h.taken, want)
	}
	h.taken = nil
	return nil
}

func TestAWebhookParksRetriesAndRewinds(t *testing.T) {
	l, h := newLab(t, 1), newHook(t)
	l.sinks(fmt.Sprintf(`s: {topics: [%s], format: json, url: "${UNSET}", secret: "${UNSET}", headers: {X-Key: "${UNSET}"}}`, l.topic))
	l.mentions(l.Run(0, "kafka", "print").Stdout(), "--topic "+l.Name+".sink.s --partitions 1 --config 'cleanup.policy=compact'",
		"--topic "+l.Name+".sink.s --resource-pattern-type literal --operation Read --operation Write")
	l.sinks(fmt.Sprintf(`s: {topics: [%s], format: json, url: %q, secret: %s}`, l.topic, h.url, webhookSecret))
	l.produce(numbered(1, 6)...)
	var said strings.Builder
	run := func(code int, command string, parts ...string) {
		t.Helper()
		p := l.Run(code, strings.Fields(command)...)
		l.mentions(p.Stdout()+p.Stderr(), parts...)
		said.WriteString(p.Stdout() + p.Stderr())
	}
	run(0, "doctor", "no request was sent")
	if h.requests.Load() > 0 {
		t.Error("doctor has sent a request")
	}
	h.answer(http.StatusUnauthorized)
	run(1, "run --once", "401 Unauthorized")

	h.answer(0, 2, 5)
	run(3, "run --once")
	l.must(h.took(1, 3, 4, 6))
	run(3, "dead-letters list sink:s", "offset 1", "offset 4", "too picky")
	run(0, "doctor", "2 parked", "is due for compaction")
	h.answer(0, 5)
	run(3, "dead-letters retry sink:s", "1 still parked")
	l.must(h.took(2))
	run(0, "dead-letters drop sink:s", "Dropped 1 dead letter.")
	l.wantParked()

	h.answer(0)
	run(0, "cursor set sink:s --offset 4")
	run(0, "run --once")
	l.must(h.took(5, 6))
	if strings.Contains(said.String(), "hunter2") {
		t.Errorf("the URL's path or query is in:\n%s", said.String())
	}
}

func TestARunningWebhookWaitsFollowsAndNeverReadsItsOwnTopic(t *testing.T) {
	l, h := newLab(t, 1), newHook(t)
	l.sinks(fmt.Sprintf(`s: {pattern: '%s\..*', format: json, url: %q, secret: %s}`, regexp.QuoteMeta(l.Name), h.url, webhookSecret))
	await := func(want ...int) {
		t.Helper()
		testenv.Eventually(t, "the records arrive", func() error { return h.took(want...) })
	}
	h.answer(http.StatusServiceUnavailable)
	l.produce(numbered(1, 2)...)
	p := l.Start("run")
	p.AwaitLog("503 Service Unavailable")
	h.answer(0)
	await(1, 2)
	l.awaitGroup(2)

	l.Run(0, "cursor", "set", "sink:s", "--offset", "1")
	l.produce(numbered(3, 3)...)
	await(2, 3)
	l.awaitGroup(3)

	_, err := l.Admin().DeleteTopic(t.Context(), l.Name+".sink.s")
	l.must(err)
	await(1, 2, 3)
	p.Stop()
	if shown := l.Run(0, "cursor", "show", "sink:s").Stdout(); strings.Contains(shown, ".sink.s") {
		t.Errorf("the sink reads its own topic:\n%s", shown)
	}
}
