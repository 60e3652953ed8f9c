//go:build sqlserver

package sqlserver_test

import (
	"database/sql"
	"errors"
	"strconv"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dest/sqlserver"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func backend() desttest.Backend {
	return desttest.Backend{
		Database: func(t *testing.T) (string, *sql.DB) {
			url := testenv.SQLServerDatabase(t)
			return url, testenv.OpenSQLServer(t, url)
		},
		Open: func(opts dest.Options) (dest.Database, error) { return sqlserver.New(opts) },
		Text: func(column string) string {
			switch column {
			case "c_bool":
				return "CONVERT(int, c_bool)"
			case "c_bytes":
				return "LOWER(SUBSTRING(CONVERT(varchar(99), c_bytes, 1), 3, 99))"
			case "c_uuid":
				return "LOWER(CONVERT(varchar(99), c_uuid))"
			case "c_date", "c_time", "c_local":
				return "CAST(" + column + " AS varchar(99))"
			case "c_timestamp":
				return "LEFT(CAST(c_timestamp AS varchar(99)), 26)"
			}
			return column
		},
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	desttest.Run(t, backend())
}

func TestOddTypes(t *testing.T) {
	t.Parallel()
	f := desttest.New(t, backend())
	f.Exec(`CREATE TABLE t (id int IDENTITY, latin varchar(4) COLLATE SQL_Latin1_General_CP1_CI_AS, fixed binary(2), d float,
		cash money, old datetime, twice AS (id * 2))`)
	table := f.Table("t")
	if c := table.Columns; !c[0].Generated || !c[6].Generated || c[1].Generated || c[4].Type.Scale != 4 {
		t.Errorf("described as %+v", c)
	}
	for _, bad := range []struct {
		column int
		cell   string
	}{{1, "żółć"}, {1, "abcd "}, {2, "a"}, {2, "abc"}, {3, "NaN"}, {5, "1700-01-01 00:00:00"}} {
		f.WantPark(bad.cell, f.Append(table, desttest.Rows(table.Columns[bad.column:bad.column+1], []string{bad.cell})))
	}
	f.Must(f.Append(table, desttest.Rows(table.Columns[1:6], []string{"café", "ab", "1e+21", "922337203685477.5807", "2024-03-04 05:06:07.123001"})))
	f.Want("SELECT latin, fixed, d, cash, CONVERT(varchar(30), old, 121) FROM t", "café|ab|1e+21|922337203685477.5807|2024-03-04 05:06:07.123")
}

func TestACollationMergesNoKeys(t *testing.T) {
	t.Parallel()
	f := desttest.New(t, backend())
	f.Exec("CREATE TABLE t (k varchar(3) COLLATE SQL_Latin1_General_CP1_CI_AS PRIMARY KEY, v int)")
	table := f.Table("t")
	f.Must(f.Upsert(table, desttest.Rows(table.Columns, []string{"a", "1"})))
	for _, other := range []string{"A", "a "} {
		f.WantPark(other, f.Upsert(table, desttest.Rows(table.Columns, []string{other, "2"})))
		f.Must(f.DB.Write(t.Context(), func(tx dest.Tx) error {
			return tx.Delete(t.Context(), table, desttest.Rows(table.Columns[:1], []string{other}))
		}))
	}
	f.Want("SELECT k, v FROM t", "a|1")
}

func TestATriggersComplaintUndoesEverything(t *testing.T) {
	t.Parallel()
	f := desttest.New(t, backend())
	f.Exec("CREATE TABLE t (n int)")
	f.Exec("CREATE TRIGGER refuse ON t AFTER INSERT AS IF EXISTS (SELECT 1 FROM inserted WHERE n = 2) RAISERROR ('no', 16, 1)")
	table := f.Table("t")
	f.WantPark("the second row", f.DB.Write(t.Context(), func(tx dest.Tx) (err error) {
		for n := range 3 {
			err = errors.Join(err, tx.Append(t.Context(), table, desttest.Rows(table.Columns, []string{strconv.Itoa(n + 1)})))
		}
		return err
	}))
	f.Want("SELECT n FROM t")
}

func TestALetterParkedMeanwhileIsNotMissed(t *testing.T) {
	t.Parallel()
	f := desttest.New(t, backend())
	key := make([]byte, dest.RowKeySize)
	err := f.DB.Write(t.Context(), func(tx dest.Tx) error {
		f.Must(tx.Supersede(t.Context(), func() [][]byte { return [][]byte{key} }))
		return f.DB.Write(t.Context(), func(other dest.Tx) error { return other.Park(t.Context(), []dest.Letter{{Topic: "a", RowKey: key}}) })
	})
	if !errors.Is(err, dest.ErrMoved) {
		t.Errorf("got %v, want ErrMoved", err)
	}
}
