package processor_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

var (
	seed   = flag.Uint64("seed", 1, "gives the records and the faults")
	rounds = flag.Int("rounds", 2, "how many times a copy is killed")
)

const (
	chaosGrace = 30 * time.Second
	aggregates = "count(*) AS n, count(amount) AS priced, sum(amount) AS total, min(amount) AS low, max(amount) AS high"
	// joinedInBatch is the input of the questions in batch SQL. Times are milliseconds since t0.
	joinedInBatch = "WITH j AS (SELECT p.*, c.country FROM payments p LEFT JOIN cards c ON c.id = p.card WHERE c.blocked IS NOT TRUE)"
)

// question is one thing to ask, in streaming SQL and in plain SQL that shares nothing with the plan.
type question struct {
	name, window, having string
	windows              string // of j: every window's country, start, finish and amounts
}

func questions() []question {
	const sessions = `SELECT country, min(at) OVER s AS start, max(at) OVER s AS finish, amount FROM (
		SELECT *, sum(opens) OVER (PARTITION BY country ORDER BY at) AS session FROM (
			SELECT *, CASE WHEN at - lag(at) OVER (PARTITION BY country ORDER BY at) > 2000 THEN 1 ELSE 0 END AS opens FROM j) a) b
		WINDOW s AS (PARTITION BY country, session)`
	return []question{
		{"tumble", "TUMBLE(1, m)", "", "SELECT country, at / 60000 * 60000 AS start, at / 60000 * 60000 + 60000 AS finish, amount FROM j"},
		{"hop", "HOP(50, s, 20, s)", "sum(amount) > 0", `SELECT country, start, start + 50000 AS finish, amount FROM j
			JOIN generate_series(-60000, (SELECT max(at) FROM j), 20000) start ON at >= start AND at < start + 50000`},
		{"sliding", "SLIDING(10, s)", "sum(amount) > 0", `SELECT e.country, e.at - 10000 AS start, e.at AS finish, amount FROM (SELECT DISTINCT country, at FROM j) e
			JOIN j ON coalesce(j.country, '') = coalesce(e.country, '') AND j.at BETWEEN e.at - 10000 AND e.at`},
		{"session", "SESSION(2, s)", "count(*) <> 2", sessions},
		{"forever", "", "", "SELECT country, 0 AS start, 0 AS finish, amount FROM j"},
	}
}

// Two copies answer every question while records flow out of order and the copies are
// killed. What the topics then hold must equal the answers in batch SQL.
func TestStreamingEqualsBatch(t *testing.T) {
	l := newLab(t)
	random := rand.New(rand.NewPCG(*seed, 1))
	l.Exec("CREATE TABLE cards (id text, blocked bool, country text); CREATE TABLE payments (n bigint, card text, amount numeric, at bigint)")
	cards := l.topic("cards", 2, recordOf("Card", "blocked", `"boolean"`, "country", `"string"`))
	for i := range 40 { // payments also have ten cards that are in no table
		id, card := fmt.Sprint("card", i), fields{"blocked": i%7 == 0, "country": fmt.Sprint("c", i%5)}
		l.produce(cards.record(int32(i%2), 0, id, card))
		l.Exec("INSERT INTO cards VALUES ($1, $2, $3)", id, card["blocked"], card["country"])
	}
	s := &stream{topic: l.topic("payments", 3, recordOf("Payment", "n", `"long"`, "card", `"string"`, "amount", `["null", `+money+`]`)), random: random}

	const from = "FROM @payments p LEFT JOIN @cards c ON p.card = c._key WHERE c.blocked IS NOT TRUE"
	settings := fmt.Sprintf("grace: %s, output: {partitions: 2}", chaosGrace)
	entries := []string{entry("each", "INSERT INTO @each SELECT STREAM n, country, amount "+from, settings)}
	for _, q := range questions() {
		sql := fmt.Sprintf("INSERT INTO @%s SELECT STREAM country, %s %s GROUP BY %s", q.name, aggregates, from, strings.Trim("country, "+q.window, ", "))
		if q.having != "" {
			sql += " HAVING " + q.having
		}
		entries = append(entries, entry(q.name, sql, settings))
	}
	l.processors(entries...)

	copies := []*rig.Process{l.Start("run"), l.Start("run")}
	for range *rounds {
		s.flowUntilRead()
		victim := random.IntN(len(copies))
		s.flow(random.IntN(5))
		copies[victim].Kill()
		copies[victim] = l.Start("run")
		// While the dead copy's partitions stand still, the others' time runs far ahead.
		s.flow(10)
	}
	s.flowUntilRead()

	for _, q := range questions() {
		names, bounds := "country n priced total low high", ""
		if q.window != "" {
			names, bounds = names+" window_start window_end", ", start, finish"
		}
		want := l.batch(fmt.Sprintf("%s SELECT country, %s%s FROM (%s) w GROUP BY country, start, finish HAVING %s",
			joinedInBatch, aggregates, bounds, q.windows, cmp.Or(q.having, "true")))
		out := l.Subscribe(q.name)
		testenv.Eventually(t, q.name+" equals the batch", func() error { return differ(compacted(out.All(), names), want) })
		t.Logf("%s: %d results from %d records", q.name, len(want), len(out.All()))
	}
	each, want := l.Subscribe("each"), l.batch(joinedInBatch+" SELECT n, country, amount FROM j")
	testenv.Eventually(t, "each record gives one result", func() error { return differ(every(each.All(), "n country amount"), want) })

	// Closed windows are dropped: what is left ends within the grace, and one window, of the stream's end.
	for _, q := range questions() {
		l.same(rig.Column[string](l.Rig, fmt.Sprintf("SELECT reason FROM %s_%s.dead_letters", l.Name, q.name)))
		if q.window == "" {
			continue
		}
		testenv.Eventually(t, q.name+" has dropped its closed windows", func() error {
			oldest := rig.Column[int64](l.Rig, fmt.Sprintf("SELECT min(finish) FROM %s_%s.windows", l.Name, q.name))[0]
			if age := t0().Add(s.now).Sub(time.UnixMicro(oldest)); age > 2*chaosGrace+10*time.Second {
				return fmt.Errorf("one ended %s before the stream", age)
			}
			return nil
		})
	}
	for _, p := range copies {
		p.Stop()
	}
}

