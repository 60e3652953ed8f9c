package sink

import (
	"context"
	"errors"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// errTableGone is for the stager to explain, since it knows the places.
var errTableGone = errors.New("the table or its staging table is gone")

// merger merges some partitions of one table. It shares nothing with their stager,
// so the two can work at once.
type merger struct {
	*Sink
	name       dest.Name
	partitions []dest.Partition
	seen       tables
	tables
}

// tables are a target and its staging table, as they were described. Either may be nil.
type tables struct{ target, staging *dest.Table }

func (s *Sink) newMerger(name dest.Name, partitions []kafka.Partition) *merger {
	m := &merger{Sink: s, name: name}
	for _, p := range partitions {
		m.partitions = append(m.partitions, dest.Partition(p))
	}
	return m
}

// merge starts from the tables as the stager last saw them, if it has. Wherever that
// fails it looks for itself, and keeps what it found until the stager has news.
func (m *merger) merge(ctx context.Context, seen tables) (done dest.Merged, err error) {
	if seen != m.seen {
		m.seen, m.tables = seen, seen
	}
	if plan, err := m.plan(); err == nil {
		if done, err = m.timedMerge(ctx, plan); err == nil {
			return done, nil
		}
		if m.tables = (tables{}); !errors.Is(err, dest.ErrChanged) {
			return done, err
		}
	}
	// Staging first: a column is added to it only once the target has it.
	if m.staging, err = m.db.Describe(ctx, m.warehouse.Staging(m.name)); err == nil {
		m.target, err = m.db.Describe(ctx, m.name)
	}
	var plan dest.Merge
	if err == nil {
		plan, err = m.plan()
	}
	if err == nil {
		done, err = m.timedMerge(ctx, plan)
	}
	if err != nil {
		m.tables = tables{}
	}
	return done, err
}

func (m *merger) plan() (dest.Merge, error) {
	plan := dest.Merge{Target: m.target, Staging: m.staging, Partitions: m.partitions, Create: m.cfg.Create}
	if m.target == nil || m.staging == nil {
		return plan, errTableGone
	}
	own := dest.StagingColumns()
	for _, c := range plan.Staging.Columns {
		switch at := columnNamed(plan.Target.Columns, c.Name); {
		case at >= 0 && columnNamed(own, c.Name) < 0 && plan.Target.Columns[at].SQLType != c.SQLType:
			return plan, errOtherType(plan.Target.Name, plan.Target.Columns[at], plan.Staging.Name, c)
		case c.NotNull && at < 0:
			return plan, health.Stopf("table %s has lost its key column %s", plan.Target.Name, c.Name).WithFix("put it back")
		case c.NotNull:
			plan.Key = append(plan.Key, c.Name)
		case at < 0 && columnNamed(own, c.Name) < 0 && m.tables == m.seen:
			// The stager describes the target less often than staging, so this may be a new column and not a dropped one.
			return plan, dest.ErrChanged
		case at >= 0 && plan.Target.Columns[at].Name == c.Name && !plan.Target.Columns[at].Generated:
			plan.Values = append(plan.Values, c.Name)
		}
	}
	if plan.Key == nil {
		return plan, health.Stopf("table %s has no NOT NULL column, which is how it marks the key", plan.Staging.Name).
			WithFix("compare it with `auditrelay sinks print`")
	}
	return plan, nil
}

// expire passes over a staging table that is gone.
func (m *merger) expire(ctx context.Context) (more bool, err error) {
	more, err = m.warehouse.Expire(ctx, m.warehouse.Staging(m.name), m.partitions, m.cfg.Staging.Keep)
	if errors.Is(err, dest.ErrChanged) {
		return false, nil
	}
	return more, err
}

func (s *Sink) timedMerge(ctx context.Context, merge dest.Merge) (dest.Merged, error) {
	defer s.meter.Since(time.Now())
	return s.warehouse.Merge(ctx, merge)
}
