package sink_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func tableOf(topic string) string { return strings.NewReplacer(".", "_", "-", "_").Replace(topic) }

func to(topic string, r *kgo.Record) *kgo.Record {
	r.Topic = topic
	return r
}

func TestMergeStagesAndMerges(t *testing.T) {
	l := newLab(t, 2)
	key := l.avro("key", recordOf("Key", "id", `"long"`))
	v1 := l.avro("value", recordOf("Order", "n", `"long"`))
	v2 := l.avro("value", recordOf("Order", "n", `"long"`, "city", `"string", "default": ""`))
	id := func(n int64) []byte { return key(fields{"id": n}) }
	l.sink("mode: merge")
	first := record(id(1), v1(fields{"n": int64(1)}))
	first.Timestamp = time.UnixMilli(1500)
	l.produce(first, record(id(1), nil), record(id(1), v1(fields{"n": int64(2)})), record(id(3), v1(fields{"n": int64(3)})),
		in(1, record(id(2), v1(fields{"n": int64(4)}))), in(1, record(id(2), nil)), in(1, record(id(2), "not Avro")))
	l.Run(0, "doctor")
	l.once()
	l.want("SELECT * FROM t ORDER BY id", "(1,2)", "(3,3)")
	l.want("SELECT _topic, _partition, extract(epoch FROM _timestamp)::float, id, n FROM s_staging.t WHERE n = 1", "("+l.topic+",0,1.5,1,1)")
	l.want("SELECT _offset, _operation FROM s_staging.t WHERE _partition = 0 ORDER BY 1", "(0,upsert)", "(1,delete)", "(2,upsert)", "(3,upsert)")
	l.wantParked("cannot decode")

	l.Exec("ALTER TABLE t ADD mine text DEFAULT 'default', ADD _offset bigint; UPDATE t SET mine = 'kept'")
	l.produce(record(id(1), v2(fields{"n": int64(5), "city": "Oslo"})), record(id(3), nil), record(id(5), v1(fields{"n": int64(6)})))
	l.once()
	l.once()
	l.want("SELECT * FROM t ORDER BY id", "(1,5,kept,4,Oslo)", `(5,6,default,6,"")`)
	l.want("SELECT count(*) FROM s_staging.t", "(9)")

	// A table that is gone is not quietly made again from the middle of its topic.
	l.Exec("DROP TABLE t")
	l.produce(record(id(7), v1(fields{"n": int64(7)})))
	l.mentions(l.Run(1, "run", "--once").Stderr(), "which is gone", "cursor set sink:s")
	l.Run(0, "cursor", "set", "sink:s", "--offset", "earliest")
	l.once()
	l.want("SELECT * FROM t ORDER BY id", "(1,5,Oslo)", `(5,6,"")`, `(7,7,"")`)
	l.wantParked("cannot decode")
}

