//go:build sqlserver

package sink_test

import (
	"database/sql"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestOnSQLServer(t *testing.T) {
	t.Parallel()
	onAnyDestination(t, func(t *testing.T) (string, *sql.DB) {
		url := testenv.SQLServerDatabase(t)
		return url, testenv.OpenSQLServer(t, url)
	}, nil)
}
