package console

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
)

const (
	maxNotices    = 8
	linksInNotice = 4
)

// notice is one cause of trouble, with the flows that it holds up.
type notice struct {
	Cause  string       `json:"cause"`  // filters the overview
	States []stateCount `json:"states"` // of its flows
	Flows  []flowName   `json:"flows"`  // the worst few
	Since  time.Time    `json:"since,omitzero"`
	// Reason is that of the first flow. Varies says that another flow words it otherwise.
	Reason string `json:"reason"`
	Varies bool   `json:"varies"`
	Fix    string `json:"fix,omitempty"` // only if it is the same for all
}

// causeOf returns "" for a flow that is not in trouble. One outage has many wordings, since each
// flow meets it on another connection and at another step, but it has one fix. The result goes
// into links, so it is a digest: a fix can quote a name or an address.
func causeOf(v flow.Verdict) string {
	if !v.Troubled() {
		return ""
	}
	cause := string(v.State)
	heldUp := v.State == flow.Stopped || v.State == flow.Waiting || v.State == flow.Unknown
	if heldUp && v.Fix != "" {
		cause = v.Fix
	}
	digest := sha256.Sum256([]byte(cause))
	return hex.EncodeToString(digest[:6])
}

// noticesOf takes flows worst first, and keeps that order.
func noticesOf(flows []flow.View) []notice {
	var causes []string
	byCause := map[string][]flow.View{}
	for _, f := range flows {
		cause := causeOf(f.Verdict)
		if cause == "" {
			continue
		}
		if byCause[cause] == nil {
			causes = append(causes, cause)
		}
		byCause[cause] = append(byCause[cause], f)
	}
	notices := []notice{}
	for _, cause := range causes {
		notices = append(notices, newNotice(cause, byCause[cause]))
	}
	return notices
}

func newNotice(cause string, flows []flow.View) notice {
	first := flows[0].Verdict
	n := notice{Cause: cause, States: countStates(flows), Since: first.Since, Reason: first.Reason, Fix: first.Fix}
	for _, f := range flows {
		v := f.Verdict
		if len(n.Flows) < linksInNotice {
			n.Flows = append(n.Flows, flowName{f.Kind, f.Name})
		}
		if !v.Since.IsZero() && v.Since.Before(n.Since) {
			n.Since = v.Since
		}
		if v.Fix != first.Fix {
			n.Fix = ""
		}
		n.Varies = n.Varies || v.Reason != first.Reason
	}
	return n
}
