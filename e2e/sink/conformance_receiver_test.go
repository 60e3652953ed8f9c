package sink_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

// receiver is a webhook's. It drops repeats by topic, partition and offset, and
// applies the rest as they come. The test fails if that takes a key back in time.
type receiver struct {
	t *testing.T

	mu       sync.Mutex
	failures []int // the statuses of its next answers
	seen     map[recordPlace]json.RawMessage
	offsets  map[string]int64 // of each ID's last record
	latest   contents
}

type recordPlace struct {
	Topic             string
	Partition, Offset int64
}

func newReceiver(t *testing.T) destination {
	r := &receiver{t: t, seen: map[recordPlace]json.RawMessage{}, offsets: map[string]int64{}, latest: contents{}}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	return destination{store: r, url: server.URL, settings: "secret: " + webhookSecret}
}

type receivedRecord struct {
	recordPlace
	Key struct {
		ID  int64
		Tag *string // An entity's key has none.
	}
	Value json.RawMessage
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var body struct{ Records []receivedRecord }
	if err := json.NewDecoder(request.Body).Decode(&body); err != nil { // Its sender may have been killed.
		w.WriteHeader(http.StatusRequestTimeout)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.failures) > 0 {
		if r.failures[0] == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		w.WriteHeader(r.failures[0])
		r.failures = r.failures[1:]
		body.Records = body.Records[:len(body.Records)/2] // It fails half way.
	}
	for _, record := range body.Records {
		r.apply(record)
	}
}

func (r *receiver) apply(record receivedRecord) {
	if r.seen[record.recordPlace] != nil {
		return
	}
	r.seen[record.recordPlace] = record.Value
	id := fmt.Sprint(record.Key.ID)
	if record.Key.Tag != nil {
		id = itemKey{record.Key.ID, *record.Key.Tag}.String()
	}
	if record.Offset < r.offsets[id] {
		r.t.Errorf("offset %d of %s first came after offset %d", record.Offset, id, r.offsets[id])
	}
	r.offsets[id] = record.Offset
	r.latest[id] = string(record.Value)
	if r.latest[id] == "null" {
		delete(r.latest, id)
	}
}

func (r *receiver) contents() (contents, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.latest), nil
}

func (r *receiver) failWith(statuses ...int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures = append(r.failures, statuses...)
}

// hasSeen compares all that has come with a stream's history.
func (r *receiver) hasSeen(topic string, history map[[2]int64]int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for at, n := range history {
		got := string(r.seen[recordPlace{topic, at[0], at[1]}])
		if got != valueOf(n) && (n != tombstone || got != "null") {
			return fmt.Errorf("partition %d offset %d came as %q, want n = %d", at[0], at[1], got, n)
		}
	}
	if len(r.seen) != len(history) {
		return fmt.Errorf("%d records came, but %d were committed", len(r.seen), len(history))
	}
	return nil
}
