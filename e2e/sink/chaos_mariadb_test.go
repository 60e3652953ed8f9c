package sink_test

import (
	"context"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// With the log written once a second, a crash also takes back transactions that the
// sink was told had committed.
func TestChaosOnMariaDB(t *testing.T) {
	t.Parallel()
	server := testenv.MariaDB(t, "--innodb-flush-log-at-trx-commit=0")
	url, db := testenv.MySQLDatabase(t, server.URL())
	chaos(t, destination{url: url, db: db, crash: server.Crash, restart: func() error { return server.Restart(context.Background()) }})
}
