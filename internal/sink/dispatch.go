package sink

import (
	"context"
	"errors"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/schedule"
)

// dispatcher runs mode merge. It gives each table turns with a loader and with a
// merger, from two pools. A table has one worker of each kind at most, so a backlog
// cannot take a whole pool, and a failure costs only its table's turn.
type dispatcher struct {
	*run
	cluster *kafka.Cluster
	puller  *kafka.Puller
	// Lanes outlast a rebalance, so that one new topic does not open a thousand again.
	lanes []*lane

	loads, merges schedule.Queue[*lane]
	batches       []*batch // one for each loader that is free
	mergers       int      // that are free
	running       int
	results       chan func() // what other goroutines have found, to be applied by ours
}

func (r *run) newDispatcher(cluster *kafka.Cluster) (*dispatcher, error) {
	puller, err := cluster.NewPuller()
	d := &dispatcher{run: r, cluster: cluster, puller: puller, mergers: r.cfg.Merge.Mergers, results: make(chan func())}
	d.loads.Rank, d.merges.Rank = r.Rank, r.Rank
	for range r.cfg.Merge.Loaders {
		d.batches = append(d.batches, newBatch())
	}
	return d, err
}

func (d *dispatcher) interval() time.Duration {
	if d.Once {
		return 0
	}
	return d.cfg.Merge.Interval
}

// spawn runs work on the side. What it returns runs in the dispatcher's goroutine.
func (d *dispatcher) spawn(work func() func()) {
	d.running++
	go func() {
		apply := work()
		d.results <- func() { d.running--; apply() }
	}()
}

// gaveUp reports whether Once has no more patience with a step. The table's other step goes on.
func (d *dispatcher) gaveUp(s *step) bool { return d.Once && s.trouble(patience) != nil }

// offer queues whichever of a lane's steps are due.
func (d *dispatcher) offer(l *lane, now time.Time) {
	if !d.gaveUp(&l.loads) && l.loadDue(now, d.interval()) {
		l.loads.busy = true
		d.loads.Push(l, l.loads.work(now, l.waitingSince(now, d.interval()), l.unloaded()))
	}
	if d.gaveUp(&l.merges) || !l.merges.free(now) {
		return
	}
	if merging := l.mergeDue(now); merging || l.expiryDue(now) || l.merges.err != nil {
		if l.merges.busy = true; merging {
			// From now, and not from its turn: a delay would put merges out of step with loads.
			l.mergeFrom, l.behind = now.Add(d.interval()), true
		}
		d.merges.Push(l, l.merges.work(now, now, l.unmerged))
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

func (d *dispatcher) load(ctx context.Context, l *lane, b *batch) {
	s, o, unseen := l.stager, opening{l.name, l.partitions, l.seen, l.foresight}, l.unseen()
	if l.stale {
		s, o.foresight = nil, foresight{}
	}
	l.loads.served, l.stager, l.stale, l.foresight = time.Now(), nil, false, foresight{}
	d.spawn(func() func() {
		err, opened := l.refused, s == nil
		if err == nil && opened {
			if err = unseen; err == nil {
				s, err = d.openStager(ctx, o)
			}
		}
		if err == nil {
			err = s.turn(ctx, b, o.seen)
		}
		return func() {
			d.batches = append(d.batches, b)
			if s != nil {
				l.loaded(s, opened)
			}
			if err == nil {
				l.stager, err = s, unseen
			}
			d.end(ctx, l, &l.loads, err)
		}
	})
}

func (d *dispatcher) merge(ctx context.Context, l *lane) {
	l.merges.served = time.Now()
	merging, expiring := l.behind && l.unmerged > 0, l.expiryDue(l.merges.served)
	seen := l.tables
	var taken int64 // what a load adds meanwhile counts towards the next merge
	if merging {
		taken, l.unmerged = l.unmerged, 0
	}
	d.spawn(func() func() {
		late, cancel := retry.Linger(ctx, grace)
		defer cancel()
		var done dest.Merged
		var mergeErr, expireErr error
		if merging {
			done, mergeErr = l.merger.merge(late, seen)
		}
		unexpired := true
		if expiring && mergeErr == nil {
			unexpired, expireErr = l.merger.expire(ctx)
		}
		return func() {
			if d.mergers++; errors.Is(mergeErr, errTableGone) {
				l.stale, mergeErr = true, nil
			}
			if l.behind = done.More || mergeErr != nil; l.behind {
				l.unmerged += max(1, taken-done.Rows)
			}
			if done.Rows > 0 {
				d.Counts.Merges.Add(1)
				d.Counts.Merged.Add(done.Rows)
			}
			if !unexpired && expireErr == nil {
				l.expireAt = time.Now().Add(d.expiryInterval())
			}
			d.end(ctx, l, &l.merges, errors.Join(mergeErr, expireErr))
		}
	})
}

func (d *dispatcher) expiryInterval() time.Duration {
	return min(max(d.cfg.Staging.Keep/4, time.Second), 6*time.Hour)
}

func (d *dispatcher) end(ctx context.Context, l *lane, s *step, err error) {
	now := time.Now()
	if ctx.Err() != nil { // which is no fault of the table's
		s.busy, s.ended = false, now
		return
	}
	s.end(now, err)
	d.report(l)
	d.offer(l, now)
}

// report logs a table's trouble when it begins, changes and ends.
func (d *dispatcher) report(l *lane) {
	_, err := l.trouble(troubleAfter)
	was, log := l.reported, d.Status.Log()
	switch l.reported = err; {
	case err == nil && was != nil:
		log.Info("table is moving again", "table", l.name.String())
	case err == nil, was != nil && health.KindOf(was) == health.KindOf(err) && health.FixOf(was) == health.FixOf(err):
	case health.Halts(err):
		log.Error("table stopped", "table", l.name.String(), "reason", err.Error(), "fix", health.FixOf(err))
	default:
		log.Warn("table waiting", "table", l.name.String(), "reason", err.Error())
	}
}
