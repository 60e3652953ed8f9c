package sink

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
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

// Direct returns a sink that hands whole records to a replica, as JSON. The meter times the writes, and may be nil.
func Direct(env *flow.Env, cfg config.Sink, driver dest.Driver, replica dest.JSONReplica, meter *flow.Meter) *Sink {
	d := &direct{cfg: cfg, registry: env.Registry, driver: driver, replica: replica, meter: meter}
	s := New(env.Config, cfg, replica, d)
	s.NoTables = true
	if readable, ok := replica.(dest.Readable); ok {
		d.readable = readable
		s.Mode = readableDirect{d}
	}
	return s
}

// direct is the Mode of a destination that has no SQL.
type direct struct {
	cfg      config.Sink
	registry *registry.Client
	driver   dest.Driver
	replica  dest.JSONReplica
	readable dest.Readable // the replica again, or nil if it stores no values
	meter    *flow.Meter
}

func (d *direct) Table(topic string) (string, error) { return d.replica.Place(topic), nil }

func (d *direct) Run(ctx context.Context, r *Run) error {
	return Stream(ctx, r, func(stored Cursors) Writer[*directBatch] {
		return &directWriter{decoder: d.newDecoder(r.Cluster, stored)}
	})
}

func (d *direct) Retry(ctx context.Context, cluster *kafka.Cluster, stored Cursors, each ForLetters) error {
	decoder := d.newDecoder(cluster, stored)
	return each(func(l dest.Letter) error {
		decoder.text = decoder.text[:0]
		decoded, err := decoder.decode(ctx, RecordOf(l))
		if err != nil {
			return err
		}
		return d.replica.Write(ctx, dest.Batch{Records: []dest.Record{decoded}, Unpark: []dest.Letter{l}})
	})
}

func (d *direct) CheckTopic(ctx context.Context, found *health.Findings, v *Snapshot, topic string) {
	v.CheckTopic(ctx, found, topic, topic)
}

// directWriter is the Writer of one session. A replica loses its offsets with its
// values, so no cursor has to name an index or a prefix, and the topic's name stands for the table.
type directWriter struct {
	*decoder
	topics []string // that it has opened
}

func (w *directWriter) Open(ctx context.Context, topic string) (string, error) {
	if slices.Contains(w.topics, topic) {
		return topic, nil
	}
	w.topics = append(w.topics, topic)
	return topic, w.replica.Prepare(ctx, topic)
}

func (w *directWriter) Recheck(ctx context.Context) error {
	for _, topic := range w.topics {
		if err := w.replica.Prepare(ctx, topic); err != nil {
			return err
		}
	}
	return nil
}

func (w *directWriter) Observe(Cursors) {}

func (w *directWriter) NewBatch() *directBatch {
	return &directBatch{maxRecords: w.driver.BatchRecords, maxText: cmp.Or(w.driver.BatchBytes, batchText)}
}

func (w *directWriter) Add(ctx context.Context, b *directBatch, r *kgo.Record) error {
	e := directEntry{Entry: Entry{Record: withSchemaNames(r)}}
	if b.text == nil { // If it grew, the batch's records would keep each of its earlier arrays in memory.
		b.text = make([]byte, 0, b.maxText+b.maxText/16)
	}
	w.text = b.text
	e.decoded, e.Bad = w.decode(ctx, e.Record)
	b.text = w.text
	if e.Bad != nil && health.KindOf(e.Bad) != health.Park {
		return e.Bad
	}
	if found := w.keyFormats[r.Topic]; found != b.keyFormats[r.Topic] {
		b.keyFormats = maps.Clone(w.keyFormats) // The other batch is being written, and must not share the map.
	}
	b.add(e)
	return nil
}

func (w *directWriter) Write(ctx context.Context, b *directBatch, c *Commit) error {
	sent := make([]*directEntry, 0, c.To-c.From)
	records := make([]dest.Record, 0, c.To-c.From)
	for i := c.From; i < c.To; i++ {
		if e := &b.entries[i]; !e.Skipped && e.Bad == nil {
			sent = append(sent, e)
			records = append(records, e.decoded)
		}
	}
	for p, at := range c.Reached {
		at.Table = p.Topic // This tells the tombstone guard that the destination has something to keep up to date.
		at.KeyFormat = cmp.Or(b.keyFormats[p.Topic], at.KeyFormat)
		c.Reached[p] = at
	}
	batch := c.Batch()
	batch.Records = records
	batch.Supersede = func() (keys [][]byte) {
		for i := c.From; i < c.To; i++ {
			keys = append(keys, b.Supersedes(i)...)
		}
		return keys
	}
	defer w.meter.Since(time.Now())
	err := w.replica.Write(ctx, batch)
	refusals, ok := errors.AsType[dest.Refusals](err)
	if !ok {
		return err
	}
	for i, why := range refusals {
		sent[i].Bad = why
	}
	return errMarkedBad
}

// batchText is the JSON of a batch, unless the driver asks for another amount.
const batchText = 2 << 20

// directBatch keeps the JSON of all its records in one buffer.
type directBatch struct {
	maxRecords, maxText int

	entries    []directEntry
	text       []byte
	fetched    int                      // the memory that the records take
	keyFormats map[string]config.Format // that its records were read in, by topic
}

type directEntry struct {
	Entry
	decoded dest.Record
}

func (b *directBatch) Len() int           { return len(b.entries) }
func (b *directBatch) Entry(i int) *Entry { return &b.entries[i].Entry }

func (b *directBatch) Skip(r *kgo.Record) {
	b.add(directEntry{Entry: Entry{Record: r, Skipped: true, Empty: true}})
}

func (b *directBatch) add(e directEntry) {
	b.entries = append(b.entries, e)
	b.fetched += MemoryOf(e.Record)
}

func (b *directBatch) IsFull() bool {
	const entrySize = 160
	full := b.maxRecords > 0 && len(b.entries) >= b.maxRecords || len(b.text) >= b.maxText
	return full || b.fetched+len(b.text)+entrySize*len(b.entries) >= BatchMemory
}

func (b *directBatch) Reset() {
	clear(b.entries)
	b.entries, b.text, b.fetched = b.entries[:0], b.text[:0], 0
	if cap(b.text) > 2*BatchMemory {
		b.text = nil
	}
}

// RowKey goes by the key's JSON if that could be read, since its bytes change with the id of its schema.
func (b *directBatch) RowKey(i int) []byte {
	if keys := b.Supersedes(i); len(keys) > 0 {
		return keys[0]
	}
	return nil
}

// Supersedes returns digests that are stored, so how they are made may never change.
func (b *directBatch) Supersedes(i int) (keys [][]byte) {
	e := &b.entries[i]
	for kind, key := range [][]byte{e.decoded.Key, e.Record.Key} {
		if key != nil && !e.Skipped {
			sum := sha256.Sum256(slices.Concat([]byte(e.Record.Topic), []byte{0, byte(kind)}, key))
			keys = append(keys, sum[:dest.RowKeySize])
		}
	}
	return keys
}
