package compile

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

const (
	windowStart = "window_start"
	windowEnd   = "window_end"
	// windowAlias is one window's row, as the select list sees it. No input can be called that.
	windowAlias = `"#w"`
)

// grouper compiles a statement with GROUP BY.
//
// A window keeps only its group's digest and its partials. Whatever else a result
// needs comes from the batch that has changed it: outside an aggregate, PostgreSQL
// lets a field appear only within a grouped expression, so any one record of the
// group gives the same answer as the others.
type grouper struct {
	c      *compiler
	window *streamsql.Window // or nil
	items  []item

	keys        []item
	groups      []sql // the keys' expressions
	aggregates  []*aggregate
	partials    []partial
	samples     []reference // the fields that are used outside aggregates
	sampleTypes []pgType
	having      sql
}

func (g *grouper) compile(ctx context.Context) error {
	g.c.plan.Window = g.window
	g.c.plan.Key = []row.Field{}
	if g.window != nil {
		if err := g.c.takeTime(); err != nil {
			return err
		}
	}
	if err := g.readKeys(); err != nil {
		return err
	}
	if err := g.checkGrouping(ctx); err != nil {
		return err
	}
	if err := g.typeKeysAndAggregates(ctx); err != nil {
		return err
	}
	values, err := g.rewrite(
		func(a *aggregate) sql { return a.result },
		func(bound string) sql { return sqlf("%s.%s", windowAlias, bound) })
	if err != nil {
		return err
	}
	for i, it := range g.items {
		if a := g.aggregateAt(it.pos); a != nil && a.published != nil && values[i].String() == a.result.String() {
			values[i] = a.published.at(it.pos)
		}
	}
	if err := g.c.addValues(ctx, g.items, values, g.typedResult(values)); err != nil {
		return err
	}
	g.c.create("CREATE TABLE %s AS SELECT id, pane AS start, pane AS finish%s FROM (%s) fresh GROUP BY id, pane WITH NO DATA",
		g.c.table("windows"), g.combined(""), g.fresh())
	g.c.create("ALTER TABLE %s ADD PRIMARY KEY (id, start), SET (fillfactor = 70)", g.c.table("windows"))
	if g.window != nil {
		g.c.create("CREATE INDEX ON %s (finish)", g.c.table("windows"))
	}
	g.c.checking = false
	g.c.plan.Batch = g.statement(g.c.createOutbox()).String()
	return nil
}

// readKeys names each entry of GROUP BY after the item that has it, or else after its field.
func (g *grouper) readKeys() error {
	for _, e := range g.c.stmt.GroupBy {
		key := item{pos: e[0].Pos, expr: e, reference: g.c.scope.plain(e)}
		ordinal, _ := strconv.Atoi(e.String())
		at := slices.IndexFunc(g.items, func(it item) bool {
			if key.column != nil {
				return it.reference == key.reference
			}
			return sameTokens(it.expr, e) || len(e) == 1 && e[0].IsName() && strings.EqualFold(it.name, e[0].Name())
		})
		switch {
		case g.window != nil && len(e) == 1 && e[0].Is(windowStart, windowEnd):
			continue
		case ordinal > 0 && ordinal <= len(g.items):
			key = g.items[ordinal-1]
		case at >= 0:
			key = g.items[at]
		case key.column != nil:
			key.name = key.column.name
		}
		value, err := rewriter{scope: g.c.scope}.value(key)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(g.groups, func(other sql) bool { return other.String() == value.String() }) {
			g.keys = append(g.keys, key)
			g.groups = append(g.groups, value)
		}
	}
	return nil
}

func sameTokens(a, b streamsql.Expr) bool {
	return slices.EqualFunc(a, b, func(a, b streamsql.Token) bool {
		return a.Text == b.Text || a.Kind == streamsql.Word && strings.EqualFold(a.Text, b.Text)
	})
}

