package bigquery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	bq "google.golang.org/api/bigquery/v2"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// These are the kinds of row in the table of letters.
const (
	letterRow  = "letter"  // written before its load, and hidden until that has happened
	storedRow  = "stored"  // the load with this stamp has happened
	retriedRow = "retried" // the letter has been staged after all
)

const (
	// maxRetried keeps a row within the 10 MB of a request for a job, even as base64.
	maxRetried = 7_000_000
	idsAtOnce  = 10_000
)

func letterColumns() []dest.Column {
	return []dest.Column{
		column("sink", row.String), column("kind", row.String), column("id", row.Long), column("parked_at", row.Timestamp),
		column("topic", row.String), column("kafka_partition", row.Long), column("kafka_offset", row.Long),
		column("record_key", row.Bytes), column("record_value", row.Bytes), column("reason", row.String),
	}
}

// letterIDs stands in for the sequence that BigQuery lacks. An ID is a time, and ten
// bits that tell instances apart. Until 2052 it is below 2^53, and so exact in JavaScript.
type letterIDs struct {
	instance int64
	mu       sync.Mutex
	tick     int64
}

func (l *letterIDs) next(now time.Time) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tick = max(l.tick+1, now.Sub(time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)).Microseconds()/100)
	return l.tick<<10 | l.instance
}

// storeHiddenLetters stores the letters of a load that has yet to happen. They do not count until showLetters.
func (w *Warehouse) storeHiddenLetters(ctx context.Context, letters []dest.Letter, at stamp) error {
	rows := make([][][]byte, len(letters))
	for i := range letters {
		l := &letters[i]
		l.ID, l.At = w.letterIDs.next(w.now()), at.time()
		rows[i] = cellsOf(w.sink, letterRow, l.ID, at, l.Topic, l.Partition, l.Offset, l.Key, l.Value, l.Reason)
	}
	return w.toLetters.record(ctx, letterColumns(), rows)
}

// showLetters makes the letters of some intents count, once their loads have happened.
func (w *Warehouse) showLetters(ctx context.Context, intents []entry) error {
	var rows [][][]byte
	for _, e := range intents {
		if e.letters {
			rows = append(rows, cellsOf(w.sink, storedRow, nil, e.at, e.Topic, e.Number, nil, nil, nil, nil))
		}
	}
	return w.toLetters.record(ctx, letterColumns(), rows)
}

// selectLetters selects some columns, id among them, of each letter that counts.
func (w *Warehouse) selectLetters(columns string) string {
	return fmt.Sprintf(`SELECT %s FROM %s WHERE sink = %s
  QUALIFY kind = 'letter' AND COUNTIF(kind = 'stored') OVER (PARTITION BY topic, kafka_partition, parked_at) > 0
    AND COUNTIF(kind = 'retried') OVER (PARTITION BY topic, kafka_partition, parked_at, kafka_offset) = 0
    AND ROW_NUMBER() OVER (PARTITION BY topic, kafka_partition, parked_at, kafka_offset, kind ORDER BY id) = 1`,
		columns, w.qualified(w.letters), literal(w.sink))
}

// Letters implements dest.Store.
func (w *Warehouse) Letters(ctx context.Context, after int64, limit int) ([]dest.Letter, error) {
	columns := "id, UNIX_MICROS(parked_at) AS micros, topic, kafka_partition, kafka_offset, record_key, record_value, reason"
	query := fmt.Sprintf("SELECT * FROM (%s)\nWHERE id > %d ORDER BY id LIMIT %d", w.selectLetters(columns), after, limit)
	return collect(ctx, w.client, query, func(l *dest.Letter) []any {
		return []any{&l.ID, &l.At, &l.Topic, &l.Partition, &l.Offset, &l.Key, &l.Value, &l.Reason}
	})
}

// Parked implements dest.Store.
func (w *Warehouse) Parked(ctx context.Context) (int64, error) { return w.countLetters(ctx, "TRUE") }

