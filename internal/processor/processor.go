// Package processor runs streaming SQL without being a SQL engine. Package compile turns
// a statement into a plan, and this package has PostgreSQL evaluate that and hold its state.
//
// Sinks feed it: one mirrors each joined topic into a table, and one hands over the
// stream's records in the transaction that stores their offsets. That transaction
// updates the windows and adds the results to an outbox, which one instance at a time
// publishes in Kafka transactions.
package processor

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pgurl"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Processor is one entry of the config's processors, or an ad hoc query. It is safe for concurrent use.
type Processor struct {
	// The config alone gives these, so they are known even when the processor cannot run.
	Statement *streamsql.Statement
	Topics    []string // of the stream, and then of each joined table
	Output    kafka.Output
	Schema    string // of its tables
	ID        string // the publisher's group and transactional id

	cfg      config.Processor
	service  *config.Config
	registry *registry.Client
	db       dest.Database
	meter    *flow.Meter // times all that is not a batch of an input; may be nil
}

// Parse reads the statement. The processor that it returns needs Connect before it can do any I/O.
func Parse(service *config.Config, cfg config.Processor) (*Processor, error) {
	schema := strings.ToLower(strings.ReplaceAll(service.Name+"_"+cfg.Name, "-", "_"))
	if len(schema) > 63 {
		return nil, health.Usagef("its schema would be called %s, which is too long for PostgreSQL", schema).
			WithFix("shorten the processor's name")
	}
	s, err := streamsql.Parse(cfg.SQL)
	if err != nil {
		return nil, Locate(err, cfg.SQL)
	}
	return &Processor{
		Statement: s, Topics: compile.Topics(s), Schema: schema, ID: service.Name + ".processor." + cfg.Name,
		Output: kafka.Output{Name: s.Into.Text, Output: cfg.Output, Compacted: s.GroupBy != nil || s.Window != nil},
		cfg:    cfg, service: service,
	}, nil
}

// Locate turns a mistake in a statement into a usage error that gives its line and column. It leaves other errors alone.
func Locate(err error, statement string) error {
	if e, ok := errors.AsType[*streamsql.Error](err); ok {
		return health.Usagef("%s", e.In(statement)).WithFix("%s", e.Fix)
	}
	return err
}

// Connect makes the pool of connections to the state, which connects on first use. The meter may be nil.
func (p *Processor) Connect(registry *registry.Client, meter *flow.Meter) (err error) {
	p.registry = registry
	p.meter = meter
	p.db, err = postgres.New(p.dbOptions(compile.InputName(0)))
	return err
}

// Close releases the pool that Connect has made.
func (p *Processor) Close() { p.db.Close() }

// dbOptions says where one of the processor's inputs keeps its offsets and dead letters.
func (p *Processor) dbOptions(input string) dest.Options {
	return dest.Options{
		URL: p.cfg.URL, Sink: input,
		Offsets: dest.Name{Schema: p.Schema, Table: "offsets"}, Letters: dest.Name{Schema: p.Schema, Table: "dead_letters"},
	}
}

// Group returns the consumer group of the input at a position.
func (p *Processor) Group(input int) string { return p.ID + "." + compile.InputName(input) }

// Table returns the qualified name of one of the state's tables.
func (p *Processor) Table(name string) string {
	return pgx.Identifier{p.Schema}.Sanitize() + "." + name
}

func (p *Processor) isQuery() bool { return p.Output.Name == "" }

// sessionSettings gives a transaction one way of reading and writing values, whatever the role's
// defaults. The digest of a group depends on it. Bitmap scans are off because they have no
// order: lacking statistics, the planner would sort all of a group's sessions to find two.
const sessionSettings = `set_config('DateStyle', 'ISO, YMD', true), set_config('IntervalStyle', 'iso_8601', true),
	set_config('bytea_output', 'hex', true), set_config('extra_float_digits', '1', true),
	set_config('standard_conforming_strings', 'on', true), set_config('work_mem', '64MB', true),
	set_config('enable_bitmapscan', 'off', true)`

// Transact runs a transaction, whether or not there is a state. Whatever relies on a plan uses Job.Write.
func (p *Processor) Transact(ctx context.Context, do func(*pgx.Conn) error) error {
	defer p.meter.Since(time.Now())
	return p.db.Write(ctx, func(tx dest.Tx) error {
		conn := tx.(dest.SQL).Conn()
		if _, err := conn.Exec(ctx, "SELECT "+sessionSettings); err != nil {
			return err
		}
		return do(conn)
	})
}

func (p *Processor) rebuildCommand() health.Plain {
	return health.Plain("`auditrelay processors rebuild " + p.cfg.Name + "`")
}

// ErrRebuilt ends a Job whose state has been replaced. Open another.
var ErrRebuilt = errors.New("the processor's state has been rebuilt or dropped")

// Job is a processor with its plan, bound to one generation of the state.
type Job struct {
	*Processor
	Plan       *compile.Plan
	generation string
	// retrying says that the records are dead letters, which move no clock. They come out of turn,
	// and may lack the timestamp that keeps one that is dated ahead from closing a backlog's windows.
	retrying bool

	publishFailure atomic.Pointer[error] // since this instance last published
}

func (p *Processor) newJob(plan *compile.Plan, generation string) *Job {
	j := &Job{Processor: p, Plan: plan, generation: generation}
	plan.Inputs[0].Feed.Process = j.process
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
