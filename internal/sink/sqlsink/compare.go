package sqlsink

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// NewComparer implements sink.Comparable, for a mirror.
func (d *database) NewComparer(ctx context.Context, cluster *kafka.Cluster, stored sink.Cursors, topics []string, repair bool,
) (sink.Comparer, error) {
	c, err := d.Tables.NewComparer(ctx, rowmap.CompareOptions{Topic: topics[0], Stored: stored, Search: cluster.First, Repair: repair})
	if err != nil {
		return nil, err
	}
	return comparer{c, d, kafka.Partition{Topic: topics[0], Number: retriesPartition}}, nil
}

type comparer struct {
	*rowmap.Comparer
	database *database
	retries  kafka.Partition
}

// Repair leaves dead letters alone. One that is not superseded is of its row's last record, or is followed by that one's letter.
func (c comparer) Repair(ctx context.Context, records []*kgo.Record, extra []string, moves []dest.Move) error {
	if len(moves) == 0 {
		return rowmap.ErrNotRun
	}
	stored, err := c.storedCursors(ctx)
	if err != nil {
		return err
	}
	c.Observe(stored)
	change, err := c.RepairChange(ctx, records, extra)
	if change == nil {
		return err
	}
	// As after a retry, a later record that lacks a field must know to clear a column that this is the first to fill.
	if at, isFirst := c.NoteNewColumns(change, sink.NewCursor("", stored[c.retries].Next+1)); isFirst && len(records) > 0 {
		isRetries := func(m dest.Move) bool { return m.Topic == c.retries.Topic && m.Partition == c.retries.Number }
		moves = append(slices.DeleteFunc(slices.Clone(moves), isRetries), stored.MovesTo(sink.Cursors{c.retries: at})...)
		slices.SortFunc(moves, func(a, b dest.Move) int {
			return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
		})
	}
	t := &transaction{Batch: dest.Batch{Moves: moves}, tables: []*dest.Table{c.Table()}, changes: []*rowmap.Change{change}}
	return c.database.transact(ctx, t)
}

func (c comparer) storedCursors(ctx context.Context) (sink.Cursors, error) {
	offsets, err := c.database.Offsets(ctx)
	return sink.CursorsOf(xslices.Map(offsets, func(o dest.Offset) dest.Progress { return dest.Progress{Offset: o} }), err)
}
