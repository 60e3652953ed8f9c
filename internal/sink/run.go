package sink

import (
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
	// Patience is how long an instance fails before it leaves its partitions to one that
	// may do better, and before Once gives up.
	Patience = 30 * time.Second
	// markerGrace lets the brokers finish a transaction that has just committed.
	markerGrace = 2 * time.Second
)

// Options says how to run a sink.
type Options struct {
	Status *health.Status
	Counts *Counts
	// Once reads to the end that it sees at the start, in no group.
	Once bool
	// Started, if set, is called whenever the sink has passed its checks.
	Started func()
}

// Run is one call of Sink.Run, as its Mode sees it.
type Run struct {
	Options
	Sink    *Sink
	Cluster *kafka.Cluster
	Ends    map[kafka.Partition]int64 // how far Once is to read

	partitions []kafka.Partition // that existed at the last start
	progress   atomic.Int64

	mu     sync.Mutex
	warned map[string]bool
}

// Run copies records, and waits out outages. It returns when the context ends,
// when someone has to act, or when Once is done.
func (s *Sink) Run(ctx context.Context, opts Options) error {
	r := &Run{Sink: s, Options: opts, warned: map[string]bool{}}
	if r.Started == nil {
		r.Started = func() {}
	}
	return r.retry(ctx, !r.Once, func() error { return r.start(ctx) })
}

// start connects afresh, because a client cannot follow a topic that was made again.
func (r *Run) start(ctx context.Context) (err error) {
	s := r.Sink
	if r.Cluster, err = kafka.New(s.Service.Name, s.Service.Kafka); err != nil {
		return err
	}
	defer r.Cluster.Close()
	if err := s.Replica.SetUp(ctx); err != nil {
		return err
	}
	topics, err := s.Topics(ctx, r.Cluster)
	if err != nil {
		return err
	}
	r.partitions = s.PartitionsOf(topics)
	if missing := s.Missing(topics); missing != nil {
		if r.Once {
			return health.Stopf("%w", missing)
		}
		if len(r.partitions) == 0 {
			return missing
		}
		r.Warn(missing.Error())
	}
	if r.Once && r.Ends == nil {
		if r.Ends, err = committedEnds(ctx, r.Cluster, r.partitions); err != nil {
			return err
		}
	}
	return s.Mode.Run(ctx, r)
}

// Divide calls serve with the partitions that this instance is to read, and again whenever the group gives it others.
func (r *Run) Divide(ctx context.Context, serve func(context.Context, kafka.Share) error) error {
	group := r.Sink.Group
	if r.Once || r.Sink.Config.Partitions != nil || group == "" {
		publish := func(ctx context.Context, next map[kafka.Partition]int64, notes map[kafka.Partition]string) {
			if group != "" {
				_ = r.Cluster.CommitOutside(ctx, group, next, notes) // This fails if the group has members, which then do it.
			}
		}
		return serve(ctx, kafka.Share{Partitions: r.partitions, Publish: publish})
	}
	return r.Cluster.Divide(ctx, group, r.Sink.subscription(), func(ctx context.Context, assigned kafka.Share) error {
		if len(assigned.Partitions) == 0 {
			r.Started()
			r.Status.Set(health.Standby)
			<-ctx.Done()
			return ctx.Err()
		}
		return r.retry(ctx, false, func() error { return serve(ctx, assigned) })
	})
}

// retry calls try until it succeeds or halts, or runs out of patience.
func (r *Run) retry(ctx context.Context, forever bool, try func() error) error {
	var backoff retry.Backoff
	var failingSince time.Time
	for {
		before := r.progress.Load()
		err := try()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil || health.Halts(err) {
			return err
		}
		fresh := failingSince.IsZero() || r.progress.Load() != before || errors.Is(err, dest.ErrMoved)
		if fresh {
			failingSince = time.Now()
			backoff = retry.Backoff{}
		}
		switch {
		case fresh && (errors.Is(err, dest.ErrMoved) || errors.Is(err, dest.ErrChanged) || errors.Is(err, ErrTopicsChanged)):
			r.Status.Log().Debug("starting again from the stored offsets", "reason", err)
		case !forever && time.Since(failingSince) > Patience:
			return err
		default:
			r.Status.Fail(err)
		}
		if err := retry.Sleep(ctx, backoff.Next()); err != nil {
			return err
		}
	}
}

// Progressed notes that something has succeeded, so that the next failure counts as a first one.
func (r *Run) Progressed() { r.progress.Add(1) }

func (r *Run) working() {
	r.Progressed()
	r.Status.Set(health.Running)
}

// Warn logs a message once, however many sessions meet its cause.
func (r *Run) Warn(message string) {
	const most = 100
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.warned[message] && len(r.warned) < most {
		r.warned[message] = true
		r.Status.Log().Warn(message)
	}
}

// PartitionsOf lists, in order, the partitions that the config asks for and that exist.
func (s *Sink) PartitionsOf(topics map[string]kafka.Found) []kafka.Partition {
	var partitions []kafka.Partition
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		for number := range topics[topic].Partitions {
			if s.Config.Partitions == nil || slices.Contains(s.Config.Partitions, number) {
				partitions = append(partitions, kafka.Partition{Topic: topic, Number: number})
			}
		}
	}
	return partitions
}

// Missing names something that the config asks for and that does not exist.
func (s *Sink) Missing(topics map[string]kafka.Found) error {
	for _, topic := range s.Config.Topics {
		if _, ok := topics[topic]; !ok {
			return health.Waitf("topic %s does not exist", topic).WithFix("create it, or correct its name")
		}
	}
	if len(topics) == 0 {
		return health.Waitf("no topic matches the pattern").
			WithFix("the pattern must match a topic's whole name, and the ACLs must let auditrelay see it")
	}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		if n := len(s.Config.Partitions); n > 0 && s.Config.Partitions[n-1] >= topics[topic].Partitions {
			return health.Waitf("topic %s has no partition %d", topic, s.Config.Partitions[n-1]).
				WithFix("correct the sink's partitions, which count from 0")
		}
	}
	return nil
}

// TopicsOf returns the topics of some partitions, sorted.
func TopicsOf(partitions []kafka.Partition) []string {
	var topics []string
	for _, p := range partitions {
		topics = append(topics, p.Topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// committedEnds returns how far partitions can be read now. What an open
// transaction hides is left for the next run.
func committedEnds(ctx context.Context, cluster *kafka.Cluster, partitions []kafka.Partition) (map[kafka.Partition]int64, error) {
	var first map[kafka.Partition]kafka.Extent
	for start := time.Now(); ; {
		extents, err := cluster.Extents(ctx, TopicsOf(partitions))
		if err != nil {
			return nil, err
		}
		if first == nil {
			first = extents
		}
		ends, open := map[kafka.Partition]int64{}, false
		for _, p := range partitions {
			ends[p] = min(extents[p].Stable, first[p].End)
			open = open || ends[p] < first[p].End
		}
		if !open || time.Since(start) > markerGrace {
			return ends, nil
		}
		if err := retry.Sleep(ctx, markerGrace/20); err != nil {
			return nil, err
		}
	}
}
