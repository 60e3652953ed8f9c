package sqlsink

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// writer is the sink.Writer of one session, or of one run of retries.
type writer struct {
	*rowmap.Mapper
	*rowmap.ChangeBuilder
	database *database
	// letterMapper reads the letters that partial updates follow. It is nil unless change events go to a mirror.
	letterMapper *rowmap.Mapper
}

func (d *database) newWriter(opts rowmap.MapperOptions) *writer {
	w := &writer{Mapper: d.newMapper(opts), ChangeBuilder: d.Tables.NewChangeBuilder(opts.Stored), database: d}
	if d.cfg.Debezium && d.cfg.Mode == config.ModeMirror {
		w.letterMapper = d.newMapper(rowmap.MapperOptions{})
	}
	return w
}

func (w *writer) NewBatch() sink.Batch { return batch{rowmap.NewBatch(), w} }

// batch is rows that a writer fills and commits.
type batch struct {
	*rowmap.Batch
	writer *writer
}

func (b batch) Add(ctx context.Context, r *kgo.Record) error { return b.writer.Add(ctx, b.Batch, r) }

func (b batch) Write(ctx context.Context, c *sink.Commit) (err error) {
	w, d := b.writer, b.writer.database
	t := &transaction{part: b.Part(c.From, c.To)}
	if w.letterMapper != nil {
		if t.part, t.replaced, err = w.letterMapper.InheritFromLetters(ctx, d.db, t.part); err != nil {
			return err
		}
	}
	t.changes = w.Prepare(t.part, c.Reached)
	t.Batch = c.Batch()
	if d.cfg.Mode == config.ModeMirror {
		t.Supersede = t.part.SupersededKeys
	}
	if err := d.transact(ctx, t); err != nil {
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
func (w *writer) retry(ctx context.Context, b *rowmap.Batch, stored sink.Cursors, letter dest.Letter, r *kgo.Record) error {
	if err := w.AddLetter(ctx, b, r); err != nil {
		return err
	}
	if err := b.CheckOrder(ctx, w.database.db, letter); err != nil {
		return err
	}
	t := &transaction{part: b.Part(0, 1)}
	t.changes = w.Changes(t.part)
	// If the retry is the first to fill a column, a later record that lacks the field must know to clear it.
	noted := sink.Cursors{}
	for _, c := range t.changes {
		p := kafka.Partition{Topic: letter.Topic, Number: retriesPartition}
		next := sink.NewCursor("", stored[p].Next+1) // The offset counts changes, so that one of two rivals fails.
		if at, isFirst := w.NoteNewColumns(c, next); isFirst && !w.database.ownsTables {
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
