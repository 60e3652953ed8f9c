package bigquery

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"cloud.google.com/go/bigquery/storage/managedwriter"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// stream is this instance's way into one staging table.
type stream struct {
	writer atomic.Pointer[writer] // nil until there are rows, and after any doubt

	loading sync.Mutex
	offset  int64 // how many rows the writer has appended
}

func (s *stream) abandon(w *writer) {
	s.writer.CompareAndSwap(w, nil)
	w.drop(nil)
}

// Stage implements dest.Warehouse.
func (w *Warehouse) Stage(ctx context.Context, load dest.Load) error {
	s := w.streamFor(sqldest.PartitionOf(load.Moves[0].Offset))
	s.loading.Lock()
	defer s.loading.Unlock()
	holds, err := w.holdsFor(load.Moves)
	if err != nil {
		return err
	}
	err = w.stage(ctx, s, holds, load)
	if err != nil && health.KindOf(err) != health.Park {
		// Only a new claim can tell what has happened.
		w.updateHolds(holds, nil)
	}
	return err
}

func (w *Warehouse) stage(ctx context.Context, s *stream, holds []hold, load dest.Load) error {
	var last stamp
	for _, h := range holds {
		last = max(last, h.place.at)
	}
	at := w.stampAfter(last)
	var b batch
	var to *writer
	var err error
	if load.Staging == nil { // With no rows, no stream would refuse an instance that has lost its claim, so it has to ask.
		err = w.confirm(ctx, holds)
	} else if b, err = newBatch(load.Rows, at); err == nil {
		to, err = w.openStream(ctx, s, load.Staging.Name, holds)
	}
	if err != nil {
		return err
	}
	intents := intentsOf(load, holds, b, at)
	w.updateHolds(holds, func(h *hold) { h.place.at = at }) // No later load may use this stamp, even if this one fails.
	if err := w.storeHiddenLetters(ctx, load.Letters, at); err != nil {
		return err
	}
	if err := w.appendEntries(ctx, intents); err != nil {
		return err
	}
	if to == nil {
		err = w.confirm(ctx, holds)
	} else {
		err = s.append(ctx, to, b)
	}
	if err != nil {
		return err
	}

	if err := w.showLetters(ctx, intents); err != nil {
		return err
	}
	places := xslices.Map(intents, entry.place)
	if err := w.appendEntries(ctx, places); err != nil {
		return err
	}
	w.updateHolds(holds, func(h *hold) {
		h.place = places[slices.IndexFunc(places, func(e entry) bool { return e.Partition == h.partition() })]
	})
	return nil
}

func intentsOf(load dest.Load, holds []hold, b batch, at stamp) []entry {
	intents := make([]entry, len(holds))
	for i, h := range holds {
		e := h.place
		e.kind = intentEntry
		e.at = at
		e.next, e.state = load.Moves[i].Next, load.Moves[i].State
		e.letters = slices.ContainsFunc(load.Letters, func(l dest.Letter) bool { return l.Topic == e.Topic && l.Partition == e.Number })
		if load.Staging != nil {
			e.staging, e.witness = load.Staging.Name, b.partitions[0]
		}
		if slices.Contains(b.partitions, e.Partition) {
			e.witness = e.Partition
			e.stagedAt = at
		}
		intents[i] = e
	}
	return intents
}

func (s *stream) append(ctx context.Context, to *writer, b batch) error {
	err := to.send(ctx, b.columns, b.rows, managedwriter.WithOffset(s.offset))
	switch {
	case err == nil:
		s.offset += int64(len(b.rows))
		return nil
	case health.KindOf(err) == health.Park:
		return err
	}
	// The rows may yet arrive, and a later load would then be taken for their repeat.
	s.abandon(to)
	if streamClosed(err) {
		return health.Waitf("%w: %w", dest.ErrMoved, err)
	}
	return classify(err)
}

// openStream returns a writer that the next claim of these partitions is sure to finalize.
func (w *Warehouse) openStream(ctx context.Context, s *stream, staging dest.Name, holds []hold) (to *writer, err error) {
	to = s.writer.Load()
	if to == nil {
		if to, err = w.createStream(ctx, w.path(staging)); err != nil {
			return nil, err
		}
		s.offset = 0
		s.writer.Store(to)
	}
	var entries []entry
	for _, h := range holds {
		if h.stream != to.name {
			e := entry{Partition: h.partition(), kind: streamEntry, epoch: h.place.epoch, at: h.place.at, stream: to.name}
			entries = append(entries, e)
		}
	}
	if entries == nil {
		return to, nil
	}
	if err := w.appendEntries(ctx, entries); err != nil {
		return nil, err
	}
	if err := w.confirm(ctx, holds); err != nil {
		return nil, err
	}
	w.updateHolds(holds, func(h *hold) { h.stream = to.name })
	return to, nil
}

func (w *Warehouse) streamFor(p dest.Partition) *stream {
	w.mu.Lock()
	defer w.mu.Unlock()
	staging := w.holds[p].staging
	if w.streams[staging] == nil {
		w.streams[staging] = new(stream)
	}
	return w.streams[staging]
}

func (w *Warehouse) holdsFor(moves []dest.Move) ([]hold, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	holds := make([]hold, len(moves))
	for i, m := range moves {
		h, ok := w.holds[sqldest.PartitionOf(m.Offset)]
		if !ok || m.From != h.place.next && m.From != dest.Anywhere {
			return nil, health.Waitf("%w", dest.ErrMoved)
		}
		holds[i] = h
	}
	return holds, nil
}

// updateHolds changes each of some holds as it is now, or gives it up if change is nil.
// It passes over a partition that has been claimed anew in the meantime.
func (w *Warehouse) updateHolds(holds []hold, change func(*hold)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, was := range holds {
		switch h := w.holds[was.partition()]; {
		case h.place.epoch != was.place.epoch:
		case change == nil:
			delete(w.holds, h.partition())
		default:
			change(&h)
			w.holds[h.partition()] = h
		}
	}
}

// batch is the rows of a load, as one request has them.
type batch struct {
	columns    []dest.Column
	rows       [][]byte
	partitions []dest.Partition // that have rows
}

func newBatch(rows dest.Rows, at stamp) (batch, error) {
	rows = sqldest.Stamped(rows, column(dest.StagedAt, row.Timestamp), at.time())
	b := batch{columns: rows.Columns, rows: make([][]byte, rows.Len)}
	size := 0
	for i := range b.rows {
		cells := rows.Row(i)
		message, err := encode(b.columns, cells)
		if err != nil {
			return b, err
		}
		b.rows[i] = message
		size += len(message) + rowOverhead
		if size > maxRequest {
			return b, health.Parkf("it takes more than the %d MB that can be appended at once", maxRequest/1_000_000)
		}
		number, _ := strconv.ParseInt(string(cells[1]), 10, 32) // encode has read it
		if p := (dest.Partition{Topic: string(cells[0]), Number: int32(number)}); !slices.Contains(b.partitions, p) {
			b.partitions = append(b.partitions, p)
		}
	}
	return b, nil
}
