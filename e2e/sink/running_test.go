package sink_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const tally = "SELECT count(*), count(DISTINCT n) FROM t"

func numbersLab(t *testing.T, partitions int32, settings string) *lab {
	l := newLab(t, partitions)
	l.Exec("CREATE TABLE t (n int, _partition int, _offset bigint)")
	l.sink("format: json, " + settings)
	return l
}

func (l *lab) transactional(id string) *kgo.Client {
	return l.Kafka(kgo.TransactionalID(l.Name+id), kgo.RecordPartitioner(kgo.ManualPartitioner()))
}

func TestOnlyCommittedRecordsAreRead(t *testing.T) {
	l := numbersLab(t, 1, "")
	producer := l.transactional("a")
	for n, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		l.must(producer.BeginTransaction())
		l.produceWith(producer, numbered(n, n)...)
		l.must(producer.EndTransaction(t.Context(), end))
	}
	l.once()
	l.want("SELECT n FROM t ORDER BY n", "(0)", "(2)")
	l.mentions(l.Run(0, "cursor", "show", "sink:s", "--json").Stdout(), `"nextOffset":8`, `"lag":0`)
	l.awaitGroup(8)

	l.produce(numbered(4, 4)...)
	l.must(producer.BeginTransaction())
	l.produceWith(producer, numbered(5, 5)...)
	l.once() // does not wait for the open transaction
	l.want("SELECT max(n) FROM t", "(4)")
	l.must(producer.EndTransaction(t.Context(), kgo.TryCommit))
	l.once()
	l.want(tally, "(4,4)")
}

func TestOverlappingRunsDuplicateNothing(t *testing.T) {
	l := numbersLab(t, 3, "")
	records := numbered(1, 60_000)
	for i, r := range records {
		r.Partition = int32(i % 3)
	}
	l.produce(records...)
	for _, p := range []*rig.Process{l.Start("run", "--once"), l.Start("run", "--once"), l.Start("run", "--once")} {
		if code := p.Wait(); code != 0 {
			t.Errorf("a run exited with %d", code)
		}
	}
	l.want(tally, "(60000,60000)")
}

// A trigger holds the transaction until the process is dead. A deferred one does
// so inside COMMIT, which then succeeds with nobody to hear of it.
func TestKilledAroundCommit(t *testing.T) {
	t.Parallel()
	for timing, survivors := range map[string]string{"IMMEDIATE": "(0,0)", "DEFERRED": "(5,5)"} {
		t.Run(timing, func(t *testing.T) {
			l := numbersLab(t, 1, "partitions: [0]")
			l.Exec(`CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
				CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON t DEFERRABLE INITIALLY ` + timing + ` FOR EACH ROW WHEN (NEW.n = 5) EXECUTE FUNCTION hold()`)
			gate := l.Begin("SELECT pg_advisory_xact_lock(1)")
			l.produce(numbered(1, 5)...)
			p := l.Start("run")
			const backends = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'auditrelay%'"
			l.await(backends+" AND wait_event = 'advisory'", "(1)")
			p.Kill()
			l.must(gate.Rollback(t.Context()))
			l.await(backends, "(0)")
			l.want(tally, survivors)
			l.produce(numbered(6, 9)...)
			l.once()
			l.want(tally, "(9,9)")
		})
	}
}

func TestAStaleCopyWakes(t *testing.T) {
	l := numbersLab(t, 1, "partitions: [0]")
	stale := l.Serve()
	stale.Signal(syscall.SIGSTOP)
	l.produce(numbered(1, 10)...)
	l.once()
	stale.Signal(syscall.SIGCONT)
	l.produce(numbered(11, 20)...)
	l.await("SELECT max(n) FROM t", "(20)")
	l.want(tally, "(20,20)")
}

