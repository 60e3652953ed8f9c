// Package sqlsink is the modes append and mirror, and the inputs of processors. It writes rows to a
// dest.Database in the transaction that stores their offsets, so each record is applied exactly once.
//
// Package sink reads a record and adds it to a batch, where package rowmap turns it into a row.
// When the batch is due, one transaction (this file) moves the offsets, writes the rows and parks the bad records.
// For a processor's input (input.go), that transaction hands the rows to the processor instead.
//
// Schema (schema.go) makes, checks and prints the sink's tables. Package merge uses it too.
package sqlsink

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// database is a dest.Database as a sink's Replica and its Mode.
type database struct {
	*Schema
	db    dest.Database
	meter *flow.Meter

	writeRows func(*rowmap.Change, context.Context, dest.Tx) error
	ready     func(context.Context) error // is called before each transaction, unless it is nil
}

// New returns a sink in mode append or mirror. It does no I/O. The meter times the transactions, and may be nil.
func New(env *flow.Env, cfg config.Sink, open func(dest.Options) (dest.Database, error), meter *flow.Meter) (*sink.Sink, error) {
	db, schema, err := Open(env, cfg, open)
	if err != nil {
		return nil, err
	}
	d := newDatabase(schema, db, meter)
	return sink.New(env.Config, cfg, d, d), nil
}

func newDatabase(schema *Schema, db dest.Database, meter *flow.Meter) *database {
	d := &database{Schema: schema, db: db, meter: meter, writeRows: (*rowmap.Change).Append}
	if schema.cfg.Mode == config.ModeMirror {
		d.writeRows = (*rowmap.Change).Mirror
	}
	return d
}

func (d *database) Run(ctx context.Context, r *sink.Run) error {
	return sink.Stream(ctx, r, func(stored sink.Cursors) sink.Writer[*rowmap.Batch] {
		return writer{d.Tables.NewMapper(stored, r.Cluster.First, r.Warn), d}
	})
}

func (d *database) Retry(ctx context.Context, _ *kafka.Cluster, stored sink.Cursors, each sink.ForLetters) error {
	w := writer{d.Tables.NewMapper(stored, nil, nil), d}
	return each(func(letter dest.Letter) error { return w.retry(ctx, stored, letter, sink.RecordOf(letter)) })
}

func (d *database) Offsets(ctx context.Context) ([]dest.Offset, error) { return d.db.Offsets(ctx) }

// Write takes no records, since those come as rows, by way of a writer.
func (d *database) Write(ctx context.Context, b dest.Batch) error {
	return d.transact(ctx, &transaction{Batch: b})
}

// Discard keeps each transaction short. If one finds that a letter has changed, it halves its way around that letter.
func (d *database) Discard(ctx context.Context, letters []dest.Letter) error {
	for page := range slices.Chunk(letters, sink.LettersPage) {
		err := d.Write(ctx, dest.Batch{Unpark: page})
		if errors.Is(err, dest.ErrMoved) {
			err = nil
			if half := len(page) / 2; half > 0 {
				err = cmp.Or(d.Discard(ctx, page[:half]), d.Discard(ctx, page[half:]))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// transaction is a dest.Batch whose records have become rows.
type transaction struct {
	dest.Batch
	tables   []*dest.Table // that the rows were made for
	changes  []*rowmap.Change
	replaced []int64       // the stored letters that a new one takes the place of
	refused  []dest.Letter // is set to the rows that a processor has refused
}

// transact makes its calls in the order that dest.Tx asks for, since their locks put concurrent writers in order.
func (d *database) transact(ctx context.Context, t *transaction) error {
	if d.ready != nil {
		if err := d.ready(ctx); err != nil {
			return err
		}
	}
	defer d.meter.Since(time.Now())
	return d.db.Write(ctx, func(tx dest.Tx) error {
		// These fail unless the letters, the offsets and the types of the columns are still those that the rows were made for.
		for _, letter := range t.Unpark {
			if err := tx.Unpark(ctx, letter); err != nil {
				return err
			}
		}
		if len(t.Moves) > 0 {
			if err := tx.Advance(ctx, t.Moves); err != nil {
				return err
			}
		}
		for _, table := range t.tables {
			if err := tx.CheckTypes(ctx, table); err != nil {
				return err
			}
		}

		if t.Supersede != nil {
			if err := tx.Supersede(ctx, t.Supersede); err != nil {
				return err
			}
		}
		for _, id := range t.replaced {
			if err := tx.Unpark(ctx, dest.Letter{ID: id}); err != nil {
				return err
			}
		}
		for _, c := range t.changes { // A processor's input has one topic, and so one change.
			if err := d.writeRows(c, ctx, tx); err != nil {
				return err
			}
			t.refused = c.Refused
		}
		switch {
		case len(t.Unpark) > 0 && len(t.refused) > 0: // A letter that is refused again stays as it is.
			return health.Parkf("%s", t.refused[0].Reason)
		case len(t.Park)+len(t.refused) > 0:
			return tx.Park(ctx, slices.Concat(t.refused, t.Park))
		default:
			return nil
		}
	})
}

// writer is the sink.Writer of one session, or of one run of retries.
type writer struct {
	*rowmap.Mapper
	database *database
}

func (w writer) Write(ctx context.Context, b *rowmap.Batch, c *sink.Commit) error {
	part, replaced, err := w.InheritFromLetters(ctx, w.database.db, b.Part(c.From, c.To))
	if err != nil {
		return err
	}
	t := &transaction{tables: part.Tables(), changes: w.Prepare(part, c.Reached), replaced: replaced}
	t.Batch = c.Batch()
	if w.database.cfg.Mode == config.ModeMirror {
		t.Supersede = part.SupersededKeys
	}
	if err := w.database.transact(ctx, t); err != nil {
		return err
	}
	c.Refused = t.refused
	w.Observe(c.Reached)
	return nil
}

// retriesPartition numbers a cursor that is in no partition. It holds the columns that
// retries have filled, which a running instance would overwrite in a cursor of its own.
const retriesPartition = -1

// retry applies a letter's record, in a transaction that also removes the letter. It keeps stored up to date.
func (w writer) retry(ctx context.Context, stored sink.Cursors, letter dest.Letter, r *kgo.Record) error {
	part, err := w.ReadLetter(ctx, r)
	if err == nil {
		err = part.CheckOrder(ctx, w.database.db, letter)
	}
	if err != nil {
		return err
	}
	t := &transaction{tables: part.Tables(), changes: w.Changes(part)}
	// If the retry is the first to fill a column, a later record that lacks the field must know to clear it.
	noted := sink.Cursors{}
	for _, c := range t.changes {
		p := kafka.Partition{Topic: letter.Topic, Number: retriesPartition}
		next := sink.NewCursor("", stored[p].Next+1) // The offset counts changes, so that one of two rivals fails.
		if at, isFirst := w.NoteNewColumns(c, next); isFirst {
			noted[p] = at
		}
	}
	t.Batch = dest.Batch{Unpark: []dest.Letter{letter}, Moves: stored.MovesTo(noted)}
	if err := w.database.transact(ctx, t); err != nil {
		return err
	}
	maps.Copy(stored, noted)
	w.Observe(noted)
	return nil
}
