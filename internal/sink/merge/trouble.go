package merge

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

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

// ReadTrouble reads a group's note of why a table's last load or merge failed, in whichever instance.
// It returns nil for any other note, such as a client's own.
func ReadTrouble(note string) *health.Report {
	var t trouble
	if json.Unmarshal([]byte(note), &t) != nil || t.Version != troubleVersion {
		return nil
	}
	return &health.Report{State: t.State, Since: t.Since, Reason: t.Reason, Fix: t.Fix}
}

// report logs a table's trouble when it begins, changes and ends.
func (d *dispatcher) report(t *table) {
	_, err := t.trouble(troubleAfter)
	was, log := t.reported, d.run.Status.Log()
	t.reported = err
	switch {
	case err == nil && was != nil:
		log.Info("table is moving again", "table", t.name.String())
	case err == nil, was != nil && health.KindOf(was) == health.KindOf(err) && health.FixOf(was) == health.FixOf(err):
	case health.Halts(err):
		log.Error("table stopped", "table", t.name.String(), "reason", err.Error(), "fix", health.FixOf(err))
	default:
		log.Warn("table waiting", "table", t.name.String(), "reason", err.Error())
	}
}

func (d *dispatcher) offsets() (next map[kafka.Partition]int64, notes map[kafka.Partition]string) {
	next, notes = map[kafka.Partition]int64{}, map[kafka.Partition]string{}
	for _, t := range d.tables {
		since, err := t.trouble(troubleAfter)
		for _, p := range t.partitions {
			next[p] = t.cursors[p].Next
			if err != nil {
				notes[p] = troubleNote(err, since)
			}
		}
	}
	return next, notes
}

// finish ends a run under Once, with the trouble of the tables that it has given up on.
func (d *dispatcher) finish(ctx context.Context) error {
	next, notes := d.offsets()
	d.assigned.Publish(ctx, next, notes)
	failed := slices.DeleteFunc(slices.Clone(d.tables), func(t *table) bool { return t.reported == nil })
	if len(failed) == 0 {
		return nil
	}
	err := fmt.Errorf("table %s: %w", failed[0].name, failed[0].reported)
	if len(failed) > 1 {
		err = fmt.Errorf("%d tables failed, as the log shows; %w", len(failed), err)
	}
	return health.Stopf("%w", err)
}