func TestPinnedPartitionsNeedNoGroup(t *testing.T) {
	l := numbersLab(t, 3, "partitions: [0, 2]")
	p := l.Serve()
	for partition := range int32(3) {
		l.produce(in(partition, numbered(1, 1)[0]))
	}
	l.await("SELECT _partition FROM t ORDER BY 1", "(0)", "(2)")
	l.awaitGroup(1)
	if groups, err := l.Admin().DescribeGroups(t.Context(), l.Name+".sink.s"); err != nil || len(groups[l.Name+".sink.s"].Members) > 0 {
		t.Errorf("got %+v, %v", groups, err)
	}

	// A running sink follows its cursor, and a table that gains a column.
	l.Exec("TRUNCATE t; ALTER TABLE t ADD _topic text")
	l.Run(0, "cursor", "set", "sink:s", "--offset", "earliest")
	l.await("SELECT _partition, _topic FROM t ORDER BY 1", "(0,"+l.topic+")", "(2,"+l.topic+")")
	p.Stop()

	for args, want := range map[string]string{
		"--offset 0":                    "2 are chosen",
		"--offset 7 --partition 0":      "from 0 to 1",
		"--offset 0 --partition 1":      "no such topic or partition",
		"--offset soon":                 "not an offset",
		"--after-audit-id 1":            "--offset",
		"--offset latest --topic other": "no such topic",
	} {
		l.mentions(l.Run(2, strings.Fields("cursor set sink:s "+args)...).Stderr(), want)
	}
	l.sink("format: json, partitions: [3]")
	l.mentions(l.Run(1, "run", "--once").Stderr(), "has no partition 3")
}

func TestCopiesShareAndPickUpNewPartitionsAndTopics(t *testing.T) {
	l := newLab(t, 1)
	value := l.avro("value", recordOf("R", "n", `"int"`))(fields{"n": 1})
	l.sinks(fmt.Sprintf(`s: {pattern: '%s\.orders(-new)?', url: "${DATABASE_URL}"}`, l.Name))
	copies := []*rig.Process{l.Serve(), l.Serve()}
	l.produce(record(nil, value))
	l.await("SELECT n FROM "+l.Name+"_orders", "(1)")
	l.awaitGroup(1)

	testenv.GrowTopic(t, l.Admin(), l.topic, 2)
	l.createTopic(l.topic+"-new", 1)
	l.createTopic(l.topic+"-newer", 1)
	l.produceWith(l.Kafka(kgo.RecordPartitioner(kgo.ManualPartitioner())),
		in(1, record(nil, value)), &kgo.Record{Topic: l.topic + "-new", Value: value}, &kgo.Record{Topic: l.topic + "-newer", Value: value})
	l.await("SELECT _partition FROM "+l.Name+"_orders ORDER BY 1", "(0)", "(1)")
	l.await("SELECT n FROM "+l.Name+"_orders_new", "(1)")
	l.want("SELECT to_regclass('"+l.Name+"_orders_newer') IS NULL", "(t)")
	for _, p := range copies {
		p.AwaitLog("msg=running")
		p.Stop()
	}
	l.mentions(l.Run(0, "kafka", "print").Stdout(), "--topic "+l.topic+" --resource-pattern-type prefixed")
}

func TestRetentionPastTheOffsetStopsTheSink(t *testing.T) {
	l := numbersLab(t, 1, "")
	l.once()
	l.produce(numbered(0, 9)...)
	cut := kadm.Offsets{}
	cut.AddOffset(l.topic, 0, 4, -1)
	deleted, err := l.Admin().DeleteRecords(t.Context(), cut)
	l.must(errors.Join(err, deleted.Error()))
	l.mentions(l.Run(1, "run", "--once").Stderr(), "retention", "offsets 0 to 3", "--offset earliest")
	l.mentions(l.Run(3, "doctor").Stdout(), "retention")
	l.want(tally, "(0,0)")
	l.Run(0, "cursor", "set", "sink:s", "--offset", "earliest")
	l.once()
	l.want("SELECT min(n), count(*) FROM t", "(4,6)")
}

// The new topic is longer than the old, so only its id gives it away.
func TestARecreatedTopicStopsTheSink(t *testing.T) {
	l := numbersLab(t, 1, "partitions: [0]")
	l.produce(numbered(1, 3)...)
	p := l.Serve()
	l.await(tally, "(3,3)")
	p.Signal(syscall.SIGSTOP)
	_, err := l.Admin().DeleteTopic(context.Background(), l.topic)
	l.must(err)
	l.createTopic(l.topic, 1)
	l.produceWith(l.Kafka(), numbered(11, 15)...)
	p.Signal(syscall.SIGCONT)
	p.AwaitLog("deleted and recreated")
	l.mentions(l.Run(1, "run", "--once").Stderr(), "deleted and recreated")
	l.want(tally, "(3,3)")
	l.Run(0, "cursor", "set", "sink:s", "--topic", l.topic, "--offset", "earliest")
	l.await(tally, "(8,8)")
}

