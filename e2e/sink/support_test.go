package sink_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// lab is a rig with a topic, and a config that has one sink, s, and nothing else.
type lab struct {
	*rig.Rig
	topic    string
	producer *kgo.Client
}

func newLab(t *testing.T, partitions int32) *lab {
	t.Parallel()
	return labOn(rig.New(t), partitions)
}

func labOn(r *rig.Rig, partitions int32) *lab {
	l := &lab{Rig: r, topic: r.Topic("orders"), producer: r.Kafka(kgo.RecordPartitioner(kgo.ManualPartitioner()))}
	l.createTopic(l.topic, partitions)
	return l
}

func (l *lab) must(err error) {
	l.T.Helper()
	if err != nil {
		l.T.Fatal(err)
	}
}

func (l *lab) createTopic(topic string, partitions int32) {
	// Some tests' records are dated long ago.
	testenv.CreateTopics(l.T, l.Admin(), partitions, map[string]*string{"retention.ms": new("-1")}, topic)
}

// sink configures s to copy the topic to table t. Settings are YAML in flow style.
func (l *lab) sink(settings string) {
	l.sinks(fmt.Sprintf(`s: {topics: [%s], table: t, url: "${DATABASE_URL}", %s}`, l.topic, settings))
}

func (l *lab) sinks(entries ...string) {
	text := fmt.Sprintf("name: %s\nkafka: {brokers: %q}\nregistry: {url: %q}\nhttp: {listen: off}\nsinks:\n  %s\n",
		l.Name, strings.Join(l.Brokers, ","), l.RegistryURL, strings.Join(entries, "\n  "))
	l.must(os.WriteFile(filepath.Join(l.Dir, "auditrelay.yaml"), []byte(text), 0o600))
}

func (l *lab) once() *rig.Process {
	l.T.Helper()
	return l.Once("--only", "sink:s")
}

// record takes a key and a value that are each nil, a string or bytes.
func record(key, value any) *kgo.Record {
	bytesOf := func(v any) []byte {
		if text, ok := v.(string); ok {
			return []byte(text)
		}
		b, _ := v.([]byte)
		return b
	}
	return &kgo.Record{Key: bytesOf(key), Value: bytesOf(value)}
}

func in(partition int32, r *kgo.Record) *kgo.Record {
	r.Partition = partition
	return r
}

// numbered returns the JSON records {"n": first} to {"n": last}.
func numbered(first, last int) (records []*kgo.Record) {
	for n := first; n <= last; n++ {
		records = append(records, record(nil, fmt.Sprintf(`{"n": %d}`, n)))
	}
	return records
}

func (l *lab) produce(records ...*kgo.Record) {
	l.T.Helper()
	l.produceWith(l.producer, records...)
}

func (l *lab) produceWith(client *kgo.Client, records ...*kgo.Record) {
	l.T.Helper()
	for _, r := range records {
		if r.Topic == "" {
			r.Topic = l.topic
		}
	}
	l.must(client.ProduceSync(context.Background(), records...).FirstErr())
}

// avro registers a schema under the topic's "key" or "value" subject, or another,
// and returns an encoder that shares no code with the product.
func (l *lab) avro(subject, schema string) func(value any) []byte {
	l.T.Helper()
	registry, err := sr.NewClient(sr.URLs(l.RegistryURL))
	l.must(err)
	id, err := registry.RegisterSchema(context.Background(), l.topic+"-"+subject, sr.Schema{Schema: schema}, -1, -1)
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

type fields = map[string]any

// recordOf writes a record schema from pairs of a field's name and the rest of its JSON.
func recordOf(name string, pairs ...string) string {
	var list []string
	for pair := range slices.Chunk(pairs, 2) {
		list = append(list, fmt.Sprintf(`{"name": %q, "type": %s}`, pair[0], pair[1]))
	}
	return fmt.Sprintf(`{"type": "record", "name": %q, "fields": [%s]}`, name, strings.Join(list, ", "))
}

// rows compares the rows of a query, each written as PostgreSQL writes a record.
func (l *lab) rows(query string, want ...string) error {
	var got []string
	err := l.DB.QueryRow(context.Background(), "SELECT array(SELECT q::text FROM ("+query+") q)").Scan(&got)
	if err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("%s\n got %q\nwant %q", query, got, want)
	}
	return err
}

func (l *lab) want(query string, want ...string) {
	l.T.Helper()
	l.must(l.rows(query, want...))
}

func (l *lab) await(query string, want ...string) {
	l.T.Helper()
	testenv.Eventually(l.T, "the rows arrive", func() error { return l.rows(query, want...) })
}

const columnsOfT = `SELECT string_agg(attname || ':' || replace(format_type(atttypid, atttypmod), ',', ';'), ' ' ORDER BY attnum)
	FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0`

func (l *lab) wantColumns(want string) {
	l.T.Helper()
	l.want(columnsOfT, `("`+want+`")`)
}

type letter struct {
	Topic, Reason string
	Partition     int32
	Offset        int64
	Superseded    bool
	Key, Value    []byte
}

func (l *lab) letters(sink string) (letters []letter) {
	l.T.Helper()
	p := l.Start("dead-letters", "list", "sink:"+sink, "--json")
	code := p.Wait()
	l.must(json.Unmarshal([]byte(p.Stdout()), &letters))
	if want := 3 * min(1, len(letters)); code != want {
		l.T.Errorf("listing %d letters exited with %d", len(letters), code)
	}
	return letters
}

// wantParked checks that there is one letter for each reason, in order.
func (l *lab) wantParked(reasons ...string) []letter {
	l.T.Helper()
	letters := l.letters("s")
	if len(letters) != len(reasons) {
		l.T.Fatalf("%d are parked, want %d: %+v", len(letters), len(reasons), letters)
	}
	for i, reason := range reasons {
		l.mentions(letters[i].Reason, reason)
	}
	return letters
}

func (l *lab) mentions(text string, parts ...string) {
	l.T.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			l.T.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// awaitGroup waits until lag monitors see an offset in partition 0.
func (l *lab) awaitGroup(want int64) {
	l.T.Helper()
	admin := kadm.NewClient(l.producer)
	testenv.Eventually(l.T, "the group has the offset", func() error {
		offsets, err := admin.FetchOffsets(context.Background(), l.Name+".sink.s")
		if got, _ := offsets.Lookup(l.topic, 0); err == nil && got.At != want {
			err = fmt.Errorf("it has %d", got.At)
		}
		return err
	})
}
