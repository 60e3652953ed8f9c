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
)

// ErrTopicsChanged has the sink start again, on the topics as they are now.
var ErrTopicsChanged = errors.New("the sink's topics have changed")

// session copies some partitions from their stored offsets, until anything is in doubt.
type session struct {
	run      *Run
	assigned kafka.Share
	topics   map[string]kafka.Found
	writer   Writer
	loader   *Loader

	unpublished atomic.Pointer[map[kafka.Partition]int64]
}

// Stream reads all of this instance's partitions at once, and writes their batches one after another.
func (r *Run) Stream(ctx context.Context, newWriter func(stored Cursors) Writer) error {
	return r.Divide(ctx, func(ctx context.Context, assigned kafka.Share) error {
		stored, err := r.Sink.cursors(ctx)
		if err != nil {
			return ExplainOwnTables(err)
		}
		s := &session{run: r, assigned: assigned, writer: newWriter(stored)}
		if err := s.open(ctx, stored); err != nil {
			return err
		}
		r.Started()
		return s.copy(ctx)
	})
}

func (s *session) copy(ctx context.Context) error {
	from := map[kafka.Partition]kafka.Place{}
	for p, at := range s.loader.Cursors {
		if !s.run.Once || at.Next < s.run.Ends[p] {
			from[p] = at.InKafka()
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { s.publish(ctx) })
	// Two batches take turns, so one is decoded while the other is written.
	full, empty := make(chan Batch), make(chan Batch, 2)
	empty <- s.writer.NewBatch()
	empty <- s.writer.NewBatch()
	var readErr error
	helpers.Go(func() {
		defer close(full)
		readErr = s.read(ctx, from, empty, full)
	})
	err := s.write(ctx, full, empty)
	cancel()
	helpers.Wait()
	return cmp.Or(err, readErr)
}

// open checks the stored cursors, and stores the missing ones.
func (s *session) open(ctx context.Context, stored Cursors) (err error) {
	sink, cluster := s.run.Sink, s.run.Cluster
	if s.topics, err = sink.Topics(ctx, cluster); err != nil {
		return err
	}
	isGone := func(p kafka.Partition) bool { return p.Number >= s.topics[p.Topic].Partitions }
	partitions := slices.DeleteFunc(slices.Clone(s.assigned.Partitions), isGone)
	if len(partitions) == 0 {
		return cmp.Or(sink.missing(s.topics), ErrTopicsChanged)
	}
	extents, err := cluster.Extents(ctx, TopicsOf(partitions))
	if err != nil {
		return err
	}
	s.loader = s.run.NewLoader(Cursors{}, sink.Replica.Write)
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

// ExplainOwnTables returns the error for a sink that cannot read its cursors as it starts.
func ExplainOwnTables(err error) error {
	if !errors.Is(err, dest.ErrChanged) {
		return err
	}
	return health.Stopf("the sink's own tables are gone or altered: %w", err).WithFix("compare them with `auditrelay sinks print`")
}

// write commits batches until there are no more.
func (s *session) write(ctx context.Context, full <-chan Batch, empty chan<- Batch) error {
	watch := time.NewTicker(WatchInterval)
	defer watch.Stop()
	for {
		select {
		case b, more := <-full:
			if !more {
				return nil
			}
			err := s.loader.Load(ctx, b, s.run.working)
			s.noteOffsets()
			if err != nil {
				return err
			}
			b.Reset()
			empty <- b
		case <-watch.C:
			if err := s.watch(ctx); err != nil {
				return err
			}
		}
	}
}

// watch finds what a sink with nothing to write would miss: an outage, an offset
// that was set or lost in a crash, and topics that came or went.
func (s *session) watch(ctx context.Context) error {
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

func (s *session) noteOffsets() {
	next := make(map[kafka.Partition]int64, len(s.loader.Cursors))
	for p, at := range s.loader.Cursors {
		next[p] = at.Next
	}
	s.unpublished.Store(&next)
}

// publish copies the offsets to the group, for lag monitors. They are never read back.
func (s *session) publish(ctx context.Context) {
	late, cancel := retry.Linger(ctx, Grace)
	defer cancel()
	for ended := false; !ended; {
		ended = retry.Sleep(ctx, PublishInterval) != nil
		if next := s.unpublished.Swap(nil); next != nil {
			s.assigned.Publish(late, *next, nil)
		}
	}
}