func TestADroppedTableIsNotQuietlyMadeAgain(t *testing.T) {
	l := newLab(t, 1)
	value := l.avro("value", recordOf("R", "n", `"int"`))
	l.sink("")
	l.produce(record(nil, value(fields{"n": 1})))
	l.once()
	l.Exec("DROP TABLE t")
	l.produce(record(nil, value(fields{"n": 2})))
	l.mentions(l.Run(1, "run", "--once").Stderr(), "public.t, which is gone")
	l.Run(0, "cursor", "set", "sink:s", "--offset", "earliest")
	l.once()
	l.want(tally, "(2,2)")
}

// The two types are equally wide, so the server would take the bits of one for the other.
func TestAColumnIsRetypedUnderARunningSink(t *testing.T) {
	for mode, tables := range map[string][]string{"append": {"t"}, "merge, merge: {interval: 200ms}": {"t", "s_staging.t"}} {
		t.Run(strings.Split(mode, ",")[0], func(t *testing.T) {
			l := newLab(t, 1)
			l.Exec("CREATE TABLE t (id text PRIMARY KEY, n bigint)")
			l.sink("format: json, mode: " + mode)
			l.produce(record("a", `{"id": "a", "n": 1}`))
			p := l.Serve()
			l.await("SELECT n FROM t", "(1)")
			for _, table := range tables {
				l.Exec("ALTER TABLE " + table + " ALTER n TYPE double precision")
			}
			l.produce(record("b", `{"id": "b", "n": 5}`))
			l.await("SELECT count(*) FROM t", "(2)")
			l.want("SELECT n FROM t ORDER BY id", "(1)", "(5)")
			l.wantParked()
			p.Stop()
		})
	}
}

func TestOutagesAreWaitedOutAndParkNothing(t *testing.T) {
	l := newLab(t, 1)
	value := l.avro("value", recordOf("R", "n", `"int"`))
	through := func(address *string) *testenv.Link {
		u, err := url.Parse(*address)
		l.must(err)
		link := testenv.Proxy(t, u.Host)
		u.Host = link.Addr()
		*address = u.String()
		return link
	}
	database, registry := through(&l.DatabaseURL), through(&l.RegistryURL)
	l.sink("partitions: [0]")
	p := l.Serve()
	for n, outage := range []struct {
		link   *testenv.Link
		reason string
	}{{registry, "schema registry"}, {database, "PostgreSQL"}} {
		outage.link.Refuse()
		outage.link.Cut()
		l.produce(record(nil, value(fields{"n": n})))
		testenv.Eventually(t, "the sink says what it waits for", func() error {
			if ready, stages := p.Ready(); ready || len(stages) != 1 || stages[0].Stage != "sink:s" || !strings.Contains(stages[0].Reason, outage.reason) {
				return fmt.Errorf("%+v", stages)
			}
			return nil
		})
		outage.link.Restore()
		l.await(tally, fmt.Sprintf("(%d,%[1]d)", n+1))
	}
	l.wantParked()
}

func TestUnfitTablesAreRefused(t *testing.T) {
	l := newLab(t, 1)
	for _, c := range []struct{ table, settings, want string }{
		{"TABLE other (n int)", "format: json", "JSON has no schema"},
		{"TABLE t (n int)", "format: json, columns: [m]", "no column m"},
		{"TABLE t (n int)", "mode: mirror", "no primary key"},
		{"TABLE t (n int PRIMARY KEY, m int)", "mode: mirror, key: [m]", "no unique key"},
		{"UNLOGGED TABLE t (n int)", "format: json", "SET LOGGED"},
	} {
		l.Exec("DROP TABLE IF EXISTS t; CREATE " + c.table)
		l.sink("partitions: [0], " + c.settings)
		l.mentions(l.Run(1, "run").Stderr(), c.want)
		l.mentions(l.Run(3, "doctor").Stdout(), c.want)
	}
}
