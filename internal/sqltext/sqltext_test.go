package sqltext

import (
	"math/rand/v2"
	"strings"
	"testing"
)

// show writes each token but white space as a letter for its kind and its text, with ! if it is unclosed.
func show(tokens []Token) string {
	var shown []string
	for _, t := range tokens {
		if t.Kind != Space {
			shown = append(shown, string(" wqsny c"[t.Kind])+map[bool]string{true: "!"}[t.Unclosed]+":"+t.Text)
		}
	}
	return strings.Join(shown, " ")
}

func TestTokenize(t *testing.T) {
	for _, c := range []struct {
		dialect   Dialect
		sql, want string
	}{
		{Postgres, "", ""},
		{Postgres, "a$1.b::int>=$1", "w:a$1 y:. w:b y::: w:int y:> y:= y:$ n:1"},
		{Postgres, "1. .5 1.5e-3 1e", "n:1. n:.5 n:1.5e-3 n:1 w:e"},
		{Postgres, `'a''b' 'a\' E'a\'b' "a""b"`, `s:'a''b' s:'a\' s:E'a\'b' q:"a""b"`},
		{Postgres, "$$'$$ $a$ $$ $a$", "s:$$'$$ s:$a$ $$ $a$"},
		{Postgres, "a--'\rb/* /* */ ' */c", "w:a c:--' w:b c:/* /* */ ' */ w:c"},
		{Postgres, "[a] `b` @c", "y:[ w:a y:] y:` w:b y:` y:@ w:c"},
		{Postgres, "größe m² नाम", "w:größe w:m² w:नाम"},
		{Postgres, "'a''", "s!:'a''"},
		{Postgres, `e'a\'`, `s!:e'a\'`},
		{Postgres, "$a$ $b$", "s!:$a$ $b$"},
		{Postgres, "/*/ /* */", "c!:/*/ /* */"},
		{TSQL, `[a]]'b] "c" @keys #t @@x`, `q:[a]]'b] q:"c" w:@keys w:#t w:@@x`},
		{TSQL, `N'a' e'\' $$`, `w:N s:'a' w:e s:'\' y:$ y:$`},
		{TSQL, "[a]]", "q!:[a]]"},
		{Streaming, "`a``'b` m²", "q:`a``'b` w:m y:²"},
	} {
		if got := show(c.dialect.Tokenize(c.sql)); got != c.want {
			t.Errorf("%q in dialect %d: got %s, want %s", c.sql, c.dialect, got, c.want)
		}
	}
}

func TestOpener(t *testing.T) {
	for sql, want := range map[string]string{"-- a": "--", "/* a": "/*", "E'e": "'", `"e"`: `"`, "$a$ b": "$a$"} {
		if got := Postgres.Tokenize(sql)[0].Opener(); got != want {
			t.Errorf("%q: got %s, want %s", sql, got, want)
		}
	}
}

func TestTopLevel(t *testing.T) {
	for sql, want := range map[string]bool{
		"SELECT a x":                      true,
		"((SELECT a x))":                  true,
		"SELECT a union all (SELECT x)":   true,
		"SELECT (a) /* ( */ '(' x":        true,
		"SELECT a)) x":                    true,
		"SELECT (SELECT x)":               false,
		"SELECT f(a UNION (SELECT a, x))": false,
	} {
		code := Postgres.Code(sql)
		for i, top := range TopLevel(code) {
			if code[i].Text == "x" && top != want {
				t.Errorf("%s: got %t", sql, top)
			}
		}
	}
}

func TestQuoting(t *testing.T) {
	for _, c := range [][2]string{
		{Postgres.Ident("a", "b\"\x00]"), `"a"."b""]"`},
		{TSQL.Ident("a", `[b"]`), `[a].[[b"]]]`},
		{TSQL.Idents([]string{"a", "b"}), "[a], [b]"},
		{Postgres.Literals([]string{"it's", `a\'`}), `'it''s', E'a\\'''`},
		{TSQL.Literal(`a\'`), `N'a\'''`},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestAnyText(t *testing.T) {
	pieces := strings.Split("'|\"|`|[|]|\\|e|$|$a$|--|/*|*/|/|*|\n| |1|.|:|(|)|a|@|é|²|\u0301|\xff|\xc3", "|")
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		var sql string
		for range random.IntN(12) {
			sql += pieces[random.IntN(len(pieces))]
		}
		for _, d := range []Dialect{Postgres, TSQL, Streaming} {
			var joined string
			for _, token := range d.Tokenize(sql) {
				if token.Text == "" || token.Pos != len(joined) {
					t.Fatalf("%q in dialect %d has the token %+v", sql, d, token)
				}
				joined += token.Text
			}
			if joined != sql {
				t.Fatalf("the tokens of %q in dialect %d join to %q", sql, d, joined)
			}
			TopLevel(d.Code(sql))

			name := d.Tokenize(d.Ident(sql))
			if len(name) != 1 || name[0].Unclosed || Unquote(name[0].Text) != sql {
				t.Fatalf("the name %q in dialect %d reads as %s", sql, d, show(name))
			}
			text := d.Tokenize(strings.TrimPrefix(d.Literal(sql), "N"))
			if len(text) != 1 || text[0].Unclosed {
				t.Fatalf("the text %q in dialect %d reads as %s", sql, d, show(text))
			}
		}
	}
}
