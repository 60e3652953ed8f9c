package sink

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// restager retries the dead letters of a sink that merges. A letter is staged in
// its old place, and its partition is merged again from there.
type restager struct {
	*Sink
	loader *loader
	staged map[kafka.Partition]dest.Name
}

func (r *restager) retry(ctx context.Context, m *mapper, b *batch, letter dest.Letter) error {
	if letter.Superseded {
		return r.warehouse.Discard(ctx, []int64{letter.ID})
	}
	if err := mapLetter(ctx, m, b, letter); err != nil {
		return err
	}
	changes := r.loader.changes(b, b.entries)
	if len(changes) == 0 { // a delete, and no table yet to delete from
		return r.warehouse.Discard(ctx, []int64{letter.ID})
	}
	c := changes[0]
	s := r.stagingOf(c.target.name)
	if err := s.describe(ctx); err != nil {
		return err
	}
	at := r.loader.places[kafka.Partition{Topic: letter.Topic, Number: letter.Partition}]
	if s.table == nil && at.Table != "" {
		at.StagedFrom = at.Next
	}
	if letter.Offset < at.StagedFrom {
		return health.Parkf("its staging table was dropped, so a later record may have replaced it; " +
			"produce it again, or rewind with `cursor set`")
	}
	rows, err := s.rows(ctx, c)
	if err != nil {
		return err
	}
	if err = r.warehouse.Restage(ctx, letter, s.table, rows, r.cfg.Staging.Keep); err == nil {
		r.staged[kafka.Partition{Topic: letter.Topic, Number: letter.Partition}] = c.target.name
	}
	return err
}

// merge takes turns with any copy that is running.
func (r *restager) merge(ctx context.Context) error {
	for _, p := range slices.SortedFunc(maps.Keys(r.staged), kafka.Partition.Compare) {
		m := r.newMerger(r.staged[p], []kafka.Partition{p})
		for done := (dest.Merged{More: true}); done.More; {
			var last error
			bounded, cancel := context.WithTimeout(ctx, 10*patience)
			err := retry.Do(bounded, func(err error) { last = err }, func() (err error) {
				done, err = m.merge(bounded, tables{})
				return err
			})
			if cancel(); err != nil {
				return errors.Join(errors.New("the letters are staged, and `run` will merge them"), last, err)
			}
		}
	}
	return nil
}

// discardDeleted drops the letters of rows that were deleted before their table was
// made. Such a delete cannot be staged, so nothing would undo the letter's retry.
func (s *Sink) discardDeleted(ctx context.Context, entries []entry) error {
	type row struct {
		kafka.Partition
		key string
	}
	deletedAt := map[row]int64{}
	for i := range entries {
		if e := &entries[i]; e.op == opDelete && e.layout == nil && e.bad == nil && e.record.Key != nil {
			deletedAt[row{partitionOf(e), string(e.record.Key)}] = e.record.Offset
		}
	}
	if len(deletedAt) == 0 {
		return nil
	}
	var stale []letterRef
	err := s.Letters(ctx, func(l dest.Letter) error {
		if l.Offset < deletedAt[row{kafka.Partition{Topic: l.Topic, Number: l.Partition}, string(l.Key)}] {
			stale = append(stale, letterRef{id: l.ID})
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.drop(ctx, stale)
}
