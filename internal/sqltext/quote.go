package sqltext

import "strings"

// Ident quotes a name, or the parts of a qualified one.
func (d Dialect) Ident(parts ...string) string {
	return Join(parts, ".", func(_ int, name string) string {
		if d == TSQL {
			return "[" + strings.ReplaceAll(name, "]", "]]") + "]"
		}
		name = strings.ReplaceAll(name, "\x00", "") // PostgreSQL would take it for the end of the statement
		return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	})
}

// Idents quotes a list of names.
func (d Dialect) Idents(names []string) string {
	return Join(names, ", ", func(_ int, name string) string { return d.Ident(name) })
}

// Unquote returns the name that a Quoted token stands for. The token must be closed.
func Unquote(text string) string {
	quote := text[len(text)-1:]
	return strings.ReplaceAll(text[1:len(text)-1], quote+quote, quote)
}

// Literal quotes text. To PostgreSQL it means the same under either setting of standard_conforming_strings.
func (d Dialect) Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	switch {
	case d == TSQL:
		return "N" + quoted
	case strings.Contains(text, `\`):
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	default:
		return quoted
	}
}

// Literals quotes a list of texts.
func (d Dialect) Literals(texts []string) string {
	return Join(texts, ", ", func(_ int, text string) string { return d.Literal(text) })
}

// Join formats each item, given its index, and joins the results.
func Join[T any](items []T, separator string, format func(int, T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = format(i, item)
	}
	return strings.Join(parts, separator)
}
