package sink

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	// WatchInterval is how often a sink looks for changes that no error would tell it of.
	WatchInterval = 5 * time.Second
	// PublishInterval is how often its offsets are copied to the group.
	PublishInterval = time.Second
	// Grace is how long a transaction may go on after its session has ended.
	Grace = 3 * time.Second
	// linger is the least time between two batches that are not full. It keeps a
	// trickle of records from becoming a transaction each.
	linger = 50 * time.Millisecond
)

// ErrTopicsChanged has the sink start again, on the topics as they are now.
var ErrTopicsChanged = errors.New("the sink's topics have changed")

// session copies some partitions from their stored offsets, until anything is in doubt.
type session[B Batch] struct {
	run    *Run
	topics map[string]kafka.Found
	writer Writer[B]
	loader *Loader

	// Two batches take turns, so one is decoded while the other is written.
	full, empty chan B
	batch       B // the one that is being filled
	handedAt    time.Time

	unpublished atomic.Pointer[map[kafka.Partition]int64]
}

// Stream reads all of this instance's partitions at once, and writes their batches one after another.
func Stream[B Batch](ctx context.Context, r *Run, newWriter func(stored Cursors) Writer[B]) error {
	return r.Divide(ctx, func(ctx context.Context, assigned kafka.Share) error {
		stored, err := r.Sink.cursors(ctx)
		if err != nil {
			return ExplainOwnTables(err)
		}
		s := &session[B]{run: r, writer: newWriter(stored), full: make(chan B), empty: make(chan B, 2)}
		if err := s.open(ctx, assigned.Partitions, stored); err != nil {
			return err
		}
		r.Started()
		return s.copy(ctx, assigned)
	})
}