// batch writes a query's rows as text does the results.
func (l *lab) batch(query string) (lines []string) {
	rows, _ := l.DB.Query(context.Background(), query, pgx.QueryResultFormats{pgx.TextFormatCode})
	defer rows.Close()
	for rows.Next() {
		var cells []string
		for i, raw := range rows.RawValues() {
			cell := string(raw)
			switch name := rows.FieldDescriptions()[i].Name; {
			case raw == nil:
				cell = "null"
			case name == "start" || name == "finish":
				d, err := time.ParseDuration(cell + "ms")
				l.must(err)
				cell = d.String()
			case strings.Contains(cell, "."):
				cell = strings.TrimSuffix(strings.TrimRight(cell, "0"), ".")
			}
			cells = append(cells, cell)
		}
		lines = append(lines, strings.Join(cells, "|"))
	}
	if l.must(rows.Err()); len(lines) == 0 {
		l.T.Fatalf("no rows from %s", query)
	}
	return lines
}

// stream produces payments, and keeps them in the table payments.
type stream struct {
	*topic
	random *rand.Rand
	now    time.Duration
	n      int64
}

// flow produces some bursts. Times are coarse, so that many fall on a boundary or on one another.
func (s *stream) flow(bursts int) {
	for range bursts {
		var records []*kgo.Record
		var rows [][]any
		for range 40 {
			s.now += time.Duration(s.random.IntN(3)) * 250 * time.Millisecond
			at := max(0, s.now-time.Duration(s.random.IntN(2)*s.random.IntN(int(chaosGrace/time.Second)+1))*time.Second)
			s.n++
			payment, amount := fields{"n": s.n, "card": fmt.Sprint("card", s.random.IntN(50)), "amount": nil}, any(nil)
			if n := s.random.Int64N(2000) - 900; n%10 != 0 {
				payment["amount"], amount = fields{"bytes.decimal": cents(n)}, cents(n).FloatString(2)
			}
			records = append(records, s.record(s.random.Int32N(3), at, nil, payment))
			rows = append(rows, []any{s.n, payment["card"], amount, at.Milliseconds()})
		}
		s.produce(records...)
		var inserts pgx.Batch
		for _, row := range rows {
			inserts.Queue("INSERT INTO payments VALUES ($1, $2, $3, $4)", row...)
		}
		s.must(s.DB.SendBatch(context.Background(), &inserts).Close())
		time.Sleep(50 * time.Millisecond)
	}
}

// flowUntilRead keeps a trickle going until every processor has read all that came before.
func (s *stream) flowUntilRead() {
	s.flow(5)
	goal, tries := s.n, 0
	names := []string{"each"}
	for _, q := range questions() {
		names = append(names, q.name)
	}
	for _, name := range names {
		testenv.Eventually(s.T, name+" reads on", func() error {
			if tries++; tries%5 == 0 {
				s.flow(1)
			}
			var read int64
			err := s.DB.QueryRow(context.Background(), fmt.Sprintf("SELECT sum(next_offset) FROM %s_%s.offsets WHERE sink = 'stream'", s.Name, name)).Scan(&read)
			if err == nil && read < goal {
				err = fmt.Errorf("it has read %d of %d", read, goal)
			}
			return err
		})
	}
}
