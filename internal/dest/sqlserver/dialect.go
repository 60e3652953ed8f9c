package sqlserver

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/tsql"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

const (
	maxNameLength = 128
	maxPrecision  = 38
	maxKeyBytes   = 900
)

// dialect implements dest.Dialect.
type dialect struct {
	offsets, letters dest.Name
}

func (dialect) Identifier(name string) (string, error) {
	if name == "" || utf16Length(name) > maxNameLength || strings.ContainsAny(name, "\x00\uffff") || strings.HasSuffix(name, " ") {
		return "", health.Parkf("%.80q cannot be a name in SQL Server, which allows 1 to %d characters, with no space at the end",
			name, maxNameLength)
	}
	return name, nil
}

func (d dialect) Setup() []string {
	return []string{
		create(d.offsets,
			"sink nvarchar(100) COLLATE "+tsql.Exact+" NOT NULL",
			"topic nvarchar(255) COLLATE "+tsql.Exact+" NOT NULL",
			"kafka_partition int NOT NULL",
			"next_offset bigint NOT NULL",
			"state nvarchar(max) NOT NULL",
			"PRIMARY KEY (sink, topic, kafka_partition)"),
		create(d.letters,
			"id bigint IDENTITY NOT NULL",
			"sink nvarchar(100) COLLATE "+tsql.Exact+" NOT NULL",
			"parked_at datetimeoffset(6) NOT NULL DEFAULT SYSDATETIMEOFFSET()",
			"topic nvarchar(255) COLLATE "+tsql.Exact+" NOT NULL",
			"kafka_partition int NOT NULL",
			"kafka_offset bigint NOT NULL",
			"record_key varbinary(max) NULL",
			"record_value varbinary(max) NULL",
			"reason nvarchar(2000) NOT NULL",
			"row_key varbinary(16) NULL",
			"superseded bit NOT NULL",
			"PRIMARY KEY (sink, id)",
			"UNIQUE (sink, superseded, row_key, id)"), // for its index
	}
}

func create(name dest.Name, lines ...string) string {
	return fmt.Sprintf("IF OBJECT_ID(%s) IS NULL CREATE TABLE %s (\n  %s\n)",
		tsql.Literal(qualified(name)), qualified(name), strings.Join(lines, ",\n  "))
}

func (dialect) Create(table *dest.Table) string {
	key := sqldest.PrimaryKey(table)
	columns := xslices.Map(table.Columns, func(c dest.Column) string {
		if slices.Contains(key, c.Name) {
			return tsql.Ident(c.Name) + " " + keyType(c.Type, len(key)) + " NOT NULL"
		}
		return tsql.Ident(c.Name) + " " + sqlType(c.Type) + either(c.NotNull, " NOT NULL", " NULL")
	})
	return create(table.Name, append(columns, sqldest.Constraint("PRIMARY KEY (%s)", key, tsql.Ident)...)...)
}

func (dialect) AddColumn(table dest.Name, c dest.Column) string {
	return fmt.Sprintf("ALTER TABLE %s ADD %s %s NULL", qualified(table), tsql.Ident(c.Name), sqlType(c.Type))
}

// sqlType keeps a number that no decimal can hold as text.
func sqlType(t row.Type) string {
	if t.Kind == row.Decimal && t.Precision > 0 && t.Precision <= maxPrecision {
		return fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
	}
	return map[row.Kind]string{
		row.Bool: "bit", row.Long: "bigint", row.Float: "real", row.Double: "float", row.Decimal: "nvarchar(max)",
		row.Bytes: "varbinary(max)", row.String: "nvarchar(max)", row.UUID: "uniqueidentifier", row.Record: "nvarchar(max)",
		row.Date: "date", row.Time: "time(6)", row.Timestamp: "datetimeoffset(6)", row.LocalTimestamp: "datetime2(6)",
	}[t.Kind]
}

// keyType gives each of a key's columns an equal share of the longest key.
func keyType(t row.Type, columns int) string {
	switch plain, share := sqlType(t), maxKeyBytes/columns; plain {
	case "nvarchar(max)":
		return fmt.Sprintf("nvarchar(%d) COLLATE %s", share/2, tsql.Exact)
	case "varbinary(max)":
		return fmt.Sprintf("varbinary(%d)", share)
	default:
		return plain
	}
}

