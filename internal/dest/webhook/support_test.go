package webhook

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	testKey    = "abcdefghijklmnopqrstuvwx"
	testSecret = "whsec_YWJjZGVmZ2hpamtsbW5vcHFyc3R1dnd4"
	signed     = "secret: " + testSecret
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, kind health.Kind, text string) {
	t.Helper()
	if err == nil || health.KindOf(err) != kind || !strings.Contains(err.Error()+" "+health.FixOf(err), text) {
		t.Errorf("got %v (kind %d; %s), want kind %d and %q", err, health.KindOf(err), health.FixOf(err), kind, text)
	}
}

// options returns those of a sink s. Settings are YAML in flow style.
func options(t *testing.T, url, settings string) dest.ReplicaOptions {
	t.Helper()
	d := Driver()
	backends := []config.Backend{{Name: "a webhook", Schemes: []string{"https", "http"}, Modes: d.Modes(), Tableless: true, Keys: d.ConfigKeys}}
	text := fmt.Sprintf("name: %s\nkafka: {brokers: '127.0.0.1:1'}\nsinks: {s: {topics: ad, format: json, url: %q, %s}}",
		testenv.Name(t), url, settings)
	cfg, err := config.Parse("a.yaml", []byte(text), config.KafkaSection|config.SinksSection|config.SinkURLs, nil, backends)
	must(t, err)
	return dest.ReplicaOptions{Service: cfg, Sink: cfg.Sinks[0]}
}

func serve(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func receiverAt(t *testing.T, url, settings string) *receiver {
	t.Helper()
	r, err := newReceiver(options(t, url, settings).Sink)
	must(t, err)
	t.Cleanup(r.transport.CloseIdleConnections)
	return r
}

// service is a receiver that keeps the last value of each key, with a sink's topic on the shared Kafka.
type service struct {
	opts   dest.ReplicaOptions
	during func() // runs inside each request

	mu     sync.Mutex
	values map[string]map[string]string
}

const refusedValue = `{"n":"refused"}`

func newService(t *testing.T) *service {
	s := &service{values: map[string]map[string]string{}, during: func() {}}
	s.opts = options(t, serve(t, s.handle), signed)
	s.opts.Service.Kafka.Brokers = testenv.Brokers(t)
	return s
}

func (s *service) handle(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Records []struct {
			Topic, Key string
			Value      json.RawMessage
		}
	}
	text, _ := io.ReadAll(r.Body)
	if json.Unmarshal(text, &body) != nil || len(body.Records) == 0 || strings.Contains(string(text), refusedValue) {
		w.WriteHeader(http.StatusUnprocessableEntity)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.during()
	for _, record := range body.Records {
		if s.values[record.Topic] == nil {
			s.values[record.Topic] = map[string]string{}
		}
		s.values[record.Topic][record.Key] = string(record.Value)
		if string(record.Value) == "null" {
			delete(s.values[record.Topic], record.Key)
		}
	}
}

func (s *service) destination() desttest.Destination {
	return desttest.Destination{
		Refused: refusedValue,
		Open: func(sink string, topics []string) (dest.JSONReplica, error) {
			opts := s.opts
			opts.Sink.Name, opts.Sink.Topics = sink, topics
			return open(opts)
		},
		Values: func(topic string) map[string]string {
			s.mu.Lock()
			defer s.mu.Unlock()
			return maps.Clone(s.values[topic])
		},
	}
}
