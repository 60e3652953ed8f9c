package merge

import (
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
)

func TestTroubleNotes(t *testing.T) {
	const stored = `{"version":1,"state":"stopped","since":"2026-01-02T03:04:05Z","reason":"no","fix":"mend it"}`
	since := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	if got := ReadTrouble(stored); got == nil || *got != (health.Report{State: health.Stopped, Since: since, Reason: "no", Fix: "mend it"}) {
		t.Errorf("the stored form reads as %+v", got)
	}
	if got := troubleNote(health.Stopf("no").WithFix("mend it"), since); got != stored {
		t.Errorf("wrote %s", got)
	}
	for _, foreign := range []string{"", "consumer-1-abc", `{"version":2}`} {
		if got := ReadTrouble(foreign); got != nil {
			t.Errorf("%q reads as %+v", foreign, got)
		}
	}
	if note := troubleNote(health.Stopf("refused %s", "z@z").WithFix("delete %s", "z@z"), since); strings.Contains(note, "z@z") {
		t.Errorf("a value is in %s", note)
	}
	worst := health.Plain(strings.Repeat("<", 5000))
	if note := troubleNote(health.Stopf("%s", worst).WithFix("%s", worst), since); len(note) > 4096 {
		t.Errorf("a note of %d bytes would be refused", len(note))
	}
}
