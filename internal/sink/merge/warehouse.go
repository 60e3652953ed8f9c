// Package merge is the mode merge, which keeps tables in a warehouse up to date. A warehouse takes rows
// in bulk and changes them slowly, and a sink may have a thousand tables, so a record goes in two steps:
//
//  1. The dispatcher (dispatcher.go, polling.go) watches the ends of the partitions. What it knows of each
//     table (table.go) tells when a step is due, and package schedule says which table a free worker takes next.
//  2. A stager (stager.go) fetches one batch for one table, and has package rowmap turn it into rows. The
//     sink's Loader stores them in a staging table (staging.go), together with their cursors and dead letters.
//  3. Later a merger (merger.go) has the warehouse apply the newest staged row of each key to the table itself.
//
// A failure holds up only its own table, which `status` then shows (status.go).
package merge

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/schedule"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/sqlsink"
)

// Warehouse is a dest.Warehouse as a sink's Replica and its Mode.
type Warehouse struct {
	*sqlsink.Schema
	// Rank, if it is set before the sink runs, replaces schedule.MostLagged.
	Rank func(schedule.Work) time.Time

	cfg   config.Sink
	db    dest.Warehouse // as the driver has returned it, since a wrapper would hide dest.Catalog
	meter *flow.Meter
}

// New returns a sink whose Mode is a *Warehouse. It does no I/O. The meter times the loads and merges, and may be nil.
func New(env *flow.Env, cfg config.Sink, open func(dest.Options) (dest.Warehouse, error), meter *flow.Meter) (*sink.Sink, error) {
	db, schema, err := sqlsink.Open(env, cfg, open)
	if err != nil {
		return nil, err
	}
	w := &Warehouse{Schema: schema, cfg: cfg, db: db, meter: meter}
	schema.Staging = w
	return sink.New(env.Config, cfg, w, w), nil
}

// Offsets returns those of the loads.
func (w *Warehouse) Offsets(ctx context.Context) (offsets []dest.Offset, _ error) {
	progress, err := w.db.Progress(ctx)
	for _, p := range progress {
		offsets = append(offsets, p.Offset)
	}
	return offsets, err
}

// cursorsOf reads cursors together with the progress of their merges.
func cursorsOf(progress []dest.Progress, err error) (sink.Cursors, error) {
	if err != nil {
		return nil, err
	}
	cursors := make(sink.Cursors, len(progress))
	for _, p := range progress {
		at, err := sink.ReadCursor(p.Offset)
		if err != nil {
			return nil, err
		}
		at.Waiting, at.Merged = p.Waiting, p.Merged
		cursors[kafka.Partition{Topic: p.Topic, Number: p.Partition}] = at
	}
	return cursors, nil
}

// Write serves commands, which either remove letters or set offsets whatever is stored. All else goes through a stager.
func (w *Warehouse) Write(ctx context.Context, b dest.Batch) error {
	if len(b.Moves) == 0 {
		return w.Discard(ctx, b.Unpark)
	}
	offsets := make([]dest.Offset, len(b.Moves))
	for i, m := range b.Moves {
		offsets[i] = m.Offset
	}
	return w.db.Seek(ctx, offsets)
}

// Discard implements dest.Replica.
func (w *Warehouse) Discard(ctx context.Context, letters []dest.Letter) error {
	if len(letters) == 0 {
		return nil
	}
	ids := make([]int64, len(letters))
	for i, letter := range letters {
		ids[i] = letter.ID
	}
	return w.db.Discard(ctx, ids)
}
