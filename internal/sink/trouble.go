package sink

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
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

// readTrouble returns nil for any other note, such as a client's own.
func readTrouble(note string) *health.Report {
	var t trouble
	if json.Unmarshal([]byte(note), &t) != nil || t.Version != troubleVersion {
		return nil
	}
	return &health.Report{State: t.State, Since: t.Since, Reason: t.Reason, Fix: t.Fix}
}
