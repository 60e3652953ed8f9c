package sqldest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// List writes each item, with commas between them.
func List[T any](items []T, write func(T) string) string {
	return strings.Join(xslices.Map(items, write), ", ")
}

// Qualified quotes a table's name, and its schema if it has one.
func Qualified(name dest.Name, quote func(string) string) string {
	if name.Schema == "" {
		return quote(name.Table)
	}
	return quote(name.Schema) + "." + quote(name.Table)
}

// Column returns the table's column of that name, or else the zero Column.
func Column(table *dest.Table, name string) dest.Column {
	if i := slices.IndexFunc(table.Columns, func(c dest.Column) bool { return c.Name == name }); i >= 0 {
		return table.Columns[i]
	}
	return dest.Column{}
}

// PrimaryKey returns the table's first key, or nil if it has none.
func PrimaryKey(table *dest.Table) []string {
	if len(table.Keys) == 0 {
		return nil
	}
	return table.Keys[0]
}

// Constraint puts a key's columns into a format such as "PRIMARY KEY (%s)". It returns nil if there is no key.
func Constraint(format string, key []string, quote func(string) string) []string {
	if len(key) == 0 {
		return nil
	}
	return []string{fmt.Sprintf(format, List(key, quote))}
}

// CreateTable writes the statement for a table whose name is quoted already. Define writes a column's name and type.
func CreateTable(name string, columns []dest.Column, define func(dest.Column) string, constraints []string) string {
	lines := xslices.Map(columns, func(c dest.Column) string {
		if c.NotNull {
			return define(c) + " NOT NULL"
		}
		return define(c)
	})
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (\n  %s\n)", name, strings.Join(append(lines, constraints...), ",\n  "))
}
