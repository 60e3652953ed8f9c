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
	"github.com/auditrelay/auditrelay/internal/sink"
)

// stateVersion covers every table in a processor's schema, and how a statement and a
// catalog compile to their columns.
const stateVersion = 1

// state is what never changes in the one row of the table processor.
type state struct {
	Version    int
	Generation string // new with each rebuild
	Meaning    string
	Catalog    catalog
}

// readState returns nil if there is none.
func (p *Processor) readState(ctx context.Context, conn *pgx.Conn) (*state, error) {
	var exists bool
	err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'processor')", p.schema).Scan(&exists)
	if err != nil || !exists {
		return nil, err
	}
	var s state
	var fields []byte
	if err := conn.QueryRow(ctx, "SELECT version, generation, meaning, catalog FROM "+p.table("processor")).Scan(&s.Version, &s.Generation, &s.Meaning, &fields); err != nil {
		return nil, err
	}
	if s.Version != stateVersion || json.Unmarshal(fields, &s.Catalog) != nil {
		return nil, health.Stopf("the state in schema %s was written by a newer auditrelay, or by hand", p.schema).WithFix("upgrade auditrelay")
	}
	return &s, nil
}

func (p *Processor) storedState(ctx context.Context) (s *state, _ error) {
	err := p.transact(ctx, func(conn *pgx.Conn) (err error) {
		s, err = p.readState(ctx, conn)
		return err
	})
	return s, err
}

// Standing says how a plan relates to the stored state.
type Standing string

// The standings.
const (
	Absent  Standing = "absent"
	Current Standing = "current"
	Changed Standing = "changed" // the state is of another statement
)

// Plan compiles the statement, and changes nothing.
func (p *Processor) Plan(ctx context.Context, cluster *kafka.Cluster) (*Plan, Standing, error) {
	s, err := p.storedState(ctx)
	if err != nil {
		return nil, "", err
	}
	known, standing := catalog{}, Absent
	if s != nil && p.continues(s) {
		known, standing = s.Catalog, Current
	} else if s != nil {
		standing = Changed
	}
	plan, err := p.compile(ctx, cluster, known)
	return plan, standing, err
}

// ErrChanged is the refusal of a statement that is not the one of the stored state.
func (p *Processor) ErrChanged() error {
	return health.Stopf("the statement, its time, time_unit or inputs have changed, "+
		"and the state in schema %s is of the old ones", p.schema).
		WithFix("undo the change, or start again with %s", p.rebuildCommand())
}

// Attach opens the stored state, and returns nil if there is none.
func (p *Processor) Attach(ctx context.Context, cluster *kafka.Cluster) (*Job, error) {
	s, err := p.storedState(ctx)
	if err != nil || s == nil {
		return nil, err
	}
	if !p.continues(s) {
		return nil, p.ErrChanged()
	}
	plan, err := p.compile(ctx, cluster, s.Catalog)
	if err != nil {
		return nil, err
	}
	for _, in := range plan.Inputs {
		in.Tap.UnwrappedJSON = s.unwrappedJSON(p.cfg.Input(in.Topic))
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
	if job, err = p.Attach(ctx, cluster); job == nil && err == nil {
		err = dest.ErrChanged
	}
	return job, err
}

// Rebuilt is what a rebuild has done.
type Rebuilt struct {
	Processor string   `json:"processor"`
	Schema    string   `json:"schema"`
	Was       Standing `json:"was"`
	Start     string   `json:"start"`
	Topic     string   `json:"topic"`
	Retracts  bool     `json:"retracts"`
}

// Rebuild replaces the state with an empty one for the present statement, unless that
// has a mistake. With clear, the next publisher first retracts all that the topic holds.
func (p *Processor) Rebuild(ctx context.Context, cluster *kafka.Cluster, clear bool) (Rebuilt, error) {
	plan, was, err := p.Plan(ctx, cluster)
	if err != nil {
		return Rebuilt{}, err
	}
	r := Rebuilt{Processor: p.cfg.Name, Schema: p.schema, Was: was, Start: "earliest", Topic: p.Output().Name}
	r.Retracts = clear && plan.Key != nil
	if p.cfg.Latest {
		r.Start = "latest"
	}
	return r, p.build(ctx, cluster, true, clear)
}

// Drop removes the state.
func (p *Processor) Drop(ctx context.Context) error {
	return p.transact(ctx, func(conn *pgx.Conn) error {
		if err := p.dropTables(ctx, conn); err != nil {
			return err
		}
		_, err := conn.Exec(ctx, "DROP SCHEMA IF EXISTS "+quote(p.schema))
		return err
	})
}

// dropTables takes the table processor first, as every other transaction does. It leaves
// alone whatever else is in the schema, and fails if that depends on ours.
func (p *Processor) dropTables(ctx context.Context, conn *pgx.Conn) error {
	rows, _ := conn.Query(ctx, `SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
		WHERE schemaname = $1 AND tablename ~ '^(processor|offsets|dead_letters|windows|outbox|table\d+)$' ORDER BY tablename <> 'processor'`, p.schema)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string]) // which reports Query's error
	if err == nil && len(tables) > 0 {
		_, err = conn.Exec(ctx, "DROP TABLE "+strings.Join(tables, ", "))
	}
	return err
}

