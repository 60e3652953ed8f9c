package processor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// forQueries writes a config that has nothing but the servers, and names the database to evaluate on.
func (l *lab) forQueries() *lab {
	text := fmt.Sprintf("name: %s\nkafka: {brokers: %q}\nregistry: {url: %q}\n", l.Name, strings.Join(l.Brokers, ","), l.RegistryURL)
	l.must(os.WriteFile(filepath.Join(l.Dir, "auditrelay.yaml"), []byte(text), 0o600))
	l.Env = append(l.Env, "AUDITRELAY_SQL_URL="+l.DatabaseURL)
	return l
}

func (l *lab) query(code int, sql string, flags ...string) *rig.Process {
	l.T.Helper()
	return l.Run(code, append([]string{"sql", l.expand(sql)}, flags...)...)
}

func (l *lab) prints(p *rig.Process, lines ...string) {
	l.T.Helper()
	if got, want := p.Stdout(), strings.Join(lines, "\n")+"\n"; got != want {
		l.T.Errorf("it printed\n%swant\n%s", got, want)
	}
}

func (l *lab) awaitOutput(p *rig.Process, text string) {
	l.T.Helper()
	testenv.Eventually(l.T, "the query prints "+text, func() error {
		if !strings.Contains(p.Stdout(), text) {
			return fmt.Errorf("so far:\n%s%s", p.Stdout(), p.Stderr())
		}
		return nil
	})
}

func (l *lab) querySchemas() []string {
	return l.column(`SELECT nspname::text FROM pg_namespace WHERE nspname LIKE '%sql$%'`)
}

func TestAQueryOverHistoryPrintsFinalResults(t *testing.T) {
	l := newLab(t).forQueries()
	payments, cards := l.fraudTopics()
	l.prints(l.query(0, "SELECT count(*), sum(amount) FROM @cc_payments", "--json"), `{"count":0,"sum":null}`)

	cards.put(0, "stolen", fields{"blocked": true})
	payments.put(48*time.Hour, nil, payment("stolen", 999_999_999_999, "USD"))
	payments.put(time.Second, nil, payment("stolen", 10, "EUR")) // over history, nothing is late
	payments.put(2*time.Second, nil, payment("fine", 500, "\x1b[2J"))
	l.produce(payments.record(1, 3*time.Second, nil, payment("stolen", 20, "EUR")))
	l.prints(l.query(0, strings.TrimPrefix(fraud, "INSERT INTO @cc_payments_fraud")),
		"currency          total  usage  window_start          window_end",
		"EUR                0.30      2  2024-01-01T00:00:00Z  2024-01-01T00:01:00Z",
		"USD       9999999999.99      1  2024-01-03T00:00:00Z  2024-01-03T00:01:00Z")

	payments.put(0, nil, "not Avro")
	p := l.query(3, "SELECT currency, amount FROM @cc_payments WHERE creditCardId = 'fine'")
	l.prints(p, `currency   amount`, `\u001b[2J    5.00`)
	l.mentions(p.Stderr(), "1 record left out", "partition 0 offset 3")
	l.same(l.querySchemas())
}

func TestAQueryStopsAtItsLimit(t *testing.T) {
	l := newLab(t).forQueries()
	in := l.numbers()
	var records []*kgo.Record
	for i := range int64(12_000) { // more than a page of results
		records = append(records, in.record(0, 0, nil, n(i)))
	}
	l.produce(records...)
	l.prints(l.query(0, "SELECT n FROM @in WHERE n > 6 LIMIT 2", "--json"), `{"n":7}`, `{"n":8}`)
	l.prints(l.query(0, "SELECT n FROM @in LIMIT 1", "--json", "--follow"), `{"n":0}`)
	rows := strings.Fields(l.query(0, "SELECT n FROM @in GROUP BY n").Stdout())
	if len(rows) != 12_001 || rows[3] != "2" || rows[12_000] != "11999" {
		t.Errorf("it printed %d lines, from %q", len(rows), rows[:min(5, len(rows))])
	}
}

