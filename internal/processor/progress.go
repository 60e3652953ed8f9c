package processor

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/kafka"
)

// Progress is how far a processor has come, by its state.
type Progress struct {
	State StateStatus
	// Horizon is the time up to which windows are closed, or nil.
	Horizon *time.Time
	// Unpublished counts the outbox. Waiting is the age of its oldest result, by the database's clock.
	Unpublished int64
	Waiting     time.Duration

	Parked map[LetterKind]int
	Oldest []Letter // late records come last, since many of them would hide those that can be fixed

	offsets map[inputPartition]int64
}

type inputPartition struct {
	input     string
	partition kafka.Partition
}

// Progress reads the state, with at most so many letters. It compiles nothing, and does not wait for a batch.
func (p *Processor) Progress(ctx context.Context, letters int) (Progress, error) {
	v := Progress{Parked: map[LetterKind]int{}, offsets: map[inputPartition]int64{}}
	err := p.Transact(ctx, func(conn *pgx.Conn) (err error) {
		_, v.State, err = p.readState(ctx, conn)
		if v.State == Absent {
			return err
		}
		// The tables are read in the order in which records pass them, so that no lag means that none is on its way.
		var at inputPartition
		var next int64
		rows, _ := conn.Query(ctx, "SELECT sink, topic, kafka_partition, next_offset FROM "+p.Table("offsets"))
		_, err = pgx.ForEachRow(rows, []any{&at.input, &at.partition.Topic, &at.partition.Number, &next}, func() error {
			v.offsets[at] = next
			return nil
		})
		if err != nil {
			return err
		}
		if err := p.readOutbox(ctx, conn, &v); err != nil {
			return err
		}
		count := "SELECT coalesce(json_object_agg(kind, n), '{}') FROM (SELECT " + letterKind + " AS kind, count(*) AS n FROM " +
			p.Table("dead_letters") + " GROUP BY 1) counted"
		if err := conn.QueryRow(ctx, count).Scan(&v.Parked); err != nil || len(v.Parked) == 0 || letters == 0 {
			return err
		}
		v.Oldest, err = p.readLetters(ctx, conn, "ORDER BY "+letterKind+" = 'late', id LIMIT $1", letters)
		return err
	})
	return v, err
}

func (p *Processor) readOutbox(ctx context.Context, conn *pgx.Conn, v *Progress) error {
	var horizon, waiting int64
	query := "SELECT (SELECT horizon FROM " + p.Table("processor") + "), count(*), " +
		"coalesce(extract(epoch FROM clock_timestamp() - min(made_at)) * 1000, 0)::bigint FROM " + p.Table("outbox")
	err := conn.QueryRow(ctx, query).Scan(&horizon, &v.Unpublished, &waiting)
	// Until a window closes, the horizon is the least number, which is in no year that JSON has.
	if at := time.UnixMicro(horizon).UTC(); at.Year() > 0 {
		v.Horizon = &at
	}
	v.Waiting = time.Duration(max(0, waiting)) * time.Millisecond
	return err
}
