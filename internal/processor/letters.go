package processor

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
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

const (
	// outputLetters is the name under which results that Kafka cannot take are parked.
	outputLetters = "output"
	// letterKind is a row's LetterKind, in SQL.
	letterKind = "CASE WHEN sink = '" + outputLetters + "' THEN 'result' " +
		"WHEN starts_with(reason, '" + dest.LatePrefix + "') THEN 'late' ELSE 'bad' END"
	// pageOfLetters follows the table's key, so no page reads the rows of an earlier one again.
	pageOfLetters = "WHERE (sink, id) > ($1, $2) AND $3 IN ('', " + letterKind + ") ORDER BY sink, id LIMIT $4"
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
	s, err := p.storedState(ctx)
	var last Letter
	for more := s.Status != Absent; more && err == nil; {
		var page []Letter
		err = p.Transact(ctx, func(conn *pgx.Conn) (err error) {
			page, err = p.readLetters(ctx, conn, pageOfLetters, last.Input, last.ID, string(kind), sink.LettersPage)
			return err
		})
		for i := 0; i < len(page) && err == nil; i++ {
			last = page[i]
			err = each(last)
		}
		more = len(page) == sink.LettersPage
	}
	return err
}

// DropLetters removes the letters of a kind, in transactions that are short however many there are.
func (p *Processor) DropLetters(ctx context.Context, kind LetterKind) (dropped int64, _ error) {
	statement := fmt.Sprintf(`WITH gone AS (DELETE FROM %[1]s WHERE (sink, id) IN (SELECT sink, id FROM %[1]s %s) RETURNING sink, id)
		SELECT count(*), coalesce(max(sink), ''), coalesce(max(id) FILTER (WHERE sink = (SELECT max(sink) FROM gone)), 0) FROM gone`,
		p.Table("dead_letters"), pageOfLetters)
	s, err := p.storedState(ctx)
	var last Letter
	for more := s.Status != Absent; more && err == nil; {
		var n int64
		err = p.Transact(ctx, func(conn *pgx.Conn) error {
			return conn.QueryRow(ctx, statement, last.Input, last.ID, string(kind), sweepRows).Scan(&n, &last.Input, &last.ID)
		})
		dropped += n
		more = n == sweepRows
	}
	return dropped, err
}
