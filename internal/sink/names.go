package sink

import (
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

// The names of a key or a value that is not a record.
const (
	bareKey   = "_key"
	bareValue = "_value"
)

// positions returns the fields that come from a record's envelope, not from its bytes.
func positions() [4]record.Field {
	return [4]record.Field{
		{Name: "_topic", Type: row.Type{Kind: row.String}},
		{Name: "_partition", Type: row.Type{Kind: row.Long}},
		{Name: "_offset", Type: row.Type{Kind: row.Long}},
		{Name: "_timestamp", Type: row.Type{Kind: row.Timestamp}},
	}
}

// match finds a name exactly, or else ignoring case. It returns -1 if neither does.
func match[T any](items []T, nameOf func(T) string, name string) int {
	if at := slices.IndexFunc(items, func(item T) bool { return nameOf(item) == name }); at >= 0 {
		return at
	}
	return slices.IndexFunc(items, func(item T) bool { return strings.EqualFold(nameOf(item), name) })
}

func listed(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

func (s *Sink) renameOf(field string) int {
	return match(s.cfg.Rename, func(p config.Pair) string { return p.From }, field)
}

// columnName applies rename.
func (s *Sink) columnName(field string) string {
	if at := s.renameOf(field); at >= 0 {
		return s.cfg.Rename[at].To
	}
	return field
}

// picks reports whether the config wants a field.
func (s *Sink) picks(field string) bool {
	return s.cfg.Columns == nil || listed(s.cfg.Columns, field) || listed(s.cfg.Key, field)
}

// names reports whether the config mentions a field.
func (s *Sink) names(field string) bool {
	return listed(s.cfg.Columns, field) || listed(s.cfg.Key, field) || s.renameOf(field) >= 0
}

// keyedByRecord reports whether a record's key is what identifies its row.
func (s *Sink) keyedByRecord() bool {
	return s.mirrors() && s.cfg.Key == nil && s.cfg.KeyFormat != config.FormatNone
}

// columnOf finds the column of a field, by its name or else by a former one. Unless it
// is renamed, address.city also goes to address_city.
func (s *Sink) columnOf(columns []dest.Column, field string, aliases ...string) int {
	names := append([]string{field}, aliases...)
	if strings.Contains(field, ".") && s.renameOf(field) < 0 {
		names = append(names, strings.ReplaceAll(field, ".", "_"))
	}
	for _, name := range names {
		if at := match(columns, func(c dest.Column) string { return c.Name }, s.columnName(name)); at >= 0 {
			return at
		}
	}
	return -1
}

// fieldsOf returns the fields of a key or value. Those of a JSON object count as text.
func fieldsOf(flat record.Flat, bare string) []record.Field {
	switch {
	case flat.Shape == nil:
		var fields []record.Field
		for _, m := range flat.Members {
			fields = append(fields, record.Field{Name: string(m.Name), Type: row.Type{Kind: row.String}})
		}
		return fields
	case flat.Shape.Bare:
		return []record.Field{{Name: bare, Type: flat.Shape.Fields[0].Type}}
	default:
		return flat.Shape.Fields
	}
}
