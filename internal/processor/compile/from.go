package compile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// readFrom makes the relations of FROM and its joins, and the filter of WHERE.
func (c *compiler) readFrom(ctx context.Context) error {
	stream, err := c.relation(ctx, c.stmt.From, c.newInput(), c.stmt.With)
	if err != nil {
		return err
	}
	c.scope = scope{stream}
	for _, j := range c.stmt.Joins {
		in := c.newInput()
		// A table's rows are told apart by the bytes of their keys, or by a digest of what an Avro key holds.
		in.take(dest.Take{From: dest.FromKeyBytes}, row.Type{Kind: row.Bytes})
		in.Sink.Table.Keys = [][]string{{"c1"}}
		table, err := c.relation(ctx, j.Source, in, c.stmt.With)
		if err != nil {
			return err
		}
		if c.scope.named(table.alias) != nil {
			return streamsql.Errorf(j.Name.Pos, "two inputs are called %s", table.alias).
				WithFix("give one an alias, as in JOIN %s b", j.Name.Text)
		}
		c.scope = append(c.scope, table)
		on, err := rewriter{scope: c.scope}.rewrite(j.On)
		if err != nil {
			return err
		}
		if err := c.scope.index(table, j.On); err != nil {
			return err
		}
		c.on = append(c.on, on)
	}
	c.where, err = rewriter{scope: c.scope}.rewrite(c.stmt.Where)
	return err
}

func (c *compiler) newInput() *Input {
	in := &Input{Name: InputName(len(c.plan.Inputs))}
	in.Sink.Table.Name = dest.Name{Schema: c.opts.Schema, Table: in.Name}
	c.plan.Inputs = append(c.plan.Inputs, in)
	return in
}

// relation resolves a source, which may be any of some entries of WITH.
func (c *compiler) relation(ctx context.Context, source streamsql.Source, in *Input, with []streamsql.Named) (*relation, error) {
	name := source.Name.Text
	r := &relation{alias: cmp.Or(source.Alias.Text, name[strings.LastIndexByte(name, '.')+1:], name), input: in}
	if len(r.alias) > 63 || strings.Contains(r.alias, "#") {
		return nil, streamsql.Errorf(cmp.Or(source.Alias.Pos, source.Name.Pos), "%s cannot be the name of an input", r.alias).
			WithFix("give it a short alias")
	}
	for i, named := range slices.Backward(with) {
		if strings.EqualFold(named.Name.Text, name) {
			inner, err := c.relation(ctx, named.From, in, with[:i])
			if err != nil {
				return nil, err
			}
			return r, r.derive(inner, named.Select)
		}
	}
	if name == c.stmt.Into.Text {
		return nil, streamsql.Errorf(source.Name.Pos, "the statement would read what it writes").WithFix("insert into another topic")
	}
	topic, err := c.opts.Topic(ctx, source.Name)
	if err != nil {
		return nil, err
	}
	in.Topic = name
	in.fields = topic.Value
	r.columns = in.columns(topic)
	r.from = func() sql { return c.source(in) }
	return r, nil
}

// derive makes r an entry of WITH. The fields that every record has pass through it unasked.
func (r *relation) derive(inner *relation, query streamsql.Select) error {
	within := scope{inner}
	items, err := within.items(query.Items)
	if err != nil {
		return err
	}
	for _, item := range items {
		// Results are ordered, timed and partitioned by these fields.
		reserved := item.name == timestampField || item.name == partitionField || item.name == offsetField
		if reserved && item.column != pick(inner.columns, item.name) {
			return streamsql.Errorf(item.pos, "%s is the record's own, and cannot be replaced", item.name).
				WithFix("choose another name; to window by a field, name it in the processor's key time")
		}
		if item.column != nil {
			passed := inner.pass(item.column, item.name)
			passed.hidden = false
			r.columns = append(r.columns, passed)
			continue
		}
		value, err := rewriter{scope: within}.rewrite(item.expr)
		if err != nil {
			return err
		}
		computed := &column{name: item.name, value: func() sql { return sqlf("(%s)", value) }}
		r.columns = append(r.columns, computed)
		r.use(computed) // PostgreSQL checks only what is used.
	}
	for _, c := range inner.columns {
		if c.hidden && !slices.Contains(namesOf(r.columns), c.name) {
			r.columns = append(r.columns, inner.pass(c, c.name))
		}
	}
	where, err := rewriter{scope: within}.rewrite(query.Where)
	r.from = func() sql { return sqlf("%s%s", inner.subquery(), clause("WHERE", where)) }
	return err
}

func clause(keyword string, e sql) sql {
	if e == nil {
		return nil
	}
	return sqlf(" %s (%s)", keyword, e)
}

