package sink

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/schedule"
)

const (
	// patience is how long a copy fails before it leaves its partitions to one that
	// may do better, and before Once gives up.
	patience = 30 * time.Second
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
	// Rank, if set, replaces schedule.MostLagged in mode merge.
	Rank func(schedule.Work) time.Time
}

// run is one call of Run.
type run struct {
	*Sink
	Options
	progress atomic.Int64
	ends     map[kafka.Partition]int64 // under Once

	mu     sync.Mutex
	warned map[string]bool
}

// Run copies records, and waits out outages. It returns when the context ends,
// when someone has to act, or when Once is done.
func (s *Sink) Run(ctx context.Context, opts Options) error {
	r := &run{Sink: s, Options: opts, warned: map[string]bool{}}
	return r.retry(ctx, !r.Once, func() error {
		return s.withCluster(func(cluster *kafka.Cluster) error { return r.start(ctx, cluster) })
	})
}

func (r *run) start(ctx context.Context, cluster *kafka.Cluster) error {
	if err := r.setUp(ctx); err != nil {
		return err
	}
	topics, err := cluster.Find(ctx, r.subscription())
	if err != nil {
		return err
	}
	partitions := r.partitionsOf(topics)
	if missing := r.missing(topics); missing != nil {
		if r.Once {
			return health.Stopf("%w", missing)
		}
		if len(partitions) == 0 {
			return missing
		}
		r.warn(missing.Error())
	}
	if r.Once && r.ends == nil {
		if r.ends, err = committedEnds(ctx, cluster, partitions); err != nil {
			return err
		}
	}
	serve := func(ctx context.Context, share kafka.Share) error { return r.session(ctx, cluster, share) }
	if r.merges() {
		d, err := r.newDispatcher(cluster)
		if err != nil {
			return err
		}
		defer d.puller.Close()
		serve = d.serve
	}
	if r.Once || r.cfg.Partitions != nil || r.group() == "" {
		return serve(ctx, kafka.Share{Partitions: partitions, Publish: func(ctx context.Context, next map[kafka.Partition]int64, notes map[kafka.Partition]string) {
			if r.group() != "" {
				_ = cluster.CommitOutside(ctx, r.group(), next, notes) // if copies are running, they do it
			}
		}})
	}
	return cluster.Divide(ctx, r.group(), r.subscription(), func(ctx context.Context, share kafka.Share) error {
		if len(share.Partitions) == 0 {
			r.started()
			r.Status.Set(health.Standby)
			<-ctx.Done()
			return ctx.Err()
		}
		return r.retry(ctx, false, func() error { return serve(ctx, share) })
	})
}

// retry calls try until it succeeds or halts, or runs out of patience.
func (r *run) retry(ctx context.Context, forever bool, try func() error) error {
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
			failingSince, backoff = time.Now(), retry.Backoff{}
		}
		switch {
		case fresh && (errors.Is(err, dest.ErrMoved) || errors.Is(err, dest.ErrChanged) || errors.Is(err, errTopicsChanged)):
			r.Status.Log().Debug("starting again from the stored offsets", "reason", err)
		case !forever && time.Since(failingSince) > patience:
			return err
		default:
			r.Status.Fail(err)
		}
		if err := retry.Sleep(ctx, backoff.Next()); err != nil {
			return err
		}
	}
}

func (r *run) started() {
	if r.Started != nil {
		r.Started()
	}
}

func (r *run) working() {
	r.progress.Add(1)
	r.Status.Set(health.Running)
}

// warn logs a message once, however many sessions meet its cause.
func (r *run) warn(message string) {
	const most = 100
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.warned[message] && len(r.warned) < most {
		r.warned[message] = true
		r.Status.Log().Warn(message)
	}
}

// partitionsOf lists, in order, the partitions that the config asks for and that exist.
func (s *Sink) partitionsOf(topics map[string]kafka.Found) []kafka.Partition {
	var partitions []kafka.Partition
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		for number := range topics[topic].Partitions {
			if s.cfg.Partitions == nil || slices.Contains(s.cfg.Partitions, number) {
				partitions = append(partitions, kafka.Partition{Topic: topic, Number: number})
			}
		}
	}
	return partitions
}

// missing names something that the config asks for and that does not exist.
func (s *Sink) missing(topics map[string]kafka.Found) error {
	for _, topic := range s.cfg.Topics {
		if _, ok := topics[topic]; !ok {
			return health.Waitf("topic %s does not exist", topic).WithFix("create it, or correct its name")
		}
	}
	if len(topics) == 0 {
		return health.Waitf("no topic matches the pattern").WithFix("the pattern must match a topic's whole name, and the ACLs must let auditrelay see it")
	}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		if n := len(s.cfg.Partitions); n > 0 && s.cfg.Partitions[n-1] >= topics[topic].Partitions {
			return health.Waitf("topic %s has no partition %d", topic, s.cfg.Partitions[n-1]).WithFix("correct the sink's partitions, which count from 0")
		}
	}
	return nil
}

func topicsOf(partitions []kafka.Partition) []string {
	var topics []string
	for _, p := range partitions {
		topics = append(topics, p.Topic)
	}
	slices.SortFunc(topics, strings.Compare)
	return slices.Compact(topics)
}

// committedEnds returns how far partitions can be read now. What an open
// transaction hides is left for the next run.
func committedEnds(ctx context.Context, cluster *kafka.Cluster, partitions []kafka.Partition) (map[kafka.Partition]int64, error) {
	var first map[kafka.Partition]kafka.Extent
	for start := time.Now(); ; {
		extents, err := cluster.Extents(ctx, topicsOf(partitions))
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
