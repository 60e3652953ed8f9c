package query

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Column is a field that the statement has asked for. The columns are the first of a Result's Value.
type Column struct {
	row.Field
	// These say what its text is, whatever its Type.
	Number, JSON bool
}

func columnsOf(plan *compile.Plan) (columns []Column) {
	for i, f := range plan.Value[:plan.Selected] {
		oid := plan.ValueOIDs[i]
		number := oid == pgtype.NumericOID || slices.Contains([]row.Kind{row.Long, row.Float, row.Double}, f.Type.Kind)
		columns = append(columns, Column{Field: f, Number: number, JSON: oid == pgtype.JSONOID || oid == pgtype.JSONBOID})
	}
	return columns
}

// isTotal reports whether the statement has aggregates and no GROUP BY, and so one result.
func (r *run) isTotal() bool { return r.job.Plan.Key != nil && len(r.job.Plan.Key) == 0 }

// needsSort reports whether a query over history has its first result only at the end.
func (r *run) needsSort() bool { return r.job.Plan.Key != nil || r.job.Plan.OrderBy != nil }

// addTotal adds a total's present value to the outbox, by way of an empty batch.
// It returns a Park error if there is no value, as x / count(*) has none over no rows.
func (r *run) addTotal(ctx context.Context) error {
	if !r.isTotal() {
		return nil
	}
	empty := dest.Rows{Columns: r.job.Plan.Inputs[0].Sink.Table.Columns}
	return r.job.Write(ctx, func(tx dest.SQL) error { return tx.Over(ctx, empty, r.job.Plan.Batch) })
}

// sortResults leaves only each key's last result, in the order of ORDER BY, then of the windows
// and then of the groups. PostgreSQL does the sorting, since the results may not fit in memory.
func (r *run) sortResults(ctx context.Context) error {
	if err := r.addTotal(ctx); health.KindOf(err) == health.Park {
		return health.Stopf("the result has no value over no rows: %w", err).WithFix("guard the expression, as in x / nullif(count(*), 0)")
	} else if err != nil {
		return err
	}
	plan, order, results := r.job.Plan, r.orderBy(), "changes"
	if plan.Key != nil {
		keys := keyOrder(plan)
		results = fmt.Sprintf("(SELECT DISTINCT ON (%s) * FROM changes ORDER BY %[1]s, id DESC) last WHERE NOT retracted", keys)
		order += keys + ", "
	}
	const statement = "WITH changes AS (DELETE FROM %s RETURNING *) INSERT INTO %[1]s (%s) SELECT %[2]s FROM %s ORDER BY %sid LIMIT %d"
	if err := r.job.Exec(ctx, fmt.Sprintf(statement, r.job.Table("outbox"), plan.OutboxNames(), results, order, r.remaining)); err != nil {
		return fmt.Errorf("sorting the results: %w", err)
	}
	return nil
}

// orderBy writes the entries of ORDER BY over the outbox's columns, each followed by a comma.
func (r *run) orderBy() (order string) {
	// These types may have been made text, in which 10 comes before 9.
	casts := map[uint32]string{pgtype.NumericOID: "::numeric", pgtype.IntervalOID: "::interval", pgtype.JSONBOID: "::jsonb"}
	for i, o := range r.job.Statement.OrderBy {
		at, direction, nulls := r.job.Plan.OrderBy[i], "ASC", "LAST"
		if o.Descending {
			direction = "DESC"
		}
		if o.NullsFirst {
			nulls = "FIRST"
		}
		suffix := cmp.Or(casts[r.job.Plan.ValueOIDs[at]], collation(r.job.Plan.Value[at]))
		order += fmt.Sprintf("v%d%s %s NULLS %s, ", at+1, suffix, direction, nulls)
	}
	return order
}

func keyOrder(plan *compile.Plan) string {
	var order []string
	for i, f := range plan.Key {
		order = append(order, fmt.Sprintf("k%d%s", i+1, collation(f)))
	}
	if last := len(order) - 1; plan.Window != nil { // The window's start ends the key, and is sorted by first.
		order = slices.Concat(order[last:], order[:last])
	}
	return strings.Join(append(order, "0::int"), ", ") // A total has no key, and the list may not be empty.
}

// collation orders text alike on every server.
func collation(f row.Field) string {
	if f.Type.Kind == row.String {
		return ` COLLATE "C"`
	}
	return ""
}

// drain shows the results that wait.
func (r *run) drain(ctx context.Context) error {
	r.draining.Lock()
	defer r.draining.Unlock()
	for r.remaining > 0 {
		page, more, err := r.job.Results(ctx)
		if err != nil || len(page) == 0 {
			return err
		}
		var shown []processor.Result
		for _, result := range page {
			// A batch gives a total again, even if it is the same.
			repeats := r.isTotal() && result.Retracted == r.last.Retracted && reflect.DeepEqual(result.Value, r.last.Value)
			if r.remaining > 0 && !repeats {
				shown = append(shown, result)
				r.last = result
				r.remaining--
			}
		}
		if err := r.query.Show(shown); err != nil {
			return err
		}
		if err := r.job.DeleteResults(ctx, page); err != nil || !more {
			return err
		}
	}
	return nil
}
