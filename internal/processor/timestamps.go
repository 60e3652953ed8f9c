package processor

import (
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// fitTimestamps gives the present time to results whose own the topic would refuse, since one of them would
// hold up all the others. Without GROUP BY a result has the time of its record, which may be any time.
func (p *publisher) fitTimestamps(records []*kgo.Record) {
	now, refused, expired := time.Now(), 0, 0
	for _, r := range records {
		switch age := now.Sub(r.Timestamp); {
		case r.Timestamp.IsZero():
		case p.topic.Dating.Refuses(age):
			r.Timestamp = now
			refused++
		case p.topic.Dating.Expires(age):
			expired++
		}
	}
	if refused > 0 && now.Sub(p.warnedOfRefused) >= time.Minute {
		p.warnedOfRefused = now
		p.stage.Status.Log().Warn("results get the present time, since their topic would refuse that of their records",
			"topic", p.topic.Name, "results", refused,
			"fix", "check the clock of the stream's producer, or raise the topic's message.timestamp.after.max.ms or before.max.ms")
	}
	if expired > 0 && now.Sub(p.warnedOfExpired) >= time.Minute {
		p.warnedOfExpired = now
		p.stage.Status.Log().Warn("results are older than their topic's retention, so Kafka may delete them at once",
			"topic", p.topic.Name, "results", expired,
			"fix", "if they are needed, run "+retentionFix(p.topic, 0)+"; with start: earliest, "+
				string(p.job.rebuildCommand())+" then publishes every result again")
	}
}

func (p *Processor) checkRetention(found *health.Findings, t kafka.Topic) {
	if p.Output.Compacted {
		return
	}
	has, wanted := t.Dating.Retention, p.cfg.Output.Retention
	switch fix := retentionFix(t, wanted) + ", or set output.retention to what the topic has"; {
	case t.Hidden:
		found.Skip("retention", "allow DescribeConfigs on it",
			"the retention.ms of topic %s may not be read, and a short one drops results of old records", t.Name)
	case has == wanted || !strings.Contains(t.Policy, "delete"):
	case has == 0:
		found.Warn("retention", fix, "topic %s keeps results for ever: output.retention applies only when it is created", t.Name)
	case t.Dating.Replaced:
		found.Warn("retention", fix, "topic %s keeps a result for %s", t.Name, DurationText(has, ""))
	default:
		found.Warn("retention", fix, "topic %s keeps a result for %s from the time of its record, and may delete an older one at once",
			t.Name, DurationText(has, ""))
	}
}

func retentionFix(t kafka.Topic, retention time.Duration) string {
	return t.AlterCommand("retention.ms", kafka.RetentionMs(retention))
}

// DurationText writes a duration in the largest unit that divides it, with a separator between the number and the unit.
func DurationText(d time.Duration, separator string) string {
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		if d%unit == 0 {
			return fmt.Sprintf("%d%s%c", d/unit, separator, "dhms"[i])
		}
	}
	return fmt.Sprintf("%d%sms", d.Milliseconds(), separator)
}
