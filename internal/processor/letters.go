package processor

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
)

// LetterKind says why something is parked, and so what can be done about it.
type LetterKind string

// The kinds.
const (
	BadRecord     LetterKind = "bad"
	LateRecord    LetterKind = "late"
	RefusedResult LetterKind = "result"
)

const (
	// outputLetters is the name under which results that Kafka cannot take are parked.
	outputLetters = "output"
	// letterKind is a row's LetterKind, in SQL.
	letterKind = "CASE WHEN sink = '" + outputLetters + "' THEN 'result' " +
		"WHEN starts_with(reason, '" + dest.LatePrefix + "') THEN 'late' ELSE 'bad' END"
	pageOfLetters = "WHERE sink = $1 AND id > $2 AND $3 IN ('', " + letterKind + ") ORDER BY id LIMIT $4"
	// lettersPage is small, because a letter holds its record.
	lettersPage = 50
)

// Letter is a parked record or result. A result has the partition and the offset -1.
type Letter struct {
	dest.Letter
	Input string // "output" for a result
	Kind  LetterKind
}

// readLetters selects letters with the clauses that follow FROM.
func (p *Processor) readLetters(ctx context.Context, conn *pgx.Conn, clauses string, args ...any) ([]Letter, error) {
	rows, _ := conn.Query(ctx, "SELECT id, parked_at, topic, kafka_partition, kafka_offset, record_key, record_value, "+
		"reason, superseded, sink, "+letterKind+" FROM "+p.Table("dead_letters")+" "+clauses, args...) // CollectRows reports its error.
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (l Letter, _ error) {
		err := row.Scan(&l.ID, &l.At, &l.Topic, &l.Partition, &l.Offset, &l.Key, &l.Value, &l.Reason, &l.Superseded, &l.Input, &l.Kind)
		l.At = l.At.UTC()
		return l, err
	})
}

// Letters hands over the letters of a kind, or with "" of all: input by input, the oldest
// first. They may be those of an earlier statement.
func (p *Processor) Letters(ctx context.Context, kind LetterKind, each func(Letter) error) error {
	return p.inPages(ctx, func(input string, after int64) (last int64, more bool, _ error) {
		var page []Letter
		err := p.Transact(ctx, func(conn *pgx.Conn) (err error) {
			page, err = p.readLetters(ctx, conn, pageOfLetters, input, after, string(kind), lettersPage)
			return err
		})
		for i := 0; i < len(page) && err == nil; i++ {
			last = page[i].ID
			err = each(page[i])
		}
		return last, len(page) == lettersPage, err
	})
}

// DropLetters removes the letters of a kind, in transactions that are short however many there are.
func (p *Processor) DropLetters(ctx context.Context, kind LetterKind) (dropped int64, _ error) {
	statement := fmt.Sprintf(`WITH gone AS (DELETE FROM %[1]s WHERE sink = $1 AND id = ANY (ARRAY(SELECT id FROM %[1]s %s)) RETURNING id)
		SELECT count(*), coalesce(max(id), 0) FROM gone`, p.Table("dead_letters"), pageOfLetters)
	err := p.inPages(ctx, func(input string, after int64) (last int64, more bool, _ error) {
		var n int64
		err := p.Transact(ctx, func(conn *pgx.Conn) error {
			return conn.QueryRow(ctx, statement, input, after, string(kind), sweepRows).Scan(&n, &last)
		})
		dropped += n
		return last, n == sweepRows, err
	})
	return dropped, err
}

// inPages goes through the letters by input and then by id, as the table's key does.
func (p *Processor) inPages(ctx context.Context, page func(input string, after int64) (last int64, more bool, _ error)) error {
	var inputs []string
	err := p.Transact(ctx, func(conn *pgx.Conn) error {
		if s, _, err := p.readState(ctx, conn); s == nil {
			return err
		}
		return conn.QueryRow(ctx, "SELECT array_agg(DISTINCT sink) FROM "+p.Table("dead_letters")).Scan(&inputs)
	})
	for _, input := range slices.Sorted(slices.Values(inputs)) {
		for after, more := int64(0), true; more && err == nil; {
			after, more, err = page(input, after)
		}
	}
	return err
}
