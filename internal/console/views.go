package console

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

const flowsOnAPage = 50

// overview is the page's first view. It is filtered and paged here, so that a
// reply, which is sent every second, does not grow with the number of flows.
type overview struct {
	header
	Notices []notice `json:"notices"` // the worst first, and at most maxNotices
	Causes  int      `json:"causes"`  // counts the notices that were left out too
	paging
	Rows []flowRow `json:"rows"`
}

// flowRow is a flow in the overview.
type flowRow struct {
	flowName
	Verdict        flow.Verdict `json:"verdict"`
	Lag            *flow.Lag    `json:"lag"`            // of all stages together
	PartlyMeasured bool         `json:"partlyMeasured"` // some stage has a lag, though the flow has none
	DeadLetters    *int         `json:"deadLetters"`    // nil if unknown
	// Written is the rate of the flow's last stage, the oldest first. It is empty if that runs elsewhere.
	Written []number `json:"written"`
}

// flowName is what a link to a flow takes.
type flowName struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func (c *console) overview(w http.ResponseWriter, r *http.Request) {
	flows := worstFirst(c.Views())
	notices := noticesOf(flows)
	o := overview{header: c.header(flows), Notices: notices[:min(maxNotices, len(notices))], Causes: len(notices), Rows: []flowRow{}}
	flows, o.paging = paged(matching(flows, r.URL.Query()), flowsOnAPage, r.URL.Query())
	for _, f := range flows {
		o.Rows = append(o.Rows, c.rowOf(f))
	}
	reply(w, http.StatusOK, o)
}

// worstFirst goes by name within a state, and not by lag, so that rows stay where the reader saw them.
func worstFirst(flows []flow.View) []flow.View {
	return slices.SortedFunc(slices.Values(flows), func(a, b flow.View) int {
		return cmp.Or(a.Verdict.Rank-b.Verdict.Rank, strings.Compare(a.Name, b.Name), strings.Compare(a.Kind, b.Kind))
	})
}

// matching returns the flows that have the query's state and cause, if it gives
// them, and each word of its filter in their kind or name.
func matching(flows []flow.View, query url.Values) (found []flow.View) {
	words := strings.Fields(strings.ToLower(query.Get("filter")))
	state, cause := flow.State(query.Get("state")), query.Get("cause")
	for _, f := range flows {
		if state != "" && state != f.Verdict.State || cause != "" && cause != causeOf(f.Verdict) {
			continue
		}
		text := strings.ToLower(flowID(f))
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
			found = append(found, f)
		}
	}
	return found
}

func (c *console) rowOf(f flow.View) flowRow {
	row := flowRow{flowName: flowName{f.Kind, f.Name}, Verdict: f.Verdict, Lag: lagOf(f), Written: []number{}}
	last := -1
	for i, stage := range f.Stages {
		if stage.From == nil {
			last = i
		}
		if row.Lag == nil && stage.Lag != nil {
			row.PartlyMeasured = true
		}
	}
	if last >= 0 && f.Stages[last].Report != nil {
		row.Written = c.history.trend(f, last)
	}
	if f.DeadLetters != nil {
		row.DeadLetters = &f.DeadLetters.Count
	}
	return row
}

// lagOf returns nil if a stage is not measured, since the lag of the others would pass for the whole.
func lagOf(f flow.View) *flow.Lag {
	var total flow.Lag
	for _, stage := range f.Stages {
		if stage.Lag == nil {
			return nil
		}
		total.Add(*stage.Lag)
	}
	return &total
}

const (
	maxNotices    = 8
	linksInNotice = 4
)

// notice is one cause of trouble, with the flows that it holds up.
type notice struct {
	Cause  string       `json:"cause"`  // filters the overview
	States []stateCount `json:"states"` // of its flows
	Flows  []flowName   `json:"flows"`  // the worst few
	Since  time.Time    `json:"since,omitzero"`
	// Reason is that of the first flow. Varies says that another flow words it otherwise.
	Reason string `json:"reason"`
	Varies bool   `json:"varies"`
	Fix    string `json:"fix,omitempty"` // only if it is the same for all
}

// causeOf returns "" for a flow that is not in trouble. One outage has many wordings, since each
// flow meets it on another connection and at another step, but it has one fix. The result goes
// into links, so it is a digest: a fix can quote a name or an address.
func causeOf(v flow.Verdict) string {
	if !v.Troubled() {
		return ""
	}
	cause := string(v.State)
	heldUp := v.State == flow.Stopped || v.State == flow.Waiting || v.State == flow.Unknown
	if heldUp && v.Fix != "" {
		cause = v.Fix
	}
	digest := sha256.Sum256([]byte(cause))
	return hex.EncodeToString(digest[:6])
}

// noticesOf takes flows worst first, and keeps that order.
func noticesOf(flows []flow.View) []notice {
	var causes []string
	byCause := map[string][]flow.View{}
	for _, f := range flows {
		cause := causeOf(f.Verdict)
		if cause != "" && byCause[cause] == nil {
			causes = append(causes, cause)
		}
		byCause[cause] = append(byCause[cause], f)
	}
	notices := []notice{}
	for _, cause := range causes {
		notices = append(notices, newNotice(cause, byCause[cause]))
	}
	return notices
}

