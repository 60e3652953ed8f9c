package processor

import (
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// sortPrefix begins the name of a field that a query has only to sort by. No statement can write it.
const sortPrefix = "\x00sort"

// withSortItems adds to the select list each entry of ORDER BY that is not an item's name or number.
func (c *compiler) withSortItems(items []item) []item {
	var names []string
	for _, it := range items {
		names = append(names, it.name)
	}
	for i, o := range c.OrderBy {
		if _, err := strconv.Atoi(o.Expr.String()); err != nil && namedIn(names, o.Expr) < 0 {
			it := item{name: sortPrefix + strconv.Itoa(i), pos: o.Expr[0].Pos, expr: o.Expr}
			it.reference, _ = c.scope.plain(o.Expr)
			items = append(items, it)
		}
	}
	return items
}

func namedIn(names []string, e streamsql.Expr) int {
	if len(e) != 1 || !e[0].IsName() {
		return -1
	}
	return match(names, e[0].Name())
}

// Shown is a field of a query's result.
type Shown struct {
	row.Field
	At int // in a Result's Value
	// What its text is, whatever its Type.
	Number, JSON bool
}

// Shown lists the fields that the statement has asked for.
func (p *Plan) Shown() (shown []Shown) {
	for i, f := range p.Value {
		if oid := p.valueTypes[i].oid; !strings.HasPrefix(f.Name, sortPrefix) {
			number := oid == pgtype.NumericOID || slices.Contains([]row.Kind{row.Long, row.Float, row.Double}, f.Type.Kind)
			shown = append(shown, Shown{f, i, number, oid == pgtype.JSONOID || oid == pgtype.JSONBOID})
		}
	}
	return shown
}

// order is ORDER BY, over the outbox's columns.
func (j *Job) order() (order []sql, _ error) {
	var names []string
	for _, f := range j.Value {
		names = append(names, f.Name)
	}
	shown := j.Shown()
	for i, o := range j.statement.OrderBy {
		at := slices.Index(names, sortPrefix+strconv.Itoa(i))
		if n, err := strconv.Atoi(o.Expr.String()); err == nil && (n < 1 || n > len(shown)) {
			return nil, j.explain(streamsql.Errorf(o.Expr[0].Pos, "the result has no field %d", n).WithFix("count its fields from 1 to %d", len(shown)))
		} else if err == nil {
			at = shown[n-1].At
		} else if at < 0 {
			at = namedIn(names, o.Expr)
		}
		value, direction, nulls := sqlf("v%s", at+1), "ASC", "LAST"
		if o.Descending {
			direction = "DESC"
		}
		if o.NullsFirst {
			nulls = "FIRST"
		}
		switch j.valueTypes[at].oid { // these may have been made text, in which 10 comes before 9
		case pgtype.NumericOID:
			value = sqlf("%s::numeric", value)
		case pgtype.IntervalOID:
			value = sqlf("%s::interval", value)
		case pgtype.JSONBOID:
			value = sqlf("%s::jsonb", value)
		default:
			value = sortable(value, j.Value[at])
		}
		order = append(order, sqlf("%s %s NULLS %s", value, direction, nulls))
	}
	return order, nil
}

// sortable orders text alike on every server.
func sortable(column sql, f row.Field) sql {
	if f.Type.Kind == row.String {
		return sqlf(`%s COLLATE "C"`, column)
	}
	return column
}