func TestOneBrokenTableHoldsUpNoOther(t *testing.T) {
	l := newLab(t, 1)
	value := l.avro("value", recordOf("Row", "n", `"long"`))
	n := func(topic string, n int64) *kgo.Record { return to(topic, record("k", value(fields{"n": n}))) }
	good, picky, locked, late := l.Topic("shop.good"), l.Topic("shop.picky"), l.Topic("shop.locked"), l.Topic("shop.late")
	twins := []string{l.Topic("shop.a-b"), l.Topic("shop.a.b")}
	for _, topic := range append(twins, good, picky, locked) {
		l.createTopic(topic, 1)
		l.produce(n(topic, 1))
	}
	l.Exec(fmt.Sprintf("CREATE TABLE %s (k text PRIMARY KEY, n int CONSTRAINT picky CHECK (n > 1)); CREATE TABLE %s (k text PRIMARY KEY, n int)", tableOf(picky), tableOf(locked)))
	migration := l.Begin("LOCK " + tableOf(locked))
	l.sinks(fmt.Sprintf(`s: {pattern: '%s.*', url: "${DATABASE_URL}", mode: merge, merge: {interval: 200ms}, staging: {keep: 1s}}`, regexp.QuoteMeta(l.Topic("shop."))))
	p := l.Serve()
	p.AwaitLog("refuses a staged row")
	p.AwaitLog("would share table")

	l.createTopic(late, 1)
	l.produce(n(late, 2), n(good, 3))
	l.await("SELECT n FROM "+tableOf(late), "(2)")
	l.await("SELECT n FROM "+tableOf(good), "(3)")
	if ready, stages := p.Ready(); !ready {
		t.Errorf("the sink is not ready: %+v", stages)
	}
	// Merged rows expire, and those that wait do not.
	l.await("SELECT count(*) FROM s_staging."+tableOf(good), "(0)")
	l.want("SELECT n FROM s_staging."+tableOf(picky), "(1)")
	testenv.Eventually(t, "the group has the reason", func() error {
		offsets, err := l.Admin().FetchOffsets(context.Background(), l.Name+".sink.s")
		if got, _ := offsets.Lookup(picky, 0); err == nil && !strings.Contains(got.Metadata, "picky") {
			err = fmt.Errorf("it has %+v", got)
		}
		return err
	})

	l.must(migration.Rollback(t.Context()))
	l.Exec("ALTER TABLE " + tableOf(picky) + " DROP CONSTRAINT picky")
	l.await("SELECT n FROM "+tableOf(locked), "(1)")
	l.await("SELECT n FROM "+tableOf(picky), "(1)")
	p.AwaitLog("table is moving again")
	p.Stop()
}

func TestMergeRetriesNeverOverwriteANewerRow(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (id text PRIMARY KEY, v numeric(3,0))")
	l.sink("mode: merge, format: json")
	l.produce(record("retried", `{"v": 1}`), record("retried", `{"v": 1000}`), record("replaced", `{"v": 2000}`), record("deleted", `{"v": 3000}`))
	l.once()
	l.produce(record("replaced", `{"v": 2}`), record("deleted", nil))
	l.once()
	l.wantParked("1000", "2000", "3000")
	l.Run(3, "dead-letters", "retry", "sink:s")

	l.Exec("ALTER TABLE t ALTER v TYPE numeric(9,0)")
	l.Run(0, "dead-letters", "retry", "sink:s")
	l.want("SELECT * FROM t ORDER BY id", "(replaced,2)", "(retried,1000)")
	l.wantParked()
}

func TestMergeWithADateInTheKey(t *testing.T) {
	l := newLab(t, 1)
	const date = `{"type": "int", "logicalType": "date"}`
	key, value := l.avro("key", recordOf("Key", "id", `"long"`, "day", date)), l.avro("value", recordOf("Row", "n", `"long"`))
	on := func(day int) []byte {
		return key(fields{"id": int64(1), "day": time.Date(2024, 1, day, 0, 0, 0, 0, time.UTC)})
	}
	l.sink("mode: merge, partition_by: {column: day, by: month}")
	l.produce(record(on(1), value(fields{"n": int64(1)})), record(on(2), value(fields{"n": int64(2)})), record(on(40), value(fields{"n": int64(3)})))
	l.once()
	l.produce(record(on(1), nil), record(on(2), value(fields{"n": int64(4)})))
	l.once()
	l.want("SELECT tableoid::regclass, n FROM t ORDER BY n", `("""t$202402""",3)`, `("""t$202401""",4)`)
	l.wantParked()
}

