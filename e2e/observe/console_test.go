package observe

import (
	"net/http"
	"testing"
)

func TestConsoleInABrowser(t *testing.T) {
	s := newShop(t)
	const token = "0123456789abcdef"
	// A table's name and a row's values are both somebody else's text.
	s.Exec(`CREATE TABLE "<b>word</b>" (id text PRIMARY KEY, price numeric(5,2), n bigint); CREATE TABLE "<b>copy</b>" (id int)`)
	x := s.newIndex()
	s.Env = []string{"TOKEN=" + token}
	s.ConfigureAll("http: {token: \"${TOKEN}\"}\nentities:\n  ad: {table: ad, " + s.Topics("ad") + "}\n" +
		`  word: {table: '"<b>word</b>"', ` + s.Topics("word") + "}\n" +
		`sinks: {words: {topics: [` + s.Topic("word") + `], url: "${DATABASE_URL}", table: '"<b>copy</b>"', columns: [id]},` + "\n" +
		`  search: {topics: [` + s.Topic("ad") + `], url: "opensearch://` + x.host() + `", index: ` + x.name + "}}\n")
	s.Run(0, "triggers", "install")
	s.Exec(threeAds)
	s.Exec(`INSERT INTO "<b>word</b>" VALUES ($1, 'NaN', 9007199254740993)`, hostile)
	link := s.behindProxy()
	p, b := s.Serve("--only", "relay"), newBrowser(t)

	browseTwentyFlows(t, b)
	browseProcessors(t, b)
	browseThousandTables(t, b)
	b.open(consoleOf(t, p))
	b.await("#login")
	b.enter("#token", "not-the-token")
	b.await("#refused")
	b.enter("#token", token)
	b.await("#health .warn", "2 not running")

	p.Stop()
	p = s.Serve()
	b.open(consoleOf(t, p))
	b.await("#login")
	b.enter("#token", token)
	b.await("#health", "with dead letters")
	b.complaints() // of the refusals
	b.await(`#flows [data-key="entity:word"]`, "dead letters", "1 parked")
	b.await(`#flows [data-key="entity:ad"]`, "ok", "0 s")

	b.click(`#flows a[href="#entity:ad"]`)
	b.await("#topology", "adaudit", s.Topic("ad.audit"))
	b.await("[data-stage=relay]", "running", "lag 0")
	b.await("#facts", "this instance", "3 keys sent", "Audit table")
	b.await("#charts", "Throughput", "Lag", "Collapse ratio", "Database time")
	b.await("#letters", "Nothing is parked")
	s.Exec(`INSERT INTO ad (id) SELECT generate_series(101, 1100)`)
	b.await("#facts", "1,003")
	b.awaitMoving("enricher", func() { s.Exec(`INSERT INTO ad (id) SELECT max(id) + 1 FROM ad`) })
	b.awaitValue(`document.querySelectorAll('#charts g:has(.line)').length`, "7") // a series with a gap has several lines

	s.unlogged(`UPDATE ad SET title = '` + hostile + `', views = 1 WHERE id = 1`)
	b.enter("#key", "1")
	wantHarmless(t, b.await("#traced", "ad 1: stale", "verify ad --repair", "<img src=x", `\u202e`))

	x.tamper(http.MethodDelete, "2", "")
	b.enter("#key", "2")
	b.await("#traced .notice:first-child", "ad 2: missing in sink search", "verify sink:search --repair")
	b.await("#traced .sinks", "index "+x.name+", id 2")
	b.wantFit("trace")
	b.click("#traced .sinks a")
	b.await("#topology", "Destination index", x.name)
	b.await("#charts", "Destination time")
	b.wantFit("index")

	b.click("#back")
	b.await("#flows")
	b.click(`#flows a[href="#entity:word"]`)
	b.await("#topology", "<b>word</b>")
	wantHarmless(t, b.await("#letters", "<img src=x", "price"))
	b.click("#letters button.key")
	wantHarmless(t, b.await("#traced", "parked", "dead-letters retry word"))
	s.Exec(`UPDATE "<b>word</b>" SET price = 1`)
	b.await("#letters", "Nothing is parked")
	b.click("#trace button")
	b.await("#traced", "current")
	b.click("#traced > div > details summary")
	b.await("#traced pre", "9007199254740993")

	b.await("#readers", "sink words", s.Topic("word"), "<b>copy</b>", "dead letters")
	b.await("#readers [data-stage=sink]", "running", "records/s", "lag 0")
	b.click(`#readers a[href="#sink:words"]`)
	wantHarmless(t, b.await("#letters", s.Topic("word")+" at ", "<img src=x"))
	b.await("#charts", "Throughput", "Lag", "Database time", "sink")

	if got := b.eval(`[document.querySelectorAll('main :is(img, b)').length, document.title === '42']`); got != "[0,false]" {
		t.Errorf("data became markup: %s", got)
	}
	if got := b.eval(`performance.getEntriesByType('resource').filter((r) => !r.name.startsWith(location.origin))`); got != "[]" {
		t.Errorf("the page loaded %s", got)
	}
	b.wantFit("sink")
	b.wantNoComplaints()

	b.back()
	b.await("#traced", "current")
	s.Exec(`INSERT INTO "<b>word</b>" VALUES ('', 'NaN'), (E'two\nlines', 'NaN')`)
	b.await("#letters", "(the empty key)", `two\u000alines`)
	b.click(`#letters button[value=""]`)
	b.await("#traced", "word (the empty key): parked")
	b.click(`#letters button[value^=two]`)
	b.await("#traced", `word two\u000alines: parked`)
	b.await("#traced-at", "Traced at ")
	b.enter("#key", "")
	b.await("#traced", "word (the empty key): parked")
	b.enter("#key", `two\u000alines`)
	b.await("#traced", `word two\u000alines: parked`)

	link.Refuse()
	wantHarmless(t, b.await("#verdict", "since", "cannot reach PostgreSQL", "Fix:"))
	b.await("#topology [data-stage=relay]", "lag unknown")
	b.await("#letters", "(the empty key)")
	b.click("#back")
	b.await("#notices li:first-child", "2 flows: waiting", "cannot reach PostgreSQL", "ad", "word")
	b.await(`#flows [data-key="entity:word"] .delay`, "unknown")
	b.await(`#flows [data-key="entity:word"] .parked`, "2")
	b.wantFit("outage")
	p.Kill()
	b.await("#health", "Disconnected")
}
