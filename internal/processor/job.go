package processor

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pgurl"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
)

// ErrRebuilt ends a Job whose state has been replaced. Open another.
var ErrRebuilt = errors.New("the processor's state has been rebuilt or dropped")

// Job is a processor with its plan, bound to one generation of the state.
type Job struct {
	*Processor
	Plan       *compile.Plan
	generation string
	// retrying says that the records are dead letters, which must not move the stream's clock. They come out of
	// order, and may lack their Kafka timestamp. Without that, one with a time in the future could close windows too early.
	retrying bool

	publishFailure atomic.Pointer[error] // since this instance last published
}

func (p *Processor) newJob(plan *compile.Plan, generation string) *Job {
	j := &Job{Processor: p, Plan: plan, generation: generation}
	plan.Inputs[0].Sink.Process = j.process
	return j
}

// guarded is a database that refuses to write to the state of another generation,
// whose tables have the same names and may mean something else.
type guarded struct {
	dest.Database
	job *Job
}

func (g guarded) Write(ctx context.Context, do func(dest.Tx) error) error {
	return g.Database.Write(ctx, func(tx dest.Tx) error {
		var generation string
		query := "SELECT generation, ROW(" + sessionSettings + ") FROM " + g.job.Table("processor")
		err := tx.(dest.SQL).Conn().QueryRow(ctx, query).Scan(&generation, nil)
		dropped := slices.Contains([]string{pgerrcode.UndefinedTable, pgerrcode.InvalidSchemaName}, pgurl.SQLState(err))
		if dropped || err == nil && generation != g.job.generation {
			return health.Stopf("%w", ErrRebuilt)
		}
		if err != nil {
			return err
		}
		return do(tx)
	})
}

// Write runs a transaction, unless the state has been rebuilt.
func (j *Job) Write(ctx context.Context, do func(dest.SQL) error) error {
	defer j.meter.Since(time.Now())
	return guarded{j.db, j}.Write(ctx, func(tx dest.Tx) error { return do(tx.(dest.SQL)) })
}

// Exec is Write for one statement.
func (j *Job) Exec(ctx context.Context, statement string, args ...any) error {
	return j.Write(ctx, func(tx dest.SQL) error {
		_, err := tx.Conn().Exec(ctx, statement, args...)
		return err
	})
}

// Scan is Write for a query that returns one row.
func (j *Job) Scan(ctx context.Context, query string, into ...any) error {
	return j.Write(ctx, func(tx dest.SQL) error { return tx.Conn().QueryRow(ctx, query).Scan(into...) })
}

// process applies a batch of the stream. Instances take turns at this, by the lock on the
// table processor, so the windows need no other and the outbox's ids are in commit order.
func (j *Job) process(ctx context.Context, tx dest.Tx, rows dest.Rows) (refused map[int]error, err error) {
	session := tx.(dest.SQL)
	var c clocks
	if err := session.Conn().QueryRow(ctx, j.selectClocks()+" FOR UPDATE").Scan(&c.horizon, &c.latest); err != nil {
		return nil, err
	}
	if j.Plan.Window == nil {
		return nil, j.apply(ctx, session, rows)
	}
	timely, refused := c.admit(j, rows)
	for _, why := range refused {
		if !j.cfg.Park && health.KindOf(why) == health.Park { // The record is bad, and not just late.
			return nil, why
		}
	}
	if timely.Len > 0 {
		err = j.apply(ctx, session, timely)
	}
	if err == nil && !j.retrying {
		latest, _ := json.Marshal(c.latest) // It holds only numbers.
		_, err = session.Conn().Exec(ctx, "UPDATE "+j.Table("processor")+" SET clocks = $1", string(latest))
	}
	return refused, err
}

// apply runs the plan over some rows. A syntax error that has no position in the statement is
// blamed on a record, since functions such as to_tsquery raise those about their arguments.
func (j *Job) apply(ctx context.Context, session dest.SQL, rows dest.Rows) error {
	err := session.Over(ctx, rows, j.Plan.Batch)
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if ok && pgErr.Position == 0 && (pgErr.Code == pgerrcode.SyntaxError || pgErr.Code == pgerrcode.FeatureNotSupported) {
		return health.Parkf("PostgreSQL: %w", pgErr)
	}
	return err
}
