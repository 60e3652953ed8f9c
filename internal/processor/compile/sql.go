package compile

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// sql is generated text that remembers which of its pieces the user wrote, so that
// PostgreSQL's complaint about it can be shown in the user's statement.
type sql []piece

type piece struct {
	text string
	pos  int // in the statement, or -1
}

func written(t streamsql.Token) piece {
	if t.Kind == streamsql.Quoted {
		return piece{quote(t.Name()), t.Pos}
	}
	return piece{t.Text, t.Pos}
}

// sqlf replaces each %s with an sql, a list of them, or anything that prints as our own text.
func sqlf(format string, args ...any) (s sql) {
	for i, text := range strings.Split(format, "%s") {
		if i > 0 {
			switch arg := args[i-1].(type) {
			case sql:
				s = append(s, arg...)
			case []sql:
				s = append(s, joined(arg, ", ")...)
			default:
				s = append(s, piece{fmt.Sprint(arg), -1})
			}
		}
		s = append(s, piece{text, -1})
	}
	return s
}

func joined(parts []sql, separator string) (s sql) {
	for i, part := range parts {
		if i > 0 {
			s = append(s, piece{separator, -1})
		}
		s = append(s, part...)
	}
	return s
}

// at marks generated text as standing for something in the statement.
func (s sql) at(pos int) sql { return append(sql{{"", pos}}, s...) }

func (s sql) String() string {
	var b strings.Builder
	for _, p := range s {
		b.WriteString(p.text)
	}
	return b.String()
}

// origin returns the place in the statement of the text's nth character, counted from 1
// as PostgreSQL does. For our own text, that is the user's nearest before it.
func (s sql) origin(n int) (pos int) {
	for _, p := range s {
		if p.pos >= 0 {
			pos = p.pos
		}
		n -= utf8.RuneCountInString(p.text)
		if n <= 0 {
			break
		}
	}
	return pos
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// literal means the same whatever standard_conforming_strings is.
func literal(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, "'", "''").Replace(text) + "'"
}

// fold does to a name what PostgreSQL does to one without quotes.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}
