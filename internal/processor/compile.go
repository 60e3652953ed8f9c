package processor

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Plan is a statement, as tables and the SQL that each batch runs.
type Plan struct {
	Inputs []*Input // the stream, and then the tables
	// Key is nil without GROUP BY, when each result has its record's key.
	Key, Value []row.Field
	Window     *streamsql.Window

	Tables []string // DDL
	Batch  string   // reads the stream's rows as the table input, and adds results to the outbox

	// The stream's columns that the clocks go by, if there is a Window. Unless the
	// config names a field, time is stamp, the record's own.
	partition, time, stamp int

	valueTypes []pgType // before they are published
}

// addValue adds a field to the result, and returns its expression as it is published.
func (p *Plan) addValue(name string, t pgType, e sql) sql {
	p.Value, p.valueTypes = append(p.Value, row.Field{Name: name, Type: t.Type}), append(p.valueTypes, t)
	return t.published(e)
}

// typer has PostgreSQL check a query, without running it. Its complaint about the
// query is a *streamsql.Error.
type typer func(ctx context.Context, query sql) ([]pgType, error)

// compiler makes a Plan. Its only I/O is through types and fields.
type compiler struct {
	*streamsql.Statement
	schema   string
	time     string // the field that windows go by, or ""
	timeUnit config.TimeUnit
	types    typer
	fields   func(context.Context, streamsql.Name) (*topicFields, error)

	plan     Plan
	checking bool // sources are written as typed NULLs, since the tables may not exist
	scope    scope
	joins    []join
	where    sql
}

func (c *compiler) compile(ctx context.Context) (*Plan, error) {
	c.checking = true
	if err := c.readFrom(ctx); err != nil {
		return nil, err
	}
	items, err := c.scope.items(c.Items)
	if err != nil {
		return nil, err
	}
	items = c.withSortItems(items)
	aggregates := slices.IndexFunc(items, func(it item) bool { return hasAggregate(it.expr) })
	switch grouped := c.GroupBy != nil || c.Window != nil; {
	case !grouped && c.Into.Text != "" && aggregates >= 0:
		return nil, streamsql.Errorf(items[aggregates].pos, "an aggregate needs GROUP BY").
			WithFix("add one, such as GROUP BY TUMBLE(1, m); for one running total, select 'all' AS scope and group by that")
	case grouped || aggregates >= 0:
		err = (&grouper{compiler: c, items: items}).compile(ctx)
	case c.Having != nil:
		return nil, streamsql.Errorf(c.Having[0].Pos, "HAVING needs GROUP BY").WithFix("use WHERE")
	default:
		err = c.project(ctx, items)
	}
	if err == nil {
		err = c.checkNames(items)
	}
	if err != nil {
		return nil, err
	}
	if stream := c.plan.Inputs[0]; len(stream.Tap.Takes) == 0 { // count(*) takes nothing, and a row needs a column
		stream.take(dest.Take{From: dest.FromOffset}, row.Type{Kind: row.Long})
	}
	for _, in := range c.plan.Inputs[1:] {
		c.createTable(in)
	}
	return &c.plan, nil
}

// project compiles a statement without groups.
func (c *compiler) project(ctx context.Context, items []item) error {
	values := make([]sql, len(items))
	for i, it := range items {
		var err error
		if values[i], err = (rewriter{scope: c.scope}).value(it); err != nil {
			return err
		}
	}
	key, at, partition, offset := c.own(keyBytesField), c.own(timestampField), c.own(partitionField), c.own(offsetField)
	types, err := c.check(ctx, scalarQuery(values, c.fromClause("")))
	if err != nil {
		return err
	}
	for i, it := range items {
		values[i] = c.plan.addValue(it.name, types[i], values[i])
	}
	c.checking = false
	c.plan.Batch = sqlf(`WITH results AS (
  SELECT %s, %s, %s, %s
  %s
  ORDER BY %s, %s)
INSERT INTO %s (%s) SELECT * FROM results`,
		key, at, partition, values, c.fromClause("  "), partition, offset, c.table("outbox"), c.createOutbox()).String()
	return nil
}

// own refers to a field that every record of the stream has.
func (c *compiler) own(name string) string {
	stream := c.scope[0]
	return stream.use(pick(stream.columns, name))
}

