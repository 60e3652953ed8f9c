package processor

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
)

// stateVersion covers every table in a processor's schema, and how a statement and a
// catalog compile to their columns.
const stateVersion = 1

// state is what never changes in the one row of the table processor.
type state struct {
	Version    int
	Generation string // new with each rebuild
	Signature  string
	Catalog    catalog
}

// StateStatus says how the stored state relates to the statement.
type StateStatus string

// The statuses of a state.
const (
	Absent  StateStatus = "absent"
	Current StateStatus = "current"
	Changed StateStatus = "changed" // the state is of another statement
)

// readState returns a nil state if it is Absent.
func (p *Processor) readState(ctx context.Context, conn *pgx.Conn) (*state, StateStatus, error) {
	const query = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'processor')"
	var exists bool
	if err := conn.QueryRow(ctx, query, p.Schema).Scan(&exists); err != nil || !exists {
		return nil, Absent, err
	}
	var s state
	var fields []byte
	stored := conn.QueryRow(ctx, "SELECT version, generation, meaning, catalog FROM "+p.Table("processor"))
	switch err := stored.Scan(&s.Version, &s.Generation, &s.Signature, &fields); {
	case err != nil:
		return nil, Absent, err
	case s.Version != stateVersion || json.Unmarshal(fields, &s.Catalog) != nil:
		return nil, Absent, health.Stopf("the state in schema %s was written by a newer auditrelay, or by hand", p.Schema).
			WithFix("upgrade auditrelay")
	case p.owns(&s):
		return &s, Current, nil
	default:
		return &s, Changed, nil
	}
}

func (p *Processor) storedState(ctx context.Context) (s *state, status StateStatus, _ error) {
	err := p.Transact(ctx, func(conn *pgx.Conn) (err error) {
		s, status, err = p.readState(ctx, conn)
		return err
	})
	return s, status, err
}

// Plan compiles the statement, and changes nothing.
func (p *Processor) Plan(ctx context.Context, cluster *kafka.Cluster) (*compile.Plan, StateStatus, error) {
	s, status, err := p.storedState(ctx)
	if err != nil {
		return nil, "", err
	}
	known := catalog{}
	if status == Current {
		known = s.Catalog
	}
	plan, err := p.compile(ctx, cluster, known)
	return plan, status, err
}

// ErrChanged is the refusal of a statement that is not the one of the stored state.
func (p *Processor) ErrChanged() error {
	return health.Stopf("the statement, its time, time_unit or inputs have changed, "+
		"and the state in schema %s is of the old ones", p.Schema).
		WithFix("undo the change, or start again with %s", p.rebuildCommand())
}

// Attach opens the stored state, and returns nil if there is none.
func (p *Processor) Attach(ctx context.Context, cluster *kafka.Cluster) (*Job, error) {
	s, status, err := p.storedState(ctx)
	if err != nil || status == Absent {
		return nil, err
	}
	if status == Changed {
		return nil, p.ErrChanged()
	}
	plan, err := p.compile(ctx, cluster, s.Catalog)
	if err != nil {
		return nil, err
	}
	for _, in := range plan.Inputs {
		in.Feed.UnwrappedJSON = s.unwrappedJSON(p.cfg.Input(in.Topic))
	}
	return p.newJob(plan, s.Generation), nil
}

// Open is Attach, after making the state if there is none.
func (p *Processor) Open(ctx context.Context, cluster *kafka.Cluster) (*Job, error) {
	job, err := p.Attach(ctx, cluster)
	if job != nil || err != nil {
		return job, err
	}
	if err := p.build(ctx, cluster, false, false); err != nil {
		return nil, err
	}
	job, err = p.Attach(ctx, cluster)
	if job == nil && err == nil {
		err = dest.ErrChanged
	}
	return job, err
}

// Rebuild replaces the state with an empty one for the present statement, unless that has a mistake.
// With retract, the next publisher first retracts all that a topic of grouped results holds.
func (p *Processor) Rebuild(ctx context.Context, cluster *kafka.Cluster, retract bool) (was StateStatus, err error) {
	if _, was, err = p.Plan(ctx, cluster); err != nil {
		return "", err
	}
	return was, p.build(ctx, cluster, true, retract)
}

