package processor_test

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestAQuerySaysWhatAnOpenTransactionHides(t *testing.T) {
	l := newLab(t).forQueries()
	in := l.numbers()
	in.put(0, "a", n(1))
	open := l.Kafka(kgo.TransactionalID(l.Topic("open")), kgo.TransactionTimeout(5*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	l.must(open.BeginTransaction())
	l.must(open.ProduceSync(context.Background(), in.record(0, 0, "a", n(100))).FirstErr())
	in.put(0, "b", n(2))

	sum := l.expand("SELECT sum(n) FROM @in")
	first := l.Start("sql", "--json", l.expand("SELECT n FROM @in LIMIT 1"))
	for _, p := range []*rig.Process{l.Start("sql", "--json", sum), l.Start("sql", "--json", "--compacted", sum)} {
		if code := p.Wait(); code != 3 {
			t.Errorf("a partial answer has the exit code %d", code)
		}
		l.prints(p, `{"sum":1}`)
		l.mentions(p.Stderr(), "open transaction", "@in partition 0 from offset 1")
	}
	if code := first.Wait(); code != 0 {
		t.Errorf("a query that has all its rows has the exit code %d", code)
	}

	l.must(open.EndTransaction(context.Background(), kgo.TryAbort))
	l.prints(l.query(0, "SELECT sum(n) FROM @in", "--json", "--compacted"), `{"sum":3}`)
}

// A pager stops reading, and its user then presses Ctrl-C.
func TestAQueryWaitsForItsReaderAndCanStillBeInterrupted(t *testing.T) {
	l := newLab(t).forQueries()
	in, table := l.numbers(), l.topic("table", 1, "")
	in.put(0, "a", n(1))
	pager, out, err := os.Pipe()
	l.must(err)
	defer pager.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	query := exec.CommandContext(ctx, rig.Binary(), "sql", "--follow", "--json", "--column", l.expand("@table:m=bigint"),
		l.expand("SELECT repeat('x', 2000000) AS wide FROM @in i LEFT JOIN @table t ON t._key = i._key"))
	query.Dir, query.Env, query.Stdout = l.Dir, append(os.Environ(), l.Env...), out
	l.must(query.Start())
	l.must(out.Close())
	_, err = pager.Read(make([]byte, 1))
	l.must(err)

	// The table goes on loading, which shows that the stream has had its chance.
	count := func(name string) []string {
		return l.column(`SELECT count(*)::text FROM "` + l.querySchemas()[0] + `".` + name)
	}
	in.put(0, "b", n(2))
	for _, rows := range []string{"1", "2"} {
		table.put(0, rows, `{"m": 1}`)
		testenv.Eventually(t, "the table has the row", func() error { return differ(count("table1"), []string{rows}) })
	}
	l.same(count("outbox"), "1")

	l.must(query.Process.Signal(syscall.SIGINT))
	l.must(query.Wait())
	l.same(l.querySchemas())
}

func TestAQueryUnderNohupOutlivesItsTerminal(t *testing.T) {
	l := newLab(t).forQueries()
	in := l.numbers()
	in.put(0, nil, n(1))
	p := l.StartBinary("nohup", rig.Binary(), "sql", "--follow", "--json", l.expand("SELECT n FROM @in LIMIT 2"))
	l.awaitOutput(p, `{"n":1}`)
	p.Signal(syscall.SIGHUP)
	in.put(0, nil, n(2))
	p.Wait()
	l.prints(p, `{"n":1}`, `{"n":2}`)
}

func TestAQueryFailsWithItsDatabase(t *testing.T) {
	l := newLab(t).forQueries()
	l.numbers().put(0, nil, n(1))
	u, err := url.Parse(l.DatabaseURL)
	l.must(err)
	link := testenv.Proxy(t, u.Host)
	u.Host = link.Addr()
	p := l.Start("sql", "--follow", "--json", "--url", u.String(), l.expand("SELECT n FROM @in"))
	l.awaitOutput(p, `{"n":1}`)
	link.Refuse()
	if code := p.Wait(); code != 1 {
		t.Errorf("the exit code is %d", code)
	}
	l.mentions(p.Stderr(), "error: ", "PostgreSQL")
}

func TestAQuerySaysWhatItsRoleLacks(t *testing.T) {
	l := newLab(t).forQueries()
	l.numbers()
	with := func(setting string) string {
		u, err := url.Parse(l.DatabaseURL)
		l.must(err)
		u.RawQuery += "&" + setting
		return l.query(1, "SELECT n FROM @in", "--url", u.String()).Stderr()
	}
	l.mentions(with("role=pg_monitor"), "CREATE on the database", "--url")
	if text := with("default_transaction_read_only=on"); !strings.HasPrefix(text, "error: ") || !strings.Contains(text, "read-only") {
		t.Errorf("it said:\n%s", text)
	}
}

func TestAQueryWhoseTopicIsMadeAgainIsNotToldToSetACursor(t *testing.T) {
	l := newLab(t).forQueries()
	l.numbers().put(0, nil, n(1))
	p := l.Start("sql", "--follow", "--json", l.expand("SELECT n FROM @in"))
	l.awaitOutput(p, `{"n":1}`)
	_, err := l.Admin().DeleteTopic(context.Background(), l.Topic("in"))
	l.must(err)
	l.numbers()
	if code := p.Wait(); code != 1 {
		t.Errorf("the exit code is %d", code)
	}
	l.mentions(p.Stderr(), "@in", "fix: run it again")
}
