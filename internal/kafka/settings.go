package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/auditrelay/auditrelay/internal/health"
)

// The names of the checks of topics' settings.
const (
	ErasureCheck  = "erasure"
	SettingsCheck = "topic settings"
)

// settings are a topic's, by name.
type settings map[string]string

// span reads a setting in milliseconds. It reports false if there is no limit, which
// Kafka writes as -1 or as the largest long, and if the broker has no such setting.
func (s settings) span(name string) (time.Duration, bool) {
	span, err := time.ParseDuration(s[name] + "ms")
	return span, err == nil && span >= 0
}

// CheckSettings says how long each of the topics that exist keeps deleted data, and
// warns of one that is less safe than we would have made it.
func (c *Cluster) CheckSettings(ctx context.Context, wanted []Spec) health.Findings {
	topics, err := c.describe(ctx, wanted)
	if err != nil {
		var found health.Findings
		found.Skip(ErasureCheck, health.FixOf(err), "%v", err)
		return found
	}
	return checkSettings(topics)
}

func checkSettings(topics []description) (found health.Findings) {
	for _, t := range topics {
		switch {
		case t.Partitions == 0:
		case t.Hidden:
			found.Skip(ErasureCheck, "allow DescribeConfigs on it", "how long topic %s keeps deleted data may not be read", t.Name)
		default:
			found = append(found, t.erasure())
			t.compareWithSpec(&found)
		}
	}
	return found
}

// erasure says when Kafka removes a record that is no longer current.
func (t description) erasure() health.Finding {
	finding := func(level health.Level, fix, format string, args ...any) health.Finding {
		return health.Finding{Check: ErasureCheck, Level: level, Fix: fix, Message: "topic " + t.Name + " " + fmt.Sprintf(format, args...)}
	}
	lag, hasLag := t.settings.span(maxCompactionLag)
	retention, hasRetention := t.settings.span(retentionMs)
	switch compacted := strings.Contains(t.Policy, "compact"); {
	case compacted && hasLag:
		return finding(health.OK, "", "is due for compaction %s after a delete or an update (%s)", spanText(lag), maxCompactionLag)
	case strings.Contains(t.Policy, "delete") && hasRetention:
		return finding(health.OK, "", "deletes a segment %s after its last record (%s)", spanText(retention), retentionMs)
	case compacted:
		return finding(health.Warning, t.alterFix(maxCompactionLag, weekMs),
			"has no %s, so deleted data can stay in it without end", maxCompactionLag)
	default:
		return finding(health.Warning, `if it holds data that must be erased, give it a retention; see "Erasure" in docs/security.md`,
			"has no %s, so deleted data stays in it without end", retentionMs)
	}
}

// compareWithSpec finds the settings that a promise rests on, where the topic has less.
func (t description) compareWithSpec(found *health.Findings) {
	wanted := t.spec.replicated(t.replicas).Config
	for _, s := range []struct{ name, risk string }{
		{minInSync, "a write that Kafka has acknowledged can be lost with one broker"},
		{deleteRetention, "a subscriber that is away for longer can miss a delete"},
	} {
		has, errHas := strconv.ParseInt(t.settings[s.name], 10, 64)
		wants, errWants := strconv.ParseInt(wanted[s.name], 10, 64)
		if errHas == nil && errWants == nil && has < wants {
			found.Warn(SettingsCheck, t.alterFix(s.name, wanted[s.name]),
				"topic %s has %s=%d and not %d, so %s", t.Name, s.name, has, wants, s.risk)
		}
	}
}

func (t description) alterFix(name, value string) string {
	return t.AlterCommand(name, value) + ` # if the cluster refuses that, see "Managed services" in docs/install.md`
}

// AlterCommand returns the command line that changes one of the topic's settings.
func (t Topic) AlterCommand(name, value string) string {
	return fmt.Sprintf("kafka-configs.sh %s --alter --topic %s --add-config %s=%s", t.toolFlags, t.Name, name, value)
}

// toolFlags returns what Kafka's own tools need to reach the cluster.
func (c *Cluster) toolFlags() string {
	brokers := strings.Join(c.cfg.Brokers, ",")
	if strings.Contains(brokers, "[") { // a shell would take an IPv6 address for a pattern
		brokers = "'" + brokers + "'"
	}
	if c.cfg.TLS != nil || c.cfg.SASL.Mechanism != "" {
		return "--bootstrap-server " + brokers + " --command-config admin.properties"
	}
	return "--bootstrap-server " + brokers
}

