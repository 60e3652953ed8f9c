package processor

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/row"
)

func TestLargeResultsFillTheOutboxByTheirBytes(t *testing.T) {
	t.Parallel()
	p := open(t, config.Processor{URL: testenv.Database(t), SQL: "INSERT INTO o SELECT STREAM body FROM i"})
	plan, err := p.compile(t.Context(), nil, catalog{"i": {Value: []compile.Field{{Name: "body", Type: row.Type{Kind: row.String}}}}})
	must(t, err)
	exec := func(statement string) {
		must(t, p.Transact(t.Context(), func(conn *pgx.Conn) error {
			_, err := conn.Exec(t.Context(), statement)
			return err
		}))
	}
	exec("CREATE SCHEMA " + p.Schema)
	exec("CREATE TABLE " + p.Table("processor") + " AS SELECT 'first' AS generation")
	exec(plan.Tables[0])
	job, outbox := p.newJob(plan, "first"), p.Table("outbox")
	type fullness struct {
		full   bool
		oldest int64
	}
	for _, step := range []struct {
		statement string
		want      fullness
	}{
		{"INSERT INTO " + outbox + " (v1) VALUES (repeat('x', 1 << 20))", fullness{oldest: 1}},
		{
			"INSERT INTO " + outbox + " (v1) SELECT v1 FROM " + outbox + ", generate_series(2, 256)",
			fullness{full: true, oldest: 1},
		},
		{"DELETE FROM " + outbox + " WHERE id = 1", fullness{oldest: 2}},
	} {
		exec(step.statement)
		full, oldest, err := job.measureOutbox(t.Context())
		must(t, err)
		if got := (fullness{full, oldest}); got != step.want {
			t.Errorf("after %s: got %+v", step.statement, got)
		}
	}
}
