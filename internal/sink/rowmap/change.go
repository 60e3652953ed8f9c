package rowmap

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
)

// Change is what one write does to one table.
type Change struct {
	batch   *Batch
	target  *target
	layout  *layout // the newest among the entries'
	entries []*entry
	owned   []string // the columns to write, sorted
}

// Name returns the table's name as the config has it.
func (c *Change) Name() dest.Name { return c.target.name }

// Layout returns the table's description, the columns that identify a row, and those that the change writes.
func (c *Change) Layout() (_ *dest.Table, key []string, written []dest.Column) {
	return c.layout.Table, c.layout.keyNames(), c.layout.pick(c.ownedColumns())
}

func (c *Change) ownedColumns() (columns []int) {
	for column, described := range c.layout.Columns {
		if _, ok := slices.BinarySearch(c.owned, described.Name); ok {
			columns = append(columns, column)
		}
	}
	return columns
}

// Record returns the record that a row came from.
func (c *Change) Record(row int) *kgo.Record { return c.entries[row].record }

// Rows returns a row for each entry, with every column of the table.
func (c *Change) Rows() dest.Rows {
	all := make([]int, len(c.layout.Columns))
	for i := range all {
		all[i] = i
	}
	return c.batch.rows(c.layout, all, c.entries)
}

// filled returns the columns that any entry has a cell for.
func (c *Change) filled() []string {
	var names []string
	for column := range c.layout.Columns {
		if slices.ContainsFunc(c.entries, func(e *entry) bool { return c.batch.cell(e, column).present() }) {
			names = append(names, c.layout.Columns[column].Name)
		}
	}
	slices.Sort(names)
	return names
}

// Append inserts a row for each entry.
func (c *Change) Append(ctx context.Context, tx dest.Tx) error {
	return c.each(c.entries, func(rows dest.Rows, _ []dest.Column) error { return tx.Append(ctx, c.layout.Table, rows) })
}

// Mirror applies the last entry of each key. No key is then both deleted and
// written, so the order of the statements does not matter.
func (c *Change) Mirror(ctx context.Context, tx dest.Tx) error {
	puts := make([]*entry, 0, len(c.entries))
	var deletes []*entry
	seen := make(map[string]struct{}, len(c.entries))
	var partial map[string]*entry // the puts that leave out values, by key
	for _, e := range slices.Backward(c.entries) {
		before, key := len(seen), c.batch.bytes(e.key)
		seen[string(key)] = struct{}{}
		switch {
		case len(seen) == before:
			if later := partial[string(key)]; later != nil {
				c.batch.inherit(later, e)
			}
		case e.op == opDelete:
			deletes = append(deletes, e)
		case e.op == opUpdate && c.batch.isPartial(e):
			if partial == nil {
				partial = map[string]*entry{}
			}
			// A copy, since the entry that it inherits from may yet be refused.
			e = c.batch.widened(e, c.layout)
			partial[string(key)] = e
			puts = append(puts, e)
		default:
			puts = append(puts, e)
		}
	}
	slices.Reverse(puts)
	if len(deletes) > 0 {
		if err := tx.Delete(ctx, c.layout.Table, c.batch.rows(c.layout, c.layout.key, deletes)); err != nil {
			return err
		}
	}
	return c.each(puts, func(rows dest.Rows, reset []dest.Column) error {
		return tx.Upsert(ctx, c.layout.Table, c.layout.keyNames(), rows, reset)
	})
}

// each writes entries in as few statements as it can. A missing field is NULL,
// unless its column has a default, which a statement gets only by leaving the
// column out. So entries are grouped by the defaults that they need, and by the
// columns that they leave unchanged.
func (c *Change) each(entries []*entry, write func(rows dest.Rows, defaulted []dest.Column) error) error {
	owned := slices.DeleteFunc(c.ownedColumns(), func(column int) bool { return c.layout.Columns[column].Generated })
	var varying []int
	for _, column := range owned {
		leaves := func(e *entry) bool { return c.batch.cell(e, column) == unchanged() }
		if c.layout.Columns[column].HasDefault || c.target.cfg.Debezium && slices.ContainsFunc(entries, leaves) {
			varying = append(varying, column)
		}
	}
	for _, group := range c.groups(entries, varying) {
		var written, defaulted []int
		for _, column := range owned {
			switch c.treatment(group[0], column) {
			case isDefaulted:
				defaulted = append(defaulted, column)
			case isWritten:
				written = append(written, column)
			}
		}
		if err := write(c.batch.rows(c.layout, written, group), c.layout.pick(defaulted)); err != nil {
			return err
		}
	}
	return nil
}

// What a statement does with a column.
const (
	isWritten byte = iota
	isDefaulted
	isKept
)

func (c *Change) treatment(e *entry, column int) byte {
	switch cell := c.batch.cell(e, column); {
	case cell == unchanged():
		return isKept
	case !cell.present() && c.layout.Columns[column].HasDefault:
		return isDefaulted
	default:
		return isWritten
	}
}

// groups sorts entries by their treatment of some columns.
func (c *Change) groups(entries []*entry, columns []int) [][]*entry {
	if len(columns) == 0 && len(entries) > 0 {
		return [][]*entry{entries}
	}
	var groups [][]*entry
	index, mask := map[string]int{}, make([]byte, len(columns))
	for _, e := range entries {
		for i, column := range columns {
			mask[i] = c.treatment(e, column)
		}
		at, ok := index[string(mask)]
		if !ok {
			at = len(groups)
			index[string(mask)] = at
			groups = append(groups, nil)
		}
		groups[at] = append(groups[at], e)
	}
	return groups
}

// StagedRows returns a row for each entry, in the form that dest.Load describes.
func (c *Change) StagedRows() dest.Rows {
	filled := slices.DeleteFunc(c.ownedColumns(), func(column int) bool { return IsPosition(c.layout.Columns[column].Name) })
	own := slices.DeleteFunc(dest.StagingColumns(), func(c dest.Column) bool { return c.Name == dest.StagedAt })
	r := &stagedRow{Change: c, filled: filled}
	return dest.Rows{Columns: append(own, c.layout.pick(filled)...), Len: len(c.entries), Row: r.cells}
}

// stagedRow writes one entry after another into the same buffers.
type stagedRow struct {
	*Change
	filled []int
	row    [][]byte
	text   []byte
}

func (r *stagedRow) cells(i int) [][]byte {
	e := r.entries[i]
	r.row, r.text = r.row[:0], r.text[:0]
	add := func(longer []byte) {
		r.row = append(r.row, longer[len(r.text):])
		r.text = longer
	}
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
		r.row = append(r.row, r.batch.bytes(cell))
		if cell == unchanged() {
			names = append(names, r.layout.Columns[column].Name)
		}
	}
	if names != nil {
		r.row[namesAt], _ = json.Marshal(names) // it holds only text
	}
	return r.row
}
