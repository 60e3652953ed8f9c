package mysql

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
)

func (d *Database) newLedger(sink string) sqldest.Ledger {
	return sqldest.Ledger{
		DB: d.pool, Sink: sink, LettersSQL: d.selectLetters,
		OffsetsSQL: "SELECT topic, kafka_partition, next_offset, state FROM " + qualified(d.offsets) + " WHERE sink = ?",
		ParkedSQL:  "SELECT COUNT(*) FROM " + qualified(d.letters) + " WHERE sink = ?",
		LiveSQL:    "SELECT EXISTS (SELECT 1 FROM " + qualified(d.letters) + live + "IS NOT NULL)",
	}
}

func (d *Database) selectLetters(rowKeys [][]byte, after int64, limit int) (string, []any) {
	where, args := " WHERE sink = ?", []any{d.Sink}
	if len(rowKeys) > 0 {
		where, args = d.whereRowKeys(rowKeys)
	}
	return `SELECT id, parked_at, topic, kafka_partition, kafka_offset, record_key, record_value, reason, row_key, superseded
		FROM ` + qualified(d.letters) + where + " AND id > ? ORDER BY id LIMIT ?", append(args, after, limit)
}

// live begins a condition on the row keys of the letters that are not superseded.
const live = " WHERE sink = ? AND superseded = FALSE AND row_key "

func (d *Database) whereRowKeys(rowKeys [][]byte) (where string, args []any) {
	args = []any{d.Sink}
	for _, key := range rowKeys {
		args = append(args, key)
	}
	return live + "IN (" + repeat("?", ", ", len(rowKeys)) + ")", args
}

func (t *tx) Advance(ctx context.Context, moves []dest.Move) error {
	insert := "INSERT INTO " + qualified(t.offsets) + " (next_offset, state, sink, topic, kafka_partition) VALUES (?, ?, ?, ?, ?)"
	update := "UPDATE " + qualified(t.offsets) + " SET next_offset = ?, state = ? WHERE sink = ? AND topic = ? AND kafka_partition = ?"
	for _, m := range moves {
		statement, args := update, []any{m.Next, m.State, t.Sink, m.Topic, m.Partition}
		if m.From == dest.Nowhere {
			statement = insert
		} else if m.From != dest.Anywhere {
			statement += " AND next_offset = ?"
			args = append(args, m.From)
		}
		t.execOne(ctx, statement, args...)
	}
	return t.failed
}

// execOne runs a statement that must match one row, unless someone else has got there first.
func (t *tx) execOne(ctx context.Context, statement string, args ...any) {
	if matched := t.exec(ctx, statement, args...); errorNumber(t.failed) == duplicateKey || t.failed == nil && matched != 1 {
		t.failed = dest.ErrMoved
	}
}

func (t *tx) Park(ctx context.Context, letters []dest.Letter) error {
	for some := range slices.Chunk(letters, 100) {
		var args []any
		for _, l := range some {
			args = append(args, t.Sink, l.Topic, l.Partition, l.Offset, blob(l.Key), blob(l.Value), l.Reason, blob(l.RowKey), l.Superseded)
		}
		t.exec(ctx, "INSERT INTO "+qualified(t.letters)+`
			(parked_at, sink, topic, kafka_partition, kafka_offset, record_key, record_value, reason, row_key, superseded)
			VALUES `+repeat("(UTC_TIMESTAMP(6), ?, ?, ?, ?, ?, ?, ?, ?, ?)", ", ", len(some)), args...)
	}
	if health.KindOf(t.failed) == health.Park { // The letter is too large, and there is nowhere else to put it.
		return health.Stopf("cannot park a bad record: %w", t.failed)
	}
	return t.failed
}

func blob(b []byte) any {
	if b == nil {
		return nil
	}
	return string(b)
}

func (t *tx) Supersede(ctx context.Context, rowKeys func() [][]byte) error {
	var some bool
	if t.failed == nil {
		t.failed = t.conn.QueryRowContext(ctx, t.LiveSQL, t.Sink).Scan(&some)
	}
	if !some {
		return t.failed
	}
	update := "UPDATE " + qualified(t.letters) + " SET superseded = TRUE, " + dest.EraseLetter
	for keys := range slices.Chunk(rowKeys(), dest.MaxRowKeys) {
		where, args := t.whereRowKeys(keys)
		t.exec(ctx, update+where, args...)
	}
	return t.failed
}

func (t *tx) Unpark(ctx context.Context, letter dest.Letter) error {
	t.execOne(ctx, "DELETE FROM "+qualified(t.letters)+" WHERE sink = ? AND id = ? AND superseded = ?",
		t.Sink, letter.ID, letter.Superseded)
	return t.failed
}
