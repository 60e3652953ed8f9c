package sink_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestAMirrorThatMissedADeleteStopsUntilItIsReloaded(t *testing.T) {
	for _, mode := range []string{"mirror", "merge"} {
		t.Run(mode, func(t *testing.T) {
			l := newLab(t, 1)
			l.Exec("CREATE TABLE t (id text PRIMARY KEY, n int)")
			l.sink("format: json, mode: " + mode)
			l.produce(record("deleted", `{"n": 1}`), record("kept", `{"n": 2}`))
			l.once()
			l.produce(record("deleted", nil))
			testenv.CompactAway(t, l.producer, l.topic, 2, func() *kgo.Record { return record("busy", `{"n": 3}`) })

			l.mentions(l.Run(1, "run", "--once").Stderr(),
				"deletes may have been missed", "run `auditrelay sinks rebuild s`", "--partition 0 --offset 2")
			l.mentions(l.Run(3, "doctor").Stdout(), "deletes may have been missed")
			l.mentions(l.Run(3, "status").Stdout(), "deletes may have been missed")

			l.Run(0, "cursor", "set", "sink:s", "--offset", "2")
			l.once()
			l.want("SELECT id FROM t ORDER BY id", "(busy)", "(deleted)", "(kept)")

			// The retention is 0, so this load is late too, and has to count its records again.
			l.Exec("TRUNCATE t")
			l.Run(0, "cursor", "set", "sink:s", "--offset", "earliest")
			l.once()
			l.want("SELECT * FROM t ORDER BY id", "(busy,3)", "(kept,2)")
			l.Run(0, "doctor")
		})
	}
}

// undatedMirror leaves an offset of 2 as the first release stored it, and a gap at 3 after records that are three days old.
func undatedMirror(t *testing.T, retention time.Duration) *lab {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (id text PRIMARY KEY, n int)")
	l.sink("format: json, mode: mirror")
	old := func(key string, value any) *kgo.Record {
		r := record(key, value)
		r.Timestamp = time.Now().Add(-72 * time.Hour)
		return r
	}
	l.produce(old("a", `{"n": 1}`), old("b", `{"n": 2}`))
	l.once()
	l.Exec("UPDATE " + l.Name + "_sink_offsets SET state = state::jsonb - 'checkpoints'")
	l.produce(old("c", `{"n": 3}`), old("busy", `{"n": 0}`))
	testenv.CompactAway(t, l.producer, l.topic, 3, func() *kgo.Record { return record("busy", `{"n": 4}`) })
	testenv.SetTopicConfig(t, l.Admin(), l.topic, "delete.retention.ms", fmt.Sprint(retention.Milliseconds()))
	return l
}

func TestAnUndatedOffsetGoesOnAfterARecordWithinTheRetention(t *testing.T) {
	l := undatedMirror(t, 7*24*time.Hour)
	l.once()
	l.want("SELECT * FROM t ORDER BY id", "(a,1)", "(b,2)", "(busy,4)", "(c,3)")
}

func TestAnUndatedOffsetStopsEvenAfterASkip(t *testing.T) {
	l := undatedMirror(t, 24*time.Hour)
	l.mentions(l.Run(3, "status").Stdout(), "stored without a time", "--partition 0 --offset 2`; otherwise")
	l.Run(0, "cursor", "set", "sink:s", "--offset", "3")
	l.mentions(l.Run(1, "run", "--once").Stderr(), "stored without a time", "--partition 0 --offset 3`; otherwise")
	l.Run(0, "cursor", "set", "sink:s", "--offset", "3")
	l.once()
	l.want("SELECT * FROM t ORDER BY id", "(a,1)", "(b,2)", "(busy,4)")
}

func TestOldRecordsAndAbortedOnesStopNoMirror(t *testing.T) {
	l := newLab(t, 1)
	testenv.SetTopicConfig(t, l.Admin(), l.topic, "cleanup.policy", "compact")
	testenv.SetTopicConfig(t, l.Admin(), l.topic, "delete.retention.ms", "0")
	testenv.SetTopicConfig(t, l.Admin(), l.topic, "min.compaction.lag.ms", fmt.Sprint((100 * time.Hour).Milliseconds()))
	l.Exec("CREATE TABLE t (id text PRIMARY KEY, n int)")
	l.sink("format: json, mode: mirror")
	l.produce(record("a", `{"n": 1}`))
	l.once()

	client := l.Kafka(kgo.TransactionalID(l.Name+".writer"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	l.must(client.BeginTransaction())
	l.produceWith(client, record("aborted", `{"n": 2}`))
	l.must(client.EndTransaction(context.Background(), kgo.TryAbort))
	old := []*kgo.Record{record("a", nil), record("b", `{"n": 3}`)}
	for _, r := range old {
		r.Timestamp = time.Now().Add(-49 * time.Hour)
	}
	l.produce(old...)
	if out := l.Run(0, "doctor").Stdout(); strings.Contains(out, "deletes") {
		t.Errorf("a false alarm:\n%s", out)
	}
	l.once()
	l.want("SELECT * FROM t", "(b,3)")
}

func TestARetryAfterStagingWasDroppedOverwritesNothing(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (id text PRIMARY KEY, v numeric(3,0))")
	l.sink("mode: merge, format: json")
	l.produce(record("a", `{"v": 1000}`))
	l.Start("run", "--once").Wait()
	l.produce(record("a", `{"v": 2}`))
	l.once()
	l.Exec("ALTER TABLE t ALTER v TYPE numeric(4,0); DROP TABLE s_staging.t")
	l.Run(3, "dead-letters", "retry", "sink:s")
	l.produce(record("b", `{"v": 3}`))
	l.once()
	l.Run(3, "dead-letters", "retry", "sink:s")
	l.want("SELECT * FROM t ORDER BY id", "(a,2)", "(b,3)")
}