func TestAQuerySortsTheLastValueOfEachKey(t *testing.T) {
	l := newLab(t).forQueries()
	in := l.numbers()
	in.put(0, "replaced", n(1))
	in.put(0, "deleted", n(2))
	in.put(0, "replaced", n(100))
	in.put(0, nil, n(20))
	in.put(0, nil, n(3))
	in.put(0, "deleted", nil)
	l.prints(l.query(0, "SELECT n * 0.5 AS half FROM @in ORDER BY half DESC", "--compacted"), "half", "50.0", "10.0", " 1.5")
	l.prints(l.query(0, "SELECT _key, count(*) FROM @in GROUP BY _key ORDER BY COUNT(*) DESC, 1 NULLS FIRST LIMIT 2"),
		"_key      count", "NULL          2", "replaced      2")

	p := l.Start("sql", "--follow", "--compacted", "--json", l.expand("SELECT n FROM @in LIMIT 4"))
	l.awaitOutput(p, `{"n":3}`)
	in.put(0, "replaced", n(4))
	p.Wait()
	l.prints(p, `{"n":100}`, `{"n":20}`, `{"n":3}`, `{"n":4}`)
	l.mentions(l.query(2, "SELECT n FROM @in ORDER BY n", "--follow").Stderr(), "no end to sort at")
}

func TestAQueryFollowsATopicAndShowsRetractions(t *testing.T) {
	l := newLab(t).forQueries()
	in := l.topic("in", 1, "")
	in.put(0, nil, `{"n": 1}`)
	p := l.Start("sql", "--follow", "--json", "--column", "n=bigint", l.expand("SELECT sum(n) FROM @in GROUP BY SESSION(10, s)"))
	l.awaitOutput(p, `"sum":1`)
	in.put(-5*time.Second, nil, `{"n": 2}`)
	l.awaitOutput(p, `{"sum":3,"window_start":"2023-12-31T23:59:55Z","window_end":"2024-01-01T00:00:00Z"}`)
	l.awaitOutput(p, `{"_retracted":true,`)
	p.Stop()
	l.same(l.querySchemas())
}

func TestAQueryClearsUpAfterOneThatWasKilled(t *testing.T) {
	l := newLab(t).forQueries()
	l.numbers().put(0, nil, n(1))
	follow := func() *rig.Process {
		p := l.Start("sql", "--follow", "--json", l.expand("SELECT n FROM @in"))
		l.awaitOutput(p, `{"n":1}`)
		return p
	}
	follow()
	alive := l.querySchemas()
	follow().Kill()
	if left := l.querySchemas(); len(left) != 2 {
		t.Fatalf("the schemas are %q", left)
	}
	testenv.Eventually(t, "the killed query's lock is free", func() error {
		return differ(l.column("SELECT count(*)::text FROM pg_locks l JOIN pg_database d ON d.oid = l.database WHERE locktype = 'advisory' AND datname = current_database()"), []string{"1"})
	})
	l.query(0, "SELECT n FROM @in")
	l.same(l.querySchemas(), alive...)
}

func TestAQueryNamesItsMistake(t *testing.T) {
	l := newLab(t).forQueries()
	l.numbers()
	l.topic("json", 1, "").put(0, nil, `{"n": 1}`)
	for sql, want := range map[string][]string{
		"SELECT m FROM @in":                  {"line 1, column 8", "m"},
		"SELECT n FROM @in ORDER BY -n, 2":   {"the result has no field 2"},
		"SELECT n FROM @in ORDER BY m":       {"line 1, column", "no field"},
		"SELECT n FROM @missing":             {"topic @missing does not exist"},
		"SELECT n FROM @json":                {"is not Avro", "--column id=bigint"},
		"INSERT INTO @out SELECT n FROM @in": {"writes no topic"},
	} {
		l.mentions(l.query(2, sql).Stderr(), want...)
	}
	l.same(l.querySchemas())
}

