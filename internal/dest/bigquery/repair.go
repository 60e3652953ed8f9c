package bigquery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// maxConstants leaves room for the rest of a statement, which may have 1 MB.
const maxConstants = 800_000

// Repair implements dest.Warehouse. It replaces the marks, so no merge comes between its check of the moves and its MERGE.
// A load may, and is then merged after it.
func (w *Warehouse) Repair(ctx context.Context, m dest.Merge, rows dest.Rows, moves []dest.Move) error {
	s := &mergeSQL{dialect: w.dialect, Merge: m, columns: slices.Concat(m.Key, m.Values)}
	var err error
	if s.given, err = givenRows(rows); err != nil {
		return err
	}
	if s.leftOut, err = sqldest.LeftOut(sqldest.Unchanged(rows)); err != nil {
		return err
	}
	if err := w.checkTypes(ctx, m.Target); err != nil {
		return err
	}
	err = retryIfBusy(ctx, func() error {
		from, err := w.readMarks(ctx, m.Staging.Name)
		if err != nil {
			return err
		}
		if err := w.checkUnmoved(ctx, moves, from); err != nil {
			return err
		}
		if err := w.findDays(ctx, s); err != nil {
			return err
		}
		return w.exec(ctx, w.transaction(m.Staging.Name, from, w.successor(from), "", s.merge()))
	})
	if job, ok := errors.AsType[*jobError](err); ok && health.Halts(err) && job.reason == "invalidQuery" {
		return health.Parkf("BigQuery refuses the row: %w", job)
	}
	return err
}

// checkUnmoved also notices a load that has been merged although its place was never stored.
func (w *Warehouse) checkUnmoved(ctx context.Context, moves []dest.Move, ms marks) error {
	histories, err := w.histories(ctx, xslices.Map(moves, func(m dest.Move) dest.Partition { return sqldest.PartitionOf(m.Offset) }))
	if err != nil {
		return err
	}
	for _, m := range moves {
		p := sqldest.PartitionOf(m.Offset)
		place := histories[p].place
		if place.kind == "" {
			place.next = dest.Nowhere
		}
		if place.next != m.From || ms.of(p).MergedAt > place.at {
			return health.Waitf("%w", dest.ErrMoved)
		}
	}
	return nil
}

// givenRows writes staged rows as a table of constants.
func givenRows(rows dest.Rows) (string, error) {
	rows = sqldest.Stamped(rows, column(dest.StagedAt, row.Timestamp), stamp(0).time())
	structs := make([]string, rows.Len)
	for n := range structs {
		cells := rows.Row(n)
		if _, err := encode(rows.Columns, cells); err != nil {
			return "", err
		}
		structs[n] = "STRUCT(" + sqltext.Join(rows.Columns, ", ", func(i int, c dest.Column) string {
			if cells[i] == nil {
				return fmt.Sprint("CAST(NULL AS STRING) AS c", i)
			}
			return fmt.Sprint(literal(textOf(c, cells[i])), " AS c", i)
		}) + ")"
	}
	values := sqltext.Join(rows.Columns, ", ", func(i int, c dest.Column) string {
		return fromText(c, fmt.Sprint("c", i)) + " AS " + quote(storedName(c.Name))
	})
	table := fmt.Sprintf("(SELECT %s FROM UNNEST([\n    %s]))", values, strings.Join(structs, ",\n    "))
	return table, checkLength(table)
}

func checkLength(sql string) error {
	if len(sql) > maxConstants {
		return health.Parkf("it takes more than the %d kB that a statement has room for", maxConstants/1000)
	}
	return nil
}
