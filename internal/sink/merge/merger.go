package merge

import (
	"context"
	"errors"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// errTableGone is for the stager to explain, since it knows the cursors.
var errTableGone = errors.New("the table or its staging table is gone")

// merger merges some partitions of one table. It shares nothing with their stager,
// so the two can work at once.
type merger struct {
	warehouse  *Warehouse
	name       dest.Name
	partitions []dest.Partition
	seen       descriptions // by the stager
	descriptions
}

// descriptions are a target and its staging table, as they were described. Either may be nil.
type descriptions struct{ target, staging *dest.Table }

func (w *Warehouse) newMerger(name dest.Name, partitions []kafka.Partition) *merger {
	convert := func(p kafka.Partition) dest.Partition { return dest.Partition(p) }
	return &merger{warehouse: w, name: name, partitions: xslices.Map(partitions, convert)}
}

// merge starts from the tables as the stager last saw them, if it has. Wherever that
// fails it looks for itself, and keeps what it found until the stager has news.
func (m *merger) merge(ctx context.Context, seen descriptions) (done dest.Merged, _ error) {
	if seen != m.seen {
		m.seen, m.descriptions = seen, seen
	}
	db := m.warehouse.db
	for again := false; ; again = true {
		merge, err := m.request()
		sent := err == nil
		if sent {
			start := time.Now()
			done, err = db.Merge(ctx, merge)
			m.warehouse.meter.Since(start)
		}
		if err == nil {
			return done, nil
		}
		m.descriptions = descriptions{}
		if again || sent && !errors.Is(err, dest.ErrChanged) {
			return done, err
		}
		// Staging is described first, because a column is added to it only once the target has it.
		staging, err := db.Describe(ctx, db.Staging(m.name))
		if err != nil {
			return done, err
		}
		target, err := db.Describe(ctx, m.name)
		if err != nil {
			return done, err
		}
		m.descriptions = descriptions{target, staging}
	}
}

func (m *merger) request() (dest.Merge, error) {
	merge := dest.Merge{Target: m.target, Staging: m.staging, Partitions: m.partitions, Create: m.warehouse.cfg.Create}
	if m.target == nil || m.staging == nil {
		return merge, errTableGone
	}
	own := dest.StagingColumns()
	for _, c := range merge.Staging.Columns {
		switch at := rowmap.ColumnNamed(merge.Target.Columns, c.Name); {
		case at >= 0 && rowmap.ColumnNamed(own, c.Name) < 0 && merge.Target.Columns[at].SQLType != c.SQLType:
			return merge, errOtherType(merge.Target.Name, merge.Target.Columns[at], merge.Staging.Name, c)
		case c.NotNull && at < 0:
			return merge, health.Stopf("table %s has lost its key column %s", merge.Target.Name, c.Name).WithFix("put it back")
		case c.NotNull:
			merge.Key = append(merge.Key, c.Name)
		case at < 0 && rowmap.ColumnNamed(own, c.Name) < 0 && m.descriptions == m.seen:
			// The stager describes the target less often than staging, so this may be a new column and not a dropped one.
			return merge, dest.ErrChanged
		case at >= 0 && merge.Target.Columns[at].Name == c.Name && !merge.Target.Columns[at].Generated:
			merge.Values = append(merge.Values, c.Name)
		}
	}
	if merge.Key == nil {
		return merge, health.Stopf("table %s has no NOT NULL column, which is how it marks the key", merge.Staging.Name).
			WithFix("compare it with `auditrelay sinks print`")
	}
	return merge, nil
}

// expire passes over a staging table that is gone.
func (m *merger) expire(ctx context.Context) (more bool, err error) {
	more, err = m.warehouse.db.Expire(ctx, m.warehouse.db.Staging(m.name), m.partitions, m.warehouse.cfg.Staging.Keep)
	if errors.Is(err, dest.ErrChanged) {
		return false, nil
	}
	return more, err
}
