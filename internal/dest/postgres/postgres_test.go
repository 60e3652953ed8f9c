package postgres_test

import (
	"database/sql"
	"errors"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

func backend() desttest.Backend {
	return desttest.Backend{
		Database: func(t *testing.T) (string, *sql.DB) {
			url := testenv.Database(t)
			db, err := sql.Open("pgx", url)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = db.Close() })
			// No setting of the session may change a value.
			return url + "&TimeZone=Asia/Tokyo&DateStyle=German&default_transaction_isolation=serializable", db
		},
		Open: func(opts dest.Options) (dest.Database, error) { return postgres.New(opts) },
		Text: func(column string) string {
			switch column {
			case "c_bool":
				return "c_bool::int::text"
			case "c_bytes":
				return "encode(c_bytes, 'hex')"
			case "c_timestamp":
				return "(c_timestamp AT TIME ZONE 'UTC')::text"
			}
			return column + "::text"
		},
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	desttest.Run(t, backend())
}

// The server's own parser is the reference for the binary forms: a column of a
// type that has none makes COPY fall back to text.
func TestBinaryFormsEqualText(t *testing.T) {
	t.Parallel()
	f := desttest.New(t, backend())
	f.Exec(`CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN code AS varchar(3);
		CREATE TABLE t (id int, way int, n numeric, small smallint, big bigint, d date, at timestamptz, clock time, f real, g float8,
			raw bytea, words char(9), doc json, code code, mood mood, PRIMARY KEY (id, way))`)
	table := f.Table("t")
	random := rand.New(rand.NewPCG(1, 2))
	digits := func(most int) string {
		text := make([]byte, 1+random.IntN(most))
		for i := range text {
			text[i] = "0000123456789"[random.IntN(13)]
		}
		return string(text)
	}
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var ways [3][][]string
	for id := range 2000 {
		at := time.UnixMicro(row.MinTimestamp + random.Int64N(row.MaxTimestamp-row.MinTimestamp)).UTC().Truncate(time.Duration(math.Pow10(3 + random.IntN(7))))
		float := pick("NaN", "+Inf", "-Inf", "1e+21", "-0", strconv.FormatFloat(random.NormFloat64(), 'g', -1, 32))
		cells := []string{
			pick("", "-") + digits(30) + pick("", "."+digits(30)), strconv.Itoa(random.IntN(1<<16) - 1<<15), strconv.FormatInt(int64(random.Uint64()), 10),
			at.Format(time.DateOnly), at.Format("2006-01-02 15:04:05.999999"), pick("24:00:00", at.Format("15:04:05.999999")), float, float,
			pick("", "\x00\\\n", desttest.Null), pick("", `\N`, "\\.\t\r\n", desttest.Null), `["a\\b"]`, "abc", "calm",
		}
		for way := range ways {
			ways[way] = append(ways[way], append([]string{strconv.Itoa(id), strconv.Itoa(way)}, cells...))
		}
	}
	f.Must(f.Append(table, desttest.Rows(table.Columns, ways[0]...)))
	f.Must(f.Append(table, desttest.Rows(table.Columns[:len(table.Columns)-1], ways[1]...)))
	f.Must(f.Upsert(table, desttest.Rows(table.Columns, ways[2]...)))
	f.Want("SELECT count(*), count(mood), count(DISTINCT (id, n, small, big, d, at, clock, f, g, raw, words, doc, code)::text) FROM t", "6000|4000|2000")

	tooLong := desttest.Rows([]dest.Column{table.Columns[0], table.Columns[1], table.Columns[13]}, []string{"-1", "0", "abcd"})
	f.WantPark("a domain's length, by COPY", f.Append(table, tooLong))
	f.WantPark("a domain's length, by upsert", f.Upsert(table, tooLong))
}

func TestBinaryRowsAreNeverReadAsAnotherType(t *testing.T) {
	t.Parallel()
	f := desttest.New(t, backend())
	for was, is := range map[string]string{"bigint": "float8", "int": "bigint", "text": "int USING n::int", "varchar": "bytea USING n::bytea"} {
		f.Exec("DROP TABLE IF EXISTS t; CREATE TABLE t (n " + was + ")")
		table := f.Table("t")
		f.Exec("ALTER TABLE t ALTER n TYPE " + is)
		if err := f.Append(table, desttest.Rows(table.Columns, []string{"1234"})); !errors.Is(err, dest.ErrChanged) {
			t.Errorf("from %s to %s: got %v", was, is, err)
		}
	}
}

// Every later record would be parked too, and none is to blame.
func TestAnExhaustedSequenceStopsTheSink(t *testing.T) {
	t.Parallel()
	f := desttest.New(t, backend())
	f.Exec("CREATE TABLE t (n int, id smallint GENERATED ALWAYS AS IDENTITY (START 32767))")
	table := f.Table("t")
	if err := f.Append(table, desttest.Rows(table.Columns[:1], []string{"1"}, []string{"2"})); !health.Halts(err) {
		t.Errorf("got %v", err)
	}
}
