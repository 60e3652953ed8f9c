package processor

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// LetterKind says why something is parked, and so what can be done about it.
type LetterKind string

// The kinds.
const (
	BadRecord     LetterKind = "bad"
	LateRecord    LetterKind = "late"
	RefusedResult LetterKind = "result"
)

// letterKind is a row's LetterKind, in SQL.
const letterKind = "CASE WHEN sink = '" + OutputLetters + "' THEN 'result' WHEN starts_with(reason, '" + dest.LatePrefix + "') THEN 'late' ELSE 'bad' END"

// lettersPage is small, because a letter holds its record.
const lettersPage = 50

// Letter is a parked record or result. A result has the partition and the offset -1.
type Letter struct {
	dest.Letter
	Input string // or OutputLetters
	Kind  LetterKind
}

// readLetters takes what follows FROM.
func (p *Processor) readLetters(ctx context.Context, conn *pgx.Conn, clauses string, args ...any) ([]Letter, error) {
	rows, _ := conn.Query(ctx, "SELECT id, parked_at, topic, kafka_partition, kafka_offset, record_key, record_value, reason, superseded, sink, "+
		letterKind+" FROM "+p.table("dead_letters")+" "+clauses, args...) // CollectRows reports its error
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (l Letter, _ error) {
		err := row.Scan(&l.ID, &l.At, &l.Topic, &l.Partition, &l.Offset, &l.Key, &l.Value, &l.Reason, &l.Superseded, &l.Input, &l.Kind)
		l.At = l.At.UTC()
		return l, err
	})
}

// Letters hands over the letters of a kind, or with "" of all: input by input, the oldest
// first. They may be those of an earlier statement.
func (p *Processor) Letters(ctx context.Context, kind LetterKind, each func(Letter) error) error {
	return p.inPages(ctx, kind, func(input string, after int64) (last int64, more bool, _ error) {
		var page []Letter
		err := p.transact(ctx, func(conn *pgx.Conn) (err error) {
			page, err = p.readLetters(ctx, conn, pageOfLetters, input, after, string(kind), lettersPage)
			return err
		})
		for i := 0; i < len(page) && err == nil; i++ {
			last, err = page[i].ID, each(page[i])
		}
		return last, len(page) == lettersPage, err
	})
}

// DropLetters removes the letters of a kind, in transactions that are short however many there are.
func (p *Processor) DropLetters(ctx context.Context, kind LetterKind) (dropped int64, _ error) {
	statement := fmt.Sprintf(`WITH gone AS (DELETE FROM %[1]s WHERE sink = $1 AND id = ANY (ARRAY(SELECT id FROM %[1]s %s)) RETURNING id)
		SELECT count(*), coalesce(max(id), 0) FROM gone`, p.table("dead_letters"), pageOfLetters)
	err := p.inPages(ctx, kind, func(input string, after int64) (last int64, more bool, _ error) {
		var n int64
		err := p.transact(ctx, func(conn *pgx.Conn) error {
			return conn.QueryRow(ctx, statement, input, after, string(kind), sweepRows).Scan(&n, &last)
		})
		dropped += n
		return last, n == sweepRows, err
	})
	return dropped, err
}

const pageOfLetters = "WHERE sink = $1 AND id > $2 AND $3 IN ('', " + letterKind + ") ORDER BY id LIMIT $4"

// inPages goes by input and then by id, as the table's key does.
func (p *Processor) inPages(ctx context.Context, kind LetterKind, page func(input string, after int64) (last int64, more bool, _ error)) error {
	ledger, err := p.Ledger(ctx, 0)
	var inputs []string
	for _, parked := range ledger.Parked {
		if kind == "" || kind == parked.Kind {
			inputs = append(inputs, parked.Input)
		}
	}
	for _, input := range slices.Compact(slices.Sorted(slices.Values(inputs))) {
		for after, more := int64(0), true; more && err == nil; {
			after, more, err = page(input, after)
		}
	}
	return err
}

// Retry hands the letters of one kind to the processor again, as if they had just
// arrived. It may be running meanwhile. Their results wait in the outbox for a publisher.
func (p *Processor) Retry(ctx context.Context, cluster *kafka.Cluster, kind LetterKind,
	failed func(letter dest.Letter, reason string)) (all sink.Retried, _ error) {
	if kind == RefusedResult {
		return all, health.Usagef("a parked result is not published again, since it could replace a newer one").
			WithFix("mend the cause; a group's next record then publishes its result, and `auditrelay processors rebuild %s` all of them", p.Name())
	}
	job, err := p.Attach(ctx, cluster)
	if job == nil {
		return all, err
	}
	job.Retrying = true
	// The tables first, as at a start, so that the stream's records join their rows.
	for _, in := range slices.Backward(job.Inputs) {
		tap, err := job.openSink(in, nil)
		if err != nil {
			return all, err
		}
		outcome, err := tap.RetryTapped(ctx, cluster, kind == LateRecord, failed)
		tap.Close()
		if err != nil {
			return all, err
		}
		all.Applied += outcome.Applied
		all.Superseded += outcome.Superseded
		all.Failed += outcome.Failed
	}
	return all, nil
}
