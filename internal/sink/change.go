package sink

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
)

// change is what one transaction does to one table.
type change struct {
	batch   *batch
	target  *target
	layout  *layout // the newest among the entries'
	entries []*entry
	owned   []string // the columns to write, sorted
}

// filled returns the columns that any entry has a cell for.
func (c *change) filled() []string {
	var names []string
	for column := range c.layout.Columns {
		if slices.ContainsFunc(c.entries, func(e *entry) bool { return c.batch.cell(e, column).present() }) {
			names = append(names, c.layout.Columns[column].Name)
		}
	}
	slices.Sort(names)
	return names
}

func appendRows(ctx context.Context, tx dest.Tx, c *change) error {
	return c.each(c.entries, func(rows dest.Rows, _ []dest.Column) error { return tx.Append(ctx, c.layout.Table, rows) })
}

// mirrorRows applies the last entry of each key. No key is then both deleted and
// written, so the order of the statements does not matter.
func mirrorRows(ctx context.Context, tx dest.Tx, c *change) error {
	puts := make([]*entry, 0, len(c.entries))
	var deletes []*entry
	seen := make(map[string]struct{}, len(c.entries))
	var partial map[string]*entry // the puts that leave out values, by key
	for _, e := range slices.Backward(c.entries) {
		before, key := len(seen), c.batch.bytes(e.key)
		switch seen[string(key)] = struct{}{}; {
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
			partial[string(key)], puts = e, append(puts, e)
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
func (c *change) each(entries []*entry, write func(rows dest.Rows, defaulted []dest.Column) error) error {
	var owned, varying []int
	for column, described := range c.layout.Columns {
		if _, ok := slices.BinarySearch(c.owned, described.Name); ok && !described.Generated {
			leaves := func(e *entry) bool { return c.batch.cell(e, column) == unchanged() }
			if owned = append(owned, column); described.HasDefault || c.target.cfg.Debezium && slices.ContainsFunc(entries, leaves) {
				varying = append(varying, column)
			}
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

func (c *change) treatment(e *entry, column int) byte {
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
func (c *change) groups(entries []*entry, columns []int) [][]*entry {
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
			at, index[string(mask)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], e)
	}
	return groups
}
