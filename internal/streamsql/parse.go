package streamsql

import (
	"regexp"
	"strconv"
	"strings"
)

// maxJoins bounds the topics that one statement keeps in its state.
const maxJoins = 8

// Parse reads one statement. Its error is an *Error.
func Parse(text string) (*Statement, error) {
	tokens, err := Tokenize(text)
	if err != nil {
		return nil, err
	}
	p := &parser{tokens: tokens}
	s := &Statement{Tokens: tokens, With: p.with()}
	if p.accept("insert") {
		p.expect("into", "INSERT INTO topic SELECT STREAM …")
		s.Into = p.topic()
		if p.peek().Is("(") {
			p.fail(p.peek(), "name the fields in the select list, with AS", "INSERT takes no list of columns")
		}
		s.With = append(s.With, p.with()...)
	}
	s.Select = p.query()
	if s.Into.Text == "" && s.Limit == nil && p.accept("order") {
		s.OrderBy = p.orderBy()
		s.Limit = p.limit()
	}
	if p.accept(";") && p.peek().Kind != End {
		p.fail(p.peek(), "give each statement a processor of its own", "there can be only one statement")
	}
	if p.peek().Kind != End {
		p.unexpected()
	}
	if p.err != nil {
		return nil, p.err
	}
	return s, nil
}

// ParseType reads the name of a type, which can then be put in SQL as it is.
func ParseType(text string) (Expr, error) {
	tokens, err := Tokenize(text)
	if err != nil {
		return nil, err
	}
	for _, t := range tokens {
		if t.Kind == String || t.Kind == Symbol && !t.Is("(", ")", ",", ".") || len(tokens) == 1 {
			return nil, Errorf(t.Pos, "this is not the name of a type without dimensions")
		}
	}
	return tokens[:len(tokens)-1], nil
}

// parser keeps its first error, and then acts as if the statement had ended.
type parser struct {
	tokens []Token
	at     int
	err    *Error
}

func (p *parser) ahead(n int) Token {
	if p.err != nil {
		return Token{}
	}
	return p.tokens[max(0, min(p.at+n, len(p.tokens)-1))]
}

func (p *parser) peek() Token { return p.ahead(0) }

func (p *parser) next() Token {
	t := p.peek()
	p.at++
	return t
}

func (p *parser) accept(text string) bool {
	found := p.peek().Is(text)
	if found {
		p.at++
	}
	return found
}

func (p *parser) fail(at Token, fix, format string, args ...any) {
	if p.err == nil {
		p.err = Errorf(at.Pos, format, args...).WithFix("%s", fix)
	}
}

func (p *parser) expect(text, example string) {
	if !p.accept(text) {
		p.fail(p.peek(), "write it like "+example, "%s is expected", strings.ToUpper(text))
	}
}

func (p *parser) unexpected() {
	switch t := p.peek(); {
	case t.Is("order"):
		p.fail(t, "remove it; only an ad hoc query can sort, just before its LIMIT", "ORDER BY is not supported here")
	case t.Is("offset", "fetch"):
		p.fail(t, "an ad hoc query can have a LIMIT", "%s is not supported", strings.ToUpper(t.Text))
	case t.Is("union", "intersect", "except"):
		p.fail(t, "give each query a processor of its own", "%s is not supported", strings.ToUpper(t.Text))
	case t.Is("right", "full", "cross", "natural", ","):
		p.fail(t, "use JOIN … ON or LEFT JOIN … ON, with the stream first", "this kind of join is not supported")
	case t.Is("window"):
		p.fail(t, "write GROUP BY TUMBLE(1, m), …", "a window goes in GROUP BY")
	case t.Is("emit"):
		p.fail(t, "remove it", "there is no EMIT: every change is emitted")
	case t.Is("with"):
		p.fail(t, "use the processor's keys, such as inputs, start and grace", "settings are not part of the statement")
	default:
		p.fail(t, "the clauses are SELECT, FROM, JOIN, WHERE, GROUP BY and HAVING, in that order", "this is not expected here")
	}
}

