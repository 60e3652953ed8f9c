package merge

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// TableProgress is how far one table of a sink that merges has come.
type TableProgress struct {
	Table      string
	Partitions []MergePosition
	// Trouble is why its last load or merge failed, in whichever instance, or nil.
	Trouble *health.Report
}

// MergePosition is a Position of the loads, with that of the merges.
type MergePosition struct {
	sink.Position
	// Merged is the first offset that the table does not show yet. It is Next if
	// nothing waits in staging.
	Merged int64
}

// Progress describes every table, by name. It changes nothing,
// needs no running sink, and asks the servers a few times however many tables there are.
func (w *Warehouse) Progress(ctx context.Context, s *sink.Sink, cluster *kafka.Cluster) ([]TableProgress, error) {
	var stored sink.Cursors
	isSetUp, err := w.IsSetUp(ctx)
	if isSetUp {
		stored, err = cursorsOf(w.db.Progress(ctx))
	}
	if err != nil {
		return nil, err
	}
	v, err := s.Measure(ctx, cluster, stored)
	if err != nil {
		return nil, err
	}
	notes, err := cluster.Notes(ctx, s.Group)
	if err != nil {
		return nil, err
	}
	byName := map[string]TableProgress{}
	for _, p := range v.Partitions {
		name, err := w.Table(p.Topic)
		if err != nil { // the topic's trouble says why
			name = p.Topic
		}
		t, at := byName[name], MergePosition{Position: v.Position(p)}
		at.Merged = at.Next
		if stored[p].Waiting {
			at.Merged = min(at.Next, stored[p].Merged)
		}
		byName[name] = TableProgress{name, append(t.Partitions, at), cmp.Or(t.Trouble, readTrouble(notes[p]))}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b TableProgress) int { return strings.Compare(a.Table, b.Table) }), nil
}

const troubleVersion = 1

// trouble is why one table is not moving. It goes beside the offsets that are
// copied to the group, where `status` finds it even if the destination is the cause.
type trouble struct {
	Version int          `json:"version"`
	State   health.State `json:"state"`
	Since   time.Time    `json:"since"`
	Reason  string       `json:"reason"`
	Fix     string       `json:"fix,omitempty"`
}

// troubleNote stays below the 4,096 bytes that brokers take by default, even if
// JSON needs six for each of ours. It holds no data, since brokers keep it with no deadline.
func troubleNote(err error, since time.Time) string {
	const most = 320
	cut := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), most)], "") }
	reason, fix := health.Public(err)
	t := trouble{troubleVersion, health.Waiting, since.UTC(), cut(reason), cut(fix)}
	if health.Halts(err) {
		t.State = health.Stopped
	}
	note, _ := json.Marshal(t) // it holds only text and a recent time
	return string(note)
}

// readTrouble returns nil for any other note, such as a client's own.
func readTrouble(note string) *health.Report {
	var t trouble
	if json.Unmarshal([]byte(note), &t) != nil || t.Version != troubleVersion {
		return nil
	}
	return &health.Report{State: t.State, Since: t.Since, Reason: t.Reason, Fix: t.Fix}
}
