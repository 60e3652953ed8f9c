package sink

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// term is the dispatcher's work on one share of the partitions.
type term struct {
	*dispatcher
	share  kafka.Share
	failed error // what concerns every table, and ends the term

	looking, recalling, publishing chore
}

// chore is a request that is repeated, one at a time.
type chore struct {
	busy bool
	at   time.Time
}

// serve returns nil only when Once is done.
func (d *dispatcher) serve(parent context.Context, share kafka.Share) error {
	ctx, cancel := context.WithCancel(parent)
	t := &term{dispatcher: d, share: share}
	defer func() {
		for cancel(); d.running > 0; {
			(<-d.results)()
		}
		for d.loads.Len() > 0 {
			d.loads.Pop().loads.busy = false
		}
		for d.merges.Len() > 0 {
			d.merges.Pop().merges.busy = false
		}
	}()
	if err := t.open(ctx); err != nil {
		return err
	}
	d.started()
	tick := time.NewTicker(min(max(d.cfg.Merge.Interval/20, 20*time.Millisecond), 250*time.Millisecond))
	defer tick.Stop()
	for t.survey(ctx); t.failed == nil; {
		if d.dispatch(ctx); d.Once && d.running == 0 && t.isDone() {
			return t.finish(ctx)
		}
		select {
		case apply := <-d.results:
			apply()
		case <-tick.C:
			t.survey(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return t.failed
}

// survey queues what has come due, and keeps what the lanes know up to date.
func (t *term) survey(ctx context.Context) {
	now := time.Now()
	var trouble error
	troubled := 0
	for _, l := range t.lanes {
		if t.offer(l, now); l.reported != nil {
			trouble, troubled = l.reported, troubled+1
		}
	}
	if troubled > 0 && troubled == len(t.lanes) {
		t.Status.Fail(trouble)
	} else {
		t.Status.Set(health.Running)
	}
	t.every(&t.looking, min(t.cfg.Merge.Interval/2, time.Second), func() func() { return t.look(ctx) })
	if t.Once {
		return
	}
	// A warehouse may charge for each query.
	t.every(&t.recalling, max(t.cfg.Merge.Interval, watchInterval), func() func() { return t.recall(ctx) })
	if !t.publishing.busy && time.Since(t.publishing.at) >= min(max(t.cfg.Merge.Interval, publishInterval), watchInterval) {
		next, notes := t.offsets()
		t.every(&t.publishing, 0, func() func() { t.share.Publish(ctx, next, notes); return func() {} })
	}
}

func (t *term) every(c *chore, interval time.Duration, work func() func()) {
	if c.busy || time.Since(c.at) < interval {
		return
	}
	c.busy, c.at = true, time.Now()
	t.spawn(func() func() {
		apply := work()
		return func() { c.busy = false; apply() }
	})
}

func (t *term) look(ctx context.Context) func() {
	start := time.Now()
	seen, err := t.puller.Look(ctx, t.share.Partitions)
	return func() {
		if err != nil {
			t.failed = err
			return
		}
		for _, l := range t.lanes {
			l.sight(seen, start, t.ends)
		}
	}
}

func (t *term) recall(ctx context.Context) func() {
	start := time.Now()
	stored, err := t.places(ctx)
	var topics map[string]kafka.Found
	if err == nil && t.cfg.Partitions != nil { // with no group to tell of new ones
		if topics, err = t.cluster.Find(ctx, t.subscription()); err == nil && !slices.Equal(t.partitionsOf(topics), t.share.Partitions) {
			err = errTopicsChanged
		}
	}
	return func() {
		if err != nil {
			t.failed = err
			return
		}
		t.progress.Add(1)
		for _, l := range t.lanes {
			l.recall(stored, start)
		}
	}
}

func (t *term) offsets() (next map[kafka.Partition]int64, notes map[kafka.Partition]string) {
	next, notes = map[kafka.Partition]int64{}, map[kafka.Partition]string{}
	for _, l := range t.lanes {
		since, err := l.trouble(troubleAfter)
		for _, p := range l.partitions {
			if next[p] = l.places[p].Next; err != nil {
				notes[p] = troubleNote(err, since)
			}
		}
	}
	return next, notes
}

func (t *term) isDone() bool {
	return !slices.ContainsFunc(t.lanes, func(l *lane) bool {
		return l.wantsLoad() && !t.gaveUp(&l.loads) || (l.unmerged > 0 || l.merges.err != nil) && !t.gaveUp(&l.merges)
	})
}

// finish ends a run under Once, with the trouble of the tables that it has given up on.
func (t *term) finish(ctx context.Context) error {
	next, notes := t.offsets()
	t.share.Publish(ctx, next, notes)
	failed := slices.DeleteFunc(slices.Clone(t.lanes), func(l *lane) bool { return l.reported == nil })
	if len(failed) == 0 {
		return nil
	}
	err := fmt.Errorf("table %s: %w", failed[0].name, failed[0].reported)
	if len(failed) > 1 {
		err = fmt.Errorf("%d tables failed, as the log shows; %w", len(failed), err)
	}
	return health.Stopf("%w", err)
}
