package rowmap

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// Change is what one write does to one table.
type Change struct {
	batch   *Batch
	target  *target
	layout  *layout // the newest among the entries'
	entries []*entry
	owned   []string // the columns to write, sorted

	Refused []dest.Letter // is set by Process
}

// Name returns the table's name as the config has it.
func (c *Change) Name() dest.Name { return c.target.name }

// Layout returns the table's description, the columns that identify a row, and those that the change writes.
func (c *Change) Layout() (_ *dest.Table, key []string, written []dest.Column) {
	return c.layout.Table, c.layout.keyNames(), c.layout.pick(c.ownedColumns())
}

// Partitions returns those of the change's records, in order.
func (c *Change) Partitions() []kafka.Partition {
	partitions := xslices.Map(c.entries, func(e *entry) kafka.Partition { return sink.PartitionOf(e.Record) })
	slices.SortFunc(partitions, kafka.Partition.Compare)
	return slices.Compact(partitions)
}

func (c *Change) ownedColumns() (columns []int) {
	for column, described := range c.layout.Columns {
		if _, ok := slices.BinarySearch(c.owned, described.Name); ok || c.layout.fixed {
			columns = append(columns, column)
		}
	}
	return columns
}

// Process hands a processor a row for each entry, with every column of its input.
func (c *Change) Process(ctx context.Context, tx dest.Tx, input *dest.Input) error {
	refused, err := input.Process(ctx, tx, c.batch.rows(c.layout, c.ownedColumns(), c.entries))
	c.Refused = nil
	for _, i := range slices.Sorted(maps.Keys(refused)) {
		c.Refused = append(c.Refused, sink.LetterOf(c.entries[i].Record, refused[i]))
	}
	return err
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
	// One entry after another is written into the same buffers.
	row := make([][]byte, len(own)+len(filled))
	var stamp []byte
	return dest.Rows{Columns: append(own, c.layout.pick(filled)...), Len: len(c.entries), Row: func(i int) [][]byte {
		e := c.entries[i]
		row[0] = append(row[0][:0], e.Record.Topic...)
		row[1] = strconv.AppendInt(row[1][:0], int64(e.Record.Partition), 10)
		row[2] = strconv.AppendInt(row[2][:0], e.Record.Offset, 10)
		row[3] = nil
		if at := e.Record.Timestamp.UTC(); at.UnixMilli() >= 0 && at.Year() <= 9999 {
			stamp = at.AppendFormat(stamp[:0], "2006-01-02 15:04:05.999999")
			row[3] = stamp
		}
		row[4] = append(row[4][:0], e.op.String()...)
		row[5] = nil
		var names []string
		for at, column := range filled {
			cell := c.batch.cell(e, column)
			row[len(own)+at] = c.batch.bytes(cell)
			if cell == unchanged() {
				names = append(names, c.layout.Columns[column].Name)
			}
		}
		if names != nil {
			row[5], _ = json.Marshal(names) // it holds only text
		}
		return row
	}}
}

// Observe takes in the columns of a mirror that some stored cursors say records have filled. A record that lacks one of
// those clears it, and the others are someone else's.
func (m *Mapper) Observe(stored sink.Cursors) {
	for _, at := range stored {
		m.owned[at.Table] = union(m.owned[at.Table], at.Columns)
	}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// Changes sorts the entries that have a row by their table.
func (m *Mapper) Changes(p Part) (changes []*Change) {
	var c *Change
	for i := range p.entries {
		e := &p.entries[i]
		if e.layout == nil || e.Bad != nil {
			continue
		}
		if c == nil || c.target != e.target {
			at := slices.IndexFunc(changes, func(c *Change) bool { return c.target == e.target })
			if at < 0 {
				at = len(changes)
				changes = append(changes, &Change{batch: p.batch, target: e.target})
			}
			c = changes[at]
		}
		c.entries = append(c.entries, e)
		c.layout = e.layout
	}
	for _, c := range changes {
		c.owned = c.filled()
		if m.cfg.mirror {
			c.owned = union(c.owned, m.owned[c.layout.Name.String()])
		}
	}
	return changes
}

// Prepare is Changes for a commit. It notes in the cursors that follow the entries
// where their rows go, which columns those fill, and how their keys were read.
func (m *Mapper) Prepare(p Part, reached sink.Cursors) []*Change {
	changes := m.Changes(p)
	for _, c := range changes {
		for i, e := range c.entries {
			if partition := sink.PartitionOf(e.Record); i == 0 || partition != sink.PartitionOf(c.entries[i-1].Record) {
				reached[partition] = c.noteIn(reached[partition])
			}
		}
	}
	for partition, at := range reached {
		at.KeyFormat = cmp.Or(p.batch.keyFormats[partition.Topic], at.KeyFormat)
		if m.cfg.statedKeyFormat() != "" {
			at.KeyFormat = ""
		}
		reached[partition] = at
	}
	return changes
}

// NoteNewColumns reports whether a change is the first to fill some column of a mirror, and returns a cursor that says so.
// A processor's input fills all its columns, and needs no such note.
func (m *Mapper) NoteNewColumns(c *Change, at sink.Cursor) (_ sink.Cursor, isFirst bool) {
	return c.noteIn(at), m.cfg.mirror && !c.layout.fixed && !slices.Equal(c.owned, m.owned[c.layout.Name.String()])
}

func (c *Change) noteIn(at sink.Cursor) sink.Cursor {
	at.Table = c.layout.Name.String()
	if c.target.cfg.mirror {
		at.Columns = c.owned
	}
	return at
}
