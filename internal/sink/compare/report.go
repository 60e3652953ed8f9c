package compare

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/sink"
)

const maxListed = 1000

// Report is the outcome of a comparison.
type Report struct {
	Sink    string                        `json:"sink"`
	Checked int64                         `json:"checked"`
	Counts  map[sink.DifferenceKind]int64 `json:"counts"`
	// InFlight counts keys that differ only because a change is on its way.
	InFlight int64 `json:"inFlight"`
	// Stalled says why those changes have not arrived, if they were waited for in vain.
	Stalled     string       `json:"stalled,omitempty"`
	Repaired    int64        `json:"repaired"`
	Differences []Difference `json:"differences"` // the first 1,000
	Notes       []string     `json:"notes"`       // on what was not compared
}

// Difference is one wrong key.
type Difference struct {
	sink.Difference
	Key   string `json:"key"`
	Table string `json:"table,omitempty"` // or the index or the prefix, if the sink has several
}

func newReport(name string) *Report {
	counts := map[sink.DifferenceKind]int64{sink.Missing: 0, sink.Stale: 0, sink.Extra: 0, sink.Failed: 0}
	return &Report{Sink: name, Counts: counts, Differences: []Difference{}, Notes: []string{}}
}

// Total returns the number of differences.
func (r *Report) Total() (n int64) {
	for _, count := range r.Counts {
		n += count
	}
	return n
}

func (r *Report) add(table, key string, d sink.Difference) {
	r.Counts[d.Kind]++
	if len(r.Differences) < maxListed {
		r.Differences = append(r.Differences, Difference{d, key, table})
	}
}

func (r *Report) omitTables() {
	for i := range r.Differences {
		r.Differences[i].Table = ""
	}
}

const (
	// arrivalTimeout is how long a running sink may stand still, beyond the interval of its merges.
	arrivalTimeout = 30 * time.Second
	// idleTimeout is for a sink that no instance is known to run.
	idleTimeout = 3 * time.Second
)

// Await waits for the changes in flight to arrive, and sets Stalled if they do not.
// A change on its way excuses a difference only while something is moving it.
func (r *Report) Await(ctx context.Context, s *sink.Sink, cluster *kafka.Cluster) error {
	if r.InFlight == 0 {
		return nil
	}
	goal, err := s.Snapshot(ctx, cluster)
	if err != nil {
		return err
	}
	members, err := cluster.Members(ctx, s.Group)
	if err != nil {
		return err
	}
	limit := arrivalTimeout + s.Config.Merge.Interval
	reason := fmt.Sprintf("the sink has applied nothing for %s", limit)
	if members == 0 && s.Config.Partitions == nil { // A sink with fixed partitions joins no group.
		limit, reason = idleTimeout, "the sink is not running"
	}
	least, movedAt := int64(math.MaxInt64), time.Now()
	for time.Since(movedAt) < limit {
		stored, err := s.StoredCursors(ctx)
		if err != nil {
			return err
		}
		behind := goal.Behind(stored)
		if behind == 0 {
			return nil
		}
		if behind < least {
			least, movedAt = behind, time.Now()
		}
		if err := retry.Sleep(ctx, max(100*time.Millisecond, s.Config.Merge.Interval/4)); err != nil {
			return err
		}
	}
	r.Stalled = reason
	return nil
}
