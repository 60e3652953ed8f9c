package processor_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// lab is a rig with a config that has only processors. In its statements and settings,
// @name stands for the rig's topic of that name.
type lab struct {
	*rig.Rig
	producer *kgo.Client
}

func newLab(t *testing.T) *lab {
	t.Parallel()
	return labOn(rig.New(t))
}

func labOn(r *rig.Rig) *lab {
	return &lab{Rig: r, producer: r.Kafka(kgo.RecordPartitioner(kgo.ManualPartitioner()))}
}

func (l *lab) must(err error) {
	l.T.Helper()
	if err != nil {
		l.T.Fatal(err)
	}
}

func (l *lab) expand(text string) string { return strings.ReplaceAll(text, "@", l.Topic("")) }

// entry is a processor. Its settings are YAML in flow style.
func entry(name, sql, settings string) string {
	return fmt.Sprintf(`%s: {url: "${DATABASE_URL}", sql: %q, %s}`, name, sql, settings)
}

// processor configures the one processor, p.
func (l *lab) processor(sql, settings string) { l.processors(entry("p", sql, settings)) }

func (l *lab) processors(entries ...string) {
	text := fmt.Sprintf("name: %s\nkafka: {brokers: %q}\nregistry: {url: %q}\nhttp: {listen: off}\nprocessors:\n  %s\n",
		l.Name, strings.Join(l.Brokers, ","), l.RegistryURL, l.expand(strings.Join(entries, "\n  ")))
	l.must(os.WriteFile(filepath.Join(l.Dir, "auditrelay.yaml"), []byte(text), 0o600))
}

func (l *lab) once() *rig.Process {
	l.T.Helper()
	return l.Once()
}

type fields = map[string]any

const money = `{"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}`

func cents(n int64) *big.Rat { return big.NewRat(n, 100) }

// recordOf writes a record schema from pairs of a field's name and the rest of its JSON.
func recordOf(name string, pairs ...string) string {
	var list []string
	for pair := range slices.Chunk(pairs, 2) {
		list = append(list, fmt.Sprintf(`{"name": %q, "type": %s}`, pair[0], pair[1]))
	}
	return fmt.Sprintf(`{"type": "record", "name": %q, "fields": [%s]}`, name, strings.Join(list, ", "))
}

// avro registers a schema under a subject such as "payments-value", and returns an
// encoder that shares no code with the product.
func (l *lab) avro(subject, schema string) func(value any) []byte {
	l.T.Helper()
	registry, err := sr.NewClient(sr.URLs(l.RegistryURL))
	l.must(err)
	id, err := registry.RegisterSchema(context.Background(), l.Topic(subject), sr.Schema{Schema: schema}, -1, -1)
	l.must(err)
	parsed, err := avro.ParseWithCache(schema, "", &avro.SchemaCache{})
	l.must(err)
	return func(value any) []byte {
		body, err := avro.Marshal(parsed, value)
		if err != nil {
			l.T.Error(err)
		}
		return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), body...)
	}
}

// topic is an input.
type topic struct {
	*lab
	name   string
	encode func(any) []byte // nil for JSON
}

// topic creates a topic whose values have a schema, or with "" are JSON.
func (l *lab) topic(name string, partitions int32, schema string) *topic {
	t := &topic{lab: l, name: l.Topic(name)}
	// The tests' records are dated long ago.
	testenv.CreateTopics(l.T, l.Admin(), partitions, map[string]*string{"retention.ms": new("-1")}, t.name)
	if schema != "" {
		t.encode = l.avro(name+"-value", schema)
	}
	return t
}

// t0 is when the tests' streams begin.
func t0() time.Time { return time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC) }

// record takes a key that is nil, a string or bytes, and a value that is also that or fields.
func (t *topic) record(partition int32, after time.Duration, key, value any) *kgo.Record {
	bytesOf := func(v any) []byte {
		switch v := v.(type) {
		case string:
			return []byte(v)
		case fields:
			return t.encode(v)
		}
		b, _ := v.([]byte)
		return b
	}
	return &kgo.Record{Topic: t.name, Partition: partition, Timestamp: t0().Add(after), Key: bytesOf(key), Value: bytesOf(value)}
}

// put produces one record to partition 0.
func (t *topic) put(after time.Duration, key, value any) {
	t.T.Helper()
	t.produce(t.record(0, after, key, value))
}

func (l *lab) produce(records ...*kgo.Record) {
	l.T.Helper()
	l.must(l.producer.ProduceSync(context.Background(), records...).FirstErr())
}

// text writes a decoded value: a time as the time since t0, and a number in full.
func text(v any) string {
	switch v := v.(type) {
	case nil:
		return "null"
	case fields: // a union's branch
		for _, inner := range v {
			return text(inner)
		}
	case time.Time:
		return v.Sub(t0()).String()
	case *big.Rat:
		digits, _ := v.FloatPrec()
		return v.FloatString(digits)
	}
	return fmt.Sprint(v)
}

func line(record fields, names []string) string {
	var cells []string
	for _, name := range names {
		if v, ok := record[name]; ok {
			cells = append(cells, text(v))
		} else {
			cells = append(cells, "no field "+name)
		}
	}
	return strings.Join(cells, "|")
}

// compacted returns some fields of the last value of each live key, sorted.
func compacted(records []rig.Record, names string) []string {
	live := map[string]string{}
	for _, r := range records {
		if key := fmt.Sprintf("%d %s", r.Partition, r.Key); r.Value == nil {
			delete(live, key)
		} else {
			live[key] = line(r.V, strings.Fields(names))
		}
	}
	return slices.Sorted(maps.Values(live))
}

// every returns some fields of every value, sorted.
func every(records []rig.Record, names string) (lines []string) {
	for _, r := range records {
		lines = append(lines, line(r.V, strings.Fields(names)))
	}
	slices.Sort(lines)
	return lines
}

func differ(got, want []string) error {
	want = slices.Sorted(slices.Values(want))
	for i := range max(len(got), len(want)) {
		if i >= min(len(got), len(want)) || got[i] != want[i] {
			return fmt.Errorf("%d rows, want %d; from row %d on\n got %q\nwant %q", len(got), len(want), i, got[i:min(i+8, len(got))], want[i:min(i+8, len(want))])
		}
	}
	return nil
}

func (l *lab) same(got []string, want ...string) {
	l.T.Helper()
	if err := differ(got, want); err != nil {
		l.T.Error(err)
	}
}

// column returns the one column of a query on the state, whose schema is written as state.
func (l *lab) column(query string) []string {
	l.T.Helper()
	return rig.Column[string](l.Rig, strings.ReplaceAll(query, "state.", l.Name+"_p."))
}

func (l *lab) mentions(text string, parts ...string) {
	l.T.Helper()
	for _, part := range parts {
		if !strings.Contains(text, l.expand(part)) {
			l.T.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// schemaOf returns the latest schema of a subject such as "out-value", on one line.
func (l *lab) schemaOf(subject string) string {
	l.T.Helper()
	registry, err := sr.NewClient(sr.URLs(l.RegistryURL))
	l.must(err)
	found, err := registry.SchemaByVersion(context.Background(), l.Topic(subject), -1)
	l.must(err)
	var parsed any
	l.must(json.Unmarshal([]byte(found.Schema.Schema), &parsed))
	compact, err := json.Marshal(parsed)
	l.must(err)
	return string(compact)
}
