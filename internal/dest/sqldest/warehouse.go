package sqldest

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// TimestampLayout is the form of a timestamp's cell.
const TimestampLayout = "2006-01-02 15:04:05.999999"

// PartitionOf returns the partition that an offset is in.
func PartitionOf(o dest.Offset) dest.Partition {
	return dest.Partition{Topic: o.Topic, Number: o.Partition}
}

// Stamped adds the column dest.StagedAt, which the sink leaves to a warehouse to fill.
func Stamped(rows dest.Rows, stagedAt dest.Column, at time.Time) dest.Rows {
	cell := at.UTC().AppendFormat(nil, TimestampLayout)
	var cells [][]byte
	return dest.Rows{Columns: append(slices.Clone(rows.Columns), stagedAt), Len: rows.Len, Row: func(i int) [][]byte {
		cells = append(append(cells[:0], rows.Row(i)...), cell)
		return cells
	}}
}

// Unchanged returns the values that staged rows have in the column dest.StagedUnchanged.
func Unchanged(rows dest.Rows) (values []string) {
	at := slices.IndexFunc(rows.Columns, func(c dest.Column) bool { return c.Name == dest.StagedUnchanged })
	for i := range rows.Len {
		if cell := rows.Row(i)[at]; cell != nil {
			values = append(values, string(cell))
		}
	}
	return values
}

// LeftOut takes values of the column dest.StagedUnchanged. For each column that they
// name, it returns the distinct values that do so, in order.
func LeftOut(unchanged []string) (map[string][]string, error) {
	byColumn := map[string][]string{}
	for _, text := range slices.Compact(slices.Sorted(slices.Values(unchanged))) {
		var names []string
		if err := json.Unmarshal([]byte(text), &names); err != nil {
			return nil, err
		}
		for _, name := range names {
			byColumn[name] = append(byColumn[name], text)
		}
	}
	return byColumn, nil
}

// ExpiredError is the Park error of a letter that is too old for Restage.
func ExpiredError() error {
	return health.Parkf("records that were staged after it have expired, so one may have replaced it; " +
		"produce it again, or rewind with `cursor set`")
}
