package sink

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// loader commits batches with their offsets. How they are stored is up to store,
// which must do all of a write or nothing.
type loader struct {
	*Sink
	store  func(context.Context, *write) error
	guard  *tombstoneGuard // nil unless it reads a topic for a mirror
	counts *Counts
	places map[kafka.Partition]place // as committed
	owned  map[string][]string       // by table: the Columns of all its places
	stride stride

	letterMapper *mapper // reads the letters that partial updates follow; nil until one does
}

// write is some entries of a batch, and what they come to.
type write struct {
	batch   *batch
	entries []entry
	moves   []dest.Move
	changes []*change
	letters []dest.Letter
	refused []dest.Letter // by a processor, and parked as well

	replaced []int64 // the stored letters that a new one takes the place of
}

func (s *Sink) newLoader(stored map[kafka.Partition]place, counts *Counts) *loader {
	l := &loader{Sink: s, counts: counts, places: map[kafka.Partition]place{}, owned: map[string][]string{}}
	if s.tap != nil && s.tap.Process != nil {
		l.stride = firstStride
	}
	l.store = l.transact
	l.own(stored)
	return l
}

// own takes in the columns that some places say records have filled.
func (l *loader) own(places map[kafka.Partition]place) {
	if !l.mirrors() {
		return
	}
	for _, at := range places {
		l.owned[at.Table] = union(l.owned[at.Table], at.Columns)
	}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// load commits a batch in one transaction if it can. When the destination refuses
// a row, load halves its way to that row, and commits what precedes it on the
// way. Each of those transactions has its own offsets, so it may be the last.
func (l *loader) load(ctx context.Context, b *batch, committed func(), log *slog.Logger) error {
	late, cancel := retry.Linger(ctx, grace)
	defer cancel()
	var parked int
	var first *entry
	defer func() {
		if parked > 0 {
			log.Warn("parked", "records", parked, "topic", first.record.Topic, "partition", first.record.Partition,
				"offset", first.record.Offset, "reason", reason(first.bad))
		}
	}()

	rest := b.entries
	size := len(rest) // of the next transaction
	suspects := 0     // how many entries are known to include one that is refused
	for len(rest) > 0 && ctx.Err() == nil {
		part := rest[:l.stride.bound(min(size, len(rest)))]
		if !l.cfg.Park {
			bad := slices.IndexFunc(part, func(e entry) bool { return e.bad != nil })
			if bad == 0 {
				return l.errBadRecord(&part[0])
			}
			if bad > 0 {
				part = part[:bad]
			}
		}
		start := time.Now()
		switch err := l.commit(late, b, part); {
		case err == nil:
			l.stride = l.stride.after(len(part), time.Since(start))
			committed()
			for i := range part {
				if part[i].bad != nil {
					if parked++; first == nil {
						first = &part[i]
					}
				}
			}
			rest, size = rest[len(part):], min(2*size, len(b.entries))
			if suspects = max(0, suspects-len(part)); suspects > 0 {
				size = (suspects + 1) / 2
			}
		case health.KindOf(err) != health.Park:
			return err
		case len(part) > 1:
			suspects, size = len(part), len(part)/2
		case part[0].bad == nil && part[0].layout != nil:
			part[0].bad, suspects, size = err, 0, 1
		default:
			return health.Stopf("cannot store the offset or the dead letter of %s: %w", partitionOf(&part[0]), err).
				WithFix("compare the sink's own tables with `auditrelay sinks print`")
		}
	}
	return ctx.Err()
}

func (l *loader) errBadRecord(e *entry) error {
	p := partitionOf(e)
	return health.Stopf("%s offset %d: %s", p, e.record.Offset, reason(e.bad)).
		WithFix("mend the cause, set on_error: park, or skip the record with %s", l.seekCommand(p, e.record.Offset+1))
}

func partitionOf(e *entry) kafka.Partition {
	return kafka.Partition{Topic: e.record.Topic, Number: e.record.Partition}
}

// commit writes entries in one transaction.
func (l *loader) commit(ctx context.Context, b *batch, entries []entry) error {
	b, entries, replaced, err := l.inheritFromLetters(ctx, b, entries)
	if err != nil {
		return err
	}
	changes := l.changes(b, entries)
	reached := l.reached(entries, changes)
	l.noteKeyFormats(b, reached)
	if err := l.checkTombstones(ctx, entries, reached); err != nil {
		return err
	}
	letters := l.letters(b, entries)

	w := &write{batch: b, entries: entries, moves: l.movesTo(reached), changes: changes, letters: letters, replaced: replaced}
	if err := l.store(ctx, w); err != nil {
		return err
	}

	maps.Copy(l.places, reached)
	for _, c := range changes {
		l.owned[c.layout.Name.String()] = c.owned
	}
	records := 0
	for i := range entries {
		if entries[i].target != nil {
			records++
		}
	}
	l.counts.Records.Add(int64(records - len(letters) - len(w.refused)))
	l.counts.Parked.Add(int64(len(letters) + len(w.refused)))
	l.counts.Bad.Add(int64(len(letters)))
	for _, letter := range w.refused {
		if letter.Late() {
			l.counts.Late.Add(1)
		} else {
			l.counts.Bad.Add(1)
		}
	}
	l.counts.Transactions.Add(1)
	return nil
}

// changes sorts the entries that have a row by their table.
func (l *loader) changes(b *batch, entries []entry) []*change {
	var changes []*change
	var c *change
	for i := range entries {
		e := &entries[i]
		if e.layout == nil || e.bad != nil {
			continue
		}
		if c == nil || c.target != e.target {
			at := slices.IndexFunc(changes, func(c *change) bool { return c.target == e.target })
			if at < 0 {
				at, changes = len(changes), append(changes, &change{batch: b, target: e.target})
			}
			c = changes[at]
		}
		c.entries, c.layout = append(c.entries, e), e.layout
	}
	for _, c := range changes {
		if c.owned = c.filled(); l.mirrors() {
			c.owned = union(c.owned, l.owned[c.layout.Name.String()])
		}
	}
	return changes
}

// reached returns the places that follow the entries.
func (l *loader) reached(entries []entry, changes []*change) map[kafka.Partition]place {
	reached := map[kafka.Partition]place{}
	var written *target
	for i := range entries {
		e, p := &entries[i], partitionOf(&entries[i])
		if e.layout != nil && e.bad == nil {
			written = e.target
		}
		if i+1 < len(entries) && partitionOf(&entries[i+1]) == p {
			continue
		}
		at, moved := reached[p]
		if !moved {
			at = l.places[p]
		}
		at.Next, at.Epoch = e.record.Offset+1, e.record.LeaderEpoch
		if written != nil {
			c := changes[slices.IndexFunc(changes, func(c *change) bool { return c.target == written })]
			if at.Table = c.layout.Name.String(); l.mirrors() {
				at.Columns = c.owned
			}
		}
		reached[p], written = at, nil
	}
	return reached
}

func (l *loader) letters(b *batch, entries []entry) []dest.Letter {
	var letters []dest.Letter
	live := map[string][]int{} // the letters that are not superseded, by row key
	for i := range entries {
		e := &entries[i]
		if len(live) > 0 {
			for _, key := range b.supersededKeys(e) {
				for _, at := range live[string(key)] {
					letters[at].Superseded = true
				}
				delete(live, string(key))
			}
		}
		if e.bad == nil {
			continue
		}
		letter := letterOf(e.record, e.bad)
		if keys := b.rowKeys(e); l.mirrors() && len(keys) > 0 {
			letter.RowKey = keys[0]
			live[string(keys[0])] = append(live[string(keys[0])], len(letters))
		}
		letters = append(letters, letter)
	}
	return letters
}

func letterOf(r *kgo.Record, why error) dest.Letter {
	return dest.Letter{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value, Reason: reason(why)}
}

// reason makes an error fit for any text column.
func reason(err error) string {
	const most = 2000
	text := strings.ReplaceAll(err.Error(), "\x00", `\0`)
	return strings.ToValidUTF8(text[:min(len(text), most)], "?")
}
