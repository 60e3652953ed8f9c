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
	watchInterval   = 5 * time.Second
	publishInterval = time.Second
	// grace is how long a transaction may go on after its session has ended.
	grace = 3 * time.Second
)

var errTopicsChanged = errors.New("the sink's topics have changed")

// session copies some partitions from their stored offsets, until anything is in doubt.
type session struct {
	*run
	cluster *kafka.Cluster
	share   kafka.Share
	topics  map[string]kafka.Found
	mapper  *mapper
	loader  *loader

	unpublished atomic.Pointer[map[kafka.Partition]int64]
}

func (r *run) session(ctx context.Context, cluster *kafka.Cluster, share kafka.Share) error {
	s := &session{run: r, cluster: cluster, share: share, mapper: r.newMapper(r.warn)}
	s.mapper.search = cluster.First
	if err := s.open(ctx); err != nil {
		return err
	}
	r.started()
	from := map[kafka.Partition]kafka.Place{}
	for p, at := range s.loader.places {
		if !s.Once || at.Next < s.ends[p] {
			from[p] = kafka.Place{Next: at.Next, Epoch: at.Epoch, TopicID: at.TopicID}
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { s.publish(ctx) })
	// Two batches take turns, so one is decoded while the other is written.
	full, empty := make(chan *batch), make(chan *batch, 2)
	empty <- newBatch()
	empty <- newBatch()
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

// open reads the stored offsets, checks them, and stores the missing ones.
func (s *session) open(ctx context.Context) error {
	stored, err := s.places(ctx)
	if errors.Is(err, dest.ErrChanged) {
		return errOwnTables(err)
	}
	if err != nil {
		return err
	}
	if s.topics, err = s.cluster.Find(ctx, s.subscription()); err != nil {
		return err
	}
	partitions := slices.DeleteFunc(slices.Clone(s.share.Partitions), func(p kafka.Partition) bool { return p.Number >= s.topics[p.Topic].Partitions })
	if len(partitions) == 0 {
		return cmp.Or(s.missing(s.topics), errTopicsChanged)
	}
	extents, err := s.cluster.Extents(ctx, topicsOf(partitions))
	if err != nil {
		return err
	}
	s.mapper.keyFormats = storedKeyFormats(stored)
	s.loader = s.newLoader(stored, s.Counts)
	s.loader.guard = s.newTombstoneGuard(s.cluster)
	var claims []dest.Move
	var behind bool
	for _, p := range partitions {
		target, err := s.mapper.target(ctx, p.Topic)
		if err != nil {
			return err
		}
		extent, measured := extents[p]
		if !measured {
			return errTopicsChanged
		}
		at, known := stored[p]
		if !known {
			at = newPlace(s.topics[p.Topic].ID, extent.Start)
			claims = append(claims, at.move(p, dest.Nowhere))
		}
		if err := s.checkPlace(p, at, s.topics[p.Topic], extent, target.table()); err != nil {
			return err
		}
		at.TopicID = cmp.Or(at.TopicID, s.topics[p.Topic].ID)
		s.loader.places[p] = at
		behind = behind || at.Next < extent.Stable
	}
	if len(claims) > 0 {
		if err := s.writeTx(ctx, func(tx dest.Tx) error { return tx.Advance(ctx, claims) }); err != nil {
			return err
		}
	}
	if err := s.loader.takeCheckpoints(ctx); err != nil {
		return err
	}
	if s.noteOffsets(); !behind {
		s.working()
	}
	return nil
}

func errOwnTables(err error) error {
	return health.Stopf("the sink's own tables are gone or altered: %w", err).WithFix("compare them with `auditrelay sinks print`")
}

// write commits batches until there are no more.
func (s *session) write(ctx context.Context, full <-chan *batch, empty chan<- *batch) error {
	watch := time.NewTicker(watchInterval)
	defer watch.Stop()
	for {
		select {
		case b, more := <-full:
			if !more {
				return nil
			}
			err := s.loader.load(ctx, b, s.working, s.Status.Log())
			if s.noteOffsets(); err != nil {
				return err
			}
			b.reset()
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
	stored, err := s.places(ctx)
	if err != nil {
		return err
	}
	for p, at := range s.loader.places {
		if now, ok := stored[p]; !ok || now.Next != at.Next {
			return dest.ErrMoved
		}
	}
	s.loader.own(stored) // since a retry, or another copy, may have filled a new column
	s.noteOffsets()      // in case a former owner has published older ones since
	topics, err := s.cluster.Find(ctx, s.subscription())
	if err != nil {
		return err
	}
	if !maps.Equal(topics, s.topics) {
		return errTopicsChanged
	}
	if err := s.loader.takeCheckpoints(ctx); err != nil {
		return err
	}
	if !s.Once { // which counts only commits as progress
		s.working()
	}
	return nil
}

func (s *session) noteOffsets() {
	next := make(map[kafka.Partition]int64, len(s.loader.places))
	for p, at := range s.loader.places {
		next[p] = at.Next
	}
	s.unpublished.Store(&next)
}

// publish copies the offsets to the group, for lag monitors. They are never read back.
func (s *session) publish(ctx context.Context) {
	late, cancel := retry.Linger(ctx, grace)
	defer cancel()
	for ended := false; !ended; {
		ended = retry.Sleep(ctx, publishInterval) != nil
		if next := s.unpublished.Swap(nil); next != nil {
			s.share.Publish(late, *next, nil)
		}
	}
}
