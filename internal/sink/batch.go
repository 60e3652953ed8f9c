package sink

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// batchMemory bounds a batch, with the records that it was made from. One more
// record may take it past that.
const batchMemory = 6 << 20

// batch is a run of records and their rows. The text of every cell lies in one
// buffer, so a warm batch allocates nothing and gives the collector little to scan.
type batch struct {
	entries []entry
	cells   []span
	text    []byte
	fetched int // the memory that the records take

	keyFormats keyFormats // that its records were read in
}

// entry is what one record asks of its table.
type entry struct {
	record *kgo.Record
	target *target // nil for a transaction's marker, which only moves the offset
	layout *layout // nil if there is nothing to write
	first  int     // where its cells begin: one for each column of the layout
	key    span    // in a mirror, the cells of its key, joined
	bad    error   // why it cannot be applied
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

func newBatch() *batch { return &batch{text: make([]byte, 1)} } // no span starts at 0

func (b *batch) reset() {
	clear(b.entries)
	b.entries, b.cells, b.text, b.fetched = b.entries[:0], b.cells[:0], b.text[:1], 0
	if cap(b.text) > 2*batchMemory {
		b.text = make([]byte, 1)
	}
}

func (b *batch) add(e entry) {
	b.entries = append(b.entries, e)
	b.fetched += kafka.RecordOverhead + len(e.record.Key) + len(e.record.Value)
	for _, h := range e.record.Headers {
		b.fetched += len(h.Key) + len(h.Value)
	}
}

func (b *batch) isFull() bool {
	const entrySize, spanSize = 64, 8
	return b.fetched+len(b.text)+entrySize*len(b.entries)+spanSize*len(b.cells) >= batchMemory
}

// extend takes the text with something added, and returns the span of that.
func (b *batch) extend(longer []byte) span {
	s := span{int32(len(b.text)), int32(len(longer))}
	b.text = longer
	return s
}

// bytes returns nil for a span that is not filled.
func (b *batch) bytes(s span) []byte {
	if !s.filled() {
		return nil
	}
	return b.text[s.start:s.end]
}

// cell also takes a column that was added after the entry was made.
func (b *batch) cell(e *entry, column int) span {
	if column >= len(e.layout.Columns) {
		return span{}
	}
	return b.cells[e.first+column]
}

func (b *batch) cellsOf(e *entry) []span { return b.cells[e.first:][:len(e.layout.Columns)] }

// isPartial reports whether an entry leaves some value unchanged.
func (b *batch) isPartial(e *entry) bool {
	return e.layout != nil && slices.Contains(b.cellsOf(e), unchanged())
}

// widened returns a copy of an entry, with cells of its own for a later layout.
func (b *batch) widened(e *entry, l *layout) *entry {
	wide := *e
	wide.layout, wide.first = l, len(b.cells)
	for column := range l.Columns {
		b.cells = append(b.cells, b.cell(e, column))
	}
	return &wide
}

// inherit fills what an entry left unchanged from an earlier one of its key.
func (b *batch) inherit(e, earlier *entry) {
	cells := b.cellsOf(e)
	for column, cell := range cells {
		if cell == unchanged() {
			cells[column] = b.cell(earlier, column) // a delete has none, which clears the column
		}
	}
}

// copyCell takes in a cell of another batch.
func (b *batch) copyCell(from *batch, cell span) span {
	if !cell.filled() {
		return cell
	}
	return b.extend(append(b.text, from.bytes(cell)...))
}

// joinKey returns an entry's key as one span.
func (b *batch) joinKey(e *entry) span {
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
func (b *batch) rows(l *layout, columns []int, entries []*entry) dest.Rows {
	cells := make([][]byte, len(columns))
	return dest.Rows{Columns: l.pick(columns), Len: len(entries), Row: func(i int) [][]byte {
		for at, column := range columns {
			cells[at] = b.bytes(b.cell(entries[i], column))
		}
		return cells
	}}
}

// rowKeys returns the digests by which a dead letter may know an entry's row,
// the best first. The bytes of the record's key serve when nothing else could be
// read, unless the config says that they are not what identifies a row.
//
// Digests are stored, so how they are made may never change.
func (b *batch) rowKeys(e *entry) [][]byte {
	if e.target == nil {
		return nil
	}
	var keys [][]byte
	if e.key.filled() {
		if e.op != opUpdate && b.isPartial(e) {
			// A new row that lacks values stays parked until a whole one, or a delete, follows.
			return [][]byte{e.digest('w', b.bytes(e.key))}
		}
		keys = append(keys, e.digest('c', b.bytes(e.key)))
	}
	if e.record.Key != nil && e.target.keyedByRecord() {
		keys = append(keys, e.digest('k', e.record.Key))
	}
	return keys
}

// supersededKeys returns the row keys of the letters that an entry makes needless.
func (b *batch) supersededKeys(e *entry) [][]byte {
	switch {
	case e.target == nil || !e.target.cfg.Debezium:
		return b.rowKeys(e)
	case !e.whole: // a letter may have the only copy of a value that this event leaves out
		return nil
	case e.bad == nil && e.key.filled() && !b.isPartial(e):
		return append(b.rowKeys(e), e.digest('w', b.bytes(e.key)))
	default:
		return b.rowKeys(e)
	}
}

func (e *entry) digest(kind byte, key []byte) []byte {
	sum := sha256.Sum256(append(append([]byte(e.target.name.Table), 0, kind), key...))
	return sum[:dest.RowKeySize]
}
