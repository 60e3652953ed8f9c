package processor

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pgurl"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
)

// stateVersion covers every table in a processor's schema, and how a statement and a
// catalog compile to their columns.
const stateVersion = 1

// state is what never changes in the one row of the table processor.
type state struct {
	Status     StateStatus // if it is Absent, the other fields are zero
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

func (p *Processor) readState(ctx context.Context, conn *pgx.Conn) (state, error) {
	const query = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'processor')"
	var exists bool
	if err := conn.QueryRow(ctx, query, p.Schema).Scan(&exists); err != nil || !exists {
		return state{Status: Absent}, err
	}
	s := state{Status: Changed}
	var fields []byte
	stored := conn.QueryRow(ctx, "SELECT version, generation, meaning, catalog FROM "+p.Table("processor"))
	switch err := stored.Scan(&s.Version, &s.Generation, &s.Signature, &fields); {
	case err != nil:
		return state{Status: Absent}, err
	case s.Version != stateVersion || json.Unmarshal(fields, &s.Catalog) != nil:
		return state{Status: Absent}, health.Stopf("the state in schema %s was written by a newer auditrelay, or by hand", p.Schema).
			WithFix("upgrade auditrelay")
	case p.owns(&s):
		s.Status = Current
	}
	return s, nil
}

func (p *Processor) storedState(ctx context.Context) (s state, _ error) {
	err := p.Transact(ctx, func(conn *pgx.Conn) (err error) {
		s, err = p.readState(ctx, conn)
		return err
	})
	return s, err
}

// Plan compiles the statement, and changes nothing.
func (p *Processor) Plan(ctx context.Context, cluster *kafka.Cluster) (*compile.Plan, StateStatus, error) {
	s, err := p.storedState(ctx)
	if err != nil {
		return nil, "", err
	}
	if s.Status != Current {
		s.Catalog = catalog{}
	}
	plan, err := p.compile(ctx, cluster, s.Catalog)
	return plan, s.Status, err
}

// ErrChanged is the refusal of a statement that is not the one of the stored state.
func (p *Processor) ErrChanged() error {
	return health.Stopf("the statement, its time, time_unit or inputs have changed, "+
		"and the state in schema %s is of the old ones", p.Schema).
		WithFix("undo the change, or start again with %s", p.rebuildCommand())
}

// Attach opens the stored state, and returns nil if there is none.
func (p *Processor) Attach(ctx context.Context, cluster *kafka.Cluster) (*Job, error) {
	s, err := p.storedState(ctx)
	if err != nil || s.Status == Absent {
		return nil, err
	}
	if s.Status == Changed {
		return nil, p.ErrChanged()
	}
	plan, err := p.compile(ctx, cluster, s.Catalog)
	if err != nil {
		return nil, err
	}
	for _, in := range plan.Inputs {
		in.Sink.UnwrappedJSON = s.unwrappedJSON(p.cfg.Input(in.Topic))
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
		start, err = p.newSink(plan.Inputs[0], nil, nil).Ends(ctx, cluster)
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
		old, err := p.readState(ctx, conn)
		if err != nil || old.Status != Absent && !replace {
			return err
		}
		if old.Status != Absent {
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
	switch code := pgurl.SQLState(err); {
	case code == pgerrcode.InsufficientPrivilege && p.isQuery(): // Nobody can make a query's schema beforehand.
		return health.Stopf("%w", err).WithFix("grant the role CREATE on the database, or name another PostgreSQL with --url")
	case code == pgerrcode.InsufficientPrivilege:
		return health.Stopf("%w", err).WithFix("grant the role CREATE on the database, or create the schema %s for it to own", p.Schema)
	case code == pgerrcode.InvalidObjectDefinition:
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
		statements = slices.Insert(statements, 0, "CREATE SCHEMA "+sqltext.Postgres.Ident(p.Schema))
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

// signature is a text of all that decides what the state holds. It is stored, so how it is made may never change.
func (p *Processor) signature() string { return p.signatureWith(p.cfg.Inputs) }

func (p *Processor) signatureWith(settings []config.Input) string {
	var inputs []string
	for _, in := range settings {
		columns := sqltext.Join(in.Columns, " ", func(_ int, c config.Pair) string {
			return fmt.Sprintf("%q %q", c.From, strings.ToLower(strings.ReplaceAll(c.To, " ", "")))
		})
		if in.Format != config.FormatAvro || in.KeyFormat != "" {
			inputs = append(inputs, fmt.Sprintf("\n%s %s %s %s", in.Topic, in.Format, in.KeyFormat, columns))
		}
	}
	slices.Sort(inputs)
	time := p.cfg.Time
	// A state that names no unit has counted milliseconds.
	if unit := p.cfg.TimeUnit; unit != "" && unit != config.Milliseconds {
		time += " in " + string(unit)
	}
	return p.Statement.Canonical() + "\n" + time + strings.Join(inputs, "")
}

// owns reports whether a stored state is this processor's. A key_format may have been added
// since, if it only says how the state has been reading those keys.
func (p *Processor) owns(s *state) bool {
	settings := slices.Clone(p.cfg.Inputs)
	for i, in := range settings {
		if fields := s.Catalog[in.Topic]; !s.hasFormats(in) && fields != nil && keysAreReadAs(fields, in.KeyFormat) {
			settings[i].KeyFormat = ""
		}
	}
	return s.Signature == p.signatureWith(settings)
}

// hasFormats reports whether the state was made with an input's present formats.
func (s *state) hasFormats(in config.Input) bool {
	return strings.Contains(s.Signature, fmt.Sprintf("\n%s %s %s ", in.Topic, in.Format, in.KeyFormat))
}

// unwrappedJSON reports whether key_format: string has come after keys such as "a" or {"id":"a"} may have been read as a.
func (s *state) unwrappedJSON(in config.Input) bool {
	fields := s.Catalog[in.Topic]
	return in.KeyFormat == config.FormatString && !s.hasFormats(in) && fields != nil && fields.KeyFormat != config.FormatString
}

// keysAreReadAs reports whether a key that was found without a key_format has that format. What was
// taken for text in any other format has left wrong keys in the state.
func keysAreReadAs(t *compile.Topic, format config.Format) bool {
	if t.KeyFormat != "" && t.KeyFormat != record.FormatUnknown {
		return t.KeyFormat == format
	}
	key := t.Key
	single := len(key) == 1 && key[0].Name == ""
	switch format {
	case config.FormatString:
		return single
	case config.FormatLong:
		return single && key[0].Type.Kind == row.Long
	case config.FormatAvro:
		return !single || key[0].Type.Kind != row.String
	case config.FormatJSON: // A state that stores no format has read JSON strings as text.
		return t.KeyFormat == "" || !single || key[0].Type.Kind != row.String
	default:
		return false
	}
}
