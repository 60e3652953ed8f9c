package sink

import (
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
)

// Direct returns a sink that hands records to a replica as they are. The meter times the writes, and may be nil.
func Direct(service *config.Config, cfg config.Sink, replica dest.Replica, meter *flow.Meter) *Sink {
	s := New(service, cfg, replica, direct{replica, meter})
	s.NoTables = true
	return s
}

// direct is both Mode and Writer, since it keeps no state. It has no tables, so a topic's name stands for one.
type direct struct {
	replica dest.Replica
	meter   *flow.Meter
}

func (direct) Table(topic string) (string, error)                   { return topic, nil }
func (direct) Open(_ context.Context, topic string) (string, error) { return topic, nil }
func (direct) Recheck(context.Context) error                        { return nil }
func (direct) Observe(Cursors)                                      {}
func (direct) NewBatch() *directBatch                               { return new(directBatch) }

func (d direct) Run(ctx context.Context, r *Run) error {
	return Stream(ctx, r, func(Cursors) Writer[*directBatch] { return d })
}

func (d direct) Retry(ctx context.Context, _ *kafka.Cluster, _ Cursors, each ForLetters) error {
	return each(func(l dest.Letter) error {
		return d.replica.Write(ctx, dest.Batch{Records: []dest.Record{recordOf(RecordOf(l))}, Unpark: []dest.Letter{l}})
	})
}

func (direct) CheckTopic(ctx context.Context, found *health.Findings, v *Snapshot, topic string) {
	v.CheckTopic(ctx, found, topic, topic)
}

func recordOf(r *kgo.Record) dest.Record {
	return dest.Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value}
}

type directBatch struct {
	entries []Entry
	memory  int
}

func (b *directBatch) Len() int           { return len(b.entries) }
func (b *directBatch) IsFull() bool       { return b.memory >= BatchMemory }
func (b *directBatch) Reset()             { *b = directBatch{} }
func (b *directBatch) Entry(i int) *Entry { return &b.entries[i] }
func (b *directBatch) Skip(r *kgo.Record) { b.add(Entry{Record: r, Skipped: true, Empty: true}) }

// Add moves the names of schemas from the headers to the key and the value, since a dead letter keeps no headers.
func (direct) Add(_ context.Context, b *directBatch, r *kgo.Record) error {
	if name := registry.SchemaHeader(r, registry.KeySchemaHeader); name != nil && r.Key != nil {
		r.Key = slices.Concat(name, r.Key)
	}
	if name := registry.SchemaHeader(r, registry.ValueSchemaHeader); name != nil && r.Value != nil {
		r.Value = slices.Concat(name, r.Value)
	}
	b.add(Entry{Record: r})
	return nil
}

func (b *directBatch) add(e Entry) {
	b.entries = append(b.entries, e)
	b.memory += MemoryOf(e.Record)
}

// RowKey is stored, so how it is made may never change.
func (b *directBatch) RowKey(i int) []byte {
	e := b.entries[i]
	if e.Skipped || e.Record.Key == nil {
		return nil
	}
	sum := sha256.Sum256(slices.Concat([]byte(e.Record.Topic), []byte{0}, e.Record.Key))
	return sum[:dest.RowKeySize]
}

func (b *directBatch) Supersedes(i int) [][]byte {
	if key := b.RowKey(i); key != nil {
		return [][]byte{key}
	}
	return nil
}

func (d direct) Write(ctx context.Context, b *directBatch, c *Commit) error {
	for p, at := range c.Reached {
		at.Table = p.Topic // This tells the tombstone guard that the destination has something to keep up to date.
		c.Reached[p] = at
	}
	batch := c.Batch()
	batch.Supersede = func() (keys [][]byte) {
		for i := c.From; i < c.To; i++ {
			keys = append(keys, b.Supersedes(i)...)
		}
		return keys
	}
	for _, e := range b.entries[c.From:c.To] {
		if !e.Skipped && e.Bad == nil {
			batch.Records = append(batch.Records, recordOf(e.Record))
		}
	}
	defer d.meter.Since(time.Now())
	return d.replica.Write(ctx, batch)
}
