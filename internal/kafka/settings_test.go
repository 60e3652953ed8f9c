package kafka

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
)

func TestEachTopicsDeadlineIsReported(t *testing.T) {
	const none = "9223372036854775807"
	public := specs("n", config.TopicPolicy{}, config.Topics{})[1]
	for text, want := range map[string]string{
		"cleanup.policy=compact max.compaction.lag.ms=604800000":                 "ok topic ad is due for compaction 7d after",
		"cleanup.policy=compact retention.ms=1000 max.compaction.lag.ms=" + none: "warning topic ad has no max.compaction.lag.ms",
		"cleanup.policy=compact":                                "--topic ad --add-config max.compaction.lag.ms=604800000",
		"cleanup.policy=compact,delete retention.ms=3600000":    "ok topic ad deletes a segment 1h0m0s after",
		"cleanup.policy=delete retention.ms=-1":                 "warning topic ad has no retention.ms",
		"cleanup.policy=compact min.insync.replicas=1":          "warning topic ad has min.insync.replicas=1 and not 2",
		"cleanup.policy=compact delete.retention.ms=86400000":   "warning topic ad has delete.retention.ms=86400000 and not 604800000",
		"cleanup.policy=delete max.compaction.lag.ms=604800000": "warning topic ad has no retention.ms",
	} {
		d := description{Topic: Topic{Name: "ad", Partitions: 1}, spec: public, settings: settings{}, replicas: 3}
		for setting := range strings.FieldsSeq(text) {
			name, value, _ := strings.Cut(setting, "=")
			d.settings[name] = value
		}
		d.Policy = d.settings[cleanupPolicy]
		if got := fmt.Sprint(checkSettings([]description{d})); !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %q", text, got, want)
		}
	}
}

func TestEveryTopicIsPlannedWithADeadline(t *testing.T) {
	cfg := &config.Config{Name: "n", Entities: []config.Entity{{Topics: config.Topics{Audit: "a", Public: "p", DeadLetters: "d"}}}}
	needs := RequirementsOf(cfg,
		Processing{Output: Output{Name: "grouped", Compacted: true}},
		Processing{Output: Output{Name: "filtered", Output: config.Output{Retention: week}}})
	if len(needs.Topics) != 6 {
		t.Fatalf("the topics are %v", needs.Topics)
	}
	for _, spec := range needs.Topics {
		setting := map[string]string{"compact": maxCompactionLag, "delete": retentionMs}[spec.Config[cleanupPolicy]]
		if deadline, _ := settings(spec.Config).span(setting); deadline != 7*24*time.Hour {
			t.Errorf("topic %s has %v", spec.Name, spec.Config)
		}
	}
}

func TestWhatTheConfigAsksForIsNeverLeftOut(t *testing.T) {
	policy := config.TopicPolicy{Config: map[string]string{maxCompactionLag: "1000"}}
	public := specs("n", policy, config.Topics{})[1].replicated(3)
	const want = "[[] [delete.retention.ms] [min.insync.replicas] [delete.retention.ms min.insync.replicas]]"
	if got := fmt.Sprint(subsets(public.optional(policy))); got != want {
		t.Errorf("left out in turn: %s", got)
	}
	if got := OutputSpecs("n", policy, Output{})[0].optional(policy); len(got) > 0 {
		t.Errorf("a processor's topic may go without %s", got)
	}
}