func (p *parser) with() (named []Named) {
	const example = "WITH cards AS (SELECT * FROM cc_data WHERE blocked)"
	for more := p.accept("with"); more; more = p.accept(",") {
		n := Named{Name: p.name("a name", example)}
		p.expect("as", example)
		p.expect("(", example)
		first := p.peek()
		n.Select = p.query()
		if n.Joins != nil || n.GroupBy != nil || n.Window != nil || n.Having != nil || n.Limit != nil {
			p.fail(first, "join and group in the main query, or in a processor that feeds this one",
				"WITH can only pick and filter the fields of one input")
		}
		if !p.accept(")") {
			p.unexpected()
		}
		named = append(named, n)
	}
	return named
}

func (p *parser) query() (s Select) {
	p.expect("select", "SELECT STREAM * FROM topic")
	// STREAM may also be the name of a field, as in stream - 1.
	after := p.ahead(1)
	isSign := after.Is("-", "+") && after.Spaced && !p.ahead(2).Spaced
	if p.peek().Is("stream") && !after.Is("from", "as") && (after.Kind != Symbol || after.Is("*", "(") || isSign) {
		p.at++
	}
	if p.peek().Is("distinct") {
		p.fail(p.peek(), "use GROUP BY", "DISTINCT is not supported")
	}
	for more := true; more; more = p.accept(",") {
		s.Items = append(s.Items, p.item())
	}
	p.expect("from", "SELECT STREAM a, b AS c FROM topic")
	s.From = p.source()
	for p.peek().Is("join", "inner", "left") {
		s.Joins = append(s.Joins, p.join(len(s.Joins)))
	}
	if p.accept("where") {
		s.Where = p.expr()
	}
	if p.accept("group") {
		p.expect("by", "GROUP BY TUMBLE(1, m), currency")
		for more := true; more; more = p.accept(",") {
			p.group(&s)
		}
	}
	if p.accept("having") {
		s.Having = p.expr()
	}
	s.Limit = p.limit()
	return s
}

func (p *parser) limit() *Limit {
	at := p.peek()
	if !p.accept("limit") {
		return nil
	}
	rows, err := strconv.ParseInt(p.next().Text, 10, 64)
	if err != nil {
		p.fail(at, "write it like LIMIT 10", "LIMIT takes a whole number")
	}
	return &Limit{rows, at.Pos}
}

func (p *parser) join(before int) (j Join) {
	if before == maxJoins {
		p.fail(p.peek(), "split it into processors that feed one another", "a statement can have at most %d joins", maxJoins)
	}
	j.Left = p.accept("left")
	if j.Left {
		p.accept("outer")
	} else {
		p.accept("inner")
	}
	const example = "JOIN cards c ON p.cardId = c._key"
	p.expect("join", example)
	j.Source = p.source()
	p.expect("on", example)
	j.On = p.expr()
	return j
}

func (p *parser) source() (s Source) {
	if p.peek().Is("(") {
		p.fail(p.peek(), "name it in WITH", "a subquery is not supported")
	}
	s.Name = p.topic()
	if t := p.peek(); p.accept("as") || t.IsName() && !t.IsReserved() && !t.Is("emit") {
		s.Alias = p.name("an alias", "FROM payments p")
	}
	return s
}

var topicName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

// topic takes dots and hyphens without quotes, as most topics have them.
func (p *parser) topic() Name {
	first := p.next()
	name := first.Name()
	for t := p.peek(); first.Kind != Quoted && !t.Spaced && (t.Kind == Word || t.Kind == Number || t.Is(".", "-")); t = p.peek() {
		name += p.next().Text
	}
	if !topicName.MatchString(name) || name == first.Text && first.IsReserved() {
		p.fail(first, `write it like shop.orders, or in double quotes if it is a keyword`, "the name of a topic is expected")
	}
	return Name{name, first.Pos}
}

func (p *parser) name(what, example string) Name {
	t := p.next()
	if !t.IsName() {
		p.fail(t, "write it like "+example, "%s is expected", what)
	}
	return Name{t.Name(), t.Pos}
}
