package rowmap

import (
	"bytes"
	"context"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// ReadLetter converts a dead letter's record. If that is still bad, it returns what it could read and a Park error.
func (m *Mapper) ReadLetter(ctx context.Context, rec *kgo.Record) (Part, error) {
	if _, err := m.convert.target(ctx, rec.Topic); err != nil {
		return Part{}, err
	}
	b := NewBatch()
	m.isLetter = true
	err := m.Add(ctx, b, rec)
	m.isLetter = false
	switch {
	case err == nil:
		return b.Part(0, 1), b.entries[0].Bad
	case health.Halts(err): // A sink stops so as not to lose a record, and this one is kept anyway.
		return Part{}, health.Parkf("%s", strings.TrimSuffix(err.Error()+"; "+health.FixOf(err), "; "))
	default:
		return Part{}, err
	}
}

var errNoRowKey = health.Parkf("its row could not be told when it was parked, so a newer record may have replaced it; " +
	"produce it again, or rewind with `cursor set`")

// CheckOrder returns a Park error unless the letter that ReadLetter has read is the next that its row should get.
func (p Part) CheckOrder(ctx context.Context, db dest.Database, letter dest.Letter) error {
	b, e := p.batch, &p.entries[0]
	if !e.target.cfg.mirror {
		return nil
	}
	rowKeys := b.earlierKeys(e)
	if !slices.ContainsFunc(rowKeys, func(key []byte) bool { return bytes.Equal(key, letter.RowKey) }) {
		return errNoRowKey
	}
	if !e.target.cfg.Debezium { // Any other record supersedes the letters before it.
		return nil
	}
	oldest, err := db.RowLetters(ctx, rowKeys, 0, 1)
	if len(oldest) > 0 && oldest[0].ID < letter.ID {
		return errBehind(oldest[0])
	}
	return err
}

// RowKey implements sink.Batch.
func (b *Batch) RowKey(i int) []byte {
	if keys := b.rowKeys(&b.entries[i]); len(keys) > 0 {
		return keys[0]
	}
	return nil
}

// Supersedes implements sink.Batch.
func (b *Batch) Supersedes(i int) [][]byte { return b.supersededKeys(&b.entries[i]) }

// SupersededKeys returns the row keys of the letters that the entries make needless.
func (p Part) SupersededKeys() (keys [][]byte) {
	for i := range p.entries {
		keys = append(keys, p.batch.supersededKeys(&p.entries[i])...)
	}
	return keys
}

// rowKeys returns the digests by which a dead letter may know an entry's row,
// the best first. The bytes of the record's key serve when nothing else could be
// read, unless the config says that they are not what identifies a row.
//
// Digests are stored, so how they are made may never change.
func (b *Batch) rowKeys(e *entry) [][]byte {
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
	if e.Record.Key != nil && e.target.cfg.keyedByRecord() {
		keys = append(keys, e.digest('k', e.Record.Key))
	}
	return keys
}

// supersededKeys returns the row keys of the letters that an entry makes needless.
func (b *Batch) supersededKeys(e *entry) [][]byte {
	switch {
	case e.target == nil || !e.target.cfg.Debezium:
		return b.rowKeys(e)
	case !e.whole: // A letter may have the only copy of a value that this event leaves out.
		return nil
	case e.Bad == nil && e.key.filled() && !b.isPartial(e):
		return append(b.rowKeys(e), e.digest('w', b.bytes(e.key)))
	default:
		return b.rowKeys(e)
	}
}

func (e *entry) digest(kind byte, key []byte) []byte {
	sum := sha256.Sum256(append(append([]byte(e.target.name.Table), 0, kind), key...))
	return sum[:dest.RowKeySize]
}

// errNotAlone is a Park error, so that the loader halves its way to the update that it is about.
var errNotAlone = health.Parkf("an update that leaves out values follows a dead letter of its row")

func errBehind(earlier dest.Letter) error {
	return health.Parkf("it waits for the dead letter of its row at offset %d, which may hold a value that it leaves out", earlier.Offset)
}

// InheritFromLetters returns the change events to write in place of some that are about to be committed to
// a mirror, and the IDs of letters to remove.
//
// A partial update leaves out what the source's row had before it, and a mirror
// lacks that if the event which set it was parked. So the update takes it from the letter,
// in a transaction of its own. If it cannot, it is parked behind the letter, and replaces
// those letters of its row that hold nothing more than it does.
//
// The letters are read ahead of the transaction. That is safe, because whoever parks another
// for the row also moves the offset, and one that is retried meanwhile writes the same values.
// A merge needs none of this, since it retries a letter in its old place.
func (m *Mapper) InheritFromLetters(ctx context.Context, db dest.Database, p Part) (_ Part, replaced []int64, _ error) {
	if !m.cfg.Debezium || !m.cfg.mirror {
		return p, nil, nil
	}
	switch follows, err := p.followsLetter(ctx, db); {
	case err != nil || !follows:
		return p, nil, err
	case len(p.entries) > 1:
		return p, nil, errNotAlone
	}
	// The entry is copied, since it must be parked as it came if the database refuses what it inherits.
	b, e := p.batch, p.entries[0]
	own := NewBatch()
	own.keyFormats = b.keyFormats
	var leftOut []int
	for column, cell := range b.cellsOf(&e) {
		if cell == unchanged() {
			leftOut = append(leftOut, column)
		}
		own.cells = append(own.cells, own.copyCell(b, cell))
	}
	e.first = 0
	e.key = own.copyCell(b, e.key)

	rowKeys := own.earlierKeys(&e)
	if m.letters == nil {
		m.letters = m.NewMapper(nil, nil, nil)
	}
	m.letters.keyFormats = b.keyFormats
	holders := map[int]dest.Letter{} // the last letter that sets each column
	pageAfter := func(id int64) ([]dest.Letter, error) { return db.RowLetters(ctx, rowKeys, id, sink.LettersPage) }
	err := sink.EachLetter(pageAfter, func(letter dest.Letter) error {
		parked, err := m.letters.ReadLetter(ctx, sink.RecordOf(letter))
		if endsWork(err) {
			return err
		}
		needed := false
		for _, column := range leftOut {
			if cell := parked.letterCell(e.layout.Columns[column].Name); cell != unchanged() {
				own.cells[column] = own.copyCell(parked.batch, cell)
				holders[column] = letter
				needed = true
			}
		}
		if !needed {
			replaced = append(replaced, letter.ID)
		}
		return nil
	})
	if err != nil || e.Bad != nil {
		return p, replaced, err
	}
	for _, column := range leftOut {
		if !own.cells[column].present() {
			return p, nil, errBehind(holders[column])
		}
	}
	e.whole = true
	return Part{own, []entry{e}}, nil, nil
}

// followsLetter reports whether a partial update among some entries may have a letter of its row before it.
// A bad one writes nothing, so it is not worth a transaction of its own, and counts only if it has one already.
func (p Part) followsLetter(ctx context.Context, db dest.Database) (bool, error) {
	b, entries := p.batch, p.entries
	var partial []*entry
	parked := map[string]bool{}
	for i := range entries {
		switch e := &entries[i]; {
		case !e.whole && (e.Bad == nil || len(entries) == 1) && b.isPartial(e):
			partial = append(partial, e)
			if len(parked) > 0 && slices.ContainsFunc(b.earlierKeys(e), func(key []byte) bool { return parked[string(key)] }) {
				return true, nil
			}
		case e.Bad != nil:
			for _, key := range b.rowKeys(e) {
				parked[string(key)] = true
			}
		}
	}
	if partial == nil {
		return false, nil
	}
	if some, err := db.HasRowLetters(ctx); !some {
		return false, err
	}
	rowKeys := slices.Concat(xslices.Map(partial, b.earlierKeys)...)
	for keys := range slices.Chunk(rowKeys, dest.MaxRowKeys) {
		if found, err := db.RowLetters(ctx, keys, 0, 1); err != nil || len(found) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// earlierKeys returns the row keys of the letters that an entry may have to follow. For a partial
// update they include that of a new row which lacked values, since the mirror then has no such row.
func (b *Batch) earlierKeys(e *entry) [][]byte {
	if e.op == opUpdate && e.key.filled() && b.isPartial(e) {
		return append(b.rowKeys(e), e.digest('w', b.bytes(e.key)))
	}
	return b.rowKeys(e)
}

// letterCell returns a cell of the letter that ReadLetter has read. The cell is not
// present if it could not be read, or if a new row lacks it.
func (p Part) letterCell(column string) span {
	if len(p.entries) == 0 || p.entries[0].layout == nil {
		return span{}
	}
	b, e := p.batch, &p.entries[0]
	if at := ColumnNamed(e.layout.Columns, column); at >= 0 && (e.op == opUpdate || b.cell(e, at) != unchanged()) {
		return b.cell(e, at)
	}
	return span{}
}
