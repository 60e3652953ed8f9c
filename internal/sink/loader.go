package sink

import (
	"cmp"
	"context"
	"errors"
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

	run   *Run
	guard tombstoneGuard // for a destination that keeps the latest of each key
	limit writeLimit
}

// NewLoader returns a loader that goes on from some cursors.
func (r *Run) NewLoader(from Cursors) *Loader {
	l := &Loader{Cursors: from, run: r, guard: tombstoneGuard{r.Cluster, time.Now}}
	if r.Sink.SlowWrites {
		l.limit = firstLimit
	}
	return l
}

// errMarkedBad is what a write returns once it has marked the entries that the destination refused.
var errMarkedBad = errors.New("the destination has refused some records")

// Load commits a batch in one write if it can. When the destination refuses a record, Load halves its way to that
// record, and commits what precedes it on the way. Each of those writes has its own cursors, so it may be the last.
func Load[B Batch](ctx context.Context, l *Loader, b B, write func(context.Context, B, *Commit) error, committed func()) error {
	late, cancel := retry.Linger(ctx, Grace)
	defer cancel()
	var parked []dest.Letter
	defer func() {
		if len(parked) > 0 {
			l.run.Status.Log().Warn("parked", "records", len(parked), "topic", parked[0].Topic, "partition", parked[0].Partition,
				"offset", parked[0].Offset, "reason", parked[0].Reason)
		}
	}()

	size := b.Len() // of the next write
	suspects := 0   // how many entries are known to include one that is refused
	for from := 0; from < b.Len() && ctx.Err() == nil; {
		n := l.paced(b, from, l.limit.bound(min(size, b.Len()-from)))
		for i := 0; i < n && !l.run.Sink.Config.Park; i++ {
			if b.Entry(from+i).Bad != nil { // What precedes a bad record is committed before that stops the sink.
				n = i
			}
		}
		head := b.Entry(from)
		p := PartitionOf(head.Record)
		if n == 0 {
			return CommandError{health.Stopf("%s offset %d: %s", p, head.Record.Offset, reason(head.Bad)).
				WithFix("fix the cause, set on_error: park, or skip the record with %s", l.run.Sink.SeekCommand(p, head.Record.Offset+1))}
		}
		c := &Commit{From: from, To: from + n, before: l.Cursors}
		start := time.Now()
		switch err := l.commit(late, b, c, func() error { return write(late, b, c) }); {
		case err == nil:
			l.limit = l.limit.after(n, time.Since(start))
			committed()
			parked = append(parked, c.Letters...)
			from += n
			suspects = max(0, suspects-n)
			size = cmp.Or((suspects+1)/2, min(2*size, b.Len()))
		case errors.Is(err, errMarkedBad): // The same entries are written again, and those are parked.
		case health.KindOf(err) != health.Park:
			return err
		case n > 1:
			suspects, size = n, n/2
		case head.Bad == nil && !head.Empty:
			head.Bad = err
			suspects, size = 0, 1
		case l.run.Sink.NoTables:
			return CommandError{health.Stopf("cannot store the dead letter of %s offset %d: %w", p, head.Record.Offset, err).
				WithFix("raise that limit, or skip the record with %s", l.run.Sink.SeekCommand(p, head.Record.Offset+1))}
		default:
			return CommandError{health.Stopf("cannot store the offset or the dead letter of %s: %w", p, err).
				WithFix("compare the sink's own tables with `auditrelay sinks print`")}
		}
	}
	return ctx.Err()
}

// paced returns how many of n entries the destination can take now. Only those that it is sent as records count.
func (l *Loader) paced(b Batch, from, n int) int {
	replica, ok := l.run.Sink.Replica.(dest.Paced)
	if !ok {
		return n
	}
	room := replica.MaxRecords()
	for i := range n {
		if e := b.Entry(from + i); !e.Skipped && e.Bad == nil {
			room--
		}
		if room < 0 {
			return i
		}
	}
	return n
}

// commit writes some entries at once.
func (l *Loader) commit(ctx context.Context, b Batch, c *Commit, write func() error) error {
	c.Reached = Cursors{}
	var records int64
	for p, read := range tallies(b, c) {
		to := l.Cursors[p]
		to.Next, to.Epoch = read.last.Offset+1, read.last.LeaderEpoch
		to, err := l.checkTombstones(ctx, p, to, read)
		if err != nil {
			return err
		}
		c.Reached[p] = to
		records += read.records
	}
	c.Letters = l.letters(b, c)
	if err := write(); err != nil {
		return err
	}
	maps.Copy(l.Cursors, c.Reached)

	parked := int64(len(c.Letters) + len(c.Refused))
	var late int64
	for _, letter := range c.Refused {
		if letter.Late() {
			late++
		}
	}
	l.run.Counts.Records.Add(records - parked)
	l.run.Counts.Parked.Add(parked)
	l.run.Counts.Late.Add(late)
	l.run.Counts.Bad.Add(parked - late)
	l.run.Counts.Transactions.Add(1)
	return nil
}

// tally is what a commit holds of one partition.
type tally struct {
	records, markers int64
	last             *kgo.Record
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
		if key := b.RowKey(i); l.run.Sink.keepsLatest() && key != nil {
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
	if err := l.run.Sink.Replica.Write(ctx, dest.Batch{Moves: l.Cursors.MovesTo(noted)}); err != nil {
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
