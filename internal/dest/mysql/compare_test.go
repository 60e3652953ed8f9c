package mysql_test

import (
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
)

func oddTypesAreCompared(f *desttest.Fixture) {
	for _, c := range []struct{ sqlType, written, other string }{
		{"datetime", "2024-01-01 00:00:00.6", "2024-01-01 00:00:02"},
		{"timestamp(1) NULL", "2024-01-01 00:00:00.66", "2024-01-01 00:00:00.5"},
		{"time(1)", "24:00:00", "00:00:00"},
		{"float", "0.1", "0.10000001"},
		{"float(10,2)", "12345678.91", "12345670"},
		{"float(10,2)", "0.07", "0.08"},
		{"double(10,2)", "1.14", "1.15"},
		{"bigint unsigned", "18446744073709551615", "18446744073709551614"},
		{"bit(9)", "257", "1"},
		{"year", "2024", "2025"},
		{"char(4)", "a ", "A"},
		{"varchar(4) CHARACTER SET latin1", "é", "e"},
		{"varchar(4) NOT NULL", "a", desttest.Null},
		{"text", "a", "a "},
		{"binary(2)", "a\x00", "A\x00"},
		{"enum('calm','wild')", "CALM", "wild"},
		{"set('z','a','m')", "a,Z,a", "a"},
		{"json", `{"b": 1, "a":2}`, `{"a":2,"b":"1"}`},
	} {
		f.Exec("DROP TABLE IF EXISTS t")
		f.Exec("CREATE TABLE t (id int PRIMARY KEY, `" + c.sqlType + "` " + c.sqlType + ")")
		table := f.Table("t")
		f.Must(f.Upsert(table, desttest.Rows(table.Columns, []string{"1", c.written}, []string{"2", c.written})))
		desttest.WantMatches(f.T, f.DB, table, desttest.Rows(table.Columns, []string{"1", c.written}, []string{"2", c.other}), "==", "=x")
	}
}

func oddKeysAreListed(f *desttest.Fixture) {
	f.Exec(`CREATE TABLE t (m enum('wild','it''s','calm'), c char(3), name varchar(9) CHARACTER SET latin1, n int(5) ZEROFILL, b bit(9),
		big bigint unsigned, at datetime(3), tags set('a'), UNIQUE (m, c, name, n, b, big, at))`)
	f.Exec("INSERT INTO t (m) VALUES ('calm')")
	table := f.Table("t")
	written := desttest.Rows(table.Columns[:7],
		[]string{"WILD", "a ", "Zoé", "7", "257", "18446744073709551615", "2024-01-01 00:00:00.123"},
		[]string{"wild", "a", "Zoé", "7", "257", "18446744073709551614", "2024-01-01 00:00:00.123"},
		[]string{"wild", "a", "Zoé", "7", "257", "18446744073709551613", "2024-01-01 00:00:00.123"},
		[]string{"it's", "", "ann", "10", "0", "0", "2024-01-01 00:00:00"},
		[]string{"calm", "B", "bob ", "0", "1", "1", "2024-01-01 00:00:10"})
	f.Must(f.Upsert(table, written))
	desttest.WantKeys(f.T, f.DB, table, written)
	desttest.WantNoKeyForm(f.T, f.DB, "2024-01-01 00:00:00.1234", table.Columns[6:]...)
	desttest.WantMatches(f.T, f.DB, table, desttest.Rows(table.Columns[2:3], []string{"ann"}, []string{"ANN"}, []string{"bob"}), "=", "", "")
}
