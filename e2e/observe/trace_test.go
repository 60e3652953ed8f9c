package observe

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

type trace struct {
	Key, Verdict, Explanation, Fix string
	At                             time.Time

	AuditRows []struct {
		AuditID int
		Relayed bool
	}
	AuditRecords []struct {
		AuditID  int
		Reason   string
		Enriched bool
	}
	Published *struct {
		Partition int
		Value     map[string]any
	}
	Sinks []struct{ Sink, Where, Verdict, Explanation, Fix string }
	Diff  []struct{ Path, Topic, Database string }
}

// trace wants a verdict, its exit code, and some words in what it says.
func (s shop) trace(key string, code int, verdict string, words ...string) trace {
	s.T.Helper()
	got := decode[trace](s.T, s.Run(code, "trace", "ad", key, "--json").Stdout())
	if got.Verdict != verdict {
		s.T.Fatalf("key %s: got %+v, want %s", key, got, verdict)
	}
	wantText(s.T, got.Explanation+" "+got.Fix, words...)
	return got
}

func wantPrinted(t *testing.T, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestTraceFollowsAChangeThroughEveryStage(t *testing.T) {
	s := newShop(t)
	wantText(t, s.Run(1, "trace", "ad", "1").Stderr(), "does not exist", "`auditrelay run` creates it")
	s.Run(0, "run", "--once")

	// Nothing commits after it, so it leaves no hole.
	tx := s.Begin(`INSERT INTO ad (id, title, seller) VALUES (1, 'a', 1), (2, 'b', NULL)`)
	s.trace("1", 0, "absent", "no such row that matches `NOT sold`", "no record", fmt.Sprintf("open transaction: pid %d.", tx.Conn().PgConn().PID()))

	must(t, tx.Commit(t.Context()))
	got := s.trace("1", 0, "in-flight", "waits for the relay, which is not running")
	wantPrinted(t, []any{len(got.AuditRows), got.AuditRows[0].Relayed, got.AuditRecords}, "[1 false []]")
	id := got.AuditRows[0].AuditID

	s.Run(0, "run", "--once", "--only", "relay")
	got = s.trace("id=1", 0, "in-flight", "waits for the enricher")
	wantPrinted(t, []any{got.AuditRows, got.AuditRecords, got.Published}, fmt.Sprintf("[[{%d true}] [{%[1]d  false}] <nil>]", id))

	s.Run(0, "run", "--once")
	got = s.trace("1", 0, "current")
	wantPrinted(t, []any{got.AuditRecords, got.Published.Value["title"], got.Diff}, fmt.Sprintf("[[{%d  true}] a []]", id))

	s.Exec(`UPDATE seller SET name = 'Renamed'`)
	wantPrinted(t, s.trace("1", 0, "in-flight", "related row is queued").Diff, `[{owner.name "Dealer" "Renamed"}]`)
}

func TestTraceSaysWhyAKeyIsWrong(t *testing.T) {
	s := newShop(t)
	// More than the first step of the search, so that ad 1 lies far back on the topic.
	s.Exec(threeAds + `; INSERT INTO ad (id) VALUES (4), (5), (6); INSERT INTO ad (id, price) VALUES (7, 'NaN')`)
	s.Run(3, "run", "--once")
	s.Exec(`INSERT INTO ad (id) SELECT generate_series(1001, 5500); UPDATE ad SET sold = true WHERE id = 4`)
	s.Run(0, "run", "--once")
	s.unlogged(`UPDATE ad SET title = '` + hostile + `', price = 5 WHERE id = 1; DELETE FROM ad WHERE id = 2;
		INSERT INTO ad (id) VALUES (9007199254740993); UPDATE ad SET price = 'NaN' WHERE id = 6`)
	s.Exec(`UPDATE ad SET views = 1 WHERE id = 5`)

	if got := s.trace("1", 3, "stale", "bypassed the triggers", "verify ad --repair").Diff; len(got) != 2 || fmt.Sprint(got[0]) != `{price null "5.00"}` {
		t.Errorf("got %+v", got)
	}
	s.trace("2", 3, "extra")
	s.trace("9007199254740993", 3, "missing")
	s.trace("4", 0, "absent", "tombstone")
	wantPrinted(t, s.trace("5", 0, "current", "ignored").Diff, "[{views null 1}]")
	s.trace("6", 3, "failed", "price")
	wantText(t, s.Run(3, "trace", "ad", "7").Stdout(), "dead letter   20", "database      cannot encode: price", "parked: It could not be published: cannot encode: price", "dead-letters retry ad")

	text := s.Run(3, "trace", "ad", "1").Stdout()
	wantText(t, text, "relayed", "enriched", `price: null on the topic, "5.00" in the database`, `\u001b[2J\u009b\u202e`, "stale: ")
	wantHarmless(t, text)

	wantText(t, s.Run(2, "trace", "ad", "seven").Stderr(), "key id")
	wantText(t, s.Run(2, "trace", "ads", "7").Stderr(), "no entity is named")

	s.Exec(`ALTER TABLE ad DISABLE TRIGGER USER; INSERT INTO ad (id) VALUES (8)`)
	s.trace("8", 3, "missing", "cannot run: trigger", "is disabled", "triggers install")
	wantText(t, s.Run(3, "status").Stdout(), "stopped       trigger", "is disabled", "fix           auditrelay triggers install")

	// It registers nothing, so it says the same the second time.
	s.Exec(`ALTER TABLE ad ADD colour text`)
	for range 2 {
		wantText(t, s.Run(1, "trace", "ad", "1").Stderr(), "lacks the schemas")
	}
}

func TestTraceTakesACompositeKeyInJSON(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE stock (shop int, sku text, n int, PRIMARY KEY (shop, sku)); INSERT INTO stock VALUES (3, 'A,7', 1), (3, 'B', 1)`)
	s.Exec(`DROP TABLE adAudit, adAuditQueue, ad CASCADE`)
	s.Configure("table: stock\nformat: json\ninitial_backfill: false\n")
	s.Run(0, "triggers", "install")
	s.Exec(`UPDATE stock SET n = 2 WHERE sku = 'A,7'`)
	s.Run(0, "run", "--once")
	wantPrinted(t, s.trace(`sku=A\,7,shop=3`, 0, "current").Key, `shop=3,sku=A\,7`)
	s.trace("shop=3,sku=B", 3, "missing", "initial_backfill: false")
	wantText(t, s.Run(2, "trace", "ad", "3").Stderr(), "shop=VALUE,sku=VALUE")

	s.Exec(`ALTER TABLE stock RENAME sku TO article`)
	wantPrinted(t, s.trace(`shop=3,article=A\,7`, 0, "current").Key, `shop=3,sku=A\,7`)
}

func TestTraceTakesKeysThatAreRenamedEmptyOrHoldALineBreak(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE word (code text PRIMARY KEY); DROP TABLE adAudit, adAuditQueue, ad CASCADE`)
	s.Exec(`INSERT INTO word VALUES ('a'), (''), (E'two\nlines'), ('code=b'), ('b'), ('c\u0009')`)
	s.Configure("table: word\nrename: {code: id}\n")
	s.Run(0, "triggers", "install")
	s.Run(0, "run", "--once")
	for typed, want := range map[string]string{
		"code=a": "a", "two\nlines": "two\nlines", `two\u000alines`: "two\nlines",
		"code=b": "code=b", `c\u0009`: `c\u0009`, // these rows have exactly that key
	} {
		if got := s.trace(typed, 0, "current"); got.Key != want || got.At.IsZero() {
			t.Errorf("%q: got the key %q at %v, want %q", typed, got.Key, got.At, want)
		}
	}
	wantText(t, s.Run(0, "trace", "ad", "").Stdout(), "ad (the empty key)\n", "traced at     20", "current: ")

	s.Run(0, "replay", "ad", "--key", "code=a")
	s.Run(0, "run", "--once")
	for _, r := range s.Subscribe("ad").All() {
		if r.Value == nil {
			t.Errorf("replay took code=a for another key, which got a tombstone: %v", r.Key)
		}
	}
}

