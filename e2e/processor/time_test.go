package processor_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const timedJSON = "time: at, inputs: {@in: {format: json, columns: {at: bigint}}}"

func at(after time.Duration) string { return fmt.Sprintf(`{"at": %d}`, t0().Add(after).UnixMilli()) }

// The second record is from a device whose clock was a day ahead.
func TestARecordDatedAheadMakesNoBacklogLate(t *testing.T) {
	l := newLab(t)
	in := l.topic("in", 1, "")
	in.put(0, nil, at(0))
	in.put(time.Second, nil, at(24*time.Hour))
	in.put(2*time.Second, nil, at(2*time.Second))
	in.put(time.Hour, nil, at(time.Hour))
	in.put(time.Hour, nil, at(3*time.Second))
	l.processor("INSERT INTO @out SELECT STREAM count(*) FROM @in GROUP BY TUMBLE(1, m)", timedJSON)
	l.once()
	l.same(compacted(l.Subscribe("out").All(), "window_start count"), "0s|2", "1h0m0s|1", "24h0m0s|1")
	l.same(l.column("SELECT left(reason, 4) || kafka_offset FROM state.dead_letters"), "late4")
}

func TestOnErrorStopsAtARecordWithoutATimeButNotAtALateOne(t *testing.T) {
	l := newLab(t)
	in := l.topic("in", 1, "")
	for _, value := range []string{at(time.Hour), at(0), `{"at": null}`, at(time.Hour)} {
		in.put(time.Hour, nil, value)
	}
	l.processor("INSERT INTO @out SELECT STREAM count(*) FROM @in GROUP BY TUMBLE(1, m)", "on_error: stop, "+timedJSON)
	l.mentions(l.Run(1, "run", "--once").Stderr(), "offset 2", "has no time")
	l.same(compacted(l.Subscribe("out").All(), "count"), "1")
	l.same(l.column("SELECT left(reason, 4) || kafka_offset FROM state.dead_letters"), "late1")
}

// Its records are hidden, and older than what the other partition has come to.
func TestAnOpenTransactionKeepsWindowsOpen(t *testing.T) {
	l := newLab(t)
	in := l.topic("in", 2, recordOf("In", "n", `"long"`))
	slow := l.Kafka(kgo.TransactionalID(l.Name), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	l.must(slow.BeginTransaction())
	l.must(slow.ProduceSync(t.Context(), in.record(1, time.Second, nil, n(2))).FirstErr())
	in.put(0, nil, n(1))
	in.put(time.Hour, nil, n(4))
	l.processor("INSERT INTO @out SELECT STREAM sum(n) FROM @in GROUP BY TUMBLE(1, m)", "")
	l.once()
	l.must(slow.EndTransaction(t.Context(), kgo.TryCommit))
	l.once()
	l.same(compacted(l.Subscribe("out").All(), "sum"), "3", "4")
	// The partition now ends in a marker, which holds nothing back.
	l.same(l.column("SELECT count(*)::text FROM state.windows"), "1")
}

func TestARecordReadsOnlyTheSessionsBesideIt(t *testing.T) {
	l := newLab(t)
	const open, more = 2000, 100
	in := l.numbers()
	l.processor("INSERT INTO @out SELECT STREAM count(*) FROM @in GROUP BY SESSION(1, s)", "grace: 24h, output: {partitions: 1}")
	for _, span := range [][2]int{{0, open}, {open, open + more}} {
		var records []*kgo.Record
		for i := span[0]; i < span[1]; i++ {
			records = append(records, in.record(0, time.Duration(2*i)*time.Second, nil, n(1)))
		}
		l.produce(records...)
		l.once()
	}
	var read []int64
	testenv.Eventually(t, "PostgreSQL has counted the work", func() error {
		read = rig.Column[int64](l.Rig, "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'windows' AND n_tup_ins = $1", open+more)
		return differ([]string{fmt.Sprint(len(read))}, []string{"1"})
	})
	if read[0] > 10*(open+more) {
		t.Errorf("%d records have read %d sessions", open+more, read[0])
	}
}

func TestARecordWithItsOwnTimeCanBeRetriedOnceTheTopicHasLostIt(t *testing.T) {
	l := newLab(t)
	in, table := l.topic("in", 1, ""), l.topic("table", 1, recordOf("Row", "n", `"long"`))
	table.put(0, "k", n(0))
	in.put(0, "k", at(0))
	l.processor("INSERT INTO @out SELECT STREAM sum(6 / n) FROM @in i JOIN @table t ON t._key = i._key GROUP BY TUMBLE(1, m)", timedJSON)
	l.once()
	_, err := l.Admin().DeleteRecords(t.Context(), kadm.Offsets{in.name: {0: {Topic: in.name, At: 1}}})
	l.must(err)
	table.put(0, "k", n(2))
	l.once()
	l.Run(0, "dead-letters", "retry", "processor:p")
	l.once()
	l.same(compacted(l.Subscribe("out").All(), "sum"), "3")
}
