package sinkflow

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// readable lets a cache be read back, and lets a test act at the worst moments of a comparison. Each action is taken once.
type readable struct {
	*desttest.KeyValue
	beforeValues, beforeIDs, beforeRepair func()
}

func takeOnce(action *func()) {
	if do := *action; do != nil {
		*action = nil
		do()
	}
}

func (r *readable) Values(_ context.Context, _ string, ids []string) ([][]byte, error) {
	takeOnce(&r.beforeValues)
	stored, _ := r.Contents()
	values := make([][]byte, len(ids))
	for i, id := range ids {
		if value, ok := stored[id]; ok {
			values[i] = []byte(strconv.Quote(value))
		}
	}
	return values, nil
}

func (r *readable) IDs(_ context.Context, _ string, each func(string) error) (err error) {
	takeOnce(&r.beforeIDs)
	stored, _ := r.Contents()
	for id := range stored {
		err = cmp.Or(err, each(id))
	}
	return err
}

func (r *readable) Write(ctx context.Context, b dest.Batch) error {
	if b.Repair {
		takeOnce(&r.beforeRepair)
	}
	for i, record := range b.Records {
		b.Records[i].Key = []byte(strconv.Quote(record.ID))
	}
	return r.KeyValue.Write(ctx, b)
}

func newReadableCache(t *testing.T) (*cache, *readable) {
	c := newCache(t)
	r := &readable{KeyValue: c.kv}
	c.sink.driver.Replica = func(dest.ReplicaOptions) (dest.JSONReplica, error) { return r, nil }
	return c, r
}

// tamper writes a value behind the sink's back.
func (c *cache) tamper(key, value string) {
	record := dest.Record{Topic: "t", Key: []byte(strconv.Quote(key)), Value: []byte(strconv.Quote(value))}
	c.must(c.kv.Write(c.Context(), dest.Batch{Records: []dest.Record{record}}))
}

func (c *cache) wantVerified(repair, found bool, text string) {
	c.Helper()
	result, err := c.sink.Verify(c.Context(), repair, func(string, int64, int64) {})
	if got := fmt.Sprint(result.Lines, err); result.Found != found || !strings.Contains(got, text) {
		c.Fatalf("verify gave %s, and found something: %v; want %q", got, result.Found, text)
	}
}

func TestWritesDuringAComparisonAreNoDifferences(t *testing.T) {
	c, r := newReadableCache(t)
	c.produce("changed=1 deleted=1 quiet=1 back=1 back")
	c.runOnce()
	r.beforeValues = func() {
		c.produce("changed=2 deleted back=2")
		c.runOnce()
	}
	r.beforeIDs = func() {
		c.produce("new=1")
		c.runOnce()
	}
	c.wantVerified(false, false, "0 missing, 0 stale, 0 extra. 4 more had a record on its way")
}

func TestARepairLeavesKeysThatTheSinkHasWrittenSince(t *testing.T) {
	c, r := newReadableCache(t)
	c.produce("a=1 b=1")
	c.runOnce()
	c.tamper("a", "wrong")
	c.tamper("b", "wrong")
	c.tamper("c", "wrong")
	r.beforeRepair = func() {
		c.produce("a=2")
		c.runOnce()
		r.beforeIDs = func() {
			r.beforeRepair = func() {
				c.produce("c=1")
				c.runOnce()
			}
		}
	}
	c.wantVerified(true, true, "2 stale, 1 extra")
	c.want(map[string]string{"a": "2", "b": "1", "c": "1"})
}

func TestAKeyFromANewPartitionIsNotTakenForExtra(t *testing.T) {
	c, r := newReadableCache(t)
	c.produce("a=1")
	c.runOnce()
	r.beforeIDs = func() {
		client, err := kgo.NewClient(kgo.SeedBrokers(c.sink.env.Config.Kafka.Brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		c.must(err)
		defer client.Close()
		testenv.GrowTopic(t, kadm.NewClient(client), "t", 2)
		c.must(client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Partition: 1, Key: []byte("b"), Value: []byte(`"1"`)}).FirstErr())
		c.runOnce()
	}
	c.wantVerified(true, false, "have changed during the comparison")
	c.want(map[string]string{"a": "1", "b": "1"})
}

func TestAKeyThatCannotBeReadProtectsTheKeysThatNoRecordNames(t *testing.T) {
	c, _ := newReadableCache(t)
	c.produce("\xff=1 \xff=2")
	c.runOnce()
	c.wantVerified(false, true, "failed   topic t partition 0 offset 1")
	_, err := c.sink.DropLetters(t.Context(), "")
	c.must(err)
	c.tamper("other", "1")
	c.wantVerified(true, true, "some records do not show which row they wrote")
	c.want(map[string]string{"other": "1"})
	c.produce("\xff")
	c.runOnce()
	c.wantVerified(true, true, "1 extra")
	c.want(map[string]string{})
}
