package compile

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// join is a table in the FROM clause.
type join struct {
	*relation
	left bool
	on   sql
}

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
		in.Feed.Table.Keys = [][]string{{"c1"}}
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
		c.joins = append(c.joins, join{table, j.Left, on})
	}
	c.where, err = rewriter{scope: c.scope}.rewrite(c.stmt.Where)
	return err
}

func (c *compiler) newInput() *Input {
	in := &Input{Name: InputName(len(c.plan.Inputs))}
	in.Feed.Table.Name = dest.Name{Schema: c.opts.Schema, Table: in.Name}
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
		c := &column{name: item.name}
		if item.column != nil {
			c = inner.pass(item.column, item.name)
			c.hidden = false
		} else {
			value, err := rewriter{scope: within}.rewrite(item.expr)
			if err != nil {
				return err
			}
			c.value = func() sql { return sqlf("(%s)", value) }
		}
		r.columns = append(r.columns, c)
		if item.column == nil {
			r.use(c) // PostgreSQL checks only what is used.
		}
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
		if ref, ok := s.plain(on[i:end]); ok && ref.relation == table && ref.lookup != nil && (isEquals(i-1) || isEquals(end)) {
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
	for _, j := range c.joins {
		kind := "JOIN"
		if j.left {
			kind = "LEFT JOIN"
		}
		from = sqlf("%s\n%s%s %s ON (%s)", from, indent, kind, j.subquery(), j.on)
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
		for _, column := range in.Feed.Table.Columns {
			nulls = append(nulls, sqlf("NULL::%s AS %s", column.SQLType, column.Name))
		}
		return sqlf("(SELECT %s) input", nulls)
	case in == c.plan.Inputs[0]:
		return sqlf("input")
	default:
		return sqlf("%s", c.table(in.Name))
	}
}