// build makes the state in one transaction, so a copy never meets half of it.
func (p *Processor) build(ctx context.Context, cluster *kafka.Cluster, replace, clear bool) error {
	known := catalog{}
	plan, err := p.compile(ctx, cluster, known)
	if err == nil && p.statement.Into.Text != "" {
		err = p.CheckOutput(ctx, plan)
	}
	var moves []dest.Move
	if err == nil && p.cfg.Latest {
		stream := plan.Inputs[0]
		moves, err = sink.NewTap(p.service, p.Sink(stream), p.registry, nil, dest.Options{}, &stream.Tap, nil).Ends(ctx, cluster)
	}
	if err != nil {
		return err
	}
	fields, _ := json.Marshal(known) // it holds only numbers and text
	err = p.db.Write(ctx, func(tx dest.Tx) error {
		conn := tx.(dest.SQL).Conn()
		_, err := conn.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('auditrelay processors'), hashtext($1)), "+settle, p.schema)
		var hasSchema bool
		if err == nil {
			err = conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)", p.schema).Scan(&hasSchema)
		}
		if err != nil {
			return err
		}
		switch old, err := p.readState(ctx, conn); {
		case err != nil || old != nil && !replace:
			return err
		case old != nil:
			if err := p.dropTables(ctx, conn); err != nil {
				return err
			}
		}
		statements := slices.Concat(p.db.Setup(), []string{p.createProcessor()}, plan.Tables)
		if !hasSchema { // a DBA who has made it need not grant the right to
			statements = slices.Insert(statements, 0, "CREATE SCHEMA "+quote(p.schema))
		}
		for _, statement := range statements {
			// Not conn.Exec, which without arguments would take several statements for one.
			if _, err := conn.PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Close(); err != nil {
				return err
			}
		}
		_, err = conn.Exec(ctx, "INSERT INTO "+p.table("processor")+" VALUES ($1, $2, $3, $4, $5, $6, $7, '{}')",
			stateVersion, rand.Text(), p.cfg.SQL, p.meaning(), string(fields), clear && plan.Key != nil, int64(math.MinInt64))
		if err != nil || moves == nil {
			return err
		}
		return tx.Advance(ctx, moves)
	})
	switch {
	case sqlState(err) == codeNoPrivilege:
		return health.Stopf("%w", err).WithFix("grant the role CREATE on the database, or create the schema %s for it to own", p.schema)
	case sqlState(err) == codeNotImmutable:
		return health.Usagef("a join compares a JSON field whose declared type cannot be indexed, such as an interval or an enum").WithFix("declare it as text")
	case errors.Is(err, dest.ErrChanged):
		return health.Stopf("schema %s has tables that are not this processor's: %w", p.schema, err).WithFix("drop them, or rename the processor")
	case err != nil && health.KindOf(err) == health.Park:
		return health.Stopf("cannot make the state: %w", err).WithFix("see `auditrelay processors explain %s`", p.cfg.Name)
	default:
		return err
	}
}

func (p *Processor) createProcessor() string {
	return "CREATE TABLE " + p.table("processor") + ` (
  version integer NOT NULL,
  generation text NOT NULL,
  statement text NOT NULL,
  meaning text NOT NULL,
  catalog text NOT NULL,
  clear_output boolean NOT NULL,
  horizon bigint NOT NULL,
  clocks jsonb NOT NULL
)`
}
