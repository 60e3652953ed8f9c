package bigquery

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// claimTries allows for a clock that is behind, and for one rival.
const claimTries = 3

// hold is a partition that this instance has claimed, and may since have lost.
type hold struct {
	place   entry
	staging dest.Name
	stream  string // that the ledger has for it
}

func (h hold) partition() dest.Partition { return h.place.Partition }

// Claim implements dest.Warehouse.
func (w *Warehouse) Claim(ctx context.Context, staging dest.Name, fresh []dest.Offset) ([]dest.Progress, error) {
	places, err := w.takeOver(ctx, fresh, false)
	if err != nil {
		return nil, err
	}
	marks, err := orNil(w.readMarks(ctx, staging))
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	progress := make([]dest.Progress, len(places))
	for i, place := range places {
		w.holds[place.Partition] = hold{place: place, staging: staging}
		progress[i] = progressOf(place, marks.of(place.Partition))
	}
	return progress, nil
}

// Seek implements dest.Warehouse.
func (w *Warehouse) Seek(ctx context.Context, offsets []dest.Offset) error {
	_, err := w.takeOver(ctx, offsets, true)
	return err
}

// takeOver fences every earlier writer of some partitions, resolves the load that it
// may have left in doubt, and stores their places under a new epoch.
func (w *Warehouse) takeOver(ctx context.Context, offsets []dest.Offset, seek bool) ([]entry, error) {
	partitions := xslices.Map(offsets, sqldest.PartitionOf)
	w.release(partitions)
	epoch, histories, err := w.announce(ctx, partitions)
	if err != nil {
		return nil, err
	}
	fenced, err := w.fence(ctx, histories)
	if err == nil && fenced { // a stream takes loads until the moment that it is finalized
		histories, err = w.histories(ctx, partitions)
	}
	if err != nil {
		return nil, err
	} else if !claimed(histories, partitions, epoch) {
		return nil, health.Waitf("%w", dest.ErrMoved)
	}
	happened, err := w.resolveIntents(ctx, histories)
	if err != nil {
		return nil, err
	}
	places := make([]entry, len(offsets))
	for i, p := range partitions {
		h := histories[p]
		place := h.place
		if happened[p] {
			place = h.intent.place()
		}
		place.at = w.stampAfter(max(h.place.at, h.intent.at))
		if o := offsets[i]; seek || place.kind == "" {
			place.next, place.state = o.Next, o.State
			place.startedAt, place.start = place.at, o.Next
		}
		place.Partition = p
		place.kind = placeEntry
		place.epoch = epoch
		places[i] = place
	}
	return places, w.appendEntries(ctx, places)
}

// announce enters a claim that outranks all others, and only then reads the ledger.
// A writer does the same with its stream, so one of the two sees the other.
func (w *Warehouse) announce(ctx context.Context, partitions []dest.Partition) (string, map[dest.Partition]history, error) {
	var last stamp
	for range claimTries {
		at := w.stampAfter(last)
		epoch := fmt.Sprintf("%018d-%.10s", at, rand.Text())
		claims := xslices.Map(partitions, func(p dest.Partition) entry {
			return entry{Partition: p, kind: claimEntry, epoch: epoch, at: at}
		})
		if err := w.appendEntries(ctx, claims); err != nil {
			return "", nil, err
		}
		histories, err := w.histories(ctx, partitions)
		if err != nil {
			return "", nil, err
		}
		if claimed(histories, partitions, epoch) {
			return epoch, histories, nil
		}
		for _, h := range histories {
			last = max(last, h.claim.at)
		}
	}
	return "", nil, health.Waitf("%w", dest.ErrMoved)
}

func claimed(histories map[dest.Partition]history, partitions []dest.Partition, epoch string) bool {
	return !slices.ContainsFunc(partitions, func(p dest.Partition) bool { return histories[p].claim.epoch != epoch })
}

// fence finalizes the streams that could still add rows to the partitions, and
// reports whether there were any.
func (w *Warehouse) fence(ctx context.Context, histories map[dest.Partition]history) (bool, error) {
	live := map[string]bool{}
	for _, h := range histories {
		for _, e := range h.streams {
			if e.epoch >= h.place.epoch { // whoever stored the place has seen to the others
				live[e.stream] = true
			}
		}
	}
	w.mu.Lock()
	ours := slices.Collect(maps.Values(w.streams))
	w.mu.Unlock()
	for _, s := range ours {
		if to := s.writer.Load(); to != nil && live[to.name] {
			s.abandon(to)
		}
	}
	for name := range live {
		if err := w.finalize(ctx, name); err != nil {
			return false, err
		}
	}
	return len(live) > 0, nil
}

// resolveIntents finds the partitions whose last load happened without its place being
// stored, and shows the letters of those loads.
func (w *Warehouse) resolveIntents(ctx context.Context, histories map[dest.Partition]history) (map[dest.Partition]bool, error) {
	doubts := map[dest.Name][]entry{}
	for _, h := range histories {
		if e := h.intent; e.kind != "" && e.epoch == h.place.epoch && e.at > h.place.at {
			doubts[e.staging] = append(doubts[e.staging], e)
		}
	}
	happened := map[dest.Partition]bool{}
	var loads []entry
	for staging, intents := range doubts {
		if staging.Table != "" {
			var err error
			if intents, err = orNil(w.loadsInStaging(ctx, staging, intents)); err != nil {
				return nil, err
			}
		}
		for _, e := range intents {
			happened[e.Partition] = true
			loads = append(loads, e)
		}
	}
	return happened, w.showLetters(ctx, loads)
}

// loadsInStaging returns the intents whose rows are in staging, or were until they expired.
func (w *Warehouse) loadsInStaging(ctx context.Context, staging dest.Name, intents []entry) ([]entry, error) {
	type load struct {
		dest.Partition
		at stamp
	}
	found, err := collect(ctx, w.client, fmt.Sprintf(
		"SELECT DISTINCT r._topic, r.%s, UNIX_MICROS(r._staged_at) FROM %s r\nWHERE r._staged_at IN (%s)",
		partitionColumn, w.qualified(staging), sqldest.List(intents, func(e entry) string { return e.at.literal() })),
		func(l *load) []any { return []any{&l.Topic, &l.Number, &l.at} })
	if err != nil {
		return nil, err
	}
	marks, err := orNil(w.readMarks(ctx, staging)) // This is read second, since a row is marked before it expires.
	return slices.DeleteFunc(intents, func(e entry) bool {
		return !slices.Contains(found, load{e.witness, e.at}) && marks.of(e.witness).MergedAt < e.at
	}), err
}

// confirm returns ErrMoved unless the ledger still has this instance's claims as the newest.
func (w *Warehouse) confirm(ctx context.Context, holds []hold) error {
	histories, err := w.histories(ctx, xslices.Map(holds, hold.partition))
	if err == nil && slices.ContainsFunc(holds, func(h hold) bool { return histories[h.partition()].claim.epoch != h.place.epoch }) {
		return health.Waitf("%w", dest.ErrMoved)
	}
	return err
}

func (w *Warehouse) release(partitions []dest.Partition) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range partitions {
		delete(w.holds, p)
	}
}
