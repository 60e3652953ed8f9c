package merge

import (
	"context"
	"errors"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/schedule"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// dispatcher gives each table turns at loading and at merging, with workers
// from two pools. A table has one worker of each kind at most, so a backlog
// cannot take a whole pool, and a failure costs only its table's turn.
type dispatcher struct {
	run       *sink.Run
	warehouse *Warehouse
	cfg       config.Sink
	puller    *kafka.Puller
	// Tables outlast a rebalance, so that one new topic does not open a thousand again.
	tables []*table

	loads, merges schedule.Queue[*table]
	batches       []*rowmap.Batch // one for each loader that is free
	mergers       int             // that are free
	running       int
	results       chan func() // what other goroutines have found, to be applied by ours

	// These last for as long as the group leaves it the same partitions.
	assigned                         kafka.Share
	failed                           error // what concerns every table, and ends serve
	measuring, rereading, publishing poll
}

// Run implements sink.Mode.
func (w *Warehouse) Run(ctx context.Context, r *sink.Run) error {
	puller, err := r.Cluster.NewPuller()
	if err != nil {
		return err
	}
	defer puller.Close()
	d := &dispatcher{run: r, warehouse: w, cfg: w.cfg, puller: puller, mergers: w.cfg.Merge.Mergers, results: make(chan func())}
	d.loads.Rank, d.merges.Rank = w.Rank, w.Rank
	for range w.cfg.Merge.Loaders {
		d.batches = append(d.batches, rowmap.NewBatch())
	}
	return r.Divide(ctx, d.serve)
}

// serve works on some partitions. It returns nil only when Once is done.
func (d *dispatcher) serve(ctx context.Context, assigned kafka.Share) error {
	ctx, cancel := context.WithCancel(ctx)
	defer d.drain()
	defer cancel()
	if err := d.open(ctx, assigned); err != nil {
		return err
	}
	d.run.Started()
	tick := time.NewTicker(min(max(d.cfg.Merge.Interval/20, 20*time.Millisecond), 250*time.Millisecond))
	defer tick.Stop()
	d.tick(ctx)
	for d.failed == nil {
		d.dispatch(ctx)
		if d.run.Once && d.running == 0 && d.isDone() {
			return d.finish(ctx)
		}
		select {
		case apply := <-d.results:
			apply()
		case <-tick.C:
			d.tick(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return d.failed
}

// drain waits for the work that is running, and forgets what is queued.
func (d *dispatcher) drain() {
	for d.running > 0 {
		(<-d.results)()
	}
	for d.loads.Len() > 0 {
		d.loads.Pop().loads.busy = false
	}
	for d.merges.Len() > 0 {
		d.merges.Pop().merges.busy = false
	}
}

func (d *dispatcher) interval() time.Duration {
	if d.run.Once {
		return 0
	}
	return d.cfg.Merge.Interval
}

// spawn runs work on the side. What it returns runs in the dispatcher's goroutine.
func (d *dispatcher) spawn(work func() func()) {
	d.running++
	go func() {
		apply := work()
		d.results <- func() {
			d.running--
			apply()
		}
	}()
}

// gaveUp reports whether Once has no more patience with a step. The table's other step goes on.
func (d *dispatcher) gaveUp(s *step) bool { return d.run.Once && s.trouble(sink.Patience) != nil }

// offer queues whichever of a table's steps are due.
func (d *dispatcher) offer(t *table, now time.Time) {
	if !d.gaveUp(&t.loads) && t.loadDue(now, d.interval()) {
		t.loads.busy = true
		d.loads.Push(t, t.loads.work(now, t.waitingSince(now, d.interval()), t.unloaded()))
	}
	if d.gaveUp(&t.merges) || !t.merges.free(now) {
		return
	}
	if merging := t.mergeDue(now); merging || t.expiryDue(now) || t.merges.err != nil {
		t.merges.busy = true
		if merging {
			// The interval counts from now, and not from its turn: a delay would put merges out of step with loads.
			t.mergeFrom = now.Add(d.interval())
			t.behind = true
		}
		d.merges.Push(t, t.merges.work(now, now, t.unmerged))
	}
}

// dispatch gives work to every worker that is free.
func (d *dispatcher) dispatch(ctx context.Context) {
	for len(d.batches) > 0 && d.loads.Len() > 0 {
		b := d.batches[len(d.batches)-1]
		d.batches = d.batches[:len(d.batches)-1]
		d.load(ctx, d.loads.Pop(), b)
	}
	for ; d.mergers > 0 && d.merges.Len() > 0; d.mergers-- {
		d.merge(ctx, d.merges.Pop())
	}
}

func (d *dispatcher) load(ctx context.Context, t *table, b *rowmap.Batch) {
	if t.stale {
		t.stager = nil
		t.prefetch = prefetch{}
	}
	// The turn works from a copy, since the table may change while it runs.
	was, s, measureErr := *t, t.stager, t.measureErr()
	t.loads.served = time.Now()
	t.stager = nil
	t.stale = false
	t.prefetch = prefetch{}
	d.spawn(func() func() {
		var err error
		opened := s == nil
		if opened {
			s, err = d.openStager(ctx, was)
		}
		if err == nil {
			err = s.turn(ctx, b, was.seen)
		}
		return func() {
			d.batches = append(d.batches, b)
			if s != nil {
				t.loaded(s, opened)
			}
			if err == nil {
				t.stager = s
				err = measureErr
			}
			d.end(ctx, t, &t.loads, err)
		}
	})
}

func (d *dispatcher) merge(ctx context.Context, t *table) {
	t.merges.served = time.Now()
	merging, expiring := t.behind && t.unmerged > 0, t.expiryDue(t.merges.served)
	seen := t.described
	var taken int64 // what a load adds meanwhile counts towards the next merge
	if merging {
		taken = t.unmerged
		t.unmerged = 0
	}
	d.spawn(func() func() {
		late, cancel := retry.Linger(ctx, sink.Grace)
		defer cancel()
		var done dest.Merged
		var mergeErr, expireErr error
		if merging {
			done, mergeErr = t.merger.merge(late, seen)
		}
		unexpired := true
		if expiring && mergeErr == nil {
			unexpired, expireErr = t.merger.expire(ctx)
		}
		return func() {
			d.mergers++
			if errors.Is(mergeErr, errTableGone) {
				t.stale = true
				mergeErr = nil
			}
			t.behind = done.More || mergeErr != nil
			if t.behind {
				t.unmerged += max(1, taken-done.Rows)
			}
			if done.Rows > 0 {
				d.run.Counts.Merges.Add(1)
				d.run.Counts.Merged.Add(done.Rows)
			}
			if !unexpired && expireErr == nil {
				t.expireAt = time.Now().Add(d.expiryInterval())
			}
			d.end(ctx, t, &t.merges, errors.Join(mergeErr, expireErr))
		}
	})
}

func (d *dispatcher) expiryInterval() time.Duration {
	return min(max(d.cfg.Staging.Keep/4, time.Second), 6*time.Hour)
}

func (d *dispatcher) end(ctx context.Context, t *table, s *step, err error) {
	now := time.Now()
	if ctx.Err() != nil { // That is no fault of the table's.
		s.busy = false
		s.ended = now
		return
	}
	s.end(now, err)
	d.report(t)
	d.offer(t, now)
}
