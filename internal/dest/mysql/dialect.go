package mysql

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

const (
	maxNameLength = 64
	maxPrecision  = 65
	maxScale      = 30
	maxKeyBytes   = 3072

	// exact is a collation that tells a from A, and from a with a space after it, as
	// utf8mb4_bin does not. Each server runs only the comment that is meant for it.
	exact = "/*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */"

	tableOptions = "ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4"
)

// dialect implements dest.Dialect.
type dialect struct {
	offsets, letters dest.Name
}

func (dialect) Identifier(name string) (string, error) {
	if name == "" || utf8.RuneCountInString(name) > maxNameLength || strings.TrimRight(name, " \t\n\v\f\r") != name ||
		strings.ContainsFunc(name, func(r rune) bool { return r == 0 || r >= utf8.RuneError }) {
		return "", health.Parkf("%.80q cannot be a name in MySQL, which allows 1 to %d characters, with no emoji and no space at the end",
			name, maxNameLength)
	}
	switch strings.ToUpper(name) {
	case "DB_ROW_ID", "DB_TRX_ID", "DB_ROLL_PTR", "FTS_DOC_ID":
		return "", health.Parkf("InnoDB keeps the name %s for itself", name)
	}
	return name, nil
}

func (d dialect) Setup() []string {
	return []string{
		`CREATE TABLE IF NOT EXISTS ` + qualified(d.offsets) + ` (
  sink varchar(100) NOT NULL,
  topic varchar(255) NOT NULL,
  kafka_partition int NOT NULL,
  next_offset bigint NOT NULL,
  state longtext NOT NULL,
  PRIMARY KEY (sink, topic, kafka_partition)
) ` + tableOptions + ` COLLATE utf8mb4_bin`,
		`CREATE TABLE IF NOT EXISTS ` + qualified(d.letters) + ` (
  id bigint NOT NULL AUTO_INCREMENT,
  sink varchar(100) NOT NULL,
  parked_at datetime(6) NOT NULL,
  topic varchar(255) NOT NULL,
  kafka_partition int NOT NULL,
  kafka_offset bigint NOT NULL,
  record_key longblob,
  record_value longblob,
  reason text NOT NULL,
  row_key varbinary(16),
  superseded boolean NOT NULL,
  PRIMARY KEY (id),
  KEY (sink, id),
  KEY (sink, superseded, row_key)
) ` + tableOptions + ` COLLATE utf8mb4_bin`,
	}
}

func (dialect) Create(table *dest.Table) string {
	key := sqldest.PrimaryKey(table)
	return sqldest.CreateTable(qualified(table.Name), table.Columns, func(c dest.Column) string {
		if slices.Contains(key, c.Name) {
			return quote(c.Name) + " " + keyType(c.Type, len(key))
		}
		return quote(c.Name) + " " + sqlType(c.Type)
	}, sqldest.Constraint("PRIMARY KEY (%s)", key, quote)) + " " + tableOptions
}

func (dialect) AddColumn(table dest.Name, c dest.Column) string {
	definition := sqlType(c.Type)
	if definition == "longtext" {
		definition += " CHARACTER SET utf8mb4" // someone else's table may default to latin1
	}
	return fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s %s", qualified(table), quote(c.Name), definition)
}

// sqlType keeps an instant in a datetime, in UTC, since a timestamp ends in 2038.
// A number that no decimal can hold is kept as text.
func sqlType(t row.Type) string {
	if t.Kind == row.Decimal && t.Precision > 0 && t.Precision <= maxPrecision && t.Scale <= maxScale {
		return fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
	}
	return map[row.Kind]string{
		row.Bool: "boolean", row.Long: "bigint", row.Float: "float", row.Double: "double", row.Decimal: "longtext",
		row.Bytes: "longblob", row.String: "longtext", row.UUID: "char(36)", row.Record: "json",
		row.Date: "date", row.Time: "time(6)", row.Timestamp: "datetime(6)", row.LocalTimestamp: "datetime(6)",
	}[t.Kind]
}

// keyType gives each of a key's columns an equal share of the longest key.
func keyType(t row.Type, columns int) string {
	share := maxKeyBytes / columns
	switch plain := sqlType(t); plain {
	case "longtext", "json":
		return fmt.Sprintf("varchar(%d) %s", share/utf8.UTFMax, exact)
	case "longblob":
		return fmt.Sprintf("varbinary(%d)", share)
	default:
		return plain
	}
}

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func qualified(name dest.Name) string { return sqldest.Qualified(name, quote) }

func columnList(columns []dest.Column) string {
	return sqldest.List(columns, func(c dest.Column) string { return quote(c.Name) })
}

func repeat(text, between string, n int) string { return strings.Repeat(text+between, n-1) + text }
