// Package streamsql splits a statement of streaming SQL into its clauses. It does
// not parse expressions: they stay tokens, for PostgreSQL to check and evaluate.
package streamsql

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/sqltext"
)

// The limits of a statement.
const (
	MaxSize  = 64 << 10
	MaxDepth = 64
)

// Kind is a kind of token.
type Kind = sqltext.Kind

// The kinds. An operator is as many Symbols as it has characters, except for ::.
const (
	End    Kind = 0
	Word        = sqltext.Word
	Quoted      = sqltext.Quoted
	String      = sqltext.String
	Number      = sqltext.Number
	Symbol      = sqltext.Symbol
)

// Token is a piece of a statement.
type Token struct {
	Kind   Kind
	Text   string // as it was written
	Pos    int    // in bytes
	Spaced bool   // white space or a comment comes before it
}

// Is reports whether the token is one of some keywords or symbols, given in lower case.
func (t Token) Is(texts ...string) bool {
	spells := func(text string) bool { return len(t.Text) == len(text) && strings.EqualFold(t.Text, text) }
	return (t.Kind == Word || t.Kind == Symbol) && slices.ContainsFunc(texts, spells)
}

// IsName reports whether the token could name something.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Quoted }

// Name returns the token without its quotes.
func (t Token) Name() string {
	if t.Kind != Quoted {
		return t.Text
	}
	return sqltext.Unquote(t.Text)
}

// Tokenize ends its result with an End. It reads quotes and comments as PostgreSQL
// does, so that a token here is one token there. It refuses brackets that do not pair up.
func Tokenize(text string) ([]Token, error) {
	if len(text) > MaxSize {
		return nil, Errorf(0, "the statement has %d bytes, and the limit is %d", len(text), MaxSize).
			WithFix("split it into processors that feed one another")
	}
	for pos, r := range text {
		if r == 0 || r == utf8.RuneError && !strings.HasPrefix(text[pos:], string(r)) {
			return nil, Errorf(pos, "this is not text in UTF-8").WithFix("save the statement as UTF-8")
		}
	}
	var tokens []Token
	var end int // of the last token
	for _, t := range sqltext.Streaming.Tokenize(text) {
		// Editors and web pages leave byte order marks and spaces of no width in a statement.
		if t.Kind == sqltext.Space || t.Kind == sqltext.Comment && !t.Unclosed || t.Text == "\ufeff" || t.Text == "\u200b" {
			continue
		}
		if err := checkToken(t); err != nil {
			return nil, err
		}
		tokens = append(tokens, Token{t.Kind, t.Text, t.Pos, t.Pos > end})
		end = t.Pos + len(t.Text)
	}
	tokens = append(tokens, Token{Kind: End, Pos: end})
	return tokens, checkBrackets(tokens)
}

// checkToken refuses a token that no statement can have.
func checkToken(t sqltext.Token) *Error {
	switch first, _ := utf8.DecodeRuneInString(t.Text); {
	case t.Unclosed && t.Kind == sqltext.Comment:
		return Errorf(t.Pos, "this comment has no end").WithFix("close it with */")
	case t.Unclosed:
		return Errorf(t.Pos, "this quote is never closed").WithFix("add a %s at its end", t.Opener())
	case t.Kind == Quoted && len(t.Text) == 2:
		return Errorf(t.Pos, "this name is empty").WithFix("an empty string is written ''")
	case t.Text == "$":
		return Errorf(t.Pos, "a statement has no parameters").WithFix("write the value itself")
	case strings.ContainsRune("‘’“”", first):
		return Errorf(t.Pos, "%q is a typographic quote", first).WithFix(`write ' around a string, and " around a name`)
	case t.Kind == Symbol && !strings.ContainsRune("()[],.;:+-*/<>=~!@#%^&|?", first),
		t.Kind == Word && first != '_' && !unicode.IsLetter(first):
		return Errorf(t.Pos, "%+q has no meaning here", first).WithFix("remove it, or put it in quotes")
	}
	return nil
}

func checkBrackets(tokens []Token) error {
	var open []Token
	for _, t := range tokens {
		switch n := len(open); {
		case t.nesting() > 0 && n == MaxDepth:
			return Errorf(t.Pos, "brackets are nested more than %d deep", MaxDepth).WithFix("name a part of the expression in WITH")
		case t.nesting() > 0:
			open = append(open, t)
		case t.nesting() < 0 && (n == 0 || open[n-1].Is("(") != t.Is(")")):
			return Errorf(t.Pos, "this bracket closes nothing").WithFix("remove it, or open it")
		case t.nesting() < 0:
			open = open[:n-1]
		case n > 0 && (t.Kind == End || t.Is(";")):
			return Errorf(open[n-1].Pos, "this bracket is never closed").WithFix("close it")
		}
	}
	return nil
}

// Error is a mistake at some place in a statement.
type Error struct {
	Pos     int // in bytes
	Message string
	Fix     string
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an error that has no fix yet.
func Errorf(pos int, format string, args ...any) *Error {
	return &Error{Pos: pos, Message: fmt.Sprintf(format, args...)}
}

// WithFix says what the reader of the error should do about it.
func (e *Error) WithFix(format string, args ...any) *Error {
	e.Fix = fmt.Sprintf(format, args...)
	return e
}

// In writes the error on one line, with its position and the text that begins there.
func (e *Error) In(statement string) string {
	const excerpt = 30
	before, rest := statement[:min(e.Pos, len(statement))], statement[min(e.Pos, len(statement)):]
	line := before[strings.LastIndexByte(before, '\n')+1:]
	place := fmt.Sprintf("line %d, column %d of the statement", strings.Count(before, "\n")+1, utf8.RuneCountInString(line)+1)
	rest, _, _ = strings.Cut(strings.TrimLeftFunc(rest, unicode.IsSpace), "\n")
	rest = strings.TrimSpace(rest)
	if rest == "" {
		return fmt.Sprintf("%s, at its end: %s", place, e.Message)
	}
	return fmt.Sprintf("%s, at %.*q: %s", place, excerpt, rest, e.Message)
}