func newNotice(cause string, flows []flow.View) notice {
	first := flows[0].Verdict
	n := notice{Cause: cause, States: countStates(flows), Since: first.Since, Reason: first.Reason, Fix: first.Fix}
	for _, f := range flows {
		v := f.Verdict
		if len(n.Flows) < linksInNotice {
			n.Flows = append(n.Flows, flowName{f.Kind, f.Name})
		}
		if !v.Since.IsZero() && v.Since.Before(n.Since) {
			n.Since = v.Since
		}
		if v.Fix != first.Fix {
			n.Fix = ""
		}
		n.Varies = n.Varies || v.Reason != first.Reason
	}
	return n
}

const (
	tablesOnAPage = 15
	maxReaders    = 5
)

// flowView is the page of one flow.
type flowView struct {
	header
	Flow    *drawnFlow `json:"flow"` // nil if there is none of that name
	History []series   `json:"history"`
	Tables  *tablePage `json:"tables"` // nil unless its tables move one by one
	// Readers are the worst of the flows that read what it writes, directly or not.
	Readers     []drawnFlow `json:"readers"`
	MoreReaders int         `json:"moreReaders"`
}

// drawnFlow is a flow with the records that each stage writes in a second.
type drawnFlow struct {
	flow.View
	Rates []number `json:"rates"`
}

type tablePage struct {
	paging
	States map[flow.TableState]int `json:"states"`
	Tables []flow.Table            `json:"tables"`
}

// state describes the flow that the query names, or else the first.
func (c *console) state(w http.ResponseWriter, r *http.Request) {
	flows, query := c.Views(), r.URL.Query()
	view := flowView{header: c.header(flows), Readers: []drawnFlow{}}
	i := slices.IndexFunc(flows, func(f flow.View) bool { return !query.Has("flow") || flowID(f) == query.Get("flow") })
	if i >= 0 {
		f := flows[i]
		view.Flow, view.History, view.Tables = new(c.drawn(f)), c.history.series(f), tablesOf(f, query)
		readers := worstFirst(readersOf(f, flows))
		for _, reader := range readers[:min(maxReaders, len(readers))] {
			view.Readers = append(view.Readers, c.drawn(reader))
		}
		view.MoreReaders = len(readers) - len(view.Readers)
	}
	reply(w, http.StatusOK, view)
}

func (c *console) drawn(f flow.View) drawnFlow { return drawnFlow{f, c.history.rates(f)} }

func tablesOf(f flow.View, query url.Values) *tablePage {
	if f.Tables == nil {
		return nil
	}
	tables, at := paged(f.Tables.Matching(query.Get("table"), flow.TableState(query.Get("state"))), tablesOnAPage, query)
	return &tablePage{at, f.Tables.States, tables}
}

func readersOf(writer flow.View, flows []flow.View) []flow.View {
	found, seen := []flow.View{writer}, map[string]bool{flowID(writer): true}
	for i := 0; i < len(found); i++ {
		stores := found[i].Stores
		if len(stores) == 0 || stores[len(stores)-1].Kind != "topic" {
			continue
		}
		written := func(topic string) bool { return slices.Contains(stores[len(stores)-1].Names, topic) }
		for _, f := range flows {
			if !seen[flowID(f)] && slices.ContainsFunc(f.Reads, written) {
				seen[flowID(f)] = true
				found = append(found, f)
			}
		}
	}
	return found[1:]
}

// header is what every view shows, so that trouble in one flow is in sight from all the others.
type header struct {
	Name     string       `json:"name"`
	Version  string       `json:"version"`
	Instance string       `json:"copy"` // host:pid, as a leader is named
	Now      time.Time    `json:"now"`  // ages are counted from this, since the browser's clock may be off
	States   []stateCount `json:"states"`
}

type stateCount struct {
	State flow.State `json:"state"`
	Count int        `json:"count"`
}

func (c *console) header(flows []flow.View) header {
	return header{c.Name, c.Version, kafka.Instance(), time.Now(), countStates(flows)}
}

// countStates lists the states that some flow has, the worst first.
func countStates(flows []flow.View) []stateCount {
	counts := map[flow.State]int{}
	for _, f := range flows {
		counts[f.Verdict.State]++
	}
	states := []stateCount{}
	for _, state := range flow.States() {
		if counts[state] > 0 {
			states = append(states, stateCount{state, counts[state]})
		}
	}
	return states
}

// paging says where a page lies in a list.
type paging struct {
	Matching int `json:"matching"`
	First    int `json:"first"` // counted from 0, among the matching
	Size     int `json:"size"`  // of a full page
}

// paged returns the page that the query names, counted from 0. A page past the
// end gives the last, since a list shrinks as its members recover.
func paged[T any](all []T, size int, query url.Values) ([]T, paging) {
	number, _ := strconv.Atoi(query.Get("page")) // or else the first
	first := max(0, min(number, (len(all)-1)/size)) * size
	return all[first:min(len(all), first+size)], paging{len(all), first, size}
}
