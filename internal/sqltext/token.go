// Package sqltext splits SQL into tokens, and quotes names and text for it. It knows
// where a string, a name or a comment ends, and next to nothing of the grammar.
package sqltext

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Dialect is a set of rules for quotes and words.
type Dialect int

// The dialects.
const (
	Postgres  Dialect = iota
	TSQL              // of SQL Server
	Streaming         // of a processor: that of PostgreSQL, in which backticks quote a name too
)

// Kind is a kind of token. The zero Token has none of these kinds.
type Kind int

// The kinds of token.
const (
	Word   Kind = iota + 1 // a keyword, or a name without quotes
	Quoted                 // a name in quotes
	String
	Number
	Symbol // :: or any other single character
	Space
	Comment
)

// Token is a piece of SQL.
type Token struct {
	Kind     Kind
	Text     string // as it was written
	Pos      int    // in bytes
	Unclosed bool   // it is a string, name or comment in the middle of which the SQL ends
}

// Opener returns the delimiter that begins a string, a quoted name or a comment.
func (t Token) Opener() string {
	switch {
	case t.Kind == Comment:
		return t.Text[:2]
	case t.Text[0] == '$':
		return dollarTag.FindString(t.Text)
	default:
		return strings.TrimLeft(t.Text, "eE")[:1]
	}
}

// Tokenize splits any text, valid or not, into tokens whose texts join to it again.
func (d Dialect) Tokenize(sql string) []Token {
	var tokens []Token
	for pos := 0; pos < len(sql); {
		kind, size := d.scan(sql[pos:])
		t := Token{Kind: kind, Text: sql[pos:], Pos: pos, Unclosed: size == unclosed}
		if !t.Unclosed {
			t.Text = t.Text[:size]
		}
		tokens = append(tokens, t)
		pos += len(t.Text)
	}
	return tokens
}

// Code is Tokenize without white space and comments.
func (d Dialect) Code(sql string) []Token {
	return slices.DeleteFunc(d.Tokenize(sql), func(t Token) bool { return t.Kind == Space || t.Kind == Comment })
}

// TopLevel reports which tokens of a query's Code belong to the query itself, rather than
// to a subquery or a call. Parentheses around the query, or one side of a UNION, hide nothing.
func TopLevel(code []Token) []bool {
	top := make([]bool, len(code))
	levels := []bool{true} // for the query and each open parenthesis
	atStart := true
	for i, t := range code {
		top[i] = levels[len(levels)-1]
		text := strings.ToUpper(t.Text)
		switch text {
		case "(":
			levels = append(levels, top[i] && atStart)
		case ")":
			levels = levels[:max(1, len(levels)-1)]
		}
		atStart = text == "UNION" || atStart && (text == "(" || text == "ALL" || text == "DISTINCT")
	}
	return top
}

// unclosed is the size of a token that has no end.
const unclosed = -1

var (
	number    = regexp.MustCompile(`^(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?`)
	dollarTag = regexp.MustCompile(`^\$([\pL_][\pL\pN_]*)?\$`)
)

// scan returns the kind and the size of the token with which sql begins.
func (d Dialect) scan(sql string) (Kind, int) {
	r, size := utf8.DecodeRuneInString(sql)
	switch {
	case unicode.IsSpace(r):
		return Space, span(sql, unicode.IsSpace)
	case strings.HasPrefix(sql, "--"):
		return Comment, span(sql, func(r rune) bool { return r != '\r' && r != '\n' })
	case strings.HasPrefix(sql, "/*"):
		return Comment, blockComment(sql)
	case r == '\'':
		return String, quoted(sql, 1, false)
	case d != TSQL && (r == 'e' || r == 'E') && strings.HasPrefix(sql[1:], "'"):
		return String, quoted(sql, 2, true)
	case d != TSQL && dollarTag.MatchString(sql):
		return String, dollarQuoted(sql)
	case r == '"', r == '[' && d == TSQL, r == '`' && d == Streaming:
		return Quoted, quoted(sql, 1, false)
	case number.MatchString(sql):
		return Number, len(number.FindString(sql))
	case r != '$' && d.inWord(r):
		return Word, span(sql, d.inWord)
	case strings.HasPrefix(sql, "::"):
		return Symbol, 2
	default:
		return Symbol, size
	}
}

func (d Dialect) inWord(r rune) bool {
	return r == '_' || r == '$' || unicode.In(r, unicode.L, unicode.M, unicode.Nd) ||
		d != Streaming && unicode.IsNumber(r) || d == TSQL && (r == '@' || r == '#')
}

// span returns the size of the longest prefix whose characters all match.
func span(sql string, match func(rune) bool) int {
	return len(sql) - len(strings.TrimLeftFunc(sql, match))
}

// blockComment returns the size of a comment, which may hold others.
func blockComment(sql string) int {
	depth := 0
	for i := 0; i+1 < len(sql); i++ {
		switch sql[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
		}
		if depth == 0 {
			return i + 1
		}
	}
	return unclosed
}

// quoted returns the size of a string or a name whose content begins at start.
func quoted(sql string, start int, backslashes bool) int {
	quote := sql[start-1]
	if quote == '[' {
		quote = ']'
	}
	for i := start; i < len(sql); i++ {
		switch {
		case backslashes && sql[i] == '\\', sql[i] == quote && i+1 < len(sql) && sql[i+1] == quote:
			i++
		case sql[i] == quote:
			return i + 1
		}
	}
	return unclosed
}

func dollarQuoted(sql string) int {
	tag := dollarTag.FindString(sql)
	if body := strings.Index(sql[len(tag):], tag); body >= 0 {
		return body + 2*len(tag)
	}
	return unclosed
}
