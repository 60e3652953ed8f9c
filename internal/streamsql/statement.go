package streamsql

import (
	"slices"
	"strings"
	"time"
)

// Statement is a query, and perhaps where its result goes.
type Statement struct {
	Into Name // its Text is "" without INSERT INTO
	With []Named
	Select
	OrderBy []Order
	Tokens  []Token
}

// Name is a topic's name, or an alias.
type Name struct {
	Text string
	Pos  int
}

// Named is an entry of WITH. Its query has no join and no grouping.
type Named struct {
	Name Name
	Select
}

// Select is a query. A clause that it lacks is nil.
type Select struct {
	Items   []Item
	From    Source
	Joins   []Join
	Where   Expr
	GroupBy []Expr // without the window
	Window  *Window
	Having  Expr
	Limit   *Limit
}

// Expr is an expression: at least one token, with its brackets balanced.
type Expr []Token

// Item is an entry of the select list.
type Item struct {
	Expr  Expr
	Alias Name
	Star  bool // Expr is * or NAME.*
}

// Source is a topic, or an entry of WITH.
type Source struct {
	Name, Alias Name
}

// Join joins the latest state of a source.
type Join struct {
	Source
	Left bool
	On   Expr
}

// Order is an entry of ORDER BY, which only a query without INSERT INTO can have.
type Order struct {
	Expr       Expr
	Descending bool
	NullsFirst bool
}

// Limit is a LIMIT clause.
type Limit struct {
	Rows int64
	Pos  int
}

// WindowKind is the name of a window, in lower case.
type WindowKind string

// The kinds of window.
const (
	Tumble  WindowKind = "tumble"
	Hop     WindowKind = "hop"
	Sliding WindowKind = "sliding"
	Session WindowKind = "session"
)

// Window groups records by their time.
type Window struct {
	Kind    WindowKind
	Size    time.Duration  // of a Session, its gap
	Advance time.Duration  // of a Hop; otherwise its Size
	Zone    *time.Location // whose clock gives the bounds of a Tumble or a Hop; nil for UTC
	Pos     int
}

// Canonical is the same for two statements that differ only in white space, comments
// and the case of keywords. It is stored, so how it is made may never change.
func (s *Statement) Canonical() string {
	var words []string
	for i, t := range s.Tokens {
		// A function's name has no case either.
		if t.Kind == Word && (t.IsReserved() || t.Is("insert", "stream", "by") || s.Tokens[i+1].Is("(")) {
			t.Text = strings.ToLower(t.Text)
		}
		if t.Kind != End && !t.Is(";") {
			words = append(words, t.Text)
		}
	}
	return strings.Join(words, " ")
}

// IsReserved reports whether the token is a word that needs quotes to be a name.
func (t Token) IsReserved() bool {
	return t.Is("all", "and", "any", "array", "as", "asc", "between", "both", "case", "cast", "collate", "cross", "desc", "distinct",
		"else", "end", "except", "false", "fetch", "for", "from", "full", "group", "having", "ilike", "in", "inner", "intersect", "into",
		"is", "isnull", "join", "lateral", "leading", "left", "like", "limit", "natural", "not", "notnull", "null", "offset", "on", "or",
		"order", "outer", "placing", "right", "select", "similar", "some", "symmetric", "table", "then", "to", "trailing", "true",
		"union", "using", "when", "where", "window", "with")
}

// Close returns the position of the bracket that closes the one at open.
func (e Expr) Close(open int) int {
	depth := 0
	return open + slices.IndexFunc(e[open:], func(t Token) bool {
		depth += t.nesting()
		return depth == 0
	})
}

// IsList reports whether an expression has a comma that is in no bracket.
func (e Expr) IsList() bool {
	depth := 0
	return slices.ContainsFunc(e, func(t Token) bool {
		depth += t.nesting()
		return depth == 0 && t.Is(",")
	})
}

func (t Token) nesting() int {
	switch {
	case t.Is("(", "["):
		return 1
	case t.Is(")", "]"):
		return -1
	default:
		return 0
	}
}

// At returns a token, or an End for a position outside the expression.
func (e Expr) At(i int) Token {
	if i < 0 || i >= len(e) {
		return Token{}
	}
	return e[i]
}

// String writes an expression on one line, without its comments.
func (e Expr) String() string {
	var b strings.Builder
	for i, t := range e {
		if i > 0 && t.Spaced {
			b.WriteByte(' ')
		}
		b.WriteString(t.Text)
	}
	return b.String()
}
