package service

import (
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestNoticesAreSteady(t *testing.T) {
	start := time.Now()
	board := noticeBoard{notices: map[string]postedNotice{}}
	for _, step := range []struct {
		second       int
		state        health.State
		reason, want string
	}{
		{1, health.Waiting, "port 1", ""}, // it may be brief
		{6, health.Waiting, "port 2", "port 2"},
		{7, health.Waiting, "port 3", "port 2"},
		{8, health.Stopped, "refused", "refused"},
		{9, health.Running, "", "refused"}, // it may only be trying again
		{12, health.Running, "", ""},
	} {
		stage := flow.Stage{Kind: "sink", Report: &health.Report{State: step.state, Since: start, Reason: step.reason}}
		flows := []flow.View{{Ref: "sink:s", Stages: []flow.Stage{stage}}}
		var got string
		for _, n := range board.update(flows, start.Add(time.Duration(step.second)*time.Second)) {
			got += n.Report.Reason
		}
		if got != step.want {
			t.Errorf("at second %d: got %q, want %q", step.second, got, step.want)
		}
	}
}