func qualified(name dest.Name) string { return sqldest.Qualified(name, tsql.Ident) }

// declared is a column's SQLType, such as varchar(8) COLLATE Polish_CI_AS.
type declared struct {
	text, family string // varchar(8), varchar
	length       int    // 0 for max
	collate      string // the clause, with a space before it
}

func parseType(sqlType string) (t declared) {
	t.text, _, _ = strings.Cut(sqlType, " COLLATE ")
	t.collate = sqlType[len(t.text):]
	family, length, _ := strings.Cut(strings.TrimSuffix(t.text, ")"), "(")
	t.family = family
	t.length, _ = strconv.Atoi(length)
	return t
}

func (t declared) hasCodePage() bool {
	return t.family == "char" || t.family == "varchar" || t.family == "text"
}

// catalogType is a column's type as sys.columns gives it.
type catalogType struct {
	family, collation       string
	bytes, precision, scale int
}

func (t catalogType) describe() (string, row.Type) {
	text, typ := t.family, tsql.TypeOf(t.family, t.precision, t.scale)
	switch t.family {
	case "char", "varchar", "binary", "varbinary":
		text += either(t.bytes < 0, "(max)", fmt.Sprintf("(%d)", t.bytes))
	case "nchar", "nvarchar":
		text += either(t.bytes < 0, "(max)", fmt.Sprintf("(%d)", t.bytes/2))
	case "decimal", "numeric":
		text += fmt.Sprintf("(%d,%d)", t.precision, t.scale)
	case "time", "datetime2", "datetimeoffset":
		text += fmt.Sprintf("(%d)", t.scale)
	case "json":
		typ.Kind = row.Record
	}
	if t.collation != "" && typ.Kind == row.String {
		text += " COLLATE " + t.collation // the server's own name, which cannot be quoted
	}
	return text, typ
}

// cell is column i of a batch's source.
func cell(i int) string { return fmt.Sprintf("b.c%d", i) }

func cast(value, sqlType string) string { return "CAST(" + value + " AS " + sqlType + ")" }

// value converts a cell, in ways that no language or date format of the login
// changes. It never casts to a length, which would cut a value short where an
// assignment refuses it.
func value(i int, c dest.Column) string {
	switch t := parseType(c.SQLType); {
	case t.hasCodePage(): // the collation comes first, since it picks the code page
		return cast(cell(i)+t.collate, "varchar(max)")
	case c.Type.Kind == row.String, c.Type.Kind == row.Record, c.Type.Kind == row.Bytes:
		return cell(i)
	case c.Type.Kind == row.Timestamp:
		return cast(cell(i)+" + N' +00:00'", t.text)
	case t.family == "datetime", t.family == "smalldatetime":
		return cast(cast(cell(i), "datetime2(7)"), t.text)
	default:
		return cast(cell(i), t.text)
	}
}

// matches tests a key column of table t against column i of the source. The first
// test uses the index. The second tells apart what SQL Server takes for the same:
// a and A, or a value and itself with spaces or zeros after it.
func matches(i int, c dest.Column) string {
	t, column := parseType(c.SQLType), "t."+tsql.Ident(c.Name)
	seek := column + " = " + cast(cell(i)+t.collate, t.text)
	switch t.family {
	case "varchar", "nvarchar":
		return seek + " AND " + bytesOf(column) + " = " + bytesOf(cell(i))
	case "char", "nchar": // which pads whatever it stores
		return seek + " AND " + bytesOf("RTRIM("+column+")") + " = " + bytesOf("RTRIM("+cell(i)+")")
	case "varbinary", "binary":
		return seek + " AND DATALENGTH(" + column + ") = DATALENGTH(" + cell(i) + ")"
	default:
		return column + " = " + value(i, c)
	}
}

// bytesOf ends text with a dot, since zeros at the end of bytes are ignored too.
func bytesOf(text string) string {
	return cast(cast(text, "nvarchar(max)")+" + N'.'", "varbinary(max)")
}

func utf16Length(text string) (n int) {
	for _, r := range text {
		n += utf16.RuneLen(r)
	}
	return n
}
