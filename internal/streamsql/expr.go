package streamsql

import (
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // the container image has no zones of its own
)

// The limits of a window.
const (
	maxWindow  = 3660 * 24 * time.Hour
	maxOverlap = 1000 // the windows that one record is in
)

// expr takes tokens up to the next comma or clause.
func (p *parser) expr() Expr {
	from := p.at
	for depth := 0; p.err == nil && (depth > 0 || !p.endsExpr()); depth += p.next().nesting() {
		switch t, before := p.peek(), p.ahead(-1); {
		case t.Is("select", "table", "values") && before.Is("(") && (!t.Is("values") || p.ahead(1).Is("(")):
			p.fail(t, "join the topic instead", "a subquery is not supported")
		case t.Is("over") && before.Is(")") && p.ahead(1).Is("("):
			p.fail(t, "use GROUP BY with TUMBLE, HOP, SLIDING or SESSION", "OVER is not supported")
		case t.Is("within") && before.Is(")") && p.ahead(1).Is("group"):
			p.fail(t, "use count, sum, min, max or avg", "WITHIN GROUP is not supported")
		}
	}
	if p.at == from {
		p.fail(p.peek(), "add one, or put a field that is named like a keyword in double quotes", "an expression is expected")
	}
	if p.err != nil {
		return Expr{{}}
	}
	return p.tokens[from:p.at]
}

func (p *parser) endsExpr() bool {
	switch t, before := p.peek(), p.ahead(-1); {
	case t.Kind == End || t.Is(",", ")", ";"):
		return true
	case before.Is("."): // a field may be named like a keyword
		return false
	case t.Is("from"):
		return !before.Is("distinct")
	case t.Is("left", "right"):
		return !p.ahead(1).Is("(")
	case t.Is("emit"):
		return p.ahead(1).Is("changes", "final")
	case t.Is("with"):
		return p.ahead(1).Is("(")
	default:
		return t.Is("as", "join", "inner", "full", "cross", "natural", "on", "where", "group", "having", "window",
			"order", "limit", "offset", "fetch", "union", "intersect", "except", "select")
	}
}

func (p *parser) item() Item {
	e := p.expr()
	n := len(e)
	switch last := e[n-1]; {
	case last.Is("*") && (n == 1 || n == 3 && e[0].IsName() && e[1].Is(".")):
		return Item{Expr: e, Star: true}
	case p.accept("as"):
		return Item{Expr: e, Alias: p.name("a name", "sum(amount) AS total")}
	case n > 1 && isAlias(e[n-2], last):
		return Item{Expr: e[:n-1], Alias: Name{last.Name(), last.Pos}}
	default:
		return Item{Expr: e}
	}
}

// isAlias reports whether the last token of an item follows a whole expression.
func isAlias(before, last Token) bool {
	switch {
	case !last.IsName() || last.IsReserved():
		return false
	case before.Kind == Symbol:
		return before.Is(")", "]")
	case before.IsReserved():
		return before.Is("end", "null", "true", "false")
	case before.Kind == String: // interval '1' day
		return !last.Is("year", "month", "day", "hour", "minute", "second")
	default: // AT TIME ZONE tz, double precision
		return !before.Is("zone", "escape") && !last.Is("zone", "precision", "varying")
	}
}

func (p *parser) group(s *Select) {
	first := p.peek()
	call := p.ahead(1).Is("(")
	switch {
	case call && first.Is("rollup", "cube"), first.Is("grouping") && p.ahead(1).Is("sets"):
		p.fail(first, "give each grouping a processor of its own", "%s is not supported", strings.ToUpper(first.Text))
	case first.Is("(") && p.ahead(1).Is(")"):
		p.fail(first, "for one running total, select 'all' AS scope and group by that", "a result needs a key")
	case !call || !first.Is("tumble", "hop", "sliding", "session"):
		s.GroupBy = append(s.GroupBy, p.expr())
	case s.Window != nil:
		p.fail(first, "remove one", "a statement can have only one window")
	default:
		s.Window = p.window()
	}
}

func (p *parser) window() *Window {
	name := p.next()
	w := &Window{Kind: WindowKind(strings.ToLower(name.Text)), Pos: name.Pos}
	example := strings.ToUpper(name.Text) + "(1, m)"
	if w.Kind == Hop {
		example = "HOP(5, m, 1, m), for windows of 5 minutes that begin every minute"
	}
	p.expect("(", example)
	w.Size = p.duration(example)
	w.Advance = w.Size
	if w.Kind == Hop {
		p.expect(",", example)
		at := p.peek()
		w.Advance = p.duration(example)
		switch {
		case w.Advance > w.Size:
			p.fail(at, "write it like "+example, "the windows would have gaps, since they begin further apart than they are long")
		case w.Size > maxOverlap*w.Advance && w.Advance < maxWindow/maxOverlap:
			p.fail(at, "let them begin further apart", "a record would be in more than %d windows", maxOverlap)
		}
	}
	if p.accept(",") {
		w.Zone = p.zone(w)
	}
	p.expect(")", example)
	return w
}

func (p *parser) duration(example string) time.Duration {
	amount := p.next()
	n, err := strconv.ParseInt(amount.Text, 10, 64)
	if err != nil || n == 0 {
		p.fail(amount, "write it like "+example, "a whole number above 0 is expected")
	}
	p.expect(",", example)
	name := p.next()
	unit := units[strings.ToLower(name.Text)]
	if unit == 0 {
		p.fail(name, "use ms, s, m, h or d", "this is not a unit of time")
	} else if n > int64(maxWindow/unit) {
		p.fail(amount, "shorten it", "a window can be at most 10 years long")
	}
	return time.Duration(n) * unit
}

var units = map[string]time.Duration{
	"ms": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
}

func (p *parser) orderBy() (entries []Order) {
	p.expect("by", "ORDER BY total DESC, currency")
	for more := true; more; more = p.accept(",") {
		e := p.expr()
		var nulls Token
		if n := len(e); n > 2 && e[n-2].Is("nulls") && e[n-1].Is("first", "last") {
			e, nulls = e[:n-2], e[n-1]
		}
		o := Order{Expr: e}
		if n := len(e); n > 1 && e[n-1].Is("asc", "desc") {
			o = Order{Expr: e[:n-1], Descending: e[n-1].Is("desc")}
		}
		o.NullsFirst = nulls.Is("first") || o.Descending && !nulls.Is("last") // as in PostgreSQL
		entries = append(entries, o)
	}
	return entries
}

// zoneName leaves out Local, which differs from host to host, and abbreviations, since some
// of those, such as EST, stand for an offset that never changes.
var zoneName = regexp.MustCompile(`^(UTC|[A-Z][A-Za-z]+(/[A-Za-z0-9_+-]+)+)$`)

// zone reads the last argument of a window.
func (p *parser) zone(w *Window) *time.Location {
	t := p.next()
	name := strings.Trim(t.Text, "'")
	switch {
	case t.Kind != String:
		p.fail(t, "put a time zone in single quotes, as in TUMBLE(1, d, 'Europe/Vienna'); "+
			"to window by a field, name it in the processor's key time", "the window has too many arguments")
	case w.Kind != Tumble && w.Kind != Hop:
		p.fail(t, "remove it", "%s has no time zone, since its records give its bounds", strings.ToUpper(string(w.Kind)))
	case zoneName.MatchString(name):
		if zone, err := time.LoadLocation(name); err == nil {
			return zone
		}
		fallthrough
	default:
		p.fail(t, "use a name from the IANA time zone database, such as 'Europe/Vienna' or 'America/New_York'; case matters",
			"this is not the name of a time zone")
	}
	return nil
}
