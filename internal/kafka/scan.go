package kafka

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// HasGaps reports whether compaction has removed any of the offsets in [from, to). The
// records of aborted transactions, which a committed read passes over, are no gap.
func (c *Cluster) HasGaps(ctx context.Context, p Partition, from, to int64) (bool, error) {
	next := from
	err := c.scan(ctx, p, from, to, true, func(r Pulled) bool {
		if r.Offset != next || r.Skipped && !r.Attrs.IsControl() {
			return false
		}
		next++
		return true
	})
	return next < to, err
}

// CountRecords counts the committed records that are left in [from, to).
func (c *Cluster) CountRecords(ctx context.Context, p Partition, from, to int64) (int64, error) {
	var count int64
	err := c.scan(ctx, p, from, to, false, func(r Pulled) bool {
		if !r.Skipped {
			count++
		}
		return true
	})
	return count, err
}

// WrittenSince returns an offset from which on everything was written at or after some time,
// or the largest int64 if nothing shows one. A producer may give a record any timestamp, so one
// counts only if the broker set it or limits how far ahead it may be, or if dated vouches for it.
func (c *Cluster) WrittenSince(ctx context.Context, p Partition, since time.Time, dated func(*kgo.Record) bool) (int64, error) {
	var dating Dating
	var offset int64
	err := c.do(ctx, func(ctx context.Context) error {
		settings, err := c.settingsOfTopic(ctx, p.Topic)
		if err != nil {
			return err
		}
		dating = datingOf(settings)
		at := func(int) int64 { return since.Add(dating.Ahead).UnixMilli() }
		listed, err := listOffsets(ctx, c.client, readUncommitted, []Partition{p}, at)
		offset = listed[p].offset
		return cmp.Or(err, listed[p].err)
	})
	if err != nil || offset < 0 {
		return math.MaxInt64, err
	}
	if dating.Replaced || dating.Ahead > 0 {
		return offset, nil
	}
	trusted := int64(math.MaxInt64)
	err = c.scan(ctx, p, offset, offset+1, true, func(r Pulled) bool {
		if r.Attrs.IsControl() || dated(r.Record) { // a marker bears the broker's time
			trusted = offset
		}
		return false
	})
	return trusted, err
}

// scan hands over what a partition has in [from, to), until each returns false.
func (c *Cluster) scan(ctx context.Context, p Partition, from, to int64, uncommitted bool, each func(Pulled) bool) error {
	if from >= to {
		return nil
	}
	pull := &Pull{Places: map[Partition]Place{p: {Next: from, Epoch: -1}}, Uncommitted: uncommitted}
	return c.pullAll(ctx, pull, func(records []Pulled) {
		stopped := slices.ContainsFunc(records, func(r Pulled) bool { return r.Offset >= to || !each(r) })
		if stopped || pull.Places[p].Next >= to {
			delete(pull.Places, p)
		}
	})
}

// pullAll pulls until no place is left. To stop reading a partition early, each deletes its place.
func (c *Cluster) pullAll(ctx context.Context, pull *Pull, each func([]Pulled)) error {
	puller, err := c.NewPuller()
	if err != nil {
		return err
	}
	defer puller.Close()
	order := slices.SortedFunc(maps.Keys(pull.Places), Partition.Compare)
	err = puller.findLeaders(ctx, order)
	for err == nil && len(pull.Places) > 0 {
		var records []Pulled
		records, err = puller.Pull(ctx, pull, order)
		each(records)
	}
	return err
}