// index is where a test's sink keeps its documents on the shared server.
type index struct {
	t            testing.TB
	server, name string
}

func (s shop) newIndex() index {
	x := index{s.T, testenv.OpenSearch(s.T), strings.ToLower(s.Name) + "-ads"}
	s.T.Cleanup(func() {
		_, names := x.ask(http.MethodGet, "/_cat/indices/"+strings.ToLower(s.Name)+"-*?h=index", "")
		for name := range strings.FieldsSeq(names) {
			x.ask(http.MethodDelete, "/"+name, "")
		}
	})
	return x
}

func (x index) host() string { return strings.TrimPrefix(x.server, "http://") }

func (x index) ask(method, path, body string) (int, string) {
	x.t.Helper()
	request, err := http.NewRequest(method, x.server+path, strings.NewReader(body))
	must(x.t, err)
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	must(x.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(x.t, err)
	return reply.StatusCode, string(text)
}

// tamper writes or deletes a document behind the sink's back.
func (x index) tamper(method, id, body string) {
	x.t.Helper()
	if code, text := x.ask(method, "/"+x.name+"/_doc/"+id, body); code >= 300 {
		x.t.Fatal(text)
	}
}

// withSinks configures the entity ad, and some sinks in which TOPIC stands for its topic.
func (s shop) withSinks(sinks string) {
	s.ConfigureAll("entities:\n  ad:\n    " + s.Topics("ad") + strings.ReplaceAll(settings, "\t\t", "    ") +
		"sinks:" + strings.NewReplacer("\t\t", "  ", "TOPIC", s.Topic("ad")).Replace(sinks) + "\n")
}

// traceSinks wants an exit code, and the verdicts of the topic and of each sink. It returns all that is said of the sinks.
func (s shop) traceSinks(key string, code int, verdicts string) string {
	s.T.Helper()
	got := decode[trace](s.T, s.Run(code, "trace", "ad", key, "--json").Stdout())
	all := got.Verdict
	for _, sink := range got.Sinks {
		all += " " + sink.Sink + ":" + sink.Verdict
	}
	if all != verdicts {
		s.T.Fatalf("key %s: got %s, want %s: %+v", key, all, verdicts, got.Sinks)
	}
	return fmt.Sprint(got.Sinks)
}

func TestTraceFollowsAKeyIntoSinks(t *testing.T) {
	s := newShop(t)
	x := s.newIndex()
	s.Exec(threeAds + `; INSERT INTO ad (id, title) VALUES (4, 'refused'), (5, 'e')`)
	s.Exec(`CREATE TABLE copy (id bigint PRIMARY KEY, title text CHECK (title <> 'refused'))`)
	s.withSinks(`
		search: {topics: [TOPIC], url: "opensearch://` + x.host() + `", index: ` + x.name + `}
		copy:   {pattern: 'TOPIC', url: "${DATABASE_URL}", table: copy, mode: mirror, columns: [id, title]}
		log:    {topics: [TOPIC], url: "${DATABASE_URL}", table: log, columns: [id]}`)
	s.Run(0, "run", "--once", "--only", "relay,enricher")
	wantText(t, s.traceSinks("1", 0, "current search:in-flight copy:in-flight log:in-flight"),
		"index "+x.name+", id 1", "table copy", "table log", "waits for the sink, which is not running")
	s.traceSinks("9", 0, "absent search:absent copy:absent log:passed")
	_, indexes := x.ask(http.MethodGet, "/_cat/indices/"+strings.ToLower(s.Name)+"-*?h=index", "")
	tables := rig.Column[string](s.Rig, `SELECT tablename::text FROM pg_tables WHERE tablename LIKE '%sink%' OR tablename = 'log'`)
	if indexes != "" || len(tables) > 0 {
		t.Errorf("a trace made %q and %q", indexes, tables)
	}

	s.Run(3, "run", "--once")
	s.Exec(`DELETE FROM ad WHERE id = 5`)
	s.Run(0, "run", "--once")
	s.traceSinks("1", 0, "current search:current copy:current log:passed")
	s.traceSinks("5", 0, "absent search:absent copy:absent log:passed")
	wantText(t, s.traceSinks("4", 3, "current search:current copy:parked log:passed"), "copy_title_check", "dead-letters retry sink:copy")
	wantText(t, s.Run(3, "status").Stdout(), "→ index "+x.name, "→ copy")

	x.tamper(http.MethodPut, "1", `{"id": 1}`)
	x.tamper(http.MethodDelete, "2", "")
	x.tamper(http.MethodPut, "9", `{"id": 9}`)
	s.Exec(`DELETE FROM copy WHERE id = 1; UPDATE copy SET title = 'x' WHERE id = 2; INSERT INTO copy VALUES (5), (9)`)
	s.traceSinks("1", 3, "current search:stale copy:missing log:passed")
	wantText(t, s.traceSinks("2", 3, "current search:missing copy:stale log:passed"), "differs in title")
	s.traceSinks("9", 3, "absent search:extra copy:extra log:passed")
	text := s.Run(3, "trace", "ad", "5").Stdout()
	wantText(t, text, "sink search   index "+x.name+", id 5\n", "\nextra in sink copy: ")
	if !strings.HasSuffix(text, "fix: auditrelay verify sink:copy --repair\n") {
		t.Errorf("the last line is not the fix:\n%s", text)
	}
}

func TestTraceDoesWithoutTheSinksThatItCannotAsk(t *testing.T) {
	s := newShop(t)
	s.Exec(threeAds)
	s.Run(0, "run", "--once")
	partition := decode[trace](t, s.Run(0, "trace", "ad", "1", "--json").Stdout()).Published.Partition
	direct := s.DatabaseURL
	s.behindProxy().Hang()
	s.Env = []string{"SLOW_URL=" + s.DatabaseURL}
	s.DatabaseURL = direct
	down := testenv.Proxy(t, s.newIndex().host())
	down.Refuse()
	s.withSinks(fmt.Sprintf(`
		down:  {topics: [TOPIC], url: "opensearch://me:%s@%s", index: ads}
		slow:  {topics: [TOPIC], url: "${SLOW_URL}", table: copy, mode: mirror}
		unset: {topics: [TOPIC], url: "${UNSET_URL}"}
		ours:  {topics: [TOPIC], url: "${DATABASE_URL}", partitions: [%d]}
		other: {topics: [TOPIC], url: "${DATABASE_URL}", partitions: [%d]}
		apart: {pattern: 'TOPIC.+', url: "${UNSET_URL}"}`, password, down.Addr(), partition, partition+1))
	said := s.traceSinks("1", 0, "current down:unknown slow:unknown unset:unknown ours:in-flight")
	wantText(t, said, "index ads unknown The sink could not be asked", "table copy unknown", "UNSET_URL, which is not set", "export UNSET_URL")
	wantHarmless(t, said)
}

// The key is written again after the sink's offsets have been read, and the sink applies that before the trace looks.
func TestTraceExcusesAKeyThatChangesWhileItLooks(t *testing.T) {
	s := newShop(t)
	x := s.newIndex()
	s.Exec(threeAds)
	s.withSinks(`
		search: {topics: [TOPIC], url: "opensearch://${SEARCH}", index: ` + x.name + `}`)
	s.Env = []string{"SEARCH=" + x.host()}
	s.Serve()
	awaitTitle := func(title string) {
		testenv.Eventually(t, "the index to have "+title, func() error {
			_, document := x.ask(http.MethodGet, "/"+x.name+"/_doc/1", "")
			return lacks(document, `"title":"`+title+`"`)
		})
	}
	awaitTitle("a")
	testenv.Eventually(t, "the sink to store its offsets", func() error {
		return lacks(s.Run(0, "trace", "ad", "1").Stdout(), "current: The sink holds")
	})

	looking, changed := make(chan struct{}), make(chan struct{})
	look := sync.OnceFunc(func() { close(looking) })
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: x.host()})
	gate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/"+x.name) && strings.HasSuffix(r.URL.Path, "/_mget") {
			look()
			select {
			case <-changed:
			case <-t.Context().Done():
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(gate.Close)
	s.Env = []string{"SEARCH=" + gate.Listener.Addr().String()}
	p := s.Start("trace", "ad", "1")
	select {
	case <-looking:
	case <-time.After(time.Minute):
		t.Fatalf("the trace did not read the document: %s", p.Stdout())
	}
	s.Exec(`UPDATE ad SET title = 'later' WHERE id = 1`)
	awaitTitle("later")
	close(changed)
	if code := p.Wait(); code != 0 {
		t.Errorf("it exited with %d", code)
	}
	wantText(t, p.Stdout(), "in-flight: The record at ", "which is running")
}
