package sink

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
)

const (
	// maxLoadInterval keeps staging fresh however seldom it is merged.
	maxLoadInterval = 5 * time.Second
	// backlog is how many records are worth a load without waiting for more.
	backlog = 10_000
	// haltPause is how often a table that someone has to mend is tried again.
	haltPause = 10 * time.Second
	// troubleAfter is how long a step fails before that is reported, unless it halts.
	troubleAfter = 10 * time.Second
)

// lane is what the dispatcher knows of one table, and decides from. It does no I/O.
// Only the dispatcher's goroutine touches it; a turn borrows the stager or the merger.
type lane struct {
	name       dest.Name
	partitions []kafka.Partition
	refused    error // why its topic can have no table

	places    map[kafka.Partition]place // a partition that was never claimed has none
	seen      map[kafka.Partition]kafka.Sighting
	stale     bool      // the stager must be opened again, even with nothing to load
	noticedAt time.Time // when it was first seen to be behind, if it is
	stager    *stager
	loads     step

	// What is known anyway, and would take requests to learn for each table.
	foresight foresight // for its first opening
	tables    tables    // for its merges

	unmerged  int64 // at least 1 if anything may wait in staging
	behind    bool  // the last merge left some
	mergeFrom time.Time
	expireAt  time.Time
	merger    *merger
	merges    step

	reported error // the trouble that was last logged
}

// step is the loading or the merging of a lane.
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
	if s.busy, s.ended = false, now; err == nil {
		s.err, s.retryAt, s.backoff = nil, time.Time{}, retry.Backoff{}
		return
	}
	if s.err == nil {
		s.failingSince = now
	}
	if s.err, s.retryAt = err, now.Add(s.backoff.Next()); health.Halts(err) {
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

func (l *lane) trouble(lasted time.Duration) (since time.Time, _ error) {
	if err := l.loads.trouble(lasted); err != nil {
		return l.loads.failingSince, err
	}
	return l.merges.failingSince, l.merges.trouble(lasted)
}

// unloaded counts offsets, so also markers and what compaction has removed.
func (l *lane) unloaded() (n int64) {
	for p, seen := range l.seen {
		if seen.Err == nil {
			n += max(0, seen.Stable-l.places[p].Next)
		}
	}
	return n
}

// unseen returns why one of its partitions could not be measured.
func (l *lane) unseen() (err error) {
	for _, p := range l.partitions {
		err = cmp.Or(err, l.seen[p].Err)
	}
	return err
}

func (l *lane) wantsLoad() bool {
	return l.stale || l.loads.err != nil || l.refused != nil || l.unloaded() > 0 || l.unseen() != nil
}

// needsCheckpoint gives an idle table a turn, in which it notes that it is up to date.
func (l *lane) needsCheckpoint(now time.Time) bool {
	return slices.ContainsFunc(l.partitions, func(p kafka.Partition) bool { return l.places[p].needsIdleCheckpoint(now) })
}

// loadDue lets a trickle gather, so that it becomes one load just before its merge.
func (l *lane) loadDue(now time.Time, interval time.Duration) bool {
	rested := now.Sub(l.loads.served) >= min(interval, maxLoadInterval)
	wanted := l.wantsLoad() || l.needsCheckpoint(now)
	return l.loads.free(now) && wanted && (rested || l.loads.err != nil || l.unloaded() >= backlog)
}

// waitingSince counts the pause between two loads as waiting, if records came during it.
// Otherwise a busy table would queue behind every quiet one whose record is newer than its own.
// A backlog makes no pause, and so gains nothing.
func (l *lane) waitingSince(now time.Time, interval time.Duration) time.Time {
	if l.noticedAt.IsZero() {
		return now
	}
	return now.Add(-min(now.Sub(l.noticedAt), now.Sub(l.loads.ended), interval, maxLoadInterval))
}

func (l *lane) mergeDue(now time.Time) bool {
	return l.unmerged > 0 && (l.behind || l.merges.err != nil || !now.Before(l.mergeFrom))
}

func (l *lane) expiryDue(now time.Time) bool {
	if now.Before(l.expireAt) {
		return false
	}
	for _, at := range l.places {
		if at.Table != "" {
			return true
		}
	}
	return false
}

// loaded takes in a turn of a stager's.
func (l *lane) loaded(s *stager, opened bool) {
	maps.Copy(l.places, s.loader.places)
	if l.tables = s.tables(); l.unloaded() == 0 {
		l.noticedAt = time.Time{}
	}
	l.unmerged, s.staged = l.unmerged+s.staged, 0
	// A merge that finds a table gone has the stager opened again, so that must not ask for another.
	if !opened || l.tables.target == nil || l.tables.staging == nil {
		return
	}
	for _, at := range s.loader.places {
		if at.waiting {
			l.unmerged = max(l.unmerged, 1)
		}
	}
}

// sight takes in how far the partitions could be read at some time. Under Once,
// what lies past ends is left for the next run.
func (l *lane) sight(seen map[kafka.Partition]kafka.Sighting, at time.Time, ends map[kafka.Partition]int64) {
	l.seen = make(map[kafka.Partition]kafka.Sighting, len(l.partitions)) // a turn may have the old one
	for _, p := range l.partitions {
		s, place := seen[p], l.places[p]
		another := place.TopicID != "" && s.TopicID != "" && place.TopicID != s.TopicID
		if s.Err == nil && (another || s.Stable < place.Next) && l.loads.quietSince(at) {
			l.stale = true
		}
		if end, bounded := ends[p]; bounded {
			s.Stable = min(s.Stable, end)
		}
		l.seen[p] = s
	}
	if l.noticedAt.IsZero() && l.unloaded() > 0 {
		l.noticedAt = at
	}
}

// recall takes in what the warehouse had stored at some time. That shows what no
// load or merge would: an offset that was set, a crash, a dead letter that was retried.
func (l *lane) recall(stored map[kafka.Partition]place, at time.Time) {
	for _, p := range l.partitions {
		now, known := stored[p]
		if was, had := l.places[p]; l.loads.quietSince(at) && (known != had || now.Next != was.Next || now.Table != was.Table) {
			if l.places[p], l.stager, l.foresight = now, nil, (foresight{}); !known {
				delete(l.places, p)
			}
			l.loads.retryAt = time.Time{}
		}
		if now.waiting && l.merges.quietSince(at) {
			l.unmerged = max(l.unmerged, now.Next-now.merged, 1)
		}
	}
}