// index notes the fields of a table that a join compares with =. Without an index on them,
// each record would be compared with every row.
func (s scope) index(table *relation, on streamsql.Expr) error {
	isEquals := func(i int) bool { // The = must not be the end of <=, >= or !=.
		return on.At(i).Is("=") && !on.At(i-1).Is("<", ">", "!")
	}
	if !slices.ContainsFunc(on, func(t streamsql.Token) bool { return isEquals(slices.Index(on, t)) }) {
		return streamsql.Errorf(on[0].Pos, "the join has no =").
			WithFix("compare a field of %s with one of the stream, as in ON p.cardId = %[1]s.%s", table.alias, keyField)
	}
	for i, t := range on {
		if !t.IsName() || on.At(i-1).Is(".") {
			continue
		}
		end := i + 2*len(pathAt(on, i)) - 1
		if ref := s.plain(on[i:end]); ref.relation == table && ref.lookup != nil && (isEquals(i-1) || isEquals(end)) {
			if lookup := ref.lookup(); !slices.Contains(table.input.Indexes, lookup) {
				table.input.Indexes = append(table.input.Indexes, lookup)
			}
		}
	}
	return nil
}

// fromClause writes FROM with its joins and WHERE, once every column has been used.
func (c *compiler) fromClause(indent string) sql {
	from := sqlf("FROM %s", c.scope[0].subquery())
	for i, j := range c.stmt.Joins {
		kind := "JOIN"
		if j.Left {
			kind = "LEFT JOIN"
		}
		from = sqlf("%s\n%s%s %s ON (%s)", from, indent, kind, c.scope[i+1].subquery(), c.on[i])
	}
	if c.where == nil {
		return sqlf("%s\n%sWHERE true", from, indent)
	}
	return sqlf("%s\n%sWHERE (%s)", from, indent, c.where)
}

// source names an input's rows. To be checked, a statement needs only their types.
func (c *compiler) source(in *Input) sql {
	switch {
	case c.checking:
		nulls := []sql{sqlf("NULL::bigint AS pane")}
		for _, column := range in.Sink.Table.Columns {
			nulls = append(nulls, sqlf("NULL::%s AS %s", column.SQLType, column.Name))
		}
		return sqlf("(SELECT %s) input", nulls)
	case in == c.plan.Inputs[0]:
		return sqlf("input")
	default:
		return sqlf("%s", c.table(in.Name))
	}
}

// relation is what an alias stands for: a topic, or an entry of WITH over one.
// It becomes a subquery that has the columns that were used.
type relation struct {
	alias   string // as the statement has it
	input   *Input
	columns []*column
	from    func() sql
	used    []*column
}

// column is something that a relation offers.
type column struct {
	name   string
	hidden bool       // * leaves it out
	value  func() sql // over the relation's source; nil if only its members have one
	// member finds a nested field, and lists those that there are. It may be nil.
	member func(name string) (*column, []string)
	// lookup is its value over the input's own table, if an index can have that.
	lookup func() string

	// These are set once it is used.
	sqlName    string
	definition sql
	members    []*column
}

// match finds a name exactly, or else ignoring case.
func match(names []string, name string) int {
	return record.Match(names, func(n *string) string { return *n }, name)
}

func namesOf(columns []*column) []string {
	return xslices.Map(columns, func(c *column) string { return c.name })
}

func pick(columns []*column, name string) *column {
	if at := match(namesOf(columns), name); at >= 0 {
		return columns[at]
	}
	return nil
}

// child returns the same column each time that a member is asked for.
func (c *column) child(name string) (found *column, among []string) {
	if c.member != nil {
		found, among = c.member(name)
	}
	if found == nil {
		return nil, among
	}
	if at := slices.Index(namesOf(c.members), found.name); at >= 0 {
		return c.members[at], among
	}
	c.members = append(c.members, found)
	return found, among
}

// use adds a column to the subquery, and returns how to refer to it. Where it can,
// it names the column so that PostgreSQL finds it by the user's own spelling.
func (r *relation) use(c *column) string {
	if c.sqlName == "" {
		const longest = 63
		c.sqlName = fold(c.name)
		twin := func(other *column) bool { return other != c && fold(other.name) == c.sqlName }
		unfit := len(c.name) > longest || strings.ContainsAny(c.name, "#\x00")
		if unfit || !slices.Contains(r.columns, c) || slices.ContainsFunc(r.columns, twin) {
			c.sqlName = fmt.Sprintf("#%d", len(r.used)+1)
		}
		c.definition = c.value()
		r.used = append(r.used, c)
	}
	return r.sqlAlias() + "." + quote(c.sqlName)
}

func (r *relation) sqlAlias() string { return quote(fold(r.alias)) }

func (r *relation) subquery() sql {
	list := xslices.Map(r.used, func(c *column) sql { return sqlf("%s AS %s", c.definition, quote(c.sqlName)) })
	return sqlf("(SELECT %s FROM %s) %s", list, r.from(), r.sqlAlias())
}

// pass offers a column of r to the relation that is built on it.
func (r *relation) pass(c *column, name string) *column {
	passed := &column{name: name, hidden: c.hidden, lookup: c.lookup, member: func(name string) (*column, []string) {
		found, among := c.child(name)
		if found != nil {
			found = r.pass(found, found.name)
		}
		return found, among
	}}
	if c.value != nil {
		passed.value = func() sql { return sqlf("%s", r.use(c)) }
	}
	return passed
}
