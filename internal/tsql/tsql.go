// Package tsql holds the fragments of T-SQL that the triggers and the SQL Server
// source and destination must agree on: how names are quoted, what the types are, and
// how a value becomes text and comes back. It does no I/O.
package tsql

import (
	"cmp"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
)

// Exact is a collation under which only trailing spaces are ignored.
const Exact = "Latin1_General_BIN2"

// MaxKey is the most bytes that an index key can have.
const MaxKey = 1700

// TypeName names the type of a row c of sys.columns. An alias type goes by its base
// type. The CLR types share the system type 240.
const TypeName = "TYPE_NAME(CASE WHEN c.user_type_id > 255 AND c.system_type_id <> 240 THEN c.system_type_id ELSE c.user_type_id END)"

// Ident quotes a name.
func Ident(name string) string { return sqltext.TSQL.Ident(name) }

// Qualified quotes a table's name.
func Qualified(name entity.TableName) string { return sqltext.TSQL.Ident(name.Schema, name.Name) }

// Literal quotes text.
func Literal(text string) string { return sqltext.TSQL.Literal(text) }

// ObjectID is the id of a named object, or NULL.
func ObjectID(name entity.TableName) string { return "OBJECT_ID(" + Literal(Qualified(name)) + ")" }

// TypeOf returns the type of the values in a column. Whatever has no kind of its own is a String.
func TypeOf(sqlType string, precision, scale int) row.Type {
	switch sqlType {
	case "decimal", "numeric":
		return row.Type{Kind: row.Decimal, Precision: precision, Scale: scale}
	case "money":
		return row.Type{Kind: row.Decimal, Precision: 19, Scale: 4}
	case "smallmoney":
		return row.Type{Kind: row.Decimal, Precision: 10, Scale: 4}
	}
	return row.Type{Kind: cmp.Or(map[string]row.Kind{
		"bit": row.Bool, "tinyint": row.Long, "smallint": row.Long, "int": row.Long, "bigint": row.Long,
		"real": row.Float, "float": row.Double, "uniqueidentifier": row.UUID,
		"binary": row.Bytes, "varbinary": row.Bytes, "image": row.Bytes,
		"date": row.Date, "time": row.Time, "datetimeoffset": row.Timestamp,
		"datetime2": row.LocalTimestamp, "datetime": row.LocalTimestamp, "smalldatetime": row.LocalTimestamp,
	}[sqlType], row.String)}
}

// Text writes a column's value in full, in a form that no language or date
// format of the session changes.
func Text(value string, c *entity.Column) string {
	format := "CAST(%s AS nvarchar(max))"
	switch c.SQLType {
	case "bit", "tinyint", "smallint", "int", "bigint", "decimal", "numeric", "uniqueidentifier":
		format = "CONVERT(nvarchar(50), %s)"
	case "money", "smallmoney": // whose own text has two decimals of the four
		format = "CONVERT(nvarchar(50), CONVERT(decimal(19, 4), %s))"
	case "float", "real": // style 3 is the only one that loses nothing
		format = "CONVERT(nvarchar(50), CONVERT(float, %s), 3)"
	case "date", "time", "smalldatetime", "datetime", "datetime2":
		format = "CONVERT(nvarchar(50), %s, 121)"
	case "datetimeoffset":
		format = "CONVERT(nvarchar(50), CONVERT(datetime2(7), SWITCHOFFSET(%s, '+00:00')), 121)"
	case "binary", "varbinary", "image", "timestamp":
		format = "CONVERT(nvarchar(max), CONVERT(varbinary(max), %s), 1)"
	}
	return fmt.Sprintf(format, value)
}

// Value undoes Text, giving something that an index on the column can seek.
func Value(text string, c *entity.Column) string {
	switch c.SQLType {
	case "char", "varchar", "nchar", "nvarchar":
		// The collation comes first, since it picks the code page of a varchar.
		return fmt.Sprintf("CAST(%s%s AS %s)", text, Collate(c), Type(c))
	case "date", "time", "smalldatetime", "datetime", "datetime2":
		return fmt.Sprintf("CONVERT(%s, %s, 121)", Type(c), text)
	case "datetimeoffset":
		return fmt.Sprintf("TODATETIMEOFFSET(CONVERT(datetime2(7), %s, 121), '+00:00')", text)
	case "binary", "varbinary", "timestamp":
		return fmt.Sprintf("CONVERT(%s, %s, 1)", Type(c), text)
	}
	return fmt.Sprintf("CONVERT(%s, %s)", Type(c), text)
}

// Type is the widest type of the column's family that fits in an index key. So
// widening a key changes nothing, and a value that is out of the column's range
// finds no row rather than fails.
func Type(c *entity.Column) string {
	switch c.SQLType {
	case "char", "varchar":
		return fmt.Sprintf("varchar(%d)", MaxKey)
	case "nchar", "nvarchar":
		return fmt.Sprintf("nvarchar(%d)", MaxKey)
	case "binary", "varbinary", "timestamp":
		return fmt.Sprintf("varbinary(%d)", MaxKey)
	case "time", "datetime2", "datetimeoffset":
		return c.SQLType + "(7)"
	}
	switch c.Type.Kind {
	case row.Long:
		return "bigint"
	case row.Decimal:
		return fmt.Sprintf("decimal(38, %d)", c.Type.Scale)
	}
	return c.SQLType
}

// Collate is the clause that names the column's collation, if it has one.
func Collate(c *entity.Column) string {
	if c.Collation.Name == "" {
		return ""
	}
	return " COLLATE " + c.Collation.Name // the server's own name, which cannot be quoted
}

// Now is the time for an audit date. One with no zone gets the server's wall
// clock, as from GETDATE.
func Now(c *entity.Column) string {
	if c.SQLType == "datetimeoffset" {
		return "SYSDATETIMEOFFSET()"
	}
	return "SYSDATETIME()"
}
