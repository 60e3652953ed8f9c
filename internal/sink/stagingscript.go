package sink

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// stagingScript returns the DDL that staging needs for a plan, in mode merge. Of an
// existing table it takes the columns that fields go to, since the others are
// someone else's. JSON has no schema that would tell them apart.
func (p *plan) stagingScript(ctx context.Context, fields []string, describe bool) (_ []string, err error) {
	if !p.merges() || len(p.table.Keys) == 0 {
		return nil, nil
	}
	s := p.stagingOf(p.table.Name)
	if describe {
		if err := s.describe(ctx); err != nil {
			return nil, err
		}
	}
	filled := func(column int) bool {
		if p.cfg.Format == config.FormatJSON && fields == nil {
			return s.table == nil && (p.cfg.Columns == nil || p.takes(p.cfg.Columns, column))
		}
		return column >= p.had || p.takes(fields, column)
	}
	l := &layout{Table: &p.table}
	t := &target{Sink: p.Sink, keyedByDate: !p.exists || s.table != nil && locatesDate(s.table, p.table.Partition)}
	if l.key, err = t.keyOf(l.Table); err != nil {
		return nil, err
	}
	var columns []dest.Column
	for i, c := range p.table.Columns {
		if slices.Contains(l.key, i) || filled(i) && !c.Generated {
			columns = append(columns, c)
		}
	}
	return s.statements(l.Table, l.keyNames(), columns)
}

// takes reports whether one of some fields goes to a column.
func (p *plan) takes(fields []string, column int) bool {
	return slices.ContainsFunc(fields, func(field string) bool { return p.picks(field) && p.columnOf(p.table.Columns, field) == column })
}

// locatesDate reports whether a staging table has the partitioning column in its key.
func locatesDate(staging *dest.Table, by *dest.Partitioning) bool {
	return by != nil && slices.ContainsFunc(staging.Columns, func(c dest.Column) bool { return c.NotNull && c.Name == by.Column })
}

// checkStaging finds what would keep records from being staged.
func (p *plan) checkStaging(ctx context.Context, found *health.Findings, fields []string) {
	if statements, err := p.stagingScript(ctx, fields, true); found.Add("staging", err) && len(statements) > 0 && !p.cfg.Create {
		found.Add("staging", p.stagingOf(p.table.Name).errLacking())
	}
}