// spanText writes whole days as the config does.
func spanText(d time.Duration) string {
	const day = 24 * time.Hour
	if d > 0 && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return d.String()
}

// Retention is how many milliseconds a topic keeps a tombstone once it has been compacted.
type Retention int64

// The retentions that are no length of time. They are stored, so they may never change.
const (
	RetentionUnknown Retention = -1
	NotCompacted     Retention = math.MaxInt64
)

// TombstoneRetention returns a topic's delete.retention.ms. That the broker will not
// tell, as when DescribeConfigs is not allowed, is no error.
func (c *Cluster) TombstoneRetention(ctx context.Context, topic string) (Retention, error) {
	settings, err := c.readableSettings(ctx, topic)
	if policy := settings[cleanupPolicy]; policy != "" && !strings.Contains(policy, "compact") {
		return NotCompacted, err
	}
	if ms, unreadable := strconv.ParseInt(settings[deleteRetention], 10, 64); unreadable == nil {
		return Retention(ms), err
	}
	return RetentionUnknown, err
}

// HasEveryKey reports whether a topic is known to hold the last record of each key that has not been deleted.
func (c *Cluster) HasEveryKey(ctx context.Context, topic string) (bool, error) {
	starts, err := c.Starts(ctx, topic)
	if err != nil {
		return false, err
	}
	if (Offsets{}).Behind(starts) == 0 {
		return true, nil
	}
	settings, err := c.readableSettings(ctx, topic)
	return settings[cleanupPolicy] == "compact", err
}

// readableSettings returns no settings if the broker will not tell them.
func (c *Cluster) readableSettings(ctx context.Context, topic string) (settings map[string]string, _ error) {
	err := c.do(ctx, func(ctx context.Context) (err error) {
		settings, err = c.settingsOfTopic(ctx, topic)
		if refusal, ok := errors.AsType[*kerr.Error](err); ok && !refusal.Retriable {
			return nil
		}
		return err
	})
	return settings, err
}

func (c *Cluster) settingsOfTopic(ctx context.Context, topic string) (map[string]string, error) {
	settings := map[string]string{}
	described, err := c.admin.DescribeTopicConfigs(ctx, topic)
	for _, d := range described {
		err = cmp.Or(err, d.Err)
		for _, setting := range d.Configs {
			settings[setting.Key] = setting.MaybeValue()
		}
	}
	return settings, err
}

// TimestampPolicy is what a topic does with a record that bears a time other than the present.
// A duration is 0 where there is no limit.
type TimestampPolicy struct {
	// Retention counts from that time.
	Retention time.Duration
	// Behind and Ahead are how far from the broker's clock it may be.
	Behind, Ahead time.Duration
	// Replaced is true if the broker gives each record its own time.
	Replaced bool
}

// timestampPolicyOf takes a topic's settings, of which there are none if they are hidden.
func timestampPolicyOf(settings settings) (d TimestampPolicy) {
	if len(settings) == 0 {
		return TimestampPolicy{Ahead: time.Hour} // Kafka's default since 4.0
	}
	limit := func(name string) time.Duration {
		if span, limited := settings.span(name); limited {
			return max(span, time.Millisecond)
		}
		return 0
	}
	if strings.Contains(settings[cleanupPolicy], "delete") {
		d.Retention = limit(retentionMs)
	}
	d.Replaced = settings["message.timestamp.type"] == "LogAppendTime"
	if !d.Replaced {
		either := limit("message.timestamp.difference.max.ms") // before Kafka 4.0
		d.Behind = cmp.Or(limit("message.timestamp.before.max.ms"), either)
		d.Ahead = cmp.Or(limit("message.timestamp.after.max.ms"), either)
	}
	return d
}

// Refuses reports whether the broker would refuse a record of this age, and its whole batch with it.
func (d TimestampPolicy) Refuses(age time.Duration) bool {
	return d.Behind > 0 && age > d.Behind || d.Ahead > 0 && age < -d.Ahead
}

// Expires reports whether retention may delete a record of this age as soon as it is written.
func (d TimestampPolicy) Expires(age time.Duration) bool {
	return !d.Replaced && d.Retention > 0 && age > d.Retention
}

// RetentionMs returns the retention.ms for a duration that is 0 for no limit. To Kafka, 0 keeps nothing.
func RetentionMs(d time.Duration) string { return strconv.FormatInt(cmp.Or(d.Milliseconds(), -1), 10) }
