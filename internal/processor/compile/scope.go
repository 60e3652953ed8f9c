package compile

import (
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// scope is the relations that an expression can name.
type scope []*relation

// reference is a field that an expression names.
type reference struct {
	*relation
	*column
}

// rewriter turns the user's expression into one over the relations' subqueries.
//
// It does not parse. A word that could be a field makes that field available and is
// otherwise left as it is, so that PostgreSQL still decides what the word means.
type rewriter struct {
	scope
	// special, if set, may replace the tokens from i on, and says how many they are.
	special func(e streamsql.Expr, i int) (sql, int, error)
	// seen, if set, gathers the fields, each once.
	seen *[]reference
}

// use returns how to refer to a field.
func (w rewriter) use(ref reference) string {
	if w.seen != nil && !slices.Contains(*w.seen, ref) {
		*w.seen = append(*w.seen, ref)
	}
	return ref.use(ref.column)
}

func (w rewriter) rewrite(e streamsql.Expr) (out sql, _ error) {
	for i := 0; i < len(e); {
		if i > 0 && e[i].Spaced {
			out = append(out, piece{" ", -1})
		}
		s, n, err := w.step(e, i)
		if err != nil {
			return nil, err
		}
		out = append(out, s...)
		i += n
	}
	return out, nil
}

func (w rewriter) step(e streamsql.Expr, i int) (sql, int, error) {
	t, before := e[i], e.At(i-1)
	asIs := sql{{t.Text, t.Pos}}
	if t.Kind == streamsql.Quoted {
		asIs[0].text = quote(t.Name())
	}
	if !t.IsName() || t.IsReserved() || before.Is(".", "::", "as", "collate") {
		return asIs, 1, nil
	}
	if w.special != nil {
		if s, n, err := w.special(e, i); n > 0 || err != nil {
			return s.at(t.Pos), n, err
		}
	}
	path := pathAt(e, i)
	size := 2*len(path) - 1
	// The word is no field if it is a function, a type before its value, a named argument, or the part of a date to extract.
	after := e.At(i + size)
	namesArgument := after.Is("=") && e.At(i+size+1).Is(">")
	if after.Is("(") || after.Kind == streamsql.String || namesArgument || before.Is("(") && e.At(i-2).Is("extract") {
		return asIs, 1, nil
	}
	found, err := w.find(path)
	if err != nil || len(found) == 0 {
		return asIs, 1, err
	}
	var name string
	for _, ref := range found {
		name = w.use(ref)
	}
	switch {
	case len(path) == 1 && t.Kind == streamsql.Word && fold(t.Text) == found[0].sqlName && !needsAlias(t):
		return asIs, 1, nil
	case len(found) > 1:
		return nil, 0, streamsql.Errorf(t.Pos, "more than one input has the field %s", t.Name()).
			WithFix("write %s.%s or %s.%[2]s", found[0].alias, t.Text, found[1].alias)
	default:
		return sql{{name, t.Pos}}, size, nil
	}
}

// needsAlias reports whether PostgreSQL would not take a word for a column, although we
// do. Some of these have a value of their own, which would silently replace the field's.
func needsAlias(t streamsql.Token) bool {
	return t.Is("analyse", "analyze", "asymmetric", "authorization", "binary", "check", "collation", "column", "concurrently",
		"constraint", "create", "current_catalog", "current_date", "current_role", "current_schema", "current_time", "current_timestamp",
		"current_user", "default", "deferrable", "do", "foreign", "freeze", "grant", "initially", "localtime", "localtimestamp", "only",
		"overlaps", "primary", "references", "returning", "session_user", "system_user", "tablesample", "unique", "user", "variadic",
		"verbose")
}

// pathAt returns the names that are joined by dots from i on.
func pathAt(e streamsql.Expr, i int) []streamsql.Token {
	path := []streamsql.Token{e[i]}
	for ; e.At(i+1).Is(".") && e.At(i+2).IsName(); i += 2 {
		path = append(path, e[i+2])
	}
	return path
}

// plain returns the field that an expression is, or the zero reference if it is anything else.
func (s scope) plain(e streamsql.Expr) reference {
	if path := pathAt(e, 0); e[0].IsName() && !e[0].IsReserved() && 2*len(path)-1 == len(e) {
		if found, _ := s.find(path); len(found) == 1 { // rewrite reports the error
			return found[0]
		}
	}
	return reference{}
}

func (s scope) named(alias string) *relation {
	if at := slices.IndexFunc(s, func(r *relation) bool { return strings.EqualFold(r.alias, alias) }); at >= 0 {
		return s[at]
	}
	return nil
}

// find returns what a path could mean. A single word may mean nothing, as a keyword does.
func (s scope) find(path []streamsql.Token) (found []reference, _ error) {
	within := s
	if r := s.named(path[0].Name()); r != nil && len(path) > 1 {
		within, path = scope{r}, path[1:]
	} else if r != nil && !s.has(r.alias) {
		return nil, streamsql.Errorf(path[0].Pos, "%s is an input, not a field", r.alias).
			WithFix("name one of its fields, or write %s.*", r.alias)
	} else if len(path) == 1 && path[0].Kind == streamsql.Word && !s.has(path[0].Text) {
		return nil, nil
	}
	for _, r := range within {
		c := pick(r.columns, path[0].Name())
		if c == nil {
			continue
		}
		for _, step := range path[1:] {
			member, among := c.child(step.Name())
			if member == nil && c.name == keyField && slices.Equal(among, []string{""}) {
				return nil, streamsql.Errorf(step.Pos, "the keys of %s have shown no fields", r.input.Topic).
					WithFix("write %s alone; if keys will have fields, first register their schema or produce a record", keyField)
			}
			if member == nil {
				return nil, streamsql.Errorf(step.Pos, "%s has no field %s", c.name, step.Name()).WithFix("%s", suggest(step.Name(), among))
			}
			c = member
		}
		if c.value == nil {
			_, among := c.member("")
			return nil, streamsql.Errorf(path[0].Pos, "the key of %s has several fields", r.alias).
				WithFix("name one, as in %s.%s.%s", r.alias, keyField, among[0])
		}
		found = append(found, reference{r, c})
	}
	if found == nil {
		return nil, within.errNoField(path[0])
	}
	return found, nil
}

func (s scope) has(name string) bool {
	return slices.ContainsFunc(s, func(r *relation) bool { return pick(r.columns, name) != nil })
}

func (s scope) errNoField(t streamsql.Token) *streamsql.Error {
	var topics, names []string
	for _, r := range s {
		topics = append(topics, r.input.Topic)
		names = append(names, namesOf(r.columns)...)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name[0] == 0 })
	fix := suggest(t.Name(), names)
	if t.Kind == streamsql.Quoted {
		fix += "; a string goes in single quotes"
	}
	return streamsql.Errorf(t.Pos, "there is no field %s in %s", t.Name(), strings.Join(topics, " or ")).WithFix("%s", fix)
}

func suggest(name string, among []string) string {
	const most = 30
	if near := config.Nearest(name, among); near != "" {
		return "did you mean " + near + "?"
	}
	if len(among) == 0 {
		return "it is not a record"
	}
	return "use one of " + strings.Join(among[:min(most, len(among))], ", ")
}
