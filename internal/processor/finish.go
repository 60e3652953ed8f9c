package processor

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// NeedsFinish reports whether a query over history has its first result only at the end.
func (j *Job) NeedsFinish() bool { return j.Key != nil || j.statement.OrderBy != nil }

// CheckFollowing refuses what has no meaning in a query that follows its topic.
func (p *Processor) CheckFollowing() error {
	if order := p.statement.OrderBy; order != nil {
		return p.explain(streamsql.Errorf(order[0].Expr[0].Pos, "a query that follows its topic has no end to sort at").WithFix("remove ORDER BY, or --follow"))
	}
	return nil
}

// Finish leaves only each key's last result, in the order of ORDER BY, then of the windows
// and then of the groups. PostgreSQL does the sorting, since the results may not fit in memory.
func (j *Job) Finish(ctx context.Context) error {
	order, err := j.order()
	if err != nil {
		return err
	}
	if j.IsTotal() {
		if err := j.showTotal(ctx); err != nil && health.KindOf(err) == health.Park {
			return health.Stopf("the result has no value over no rows: %w", err).WithFix("guard the expression, as in x / nullif(count(*), 0)")
		} else if err != nil {
			return err
		}
	}
	var columns []sql
	for _, c := range j.outbox() {
		columns = append(columns, sqlf(c.Name))
	}
	results := sqlf("changes")
	if j.Key != nil {
		keys := j.keyOrder()
		results = sqlf("(SELECT DISTINCT ON (%s) * FROM changes ORDER BY %s, id DESC) last WHERE NOT retracted", keys, keys)
		order = append(order, keys...)
	}
	statement := sqlf("WITH changes AS (DELETE FROM %s RETURNING *) INSERT INTO %s (%s) SELECT %s FROM %s ORDER BY %s LIMIT %s",
		j.table("outbox"), j.table("outbox"), columns, columns, results, append(order, sqlf("id")), j.Limit())
	err = j.transact(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, statement.String())
		return err
	})
	if err != nil {
		return fmt.Errorf("sorting the results: %w", err)
	}
	return nil
}

func (j *Job) keyOrder() (order []sql) {
	for i, f := range j.Key {
		if key := sortable(sqlf("k%s", i+1), f); j.Window != nil && f.Name == windowStart {
			order = slices.Insert(order, 0, key)
		} else {
			order = append(order, key)
		}
	}
	return append(order, sqlf("0::int")) // a total has no key
}
