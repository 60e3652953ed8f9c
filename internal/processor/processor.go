// Package processor runs streaming SQL without being a SQL engine. It compiles a
// statement to a plan, and PostgreSQL evaluates that and holds its state.
//
// Sinks feed it: one mirrors each joined topic into a table, and one hands over the
// stream's records in the transaction that stores their offsets. That transaction
// updates the windows and adds the results to an outbox, which one copy at a time
// publishes in Kafka transactions.
package processor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Processor is one entry of the config's processors, or an ad hoc query. It is safe
// for concurrent use.
type Processor struct {
	cfg       config.Processor
	service   *config.Config
	registry  *registry.Client
	statement *streamsql.Statement
	schema    string // of its tables
	db        dest.Database
	meter     *flow.Meter // times all that is not a batch of an input; may be nil
}

// New parses the statement. It does no I/O.
func New(service *config.Config, cfg config.Processor, registry *registry.Client, meter *flow.Meter) (*Processor, error) {
	p, err := parse(service, cfg)
	if err != nil {
		return nil, err
	}
	p.registry, p.meter = registry, meter
	p.db, err = postgres.New(p.Options("stream"))
	return p, err
}

// parse returns a processor that has no database.
func parse(service *config.Config, cfg config.Processor) (_ *Processor, err error) {
	p := &Processor{cfg: cfg, service: service}
	p.schema = strings.ToLower(strings.ReplaceAll(service.Name+"_"+cfg.Name, "-", "_"))
	if len(p.schema) > 63 {
		return nil, health.Usagef("its schema would be called %s, which is too long for PostgreSQL", p.schema).WithFix("shorten the processor's name")
	}
	if p.statement, err = streamsql.Parse(cfg.SQL); err != nil {
		return nil, p.explain(err)
	}
	return p, nil
}

// Close releases the database.
func (p *Processor) Close() { p.db.Close() }

// Name returns the processor's name in the config.
func (p *Processor) Name() string { return p.cfg.Name }

// Options says where one of the processor's inputs keeps its offsets and dead letters.
func (p *Processor) Options(input string) dest.Options {
	return dest.Options{
		URL: p.cfg.URL, Sink: input,
		Offsets: dest.Name{Schema: p.schema, Table: "offsets"}, Letters: dest.Name{Schema: p.schema, Table: "dead_letters"},
	}
}

// id is the publisher's group and transactional id, and begins the inputs' groups.
func (p *Processor) id() string { return p.service.Name + ".processor." + p.cfg.Name }

func (p *Processor) table(name string) string { return quote(p.schema) + "." + name }

// explain gives a mistake in the statement its position.
func (p *Processor) explain(err error) error {
	if e, ok := errors.AsType[*streamsql.Error](err); ok {
		return health.Usagef("%s", e.In(p.cfg.SQL)).WithFix("%s", e.Fix)
	}
	return err
}

// CheckStanding refuses a statement that only an ad hoc query can be, or that its output's settings do not fit.
func (p *Processor) CheckStanding() error {
	switch s := p.statement; {
	case s.Into.Text == "":
		return p.explain(streamsql.Errorf(s.Tokens[0].Pos, "a processor needs a topic to write").WithFix("begin with INSERT INTO and the topic's name"))
	case s.Limit != nil:
		return p.explain(streamsql.Errorf(s.Limit.Pos, "a processor has no LIMIT").WithFix("remove it"))
	case p.cfg.Output.Retention > 0 && p.Output().Compacted:
		return health.Usagef("output.retention is for a statement without GROUP BY, and grouped results stay until they are replaced").WithFix("remove it")
	default:
		return nil
	}
}

