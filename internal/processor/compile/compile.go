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
	"strconv"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
	"github.com/auditrelay/auditrelay/internal/xslices"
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
	if stream := c.plan.Inputs[0]; len(stream.Sink.Takes) == 0 { // count(*) takes nothing, and a row needs a column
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
		return xslices.Map(columns, typeOf), err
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

// item is an entry of a select list, with its name.
type item struct {
	name      string
	pos       int
	expr      streamsql.Expr // nil if it came from a *
	reference                // zero unless it is just a field
}

// items expands the stars of a select list, and names every entry.
func (s scope) items(list []streamsql.Item) (items []item, _ error) {
	for _, entry := range list {
		first := entry.Expr[0]
		if !entry.Star {
			it := item{name: entry.Alias.Text, pos: first.Pos, expr: entry.Expr, reference: s.plain(entry.Expr)}
			it.name = cmp.Or(it.name, nameOf(it))
			items = append(items, it)
			continue
		}
		within := s
		if len(entry.Expr) > 1 {
			within = scope{s.named(first.Name())}
			if within[0] == nil {
				return nil, streamsql.Errorf(first.Pos, "no input is called %s", first.Name()).WithFix("use an alias from FROM or JOIN")
			}
		}
		for _, r := range within {
			for _, c := range r.columns {
				if !c.hidden {
					items = append(items, item{name: c.name, pos: first.Pos, reference: reference{r, c}})
				}
			}
		}
	}
	for i, it := range items {
		if slices.ContainsFunc(items[:i], func(other item) bool { return other.name == it.name }) {
			return nil, streamsql.Errorf(it.pos, "two fields of the result are called %s", it.name).
				WithFix("list the fields, and rename one with AS")
		}
	}
	return items, nil
}

// nameOf names an item without an alias after its field or its function, or else by its text.
func nameOf(it item) string {
	switch e := it.expr; {
	case it.column != nil:
		return it.column.name
	case len(e) == 1 && e[0].Kind == streamsql.Word, e.At(1).Is("(") && e[0].IsName() && e.Close(1) == len(e)-1:
		return strings.ToLower(e[0].Name())
	default:
		return e.String()
	}
}

func (it item) isNamedConstant() bool {
	t := it.expr.At(0)
	constant := t.Kind == streamsql.String || t.Kind == streamsql.Number || t.Is("true", "false", "null")
	return it.name != "" && len(it.expr) == 1 && constant
}

// value rewrites an item.
func (w rewriter) value(it item) (sql, error) {
	if it.expr != nil {
		return w.rewrite(it.expr)
	}
	return sql{{w.use(it.reference), it.pos}}, nil
}

// values rewrites a select list.
func (w rewriter) values(items []item) (values []sql, _ error) {
	for _, it := range items {
		value, err := w.value(it)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

// withBounds adds the bounds of a window, which may be nil, to a select list that lacks them.
func withBounds(items []item, window *streamsql.Window) []item {
	if window == nil {
		return items
	}
	for i, it := range items {
		if len(it.expr) == 1 && it.expr[0].Is(windowStart, windowEnd) { // The bound hides an input's field of that name.
			items[i].reference = reference{}
		}
	}
	for _, name := range []string{windowStart, windowEnd} {
		if !slices.ContainsFunc(items, func(it item) bool { return it.name == name }) {
			word := streamsql.Token{Kind: streamsql.Word, Text: name, Pos: window.Pos}
			items = append(items, item{name: name, pos: word.Pos, expr: streamsql.Expr{word}})
		}
	}
	return items
}

// withSortItems adds to the select list each entry of ORDER BY that is not an item's name or number.
// Those get names that no statement can write.
func (c *compiler) withSortItems(items []item) ([]item, error) {
	names := xslices.Map(items, func(it item) string { return it.name })
	c.plan.Selected = len(names)
	for i, o := range c.stmt.OrderBy {
		first, at := o.Expr[0], -1
		switch n, err := strconv.Atoi(o.Expr.String()); {
		case err == nil && (n < 1 || n > len(names)):
			return nil, streamsql.Errorf(first.Pos, "the result has no field %d", n).WithFix("count its fields from 1 to %d", len(names))
		case err == nil:
			at = n - 1
		case len(o.Expr) == 1 && first.IsName():
			at = match(names, first.Name())
		}
		if at < 0 {
			at = len(items)
			items = append(items, item{"\x00sort" + strconv.Itoa(i), first.Pos, o.Expr, c.scope.plain(o.Expr)})
		}
		c.plan.OrderBy = append(c.plan.OrderBy, at)
	}
	return items, nil
}
