package processor

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// ErrRebuilt ends a Job whose state has been replaced. Open another.
var ErrRebuilt = errors.New("the processor's state has been rebuilt or dropped")

// Job is a plan, bound to one generation of the state.
type Job struct {
	*Processor
	*Plan
	generation string
	// Retrying says that the records are dead letters, which move no clock. They come out of turn,
	// and may lack the timestamp that keeps one that is dated ahead from closing a backlog's windows.
	Retrying bool

	publishFailure atomic.Pointer[error] // since this instance last published
}

func (p *Processor) newJob(plan *Plan, generation string) *Job {
	j := &Job{Processor: p, Plan: plan, generation: generation}
	plan.Inputs[0].Tap.Process = j.process
	return j
}

// Sink returns the settings of the sink that feeds an input.
func (p *Processor) Sink(in *Input) config.Sink {
	settings := p.cfg.Input(in.Topic)
	return config.Sink{Name: p.cfg.Name, Topics: []string{in.Topic}, Format: settings.Format, KeyFormat: settings.KeyFormat, Park: p.cfg.Park}
}

// Guard keeps whoever uses a database from writing to the state of another generation,
// whose tables have the same names and may mean something else.
func (j *Job) Guard(db dest.Database) dest.Database { return guarded{db, j} }

type guarded struct {
	dest.Database
	job *Job
}

func (g guarded) Write(ctx context.Context, do func(dest.Tx) error) error {
	return g.Database.Write(ctx, func(tx dest.Tx) error {
		var generation string
		err := tx.(dest.SQL).Conn().QueryRow(ctx, "SELECT generation, ROW("+settle+") FROM "+g.job.table("processor")).Scan(&generation, nil)
		if code := sqlState(err); code == codeNoTable || code == codeNoSchema || err == nil && generation != g.job.generation {
			return health.Stopf("%w", ErrRebuilt)
		}
		if err != nil {
			return err
		}
		return do(tx)
	})
}

func (j *Job) transact(ctx context.Context, do func(*pgx.Conn) error) error {
	defer j.meter.Since(time.Now())
	return j.Guard(j.db).Write(ctx, func(tx dest.Tx) error { return do(tx.(dest.SQL).Conn()) })
}

// process applies a batch of the stream. Copies take turns at this, by the lock on the
// table processor, so the windows need no other and the outbox's ids are in commit order.
func (j *Job) process(ctx context.Context, tx dest.Tx, rows dest.Rows) (refused map[int]error, err error) {
	session := tx.(dest.SQL)
	c, err := j.lockClocks(ctx, session.Conn())
	if err != nil {
		return nil, err
	}
	if j.Window == nil {
		return nil, j.apply(ctx, session, rows)
	}
	timely, refused := c.admit(j, rows)
	for _, why := range refused {
		if !j.cfg.Park && health.KindOf(why) == health.Park { // bad, and not just late
			return nil, why
		}
	}
	if timely.Len > 0 {
		err = j.apply(ctx, session, timely)
	}
	if err == nil && !j.Retrying {
		_, err = session.Conn().Exec(ctx, "UPDATE "+j.table("processor")+" SET clocks = $1", c.json())
	}
	return refused, err
}

// apply blames a record for a complaint about syntax that is not about the statement's:
// functions such as to_tsquery make those of their arguments.
func (j *Job) apply(ctx context.Context, session dest.SQL, rows dest.Rows) error {
	err := session.Over(ctx, rows, j.Batch)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Position == 0 && (pgErr.Code == codeSyntax || pgErr.Code == codeUnsupported) {
		return health.Parkf("PostgreSQL: %w", pgErr)
	}
	return err
}

// withPanes shows some of a batch's rows, each with its pane.
func withPanes(rows dest.Rows, kept []int, panes []int64) dest.Rows {
	cells := make([][]byte, len(panes))
	for i, pane := range panes {
		if i > 0 && pane == panes[i-1] {
			cells[i] = cells[i-1]
		} else {
			cells[i] = strconv.AppendInt(nil, pane, 10)
		}
	}
	some := dest.Rows{Columns: rows.Columns, Len: len(kept), Row: func(i int) [][]byte { return rows.Row(kept[i]) }}
	return withColumn(some, dest.Column{Name: "pane", SQLType: "bigint"}, cells)
}

func withColumn(rows dest.Rows, column dest.Column, cells [][]byte) dest.Rows {
	var row [][]byte
	return dest.Rows{
		Columns: append(slices.Clone(rows.Columns), column),
		Len:     rows.Len,
		Row: func(i int) [][]byte {
			row = append(append(row[:0], rows.Row(i)...), cells[i])
			return row
		},
	}
}
