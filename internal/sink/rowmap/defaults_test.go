package rowmap

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/internal/config"
)

func TestNestedDefaultsFollowASchemaThatArrivesMeanwhile(t *testing.T) {
	fake, reg := registryWithKeys(t)
	seed := func(version int, inCard, beside string) {
		fake.SeedSchema("t-value", version, 10+version, sr.Schema{Schema: `{"type":"record","name":"V","fields":[
			{"name":"card","type":
			["null",{"type":"record","name":"C","fields":[{"name":"id","type":"long"}` + inCard + `]}]}` + beside + `]}`})
	}
	s, db := inMemory(config.ModeAppend)
	s.db, s.registry, s.cfg.Format = described{db, tableOf("id:int credit:int n:int")}, reg, config.FormatAvro
	s.cfg.Columns = []string{"card.id", "card.credit", "box.n"}
	s.cfg.Rename = []config.Pair{{From: "card.id", To: "id"}, {From: "card.credit", To: "credit"}, {From: "box.n", To: "n"}}
	m := s.NewMapper(nil, nil, nil)
	seed(1, "", "")
	wantCells(t, m, "t", "\x0b\x02\x0e", "7|||")
	seed(2, `,{"name":"credit","type":"long","default":100}`,
		`,{"name":"box","type":{"type":"record","name":"B","fields":[{"name":"n","type":"long"}]},"default":{"n":5}}`)
	wantCells(t, m, "t", "\x0c\x02\x0e\x02\x04", "7|1|2|")
	wantCells(t, m, "t", "\x0b\x02\x0e", "7|100|5|")
	wantCells(t, m, "t", "\x0b\x00", "||5|")
}

// wantCells takes a value from the last byte of its schema's id on.
func wantCells(t *testing.T, m *Mapper, topic, value, want string) {
	t.Helper()
	b := NewBatch()
	record := &kgo.Record{Topic: topic, Value: append(make([]byte, 4), value...), Timestamp: time.Now()}
	if err := m.Add(t.Context(), b, record); err != nil || b.entries[0].Bad != nil {
		t.Fatal(err, b.entries)
	}
	var got strings.Builder
	for _, cell := range b.cellsOf(&b.entries[0]) {
		got.WriteString(string(b.bytes(cell)) + "|")
	}
	if got.String() != want {
		t.Errorf("%q gave %s, want %s", value, &got, want)
	}
}

func TestAnOlderRecordGetsTheNewestSchemasDefaults(t *testing.T) {
	fake, reg := registryWithKeys(t)
	fake.SeedSchema("avro-value", 2, 3, sr.Schema{Schema: `{"type":"record","name":"V","fields":[
		{"name":"v","type":"long","default":9}, {"name":"qty","type":"long","default":1},
		{"name":"own","type":"long","default":2}, {"name":"unstored","type":"long","default":3}]}`})
	fake.SeedSchema("Other", 1, 4, sr.Schema{Schema: `{"type":"record","name":"Other","fields":[{"name":"v","type":"long"}]}`})
	table := tableOf("v:int qty:int own:int")
	table.Columns[2].HasDefault = true
	s, db := inMemory(config.ModeAppend)
	s.db, s.registry, s.cfg.Format, s.cfg.Columns = described{db, table}, reg, config.FormatAvro, []string{"v", "qty", "own"}
	check := func(id byte, want string) {
		t.Helper()
		wantCells(t, s.NewMapper(nil, nil, nil), "avro", string([]byte{id, 14}), want)
	}
	check(2, "7|1||")
	check(4, "7|||")
	fake.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	check(2, "7|1||")
}
