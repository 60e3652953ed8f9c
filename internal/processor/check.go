package processor

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
)

// awaited is a topic or a schema that is not there yet.
type awaited string

func (a awaited) Error() string { return string(a) }

// AwaitsInput reports whether a statement could not be compiled only because an input is
// still to come, which is how it stands before the stage that writes it has first run.
func AwaitsInput(err error) bool {
	_, is := errors.AsType[awaited](err)
	return is
}

// Check checks all that a processor rests on, and changes nothing.
func (p *Processor) Check(ctx context.Context, cluster *kafka.Cluster) (distinct health.Findings) {
	found, job := p.checkState(ctx, cluster)
	if job != nil {
		job.checkOffsets(ctx, cluster, &found)
	} else if found.Err() != nil {
		found.Skip("offsets", "", "a problem above is in the way")
	}
	// Inputs and partitions that share a cause would each repeat it.
	for _, f := range found {
		if !slices.Contains(distinct, f) {
			distinct = append(distinct, f)
		}
	}
	settings := cluster.CheckSettings(ctx, kafka.OutputSpecs(p.service.Name, p.service.Kafka.Topics, p.Output()))
	return slices.Concat(distinct, settings, cluster.CheckMarkerRight(ctx))
}

func (j *Job) checkOffsets(ctx context.Context, cluster *kafka.Cluster, found *health.Findings) {
	var lag int64
	for _, in := range j.Inputs {
		if tap, err := j.openSink(in, nil); found.Add("offsets", err) {
			lag += tap.CheckTapped(ctx, cluster, found)
			tap.Close()
		}
	}
	found.Pass("offsets", "%d behind the end", lag)
}

// MissedDeletes returns a Stop error if a joined table may have missed some.
func (j *Job) MissedDeletes(ctx context.Context, cluster *kafka.Cluster, input int) error {
	tap, err := j.openSink(j.Inputs[input], nil)
	if err != nil {
		return err
	}
	defer tap.Close()
	return tap.MissedDeletes(ctx, cluster)
}

// LostSchema is CheckSchemas for callers that need no registry, and so take one that does not answer for no proof.
func (j *Job) LostSchema(ctx context.Context, cluster *kafka.Cluster) error {
	if err := j.CheckSchemas(ctx, cluster); health.Halts(err) {
		return err
	}
	return nil
}

// checkState checks all but the offsets. It returns the job if the state is the statement's.
func (p *Processor) checkState(ctx context.Context, cluster *kafka.Cluster) (found health.Findings, job *Job) {
	ledger, err := p.Ledger(ctx, 0)
	reachable := found.Add("state", err)
	switch ledger.Standing {
	case Absent:
		if reachable && found.Add("state", p.checkCreate(ctx)) {
			found.Pass("state", "reachable; `run` will make it in schema %s", p.schema)
		}
	case Changed:
		found.Add("state", p.ErrChanged())
	case Current:
		found.Pass("state", "schema %s is of this statement", p.schema)
	}
	if reachable {
		job = p.checkStatement(ctx, &found, cluster)
	} else {
		found.Skip("statement", "", "a problem above is in the way")
	}
	p.checkTopics(ctx, &found, cluster, job)
	if reachable {
		p.checkLetters(&found, ledger)
	}
	return found, job
}

