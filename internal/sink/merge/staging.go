package merge

import (
	"context"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// staging is the table that a target's records are staged in. It has only the
// columns that records have filled, which tells a merge which ones are ours.
type staging struct {
	db     dest.Warehouse
	create bool // the sink may run DDL
	name   dest.Name
	table  *dest.Table // nil until it exists
}

func (w *Warehouse) stagingOf(target dest.Name) *staging {
	return &staging{db: w.db, create: w.cfg.Create, name: w.db.Staging(target)}
}

func (s *staging) describe(ctx context.Context) (err error) {
	s.table, err = s.db.Describe(ctx, s.name)
	return err
}

// statements returns the DDL that makes room for some columns of a target.
func (s *staging) statements(target *dest.Table, key []string, columns []dest.Column) (statements []string, _ error) {
	own := dest.StagingColumns()
	table := dest.Table{Name: s.name, Columns: dest.StagingColumns(), Staged: true, Partition: target.Partition}
	for _, c := range columns {
		c = dest.Column{Name: c.Name, Type: c.Type, SQLType: c.SQLType, NotNull: slices.Contains(key, c.Name)}
		switch {
		case rowmap.IsPosition(c.Name) && !c.NotNull:
			continue
		case rowmap.ColumnNamed(own, c.Name) >= 0:
			return nil, health.Stopf("table %s uses the column %s, which staging needs for itself", target.Name, c.Name).
				WithFix("give that field another name with rename")
		case s.table == nil:
			table.Columns = append(table.Columns, c)
			continue
		}
		switch at := rowmap.ColumnNamed(s.table.Columns, c.Name); {
		case at < 0 && !c.NotNull:
			statements = append(statements, s.db.AddColumn(s.name, c))
		case at < 0 || s.table.Columns[at].NotNull != c.NotNull:
			return nil, health.Stopf("the key of table %s is now (%s), and %s was made for another",
				target.Name, strings.Join(key, ", "), s.name).
				WithFix("once nothing waits to be merged, drop that staging table")
		case c.SQLType != "" && s.table.Columns[at].SQLType != c.SQLType:
			return nil, errOtherType(target.Name, c, s.name, s.table.Columns[at])
		}
	}
	if s.table == nil {
		return []string{s.db.Create(&table)}, nil
	}
	return statements, nil
}

// errOtherType stops loads and merges alike, since a cast from one type to the other could round.
func errOtherType(target dest.Name, inTarget dest.Column, staging dest.Name, inStaging dest.Column) error {
	return health.Stopf("column %s is a %s in %s, and a %s in %s",
		inTarget.Name, inTarget.SQLType, target, inStaging.SQLType, staging).
		WithFix("change its type in the staging table too")
}

// widen makes the table, or adds columns to it.
func (s *staging) widen(ctx context.Context, c *rowmap.Change) error {
	for range 3 { // Another instance may make it first, with other columns.
		statements, err := s.statements(c.Layout())
		if err != nil || len(statements) == 0 {
			return err
		}
		if !s.create {
			return s.errLacking()
		}
		if err := rowmap.Apply(ctx, s.db, statements); err != nil {
			return err
		}
		if err := s.describe(ctx); err != nil {
			return err
		}
	}
	return dest.ErrChanged
}

func (s *staging) errLacking() error {
	return health.Stopf("table %s is missing or lacks columns, and create is false", s.name).WithFix(rowmap.PrintFix)
}

// rows returns a change as staged rows, once the table has room for them.
func (s *staging) rows(ctx context.Context, c *rowmap.Change) (dest.Rows, error) {
	if err := s.widen(ctx, c); err != nil {
		return dest.Rows{}, err
	}
	rows := c.StagedRows()
	for i, wanted := range rows.Columns {
		at := rowmap.ColumnNamed(s.table.Columns, wanted.Name)
		if at < 0 {
			return dest.Rows{}, health.Stopf("table %s is not a staging table: it has no column %s", s.name, wanted.Name).
				WithFix("give the sink another staging.schema")
		}
		rows.Columns[i] = s.table.Columns[at]
	}
	return rows, nil
}

// StagingScript implements sqlsink.Staging.
func (w *Warehouse) StagingScript(ctx context.Context, m *rowmap.Migration, describe bool) ([]string, error) {
	if len(m.Table.Keys) == 0 {
		return nil, nil
	}
	s := w.stagingOf(m.Table.Name)
	if describe {
		if err := s.describe(ctx); err != nil {
			return nil, err
		}
	}
	key, columns, err := m.StagedColumns(s.table)
	if err != nil {
		return nil, err
	}
	return s.statements(&m.Table, key, columns)
}

// CheckStaging implements sqlsink.Staging.
func (w *Warehouse) CheckStaging(ctx context.Context, m *rowmap.Migration) error {
	statements, err := w.StagingScript(ctx, m, true)
	if len(statements) > 0 && !w.cfg.Create {
		return w.stagingOf(m.Table.Name).errLacking()
	}
	return err
}
