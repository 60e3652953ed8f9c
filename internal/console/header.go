package console

import (
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
)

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
	return header{c.Name, c.Version, flow.Instance(), time.Now(), countStates(flows)}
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