func (p *Processor) checkCreate(ctx context.Context) error {
	var allowed bool
	err := p.transact(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1),
			has_database_privilege(current_database(), 'CREATE'))`, p.schema).Scan(&allowed)
	})
	if err == nil && !allowed {
		return health.Stopf("the role may not make the state").WithFix("grant it CREATE on the database, or create the schema %s for it to own", p.schema)
	}
	return err
}

func (p *Processor) checkStatement(ctx context.Context, found *health.Findings, cluster *kafka.Cluster) *Job {
	plan, standing, err := p.Plan(ctx, cluster)
	if AwaitsInput(err) {
		found.Warn("statement", health.FixOf(err), "`run` will wait, and check it then: %v", err)
		return nil
	}
	if !found.Add("statement", err) {
		return nil
	}
	found.Pass("statement", "fits the fields of its topics")
	found.Add("schemas", p.CheckOutput(ctx, plan))
	var job *Job
	if standing == Current {
		job, err = p.Attach(ctx, cluster)
		found.Add("state", err)
	}
	if job != nil {
		found.Add("schemas", job.CheckSchemas(ctx, cluster))
	}
	found.Pass("schemas", "those of the result are compatible")
	return job
}

func (p *Processor) checkTopics(ctx context.Context, found *health.Findings, cluster *kafka.Cluster, job *Job) {
	o := p.Outline()
	output, state, err := cluster.DescribeOutput(ctx, o.Output)
	if !found.Add("topics", err) {
		return
	}
	for _, t := range []kafka.Topic{output, state} {
		compacts := t == state || o.Output.Compacted
		fix := t.AlterCommand("cleanup.policy", "compact")
		switch {
		case t.Partitions == 0 && !p.service.Kafka.Topics.Create:
			found.Fail("topics", "create the topics that `auditrelay kafka print` lists", "topic %s does not exist, and kafka.topics.create is false", t.Name)
		case t.Partitions == 0 || !compacts:
		case t.Hidden:
			found.Skip("compaction", "allow DescribeConfigs on it", "the cleanup.policy of topic %s may not be read", t.Name)
		case t == state && strings.Contains(t.Policy, "delete"):
			found.Fail("compaction", fix, "topic %s has cleanup.policy=%s, which drops the publisher's place", t.Name, t.Policy)
		case !strings.Contains(t.Policy, "compact"):
			found.Warn("compaction", fix, "topic %s is not compacted, so it keeps every update of a result, and retention drops the last", t.Name)
		}
	}
	p.checkRetention(found, output)
	if job != nil && job.Key != nil {
		found.Add("topics", job.checkKeys(ctx, cluster, output, state))
	}
	if output.Partitions == 0 {
		found.Pass("topics", "`run` will create %s", output.Name)
	}
	found.Pass("topics", "%s has %d partitions", output.Name, output.Partitions)

	writers := []kafka.Writer{{ID: o.ID, Group: o.ID}}
	for _, in := range o.Inputs {
		writers = append(writers, kafka.Writer{ID: o.ID, Group: in.Tap.Group})
	}
	*found = append(*found, cluster.CheckProcessorRights(ctx, o.Topics(), []kafka.Topic{output, state}, writers)...)
}

// peekCursor returns the zero cursor if none is stored.
func (j *Job) peekCursor(ctx context.Context, cluster *kafka.Cluster, stateTopic kafka.Topic) (c cursor, err error) {
	if stateTopic.Partitions == 0 {
		return c, nil
	}
	state := j.stateIn(cluster, stateTopic)
	defer state.Close()
	if err = state.Peek(ctx); err == nil {
		_, err = state.Get(cursorKey, &c)
	}
	return c, err
}

// CheckSchemas returns a Stop error if the registry has lost a schema that published results carry. It changes nothing.
func (j *Job) CheckSchemas(ctx context.Context, cluster *kafka.Cluster) error {
	output, state, err := cluster.DescribeOutput(ctx, j.Output())
	if err != nil {
		return err
	}
	old, err := j.peekCursor(ctx, cluster, state)
	if err != nil || old.Generation != j.generation || old.Topic != output.ID {
		return err
	}
	lost, err := j.lostSchemas(ctx, cluster, old.Schemas)
	if err != nil {
		return err
	}
	return j.refuseLost(lost)
}

func (j *Job) refuseLost(lost []registry.SchemaID) error {
	if len(lost) == 0 {
		return nil
	}
	return health.Stopf("the schema registry has lost a schema: id %d no longer stands for what it did in subject %s, "+
		"so results on topic %s cannot be read", lost[0].ID, lost[0].Subject, j.Output().Name).
		WithFix("restore the registry with its ids, or start again with %s", j.rebuildCommand())
}

// checkKeys finds the change to the result's topic that the publisher would stop for.
func (j *Job) checkKeys(ctx context.Context, cluster *kafka.Cluster, output, state kafka.Topic) error {
	old, err := j.peekCursor(ctx, cluster, state)
	if err == nil && old.Generation == j.generation && !old.fits(output) {
		return health.Stopf("topic %s was deleted, or its partitions have changed, so new results would not replace the old", output.Name).
			WithFix("start again with %s", j.rebuildCommand())
	}
	return err
}

func (p *Processor) checkLetters(found *health.Findings, l Ledger) {
	for _, kind := range []LetterKind{BadRecord, LateRecord, RefusedResult} {
		if n := l.Count(kind); n > 0 {
			found.Warn("dead letters", "auditrelay dead-letters list processor:"+p.cfg.Name+" --kind "+string(kind), "%d parked as %s", n, kind)
		}
	}
	found.Pass("dead letters", "none")
}
