package console

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/auditrelay/auditrelay/internal/flow"
)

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
