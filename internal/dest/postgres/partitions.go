package postgres

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

const (
	// maxPartitions keeps a column of wild dates from filling the catalog.
	maxPartitions = 4000
	// partitionsAtOnce keeps a first snapshot from holding a merger for minutes.
	partitionsAtOnce = 100
)

// companion names a table or an index that belongs to another table. It cannot collide with a target, since no topic has a $.
func companion(table dest.Name, suffix string) dest.Name {
	stem, room := table.Table, maxNameLength-len(suffix)-1
	if len(stem) > room {
		stem = fmt.Sprintf("%s_%.4x", strings.ToValidUTF8(stem[:room-9], ""), sha256.Sum256([]byte(stem)))
	}
	return dest.Name{Schema: table.Schema, Table: stem + "$" + suffix}
}

// defaultPartition names the partition for rows without a date. If it exists, the sink is
// the one to make the table's partitions, and the name tells their period.
func defaultPartition(table dest.Name, period dest.Period) dest.Name {
	return companion(table, "no_"+string(period))
}

func createPartitioned(table *dest.Table) string {
	key, constraint := table.Keys[0], "PRIMARY KEY (%s)"
	if !slices.Contains(key, table.Partition.Column) {
		key = append(slices.Clone(key), table.Partition.Column)
		constraint = "UNIQUE (%s)" // Unlike a primary key, this takes NULL.
	}
	return fmt.Sprintf("%s PARTITION BY RANGE (%s);\nCREATE TABLE IF NOT EXISTS %s PARTITION OF %s DEFAULT",
		createTable(table, constraint, key), quote(table.Partition.Column),
		qualified(defaultPartition(table.Name, table.Partition.Period)), qualified(table.Name))
}

// days returns the distinct days of a query's one column, in order, and whether it has a NULL.
func (s *mergeSQL) days(ctx context.Context, t tx, query string) (days []time.Time, null bool, err error) {
	rows, _ := t.conn.Query(ctx, "SELECT DISTINCT at::date - date '1970-01-01' FROM ("+query+") q(at) ORDER BY 1", s.args...)
	var day *int64
	_, err = pgx.ForEachRow(rows, []any{&day}, func() error {
		null = day == nil // NULL comes last.
		if !null {
			days = append(days, time.Unix(*day*24*60*60, 0).UTC())
		}
		return nil
	})
	return days, null, err
}

func (s *mergeSQL) partitioned() bool {
	return s.Target.Partition != nil && s.number(s.Target.Partition.Column) > 0
}

// queuePartitioned merges into a partitioned table, and opens only the partitions that
// rows leave or enter. It queues nothing if it returns DDL that is needed first.
func (s *mergeSQL) queuePartitioned(ctx context.Context, t tx, batch *pgx.Batch) (missing []string, err error) {
	date := s.staged(s.Target.Partition.Column)
	entered, _, err := s.days(ctx, t, fmt.Sprintf("SELECT %s FROM (%s) s WHERE NOT s.deleted", date, s.newest()))
	if err != nil {
		return nil, err
	}
	if missing, err = s.missingPartitions(ctx, t, entered); missing != nil || err != nil {
		return missing, err
	}
	if l := locatorOf(s.Staging, s.Target.Partition); l != nil {
		return l.queue(ctx, t, s, batch)
	}
	days, null, err := s.days(ctx, t, fmt.Sprintf("SELECT %s FROM (%s) s", date, s.newest()))
	batch.Queue(s.merge(s.newest(), s.within(days, null)), s.args...)
	return nil, err
}

// within narrows a match to some days. Only constants keep the planner from
// opening and locking every partition.
func (s *mergeSQL) within(days []time.Time, null bool) string {
	column, terms := "t."+quote(s.Target.Partition.Column), []string{"false"}
	if null {
		terms = append(terms, column+" IS NULL")
	}
	for len(days) > 0 {
		from, to := days[0], days[0]
		for len(days) > 0 && days[0].Equal(to) {
			days = days[1:]
			to = to.AddDate(0, 0, 1)
		}
		terms = append(terms, fmt.Sprintf("%[1]s >= '%[2]s' AND %[1]s < '%[3]s'",
			column, from.Format(time.DateOnly), to.Format(time.DateOnly)))
	}
	return " AND (" + strings.Join(terms, " OR ") + ")"
}

