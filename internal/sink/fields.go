package sink

import (
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

// reads reports whether the config wants a field, or something that is nested in it.
func (s *Sink) reads(field string) bool {
	within := func(path string) bool { return strings.HasPrefix(strings.ToLower(path), strings.ToLower(field)+".") }
	return s.picks(field) || slices.ContainsFunc(s.cfg.Columns, within) || slices.ContainsFunc(s.cfg.Key, within)
}

// settingOf finds what the config says of a field in one table, or else in all.
func settingOf[T any](settings []config.FieldSetting[T], table dest.Name, field string) (value T, given bool) {
	for _, name := range []string{table.Table + ":" + field, field} {
		if at := match(settings, func(s config.FieldSetting[T]) string { return s.Name }, name); at >= 0 {
			return settings[at].Value, true
		}
	}
	return value, false
}

// settingName is what a fix calls a field. Another table's field of that name may need another setting.
func (s *Sink) settingName(table dest.Name, field string) string {
	if s.hasOneTable() {
		return field
	}
	return table.Table + ":" + field
}

func (s *Sink) hasOneTable() bool {
	return s.cfg.Table != "" || s.cfg.Pattern == "" && len(s.cfg.Topics) <= 1
}

// paths returns the names in the config that may lead to nested fields, and that it picks.
func (s *Sink) paths(table dest.Name) (paths []string) {
	names := slices.Concat(s.cfg.Key, s.cfg.Columns)
	for _, pair := range s.cfg.Rename {
		names = append(names, pair.From)
	}
	for _, unit := range s.cfg.TimeUnits {
		name := unit.Name
		if before, field, found := strings.Cut(name, ":"); found && strings.EqualFold(before, table.Table) {
			name = field
		}
		names = append(names, name)
	}
	for _, name := range names {
		if strings.Contains(name, ".") && s.picks(name) && !listed(paths, name) {
			paths = append(paths, name)
		}
	}
	return paths
}

// keyPaths is paths for a record's key. A key that identifies the row is stored whole.
func (s *Sink) keyPaths(table dest.Name) []string {
	if s.keyedByRecord() {
		return nil
	}
	return s.paths(table)
}

// nestedFields returns those of some paths that a key or value has. As in fieldsOf, those of a JSON object count as text.
func nestedFields(flat record.Flat, paths []string) (fields []record.Field) {
	for _, path := range paths {
		t := row.Type{Kind: row.String}
		var found bool
		if flat.Shape != nil {
			t, found = flat.Shape.NestedType(path)
		} else {
			_, found, _ = flat.Nested(path, row.Type{}) // filling the row reports the error
		}
		if found {
			fields = append(fields, record.Field{Name: path, Type: t})
		}
	}
	return fields
}

// keyFields returns a key's fields as the config shapes them for a table.
func (s *Sink) keyFields(table dest.Name, key record.Flat) []record.Field {
	return s.withUnits(table, slices.Concat(fieldsOf(key, bareKey), nestedFields(key, s.keyPaths(table))))
}

// valueFields is keyFields for a value.
func (s *Sink) valueFields(table dest.Name, value record.Flat) []record.Field {
	return s.withUnits(table, slices.Concat(fieldsOf(value, bareValue), nestedFields(value, s.paths(table))))
}

func (s *Sink) withUnits(table dest.Name, fields []record.Field) []record.Field {
	for i, f := range fields {
		unit, _ := settingOf(s.cfg.TimeUnits, table, f.Name)
		fields[i].Type = typeWithUnit(f, unit)
	}
	return fields
}

// recordFields returns the fields of a key and a value, with the nested ones that the config names.
func (p *plan) recordFields(key, value record.Flat) []record.Field {
	return slices.Concat(p.keyFields(p.table.Name, key), p.valueFields(p.table.Name, value))
}