// DropTables drops the tables of a state. It takes the table processor first, as every other transaction
// does. It leaves alone whatever else is in the schema, and fails if that depends on ours.
func DropTables(ctx context.Context, conn *pgx.Conn, schema string) error {
	rows, _ := conn.Query(ctx, `SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
		WHERE schemaname = $1 AND tablename ~ '^(processor|offsets|dead_letters|windows|outbox|table\d+)$'
		ORDER BY tablename <> 'processor'`, schema)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string]) // It reports Query's error too.
	if err == nil && len(tables) > 0 {
		_, err = conn.Exec(ctx, "DROP TABLE "+strings.Join(tables, ", "))
	}
	return err
}

// build makes the state in one transaction, so an instance never meets half of it.
func (p *Processor) build(ctx context.Context, cluster *kafka.Cluster, replace, retract bool) error {
	known := catalog{}
	plan, err := p.compile(ctx, cluster, known)
	if err == nil && !p.isQuery() {
		err = p.CheckOutput(ctx, plan)
	}
	var start []dest.Move
	if err == nil && p.cfg.Latest {
		start, err = p.streamEnds(ctx, cluster, plan.Inputs[0])
	}
	if err != nil {
		return err
	}
	fields, _ := json.Marshal(known) // It holds only numbers and text.
	return p.explainBuildError(p.db.Write(ctx, func(tx dest.Tx) error {
		conn := tx.(dest.SQL).Conn()
		const lock = "SELECT pg_advisory_xact_lock(hashtext('auditrelay processors'), hashtext($1)), " + sessionSettings
		if _, err := conn.Exec(ctx, lock, p.Schema); err != nil {
			return err
		}
		old, _, err := p.readState(ctx, conn)
		if err != nil || old != nil && !replace {
			return err
		}
		if old != nil {
			if err := DropTables(ctx, conn, p.Schema); err != nil {
				return err
			}
		}
		if err := p.createTables(ctx, conn, plan); err != nil {
			return err
		}
		_, err = conn.Exec(ctx, "INSERT INTO "+p.Table("processor")+" VALUES ($1, $2, $3, $4, $5, $6, $7, '{}')",
			stateVersion, rand.Text(), p.cfg.SQL, p.signature(), string(fields), retract && plan.Key != nil, int64(math.MinInt64))
		if err != nil || start == nil {
			return err
		}
		return tx.Advance(ctx, start)
	}))
}

func (p *Processor) explainBuildError(err error) error {
	switch {
	case sqlState(err) == codeNoPrivilege && p.isQuery(): // Nobody can make a query's schema beforehand.
		return health.Stopf("%w", err).WithFix("grant the role CREATE on the database, or name another PostgreSQL with --url")
	case sqlState(err) == codeNoPrivilege:
		return health.Stopf("%w", err).WithFix("grant the role CREATE on the database, or create the schema %s for it to own", p.Schema)
	case sqlState(err) == codeNotImmutable:
		return health.Usagef("a join compares a JSON field whose declared type cannot be indexed, such as an interval or an enum").
			WithFix("declare it as text")
	case errors.Is(err, dest.ErrChanged):
		return health.Stopf("schema %s has tables that are not this processor's: %w", p.Schema, err).
			WithFix("drop them, or rename the processor")
	case health.KindOf(err) != health.Park:
		return err
	case p.isQuery():
		return health.Stopf("cannot make the state: %w", err).WithFix("run it again")
	default:
		return health.Stopf("cannot make the state: %w", err).WithFix("see `auditrelay processors explain %s`", p.cfg.Name)
	}
}

func (p *Processor) createTables(ctx context.Context, conn *pgx.Conn, plan *compile.Plan) error {
	var hasSchema bool
	if err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)", p.Schema).Scan(&hasSchema); err != nil {
		return err
	}
	statements := slices.Concat(p.db.Setup(), []string{"CREATE TABLE " + p.Table("processor") + processorColumns}, plan.Tables)
	if !hasSchema { // A DBA who has made the schema need not grant the right to make one.
		statements = slices.Insert(statements, 0, "CREATE SCHEMA "+pgx.Identifier{p.Schema}.Sanitize())
	}
	for _, statement := range statements {
		// Without arguments, conn.Exec would take several statements for one.
		if _, err := conn.PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Close(); err != nil {
			return err
		}
	}
	return nil
}

const processorColumns = ` (
  version integer NOT NULL,
  generation text NOT NULL,
  statement text NOT NULL,
  meaning text NOT NULL,
  catalog text NOT NULL,
  clear_output boolean NOT NULL,
  horizon bigint NOT NULL,
  clocks jsonb NOT NULL
)`
