package bigquery

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// maxRanges keeps a statement far from the 1 MB that it may have.
const maxRanges = 1000

// mergeSQL writes the statements of one merge. Within them the target is t, the staged
// rows are r, and the newest of them are s, whose columns are numbered so that no name
// of the user's can collide with one of ours.
//
// An alias hides a column of the same name. That does not matter where the column is
// qualified, as all of r's are, but in a MERGE some are not; see alias.
type mergeSQL struct {
	dialect
	dest.Merge
	spans   []span
	given   string              // a repair's rows, which take the place of the spans
	columns []string            // the key's and then the values'
	leftOut map[string][]string // for a column, the values of _unchanged that name it
	days    []string            // on which the target may have the keys, in order; "" for NULL
}

func (s *mergeSQL) number(column string) int { return slices.Index(s.columns, column) + 1 }

// alias lengthens a name until the target has no such column.
func (s *mergeSQL) alias(name string) string {
	for slices.ContainsFunc(s.Target.Columns, func(c dest.Column) bool { return strings.EqualFold(c.Name, name) }) {
		name += "_"
	}
	return name
}

func (s *mergeSQL) ofTarget(column string) string { return s.alias("t") + "." + quote(column) }

func (s *mergeSQL) newestOf(column string) string {
	return fmt.Sprintf("%s.c%d", s.alias("s"), s.number(column))
}

// exact returns what is to be compared of a value of a key's column. Text that has a
// collation, in either table, is compared by its bytes.
func (s *mergeSQL) exact(column, value string) string {
	if sqldest.Column(s.Target, column).Inexact || sqldest.Column(s.Staging, column).Inexact {
		return "COLLATE(" + value + ", '')"
	}
	return value
}

func ofRow(column string) string { return "r." + quote(column) }

// taken is the staged rows. The outer range is what prunes the staging table.
func (s *mergeSQL) taken() string {
	if s.given != "" {
		return s.given + " r WHERE TRUE"
	}
	between := func(first, last stamp) string {
		return fmt.Sprintf("r._staged_at BETWEEN %s AND %s", first.literal(), last.literal())
	}
	first, last := s.spans[0].first, s.spans[0].last
	each := anyOf(s.spans, func(sp span) string {
		first, last = min(first, sp.first), max(last, sp.last)
		return inStaging(sp.Partition) + " AND " + between(sp.first, sp.last)
	})
	return fmt.Sprintf("%s r WHERE %s\n    AND %s", s.qualified(s.Staging.Name), between(first, last), each)
}

// newest selects the newest row of each key. A value that it left out comes from
// the newest row that has one; if none has, keep says so.
func (s *mergeSQL) newest() string {
	const newestFirst = "r._staged_at DESC, r._offset DESC"
	key := sqldest.List(s.Key, func(column string) string { return s.exact(column, ofRow(column)) })
	values := sqldest.List(s.columns, func(column string) string {
		if s.leftOut[column] == nil {
			return fmt.Sprintf("%s AS c%d", ofRow(column), s.number(column))
		}
		absent := fmt.Sprintf("COALESCE(r._unchanged IN (%s), FALSE)", sqldest.List(s.leftOut[column], literal))
		return fmt.Sprintf("FIRST_VALUE(%[1]s) OVER (PARTITION BY %[2]s ORDER BY %[3]s, %[4]s) AS c%[5]d, "+
			"LOGICAL_AND(%[3]s) OVER (PARTITION BY %[2]s) AS keep%[5]d", ofRow(column), key, absent, newestFirst, s.number(column))
	})
	return fmt.Sprintf(
		"SELECT r._operation = '%s' AS deleted, %s\n  FROM %s\n  QUALIFY ROW_NUMBER() OVER (PARTITION BY %s ORDER BY %s) = 1",
		dest.Delete, values, s.taken(), key, newestFirst)
}

func (s *mergeSQL) sameKey() string {
	return strings.Join(xslices.Map(s.Key, func(column string) string {
		return s.exact(column, s.ofTarget(column)) + " = " + s.exact(column, s.newestOf(column))
	}), " AND ")
}

