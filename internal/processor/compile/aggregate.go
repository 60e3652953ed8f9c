package compile

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// aggregate is a call of count, sum, min, max or avg.
type aggregate struct {
	function string
	pos      int
	argument sql // nil for count(*)
	filter   sql

	// These are set once the argument's type is known.
	result    sql // over a window's partials, of the type that PostgreSQL's own function has
	published sql // what replaces that where it is a whole item, or nil
}

// partial is a value that a window keeps. The partials of two sets of records combine into
// the partial of both, so a record costs the same however full its window is.
type partial struct {
	initial sql    // over the records of a batch
	combine string // sum, min or max
}

func isAggregate(t streamsql.Token) bool { return t.Is("count", "sum", "min", "max", "avg") }

func startsAggregate(e streamsql.Expr, i int) bool {
	return isAggregate(e[i]) && e.At(i+1).Is("(") && !e.At(i-1).Is(".")
}

func hasAggregate(e streamsql.Expr) bool {
	for i := range e {
		if startsAggregate(e, i) {
			return true
		}
	}
	return false
}

// readAggregate reads the call at i, and says how many tokens it has.
func (s scope) readAggregate(e streamsql.Expr, i int) (_ *aggregate, size int, err error) {
	a := &aggregate{function: strings.ToLower(e[i].Text), pos: e[i].Pos}
	end := e.Close(i + 1)
	switch inside := e[i+2 : end]; {
	case inside.At(0).Is("distinct"):
		return nil, 0, streamsql.Errorf(inside[0].Pos, "DISTINCT is not supported, since it would keep every value").
			WithFix("group by that field too, and count the keys where the result is read")
	case len(inside) == 1 && inside[0].Is("*") && a.function == "count":
	case len(inside) == 0 || inside.IsList() || inside[0].Is("*"):
		return nil, 0, streamsql.Errorf(a.pos, "%s takes one argument", a.function).WithFix("write it like count(*) or sum(amount)")
	default:
		if a.argument, err = (rewriter{scope: s}).rewrite(inside); err != nil {
			return nil, 0, err
		}
	}
	if e.At(end+1).Is("filter") && e.At(end+2).Is("(") && e.At(end+3).Is("where") {
		from := end + 4
		end = e.Close(end + 2)
		a.filter, err = rewriter{scope: s}.rewrite(e[from:end])
		if a.filter == nil && err == nil {
			err = streamsql.Errorf(e[end].Pos, "an expression is expected").WithFix("write it like FILTER (WHERE amount > 0)")
		}
	}
	return a, end + 1 - i, err
}

// call writes a function over the aggregate's argument, cast if that is asked for.
func (a *aggregate) call(function, cast string) sql {
	argument := sqlf("*")
	if a.argument != nil {
		argument = sqlf("(%s)%s", a.argument, cast)
	}
	call := sqlf("%s(%s)", sql{{function, a.pos}}, argument)
	if a.filter != nil {
		call = sqlf("%s FILTER (WHERE (%s))", call, a.filter)
	}
	return call
}

// split adds the partials that the aggregate needs, and says how they give its result.
func (a *aggregate) split(t pgType, partials *[]partial) {
	keep := func(function, cast string) sql {
		p := partial{a.call(function, cast), strings.Replace(function, "count", "sum", 1)} // Counts combine by their sum.
		at := slices.IndexFunc(*partials, func(other partial) bool { return other.initial.String() == p.initial.String() })
		if at < 0 {
			at = len(*partials)
			*partials = append(*partials, p)
		}
		return sqlf("%s.a%s", windowAlias, at+1)
	}
	switch {
	case a.function == "count":
		a.result = sqlf("%s::bigint", keep("count", ""))
	case a.function == "avg" && (t.Kind == row.Float || t.Kind == row.Double):
		a.result = sqlf("(%s / nullif(%s, 0)::float8)", keep("sum", "::float8"), keep("count", ""))
	case a.function == "avg" && t.oid == pgtype.IntervalOID:
		a.result = sqlf("(%s / nullif(%s, 0)::float8)", keep("sum", ""), keep("count", ""))
	case a.function == "avg":
		sum, count := keep("sum", ""), keep("count", "")
		a.result = sqlf("(%s::numeric / nullif(%s, 0))", sum, count)
		if t.Kind == row.Long || t.Kind == row.Decimal {
			// A quotient stops at about 16 digits, unless its dividend has more places.
			places := t.Scale + avgDigits + countDigits
			a.published = sqlf("(round(%s::numeric, %s) / nullif(%s, 0))::%s", sum, places, count, wider(t.Type, 0, avgDigits))
		}
	case a.function == "sum" && t.Kind == row.Decimal:
		a.result = sqlf("%s::%s", keep("sum", ""), wider(t.Type, 10, 0))
	case a.function == "sum" && t.oid == pgtype.Int8OID: // PostgreSQL makes its sum a numeric.
		a.result = keep("sum", "")
		a.published = sqlf("%s::bigint", a.result)
	case a.function == "sum" && t.Kind == row.Long, t.Kind == row.Decimal: // A sum would be a numeric, and a min or max lose its scale.
		a.result = sqlf("%s::%s", keep(a.function, ""), SQLType(t.Type))
	default:
		a.result = keep(a.function, "")
	}
}
