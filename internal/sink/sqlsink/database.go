// Package sqlsink is the modes append and mirror, and the inputs of processors. It writes rows to a
// dest.Database in the transaction that stores their offsets, so each record is applied exactly once.
//
// Package sink reads a record and adds it to a batch (writer.go), where package rowmap turns it into a row.
// When the batch is due, one transaction (this file) moves the offsets, writes the rows and parks the bad records.
// For a processor's input (input.go), that transaction hands the rows to the processor instead.
//
// Schema (schema.go, check.go, script.go) makes, checks and prints the sink's tables. Package merge uses it too.
package sqlsink

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// database is a dest.Database as a sink's Replica and its Mode.
type database struct {
	*Schema
	db    dest.Database
	meter *flow.Meter

	newMapper func(rowmap.MapperOptions) *rowmap.Mapper
	// writeRows applies a change. It returns letters for any rows that it has refused without failing.
	writeRows func(context.Context, dest.Tx, *rowmap.Change) ([]dest.Letter, error)
	ready     func(context.Context) error // is called before each transaction, unless it is nil
	// ownsTables is set for a processor, whose tables nobody else alters and whose columns are all filled.
	ownsTables bool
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
	write := (*rowmap.Change).Append
	if schema.cfg.Mode == config.ModeMirror {
		write = (*rowmap.Change).Mirror
	}
	writeRows := func(ctx context.Context, tx dest.Tx, c *rowmap.Change) ([]dest.Letter, error) {
		return nil, write(c, ctx, tx)
	}
	return &database{Schema: schema, db: db, meter: meter, newMapper: schema.Tables.NewMapper, writeRows: writeRows}
}

func (d *database) Run(ctx context.Context, r *sink.Run) error {
	return r.Stream(ctx, func(stored sink.Cursors) sink.Writer {
		return d.newWriter(rowmap.MapperOptions{Stored: stored, Warn: r.Warn, Search: r.Cluster.First})
	})
}

func (d *database) Retry(ctx context.Context, r *sink.Retry) error {
	w, b := d.newWriter(rowmap.MapperOptions{Stored: r.Stored}), rowmap.NewBatch()
	return r.Each(ctx, func(ctx context.Context, letter dest.Letter) error {
		return w.retry(ctx, b, r.Stored, letter, sink.RecordOf(letter))
	})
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
	part     rowmap.Part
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
		if err := d.lock(ctx, tx, t); err != nil {
			return err
		}
		for _, id := range t.replaced {
			if err := tx.Unpark(ctx, dest.Letter{ID: id}); err != nil {
				return err
			}
		}
		for _, c := range t.changes { // A processor's input has one topic, and so one change.
			var err error
			if t.refused, err = d.writeRows(ctx, tx, c); err != nil {
				return err
			}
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

// lock fails unless the letters, the offsets and the types of the columns are still those that the rows were made for.
func (d *database) lock(ctx context.Context, tx dest.Tx, t *transaction) error {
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
	if !d.ownsTables {
		for _, table := range t.part.Tables() {
			if err := tx.CheckTypes(ctx, table); err != nil {
				return err
			}
		}
	}
	if t.Supersede == nil {
		return nil
	}
	return tx.Supersede(ctx, t.Supersede)
}
