package processor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// Check checks all that a processor rests on, and changes nothing.
func (p *Processor) Check(ctx context.Context, cluster *kafka.Cluster) (found health.Findings) {
	var job *Job // stays nil unless the state is the statement's
	progress, err := p.Progress(ctx, 0)
	reachable := found.Add("state", err)
	switch {
	case progress.State == Changed:
		found.Add("state", p.ErrChanged())
	case progress.State == Current:
		found.Pass("state", "schema %s is of this statement", p.Schema)
	case reachable && found.Add("state", p.checkCreate(ctx)):
		found.Pass("state", "reachable; `run` will make it in schema %s", p.Schema)
	}
	if reachable {
		job = p.checkStatement(ctx, &found, cluster)
	} else {
		found.Skip("statement", "", "a problem above is in the way")
	}
	p.checkTopics(ctx, &found, cluster, job)
	if reachable {
		for _, kind := range []LetterKind{BadRecord, LateRecord, RefusedResult} {
			if n := progress.Parked[kind]; n > 0 {
				list := "auditrelay dead-letters list processor:" + p.cfg.Name + " --kind " + string(kind)
				found.Warn("dead letters", list, "%d parked as %s", n, kind)
			}
		}
		found.Pass("dead letters", "none")
	}
	if job != nil {
		job.checkOffsets(ctx, &found, cluster)
	} else if found.Err() != nil {
		found.Skip("offsets", "", "a problem above is in the way")
	}
	settings := cluster.CheckSettings(ctx, kafka.OutputSpecs(p.service.Name, p.service.Kafka.Topics, p.Output))
	return slices.Concat(sink.Distinct(found), settings, cluster.CheckMarkerRight(ctx))
}

func (p *Processor) checkCreate(ctx context.Context) error {
	var allowed bool
	err := p.Transact(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1),
			has_database_privilege(current_database(), 'CREATE'))`, p.Schema).Scan(&allowed)
	})
	if err == nil && !allowed {
		return health.Stopf("the role may not make the state").
			WithFix("grant it CREATE on the database, or create the schema %s for it to own", p.Schema)
	}
	return err
}

func (p *Processor) checkStatement(ctx context.Context, found *health.Findings, cluster *kafka.Cluster) *Job {
	plan, _, err := p.Plan(ctx, cluster)
	if _, missing := errors.AsType[MissingInputError](err); missing {
		found.Warn("statement", health.FixOf(err), "`run` will wait, and check it then: %v", err)
		return nil
	}
	if !found.Add("statement", err) {
		return nil
	}
	found.Pass("statement", "fits the fields of its topics")
	found.Add("schemas", p.CheckOutput(ctx, plan))
	job, err := p.Attach(ctx, cluster)
	found.Add("state", err)
	if job != nil {
		found.Add("schemas", job.checkSchemas(ctx, cluster))
	}
	found.Pass("schemas", "those of the result are compatible")
	return job
}

func (p *Processor) checkTopics(ctx context.Context, found *health.Findings, cluster *kafka.Cluster, job *Job) {
	output, state, err := cluster.DescribeOutput(ctx, p.Output)
	if !found.Add("topics", err) {
		return
	}
	for _, t := range []kafka.Topic{output, state} {
		compacts := t == state || p.Output.Compacted
		fix := t.AlterCommand("cleanup.policy", "compact")
		switch {
		case t.Partitions == 0 && !p.service.Kafka.Topics.Create:
			found.Fail("topics", "create the topics that `auditrelay kafka print` lists",
				"topic %s does not exist, and kafka.topics.create is false", t.Name)
		case t.Partitions == 0 || !compacts:
		case t.Hidden:
			found.Skip("compaction", "allow DescribeConfigs on it", "the cleanup.policy of topic %s may not be read", t.Name)
		case t == state && strings.Contains(t.Policy, "delete"):
			found.Fail("compaction", fix, "topic %s has cleanup.policy=%s, which drops the publisher's place", t.Name, t.Policy)
		case !strings.Contains(t.Policy, "compact"):
			found.Warn("compaction", fix,
				"topic %s is not compacted, so it keeps every update of a result, and retention drops the last", t.Name)
		}
	}
	p.checkRetention(found, output)
	if job != nil && job.Plan.Key != nil {
		found.Add("topics", job.checkPartitions(ctx, cluster))
	}
	if output.Partitions == 0 {
		found.Pass("topics", "`run` will create %s", output.Name)
	}
	found.Pass("topics", "%s has %d partitions", output.Name, output.Partitions)

	writers := []kafka.Writer{{ID: p.ID, Group: p.ID}}
	for i := range p.Topics {
		writers = append(writers, kafka.Writer{ID: p.ID, Group: p.Group(i)})
	}
	*found = append(*found, cluster.CheckProcessorRights(ctx, p.Topics, []kafka.Topic{output, state}, writers)...)
}

// checkPartitions finds a change to the result's topic that the publisher would stop for.
func (j *Job) checkPartitions(ctx context.Context, cluster *kafka.Cluster) error {
	old, output, err := j.peekCursor(ctx, cluster)
	if err == nil && old.Generation == j.generation && !old.fits(output) {
		return health.Stopf("topic %s was deleted, or its partitions have changed, so new results would not replace the old", output.Name).
			WithFix("start again with %s", j.rebuildCommand())
	}
	return err
}

func (p *Processor) checkRetention(found *health.Findings, t kafka.Topic) {
	if p.Output.Compacted {
		return
	}
	has, wanted := t.TimestampPolicy.Retention, p.cfg.Output.Retention
	switch fix := retentionFix(t, wanted) + ", or set output.retention to what the topic has"; {
	case t.Hidden:
		found.Skip("retention", "allow DescribeConfigs on it",
			"the retention.ms of topic %s may not be read, and a short one drops results of old records", t.Name)
	case has == wanted || !strings.Contains(t.Policy, "delete"):
	case has == 0:
		found.Warn("retention", fix, "topic %s keeps results for ever: output.retention applies only when it is created", t.Name)
	case t.TimestampPolicy.Replaced:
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