func (s *session[B]) copy(ctx context.Context, assigned kafka.Share) error {
	from := map[kafka.Partition]kafka.Place{}
	for p, at := range s.loader.Cursors {
		if !s.run.Once || at.Next < s.run.Ends[p] {
			from[p] = at.InKafka()
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { s.publish(ctx, assigned) })
	s.batch = s.writer.NewBatch()
	s.empty <- s.writer.NewBatch()
	var readErr error
	helpers.Go(func() {
		defer close(s.full)
		readErr = s.read(ctx, from)
	})
	err := s.write(ctx)
	cancel()
	helpers.Wait()
	return cmp.Or(err, readErr)
}

// open checks the stored cursors, and stores the missing ones.
func (s *session[B]) open(ctx context.Context, assigned []kafka.Partition, stored Cursors) (err error) {
	sink, cluster := s.run.Sink, s.run.Cluster
	if s.topics, err = sink.Topics(ctx, cluster); err != nil {
		return err
	}
	isGone := func(p kafka.Partition) bool { return p.Number >= s.topics[p.Topic].Partitions }
	partitions := slices.DeleteFunc(slices.Clone(assigned), isGone)
	if len(partitions) == 0 {
		return cmp.Or(sink.Missing(s.topics), ErrTopicsChanged)
	}
	extents, err := cluster.Extents(ctx, TopicsOf(partitions))
	if err != nil {
		return err
	}
	s.loader = s.run.NewLoader(Cursors{})
	var claims []dest.Move
	var behind bool
	for _, p := range partitions {
		table, err := s.writer.Open(ctx, p.Topic)
		if err != nil {
			return err
		}
		extent, measured := extents[p]
		if !measured {
			return ErrTopicsChanged
		}
		topicID := s.topics[p.Topic].ID
		at, known := stored[p]
		if !known {
			at = NewCursor(topicID, extent.Start)
			claims = append(claims, at.Move(p, dest.Nowhere))
		}
		if err := sink.CheckCursor(p, at, topicID, extent, table); err != nil {
			return err
		}
		at.TopicID = cmp.Or(at.TopicID, topicID)
		s.loader.Cursors[p] = at
		behind = behind || at.Next < extent.Stable
	}
	if len(claims) > 0 {
		if err := sink.Replica.Write(ctx, dest.Batch{Moves: claims}); err != nil {
			return err
		}
	}
	if err := s.loader.TakeCheckpoints(ctx); err != nil {
		return err
	}
	s.noteOffsets()
	if !behind {
		s.run.working()
	}
	return nil
}

// write commits batches until there are no more.
func (s *session[B]) write(ctx context.Context) error {
	watch := time.NewTicker(WatchInterval)
	defer watch.Stop()
	for {
		select {
		case b, more := <-s.full:
			if !more {
				return nil
			}
			err := Load(ctx, s.loader, b, s.writer.Write, s.run.working)
			s.noteOffsets()
			if err != nil {
				return err
			}
			b.Reset()
			s.empty <- b
		case <-watch.C:
			if err := s.watch(ctx); err != nil {
				return err
			}
		}
	}
}

// watch finds what a sink with nothing to write would miss: an outage, an offset
// that was set or lost in a crash, and topics that came or went.
func (s *session[B]) watch(ctx context.Context) error {
	stored, err := s.run.Sink.cursors(ctx)
	if err != nil {
		return err
	}
	for p, at := range s.loader.Cursors {
		if now, ok := stored[p]; !ok || now.Next != at.Next {
			return dest.ErrMoved
		}
	}
	s.writer.Observe(stored)
	s.noteOffsets() // A former owner may have published older ones since.
	topics, err := s.run.Sink.Topics(ctx, s.run.Cluster)
	if err != nil {
		return err
	}
	if !maps.Equal(topics, s.topics) {
		return ErrTopicsChanged
	}
	if err := s.loader.TakeCheckpoints(ctx); err != nil {
		return err
	}
	if !s.run.Once { // Once counts only commits as progress.
		s.run.working()
	}
	return nil
}

func (s *session[B]) noteOffsets() {
	next := make(map[kafka.Partition]int64, len(s.loader.Cursors))
	for p, at := range s.loader.Cursors {
		next[p] = at.Next
	}
	s.unpublished.Store(&next)
}

// publish copies the offsets to the group, for lag monitors. They are never read back.
func (s *session[B]) publish(ctx context.Context, assigned kafka.Share) {
	late, cancel := retry.Linger(ctx, Grace)
	defer cancel()
	for ended := false; !ended; {
		ended = retry.Sleep(ctx, PublishInterval) != nil
		if next := s.unpublished.Swap(nil); next != nil {
			assigned.Publish(late, *next, nil)
		}
	}
}

// read fills batches. It returns nil only when Once has reached every end.
func (s *session[B]) read(ctx context.Context, from map[kafka.Partition]kafka.Place) error {
	if len(from) == 0 {
		return nil
	}
	feed, err := s.run.Cluster.NewFeed(from)
	if err != nil {
		return err
	}
	defer feed.Close()
	err = s.run.Sink.ExplainLost(s.poll(ctx, feed, maps.Clone(from)))
	// What came before a record that halts the sink is still applied.
	if s.batch.Len() > 0 && ctx.Err() == nil {
		return cmp.Or(err, s.handOver(ctx))
	}
	return err
}

// poll removes from unread the partitions that Once has read to their end.
func (s *session[B]) poll(ctx context.Context, feed *kafka.Feed, unread map[kafka.Partition]kafka.Place) error {
	checkedAt, heardAt := time.Now(), time.Now()
	for len(unread) > 0 {
		wait := time.Second
		if s.batch.Len() > 0 {
			wait = linger - time.Since(s.handedAt)
			if wait <= 0 {
				if err := s.handOver(ctx); err != nil {
					return err
				}
				continue
			}
		}
		fetches, err := feed.Poll(ctx, wait)
		if err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if p := PartitionOf(record); s.run.Once {
				if _, wanted := unread[p]; !wanted {
					continue
				}
				end := s.run.Ends[p]
				if record.Offset >= end-1 {
					delete(unread, p)
					feed.Pause(p)
				}
				if record.Offset >= end { // What lay before the end was aborted or compacted away.
					s.batch.Skip(&kgo.Record{Topic: p.Topic, Partition: p.Number, Offset: end - 1, LeaderEpoch: -1})
					continue
				}
			}
			if err := s.add(ctx, record); err != nil {
				return err
			}
		}
		if !fetches.Empty() {
			heardAt = time.Now()
		} else if s.run.Once && time.Since(heardAt) > Patience {
			return health.Waitf("kafka: reading made no progress for %s", Patience).
				WithFix("check the brokers, and look for a hanging transaction with kafka-transactions.sh")
		}
		if time.Since(checkedAt) > WatchInterval {
			if err := s.writer.Recheck(ctx); err != nil {
				return err
			}
			checkedAt = time.Now()
		}
	}
	return nil
}

func (s *session[B]) add(ctx context.Context, record *kgo.Record) error {
	if record.Attrs.IsControl() {
		s.batch.Skip(record)
	} else if err := s.writer.Add(ctx, s.batch, record); err != nil {
		return err
	}
	if s.batch.IsFull() {
		return s.handOver(ctx)
	}
	return nil
}

// handOver waits until the loader has taken the batch.
func (s *session[B]) handOver(ctx context.Context) error {
	select {
	case s.full <- s.batch:
		// The loader gave back the other before it asked for this one.
		s.batch = <-s.empty
		s.handedAt = time.Now()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