// scalarQuery selects expressions that must give one value for each row. PostgreSQL
// refuses all others in a WHERE, which from ends with, and so they are put there too.
func scalarQuery(exprs []sql, from sql) sql {
	var list, tests []sql
	for _, e := range exprs {
		list, tests = append(list, sqlf("(%s)", e)), append(tests, sqlf(" AND (%s) IS NULL", e))
	}
	return sqlf("SELECT %s %s%s", list, from, joined(tests, ""))
}

// check puts PostgreSQL's complaint in our terms, where that helps.
func (c *compiler) check(ctx context.Context, query sql) ([]pgType, error) {
	types, err := c.types(ctx, query)
	mistake, ok := errors.AsType[*mistake](err)
	if !ok {
		return types, err
	}
	at := slices.IndexFunc(c.Tokens, func(t streamsql.Token) bool { return t.Pos == mistake.cause.Pos })
	switch t := streamsql.Expr(c.Tokens).At(at); {
	case mistake.code == codeNoColumn && t.IsName():
		return nil, c.scope.errNoField(t)
	case mistake.code == codeAmbiguous:
		return nil, mistake.cause.WithFix("put its input's alias before it, as in p.%s", t.Text)
	case mistake.code == codeGrouping && c.Tokens[at+1].Is("(") && !isAggregate(t):
		return nil, streamsql.Errorf(t.Pos, "the aggregate %s is not supported", t.Text).WithFix("use count, sum, min, max or avg")
	case mistake.code == codeGrouping && isAggregate(t) && c.Tokens[at+1].Is("("):
		return nil, streamsql.Errorf(t.Pos, "an aggregate is not allowed here").WithFix("use it in the select list, or in HAVING")
	case mistake.code == codeGrouping && t.IsName():
		return nil, streamsql.Errorf(t.Pos, "this field is neither in GROUP BY nor in an aggregate").WithFix("group by it, or take its min or max")
	case mistake.code == codeUnsupported && mistake.routine == "check_srf_call_placement":
		return nil, streamsql.Errorf(t.Pos, "a function that returns several rows is not supported").WithFix("use one that returns a single value")
	default:
		return nil, mistake.cause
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
		if c.Into.Text != "" && it.column == nil && it.name == it.expr.String() && !avroName.MatchString(it.name) {
			return streamsql.Errorf(it.pos, "this expression needs a name").WithFix("add AS and a name")
		}
	}
	return nil
}

func (c *compiler) table(name string) string { return quote(c.schema) + "." + name }

func (c *compiler) create(format string, args ...any) {
	c.plan.Tables = append(c.plan.Tables, fmt.Sprintf(format, args...))
}

func (c *compiler) createTable(in *Input) {
	var columns []sql
	for _, column := range in.Tap.Table.Columns {
		columns = append(columns, sqlf("%s %s", column.Name, sqlType(column.Type)))
	}
	c.create("CREATE TABLE %s (%s, PRIMARY KEY (c1))", c.table(in.Name), joined(columns, ", "))
	for _, lookup := range in.indexed {
		c.create("CREATE INDEX ON %s ((%s))", c.table(in.Name), lookup)
	}
}

// createOutbox returns the columns that a batch fills.
func (c *compiler) createOutbox() (names []sql) {
	var columns []sql
	for _, column := range c.plan.outbox() {
		names, columns = append(names, sqlf(column.Name)), append(columns, sqlf("%s %s", column.Name, sqlType(column.Type)))
	}
	// Its rows are deleted within a second, so the default would let it bloat.
	c.create(`CREATE TABLE %s (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, made_at timestamptz NOT NULL DEFAULT clock_timestamp(), %s)
  WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)`,
		c.table("outbox"), joined(columns, ", "))
	return names
}

// outbox describes a result: what says where it goes, and then its value.
func (p *Plan) outbox() (columns []dest.Column) {
	add := func(name string, t row.Type) { columns = append(columns, dest.Column{Name: name, Type: t}) }
	if p.Key == nil {
		add("record_key", row.Type{Kind: row.Bytes})
		add("record_time", row.Type{Kind: row.Timestamp})
		add("record_partition", row.Type{Kind: row.Long})
	} else {
		add("retracted", row.Type{Kind: row.Bool})
	}
	for i, f := range p.Key {
		add(fmt.Sprintf("k%d", i+1), f.Type)
	}
	for i, f := range p.Value {
		add(fmt.Sprintf("v%d", i+1), f.Type)
	}
	return columns
}
