package observe

import (
	"fmt"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
)

// browseProcessors is part of another test, to spare a second browser.
func browseProcessors(t *testing.T, b *browser) {
	p, produce := serveProcessors(t)
	b.open(consoleOf(t, p) + "#processor:sums")
	b.await("#name", "processor sums", "dead letters")
	b.await("#topology", ".orders", ".shops", "TUMBLE(1, m)", ".sums")
	for _, stage := range []string{"processor", "processor-tables", "processor-results"} {
		b.await("#topology [data-stage="+stage+"]", "running", "records/s", "lag 0")
	}
	b.await("#facts", "this instance", "2024-01-01 00:20:00Z", "Late records")
	b.await("#charts", "stream", "tables", "results")
	b.await("#letters", ".orders at 0/3", "late: its time")
	b.await("#readers", "processor large", "dead letters")
	b.awaitMoving("processor-results", func() { produce("orders", `{"n": 5}`, 30) })
	b.wantFit("processor")
	b.click(`#readers a[href="#processor:large"]`)
	b.await("#letters", "a result for ", "max.message.bytes")
	b.wantNoComplaints()
	b.open("about:blank") // or the page would go on polling, and complain that its server is gone
	p.Stop()
}

// serveThousandTables runs a console whose survey is made up, since a broker needs long for that many topics.
func serveThousandTables(t *testing.T) string {
	var tables []flow.Table
	var names []string
	for i := range 1000 {
		var trouble *health.Report
		if i == 7 {
			trouble = &health.Report{State: health.Stopped, Since: time.Now(), Reason: hostile, Fix: "run `this`"}
		}
		names = append(names, fmt.Sprintf("shop_t%03d", i))
		tables = append(tables, flow.NewTable(names[i], &flow.Lag{Records: int64(i), Seconds: float64(i) / 10}, flow.StepMerge, trouble))
	}
	view := flow.View{
		Kind: "sink", Name: "lake", Stores: []flow.Store{{Kind: "topic", Names: names[:1]}, {Kind: "table", Names: names[:1]}},
		Stages: []flow.Stage{{Kind: "sink", Report: &health.Report{State: health.Running}, Lag: &flow.Lag{}}},
		Reads:  names, Tables: flow.NewTables(tables),
	}
	view.Judge(flow.Evidence{Tables: view.Tables, MeasuredAt: time.Now()})
	return serveFlows(t, &madeUpFlows{flows: []flow.View{view}}, nil)
}

func TestTheConsolesReplyDoesNotGrowWithTheTables(t *testing.T) {
	t.Parallel()
	address := serveThousandTables(t)
	for query, want := range map[string]string{
		"": `"matching":1000,"first":0,`, "page=-1": `"first":0,`, "page=x": `"first":0,`, "page=99999999999999999999": `"first":990,`,
		"state=unheard-of&page=3": `"matching":0,"first":0,`, "table=T99&state=behind": `"matching":10,`,
	} {
		_, body := get(t, address+"/api/state?"+query)
		if wantText(t, body, want); len(body) > 8<<10 {
			t.Errorf("%q got %d bytes", query, len(body))
		}
	}
}

// browseThousandTables is part of another test, to spare a second browser.
func browseThousandTables(t *testing.T, b *browser) {
	b.open(serveThousandTables(t) + "#sink:lake")
	b.await("#health .bad", "1 stopped")
	b.await("#states", "1 stopped", "998 behind", "1 current")
	wantHarmless(t, b.await("#listed tbody:nth-of-type(1)", "shop_t007", "<img src=x", "Fix: run this"))
	b.await("#listed tbody:nth-of-type(2)", "shop_t999", "100 s", "merge")
	b.click("#listed .pager a:last-child")
	b.await("#listed", "16–30 of 1,000 tables", "shop_t985")
	b.enter("#filter", "T00")
	b.await("#listed", "1–10 of 10 tables")
	b.wantFit("tables")
	b.click("#states [data-key=current]")
	b.await("#listed", "1–1 of 1 table", "shop_t000")
	b.enter("#filter", "unheard-of")
	b.await("#listed", "No table matches")
	b.wantNoComplaints()
}
