package sink

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
)

// transact stores a write in one transaction of a database.
func (s *Sink) transact(ctx context.Context, w *write) error {
	return s.writeTx(ctx, func(tx dest.Tx) error {
		if err := tx.Advance(ctx, w.moves); err != nil {
			return err
		}
		if err := s.checkTypes(ctx, tx, w.entries); err != nil {
			return err
		}
		if s.mirrors() {
			err := tx.Supersede(ctx, func() (keys [][]byte) {
				for i := range w.entries {
					keys = append(keys, w.batch.supersededKeys(&w.entries[i])...)
				}
				return keys
			})
			if err != nil {
				return err
			}
		}
		for _, id := range w.replaced {
			if err := tx.Unpark(ctx, dest.Letter{ID: id}); err != nil {
				return err
			}
		}
		refused, err := s.change(ctx, tx, w.changes)
		if w.refused = refused; err != nil || len(w.letters)+len(refused) == 0 {
			return err
		}
		letters := slices.Concat(refused, w.letters)
		for i, letter := range letters {
			if letter.Superseded { // within this batch
				letters[i] = letter.Erased()
			}
		}
		return tx.Park(ctx, letters)
	})
}

// checkTypes keeps a transaction from committing if a column has been retyped since the
// entries were converted for it. A processor's tables are its own, and are not described.
func (s *Sink) checkTypes(ctx context.Context, tx dest.Tx, entries []entry) error {
	if s.tap != nil {
		return nil
	}
	for _, table := range convertedFor(entries) {
		if err := tx.CheckTypes(ctx, table); err != nil {
			return err
		}
	}
	return nil
}

// convertedFor returns the newest description of each table that entries were converted
// for. Bad entries count too, since a column's new type may take what the old one refused.
func convertedFor(entries []entry) (tables []*dest.Table) {
	var last *layout
	for i := len(entries) - 1; i >= 0; i-- {
		l := entries[i].layout
		if l == nil || l == last {
			continue
		}
		last = l
		if !slices.ContainsFunc(tables, func(t *dest.Table) bool { return t.Name == l.Name }) {
			tables = append(tables, l.Table)
		}
	}
	return tables
}

// change returns letters for the rows that a processor refuses.
func (s *Sink) change(ctx context.Context, tx dest.Tx, changes []*change) (refused []dest.Letter, err error) {
	for _, c := range changes {
		switch {
		case s.mirrors():
			err = mirrorRows(ctx, tx, c)
		case s.tap != nil: // which has one topic, and so one change
			refused, err = s.process(ctx, tx, c)
		default:
			err = appendRows(ctx, tx, c)
		}
		if err != nil {
			return nil, err
		}
	}
	return refused, nil
}