func TestMergeFollowsItsTopicAndItsCursor(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (id text PRIMARY KEY, v int)")
	l.sink("mode: merge, format: json, merge: {interval: 200ms}")
	l.produce(record("a", `{"v": 1}`), record("b", `{"v": 2}`))
	p := l.Serve()
	l.await("SELECT count(*) FROM t", "(2)")
	l.awaitGroup(2)

	l.Exec("DELETE FROM t")
	l.Run(0, "cursor", "set", "sink:s", "--offset", "1")
	l.await("SELECT * FROM t", "(b,2)")

	_, err := l.Admin().DeleteTopic(t.Context(), l.topic)
	l.must(err)
	l.createTopic(l.topic, 1)
	l.producer = l.Kafka(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	l.produce(record("c", `{"v": 3}`), record("d", `{"v": 4}`), record("e", `{"v": 5}`))
	p.AwaitLog("was deleted and recreated")
	l.Run(0, "cursor", "set", "sink:s", "--offset", "earliest")
	l.await("SELECT string_agg(id, '' ORDER BY id) FROM t", "(bcde)")
	p.Stop()
}

func TestMergeWithoutDDL(t *testing.T) {
	l := newLab(t, 1)
	key := l.avro("key", recordOf("Key", "k", `"string"`))
	value := l.avro("value", recordOf("Row", "day", `{"type": "int", "logicalType": "date"}`))
	l.produce(record(key(fields{"k": "k"}), value(fields{"day": time.Date(2024, 1, 31, 0, 0, 0, 0, time.UTC)})))
	l.Exec("CREATE ROLE " + l.Name + " LOGIN")
	t.Cleanup(func() { l.Exec("DROP OWNED BY " + l.Name + "; DROP ROLE " + l.Name) })
	l.sinks(fmt.Sprintf(`s: {topics: %s, table: t, url: "%s&user=%s", mode: merge, partition_by: day, create: false}`, l.topic, l.DatabaseURL, l.Name))
	l.Run(3, "doctor")
	l.Exec(l.Run(0, "sinks", "print").Stdout())
	for range 2 { // the schema's grant, and then those of what is in it
		for line := range strings.Lines(l.Run(3, "doctor").Stdout()) {
			if _, grant, ok := strings.Cut(line, "fix: GRANT"); ok {
				l.Exec("GRANT" + grant)
			}
		}
	}
	l.Run(0, "doctor")
	_, partition, _ := strings.Cut(l.Run(1, "run", "--once").Stderr(), "fix: have a DBA run:")
	l.Exec(partition)
	l.once()
	l.want("SELECT k FROM t$20240131", "(k)")

	l.Exec("DROP TABLE s_staging.t")
	l.mentions(l.Run(3, "doctor").Stdout(), "s_staging.t", "sinks print")
}

func TestOnceMergesWhatCameBeforeABadRecord(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (id text PRIMARY KEY, v int)")
	l.sink("mode: merge, format: json, on_error: stop")
	l.produce(record("a", `{"v": 1}`), record("b", "not JSON"))
	l.mentions(l.Run(1, "run", "--once").Stderr(), "offset 1")
	l.want("SELECT * FROM t", "(a,1)")
}

func TestOnceEndsThoughRowsWaitForATableThatWasGivenUp(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (k text PRIMARY KEY, n int CHECK (n > 1))")
	l.sink("mode: merge")
	l.produce(record("k", l.avro("value", recordOf("Row", "n", `"long"`))(fields{"n": int64(1)})))
	l.mentions(l.Run(1, "run", "--once").Stderr(), "refuses a staged row")
	l.Exec("DROP TABLE t")
	l.Run(0, "cursor", "set", "sink:s", "--offset", "latest")
	l.once()
}

// Nothing can be staged before the first good record has made the table.
func TestMergeRetriesBringBackNoRowThatWasDeletedEarly(t *testing.T) {
	l := newLab(t, 1)
	value := l.avro("value", recordOf("Row", "n", `"long"`, strings.Repeat("x", 70), `"long", "default": 0`))(fields{"n": int64(1)})
	key := l.avro("key", recordOf("Key", "k", `"string"`))
	early, late, kept := key(fields{"k": "early"}), key(fields{"k": "late"}), key(fields{"k": "kept"})
	l.sink("mode: merge, merge: {interval: 200ms}")
	l.produce(record(early, value), record(late, value), record(kept, value))
	p := l.Serve()
	l.awaitGroup(3)
	l.produce(record(early, nil))
	l.awaitGroup(4)

	l.sink("mode: merge, columns: [n]")
	l.Run(0, "dead-letters", "retry", "sink:s")
	l.want("SELECT k FROM t ORDER BY k", "(kept)", "(late)")
	l.produce(record(late, nil)) // for a copy that has never seen the table
	l.awaitGroup(5)
	l.want("SELECT k FROM s_staging.t WHERE _operation = 'delete'", "(late)")
	p.Stop()
}