// missingPartitions returns the DDL for days that have no partition yet.
func (s *mergeSQL) missingPartitions(ctx context.Context, t tx, days []time.Time) ([]string, error) {
	table, period := s.Target.Name, s.Target.Partition.Period
	if period == "" { // its owner makes them
		return nil, nil
	}
	var names, statements []string
	for _, from := range days {
		to, suffix := from.AddDate(0, 0, 1), from.Format("20060102")
		if period == dest.Month {
			from = from.AddDate(0, 0, 1-from.Day())
			to, suffix = from.AddDate(0, 1, 0), from.Format("200601")
		}
		if name := qualified(companion(table, suffix)); len(names) == 0 || names[len(names)-1] != name {
			// Unlike PARTITION OF, ATTACH lets the table's readers go on.
			names = append(names, name)
			statements = append(statements, fmt.Sprintf(
				"CREATE TABLE %[1]s (LIKE %[2]s INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED);\n"+
					"ALTER TABLE %[2]s ATTACH PARTITION %[1]s FOR VALUES FROM ('%[3]s 00:00+00') TO ('%[4]s 00:00+00')",
				name, qualified(table), from.Format(time.DateOnly), to.Format(time.DateOnly)))
		}
	}
	var missing []string
	var have int
	err := t.conn.QueryRow(ctx, `SELECT array_agg(statement), (SELECT count(*) FROM pg_inherits WHERE inhparent = $3::regclass)
		FROM unnest($1::text[], $2::text[]) p(name, statement) WHERE to_regclass(name) IS NULL`,
		names, statements, qualified(table)).Scan(&missing, &have)
	if len(missing) > 0 && have+len(missing) > maxPartitions {
		return nil, health.Stopf("table %s would have %d partitions, and the limit is %d", table, have+len(missing), maxPartitions).
			WithFix("drop it, partition by month or by another column, and rewind its topic with `auditrelay cursor set`")
	}
	return missing[:min(len(missing), partitionsAtOnce)], err
}

// rounding is how far a column such as a timestamp(0) may move a date that it stores.
const rounding = "interval '0.5 seconds'"

// locator is a table that has the date of each row of a partitioned target, by its
// key. PostgreSQL has no index across partitions, so without it a row that has
// moved, or whose delete has only the key, would have to be sought in all of them.
type locator struct {
	name dest.Name
	key  []dest.Column
}

func locatorName(staging dest.Name) dest.Name { return companion(staging, "dates") }

// locatorOf returns nil if the key tells the partition.
func locatorOf(staging *dest.Table, by *dest.Partitioning) *locator {
	key := slices.DeleteFunc(slices.Clone(staging.Columns), func(c dest.Column) bool { return !c.NotNull })
	if by == nil || slices.ContainsFunc(key, func(c dest.Column) bool { return c.Name == by.Column }) {
		return nil
	}
	return &locator{locatorName(staging.Name), key}
}

// create keeps every kind of date as a timestamptz, since merges run in UTC.
func (l *locator) create() string {
	columns := append(slices.Clone(l.key), dest.Column{Name: "_date", Type: row.Type{Kind: row.Timestamp}})
	key := xslices.Map(l.key, func(c dest.Column) string { return c.Name })
	return createTable(&dest.Table{Name: l.name, Columns: columns}, "PRIMARY KEY (%s)", key)
}

// queue merges into the target and keeps the locator in step.
func (l *locator) queue(ctx context.Context, t tx, s *mergeSQL, batch *pgx.Batch) (missing []string, err error) {
	name, key, column := qualified(l.name), sqldest.List(s.Key, quote), quote(s.Target.Partition.Column)
	var exists, filled bool
	if err := t.conn.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL", name).Scan(&exists); err != nil || !exists {
		return []string{l.create()}, err
	}
	if err := t.conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+name+")").Scan(&filled); err != nil {
		return nil, err
	}
	if !filled { // the target may have had rows before the sink
		fill := fmt.Sprintf("INSERT INTO %s (%s, _date) SELECT %[2]s, %s FROM %s", name, key, column, qualified(s.Target.Name))
		if err := t.exec(ctx, fill); err != nil {
			return nil, err
		}
	}

	left, null, err := s.days(ctx, t, fmt.Sprintf("SELECT unnest(ARRAY[l._date, l._date + %s]) FROM (%s) s JOIN %s l ON %s",
		rounding, s.newest(), name, s.sameKey("l")))
	if err != nil {
		return nil, err
	}
	located := fmt.Sprintf("SELECT s.*, l._date AS was FROM (%s) s LEFT JOIN %s l ON %s", s.newest(), name, s.sameKey("l"))
	there := fmt.Sprintf(" AND (t.%[1]s BETWEEN s.was - %[2]s AND s.was + %[2]s OR t.%[1]s IS NULL)", column, rounding)
	if s.everywhere {
		batch.Queue(s.merge(s.newest(), ""), s.args...)
	} else {
		batch.Queue(s.merge(located, s.within(left, null)+there), s.args...)
	}
	batch.Queue(fmt.Sprintf(`MERGE INTO %[1]s l USING (%[2]s) s ON %[3]s
WHEN MATCHED AND s.deleted THEN DELETE
WHEN MATCHED AND l._date IS DISTINCT FROM %[4]s THEN UPDATE SET _date = %[4]s
WHEN NOT MATCHED AND NOT s.deleted THEN INSERT (%[5]s, _date) VALUES (%[6]s, %[4]s)`,
		name, s.inOrder(s.newest()), s.sameKey("l"), s.staged(s.Target.Partition.Column), key, sqldest.List(s.Key, s.staged)), s.args...)
	return nil, nil
}
