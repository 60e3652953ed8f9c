// Package compile turns a statement of streaming SQL into a plan: the tables of its state, and the one
// SQL statement that applies a batch of records to them. PostgreSQL checks the expressions and gives
// their types. The package does no I/O other than through the two functions in Options.
package compile

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Options holds what a statement is compiled against.
type Options struct {
	Schema   string // of the state's tables
	Time     string // the field that windows go by, or "" for the record's time
	TimeUnit config.TimeUnit
	Describe Describer
	// Topic returns the fields of a topic that the statement reads.
	Topic func(context.Context, streamsql.Name) (*Topic, error)
}

// Describer has PostgreSQL prepare a query without running it, and returns the columns of its result.
type Describer func(ctx context.Context, query string) ([]pgconn.FieldDescription, error)

type compiler struct {
	stmt *streamsql.Statement
	opts Options
	plan Plan

	checking bool // inputs are written as typed NULLs, since their tables may not exist
	scope    scope
	on       []sql // the condition of each join
	where    sql
	values   []sql // the select list, as it is published
}

// Compile makes the plan of a statement. A mistake in the statement is a *streamsql.Error.
func Compile(ctx context.Context, stmt *streamsql.Statement, opts Options) (*Plan, error) {
	c := &compiler{stmt: stmt, opts: opts, checking: true}
	if err := c.readFrom(ctx); err != nil {
		return nil, err
	}
	listed, err := c.scope.items(c.stmt.Items)
	if err != nil {
		return nil, err
	}
	items, err := c.withSortItems(withBounds(listed, stmt.Window))
	if err != nil {
		return nil, err
	}
	aggregates := slices.IndexFunc(items, func(it item) bool { return hasAggregate(it.expr) })
	switch grouped := c.stmt.GroupBy != nil || c.stmt.Window != nil; {
	case !grouped && c.stmt.Into.Text != "" && aggregates >= 0:
		return nil, streamsql.Errorf(items[aggregates].pos, "an aggregate needs GROUP BY").
			WithFix("add one, such as GROUP BY TUMBLE(1, m); for one running total, select 'all' AS scope and group by that")
	case grouped || aggregates >= 0:
		err = (&grouper{c: c, window: stmt.Window, items: items}).compile(ctx)
	case c.stmt.Having != nil:
		return nil, streamsql.Errorf(c.stmt.Having[0].Pos, "HAVING needs GROUP BY").WithFix("use WHERE")
	default:
		err = c.project(ctx, items)
	}
	if err := cmp.Or(err, c.checkNames(listed)); err != nil {
		return nil, err
	}
	if stream := c.plan.Inputs[0]; len(stream.Feed.Takes) == 0 { // count(*) takes nothing, and a row needs a column
		stream.take(dest.Take{From: dest.FromOffset}, row.Type{Kind: row.Long})
	}
	for _, in := range c.plan.Inputs[1:] {
		c.createTable(in)
	}
	return &c.plan, nil
}

// project compiles a statement without groups.
func (c *compiler) project(ctx context.Context, items []item) error {
	values, err := rewriter{scope: c.scope}.values(items)
	if err != nil {
		return err
	}
	key, at, partition, offset := c.own(keyBytesField), c.own(timestampField), c.own(partitionField), c.own(offsetField)
	if err := c.addValues(ctx, items, values, scalarQuery(values, c.fromClause(""))); err != nil {
		return err
	}
	c.checking = false
	c.plan.Batch = sqlf(`WITH results AS (
  SELECT %s, %s, %s, %s
  %s
  ORDER BY %s, %s)
INSERT INTO %s (%s) SELECT * FROM results`,
		key, at, partition, c.values, c.fromClause("  "), partition, offset, c.table("outbox"), c.createOutbox()).String()
	return nil
}

// own refers to a field that every record of the stream has.
func (c *compiler) own(name string) string {
	stream := c.scope[0]
	return stream.use(pick(stream.columns, name))
}

// scalarQuery selects expressions that must give one value for each row. PostgreSQL refuses any
// other kind in a WHERE clause, so they are repeated in the one with which from ends.
func scalarQuery(exprs []sql, from sql) sql {
	return sqlf("SELECT %s %s%s", formatted("(%s)", exprs), from, slices.Concat(formatted(" AND (%s) IS NULL", exprs)...))
}

// asMistake returns PostgreSQL's error if the text of a query is to blame for it, and otherwise nil.
func asMistake(err error) *pgconn.PgError {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !slices.Contains([]string{"0A", "22", "3F", "42", "54"}, pgErr.Code[:2]) || pgErr.Code == pgerrcode.InsufficientPrivilege {
		return nil
	}
	return pgErr
}

// check returns the types of a query's columns. It points PostgreSQL's complaint at the statement, and rewords it where that helps.
func (c *compiler) check(ctx context.Context, query sql) ([]pgType, error) {
	columns, err := c.opts.Describe(ctx, query.String())
	pgErr := asMistake(err)
	if pgErr == nil {
		return sqldest.Map(columns, typeOf), err
	}
	mistake := streamsql.Errorf(query.origin(int(pgErr.Position)), "%s", pgErr.Message)
	tokens := streamsql.Expr(c.stmt.Tokens)
	at := slices.IndexFunc(tokens, func(t streamsql.Token) bool { return t.Pos == mistake.Pos })
	switch t, isCall := tokens.At(at), tokens.At(at+1).Is("("); {
	case pgErr.Code == pgerrcode.UndefinedColumn && t.IsName():
		return nil, c.scope.errNoField(t)
	case pgErr.Code == pgerrcode.AmbiguousColumn:
		return nil, mistake.WithFix("put its input's alias before it, as in p.%s", t.Text)
	case pgErr.Code == pgerrcode.GroupingError && isCall && !isAggregate(t):
		return nil, streamsql.Errorf(t.Pos, "the aggregate %s is not supported", t.Text).WithFix("use count, sum, min, max or avg")
	case pgErr.Code == pgerrcode.GroupingError && isCall:
		return nil, streamsql.Errorf(t.Pos, "an aggregate is not allowed here").WithFix("use it in the select list, or in HAVING")
	case pgErr.Code == pgerrcode.GroupingError && t.IsName():
		return nil, streamsql.Errorf(t.Pos, "this field is neither in GROUP BY nor in an aggregate").
			WithFix("group by it, or take its min or max")
	case pgErr.Code == pgerrcode.FeatureNotSupported && pgErr.Routine == "check_srf_call_placement":
		return nil, streamsql.Errorf(t.Pos, "a function that returns several rows is not supported").
			WithFix("use one that returns a single value")
	case pgErr.Hint == "":
		return nil, mistake.WithFix("expressions are PostgreSQL's; see its manual")
	default:
		return nil, mistake.WithFix("%s", strings.ReplaceAll(strings.TrimSuffix(pgErr.Hint, "."), "\n", " ")) // A fix is one line.
	}
}

var avroName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// checkNames asks for a name where the text of an expression would become a field of a topic.
func (c *compiler) checkNames(items []item) error {
	const most = 700 // a table has at most 1,600 columns, and the outbox has the key's too
	if len(items) > most {
		return streamsql.Errorf(items[most].pos, "the result has more than %d fields", most).WithFix("list fewer")
	}
	for _, it := range items {
		if c.stmt.Into.Text != "" && it.column == nil && it.name == it.expr.String() && !avroName.MatchString(it.name) {
			return streamsql.Errorf(it.pos, "this expression needs a name").WithFix("add AS and a name")
		}
	}
	return nil
}
