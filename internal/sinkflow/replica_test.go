package sinkflow

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// cache is a sink of the topic t whose destination has no SQL. It refuses the value "bad" until it is fixed.
type cache struct {
	*testing.T
	sink    *Sink
	kv      *desttest.KeyValue
	cluster *kafka.Cluster
	fixed   atomic.Bool
	outages atomic.Int64 // how often the value "slow" is yet to fail
}

func newCache(t *testing.T) *cache {
	t.Parallel()
	c := &cache{T: t, kv: desttest.NewKeyValue()}
	c.kv.Refuse = func(r dest.Record) error {
		switch value := strings.Trim(string(r.Value), `"`); {
		case value == "bad" && !c.fixed.Load():
			return health.Parkf("no good")
		case value == "slow" && c.outages.Add(-1) >= 0:
			return errors.New("outage")
		default:
			return nil
		}
	}
	brokers, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "t"))
	c.must(err)
	t.Cleanup(brokers.Close)
	cfg := &config.Config{Name: "test", Kafka: config.Kafka{Brokers: brokers.ListenAddrs()}}
	c.sink = &Sink{
		env:    &flow.Env{Config: cfg, Log: slog.New(slog.DiscardHandler)},
		cfg:    config.Sink{Name: "cache", Topics: []string{"t"}, Mode: config.ModeMirror, Park: true, Format: config.FormatJSON, KeyFormat: config.FormatString},
		driver: dest.Driver{Replica: func(dest.ReplicaOptions) (dest.JSONReplica, error) { return c.kv, nil }},
	}
	c.cluster, err = c.sink.env.Kafka()
	c.must(err)
	t.Cleanup(c.cluster.Close)
	return c
}

func (c *cache) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// produce takes records such as "a=1 b", where a key alone is a tombstone.
func (c *cache) produce(records string) {
	for text := range strings.FieldsSeq(records) {
		key, value, hasValue := strings.Cut(text, "=")
		r := &kgo.Record{Topic: "t", Key: []byte(key)}
		if hasValue {
			r.Value = []byte(strconv.Quote(value))
		}
		c.must(c.cluster.Produce(c.Context(), r))
	}
}

func (c *cache) runOnce() {
	c.Helper()
	w := c.sink.Worker(flow.RunOptions{Once: true})
	defer w.Close()
	c.must(w.Run(c.Context(), func() {}))
}

// want checks the values, and returns the offsets of all records that were applied.
func (c *cache) want(values map[string]string) (offsets []int64) {
	c.Helper()
	got, applied := c.kv.Contents()
	if !maps.Equal(got, values) {
		c.Fatalf("got %v, want %v", got, values)
	}
	for _, r := range applied {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

func (c *cache) report() *report {
	c.Helper()
	status, err := c.sink.Status(c.Context(), flow.StatusOptions{Cluster: c.cluster})
	c.must(err)
	return status.JSON.(*report)
}

func TestAReplicaGetsRecordsInOrderAndGoesOnFromItsOffsets(t *testing.T) {
	c := newCache(t)
	c.produce("a=1 b=1 a=2 b c=1")
	c.runOnce()
	c.produce("c a=3")
	if r := c.report(); r.Lag.Records != 2 || r.DeadLetters.Count != 0 || r.Problem != nil {
		t.Errorf("between two runs, the status is %+v", r)
	}
	c.runOnce()
	if got := c.want(map[string]string{"a": "3"}); !slices.Equal(got, []int64{0, 1, 2, 3, 4, 5, 6}) {
		t.Errorf("it applied the offsets %v", got)
	}
	cursor, err := c.sink.Cursor(t.Context())
	c.must(err)
	want := []sink.Position{{Topic: "t", Stored: true, Next: 7, End: 7}}
	if got := cursor.JSON.(map[string]any)["partitions"]; !reflect.DeepEqual(got, want) {
		t.Errorf("the cursor is %+v", got)
	}
	c.must(c.sink.Check(t.Context()).Err())
}

func TestAReplicasRefusedRecordIsParkedAndRetried(t *testing.T) {
	c := newCache(t)
	c.produce("a=1 b=1 c=bad a=2 d=bad b e=bad e=1")
	c.runOnce()
	c.produce("d=1")
	c.runOnce()
	c.want(map[string]string{"a": "2", "d": "1", "e": "1"})
	var parked []string
	for _, l := range c.report().DeadLetters.Oldest {
		parked = append(parked, fmt.Sprint(l.Offset, l.Superseded))
	}
	if want := []string{"2 false", "4 true", "6 true"}; !slices.Equal(parked, want) {
		t.Fatalf("the letters are %q, want %q", parked, want)
	}

	var failures []string
	result, err := c.sink.Retry(t.Context(), "", func(line string) { failures = append(failures, line) })
	if err != nil || !result.Found || !slices.Equal(failures, []string{"t partition 0 offset 2  no good"}) {
		t.Errorf("a retry before the fix gave %+v and %q, %v", result, failures, err)
	}
	c.fixed.Store(true)
	result, err = c.sink.Retry(t.Context(), "", func(line string) { t.Error(line) })
	if err != nil || result.Found || c.report().DeadLetters.Count != 0 {
		t.Errorf("a retry after the fix gave %+v, %v", result, err)
	}
	c.want(map[string]string{"a": "2", "c": "bad", "d": "1", "e": "1"})
}

func TestAReplicaIsRewoundByItsCursor(t *testing.T) {
	c := newCache(t)
	c.produce("a=1 b=bad")
	c.runOnce()
	_, err := c.sink.SetCursor(t.Context(), flow.Seek{Offset: flow.Earliest, Partition: -1})
	c.must(err)
	if r := c.report(); r.Lag.Records != 2 || r.DeadLetters.Count != 0 {
		t.Errorf("after the rewind, the status is %+v", r)
	}
	c.fixed.Store(true)
	c.runOnce()
	c.want(map[string]string{"a": "1", "b": "bad"})
}

// A write that fails half way leaves the offsets where they were, so its records come again.
func TestARunningReplicaWaitsOutAFailedWrite(t *testing.T) {
	c := newCache(t)
	c.outages.Store(1)
	c.produce("a=1 b=slow a=2")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	w := c.sink.Worker(flow.RunOptions{})
	defer w.Close()
	var running sync.WaitGroup
	running.Go(func() { _ = w.Run(ctx, func() {}) })
	for ctx.Err() == nil && c.report().Lag.Records > 0 {
		time.Sleep(20 * time.Millisecond)
	}
	cancel()
	running.Wait()
	if got := c.want(map[string]string{"a": "2", "b": "slow"}); !slices.Equal(got, []int64{0, 0, 1, 2}) {
		t.Errorf("it applied the offsets %v", got)
	}
}

func TestReportsOnAReplicaNameNoTable(t *testing.T) {
	c := newCache(t)
	status, err := c.sink.Status(t.Context(), flow.StatusOptions{Cluster: c.cluster})
	c.must(err)
	if text := fmt.Sprint(status); !strings.Contains(text, "t → t") {
		t.Errorf("the status is %s", text)
	}
	found := c.sink.Check(t.Context())
	has := func(check string) bool {
		return slices.ContainsFunc(found, func(f health.Finding) bool { return f.Check == check })
	}
	if has("table") || !has("destination") {
		t.Errorf("the findings are %+v", found)
	}
}
