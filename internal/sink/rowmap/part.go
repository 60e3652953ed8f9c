package rowmap

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// Part is the entries of a batch that go into one write.
type Part struct {
	batch   *Batch
	entries []entry
}

// Part returns the entries from one index up to another.
func (b *Batch) Part(from, to int) Part { return Part{b, b.entries[from:to]} }

// Tables returns the newest description of each table that the entries were converted
// for. Bad entries count too, since a column's new type may take what the old one refused.
func (p Part) Tables() (tables []*dest.Table) {
	var last *layout
	for i := range slices.Backward(p.entries) {
		l := p.entries[i].layout
		if l == nil || l == last {
			continue
		}
		last = l
		if !slices.ContainsFunc(tables, func(t *dest.Table) bool { return t.Name == l.Name }) {
			tables = append(tables, l.Table)
		}
	}
	return tables
}

// DeletesWithoutTable returns the deletes that have no row, because they came before their table was made.
func (p Part) DeletesWithoutTable() (deletes []*kgo.Record) {
	for i := range p.entries {
		if e := &p.entries[i]; e.op == opDelete && e.layout == nil && e.bad == nil && e.record.Key != nil {
			deletes = append(deletes, e.record)
		}
	}
	return deletes
}

// ChangeBuilder sorts entries into changes. It remembers which columns of a mirror records
// have filled, since a record that lacks one of those clears it, and the others are someone else's.
type ChangeBuilder struct {
	cfg   *settings
	owned map[string][]string // by table: the Columns of all its cursors
}

// NewChangeBuilder goes on from the stored cursors.
func (t *Tables) NewChangeBuilder(stored sink.Cursors) *ChangeBuilder {
	cb := &ChangeBuilder{t.cfg, map[string][]string{}}
	cb.Observe(stored)
	return cb
}

// Observe takes in the columns that some stored cursors say records have filled.
func (cb *ChangeBuilder) Observe(stored sink.Cursors) {
	for _, at := range stored {
		cb.owned[at.Table] = union(cb.owned[at.Table], at.Columns)
	}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// Changes sorts the entries that have a row by their table.
func (cb *ChangeBuilder) Changes(p Part) (changes []*Change) {
	var c *Change
	for i := range p.entries {
		e := &p.entries[i]
		if e.layout == nil || e.bad != nil {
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
		if cb.cfg.mirror {
			c.owned = union(c.owned, cb.owned[c.layout.Name.String()])
		}
	}
	return changes
}

// Prepare is Changes for a commit. It notes in the cursors that follow the entries
// where their rows go, which columns those fill, and how their keys were read.
func (cb *ChangeBuilder) Prepare(p Part, reached sink.Cursors) []*Change {
	changes := cb.Changes(p)
	for _, c := range changes {
		for i, e := range c.entries {
			if partition := sink.PartitionOf(e.record); i == 0 || partition != sink.PartitionOf(c.entries[i-1].record) {
				reached[partition] = c.noteIn(reached[partition])
			}
		}
	}
	for partition, at := range reached {
		at.KeyFormat = cmp.Or(p.batch.keyFormats[partition.Topic], at.KeyFormat)
		if cb.cfg.statedKeyFormat() != "" {
			at.KeyFormat = ""
		}
		reached[partition] = at
	}
	return changes
}

// NoteNewColumns reports whether a change is the first to fill some column of a mirror, and returns a cursor that says so.
func (cb *ChangeBuilder) NoteNewColumns(c *Change, at sink.Cursor) (_ sink.Cursor, isFirst bool) {
	return c.noteIn(at), cb.cfg.mirror && !slices.Equal(c.owned, cb.owned[c.layout.Name.String()])
}

func (c *Change) noteIn(at sink.Cursor) sink.Cursor {
	at.Table = c.layout.Name.String()
	if c.target.cfg.mirror {
		at.Columns = c.owned
	}
	return at
}
