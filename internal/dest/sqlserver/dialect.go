package sqlserver

import (
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/tsql"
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
	columns := sqldest.Map(table.Columns, func(c dest.Column) string {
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
