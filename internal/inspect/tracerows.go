package inspect

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
)

// readAuditTable finds the key's rows that the cursor does not cover.
func (t *tracer) readAuditTable(ctx context.Context) (err error) {
	c := t.cursor
	unrelayed := slices.Concat(c.Holes, []source.Range{{First: c.Mark + 1, Last: math.MaxInt64}})
	if t.cutShort, err = t.scan(ctx, unrelayed, traceUnrelayed); err != nil {
		return err
	}
	t.unrelayed = len(t.rows) > 0
	return nil
}

// readOlderRows adds the rows near the mark, which `cursor set` may have skipped,
// and those that the audit records name.
func (t *tracer) readOlderRows(ctx context.Context) error {
	recent := source.Range{First: t.cursor.Mark - traceRelayed + 1, Last: t.cursor.Mark}
	var ranges []source.Range
	for _, r := range t.Trace.AuditRecords {
		if r.AuditID < recent.First || r.AuditID > recent.Last {
			ranges = append(ranges, source.Range{First: r.AuditID, Last: r.AuditID})
		}
	}
	ranges = append(ranges, recent)
	slices.SortFunc(ranges, func(a, b source.Range) int { return cmp.Compare(a.First, b.First) })
	_, err := t.scan(ctx, slices.Compact(ranges), math.MaxInt)
	for _, id := range last(slices.Sorted(maps.Keys(t.rows)), traceEntries) {
		r := t.rows[id]
		// It may have been relayed since the cursor was read.
		r.Relayed = r.Relayed ||
			slices.ContainsFunc(t.Trace.AuditRecords, func(a AuditRecord) bool { return a.AuditID == id && a.Reason == "" })
		t.AuditRows = append(t.AuditRows, r)
	}
	return err
}

func last[T any](s []T, n int) []T { return s[max(0, len(s)-n):] }

// scan notes the key's rows in some ranges, within the budget. It reports whether
// it gave up at the limit.
func (t *tracer) scan(ctx context.Context, ranges []source.Range, limit int) (bool, error) {
	for ; limit > 0; limit -= tracePage {
		var rows []source.AuditRow
		err := t.Budget.Background(ctx, 1, func() (err error) {
			rows, err = t.History.Read(ctx, ranges, tracePage)
			return err
		})
		if err != nil {
			return false, err
		}
		t.Budget.Spend(len(rows) / source.RowsPerUnit)
		for _, r := range rows {
			if r.Key != nil && row.FormatKey(t.Pipeline.Key, r.Key) == t.keyText {
				t.rows[r.ID] = AuditRow{r.ID, r.Date.UTC(), t.relayed(r.ID)}
			}
		}
		if len(rows) < tracePage {
			return false, nil
		}
		read := rows[len(rows)-1].ID
		if ranges = slices.DeleteFunc(ranges, func(r source.Range) bool { return r.Last <= read }); len(ranges) == 0 {
			return false, nil
		}
		ranges[0].First = max(ranges[0].First, read+1)
	}
	return true, nil
}

func (t *tracer) relayed(id int64) bool {
	holes := t.cursor.Holes
	i := sort.Search(len(holes), func(i int) bool { return holes[i].Last >= id })
	return id <= t.cursor.Mark && (i == len(holes) || id < holes[i].First)
}
