package processor_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func (l *lab) await(out *rig.Subscriber, names string, want ...string) {
	l.T.Helper()
	testenv.Eventually(l.T, "the results arrive", func() error { return differ(every(out.All(), names), want) })
}

func (l *lab) numbers() *topic { return l.topic("in", 1, recordOf("In", "n", `"long"`)) }

func n(n int64) fields { return fields{"n": n} }

func TestALargeTableIsLoadedBeforeTheStream(t *testing.T) {
	l := newLab(t)
	const size = 40_000
	in, table := l.numbers(), l.topic("table", 3, recordOf("Row", "n", `"long"`))
	var records []*kgo.Record
	for i := range int64(size) {
		records = append(records, table.record(int32(i%3), 0, fmt.Sprint(i), n(i)))
	}
	l.produce(records...)
	in.put(0, nil, n(size-1))
	l.processor("INSERT INTO @out SELECT STREAM t._key FROM @in i JOIN @table t ON t.n = i.n", "")
	p := l.Serve()
	l.await(l.Subscribe("out"), "_key", fmt.Sprint(size-1))
	l.mentions(l.column("SELECT string_agg(indexdef, '') FROM pg_indexes WHERE tablename = 'table1'")[0], "(c2)")
	p.Stop()
}

func TestBadRecordsAndResultsAreParked(t *testing.T) {
	l := newLab(t)
	in := l.numbers()
	for i := range int64(9) {
		in.put(0, nil, n(i-4))
	}
	in.put(0, nil, "not Avro")
	const sql = "INSERT INTO @out SELECT STREAM 12 / n AS share, repeat('x', CASE n WHEN 3 THEN 2000000 ELSE 0 END) AS padding FROM @in"
	l.processor(sql, "on_error: stop")
	l.mentions(l.Run(1, "run", "--once").Stderr(), "offset 4", "division by zero", "cursor set processor:p")
	out := l.Subscribe("out")
	l.same(every(out.All(), "share"), "-3", "-4", "-6", "-12")

	l.processor(sql, "")
	l.once()
	l.once()
	l.same(every(out.All(), "share"), "-3", "-4", "-6", "-12", "12", "6", "3")
	l.mentions(strings.Join(l.column("SELECT sink || kafka_offset || reason FROM state.dead_letters ORDER BY id"), "\n"),
		"stream4PostgreSQL: ERROR: division by zero", "stream9cannot decode", "output-1the result has 200")
}

func TestStartLatestAndAnEvolvingSchema(t *testing.T) {
	l := newLab(t)
	in := l.numbers()
	in.put(0, nil, n(1))
	l.processor("INSERT INTO @out SELECT STREAM * FROM @in", "start: latest")
	l.once()
	wider := l.avro("in-value", recordOf("In", "more", `"string", "default": ""`, "n", `"long"`))
	in.put(0, nil, wider(fields{"more": "x", "n": int64(2)}))
	l.once()
	l.same(every(l.Subscribe("out").All(), "n more"), "2|no field more")
}

func TestARecordFromTheFutureClosesNoWindow(t *testing.T) {
	l := newLab(t)
	in, now := l.numbers(), time.Since(t0())
	in.put(now+50*time.Minute, nil, n(1))
	in.put(now, nil, n(2))
	l.processor("INSERT INTO @out SELECT STREAM sum(n) FROM @in GROUP BY TUMBLE(1, s)", "")
	l.once()
	in.put(now, nil, n(3))
	l.once()
	l.same(compacted(l.Subscribe("out").All(), "sum"), "1", "5")
}

// The publisher fails between Kafka's commit and its own delete, and is then killed.
func TestResultsArePublishedOnceAcrossACrash(t *testing.T) {
	l := newLab(t)
	in := l.numbers()
	l.processor("INSERT INTO @out SELECT STREAM n FROM @in", "")
	l.once()
	outbox := l.Name + "_p.outbox"
	l.Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE query_canceled; END';
		CREATE TRIGGER refuse BEFORE DELETE ON ` + outbox + " FOR EACH ROW EXECUTE FUNCTION refuse()")
	in.put(0, nil, n(1))
	p, out := l.Start("run"), l.Subscribe("out")
	l.await(out, "n", "1")
	p.Signal(syscall.SIGKILL)
	p.Wait()
	l.same(l.column("SELECT count(*)::text FROM state.outbox"), "1")
	l.Exec("DROP TRIGGER refuse ON " + outbox)
	in.put(0, nil, n(2))
	l.once()
	l.same(every(out.All(), "n"), "1", "2")

	// A restore hands out the outbox's ids again, for results that are new.
	l.Exec("ALTER TABLE " + outbox + " ALTER id RESTART")
	in.put(0, nil, n(3))
	l.once()
	l.same(every(out.All(), "n"), "1", "2", "3")
}

func TestAKeyedResultRefusesMorePartitions(t *testing.T) {
	l := newLab(t)
	l.numbers().put(0, nil, n(1))
	l.processor("INSERT INTO @out SELECT STREAM n, count(*) FROM @in GROUP BY n", "output: {partitions: 2, replication_factor: 1}")
	l.once()
	configs, err := l.Admin().DescribeTopicConfigs(t.Context(), l.Topic("out"))
	l.must(err)
	for _, c := range configs[0].Configs {
		if c.Key == "cleanup.policy" && c.MaybeValue() != "compact" {
			t.Errorf("its cleanup.policy is %s", c.MaybeValue())
		}
	}
	testenv.GrowTopic(t, l.Admin(), l.Topic("out"), 3)
	l.mentions(l.Run(1, "run", "--once").Stderr(), "partitions", "processors rebuild p")
}
