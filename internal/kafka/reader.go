package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
)

// stallTimeout outlasts a dead producer's transaction and the broker's check for it.
const stallTimeout = transactionTimeout + 30*time.Second

// Reader reads the committed records of some partitions of a topic, in no group.
type Reader struct {
	cluster *Cluster
	topic   string
	client  *kgo.Client
	next    Offsets
}

// NewReader starts at the given offsets, or at the oldest where they are gone.
// With nil it reads every partition from its start.
func (c *Cluster) NewReader(ctx context.Context, topic string, from Offsets) (*Reader, error) {
	starts, err := c.Starts(ctx, topic)
	if err != nil {
		return nil, err
	}
	if from == nil {
		from = starts
	}
	r := &Reader{cluster: c, topic: topic, next: Offsets{}}
	partitions := map[int32]kgo.Offset{}
	for partition, offset := range from {
		r.next[partition] = max(offset, starts[partition])
		partitions[partition] = kgo.NewOffset().At(r.next[partition])
	}
	r.client, err = c.newClient(append(consuming(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: partitions}))...)
	return r, err
}

// consuming holds the options of every client that reads records.
func consuming() []kgo.Opt {
	return []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A partition often ends in a transaction marker. A reader that does not
		// see it never reaches the end.
		kgo.KeepControlRecords(),
		// These are compressed bytes. Small records take twenty times as many in memory.
		kgo.FetchMaxBytes(1 << 20),
		// A partition that is added to a fetch in progress waits for it to end.
		kgo.FetchMaxWait(time.Second),
	}
}

// Close releases the reader.
func (r *Reader) Close() { r.client.Close() }

// Position returns the next offset to be read in each partition.
func (r *Reader) Position() Offsets { return maps.Clone(r.next) }

// CatchUp hands over every record that was in the topic when it was called, and
// perhaps some later ones. It waits for transactions that were open then: each
// hides what others have committed after its first record.
func (r *Reader) CatchUp(ctx context.Context, each func(*kgo.Record) error) error {
	ends, err := r.cluster.Ends(ctx, r.topic)
	if err != nil {
		return err
	}
	return r.ReadTo(ctx, ends, each)
}

// ReadTo is CatchUp, to the given ends.
func (r *Reader) ReadTo(ctx context.Context, ends Offsets, each func(*kgo.Record) error) error {
	maps.DeleteFunc(ends, func(partition int32, _ int64) bool {
		_, ours := r.next[partition]
		return !ours
	})
	for r.next.Behind(ends) > 0 {
		wait, cancel := context.WithTimeout(ctx, stallTimeout)
		err := r.Poll(wait, each)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			return health.Waitf("kafka: reading topic %s made no progress for %s", r.topic, stallTimeout).
				WithFix("check the brokers, and look for a hanging transaction with kafka-transactions.sh")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Poll waits for the next records and hands them over. After an error from each,
// the reader has skipped records and must not be used again.
func (r *Reader) Poll(ctx context.Context, each func(*kgo.Record) error) error {
	fetches := r.client.PollFetches(ctx)
	for record := range fetches.RecordsAll() {
		r.next[record.Partition] = record.Offset + 1
		if !record.Attrs.IsControl() {
			if err := each(record); err != nil {
				return err
			}
		}
	}
	err := fetches.Err()
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return r.cluster.classify(err)
}

// Read hands over a topic's records from the given offsets to its end.
func (c *Cluster) Read(ctx context.Context, topic string, from Offsets, each func(*kgo.Record) error) error {
	r, err := c.NewReader(ctx, topic, from)
	if err != nil {
		return err
	}
	defer r.Close()
	return r.CatchUp(ctx, each)
}

// Header returns the value of a record's header, or "".
func Header(r *kgo.Record, key string) string {
	for _, h := range r.Headers {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

// First returns the first record of a topic that is wanted, or nil if none comes soon.
func (c *Cluster) First(parent context.Context, topic string, wanted func(*kgo.Record) bool) (first *kgo.Record, _ error) {
	ctx, cancel := context.WithTimeout(parent, 10*time.Second)
	defer cancel()
	enough := errors.New("enough")
	err := c.Read(ctx, topic, nil, func(r *kgo.Record) error {
		if !wanted(r) {
			return nil
		}
		first = r
		return enough
	})
	if err == nil || errors.Is(err, enough) || ctx.Err() != nil {
		return first, parent.Err()
	}
	return nil, fmt.Errorf("topic %s: %w", topic, err)
}

// HasValue reports whether a record is not a tombstone.
func HasValue(r *kgo.Record) bool { return r.Value != nil }