func (g *grouper) aggregateAt(pos int) *aggregate {
	if at := slices.IndexFunc(g.aggregates, func(a *aggregate) bool { return a.pos == pos }); at >= 0 {
		return g.aggregates[at]
	}
	return nil
}

// rewrite returns the select list and sets having, with the given forms of aggregates and bounds.
func (g *grouper) rewrite(result func(*aggregate) sql, bound func(name string) sql) (values []sql, err error) {
	w := rewriter{scope: g.c.scope, seen: &g.samples}
	w.special = func(e streamsql.Expr, i int) (sql, int, error) {
		if g.window != nil && e[i].Is(windowStart, windowEnd) && !e.At(i+1).Is(".") {
			return bound(strings.ToLower(e[i].Text)), 1, nil
		}
		if !startsAggregate(e, i) {
			return nil, 0, nil
		}
		a, size, err := g.c.scope.readAggregate(e, i)
		if err != nil {
			return nil, 0, err
		}
		if g.aggregateAt(a.pos) == nil {
			g.aggregates = append(g.aggregates, a)
		}
		return result(g.aggregateAt(a.pos)), size, nil
	}
	if values, err = w.values(g.items); err != nil {
		return nil, err
	}
	g.having, err = w.rewrite(g.c.stmt.Having)
	return values, err
}

// checkGrouping has PostgreSQL check the statement as the batch query that it stands for.
func (g *grouper) checkGrouping(ctx context.Context) error {
	values, err := g.rewrite(
		func(a *aggregate) sql { return a.call(a.function, "") },
		func(string) sql { return sqlf("(NULL::timestamptz)") })
	if err != nil {
		return err
	}
	groups := []sql{sqlf("()")}
	for i, e := range g.groups {
		if !g.keys[i].isNamedConstant() { // PostgreSQL would take a constant for a position, or refuse it.
			groups = append(groups, sqlf("(%s)", e))
		}
	}
	query := sqlf("SELECT %s %s GROUP BY %s%s", formatted("(%s)", values), g.c.fromClause(""), groups, clause("HAVING", g.having))
	_, err = g.c.check(ctx, query)
	return err
}

func (g *grouper) typeKeysAndAggregates(ctx context.Context) error {
	exprs := slices.Clone(g.groups)
	for _, a := range g.aggregates {
		if a.argument == nil {
			exprs = append(exprs, sqlf("1"))
		} else {
			exprs = append(exprs, a.argument)
		}
	}
	for _, ref := range g.samples {
		exprs = append(exprs, sqlf("%s", ref.use(ref.column)))
	}
	types, err := g.c.check(ctx, scalarQuery(exprs, g.c.fromClause("")))
	if err != nil {
		return err
	}
	for i, key := range g.keys {
		taken := slices.ContainsFunc(g.c.plan.Key, func(f row.Field) bool { return f.Name == key.name })
		if key.name == "" || key.name == windowStart && g.window != nil || taken {
			return streamsql.Errorf(key.pos, "this part of the result's key needs a name of its own").
				WithFix("put it in the select list too, with AS and a name")
		}
		g.groups[i] = types[i].canonical(g.groups[i])
		g.c.plan.Key = append(g.c.plan.Key, row.Field{Name: key.name, Type: types[i].Type})
	}
	if g.window != nil {
		g.c.plan.Key = append(g.c.plan.Key, row.Field{Name: windowStart, Type: row.Type{Kind: row.Timestamp}, Required: true})
	}
	types = types[len(g.keys):]
	for i, a := range g.aggregates {
		a.split(types[i], &g.partials)
	}
	g.sampleTypes = types[len(g.aggregates):]
	for i, ref := range g.samples {
		if g.sampleTypes[i].isArray() {
			return streamsql.Errorf(g.items[0].pos, "%s is an array, which cannot be grouped by", ref.column.name).
				WithFix("make text of it in WITH")
		}
	}
	return nil
}
