package postgres_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestOddTypesAreCompared(t *testing.T) {
	t.Parallel()
	f := desttest.New(t, backend())
	f.Exec("CREATE TYPE mood AS ENUM ('calm', 'wild'); CREATE DOMAIN moment AS timestamptz(1); CREATE TYPE pair AS (a int, b char(3))")
	for _, c := range []struct{ sqlType, written, other string }{
		{"timestamptz(0)", "2024-01-01 00:00:00.6", "2024-01-01 00:00:00.4"},
		{"moment", "2024-01-01 00:00:00.66", "2024-01-01 00:00:00.6"},
		{"time(1)", "10:00:00.26", "10:00:00.2"},
		{"timestamptz(0)[]", `{"2024-01-01 00:00:00.6+00"}`, `{"2024-01-01 00:00:00+00"}`},
		{"real", "0.1", "0.10000001"},
		{"float8", "NaN", "+Inf"},
		{"numeric(6,3)", "1.5", "1.501"},
		{"numeric(6,3)[]", `{"1.5",NULL}`, `{"1.5"}`},
		{"money", "1.5", "1.51"},
		{"jsonb", `{"b": 1, "a":2e0}`, `{"a":2,"b":"1"}`},
		{"json", `{"b": 1}`, `{"b":1}`},
		{"char(4)", "a ", "A"},
		{"char(4)[]", `{"a"}`, `{"A"}`},
		{"varchar(3)", "abc", "ab"},
		{"bit(3)", "101", "1010"},
		{"mood", "calm", "wild"},
		{"interval(0)", "86400.6 seconds", "1 day 1 second"},
		{"int4range", "[1,3]", "[1,3)"},
		{"tstzrange", `["2024-01-01 01:00+01",)`, `["2024-01-01 01:00+00",)`},
		{"pair", "( 1,a)", "(1,b)"},
		{"point", "1, 2", "(1,3)"},
		{"inet", "::0:1", "::2"},
	} {
		f.Exec("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, \"" + c.sqlType + "\" " + c.sqlType + ")")
		table := f.Table("t")
		f.Must(f.Upsert(table, desttest.Rows(table.Columns, []string{"1", c.written}, []string{"2", c.written})))
		desttest.WantMatches(t, f.DB, table, desttest.Rows(table.Columns, []string{"1", c.written}, []string{"2", c.other}), "==", "=x")
	}
	table := f.Table("t")
	_, err := f.DB.Compare(t.Context(), table, desttest.Rows(table.Columns, []string{"1", "no address"}), 1)
	f.WantPark("a cell that cannot be parsed", err)
}

func TestOddKeysAreListed(t *testing.T) {
	t.Parallel()
	f := desttest.New(t, backend())
	f.Exec(`CREATE TYPE mood AS ENUM ('wild', 'calm'); CREATE EXTENSION citext;
		CREATE TABLE t (m mood, c char(3), i inet, name citext, n numeric, at timestamp(3), span interval, doc jsonb,
			UNIQUE (m, c, i, name, n, at));
		INSERT INTO t (m) VALUES ('calm')`)
	table := f.Table("t")
	written := desttest.Rows(table.Columns[:6],
		[]string{"wild", "a ", "::0:1", "Ann", "1.5", "2024-01-01 00:00:00.123"},
		[]string{"wild", "", "10.0.0.1", "Ann", "10", "2024-01-01 00:00:00"},
		[]string{"calm", "a", "10.0.0.1/8", "bob", "0", "2024-01-01 00:00:10"})
	f.Must(f.Upsert(table, written))
	f.Exec("UPDATE t SET n = 1.500 WHERE n = 1.5")
	desttest.WantKeys(t, f.DB, table, written)
	desttest.WantNoKeyForm(t, f.DB, "2024-01-01 00:00:00.1234", table.Columns[5:]...)
	desttest.WantMatches(t, f.DB, table, desttest.Rows([]dest.Column{table.Columns[3]}, []string{"bob"}, []string{"BOB"}), "=", "")
}

func TestManyPartitionsAreComparedByIndexAndInParts(t *testing.T) {
	t.Parallel()
	y := desttest.NewYard(t, warehouse())
	exec(y, `CREATE TABLE t (a bigint, b date, c text DEFAULT 'v', UNIQUE (a, b)) PARTITION BY RANGE (b);
		DO $$BEGIN FOR i IN 0..99 LOOP
			EXECUTE format('CREATE TABLE p%s PARTITION OF t FOR VALUES FROM (%L) TO (%L)', i, date '2020-01-01' + i, date '2020-01-02' + i);
		END LOOP; END$$;
		INSERT INTO t SELECT i, '2020-01-01' FROM generate_series(0, 2001) i;
		INSERT INTO t VALUES (2001, '2020-02-02'), (2002, '2020-03-03');
		ANALYZE t`)
	y.Adopt()
	var rows [][]string
	for i := range 2004 {
		rows = append(rows, []string{fmt.Sprint(i), "2020-01-01"})
	}
	got, err := y.DB.Compare(t.Context(), y.Target, desttest.Rows(y.Target.Columns[:2], rows...), 1)
	y.Must(err)
	twice, moved, missing := got[2001], got[2002], got[2003]
	if !slices.Equal(got[:2001], slices.Repeat([]dest.Match{"=="}, 2001)) || twice[0] != dest.Other || moved != "=x" || missing != "" {
		t.Errorf("the last matches are %q", got[2000:])
	}

	y.DB.Close() // A session reports its statistics as it ends.
	conn := connect(t, y.URL)
	var byIndex, whole int
	testenv.Eventually(t, "the statistics", func() error {
		y.Must(conn.QueryRow(t.Context(), "SELECT idx_scan, seq_scan FROM pg_stat_user_tables WHERE relname = 'p50'").Scan(&byIndex, &whole))
		if byIndex+whole < len(rows) {
			return fmt.Errorf("%d scans", byIndex+whole)
		}
		return nil
	})
	if byIndex < len(rows) {
		t.Errorf("a partition was read whole %d times", whole)
	}
}
