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
)

// AddLetter makes a dead letter's record the one entry of a batch. It returns a Park error if that is still bad.
func (m *Mapper) AddLetter(ctx context.Context, b *Batch, rec *kgo.Record) error {
	b.Reset()
	if _, err := m.target(ctx, rec.Topic); err != nil {
		return err
	}
	m.isLetter = true
	err := m.Add(ctx, b, rec)
	m.isLetter = false
	switch {
	case err == nil:
		return b.entries[0].bad
	case health.Halts(err): // A sink stops so as not to lose a record, and this one is kept anyway.
		return health.Parkf("%s", strings.TrimSuffix(err.Error()+"; "+health.FixOf(err), "; "))
	default:
		return err
	}
}

var errNoRowKey = health.Parkf("its row could not be told when it was parked, so a newer record may have replaced it; " +
	"produce it again, or rewind with `cursor set`")

// CheckOrder returns a Park error unless the letter that AddLetter has put in the batch is the next that its row should get.
func (b *Batch) CheckOrder(ctx context.Context, db dest.Database, letter dest.Letter) error {
	e := &b.entries[0]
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
	if e.record.Key != nil && e.target.cfg.keyedByRecord() {
		keys = append(keys, e.digest('k', e.record.Key))
	}
	return keys
}

// supersededKeys returns the row keys of the letters that an entry makes needless.
func (b *Batch) supersededKeys(e *entry) [][]byte {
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
