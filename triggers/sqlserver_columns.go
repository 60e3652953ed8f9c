package triggers

import (
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/tsql"
)

// families holds the types that a column can change between with no new trigger,
// since their values become text in the same way.
var families = [][]string{
	{"tinyint", "smallint", "int", "bigint"},
	{"decimal", "numeric"},
	{"smallmoney", "money"},
	{"char", "varchar", "nchar", "nvarchar"},
	{"binary", "varbinary"},
}

func familyOf(c *entity.Column) []string {
	for _, family := range families {
		if slices.Contains(family, c.SQLType) {
			return family
		}
	}
	return []string{c.SQLType}
}

// namedColumns are columns that a SQL Server trigger reads by name.
type namedColumns []*entity.Column

// Names returns their names.
func (columns namedColumns) Names() []string { return entity.Names(columns) }

// Tests returns conditions on a row c of sys.columns and its type t. One of them is true
// of each of the columns for as long as it keeps its name and its family of types.
func (columns namedColumns) Tests() []string {
	var types []string
	names := map[string][]string{}
	for _, c := range columns {
		family := sqltext.TSQL.Literals(familyOf(c))
		if names[family] == nil {
			types = append(types, family)
		}
		names[family] = append(names[family], c.Name)
	}
	tests := make([]string, len(types))
	for i, family := range types {
		tests[i] = fmt.Sprintf("c.name IN (%s) AND t.name IN (%s)", sqltext.TSQL.Literals(names[family]), family)
	}
	return tests
}

// textOf is tsql.Text of a column, in a form that still compiles once the column
// has another type. A uniqueidentifier, for one, converts to text but to no number.
func textOf(c *entity.Column) string {
	name := tsql.Ident(c.Name)
	switch c.SQLType {
	case "money", "smallmoney":
		return "CONVERT(nvarchar(50), " + name + ", 2)"
	case "float", "real":
		return "CONVERT(nvarchar(50), " + name + ", 3)"
	case "datetimeoffset":
		return tsql.Text("CONVERT(datetimeoffset(7), CONVERT(nvarchar(50), "+name+", 121))", c)
	}
	return tsql.Text(name, c)
}

// storedColumn returns a column of the audit table, or the one that it will be modelled on.
func storedColumn(e *entity.Entity, name string, model *entity.Column) *entity.Column {
	if e.Audit.Existing != nil {
		return e.Audit.Column(name)
	}
	return model
}

// overflows returns a condition that is true of a key's text if the audit table's
// column is too small for it, or "" if it cannot be.
func overflows(e *entity.Entity, i int, text string) string {
	stored := storedColumn(e, e.Audit.Key[i], e.KeyColumns[i])
	kind := tsql.Type(stored)
	if e.Audit.Existing != nil && stored.Type.Kind == row.Long {
		kind = stored.SQLType
	} else if e.Audit.Existing != nil && stored.Type.Kind == row.Decimal {
		kind = fmt.Sprintf("decimal(%d, %d)", stored.Type.Precision, stored.Type.Scale)
	}
	switch {
	case slices.Contains(familyOf(stored), "varchar"):
		length := fmt.Sprintf("NULLIF(COL_LENGTH(%s, %s), -1)", tsql.Literal(tsql.Qualified(e.Audit.Table)), tsql.Literal(e.Audit.Key[i]))
		if e.Audit.Existing == nil || strings.HasPrefix(stored.SQLType, "n") {
			length += " / 2" // it is in bytes
		}
		return "LEN(" + text + ") > " + length
	case isNumber(stored) && (kind != "bigint" || e.KeyColumns[i].Type.Kind != row.Long):
		return fmt.Sprintf("%s IS NOT NULL AND TRY_CONVERT(%s, %[1]s) IS NULL", text, kind)
	}
	return ""
}

// holds reports whether an audit table's column is of a type for the key's values.
func holds(stored, key *entity.Column) bool {
	return isString(stored) || tsql.Type(stored) == tsql.Type(key) ||
		isNumber(stored) && isNumber(key) && stored.Type.Scale >= key.Type.Scale
}

func isNumber(c *entity.Column) bool { return c.Type.Kind == row.Long || c.Type.Kind == row.Decimal }

func isString(c *entity.Column) bool { return c.Type.Kind == row.String && c.Collation.Name != "" }
