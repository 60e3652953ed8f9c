package sink

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// TableProgress is how far one table of a sink that merges has come.
type TableProgress struct {
	Table      string
	Partitions []MergePosition
	// Trouble is why its last load or merge failed, in whichever copy, or nil.
	Trouble *health.Report
}

// MergePosition is a Position of the loads, with that of the merges.
type MergePosition struct {
	Position
	// Merged is the first offset that the table does not show yet. It is Next if
	// nothing waits in staging.
	Merged int64
}

// Tables describes every table of a sink that merges, by name. It changes nothing,
// needs no running sink, and asks the servers a few times however many tables there are.
func (s *Sink) Tables(ctx context.Context, cluster *kafka.Cluster) ([]TableProgress, error) {
	v, err := s.survey(ctx, cluster)
	if err != nil {
		return nil, err
	}
	notes, err := cluster.Notes(ctx, s.group())
	if err != nil {
		return nil, err
	}
	byName := map[string]TableProgress{}
	for _, p := range v.partitions {
		name, err := s.Table(p.Topic)
		if err != nil { // the topic's trouble says why
			name = p.Topic
		}
		t, at := byName[name], MergePosition{Position: v.position(p)}
		if at.Merged = at.Next; v.places[p].waiting {
			at.Merged = min(at.Next, v.places[p].merged)
		}
		t.Table, t.Partitions, t.Trouble = name, append(t.Partitions, at), cmp.Or(t.Trouble, readTrouble(notes[p]))
		byName[name] = t
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b TableProgress) int { return strings.Compare(a.Table, b.Table) }), nil
}