// compile takes the fields of topics from known, and adds those that it has to find out.
func (p *Processor) compile(ctx context.Context, cluster *kafka.Cluster, known catalog) (*Plan, error) {
	f := &finder{Processor: p, cluster: cluster, types: p.describe}
	c := &compiler{Statement: p.statement, schema: p.schema, time: p.cfg.Time, timeUnit: p.cfg.TimeUnit, types: p.describe}
	c.fields = func(ctx context.Context, topic streamsql.Name) (fields *topicFields, err error) {
		if fields = known[topic.Text]; fields == nil {
			if fields, err = f.find(ctx, topic); err == nil {
				known[topic.Text] = fields
			}
		}
		return fields, err
	}
	plan, err := c.compile(ctx)
	if err != nil {
		return nil, p.explain(err)
	}
	for _, in := range p.cfg.Inputs {
		if !slices.ContainsFunc(plan.Inputs, func(used *Input) bool { return used.Topic == in.Topic }) {
			return nil, health.Usagef("inputs has the topic %s, which the statement does not read", in.Topic).WithFix("name a topic there as the statement does")
		}
	}
	for i, in := range plan.Inputs {
		if err := p.checkKeys(in, known[in.Topic].unproven, i > 0); err != nil {
			return nil, err
		}
		if p.statement.Into.Text != "" {
			in.Tap.Group = p.id() + "." + in.Name
		}
	}
	return plan, nil
}

// SQLSTATE codes that we put in our own terms.
const (
	codeUnsupported  = "0A000"
	codeNoSchema     = "3F000"
	codeNoPrivilege  = "42501"
	codeSyntax       = "42601"
	codeAmbiguous    = "42702"
	codeNoColumn     = "42703"
	codeGrouping     = "42803"
	codeNoTable      = "42P01"
	codeNotImmutable = "42P17"
)

// mistake is PostgreSQL's complaint about a statement.
type mistake struct {
	cause         *streamsql.Error
	code, routine string
}

func (m *mistake) Error() string { return m.cause.Message }
func (m *mistake) Unwrap() error { return m.cause }

// describe is the typer that asks the processor's database.
func (p *Processor) describe(ctx context.Context, query sql) (types []pgType, _ error) {
	err := p.transact(ctx, func(conn *pgx.Conn) error {
		described, err := conn.PgConn().Prepare(ctx, "", query.String(), nil)
		if err == nil {
			for _, f := range described.Fields {
				types = append(types, typeOf(f))
			}
		}
		return err
	})
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !slices.Contains([]string{"0A", "22", "3F", "42", "54"}, pgErr.Code[:2]) || pgErr.Code == codeNoPrivilege {
		return types, err
	}
	hint := strings.ReplaceAll(strings.TrimSuffix(pgErr.Hint, "."), "\n", " ") // a fix is one line
	cause := streamsql.Errorf(query.origin(int(pgErr.Position)), "%s", pgErr.Message).WithFix("%s", hint)
	if pgErr.Hint == "" {
		cause.Fix = "expressions are PostgreSQL's; see its manual"
	}
	return nil, &mistake{cause, pgErr.Code, pgErr.Routine}
}

// settle gives a transaction one way of reading and writing values, whatever the role's
// defaults. The digest of a group depends on it. Bitmap scans are off because they have no
// order: lacking statistics, the planner would sort all of a group's sessions to find two.
const settle = `set_config('DateStyle', 'ISO, YMD', true), set_config('IntervalStyle', 'iso_8601', true), set_config('bytea_output', 'hex', true),
	set_config('extra_float_digits', '1', true), set_config('standard_conforming_strings', 'on', true), set_config('work_mem', '64MB', true),
	set_config('enable_bitmapscan', 'off', true)`

func (p *Processor) transact(ctx context.Context, do func(*pgx.Conn) error) error {
	defer p.meter.Since(time.Now())
	return p.db.Write(ctx, func(tx dest.Tx) error {
		conn := tx.(dest.SQL).Conn()
		if _, err := conn.Exec(ctx, "SELECT "+settle); err != nil {
			return err
		}
		return do(conn)
	})
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func (p *Processor) rebuildCommand() health.Plain {
	return health.Plain(fmt.Sprintf("`auditrelay processors rebuild %s`", p.cfg.Name))
}
