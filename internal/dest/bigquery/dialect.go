package bigquery

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

const (
	maxNameLength = 300
	maxClustering = 4
	// partitionColumn stands for dest.StagedPartition, which has a reserved prefix.
	partitionColumn = "_kafka_partition"
)

var (
	// anyName is what both a table and a column may be called.
	anyName        = regexp.MustCompile(`^[\pL\pM\pN_ -]+$`)
	reservedPrefix = regexp.MustCompile(`^(_table_|_file_|_partition|_row_timestamp|__root__|_colidentifier|` +
		`_change_(type|timestamp|sequence_number)|` + partitionColumn + `$)`)
	control = regexp.MustCompile(`[\x00-\x1f]`)
)

// dialect implements dest.Dialect.
type dialect struct {
	project, dataset, staging string
	offsets, merges, letters  dest.Name
}

func (dialect) Identifier(name string) (string, error) {
	name = strings.ToLower(name)
	if len(name) > maxNameLength || !anyName.MatchString(name) {
		return "", health.Parkf("%.80q cannot be a name in BigQuery, which allows 1 to %d letters, digits, underscores, dashes and spaces",
			name, maxNameLength)
	}
	if prefix := reservedPrefix.FindString(name); prefix != "" {
		return "", health.Parkf("names that begin with %s are reserved in BigQuery", prefix)
	}
	return name, nil
}

func (d dialect) Setup() []string {
	own := func(name dest.Name, columns []dest.Column) string {
		return d.createTable(name, columns, nil) + "\nCLUSTER BY sink, topic"
	}
	return []string{own(d.offsets, entryColumns()), own(d.letters, letterColumns()), own(d.merges, markColumns()), d.createSchema()}
}

// createSchema makes the dataset where the job runs, which is where the URL's is.
func (d dialect) createSchema() string {
	return "CREATE SCHEMA IF NOT EXISTS " + quote(d.project) + "." + quote(d.staging)
}

func (d dialect) Create(table *dest.Table) string {
	if table.Staged {
		// The marks come first, so that no staging table is without them.
		return fmt.Sprintf("%s;\n%s\nPARTITION BY TIMESTAMP_TRUNC(_staged_at, DAY)\nCLUSTER BY _topic, %s, _staged_at",
			d.createMarks(table.Name), d.createTable(table.Name, table.Columns, nil), partitionColumn)
	}
	key := sqldest.PrimaryKey(table)
	statement := d.createTable(table.Name, table.Columns, key)
	if by := table.Partition; by != nil {
		switch kind := sqldest.Column(table, by.Column).Type.Kind; {
		case kind == row.Date && by.Period != dest.Month:
			statement += "\nPARTITION BY " + quote(by.Column)
		default:
			statement += fmt.Sprintf("\nPARTITION BY %s_TRUNC(%s, %s)",
				sqlType(row.Type{Kind: kind}), quote(by.Column), strings.ToUpper(string(cmp.Or(by.Period, dest.Day))))
		}
	}
	unordered := []row.Kind{row.Bytes, row.Float, row.Double, row.Time, row.Record}
	isUnordered := func(name string) bool { return slices.Contains(unordered, sqldest.Column(table, name).Type.Kind) }
	if ordered := slices.DeleteFunc(slices.Clone(key), isUnordered); len(ordered) > 0 {
		statement += "\nCLUSTER BY " + sqldest.List(ordered[:min(len(ordered), maxClustering)], quote)
	}
	return statement
}

func (d dialect) createTable(name dest.Name, columns []dest.Column, key []string) string {
	define := func(c dest.Column) string { return quote(storedName(c.Name)) + " " + definition(c) }
	return sqldest.CreateTable(d.qualified(name), columns, define, sqldest.Constraint("PRIMARY KEY (%s) NOT ENFORCED", key, quote))
}

func (d dialect) AddColumn(table dest.Name, c dest.Column) string {
	return fmt.Sprintf("ALTER TABLE %s ADD COLUMN IF NOT EXISTS %s %s", d.qualified(table), quote(c.Name), typeOf(c))
}

// definition keeps a dataset's default collation from the text of a new table. It would make
// distinct keys and topics equal, and BigQuery cannot cluster by a column that has one.
func definition(c dest.Column) string {
	if strings.HasPrefix(typeOf(c), "STRING") {
		return typeOf(c) + " COLLATE ''"
	}
	return typeOf(c)
}

func typeOf(c dest.Column) string { return cmp.Or(c.SQLType, sqlType(c.Type)) }

// bigDigits is how many digits a BIGNUMERIC takes on each side of the point.
const bigDigits = 38

func sqlType(t row.Type) string {
	if whole := t.Precision - t.Scale; t.Kind == row.Decimal && t.Precision > 0 {
		if whole <= 29 && t.Scale <= 9 {
			return fmt.Sprintf("NUMERIC(%d, %d)", t.Precision, t.Scale)
		} else if whole <= bigDigits && t.Scale <= bigDigits {
			return fmt.Sprintf("BIGNUMERIC(%d, %d)", t.Precision, t.Scale)
		}
	}
	return map[row.Kind]string{
		row.Bool: "BOOL", row.Long: "INT64", row.Float: "FLOAT64", row.Double: "FLOAT64", row.Decimal: "BIGNUMERIC",
		row.Bytes: "BYTES", row.String: "STRING", row.UUID: "STRING", row.Record: "JSON",
		row.Date: "DATE", row.Time: "TIME", row.Timestamp: "TIMESTAMP", row.LocalTimestamp: "DATETIME",
	}[t.Kind]
}

// storedName returns the name that BigQuery has for a column.
func storedName(column string) string {
	if column == dest.StagedPartition {
		return partitionColumn
	}
	return column
}

func column(name string, kind row.Kind) dest.Column {
	return dest.Column{Name: name, Type: row.Type{Kind: kind}}
}

func (d dialect) datasetOf(name dest.Name) string { return cmp.Or(name.Schema, d.dataset) }

func (d dialect) qualified(name dest.Name) string {
	return quote(d.project) + "." + quote(d.datasetOf(name)) + "." + quote(name.Table)
}

// path names a table to the APIs.
func (d dialect) path(name dest.Name) string {
	return fmt.Sprintf("projects/%s/datasets/%s/tables/%s", d.project, d.datasetOf(name), name.Table)
}

func quote(name string) string { return enclose("`", name) }

// literal quotes text. Statements use it rather than a parameter, because BigQuery is sure to prune by a constant.
func literal(text string) string { return enclose("'", text) }

func enclose(mark, text string) string {
	text = strings.ReplaceAll(strings.ReplaceAll(text, `\`, `\\`), mark, `\`+mark)
	return mark + control.ReplaceAllStringFunc(text, func(c string) string { return fmt.Sprintf(`\x%02x`, c) }) + mark
}

// anyOf is a condition that holds if one of the items' does.
func anyOf[T any](items []T, write func(T) string) string {
	return "(" + cmp.Or(strings.Join(xslices.Map(items, write), " OR "), "FALSE") + ")"
}

// inLedger picks a partition's rows in one of the sink's own tables.
func inLedger(p dest.Partition) string {
	return fmt.Sprintf("topic = %s AND kafka_partition = %d", literal(p.Topic), p.Number)
}

// inStaging picks a partition's rows in a staging table, which is called r.
func inStaging(p dest.Partition) string {
	return fmt.Sprintf("r._topic = %s AND r.%s = %d", literal(p.Topic), partitionColumn, p.Number)
}
