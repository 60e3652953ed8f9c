package merge

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/schedule"
	"github.com/auditrelay/auditrelay/internal/sink"
)

const (
	// maxLoadInterval keeps staging fresh however seldom it is merged.
	maxLoadInterval = 5 * time.Second
	// backlog is how many records are worth a load without waiting for more.
	backlog = 10_000
	// haltPause is how often a table that someone has to fix is tried again.
	haltPause = 10 * time.Second
	// troubleAfter is how long a step fails before that is reported, unless it halts.
	troubleAfter = 10 * time.Second
)

// table is what the dispatcher knows of one target table, and decides from. It does no I/O.
// Only the dispatcher's goroutine touches it; a turn borrows the stager or the merger.
type table struct {
	name       dest.Name
	partitions []kafka.Partition
	refused    error // why its topic can have no table

	cursors   sink.Cursors // a partition that was never claimed has none
	seen      map[kafka.Partition]kafka.StableEnd
	stale     bool      // the stager must be opened again, even with nothing to load
	noticedAt time.Time // when it was first seen to be behind, if it is
	stager    *stager
	loads     step

	// These are known anyway, and would take requests to learn for each table.
	prefetch  prefetch     // for its first opening
	described descriptions // for its merges

	unmerged  int64 // at least 1 if anything may wait in staging
	behind    bool  // the last merge left some
	mergeFrom time.Time
	expireAt  time.Time
	merger    *merger
	merges    step

	reported error // the trouble that was last logged
}

// step is the loading or the merging of a table.
type step struct {
	busy          bool // it is in a queue, or has a worker
	served, ended time.Time

	err          error
	failingSince time.Time
	retryAt      time.Time
	backoff      retry.Backoff
}

func (s *step) free(now time.Time) bool { return !s.busy && !now.Before(s.retryAt) }

// work describes the step to a queue. One that is offered as it ends, or has failed, has made no pause.
func (s *step) work(now, since time.Time, records int64) schedule.Work {
	return schedule.Work{Since: since, Served: s.served, Records: records, Again: s.ended.Equal(now) || s.err != nil}
}

// quietSince reports whether what was read from a server at some time is still current.
func (s *step) quietSince(at time.Time) bool { return !s.ended.Before(s.served) && s.ended.Before(at) }

func (s *step) end(now time.Time, err error) {
	if err == nil {
		*s = step{served: s.served, ended: now}
		return
	}
	if s.err == nil {
		s.failingSince = now
	}
	s.busy = false
	s.ended = now
	s.err = err
	s.retryAt = now.Add(s.backoff.Next())
	if health.Halts(err) {
		s.retryAt = now.Add(haltPause)
	}
}

// trouble is the step's error, if it halts or has lasted.
func (s *step) trouble(lasted time.Duration) error {
	if s.err != nil && (health.Halts(s.err) || s.ended.Sub(s.failingSince) >= lasted) {
		return s.err
	}
	return nil
}

func (t *table) trouble(lasted time.Duration) (since time.Time, _ error) {
	if err := t.loads.trouble(lasted); err != nil {
		return t.loads.failingSince, err
	}
	return t.merges.failingSince, t.merges.trouble(lasted)
}

// unloaded counts offsets, so also markers and what compaction has removed.
func (t *table) unloaded() (n int64) {
	for p, seen := range t.seen {
		if seen.Err == nil {
			n += max(0, seen.Stable-t.cursors[p].Next)
		}
	}
	return n
}

// measureErr returns why one of its partitions could not be measured.
func (t *table) measureErr() (err error) {
	for _, p := range t.partitions {
		err = cmp.Or(err, t.seen[p].Err)
	}
	return err
}

func (t *table) wantsLoad() bool {
	return t.stale || t.loads.err != nil || t.refused != nil || t.unloaded() > 0 || t.measureErr() != nil
}

// loadDue lets a trickle gather, so that it becomes one load just before its merge.
func (t *table) loadDue(now time.Time, interval time.Duration) bool {
	rested := now.Sub(t.loads.served) >= min(interval, maxLoadInterval)
	// An idle table gets a turn too, in which it notes that it is up to date.
	wanted := t.wantsLoad() || t.anyCursor(func(at sink.Cursor) bool { return at.NeedsIdleCheckpoint(now) })
	return t.loads.free(now) && wanted && (rested || t.loads.err != nil || t.unloaded() >= backlog)
}

// waitingSince counts the pause between two loads as waiting, if records came during it.
// Otherwise a busy table would queue behind every quiet one whose record is newer than its own.
// A backlog makes no pause, and so gains nothing.
func (t *table) waitingSince(now time.Time, interval time.Duration) time.Time {
	if t.noticedAt.IsZero() {
		return now
	}
	return now.Add(-min(now.Sub(t.noticedAt), now.Sub(t.loads.ended), interval, maxLoadInterval))
}

func (t *table) mergeDue(now time.Time) bool {
	return t.unmerged > 0 && (t.behind || t.merges.err != nil || !now.Before(t.mergeFrom))
}

func (t *table) expiryDue(now time.Time) bool {
	return !now.Before(t.expireAt) && t.anyCursor(func(at sink.Cursor) bool { return at.Table != "" })
}

func (t *table) anyCursor(test func(sink.Cursor) bool) bool {
	return slices.ContainsFunc(t.partitions, func(p kafka.Partition) bool { return test(t.cursors[p]) })
}

// loaded takes in what a stager has done in its turn.
func (t *table) loaded(s *stager, opened bool) {
	maps.Copy(t.cursors, s.loader.Cursors)
	t.described = s.described()
	if t.unloaded() == 0 {
		t.noticedAt = time.Time{}
	}
	t.unmerged += s.staged
	s.staged = 0
	// A merge that finds a table gone has the stager opened again, so that must not ask for another.
	bothExist := t.described.target != nil && t.described.staging != nil
	if opened && bothExist && t.anyCursor(func(at sink.Cursor) bool { return at.Waiting }) {
		t.unmerged = max(t.unmerged, 1)
	}
}

// observeEnds takes in how far the partitions could be read at some time. Under Once,
// what lies past ends is left for the next run.
func (t *table) observeEnds(seen map[kafka.Partition]kafka.StableEnd, at time.Time, ends map[kafka.Partition]int64) {
	t.seen = make(map[kafka.Partition]kafka.StableEnd, len(t.partitions)) // A running turn may still read the old map.
	for _, p := range t.partitions {
		s, cursor := seen[p], t.cursors[p]
		if s.Err == nil && (cursor.IsOfAnotherLog(s.TopicID) || s.Stable < cursor.Next) && t.loads.quietSince(at) {
			t.stale = true
		}
		if end, bounded := ends[p]; bounded {
			s.Stable = min(s.Stable, end)
		}
		t.seen[p] = s
	}
	if t.noticedAt.IsZero() && t.unloaded() > 0 {
		t.noticedAt = at
	}
}

// observeCursors takes in what the warehouse had stored at some time. That shows what no
// load or merge would: an offset that was set, a crash, a dead letter that was retried.
func (t *table) observeCursors(stored sink.Cursors, at time.Time) {
	for _, p := range t.partitions {
		now, known := stored[p]
		if was, had := t.cursors[p]; t.loads.quietSince(at) && (known != had || now.Next != was.Next || now.Table != was.Table) {
			t.cursors[p] = now
			if !known {
				delete(t.cursors, p)
			}
			t.stager = nil
			t.prefetch = prefetch{}
			t.loads.retryAt = time.Time{}
		}
		if now.Waiting && t.merges.quietSince(at) {
			t.unmerged = max(t.unmerged, now.Next-now.Merged, 1)
		}
	}
}
