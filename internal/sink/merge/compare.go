package merge

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// NewComparer implements sink.Comparable.
func (w *Warehouse) NewComparer(ctx context.Context, cluster *kafka.Cluster, stored sink.Cursors, topics []string, repair bool,
) (sink.Comparer, error) {
	name, err := w.Tables.For(topics[0])
	if err != nil {
		return nil, err
	}
	c := comparer{warehouse: w, staging: w.stagingOf(name)}
	if err := c.staging.describe(ctx); err != nil {
		return nil, err
	}
	for p, at := range stored {
		if slices.Contains(topics, p.Topic) && at.Table != "" && (at.Waiting || at.StagedFrom != at.Next) {
			c.stagedBefore = true
		}
	}
	opts := rowmap.CompareOptions{Topic: topics[0], Stored: stored, Search: cluster.First, Repair: repair, Staging: c.staging.table}
	if c.Comparer, err = w.Tables.NewComparer(ctx, opts); err != nil {
		return nil, err
	}
	return c, nil
}

type comparer struct {
	*rowmap.Comparer
	warehouse *Warehouse
	staging   *staging
	// stagedBefore is set if the cursors count on rows in staging. A repair that made that table again would hide their loss.
	stagedBefore bool
}

// Repair goes past the queue of staged rows. A delete that waited there, in a partition
// that need not be its key's, could be merged after a new record of that key.
func (c comparer) Repair(ctx context.Context, records []*kgo.Record, extra []string, moves []dest.Move) error {
	if len(moves) == 0 {
		return rowmap.ErrNotRun
	}
	if err := c.staging.describe(ctx); err != nil {
		return err
	}
	if c.staging.table == nil && c.stagedBefore {
		return health.Stopf("table %s is gone", c.staging.name).WithFix("run `auditrelay run --once` first")
	}
	if err := c.Recheck(ctx); err != nil { // The target has every column that staging had a moment ago.
		return err
	}
	change, err := c.RepairChange(ctx, records, extra)
	if change == nil {
		return err
	}
	rows, err := c.staging.rows(ctx, change)
	if err != nil {
		return err
	}
	m := c.warehouse.newMerger(change.Name(), change.Partitions())
	m.descriptions = descriptions{c.Table(), c.staging.table}
	merge, err := m.request()
	if err != nil {
		return err
	}
	return c.warehouse.db.Repair(ctx, merge, rows, moves)
}
