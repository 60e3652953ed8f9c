package processor

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Analyze gives the planner the statistics of the joined tables, once they are loaded.
// Until autovacuum came to do it, each batch would read those tables whole.
func (j *Job) Analyze(ctx context.Context) error {
	for _, in := range j.Inputs[1:] {
		err := j.transact(ctx, func(conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "ANALYZE (SKIP_LOCKED) "+j.table(in.Name))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
