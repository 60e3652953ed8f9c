package postgres

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
)

// live begins a condition on the row keys of the letters that are not superseded.
const live = " WHERE sink = $1 AND NOT superseded AND row_key "

func (d *Database) newLedger(sink string) sqldest.Ledger {
	return sqldest.Ledger{
		DB: d, Sink: sink, LettersSQL: d.selectLetters,
		OffsetsSQL: "SELECT topic, kafka_partition, next_offset, state FROM " + qualified(d.offsets) + " WHERE sink = $1",
		ParkedSQL:  "SELECT count(*) FROM " + qualified(d.letters) + " WHERE sink = $1",
		LiveSQL:    "SELECT EXISTS (SELECT FROM " + qualified(d.letters) + live + "IS NOT NULL)",
	}
}

func (d *Database) selectLetters(rowKeys [][]byte, after int64, limit int) (string, []any) {
	where, args := " WHERE sink = $1 AND id > $2", []any{d.Sink, after, limit}
	if len(rowKeys) > 0 {
		where += " AND NOT superseded AND row_key = ANY ($4::bytea[])"
		args = append(args, rowKeys)
	}
	// JSON writes a time the same whatever the session's DateStyle.
	return `SELECT id, to_json(parked_at), topic, kafka_partition, kafka_offset, record_key, record_value, reason, row_key, superseded
		FROM ` + qualified(d.letters) + where + " ORDER BY id LIMIT $3", args
}

func (d *Database) insertOffset() string {
	return "INSERT INTO " + qualified(d.offsets) + " (sink, topic, kafka_partition, next_offset, state) VALUES ($1, $2, $3, $4, $5)"
}

func (t tx) Advance(ctx context.Context, moves []dest.Move) error {
	insert := t.insertOffset() + " ON CONFLICT DO NOTHING"
	update := "UPDATE " + qualified(t.offsets) + ` SET next_offset = $4, state = $5
		WHERE sink = $1 AND topic = $2 AND kafka_partition = $3 AND $6::bigint IN (next_offset, $7)`
	var batch pgx.Batch
	for _, m := range moves {
		if m.From == dest.Nowhere {
			batch.Queue(insert, t.Sink, m.Topic, m.Partition, m.Next, m.State).Exec(wantOneRow)
		} else {
			batch.Queue(update, t.Sink, m.Topic, m.Partition, m.Next, m.State, m.From, dest.Anywhere).Exec(wantOneRow)
		}
	}
	return t.conn.SendBatch(ctx, &batch).Close()
}

func wantOneRow(tag pgconn.CommandTag) error {
	if tag.RowsAffected() != 1 {
		return dest.ErrMoved
	}
	return nil
}

func (t tx) Park(ctx context.Context, letters []dest.Letter) error {
	return t.parkAt(ctx, letters, nil)
}

func (t tx) parkAt(ctx context.Context, letters []dest.Letter, at *time.Time) error {
	insert := "INSERT INTO " + qualified(t.letters) + `
		(sink, topic, kafka_partition, kafka_offset, record_key, record_value, reason, row_key, superseded, parked_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, coalesce($10, now()))`
	var batch pgx.Batch
	for _, l := range letters {
		batch.Queue(insert, t.Sink, l.Topic, l.Partition, l.Offset, l.Key, l.Value, l.Reason, l.RowKey, l.Superseded, at)
	}
	return t.conn.SendBatch(ctx, &batch).Close()
}

func (t tx) Supersede(ctx context.Context, rowKeys func() [][]byte) error {
	var some bool
	if err := t.conn.QueryRow(ctx, t.LiveSQL, t.Sink).Scan(&some); err != nil || !some {
		return err
	}
	update := "UPDATE " + qualified(t.letters) + " SET superseded = true, " + dest.EraseLetter
	return t.exec(ctx, update+live+"= ANY ($2::bytea[])", t.Sink, rowKeys())
}

func (t tx) Unpark(ctx context.Context, letter dest.Letter) error {
	tag, err := t.conn.Exec(ctx, "DELETE FROM "+qualified(t.letters)+" WHERE sink = $1 AND id = $2 AND superseded = $3",
		t.Sink, letter.ID, letter.Superseded)
	return cmp.Or(err, wantOneRow(tag))
}
