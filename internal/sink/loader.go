package sink

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// Loader writes batches, each together with the cursors that follow it.
type Loader struct {
	Cursors Cursors // as committed

	sink   *Sink
	store  func(context.Context, dest.Batch) error // writes cursors without records
	counts *Counts
	log    *slog.Logger
	guard  *tombstoneGuard // nil unless the destination keeps the latest of each key
	limit  writeLimit
}

// NewLoader returns a loader that goes on from some cursors. It calls store to write cursors without records.
func (r *Run) NewLoader(from Cursors, store func(context.Context, dest.Batch) error) *Loader {
	l := &Loader{Cursors: from, sink: r.Sink, store: store, counts: r.Counts, log: r.Status.Log()}
	l.guard = r.Sink.newTombstoneGuard(r.Cluster)
	if r.Sink.SlowWrites {
		l.limit = firstLimit
	}
	return l
}

// Load commits a batch in one write if it can. When the destination refuses a record, Load halves its way to that
// record, and commits what precedes it on the way. Each of those writes has its own cursors, so it may be the last.
func (l *Loader) Load(ctx context.Context, b Batch, committed func()) error {
	late, cancel := retry.Linger(ctx, Grace)
	defer cancel()
	var parked int
	var first dest.Letter
	defer func() {
		if parked > 0 {
			l.log.Warn("parked", "records", parked, "topic", first.Topic, "partition", first.Partition,
				"offset", first.Offset, "reason", first.Reason)
		}
	}()

	size := b.Len() // of the next write
	suspects := 0   // how many entries are known to include one that is refused
	for from := 0; from < b.Len() && ctx.Err() == nil; {
		n := l.limit.bound(min(size, b.Len()-from))
		if !l.sink.Config.Park {
			n = goodEntries(b, from, n)
		}
		head := b.Entry(from)
		if n == 0 {
			return l.errBadRecord(head)
		}
		c := &Commit{From: from, To: from + n, before: l.Cursors}
		start := time.Now()
		switch err := l.commit(late, b, c); {
		case err == nil:
			l.limit = l.limit.after(n, time.Since(start))
			committed()
			if parked == 0 && len(c.Letters) > 0 {
				first = c.Letters[0]
			}
			parked += len(c.Letters)
			from += n
			suspects = max(0, suspects-n)
			size = cmp.Or((suspects+1)/2, min(2*size, b.Len()))
		case health.KindOf(err) != health.Park:
			return err
		case n > 1:
			suspects, size = n, n/2
		case head.Bad == nil && !head.Empty:
			b.Refuse(from, err)
			suspects, size = 0, 1
		default:
			return health.Stopf("cannot store the offset or the dead letter of %s: %w", PartitionOf(head.Record), err).
				WithFix("compare the sink's own tables with `auditrelay sinks print`")
		}
	}
	return ctx.Err()
}

// goodEntries counts the entries that come before a bad one, up to a limit.
func goodEntries(b Batch, from, limit int) (n int) {
	for n < limit && b.Entry(from+n).Bad == nil {
		n++
	}
	return n
}

func (l *Loader) errBadRecord(e Entry) error {
	p := PartitionOf(e.Record)
	return health.Stopf("%s offset %d: %s", p, e.Record.Offset, reason(e.Bad)).
		WithFix("mend the cause, set on_error: park, or skip the record with %s", l.sink.SeekCommand(p, e.Record.Offset+1))
}

// commit writes some entries at once.
func (l *Loader) commit(ctx context.Context, b Batch, c *Commit) error {
	c.Reached = Cursors{}
	var records, bad int64
	for p, read := range tallies(b, c) {
		to := l.Cursors[p]
		to.Next, to.Epoch = read.last.Offset+1, read.last.LeaderEpoch
		to, err := l.checkTombstones(ctx, p, to, read)
		if err != nil {
			return err
		}
		c.Reached[p] = to
		records += read.records
		bad += read.bad
	}
	if bad > 0 {
		c.Letters = l.letters(b, c)
	}
	if err := b.Write(ctx, c); err != nil {
		return err
	}
	maps.Copy(l.Cursors, c.Reached)

	parked := bad + int64(len(c.Refused))
	var late int64
	for _, letter := range c.Refused {
		if letter.Late() {
			late++
		}
	}
	l.counts.Records.Add(records - parked)
	l.counts.Parked.Add(parked)
	l.counts.Late.Add(late)
	l.counts.Bad.Add(parked - late)
	l.counts.Transactions.Add(1)
	return nil
}

// tally is what a commit holds of one partition.
type tally struct {
	records, bad, markers int64
	last                  *kgo.Record
}

func tallies(b Batch, c *Commit) map[kafka.Partition]*tally {
	all := map[kafka.Partition]*tally{}
	var current *tally
	for i := c.From; i < c.To; i++ {
		e := b.Entry(i)
		if p := PartitionOf(e.Record); current == nil || p != PartitionOf(current.last) {
			current = cmp.Or(all[p], new(tally))
			all[p] = current
		}
		current.last = e.Record
		if e.Bad != nil {
			current.bad++
		}
		if !e.Skipped {
			current.records++
		} else if e.Record.Attrs.IsControl() { // Any other skipped entry only stands for offsets that were passed over.
			current.markers++
		}
	}
	return all
}

// letters returns a letter for each bad entry, and marks those that a later entry supersedes.
func (l *Loader) letters(b Batch, c *Commit) []dest.Letter {
	var letters []dest.Letter
	live := map[string][]int{} // the letters that are not superseded, by row key
	for i := c.From; i < c.To; i++ {
		if len(live) > 0 {
			for _, key := range b.Supersedes(i) {
				for _, at := range live[string(key)] {
					letters[at].Superseded = true
				}
				delete(live, string(key))
			}
		}
		e := b.Entry(i)
		if e.Bad == nil {
			continue
		}
		letter := LetterOf(e.Record, e.Bad)
		if key := b.RowKey(i); l.sink.keepsLatest() && key != nil {
			letter.RowKey = key
			live[string(key)] = append(live[string(key)], len(letters))
		}
		letters = append(letters, letter)
	}
	return letters
}

// StoreCursors stores cursors that have not moved, but have new notes.
func (l *Loader) StoreCursors(ctx context.Context, noted Cursors) error {
	if len(noted) == 0 {
		return nil
	}
	if err := l.store(ctx, dest.Batch{Moves: l.Cursors.MovesTo(noted)}); err != nil {
		return err
	}
	maps.Copy(l.Cursors, noted)
	return nil
}

// firstLimit is small because the run before may have ended in a timeout.
const firstLimit = 128

// writeLimit bounds the records in one transaction of a processor. A record may be in a
// thousand windows or join as many rows, so a batch that is small in bytes could outlast
// the timeout of a write, and be tried again at the same size for ever. 0 is no bound.
type writeLimit int

func (s writeLimit) bound(records int) int {
	if s == 0 {
		return records
	}
	return min(records, int(s))
}

// after returns the limit that follows a commit of some records.
func (s writeLimit) after(records int, took time.Duration) writeLimit {
	switch {
	case s > 0 && took > 20*time.Second:
		return writeLimit(max(1, records/2))
	case records == int(s) && took < 5*time.Second:
		return 2 * s
	default:
		return s
	}
}
