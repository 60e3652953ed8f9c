package sink

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// staging is the table that a target's records are staged in. It has only the
// columns that records have filled, which tells a merge which ones are ours.
type staging struct {
	*Sink
	name  dest.Name
	table *dest.Table // nil until it exists
}

func (s *Sink) stagingOf(target dest.Name) *staging {
	return &staging{Sink: s, name: s.warehouse.Staging(target)}
}

func (s *staging) describe(ctx context.Context) (err error) {
	s.table, err = s.db.Describe(ctx, s.name)
	return err
}

func columnNamed(columns []dest.Column, name string) int {
	return match(columns, func(c dest.Column) string { return c.Name }, name)
}

// isPosition reports whether a target's column is filled from one that staging has anyway.
func isPosition(name string) bool {
	return listed([]string{dest.StagedTopic, dest.StagedPartition, dest.StagedOffset, dest.StagedTimestamp}, name)
}

// statements returns the DDL that makes room for some columns of a target.
func (s *staging) statements(target *dest.Table, key []string, columns []dest.Column) (statements []string, _ error) {
	own := dest.StagingColumns()
	table := dest.Table{Name: s.name, Columns: dest.StagingColumns(), Staged: true, Partition: target.Partition}
	for _, c := range columns {
		c = dest.Column{Name: c.Name, Type: c.Type, SQLType: c.SQLType, NotNull: slices.Contains(key, c.Name)}
		switch {
		case isPosition(c.Name) && !c.NotNull:
			continue
		case columnNamed(own, c.Name) >= 0:
			return nil, health.Stopf("table %s uses the column %s, which staging needs for itself", target.Name, c.Name).WithFix("give that field another name with rename")
		case s.table == nil:
			table.Columns = append(table.Columns, c)
			continue
		}
		switch at := columnNamed(s.table.Columns, c.Name); {
		case at < 0 && !c.NotNull:
			statements = append(statements, s.db.AddColumn(s.name, c))
		case at < 0 || s.table.Columns[at].NotNull != c.NotNull:
			return nil, health.Stopf("the key of table %s is now (%s), and %s was made for another", target.Name, strings.Join(key, ", "), s.name).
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
func (s *staging) widen(ctx context.Context, l *layout, columns []dest.Column) error {
	for range 3 { // another copy may make it first, with other columns
		statements, err := s.statements(l.Table, l.keyNames(), columns)
		if err != nil || len(statements) == 0 {
			return err
		}
		if !s.cfg.Create {
			return s.errLacking()
		}
		if err := s.apply(ctx, statements); err != nil {
			return err
		}
		if err := s.describe(ctx); err != nil {
			return err
		}
	}
	return dest.ErrChanged
}

func (s *staging) errLacking() error {
	return health.Stopf("table %s is missing or lacks columns, and create is false", s.name).WithFix(printFix)
}

// rows returns a change as staged rows, once the table has room for them.
func (s *staging) rows(ctx context.Context, c *change) (dest.Rows, error) {
	var filled []int
	for column, described := range c.layout.Columns {
		if _, ok := slices.BinarySearch(c.owned, described.Name); ok {
			filled = append(filled, column)
		}
	}
	if err := s.widen(ctx, c.layout, c.layout.pick(filled)); err != nil {
		return dest.Rows{}, err
	}
	filled = slices.DeleteFunc(filled, func(column int) bool { return isPosition(c.layout.Columns[column].Name) })
	own := slices.DeleteFunc(dest.StagingColumns(), func(c dest.Column) bool { return c.Name == dest.StagedAt })
	columns := append(own, c.layout.pick(filled)...)
	for i, wanted := range columns {
		at := columnNamed(s.table.Columns, wanted.Name)
		if at < 0 {
			return dest.Rows{}, health.Stopf("table %s is not a staging table: it has no column %s", s.name, wanted.Name).WithFix("give the sink another staging.schema")
		}
		columns[i] = s.table.Columns[at]
	}
	r := &stagedRow{change: c, filled: filled}
	return dest.Rows{Columns: columns, Len: len(c.entries), Row: r.cells}, nil
}

// stagedRow writes one entry after another into the same buffers.
type stagedRow struct {
	*change
	filled []int
	row    [][]byte
	text   []byte
}

func (r *stagedRow) cells(i int) [][]byte {
	e := r.entries[i]
	r.row, r.text = r.row[:0], r.text[:0]
	add := func(longer []byte) { r.row, r.text = append(r.row, longer[len(r.text):]), longer }
	add(append(r.text, e.record.Topic...))
	add(strconv.AppendInt(r.text, int64(e.record.Partition), 10))
	add(strconv.AppendInt(r.text, e.record.Offset, 10))
	if at := e.record.Timestamp.UTC(); at.UnixMilli() >= 0 && at.Year() <= 9999 {
		add(at.AppendFormat(r.text, "2006-01-02 15:04:05.999999"))
	} else {
		r.row = append(r.row, nil)
	}
	add(append(r.text, e.op.String()...))

	namesAt := len(r.row)
	r.row = append(r.row, nil)
	var names []string
	for _, column := range r.filled {
		cell := r.batch.cell(e, column)
		if r.row = append(r.row, r.batch.bytes(cell)); cell == unchanged() {
			names = append(names, r.layout.Columns[column].Name)
		}
	}
	if names != nil {
		r.row[namesAt], _ = json.Marshal(names) // it holds only text
	}
	return r.row
}
