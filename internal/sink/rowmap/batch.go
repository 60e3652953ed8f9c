package rowmap

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// Batch is a run of records and their rows. The text of every cell lies in one
// buffer, so a warm batch allocates nothing and gives the collector little to scan.
type Batch struct {
	entries []entry
	cells   []span
	text    []byte
	fetched int // the memory that the records take

	keyFormats keyFormats // that its records were read in
}

// entry is what one record asks of its table.
type entry struct {
	sink.Entry
	target *target // nil for a transaction's marker, which only moves the offset
	layout *layout // nil if there is nothing to write
	first  int32   // where its cells begin: one for each column of the layout
	key    span    // in a mirror, the cells of its key, joined
	op     operation
	// whole is set on a change event that is known to lack no value that an earlier one of its row could hold.
	whole bool
}

// operation is what a record does to its row.
type operation uint8

const (
	opUpsert operation = iota
	opDelete
	// Only an envelope tells these apart.
	opRead
	opInsert
	opUpdate
)

// String is stored in staging tables, so it may never change.
func (o operation) String() string {
	return [...]string{"upsert", dest.Delete, "read", "insert", "update"}[o]
}

// span is a stretch of a batch's text. The zero value is a cell that the record
// does not have.
type span struct{ start, end int32 }

func null() span { return span{-1, -1} }

// unchanged is a cell whose value the record left out, because it is as before.
func unchanged() span { return span{-2, -2} }

func (s span) present() bool { return s.start != 0 }
func (s span) filled() bool  { return s.start > 0 }

// NewBatch returns an empty batch. Its text begins with a spare byte, so that no span starts at 0.
func NewBatch() *Batch { return &Batch{text: make([]byte, 1)} }

// Reset implements sink.Batch, as do Skip, Len, Entry and IsFull.
func (b *Batch) Reset() {
	clear(b.entries)
	*b = Batch{entries: b.entries[:0], cells: b.cells[:0], text: b.text[:1], keyFormats: b.keyFormats}
	if cap(b.text) > 2*sink.BatchMemory {
		b.text = make([]byte, 1)
	}
}

func newEntry(r *kgo.Record, t *target) entry { return entry{Entry: sink.Entry{Record: r}, target: t} }

func (b *Batch) add(e entry) {
	e.Skipped, e.Empty = e.target == nil, e.layout == nil
	b.entries = append(b.entries, e)
	b.fetched += sink.MemoryOf(e.Record)
}

func (b *Batch) Skip(r *kgo.Record)      { b.add(newEntry(r, nil)) }
func (b *Batch) Len() int                { return len(b.entries) }
func (b *Batch) Entry(i int) *sink.Entry { return &b.entries[i].Entry }

// Fetched is the memory that the records take, without their rows.
func (b *Batch) Fetched() int { return b.fetched }

func (b *Batch) IsFull() bool {
	const entrySize, spanSize = 64, 8
	return b.fetched+len(b.text)+entrySize*len(b.entries)+spanSize*len(b.cells) >= sink.BatchMemory
}

// extend takes the text with something added, and returns the span of that.
func (b *Batch) extend(longer []byte) span {
	s := span{int32(len(b.text)), int32(len(longer))}
	b.text = longer
	return s
}

// bytes returns nil for a span that is not filled.
func (b *Batch) bytes(s span) []byte {
	if !s.filled() {
		return nil
	}
	return b.text[s.start:s.end]
}

// cell also takes a column that was added after the entry was made.
func (b *Batch) cell(e *entry, column int) span {
	if column >= len(e.layout.Columns) {
		return span{}
	}
	return b.cells[int(e.first)+column]
}

func (b *Batch) cellsOf(e *entry) []span { return b.cells[e.first:][:len(e.layout.Columns)] }

// isPartial reports whether an entry leaves some value unchanged.
func (b *Batch) isPartial(e *entry) bool {
	return e.layout != nil && slices.Contains(b.cellsOf(e), unchanged())
}

// widened returns a copy of an entry, with cells of its own for a later layout.
func (b *Batch) widened(e *entry, l *layout) *entry {
	wide := *e
	wide.layout, wide.first = l, int32(len(b.cells))
	for column := range l.Columns {
		b.cells = append(b.cells, b.cell(e, column))
	}
	return &wide
}

// inherit fills what an entry left unchanged from an earlier one of its key.
func (b *Batch) inherit(e, earlier *entry) {
	cells := b.cellsOf(e)
	for column, cell := range cells {
		if cell == unchanged() {
			cells[column] = b.cell(earlier, column) // a delete has none, which clears the column
		}
	}
}

// copyCell takes in a cell of another batch.
func (b *Batch) copyCell(from *Batch, cell span) span {
	if !cell.filled() {
		return cell
	}
	return b.extend(append(b.text, from.bytes(cell)...))
}

// joinKey returns an entry's key as one span.
func (b *Batch) joinKey(e *entry) span {
	if len(e.layout.key) == 1 {
		return b.cell(e, e.layout.key[0])
	}
	text := b.text
	for _, column := range e.layout.key {
		cell := b.bytes(b.cell(e, column))
		text = append(binary.AppendUvarint(text, uint64(len(cell))), cell...)
	}
	return b.extend(text)
}

// rows shows some columns of some entries to the destination.
func (b *Batch) rows(l *layout, columns []int, entries []*entry) dest.Rows {
	cells := make([][]byte, len(columns))
	return dest.Rows{Columns: l.pick(columns), Len: len(entries), Row: func(i int) [][]byte {
		for at, column := range columns {
			cells[at] = b.bytes(b.cell(entries[i], column))
		}
		return cells
	}}
}

// Part is the entries of a batch that go into one write.
type Part struct {
	batch   *Batch
	entries []entry
}

// Part returns the entries from one index up to another.
func (b *Batch) Part(from, to int) Part { return Part{b, b.entries[from:to]} }

// Tables returns the newest description of each table that the entries were converted for, other than a processor's
// input, which is never described. Bad entries count too, since a column's new type may take what the old one refused.
func (p Part) Tables() (tables []*dest.Table) {
	var last *layout
	for i := range slices.Backward(p.entries) {
		l := p.entries[i].layout
		if l == nil || l == last || l.fixed {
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
		if e := &p.entries[i]; e.op == opDelete && e.layout == nil && e.Bad == nil && e.Record.Key != nil {
			deletes = append(deletes, e.Record)
		}
	}
	return deletes
}
