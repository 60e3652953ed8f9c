package rowmap

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditrelay/auditrelay/internal/config"
)

// deny has the reg answer 404 to so many requests for a subject.
func deny(fake *srfake.Registry, subject string, times int64) {
	var denied atomic.Int64
	fake.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/subjects/"+subject) || denied.Add(1) > times {
			return false
		}
		http.Error(w, `{"error_code":40401,"message":"Subject not found."}`, http.StatusNotFound)
		return true
	})
}

func TestA404ForTheValueSubjectLosesNoDefault(t *testing.T) {
	t.Parallel()
	fake, reg := registryWithKeys(t)
	fake.SeedSchema("avro-value", 2, 3, sr.Schema{Schema: `{"type":"record","name":"V","fields":[
		{"name":"v","type":"long"}, {"name":"qty","type":"long","default":1}]}`})
	s, db := inMemory(config.ModeAppend)
	s.db, s.registry, s.cfg.Format = described{db, tableOf("v:int qty:int")}, reg, config.FormatAvro
	s.cfg.Columns = []string{"v", "qty"}
	for range 2 { // the second time, an answer is known already
		deny(fake, "avro-value", 2)
		wantCells(t, s.NewMapper(nil, nil, nil), "avro", "\x02\x0e", "7|1|")
	}
}

func TestA404ForTheKeySubjectLosesNoFieldOfAKeyThatCouldBeALong(t *testing.T) {
	t.Parallel()
	fake, reg := registryWithKeys(t)
	deny(fake, "avro-key", 2)
	s, db := inMemory(config.ModeAppend)
	s.db, s.registry = described{db, tableOf("k:text v:int")}, reg
	b := NewBatch()
	key := []byte("\x00\x00\x00\x00\x01\x04ab")
	record := &kgo.Record{Topic: "avro", Key: key, Value: []byte(`{"v":1}`), Timestamp: time.Now()}
	if err := s.NewMapper(nil, nil, nil).Add(t.Context(), b, record); err != nil {
		t.Fatal(err)
	}
	if got := string(b.bytes(b.cell(&b.entries[0], 0))); got != "ab" {
		t.Errorf("the key's field is %q", got)
	}
}

func TestJSONWithKeysOfNoSchemaNeedsNoRegistry(t *testing.T) {
	fake, reg := registryWithKeys(t)
	fake.Close()
	for key, columns := range map[string]string{"a": "k:text v:int", "7": "k:int v:int", `{"k":7}`: "k:int v:int"} {
		s, db := inMemory(config.ModeMirror)
		s.db, s.registry = described{db, tableOf(columns)}, reg
		b := NewBatch()
		record := &kgo.Record{Topic: "t", Key: []byte(key), Value: []byte(`{"v":1}`), Timestamp: time.Now()}
		if err := s.NewMapper(nil, nil, nil).Add(t.Context(), b, record); err != nil || b.entries[0].Bad != nil {
			t.Errorf("the key %s gave %v, %v", key, err, b.entries)
		}
	}
}
