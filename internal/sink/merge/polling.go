package merge

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// poll is a request that is repeated, one at a time.
type poll struct {
	busy bool
	at   time.Time
}

// tick queues what has come due, and keeps what the tables know up to date.
func (d *dispatcher) tick(ctx context.Context) {
	now := time.Now()
	var trouble error
	troubled := 0
	for _, t := range d.tables {
		d.offer(t, now)
		if t.reported != nil {
			trouble = t.reported
			troubled++
		}
	}
	if troubled > 0 && troubled == len(d.tables) {
		d.run.Status.Fail(trouble)
	} else {
		d.run.Status.Set(health.Running)
	}
	if d.measuring.isDue(min(d.cfg.Merge.Interval/2, time.Second)) {
		d.start(ctx, &d.measuring, d.measure)
	}
	if d.run.Once {
		return
	}
	// A warehouse may charge for each query.
	if d.rereading.isDue(max(d.cfg.Merge.Interval, sink.WatchInterval)) {
		d.start(ctx, &d.rereading, d.reread)
	}
	if d.publishing.isDue(min(max(d.cfg.Merge.Interval, sink.PublishInterval), sink.WatchInterval)) {
		next, notes := d.offsets()
		d.start(ctx, &d.publishing, func(ctx context.Context) (func(*table), error) {
			d.assigned.Publish(ctx, next, notes)
			return func(*table) {}, nil
		})
	}
}

func (p *poll) isDue(interval time.Duration) bool { return !p.busy && time.Since(p.at) >= interval }

// start makes a request on the side. What the request returns is then applied to every table.
func (d *dispatcher) start(ctx context.Context, p *poll, request func(context.Context) (apply func(*table), _ error)) {
	*p = poll{busy: true, at: time.Now()}
	d.spawn(func() func() {
		apply, err := request(ctx)
		return func() {
			p.busy = false
			if err != nil {
				d.failed = err
				return
			}
			for _, t := range d.tables {
				apply(t)
			}
		}
	})
}

// measure finds how far the partitions can be read.
func (d *dispatcher) measure(ctx context.Context) (func(*table), error) {
	start := time.Now()
	seen, err := d.puller.Look(ctx, d.assigned.Partitions)
	return func(t *table) { t.observeEnds(seen, start, d.run.Ends) }, err
}

// reread reads the stored cursors again.
func (d *dispatcher) reread(ctx context.Context) (func(*table), error) {
	start := time.Now()
	stored, err := cursorsOf(d.warehouse.db.Progress(ctx))
	if err == nil && d.cfg.Partitions != nil { // There is no group to tell of new topics.
		var topics map[string]kafka.Found
		topics, err = d.run.Sink.Topics(ctx, d.run.Cluster)
		if err == nil && !slices.Equal(d.run.Sink.PartitionsOf(topics), d.assigned.Partitions) {
			err = sink.ErrTopicsChanged
		}
	}
	if err == nil {
		d.run.Progressed()
	}
	return func(t *table) { t.observeCursors(stored, start) }, err
}

func (d *dispatcher) offsets() (next map[kafka.Partition]int64, notes map[kafka.Partition]string) {
	next, notes = map[kafka.Partition]int64{}, map[kafka.Partition]string{}
	for _, t := range d.tables {
		since, err := t.trouble(troubleAfter)
		for _, p := range t.partitions {
			next[p] = t.cursors[p].Next
			if err != nil {
				notes[p] = troubleNote(err, since)
			}
		}
	}
	return next, notes
}

func (d *dispatcher) isDone() bool {
	return !slices.ContainsFunc(d.tables, func(t *table) bool {
		return t.wantsLoad() && !d.gaveUp(&t.loads) || (t.unmerged > 0 || t.merges.err != nil) && !d.gaveUp(&t.merges)
	})
}

// finish ends a run under Once, with the trouble of the tables that it has given up on.
func (d *dispatcher) finish(ctx context.Context) error {
	next, notes := d.offsets()
	d.assigned.Publish(ctx, next, notes)
	failed := slices.DeleteFunc(slices.Clone(d.tables), func(t *table) bool { return t.reported == nil })
	if len(failed) == 0 {
		return nil
	}
	err := fmt.Errorf("table %s: %w", failed[0].name, failed[0].reported)
	if len(failed) > 1 {
		err = fmt.Errorf("%d tables failed, as the log shows; %w", len(failed), err)
	}
	return health.Stopf("%w", err)
}
