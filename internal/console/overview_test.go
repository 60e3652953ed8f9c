package console

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/flow"
)

func flowIn(state flow.State, id, reason, fix string) flow.View {
	kind, name, _ := strings.Cut(id, ":")
	verdict := flow.Verdict{State: state, Rank: slices.Index(flow.States(), state), Reason: reason, Fix: fix}
	return flow.View{Kind: kind, Name: name, Verdict: verdict}
}

func viewOf[T any](t *testing.T, flows stages, path string) (view T) {
	t.Helper()
	body := ask(open(t, "127.0.0.1", "", flows), http.MethodGet, path, "localhost").Body.Bytes()
	if err := json.Unmarshal(body, &view); err != nil || len(body) > 32<<10 {
		t.Fatalf("%s: %v, in %d bytes: %.300s", path, err, len(body), body)
	}
	return view
}

func TestTheOverviewListsTheWorstFirstAndFilters(t *testing.T) {
	flows := stages{
		flowIn(flow.OK, "entity:Ad", "", ""), flowIn(flow.Behind, "sink:ads", "late", ""),
		flowIn(flow.DeadLetters, "processor:sums", "1 parked", ""), flowIn(flow.Stopped, "entity:zone", "broken", "mend"),
	}
	for query, want := range map[string]string{
		"": "[zone sums ads Ad]", "filter=aD": "[ads Ad]", "filter=+sink++ad": "[ads]", "filter=entity:z": "[zone]", "filter=.*": "[]",
		"state=dead+letters": "[sums]", "state=ok&filter=ads": "[]", "cause=" + causeOf(flows[3].Verdict): "[zone]",
		"page=7": "[zone sums ads Ad]",
	} {
		o := viewOf[overview](t, flows, "/api/overview?"+query)
		var names []string
		for _, row := range o.Rows {
			names = append(names, row.Name)
		}
		if fmt.Sprint(names) != want || len(o.States) != 4 || len(o.Notices) != 3 {
			t.Errorf("%q: got %v with %v and %d notices, want %s", query, names, o.States, len(o.Notices), want)
		}
	}
}

func TestOneOutageIsOneNotice(t *testing.T) {
	flows := stages{
		flowIn(flow.Unknown, "entity:a", "the lag cannot be measured", "start it"),
		flowIn(flow.Starting, "entity:b", "soon", ""),
		flowIn(flow.DeadLetters, "entity:c", "1 parked", "list c"),
		flowIn(flow.DeadLetters, "sink:d", "1 parked", "list d"),
	}
	for i := range 17 {
		flows = append(flows, flowIn(flow.Waiting, fmt.Sprintf("entity:e%02d", i), fmt.Sprint("reset at port ", i), "start it"))
	}
	var got []string
	for _, n := range viewOf[overview](t, flows, "/api/overview").Notices {
		got = append(got, fmt.Sprintf("%v, %d links, %s, %t, %q", n.States, len(n.Flows), n.Reason, n.Varies, n.Fix))
	}
	want := []string{
		`[{waiting 17} {unknown 1}], 4 links, reset at port 0, true, "start it"`,
		`[{dead letters 2}], 2 links, 1 parked, false, ""`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAFlowHasALagOnlyIfEveryStageIsMeasured(t *testing.T) {
	some, more := &flow.Lag{Records: 1, Seconds: 9}, &flow.Lag{Records: 5, Seconds: 2}
	if got := lagOf(flow.View{Stages: []flow.Stage{{Lag: some}, {Lag: more}}}); *got != (flow.Lag{Records: 6, Seconds: 9}) {
		t.Errorf("got %+v", got)
	}
	if got := lagOf(flow.View{Stages: []flow.Stage{{}, {Lag: more}}}); got != nil {
		t.Errorf("got %+v", got)
	}
}

func TestRepliesDoNotGrowWithTheFlows(t *testing.T) {
	topic, table := flow.Store{Kind: "topic", Names: []string{"ad"}}, flow.Store{Kind: "table"}
	flows := stages{flowIn(flow.OK, "entity:ad", "", "")}
	flows[0].Stores = []flow.Store{table, topic}
	for i := range 1000 {
		f := flowIn(flow.Stopped, fmt.Sprintf("sink:s%03d", i), "broken", fmt.Sprint("fix ", i))
		f.Stores, f.Reads = []flow.Store{topic, table}, topic.Names
		flows = append(flows, f)
	}
	o := viewOf[overview](t, flows, "/api/overview?filter=sink&page=2")
	if o.Matching != 1000 || len(o.Rows) != flowsOnAPage || o.Rows[0].Name != "s100" ||
		o.Causes != 1000 || len(o.Notices) != maxNotices {
		t.Errorf("got %+v, with %d rows and %d causes", o.paging, len(o.Rows), o.Causes)
	}
	v := viewOf[flowView](t, flows, "/api/state?flow=entity:ad")
	if len(v.Readers) != maxReaders || v.MoreReaders != 1000-maxReaders {
		t.Errorf("got %d readers and %d more", len(v.Readers), v.MoreReaders)
	}
	if v := viewOf[flowView](t, flows, "/api/state?flow=entity:unheard-of"); v.Flow != nil {
		t.Errorf("got %s for a flow that does not exist", v.Flow.Name)
	}
}
