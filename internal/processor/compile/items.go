package compile

import (
	"slices"
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/streamsql"
)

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
			it := item{name: entry.Alias.Text, pos: first.Pos, expr: entry.Expr}
			it.reference, _ = s.plain(entry.Expr)
			if it.name == "" {
				it.name = nameOf(it)
			}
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
	name := it.use(it.column)
	if w.seen != nil {
		w.seen(it.reference)
	}
	return sql{{name, it.pos}}, nil
}

// sortPrefix begins the name of a field that a query has only to sort by. No statement can write it.
const sortPrefix = "\x00sort"

// withSortItems adds to the select list each entry of ORDER BY that is not an item's name or number.
func (c *compiler) withSortItems(items []item) []item {
	var names []string
	for _, it := range items {
		names = append(names, it.name)
	}
	for i, o := range c.stmt.OrderBy {
		at := -1
		if len(o.Expr) == 1 && o.Expr[0].IsName() {
			at = match(names, o.Expr[0].Name())
		}
		if _, err := strconv.Atoi(o.Expr.String()); err != nil && at < 0 {
			at = len(items)
			ref, _ := c.scope.plain(o.Expr)
			items = append(items, item{name: sortPrefix + strconv.Itoa(i), pos: o.Expr[0].Pos, expr: o.Expr, reference: ref})
		}
		c.plan.OrderBy = append(c.plan.OrderBy, at)
	}
	return items
}

// resolveSortNumbers finds the entries of ORDER BY that are numbers. It comes last, since they count a window's bounds too.
func (c *compiler) resolveSortNumbers() error {
	for i, o := range c.stmt.OrderBy {
		n, err := strconv.Atoi(o.Expr.String())
		if err != nil {
			continue
		}
		if most := len(c.plan.Selected); n < 1 || n > most {
			return streamsql.Errorf(o.Expr[0].Pos, "the result has no field %d", n).WithFix("count its fields from 1 to %d", most)
		}
		c.plan.OrderBy[i] = c.plan.Selected[n-1]
	}
	return nil
}
