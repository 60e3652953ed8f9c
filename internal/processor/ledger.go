package processor

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/kafka"
)

// Ledger is how far a processor has come, by its state.
type Ledger struct {
	Standing Standing
	// Next has each input's stored offsets.
	Next map[string]map[kafka.Partition]int64
	// Horizon is the time up to which windows are closed, or zero.
	Horizon time.Time
	// Unpublished counts the outbox. Waiting is the age of its oldest result, by the database's clock.
	Unpublished int64
	Waiting     time.Duration

	Parked []Parked
	Oldest []Letter // late records last, since many of them would hide what can be mended
}

// Parked counts the letters of one input and kind.
type Parked struct {
	Input string
	Kind  LetterKind
	Count int
}

// Count adds up the letters of a kind.
func (l Ledger) Count(kind LetterKind) (n int) {
	for _, p := range l.Parked {
		if p.Kind == kind {
			n += p.Count
		}
	}
	return n
}

// Ledger reads the state, with at most so many letters. It compiles nothing, and does not wait for a batch.
func (p *Processor) Ledger(ctx context.Context, letters int) (l Ledger, _ error) {
	err := p.transact(ctx, func(conn *pgx.Conn) error {
		l = Ledger{Standing: Absent, Next: map[string]map[kafka.Partition]int64{}}
		s, err := p.readState(ctx, conn)
		if s == nil {
			return err
		}
		if l.Standing = Current; !p.continues(s) {
			l.Standing = Changed
		}
		// In the order that records take, so that no lag means that all of them are accounted for.
		if err := p.readOffsets(ctx, conn, &l); err != nil {
			return err
		}
		if err := p.readOutbox(ctx, conn, &l); err != nil {
			return err
		}
		rows, _ := conn.Query(ctx, "SELECT sink, "+letterKind+", count(*) FROM "+p.table("dead_letters")+" GROUP BY 1, 2")
		if l.Parked, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Parked]); len(l.Parked) == 0 || letters == 0 {
			return err
		}
		l.Oldest, err = p.readLetters(ctx, conn, "ORDER BY "+letterKind+" = 'late', id LIMIT $1", letters)
		return err
	})
	return l, err
}

func (p *Processor) readOffsets(ctx context.Context, conn *pgx.Conn, l *Ledger) error {
	var input string
	var partition kafka.Partition
	var next int64
	rows, _ := conn.Query(ctx, "SELECT sink, topic, kafka_partition, next_offset FROM "+p.table("offsets"))
	_, err := pgx.ForEachRow(rows, []any{&input, &partition.Topic, &partition.Number, &next}, func() error {
		if l.Next[input] == nil {
			l.Next[input] = map[kafka.Partition]int64{}
		}
		l.Next[input][partition] = next
		return nil
	})
	return err
}

func (p *Processor) readOutbox(ctx context.Context, conn *pgx.Conn, l *Ledger) error {
	var horizon, waiting int64
	err := conn.QueryRow(ctx, "SELECT (SELECT horizon FROM "+p.table("processor")+"), count(*), "+
		"coalesce(extract(epoch FROM clock_timestamp() - min(made_at)) * 1000, 0)::bigint FROM "+p.table("outbox")).Scan(&horizon, &l.Unpublished, &waiting)
	// Until a window closes it is the least number, which is in no year that JSON has.
	if at := time.UnixMicro(horizon).UTC(); at.Year() > 0 {
		l.Horizon = at
	}
	l.Waiting = time.Duration(max(0, waiting)) * time.Millisecond
	return err
}
