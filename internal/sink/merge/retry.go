package merge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// Retry implements sink.Mode. A letter is staged in its old place, and its partition is merged again from there.
func (w *Warehouse) Retry(ctx context.Context, r *sink.Retry) error {
	mapper := w.Tables.NewMapper(rowmap.MapperOptions{Stored: r.Stored})
	builder := w.Tables.NewChangeBuilder(r.Stored)
	b := rowmap.NewBatch()
	staged := map[kafka.Partition]dest.Name{}
	err := r.Each(ctx, func(ctx context.Context, letter dest.Letter) error {
		record := sink.RecordOf(letter)
		if err := mapper.AddLetter(ctx, b, record); err != nil {
			return err
		}
		changes := builder.Changes(b.Part(0, 1))
		if len(changes) == 0 { // It is a delete, and there is no table yet to delete from.
			return w.db.Discard(ctx, []int64{letter.ID})
		}
		p := sink.PartitionOf(record)
		if err := w.restage(ctx, letter, changes[0], r.Stored[p]); err != nil {
			return err
		}
		staged[p] = changes[0].Name()
		return nil
	})
	return cmp.Or(err, w.mergeRestaged(ctx, staged))
}

func (w *Warehouse) restage(ctx context.Context, letter dest.Letter, c *rowmap.Change, at sink.Cursor) error {
	s := w.stagingOf(c.Name())
	if err := s.describe(ctx); err != nil {
		return err
	}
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
	return w.db.Restage(ctx, letter, s.table, rows, w.cfg.Staging.Keep)
}

// mergeRestaged takes turns with any instance that is running.
func (w *Warehouse) mergeRestaged(ctx context.Context, staged map[kafka.Partition]dest.Name) error {
	for _, p := range slices.SortedFunc(maps.Keys(staged), kafka.Partition.Compare) {
		m := w.newMerger(staged[p], []kafka.Partition{p})
		for done := (dest.Merged{More: true}); done.More; {
			var last error
			bounded, cancel := context.WithTimeout(ctx, 10*sink.Patience)
			err := retry.Do(bounded, func(err error) { last = err }, func() (err error) {
				done, err = m.merge(bounded, descriptions{})
				return err
			})
			cancel()
			if err != nil {
				return errors.Join(errors.New("the letters are staged, and `run` will merge them"), last, err)
			}
		}
	}
	return nil
}
