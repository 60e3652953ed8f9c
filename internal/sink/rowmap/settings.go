package rowmap

import (
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink/cell"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// settings is a sink's config, with what it says of fields and their columns.
type settings struct {
	config.Sink
	mirror bool // a table keeps the latest row of each key
}

// The names of a key or a value that is not a record.
const (
	bareKey   = "_key"
	bareValue = "_value"
)

// These are places in what positions returns.
const offsetPosition, timestampPosition = 2, 3

// positions returns the fields that come from a record's envelope, not from its bytes.
func positions() [4]record.Field {
	return [4]record.Field{
		{Name: "_topic", Type: row.Type{Kind: row.String}},
		{Name: "_partition", Type: row.Type{Kind: row.Long}},
		{Name: "_offset", Type: row.Type{Kind: row.Long}},
		{Name: "_timestamp", Type: row.Type{Kind: row.Timestamp}},
	}
}

// ColumnNamed finds a column by its exact name, or else ignoring case. It returns -1 if there is none.
func ColumnNamed(columns []dest.Column, name string) int {
	return record.Match(columns, func(c *dest.Column) string { return c.Name }, name)
}

// IsPosition reports whether a column is filled from a record's envelope.
func IsPosition(column string) bool {
	return listed([]string{dest.StagedTopic, dest.StagedPartition, dest.StagedOffset, dest.StagedTimestamp}, column)
}

func listed(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

func (s *settings) renameOf(field string) int {
	return record.Match(s.Rename, func(p *config.Pair) string { return p.From }, field)
}

// columnName applies rename.
func (s *settings) columnName(field string) string {
	if at := s.renameOf(field); at >= 0 {
		return s.Rename[at].To
	}
	return field
}

// picks reports whether the config wants a field.
func (s *settings) picks(field string) bool {
	return s.Columns == nil || listed(s.Columns, field) || listed(s.Key, field)
}

// names reports whether the config mentions a field.
func (s *settings) names(field string) bool {
	return listed(s.Columns, field) || listed(s.Key, field) || s.renameOf(field) >= 0
}

// keyedByRecord reports whether a record's key is what identifies its row.
func (s *settings) keyedByRecord() bool {
	return s.mirror && s.Key == nil && s.KeyFormat != config.FormatNone
}

// columnOf finds the column of a field, by its name or else by a former one. Unless it
// is renamed, address.city also goes to address_city.
func (s *settings) columnOf(columns []dest.Column, field string, aliases ...string) int {
	names := append([]string{field}, aliases...)
	if strings.Contains(field, ".") && s.renameOf(field) < 0 {
		names = append(names, strings.ReplaceAll(field, ".", "_"))
	}
	for _, name := range names {
		if at := ColumnNamed(columns, s.columnName(name)); at >= 0 {
			return at
		}
	}
	return -1
}

// fieldsOf returns the fields of a key or value. Those of a JSON object count as text.
func fieldsOf(flat record.Flat, bare string) []record.Field {
	switch {
	case flat.Shape == nil:
		return xslices.Map(flat.Members, func(m record.Member) record.Field {
			return record.Field{Name: string(m.Name), Type: row.Type{Kind: row.String}}
		})
	case flat.Shape.Bare:
		return []record.Field{{Name: bare, Type: flat.Shape.Fields[0].Type}}
	default:
		return flat.Shape.Fields
	}
}

// reads reports whether the config wants a field, or something that is nested in it.
func (s *settings) reads(field string) bool {
	within := func(path string) bool { return strings.HasPrefix(strings.ToLower(path), strings.ToLower(field)+".") }
	return s.picks(field) || slices.ContainsFunc(s.Columns, within) || slices.ContainsFunc(s.Key, within)
}

// settingOf finds what the config says of a field in one table, or else in all.
func settingOf[T any](settings []config.FieldSetting[T], table dest.Name, field string) (value T, given bool) {
	for _, name := range []string{table.Table + ":" + field, field} {
		if at := record.Match(settings, func(s *config.FieldSetting[T]) string { return s.Name }, name); at >= 0 {
			return settings[at].Value, true
		}
	}
	return value, false
}

// settingName is what a fix calls a field. Another table's field of that name may need another setting.
func (s *settings) settingName(table dest.Name, field string) string {
	if s.hasOneTable() {
		return field
	}
	return table.Table + ":" + field
}

func (s *settings) hasOneTable() bool {
	return s.Table != "" || s.Pattern == "" && len(s.Topics) <= 1
}

// namedFields returns the fields that columns and rename mention.
func (s *settings) namedFields() []string {
	return slices.Concat(s.Columns, xslices.Map(s.Rename, func(p config.Pair) string { return p.From }))
}

// paths returns the names in the config that may lead to nested fields, and that it picks.
func (s *settings) paths(table dest.Name) (paths []string) {
	names := slices.Concat(s.Key, s.namedFields())
	for _, unit := range s.TimeUnits {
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
func (s *settings) keyPaths(table dest.Name) []string {
	if s.keyedByRecord() {
		return nil
	}
	return s.paths(table)
}

// keyFields returns a key's fields as the config shapes them for a table.
func (s *settings) keyFields(table dest.Name, key record.Flat) []record.Field {
	return s.fields(table, key, bareKey, s.keyPaths(table))
}

// valueFields is keyFields for a value.
func (s *settings) valueFields(table dest.Name, value record.Flat) []record.Field {
	return s.fields(table, value, bareValue, s.paths(table))
}

// fields adds to fieldsOf those of some paths that a key or value has, and gives a type to each field that has a time unit.
func (s *settings) fields(table dest.Name, flat record.Flat, bare string, paths []string) []record.Field {
	fields := slices.Clone(fieldsOf(flat, bare))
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
	for i, f := range fields {
		unit, _ := settingOf(s.TimeUnits, table, f.Name)
		fields[i].Type = cell.TypeWithUnit(f, unit)
	}
	return fields
}