// selectDays finds the days on which a partitioned target may have the staged keys. Unless
// the key tells, that takes a search of the key and date columns, and of no others.
func (s *mergeSQL) selectDays() string {
	date := s.Target.Partition.Column
	if slices.Contains(s.Key, date) {
		return fmt.Sprintf("SELECT DISTINCT %s AS day FROM %s ORDER BY day", s.dayOf(ofRow(date)), s.taken())
	}
	keys := sqldest.List(s.Key, func(column string) string {
		return fmt.Sprintf("%s AS c%d", s.exact(column, ofRow(column)), s.number(column))
	})
	return fmt.Sprintf("SELECT DISTINCT %s AS day FROM %s %s\nJOIN (SELECT DISTINCT %s FROM %s) %s\nON %s ORDER BY day",
		s.dayOf(s.ofTarget(date)), s.qualified(s.Target.Name), s.alias("t"), keys, s.taken(), s.alias("s"), s.sameKey())
}

func (s *mergeSQL) dateKind() row.Kind {
	return sqldest.Column(s.Target, s.Target.Partition.Column).Type.Kind
}

// dayOf names the zone, because a project can change the default.
func (s *mergeSQL) dayOf(value string) string {
	if s.dateKind() == row.Timestamp {
		return "DATE(" + value + ", 'UTC')"
	}
	return "DATE(" + value + ")"
}

// within narrows the match to the days, by constants, so that the other partitions
// are neither read nor paid for.
func (s *mergeSQL) within() string {
	if s.Target.Partition == nil {
		return ""
	}
	column, days := s.ofTarget(s.Target.Partition.Column), s.days
	var terms []string
	if len(days) > 0 && days[0] == "" {
		terms = append(terms, column+" IS NULL")
		days = days[1:]
	}
	bounds := map[row.Kind]string{
		row.Date:           "DATE '%s' AND DATE '%s'",
		row.Timestamp:      "TIMESTAMP '%s 00:00:00+00' AND TIMESTAMP '%s 23:59:59.999999+00'",
		row.LocalTimestamp: "DATETIME '%s 00:00:00' AND DATETIME '%s 23:59:59.999999'",
	}[s.dateKind()]
	for len(days) > 0 {
		n := 1
		for n < len(days) && (len(terms) == maxRanges || days[n] == dayAfter(days[n-1])) {
			n++
		}
		terms = append(terms, column+" BETWEEN "+fmt.Sprintf(bounds, days[0], days[n-1]))
		days = days[n:]
	}
	if terms == nil { // Every key is new. BigQuery wants an equality to join on, which FALSE would fold away.
		terms = []string{column + " IS NULL"}
	}
	return "\n  AND (" + strings.Join(terms, " OR ") + ")"
}

func dayAfter(day string) string {
	t, _ := time.Parse(time.DateOnly, day) // at worst, a range ends here
	return t.AddDate(0, 0, 1).Format(time.DateOnly)
}

func (s *mergeSQL) merge() string {
	var update string
	if len(s.Values) > 0 {
		update = "\nWHEN MATCHED THEN UPDATE SET " + sqldest.List(s.Values, func(column string) string {
			if s.leftOut[column] != nil {
				return fmt.Sprintf("%s = IF(%s.keep%d, %s, %s)",
					quote(column), s.alias("s"), s.number(column), s.ofTarget(column), s.newestOf(column))
			}
			return quote(column) + " = " + s.newestOf(column)
		})
	}
	return fmt.Sprintf(`MERGE INTO %[1]s %[2]s USING (
  %[3]s) %[4]s
ON %[5]s
WHEN MATCHED AND %[4]s.deleted THEN DELETE%[6]s
WHEN NOT MATCHED AND NOT %[4]s.deleted THEN INSERT (%[7]s) VALUES (%[8]s)`,
		s.qualified(s.Target.Name), s.alias("t"), s.newest(), s.alias("s"), s.sameKey()+s.within(), update,
		sqldest.List(s.columns, quote), sqldest.List(s.columns, s.newestOf))
}
