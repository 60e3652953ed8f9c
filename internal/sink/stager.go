package sink

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// recheckInterval is how often a table is described again while it is loaded. It is
// long, because there may be a thousand.
const recheckInterval = time.Minute

// stager loads one table's partitions into staging, until anything is in doubt.
type stager struct {
	*run
	cluster    *kafka.Cluster
	puller     *kafka.Puller
	partitions []kafka.Partition // in the order of the next pull
	mapper     *mapper
	loader     *loader
	staging    *staging
	pull       kafka.Pull
	checkedAt  time.Time
	begun      bool
	staged     int64 // rows, since the caller last took the count
}

// opening is what it takes to open a stager.
type opening struct {
	name       dest.Name
	partitions []kafka.Partition
	seen       map[kafka.Partition]kafka.Sighting
	foresight
}

// foresight was learnt of all tables at once. It may be old, or lack any part.
type foresight struct {
	// extents serve only where nothing is to be stored or reported, and a fetch finds what has changed since.
	extents map[kafka.Partition]kafka.Extent
	// tables serve for as long as a stager's own description would.
	tables      tables
	describedAt time.Time
}

// openStager claims partitions, and checks their places and their table.
func (d *dispatcher) openStager(ctx context.Context, o opening) (_ *stager, err error) {
	s := &stager{run: d.run, cluster: d.cluster, puller: d.puller, partitions: slices.Clone(o.partitions), checkedAt: time.Now()}
	s.mapper, s.staging = d.newMapper(d.warn), d.stagingOf(o.name)
	s.mapper.search = d.cluster.First
	partitions, extents := o.partitions, o.extents
	if extents == nil {
		if extents, err = d.cluster.Extents(ctx, topicsOf(partitions)); err != nil {
			return nil, err
		}
	}
	var fresh []dest.Offset
	for _, p := range partitions {
		if _, measured := extents[p]; !measured {
			return nil, errTopicsChanged
		}
		fresh = append(fresh, newPlace(o.seen[p].TopicID, extents[p].Start).move(p, dest.Nowhere).Offset)
	}
	stored, err := placesOf(d.warehouse.Claim(ctx, s.staging.name, fresh))
	if err != nil {
		return nil, err
	}
	// Another copy may have read on since, and a place must not seem to be past the end.
	if slices.ContainsFunc(partitions, func(p kafka.Partition) bool { return stored[p].Next > extents[p].End }) {
		if extents, err = d.cluster.Extents(ctx, topicsOf(partitions)); err != nil {
			return nil, err
		}
	}
	// After `cursor set` no place names a table, and one that was dropped must be made again.
	filling := slices.ContainsFunc(partitions, func(p kafka.Partition) bool { return stored[p].Table != "" })
	if filling && time.Since(o.describedAt) < recheckInterval {
		s.mapper.known, s.staging.table, s.checkedAt = o.tables.target, o.tables.staging, o.describedAt
	} else if err := s.staging.describe(ctx); err != nil {
		return nil, err
	}
	s.mapper.keyFormats = storedKeyFormats(stored)
	s.loader = d.newLoader(stored, d.Counts)
	s.loader.store, s.loader.places = s.stage, stored
	s.loader.guard = d.newTombstoneGuard(d.cluster)
	unstaged := map[kafka.Partition]place{}
	for _, p := range partitions {
		target, err := s.mapper.target(ctx, p.Topic)
		if err != nil {
			return nil, err
		}
		at := stored[p]
		if err := d.checkPlace(p, at, kafka.Found{ID: o.seen[p].TopicID}, extents[p], target.table()); err != nil {
			return nil, err
		}
		if at.waiting && at.Table != "" && s.staging.table == nil {
			return nil, health.Stopf("table %s is gone, with rows that were not merged", s.staging.name).WithFix("to read them again, run %s", d.seekCommand(p, at.merged))
		}
		if at.Table != "" && s.staging.table == nil && at.StagedFrom != at.Next {
			at.StagedFrom = at.Next
			unstaged[p] = at
		}
	}
	if err := s.loader.storePlaces(ctx, unstaged); err != nil {
		return nil, err
	}
	return s, nil
}

// turn stages one batch of the partitions that are behind.
func (s *stager) turn(ctx context.Context, b *batch, seen map[kafka.Partition]kafka.Sighting) error {
	// A delete is passed over while there is no table, and `dead-letters retry` may have made it since.
	if time.Since(s.checkedAt) > recheckInterval || s.begun && s.tables().target == nil {
		if err := s.mapper.recheck(ctx); err != nil {
			return err
		}
		s.checkedAt = time.Now()
	}
	if err := s.loader.takeCheckpoints(ctx); err != nil {
		return err
	}
	// A fetch is filled from its first partitions, so each has its turn there.
	s.partitions = append(s.partitions[1:], s.partitions[0])
	s.pull.Places = map[kafka.Partition]kafka.Place{}
	for p, at := range s.loader.places {
		if seen[p].Err == nil && at.Next < seen[p].Stable {
			s.pull.Places[p] = kafka.Place{Next: at.Next, Epoch: at.Epoch, TopicID: at.TopicID}
		}
	}
	defer b.reset()
	readErr := s.read(ctx, b)
	if errors.Is(readErr, kafka.ErrLost) {
		readErr = s.errLost(readErr)
	}
	s.begun = s.begun || len(b.entries) > 0
	// What came before a record that halts the table is still staged.
	if err := s.loader.load(ctx, b, func() { s.progress.Add(1) }, s.Status.Log()); err != nil {
		return err
	}
	return readErr
}

// tables returns the target and its staging table as they were last described.
func (s *stager) tables() tables {
	seen := tables{staging: s.staging.table}
	for _, t := range s.mapper.byTable {
		seen.target = t.table()
	}
	return seen
}

// read stops at half a batch, since what does not fit would be fetched twice.
func (s *stager) read(ctx context.Context, b *batch) error {
	for len(s.pull.Places) > 0 && b.fetched < batchMemory/2 {
		records, err := s.puller.Pull(ctx, &s.pull, s.partitions)
		if err != nil {
			return err
		}
		for _, r := range records {
			if r.Skipped {
				b.add(entry{record: r.Record})
			} else if err := s.mapper.add(ctx, b, r.Record); err != nil || b.isFull() {
				return err
			}
		}
	}
	return nil
}

func (s *stager) stage(ctx context.Context, w *write) (err error) {
	if err := s.discardDeleted(ctx, w.entries); err != nil {
		return err
	}
	load := dest.Load{Moves: w.moves, Letters: w.letters}
	for _, table := range convertedFor(w.entries) { // at most one, since a stager has one table
		load.Target = table
	}
	for _, c := range w.changes {
		if load.Rows, err = s.staging.rows(ctx, c); err != nil {
			return err
		}
		load.Staging = s.staging.table
	}
	began := time.Now()
	err = s.warehouse.Stage(ctx, load)
	s.meter.Since(began)
	if err == nil {
		s.staged += int64(load.Rows.Len)
	}
	return err
}
