package flow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
)

// Tables is how the tables of a flow stand, where each moves by itself, as in a sink that merges.
type Tables struct {
	States map[TableState]int `json:"states"` // counts all tables, and has every state
	Tables []Table            `json:"tables"` // the worst first, and perhaps not all
}

// TableState sums up a table.
type TableState string

// The states of a table.
const (
	TableStopped TableState = "stopped" // until someone acts
	TableWaiting TableState = "waiting" // its last load or merge failed, and is tried again
	TableBehind  TableState = "behind"
	TableCurrent TableState = "current"
)

// TableStates lists the states, the worst first.
func TableStates() []TableState {
	return []TableState{TableStopped, TableWaiting, TableBehind, TableCurrent}
}

// Step is what a table's oldest missing record waits for.
type Step string

// The steps.
const (
	StepLoad  Step = "load"  // it is only in Kafka
	StepMerge Step = "merge" // it is staged
)

// Table is how one table stands.
type Table struct {
	Name    string     `json:"table"`
	State   TableState `json:"state"`
	Lag     *Lag       `json:"lag"` // what it does not show yet, staged or not; nil if unknown
	Step    Step       `json:"step,omitempty"`
	Trouble *Trouble   `json:"trouble"`
}

// Trouble is why a table is stopped or waiting.
type Trouble struct {
	Since  time.Time `json:"since,omitzero"`
	Reason string    `json:"reason"`
	Fix    string    `json:"fix,omitempty"`
}

// NewTable sums up a table. The lag and the trouble may be nil.
func NewTable(name string, lag *Lag, step Step, trouble *health.Report) Table {
	t := Table{Name: name, State: TableCurrent, Lag: lag}
	if lag != nil && lag.Records > 0 {
		t.State, t.Step = TableBehind, step
	}
	if trouble != nil {
		t.State = TableWaiting
		if trouble.State == health.Stopped {
			t.State = TableStopped
		}
		t.Trouble = &Trouble{trouble.Since, trouble.Reason, trouble.Fix}
	}
	return t
}

// NewTables counts tables, and sorts them in place: those in trouble, and then by lag.
func NewTables(tables []Table) *Tables {
	m, states := &Tables{States: map[TableState]int{}, Tables: tables}, TableStates()
	for _, state := range states {
		m.States[state] = 0
	}
	for _, t := range tables {
		m.States[t.State]++
	}
	var unknown Lag
	slices.SortFunc(tables, func(a, b Table) int {
		x, y := cmp.Or(a.Lag, &unknown), cmp.Or(b.Lag, &unknown)
		return cmp.Or(slices.Index(states, a.State)-slices.Index(states, b.State),
			cmp.Compare(y.Seconds, x.Seconds), cmp.Compare(y.Records, x.Records), strings.Compare(a.Name, b.Name))
	})
	return m
}

// Matching returns the tables whose names contain a text, in any case, and that are
// in a state unless that is "".
func (m *Tables) Matching(text string, state TableState) []Table {
	text = strings.ToLower(text)
	matching := []Table{}
	for _, t := range m.Tables {
		if (state == "" || t.State == state) && strings.Contains(strings.ToLower(t.Name), text) {
			matching = append(matching, t)
		}
	}
	return matching
}

// WorstTables is how many tables `status` lists, unless it is asked for more.
const WorstTables = 10

// TableChoice says which tables `status` lists.
type TableChoice struct {
	All  bool
	Text string // that their names contain
}

// List drops the tables that were not chosen, and adds lines for the others to a status.
func (m *Tables) List(s *Status, choice TableChoice) {
	notCurrent := len(m.Tables) - m.States[TableCurrent]
	if choice.All || choice.Text != "" {
		m.Tables = m.Matching(choice.Text, "")
	} else {
		m.Tables = m.Tables[:min(WorstTables, notCurrent)]
	}
	var states []string
	for _, state := range TableStates() {
		if n := m.States[state]; n > 0 {
			states = append(states, fmt.Sprintf("%d %s", n, state))
		}
	}
	if states == nil {
		return
	}
	s.Field("tables", "%s", strings.Join(states, ", "))
	var rows [][]string
	for _, t := range m.Tables {
		cells := []string{t.Name, fmt.Sprintf("%-7s", t.State), t.Lag.Text("record")}
		if t.Step != "" {
			cells = append(cells, "waits for a "+string(t.Step))
		}
		rows = append(rows, cells)
	}
	for i, line := range Columns(rows) {
		s.Printf("    %s", line)
		m.Tables[i].Trouble.print(s)
	}
	switch more := notCurrent - len(m.Tables); {
	case choice.Text != "" && len(m.Tables) == 0:
		s.Printf("    no table's name contains %q", choice.Text)
	case choice.Text == "" && more > 0:
		s.Printf("    and %d more; see --all-tables, or --table TEXT", more)
	}
}

func (t *Trouble) print(s *Status) {
	switch {
	case t == nil:
		return
	case t.Since.IsZero():
		s.Printf("      %s", t.Reason)
	default:
		s.Printf("      since %s: %s", t.Since.UTC().Format(time.RFC3339), t.Reason)
	}
	if t.Fix != "" {
		s.Printf("      fix: %s", t.Fix)
	}
}
