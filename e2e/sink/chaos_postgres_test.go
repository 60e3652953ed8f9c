package sink_test

import (
	"context"
	"database/sql"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestChaosOnPostgres(t *testing.T) {
	t.Parallel()
	chaos(t, crashablePostgres(t))
}

// With synchronous_commit off, a crash also takes back transactions that the sink
// was told had committed.
func crashablePostgres(t *testing.T) destination {
	server := testenv.Postgres(t, "synchronous_commit=off")
	db, err := sql.Open("pgx", server.URL("postgres"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return destination{
		url: server.URL("postgres"), db: db,
		crash: server.Crash, restart: func() error { return server.Restart(context.Background()) },
	}
}
