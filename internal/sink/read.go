package sink

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// linger is the least time between two batches that are not full. It keeps a
// trickle of records from becoming a transaction each.
const linger = 50 * time.Millisecond

// reader fills batches from a feed.
type reader struct {
	run      *Run
	writer   Writer
	feed     *kafka.Feed
	unread   map[kafka.Partition]int64 // under Once, the ends that are yet to be reached
	batch    Batch
	handedAt time.Time
	empty    <-chan Batch
	full     chan<- Batch
}

// read returns nil only when Once has reached every end.
func (s *session) read(ctx context.Context, from map[kafka.Partition]kafka.Place, empty <-chan Batch, full chan<- Batch) error {
	if len(from) == 0 {
		return nil
	}
	feed, err := s.run.Cluster.NewFeed(from)
	if err != nil {
		return err
	}
	defer feed.Close()
	r := &reader{run: s.run, writer: s.writer, feed: feed, unread: map[kafka.Partition]int64{}, batch: <-empty, empty: empty, full: full}
	for p := range from {
		r.unread[p] = s.run.Ends[p]
	}
	err = s.run.Sink.ExplainLost(r.poll(ctx))
	// What came before a record that halts the sink is still applied.
	if r.batch.Len() > 0 && ctx.Err() == nil {
		if handErr := r.handOver(ctx); err == nil {
			return handErr
		}
	}
	return err
}

// ExplainLost stops the sink if a read has found that Kafka lost records which were applied. It leaves other errors alone.
func (s *Sink) ExplainLost(err error) error {
	if !errors.Is(err, kafka.ErrLost) {
		return err
	}
	return OffsetError{health.Stopf("%w", err).
		WithFix("the table holds rows that the topic does not; to go on, set that offset with `auditrelay cursor set %s`", s.ref())}
}

func (r *reader) poll(ctx context.Context) error {
	checkedAt, heardAt := time.Now(), time.Now()
	for len(r.unread) > 0 {
		wait := time.Second
		if r.batch.Len() > 0 {
			wait = linger - time.Since(r.handedAt)
			if wait <= 0 {
				if err := r.handOver(ctx); err != nil {
					return err
				}
				continue
			}
		}
		fetches, err := r.feed.Poll(ctx, wait)
		if err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if err := r.add(ctx, record); err != nil {
				return err
			}
		}
		if !fetches.Empty() {
			heardAt = time.Now()
		} else if r.run.Once && time.Since(heardAt) > Patience {
			return health.Waitf("kafka: reading made no progress for %s", Patience).
				WithFix("check the brokers, and look for a hanging transaction with kafka-transactions.sh")
		}
		if time.Since(checkedAt) > WatchInterval {
			if err := r.writer.Recheck(ctx); err != nil {
				return err
			}
			checkedAt = time.Now()
		}
	}
	return nil
}

func (r *reader) add(ctx context.Context, record *kgo.Record) error {
	if r.run.Once {
		p := PartitionOf(record)
		end, unread := r.unread[p]
		if !unread {
			return nil
		}
		if record.Offset >= end-1 {
			delete(r.unread, p)
			r.feed.Pause(p)
		}
		if record.Offset >= end { // what lay before the end was aborted or compacted away
			r.batch.Skip(&kgo.Record{Topic: p.Topic, Partition: p.Number, Offset: end - 1, LeaderEpoch: -1})
			return nil
		}
	}
	if record.Attrs.IsControl() {
		r.batch.Skip(record)
	} else if err := r.batch.Add(ctx, record); err != nil {
		return err
	}
	if r.batch.IsFull() {
		return r.handOver(ctx)
	}
	return nil
}

// handOver waits until the loader has taken the batch.
func (r *reader) handOver(ctx context.Context) error {
	select {
	case r.full <- r.batch:
		// The loader gave back the other before it asked for this one.
		r.batch = <-r.empty
		r.handedAt = time.Now()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
