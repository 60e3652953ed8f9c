package postgres

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
)

const (
	maxNameLength = 63 // PostgreSQL cuts a longer name short, silently
	maxPrecision  = 1000
)

// dialect implements dest.Dialect.
type dialect struct {
	offsets, letters dest.Name
}

func (dialect) Identifier(name string) (string, error) {
	name = strings.ToLower(name)
	if name == "" || len(name) > maxNameLength || strings.ContainsRune(name, 0) {
		return "", health.Parkf("%.80q cannot be a name in PostgreSQL, which allows 1 to %d bytes", name, maxNameLength)
	}
	switch name {
	case "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid":
		return "", health.Parkf("PostgreSQL keeps the name %s for itself", name)
	}
	return name, nil
}

func (d dialect) Setup() []string {
	return []string{
		`CREATE TABLE IF NOT EXISTS ` + qualified(d.offsets) + ` (
  sink text NOT NULL,
  topic text NOT NULL,
  kafka_partition integer NOT NULL,
  next_offset bigint NOT NULL,
  state text NOT NULL,
  PRIMARY KEY (sink, topic, kafka_partition)
)`,
		// The second constraint is there for its index.
		`CREATE TABLE IF NOT EXISTS ` + qualified(d.letters) + ` (
  id bigint GENERATED ALWAYS AS IDENTITY,
  sink text NOT NULL,
  parked_at timestamptz NOT NULL DEFAULT now(),
  topic text NOT NULL,
  kafka_partition integer NOT NULL,
  kafka_offset bigint NOT NULL,
  record_key bytea,
  record_value bytea,
  reason text NOT NULL,
  row_key bytea,
  superseded boolean NOT NULL,
  PRIMARY KEY (sink, id),
  UNIQUE (sink, superseded, row_key, id)
)`,
	}
}

func (dialect) Create(table *dest.Table) string {
	return createTable(table, "PRIMARY KEY (%s)", sqldest.PrimaryKey(table))
}

func createTable(table *dest.Table, constraint string, key []string) string {
	return sqldest.CreateTable(qualified(table.Name), table.Columns, define, sqldest.Constraint(constraint, key, quote))
}

func (dialect) AddColumn(table dest.Name, c dest.Column) string {
	return fmt.Sprintf("ALTER TABLE %s ADD COLUMN IF NOT EXISTS %s", qualified(table), define(c))
}

func define(c dest.Column) string { return quote(c.Name) + " " + cmp.Or(c.SQLType, sqlType(c.Type)) }

func sqlType(t row.Type) string {
	if t.Kind == row.Decimal && t.Precision > 0 && t.Precision <= maxPrecision {
		return fmt.Sprintf("numeric(%d,%d)", t.Precision, t.Scale)
	}
	return map[row.Kind]string{
		row.Bool: "boolean", row.Long: "bigint", row.Float: "real", row.Double: "double precision", row.Decimal: "numeric",
		row.Bytes: "bytea", row.String: "text", row.UUID: "uuid", row.Record: "jsonb",
		row.Date: "date", row.Time: "time", row.Timestamp: "timestamptz", row.LocalTimestamp: "timestamp",
	}[t.Kind]
}

func quote(name string) string { return sqltext.Postgres.Ident(name) }

func qualified(name dest.Name) string { return sqldest.Qualified(name, quote) }

func columnList(columns []dest.Column) string {
	return sqldest.List(columns, func(c dest.Column) string { return quote(c.Name) })
}

func literal(text string) string { return sqltext.Postgres.Literal(text) }
