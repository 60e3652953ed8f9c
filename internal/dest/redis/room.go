package redis

import (
	"context"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Dead letters take memory that the application needs. The bytes are those of keys and values.
const (
	maxLetters     = 10_000
	maxParkedBytes = 32 << 20
	maxLetterBytes = 8 << 20
)

func sizeOf(l dest.Letter) int64 { return int64(len(l.Key) + len(l.Value)) }

// growth is what a transaction adds to the letters.
type growth struct {
	letters, bytes int64
	added          map[string]int64 // the sizes by position, since one transaction may erase a letter and then replace it
}

func (g *growth) add(l dest.Letter) {
	if g.added == nil {
		g.added = map[string]int64{}
	}
	g.added[positionOf(l)] = sizeOf(l)
	g.letters++
	g.bytes += sizeOf(l)
}

func (g *growth) remove(stored dest.Letter) {
	size, changed := g.added[positionOf(stored)]
	if !changed {
		size = sizeOf(stored)
	}
	g.letters--
	g.bytes -= size
}

// reserve counts some new letters, and stops the sink if they pass a limit. Ref is what commands call the sink.
// The totals are not watched, so instances that park at the same moment may each pass a limit by one batch.
func (t *transaction) reserve(ctx context.Context, letters []dest.Letter, ref health.Plain) error {
	for _, l := range letters {
		if sizeOf(l) > maxLetterBytes {
			return health.Stopf("topic %s partition %d offset %d cannot be stored, and at over %d MiB is too large to park: %s",
				l.Topic, l.Partition, l.Offset, maxLetterBytes>>20, l.Reason).
				WithFix("fix the cause, or skip it with `auditrelay cursor set %s --topic %s --partition %d --offset %d`",
					ref, l.Topic, l.Partition, l.Offset+1)
		}
		t.growth.add(l)
	}
	reads := t.conn.Pipeline()
	counter := reads.MGet(ctx, t.keys.letterBytes())
	count := reads.ZCard(ctx, t.keys.letters())
	if _, err := reads.Exec(ctx); err != nil {
		return err
	}
	bytes, _ := strconv.ParseInt(textOf(counter.Val()[0]), 10, 64) // A missing counter is 0.
	// A counter that has gone wrong must not outlast the letters, or dropping them would not free the sink.
	if count.Val() == 0 && bytes != 0 {
		bytes = 0
		t.queue.MSet(ctx, t.keys.letterBytes(), 0)
	}
	if count.Val()+t.growth.letters <= maxLetters && bytes+t.growth.bytes <= maxParkedBytes {
		return nil
	}
	return health.Stopf("too many records are bad, and a cache parks at most %d records or %d MiB; the last reason: %s",
		maxLetters, maxParkedBytes>>20, letters[len(letters)-1].Reason).
		WithFix("fix the cause and run `auditrelay dead-letters retry %[1]s`, or give up with `auditrelay dead-letters drop %[1]s`", ref)
}
