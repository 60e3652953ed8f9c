package compile

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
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
	name := it.use(it.column)
	if w.seen != nil {
		w.seen(it.reference)
	}
	return sql{{name, it.pos}}, nil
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
	names := sqldest.Map(items, func(it item) string { return it.name })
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
