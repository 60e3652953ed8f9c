package sink_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// Every other table is partitioned by day, and its rows keep moving. After the
// faults, each target must equal its source, and staging hold each record once.
func TestChaosInModeMerge(t *testing.T) {
	t.Parallel()
	d := crashablePostgres(t, "")
	db := d.store.(sqlTable).db
	l := labOn(rig.At(t, d.url), 1)
	l.sinks(fmt.Sprintf(`s: {pattern: '%s.*', url: "${DATABASE_URL}", mode: merge, partition_by: day, merge: {interval: 500ms}}`, regexp.QuoteMeta(l.Topic("shop."))))
	s := newShop(l, 6)

	stop := l.repeat(30*time.Millisecond, s.transact)
	copies := []*rig.Process{l.Start("run"), l.Start("run")}
	l.torment(d, copies, func() {
		goal := s.n.Load()
		for _, table := range s.tables {
			l.awaitRows(db, table.name, shopPartitions, goal)
		}
	})
	stop()

	for _, table := range s.tables {
		testenv.Eventually(t, "table "+table.name+" equals its source", func() error {
			return errors.Join(
				compare(db, "SELECT _partition, _offset, coalesce(n, -1) FROM s_staging."+table.name, table.staged),
				compare(db, "SELECT id, 0, n FROM "+table.name, table.latest))
		})
	}
	l.verify(false)
	for _, p := range copies {
		stopOnceUp(p)
	}
	l.wantParked()
	t.Logf("%d records, %d keys in the first table", s.n.Load(), len(s.tables[0].latest))
}

const shopPartitions = 3

// shop produces to several topics in transactions, a tenth of them aborted.
type shop struct {
	client *kgo.Client
	random *rand.Rand
	tables []*shopTable
	n      atomic.Int64
}

type shopTable struct {
	topic, name string
	key, value  func(any) []byte
	staged      map[[2]int64]int64 // by partition and offset; -1 for a tombstone
	latest      map[[2]int64]int64 // by id
}

func newShop(l *lab, tables int) *shop {
	s := &shop{random: rand.New(rand.NewPCG(*seed, 3))}
	values := []func(any) []byte{
		l.avro("plain", recordOf("Plain", "n", `"long"`)),
		l.avro("dated", recordOf("Dated", "n", `"long"`, "day", `{"type": "int", "logicalType": "date"}`)),
	}
	for i := range tables {
		topic := l.Topic(fmt.Sprint("shop.t", i))
		l.createTopic(topic, shopPartitions)
		ofTopic := *l
		ofTopic.topic = topic
		key := ofTopic.avro("key", recordOf("Key", "id", `"long"`))
		s.tables = append(s.tables, &shopTable{topic, tableOf(topic), key, values[i%2], map[[2]int64]int64{}, map[[2]int64]int64{}})
	}
	s.client = l.transactional("shop")
	return s
}

func (s *shop) transact() error {
	type shopChange struct {
		table *shopTable
		id, n int64
	}
	var changes []shopChange
	var records []*kgo.Record
	for range 50 {
		c := shopChange{s.tables[s.random.IntN(len(s.tables))], s.random.Int64N(100), s.n.Add(1)}
		r := &kgo.Record{Topic: c.table.topic, Partition: int32(c.id % shopPartitions), Key: c.table.key(fields{"id": c.id})}
		// Until a value has made the table, a tombstone is not even staged.
		if _, live := c.table.latest[[2]int64{c.id}]; live && s.random.IntN(5) == 0 {
			c.n = -1
		} else {
			r.Value = c.table.value(fields{"n": c.n, "day": time.Date(2024, 1, 1+s.random.IntN(5), 0, 0, 0, 0, time.UTC)})
		}
		changes, records = append(changes, c), append(records, r)
	}
	commit := s.random.IntN(10) > 0
	err := errors.Join(s.client.BeginTransaction(), s.client.ProduceSync(context.Background(), records...).FirstErr(),
		s.client.EndTransaction(context.Background(), kgo.TransactionEndTry(commit)))
	if err != nil || !commit {
		return err
	}
	for i, c := range changes {
		c.table.staged[[2]int64{int64(records[i].Partition), records[i].Offset}] = c.n
		if c.table.latest[[2]int64{c.id}] = c.n; c.n < 0 {
			delete(c.table.latest, [2]int64{c.id})
		}
	}
	return nil
}