func (w *Warehouse) countLetters(ctx context.Context, where string) (int64, error) {
	counts, err := collect(ctx, w.client, fmt.Sprintf("SELECT COUNT(*) FROM (%s)\nWHERE %s", w.selectLetters("id"), where),
		func(n *int64) []any { return []any{n} })
	if len(counts) == 0 {
		return 0, err
	}
	return counts[0], nil
}

// Discard implements dest.Warehouse.
func (w *Warehouse) Discard(ctx context.Context, ids []int64) error {
	for some := range slices.Chunk(ids, idsAtOnce) {
		err := w.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE sink = %s AND id IN (%s)",
			w.qualified(w.letters), literal(w.sink), sqldest.List(some, func(id int64) string { return strconv.FormatInt(id, 10) })))
		if err != nil {
			return err
		}
	}
	return nil
}

// Restage implements dest.Warehouse. It is rare enough to be all DML, and so one transaction.
func (w *Warehouse) Restage(ctx context.Context, letter dest.Letter, staging *dest.Table, rows dest.Rows, _ time.Duration) error {
	p, at := dest.Partition{Topic: letter.Topic, Number: letter.Partition}, stamp(letter.At.UnixMicro())
	insert, parameters, err := w.insertRow(staging.Name, rows, at)
	if err != nil {
		return err
	}
	err = retryIfBusy(ctx, func() error {
		// A rival's retry after this read changes the marks, so the transaction would fail.
		marks, err := w.readMarks(ctx, staging.Name)
		if err != nil {
			return err
		}
		m := marks.of(p)
		switch n, err := w.countLetters(ctx, fmt.Sprint("id = ", letter.ID)); {
		case err != nil:
			return err
		case n == 0:
			return health.Waitf("%w", dest.ErrMoved)
		case m.ExpiredAt >= at:
			return sqldest.ExpiredError()
		}
		m.MergedAt = min(m.MergedAt, at-1)
		m.RestagedAt = max(m.RestagedAt, at)
		m.Next = min(m.Next, letter.Offset)
		next := w.successor(marks, m)
		retried := fmt.Sprintf(
			"INSERT INTO %s (sink, kind, id, parked_at, topic, kafka_partition, kafka_offset)\nVALUES (%s, '%s', %d, %s, %s, %d, %d)",
			w.qualified(w.letters), literal(w.sink), retriedRow, letter.ID, at.literal(), literal(p.Topic), p.Number, letter.Offset)
		return w.exec(ctx, w.transaction(staging.Name, marks, next, "", insert, retried, w.insertMark(next.turn, m)), parameters...)
	})
	if job, ok := errors.AsType[*jobError](err); ok && health.Halts(err) && job.reason == "invalidQuery" {
		return health.Parkf("BigQuery refuses the row: %w", job)
	} else if err == nil {
		_ = w.Discard(ctx, []int64{letter.ID}) // it is hidden already; this only frees its bytes
	}
	return err
}

// insertRow writes the INSERT of a letter's one row.
func (w *Warehouse) insertRow(staging dest.Name, rows dest.Rows, at stamp) (statement string, parameters []*bq.QueryParameter, err error) {
	if b, err := newBatch(rows, at); err != nil {
		return "", nil, err
	} else if len(b.rows[0]) > maxRetried {
		return "", nil, health.Parkf("it is larger than the %d MB that can be retried; rewind with `cursor set`", maxRetried/1_000_000)
	}
	names, values := []string{dest.StagedAt}, []string{at.literal()}
	for i, cell := range rows.Row(0) {
		if cell == nil {
			continue
		}
		c, name := rows.Columns[i], fmt.Sprint("c", i)
		names = append(names, quote(storedName(c.Name)))
		values = append(values, fromText(c, "@"+name))
		parameters = append(parameters, &bq.QueryParameter{
			Name: name, ParameterType: &bq.QueryParameterType{Type: "STRING"},
			ParameterValue: &bq.QueryParameterValue{Value: textOf(c, cell), ForceSendFields: []string{"Value"}},
		})
	}
	statement = fmt.Sprintf("INSERT INTO %s (%s)\nVALUES (%s)", w.qualified(staging), strings.Join(names, ", "), strings.Join(values, ", "))
	return statement, parameters, nil
}
