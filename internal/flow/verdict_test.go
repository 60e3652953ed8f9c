package flow

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

func TestJudge(t *testing.T) {
	stages := func(relays, enrichers int, seconds float64) []Stage {
		return []Stage{
			{Kind: "relay", Instances: &relays, Lag: &Lag{Records: 1, Seconds: seconds}},
			{Kind: "enricher", Instances: &enrichers, Lag: &Lag{}},
		}
	}
	notice := func(flow string, state health.State) []Notice {
		return []Notice{{Flow: flow, Stage: "enricher", Report: health.Report{State: state, Reason: "refused"}}}
	}
	stoppedTable := NewTables([]Table{NewTable("b", nil, "", &health.Report{State: health.Stopped})})
	for name, c := range map[string]struct {
		Evidence
		want   State
		reason string
	}{
		"keeping up":             {Evidence{Stages: stages(1, 1, 59)}, OK, ""},
		"behind":                 {Evidence{Stages: stages(1, 1, 80)}, Behind, "the relay is 1m20s behind"},
		"behind as configured":   {Evidence{Stages: stages(1, 1, 80), Delay: time.Minute}, OK, ""},
		"between runs from cron": {Evidence{Stages: stages(0, 0, 3000), MaxLag: time.Hour}, OK, ""},
		"abandoned":              {Evidence{Stages: stages(0, 0, 3000)}, NotRunning, "50m0s behind"},
		"half of it runs":        {Evidence{Stages: stages(1, 0, 0)}, NotRunning, "the enricher"},
		"parked, and not run":    {Evidence{Stages: stages(0, 0, 0), Parked: 2}, DeadLetters, "2 parked"},
		"not measured":           {Evidence{Unmeasured: errors.New("it hangs"), Parked: 2}, Unknown, "it hangs"},
		"a topic is missing":     {Evidence{Missing: []string{"orders"}}, Waiting, "orders"},
		"a check has failed":     {Evidence{Problem: &health.Finding{Message: "disabled"}, Parked: 1}, Stopped, "disabled"},
		"a table has stopped":    {Evidence{Stages: stages(1, 1, 0), Tables: stoppedTable}, Stopped, "table b"},
		"stopped elsewhere":      {Evidence{Notices: notice("ad", health.Stopped)}, Stopped, "refused"},
		"starting elsewhere":     {Evidence{Stages: stages(1, 0, 0), Notices: notice("ad", health.Starting)}, Starting, ""},
		"another has stopped":    {Evidence{Stages: stages(1, 1, 0), Notices: notice("sink:ad", health.Stopped)}, OK, ""},
	} {
		c.Flow, c.MeasuredAt = "ad", time.Now()
		got := Judge(c.Evidence)
		if got.State != c.want || States()[got.Rank] != c.want || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	if got := Judge(Evidence{}); got.State != Starting {
		t.Errorf("before any measurement: got %+v", got)
	}
}

func TestFrozenNoticesCanBeRead(t *testing.T) {
	at := time.Date(2026, 12, 25, 9, 14, 3, 0, time.UTC)
	report := health.Report{Stage: "sink:orders", State: health.Stopped, Since: at, Reason: "a record is bad", Fix: "skip it"}
	var got []Notice
	frozen, err := os.ReadFile("testdata/notices-v1.json")
	if err == nil {
		err = kafka.Unmarshal("the fixture", frozen, &got)
	}
	if err != nil || !reflect.DeepEqual(got, []Notice{{"shop-1:28067", "sink:orders", "sink", report}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}