func TestATotalIsNotEvaluatedOverNothingUnlessItMustBe(t *testing.T) {
	l := newLab(t).forQueries()
	in := l.numbers()
	in.put(0, nil, n(1))
	const share = "SELECT 100 * count(*) FILTER (WHERE n > 2) / count(*) AS share FROM @in WHERE n > 1"
	l.mentions(l.query(1, share).Stderr(), "over no rows", "division by zero", "nullif")

	p := l.Start("sql", "--follow", "--json", l.expand(share+" LIMIT 2"))
	in.put(0, nil, n(2))
	l.awaitOutput(p, `{"share":0}`)
	in.put(0, "deleted", nil)
	in.put(0, nil, n(3))
	if code := p.Wait(); code != 0 {
		t.Errorf("the exit code is %d", code)
	}
	l.prints(p, `{"share":0}`, `{"share":50}`)
	l.prints(l.query(0, share, "--json"), `{"share":50}`)
	l.prints(l.query(0, "SELECT count(*) FROM @in LIMIT 1", "--json", "--follow", "--start", "latest"), `{"count":0}`)
}

func TestAQuerySortsByWhatItDoesNotShow(t *testing.T) {
	l := newLab(t).forQueries()
	in := l.numbers()
	in.put(2*time.Minute, "a", n(9))
	in.put(3*time.Minute, "b", n(10))
	in.put(time.Minute, "a", n(2))
	for sql, want := range map[string]string{
		"SELECT * FROM @in ORDER BY _timestamp DESC LIMIT 2":      "n 10 9",
		"SELECT * FROM @in i ORDER BY i.n":                        "n 2 9 10",
		"SELECT -n AS n FROM @in ORDER BY n":                      "n -10 -9 -2",
		"SELECT n FROM @in ORDER BY to_jsonb(n)":                  "n 2 9 10",
		"SELECT _key FROM @in GROUP BY _key ORDER BY max(n) DESC": "_key b a",
		"SELECT count(*) FROM @in GROUP BY TUMBLE(2, m) ORDER BY -sum(n), 2": "count window_start window_end " +
			"2 2024-01-01T00:02:00Z 2024-01-01T00:04:00Z 1 2024-01-01T00:00:00Z 2024-01-01T00:02:00Z",
	} {
		if got := strings.Join(strings.Fields(l.query(0, sql).Stdout()), " "); got != want {
			t.Errorf("%s gives %s, want %s", sql, got, want)
		}
	}
}

func TestJSONLinesKeepNestedFieldsAndNumbers(t *testing.T) {
	l := newLab(t).forQueries()
	l.topic("ads", 1, recordOf("Ad", "price", money, "seller", recordOf("Seller", "name", `"string"`), "tags", `{"type": "array", "items": "string"}`, "note", `"string"`)).
		put(0, nil, fields{"price": cents(150), "seller": fields{"name": "\u202eAnn"}, "tags": []string{"a", "b"}, "note": "[1]"})
	l.prints(l.query(0, "SELECT seller, tags, note, price * 2 AS twice, 'R&D' AS team FROM @ads", "--json"),
		`{"seller":{"name":"\u202eAnn"},"tags":["a","b"],"note":"[1]","twice":3.00,"team":"R&D"}`)
}

func TestAQueryEvaluatesOnTheProcessorsDatabaseUnlessItIsTheSource(t *testing.T) {
	l := newLab(t)
	l.topic("in", 1, "").put(0, nil, `{"n": 1}`)
	l.processor("INSERT INTO @out SELECT STREAM n FROM @in", "inputs: {@in: {format: json, columns: {n: bigint}}}")
	const where = "SELECT n, current_database() AS db FROM @in"
	l.prints(l.query(0, where, "--json"), fmt.Sprintf(`{"n":1,"db":%q}`, l.column("SELECT current_database()::text")[0]))

	path := filepath.Join(l.Dir, "auditrelay.yaml")
	config, err := os.ReadFile(path)
	l.must(err)
	l.must(os.WriteFile(path, append(config, "source: {url: \"${DATABASE_URL}\"}\nentities: {ad: {table: ad}}\n"...), 0o600))
	p := l.query(0, where, "--json")
	l.prints(p, `{"n":1,"db":"postgres"}`)
	l.mentions(p.Stderr(), "throwaway")
}
