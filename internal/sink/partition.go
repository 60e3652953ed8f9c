package sink

import (
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

func (s *Sink) period() dest.Period {
	if s.cfg.PartitionBy.Month {
		return dest.Month
	}
	return dest.Day
}

// partition divides a new table by time, if it has the column. A pattern takes in
// all sorts of tables, so one without the column is simply not partitioned.
func (p *plan) partition() error {
	if p.exists || p.cfg.PartitionBy.Field == "" {
		return nil
	}
	at := p.columnOf(p.table.Columns, p.cfg.PartitionBy.Field)
	if at < 0 {
		return nil
	}
	c := p.table.Columns[at]
	if kind := c.Type.Kind; kind != row.Date && kind != row.Timestamp && kind != row.LocalTimestamp {
		return health.Stopf("table %s cannot be partitioned by %s, which is a %s", p.table.Name, c.Name, kind).
			WithFix("name a date or a timestamp in partition_by, or make this table yourself")
	}
	p.table.Partition = &dest.Partitioning{Column: c.Name, Period: p.period()}
	return nil
}

// keysOf returns what could identify a row, the likeliest first. PostgreSQL wants
// the partitioning column in every unique key, whether or not it identifies anything.
func (t *target) keysOf(table *dest.Table) [][]string {
	if table.Partition == nil || t.keyedByDate {
		return table.Keys
	}
	var keys [][]string
	for _, key := range table.Keys {
		if key = slices.DeleteFunc(slices.Clone(key), func(name string) bool { return name == table.Partition.Column }); len(key) > 0 {
			keys = append(keys, key)
		}
	}
	return append(keys, table.Keys...)
}

// noteDateInKey puts the partitioning column back into the table's key, if a
// record shows that it belongs there.
func (t *target) noteDateInKey(key record.Flat) (err error) {
	if t.layout.Partition == nil || t.keyedByDate || !t.keyedByRecord() {
		return nil
	}
	t.keyedByDate = slices.ContainsFunc(fieldsOf(key, bareKey), func(f record.Field) bool {
		at := t.columnOf(t.layout.Columns, f.Name, f.Aliases...)
		return at >= 0 && t.layout.Columns[at].Name == t.layout.Partition.Column
	})
	if t.keyedByDate {
		l := *t.layout
		l.key, err = t.keyOf(l.Table)
		t.layout = &l
	}
	return err
}
