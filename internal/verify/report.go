package verify

import (
	"context"
	"fmt"
	"time"

	"github.com/auditrelay/auditrelay/internal/pipeline"
)

// Kind is a way in which the topic can be wrong about a key.
type Kind string

// The kinds.
const (
	Missing Kind = "missing" // in the database only
	Stale   Kind = "stale"   // in both, but different
	Extra   Kind = "extra"   // on the topic only
	Failed  Kind = "failed"  // cannot be read or encoded, so neither compared nor published
	Foreign Kind = "foreign" // on the topic under a key that is not ours, which no repair can remove
)

// Difference is one wrong key.
type Difference struct {
	Kind   Kind   `json:"kind"`
	Key    string `json:"key"`
	Reason string `json:"reason,omitempty"`
}

// Report is the outcome of a comparison.
type Report struct {
	Checked int64          `json:"checked"`
	Counts  map[Kind]int64 `json:"counts"`
	// InFlight counts keys that differ only because a change is on its way.
	InFlight int64 `json:"inFlight"`
	// Stalled says why those changes have not arrived, if Await has waited for them in vain.
	Stalled     string       `json:"stalled,omitempty"`
	Republished int64        `json:"republished"`
	Differences []Difference `json:"differences"` // the first 1,000
}

// Total returns the number of differences.
func (r Report) Total() (n int64) {
	for _, count := range r.Counts {
		n += count
	}
	return n
}

const (
	// arrivalTimeout is how long changes may take to arrive, beyond collapse.max_wait.
	arrivalTimeout = 30 * time.Second
	// idleTimeout is for a stage that nobody runs, and which may have nothing to do.
	idleTimeout = 3 * time.Second
)

// Await waits for the changes in flight to arrive, and sets Stalled if they do not.
// A change on its way excuses a difference only while something is moving it.
func (r *Report) Await(ctx context.Context, p *pipeline.Pipeline) error {
	if r.InFlight == 0 {
		return nil
	}
	if len(p.Topics.Missing()) > 0 {
		r.Stalled = "the entity has not run yet"
		return nil
	}
	for _, stage := range []struct {
		name, group string
		await       func(context.Context) error
	}{
		{"relay", p.RelayID(), p.AwaitRelayed},
		{"enricher", p.EnricherGroup(), p.AwaitEnricher},
	} {
		members, err := p.Kafka.Members(ctx, stage.group)
		if err != nil {
			return err
		}
		limit := arrivalTimeout + p.Config.Collapse.MaxWait
		reason := fmt.Sprintf("the %s has not passed them on within %s", stage.name, limit)
		if members == 0 {
			limit, reason = idleTimeout, fmt.Sprintf("no %s is running", stage.name)
		}
		limited, cancel := context.WithTimeout(ctx, limit)
		err = stage.await(limited)
		late := limited.Err() != nil && ctx.Err() == nil
		cancel()
		if err != nil && late {
			r.Stalled = reason
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// add counts a difference, and lists it if it is among the first.
func (r *Report) add(d Difference) {
	r.Counts[d.Kind]++
	if len(r.Differences) < maxListed {
		r.Differences = append(r.Differences, d)
	}
}
