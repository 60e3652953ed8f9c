package kafka

import (
	"strings"
	"testing"
	"time"
)

func TestDatingIsReadFromEachVersionsSettings(t *testing.T) {
	const none = "9223372036854775807"
	for text, want := range map[string]TimestampPolicy{
		"": {Ahead: time.Hour},
		"cleanup.policy=delete retention.ms=-1 @before.max.ms=" + none + " @after.max.ms=3600000": {Ahead: time.Hour},
		"cleanup.policy=compact retention.ms=1000 @difference.max.ms=" + none:                     {},
		"cleanup.policy=compact,delete retention.ms=0":                                            {Retention: time.Millisecond},
		"@difference.max.ms=1000 @before.max.ms=" + none + " @after.max.ms=2000":                  {Behind: time.Second, Ahead: 2 * time.Second},
		"cleanup.policy=delete retention.ms=1000 @type=LogAppendTime @after.max.ms=1":             {Retention: time.Second, Replaced: true},
	} {
		settings := map[string]string{}
		for pair := range strings.FieldsSeq(strings.ReplaceAll(text, "@", "message.timestamp.")) {
			name, value, _ := strings.Cut(pair, "=")
			settings[name] = value
		}
		if got := timestampPolicyOf(settings); got != want {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}
