package testenv

import (
	"testing"

	mssql "github.com/microsoft/go-mssqldb"
)

// BulkCopy loads rows into a SQL Server table with the default options, which fire no trigger.
func BulkCopy(t testing.TB, databaseURL, table string, columns []string, rows ...[]any) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("bulk copy into %s: %v", table, err)
		}
	}
	conn, err := OpenSQLServer(t, databaseURL).Conn(t.Context())
	must(err)
	defer conn.Close()
	statement, err := conn.PrepareContext(t.Context(), mssql.CopyIn(table, mssql.BulkOptions{}, columns...))
	must(err)
	defer statement.Close()
	for _, values := range rows {
		_, err = statement.ExecContext(t.Context(), values...)
		must(err)
	}
	_, err = statement.ExecContext(t.Context()) // with no values, it sends the rows
	must(err)
}
