package processor

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

func TestOneWarningAboutTimesDoesNotHideTheOther(t *testing.T) {
	var log strings.Builder
	p := &publisher{
		job:   &Job{Processor: &Processor{}},
		stage: &ResultStage{Status: health.NewStatus("p", slog.New(slog.NewTextHandler(&log, nil)))},
		topic: kafka.Topic{TimestampPolicy: kafka.TimestampPolicy{Retention: time.Hour, Ahead: time.Hour}},
	}
	for _, ahead := range []time.Duration{2 * time.Hour, -2 * time.Hour, 2 * time.Hour, -2 * time.Hour} {
		p.fitTimestamps([]*kgo.Record{{Timestamp: time.Now().Add(ahead)}})
	}
	if strings.Count(log.String(), "get the present time") != 1 || strings.Count(log.String(), "may delete them") != 1 {
		t.Errorf("want each warning once:\n%s", &log)
	}
}

func TestARetentionThatMayNotBeReadIsNotPassedOver(t *testing.T) {
	var found health.Findings
	new(Processor).checkRetention(&found, kafka.Topic{Name: "out", Partitions: 1, Hidden: true})
	if text := fmt.Sprint(found); !strings.Contains(text, "retention.ms of topic out may not be read") {
		t.Errorf("found %s", text)
	}
}
