// Package inspect answers an operator's questions. It changes nothing.
package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/source/rest"
	"github.com/auditrelay/auditrelay/schemas"
)

// Doctor checks everything that the promises rest on for one entity. A check that
// a missing right or another failure rules out is reported as not made.
func Doctor(ctx context.Context, cfg *config.Config, database source.Database, declared config.Entity) health.Findings {
	found := examine(ctx, cfg, database, declared)
	for _, check := range []string{"schemas", "acls", "compaction", "keys", "cursor", "dead letters"} {
		if found.Err() != nil && !slices.ContainsFunc(found, func(f health.Finding) bool { return f.Check == check }) {
			found.Skip(check, "", "a problem above is in the way")
		}
	}
	return append(found, CheckEncryption(cfg)...)
}

// CheckOutputSettings says how long a processor's topics keep deleted data. It is silent
// on what the processor's own checks report: a wrong statement, or wrong settings for Kafka.
func CheckOutputSettings(ctx context.Context, cfg *config.Config, declared config.Processor) health.Findings {
	outline, err := processor.OutlineOf(cfg, declared)
	if err != nil {
		return nil
	}
	cluster, err := kafka.New(cfg.Name, cfg.Kafka)
	if err != nil {
		return nil
	}
	defer cluster.Close()
	found := cluster.CheckSettings(ctx, kafka.OutputSpecs(cfg.Name, cfg.Kafka.Topics, outline.Output))
	return append(found, cluster.CheckMarkerRight(ctx)...)
}

// DoctorSource checks an entity's config, tables and triggers, and its schemas against
// the files in schemaDir unless that is "". Its purpose is to catch a migration before
// it is deployed, so a change that `run` would follow with a warning is a problem here.
func DoctorSource(ctx context.Context, database source.Database, declared config.Entity, schemaDir string) health.Findings {
	e, found := examineSource(ctx, database, declared, entity.Memory{})
	if e == nil {
		found.Skip("schemas", "", "a problem above is in the way")
		return found
	}
	found = append(found, e.Drift.AsProblems()...)
	if schemaDir != "" {
		return append(found, schemas.CheckFolder(e.Entity, schemaDir)...)
	}
	_, err := schemas.Files(e.Entity)
	if found.Add("schemas", err) && declared.UsesAvro() {
		found.Skip("schemas", "add --schemas DIR, with the files from `auditrelay schemas print --dir DIR`",
			"there are no earlier schemas to compare the columns' types with")
	}
	return found
}

// examineSource also returns the entity, unless it cannot be resolved.
func examineSource(ctx context.Context, database source.Database, declared config.Entity, known entity.Memory) (*source.Entity, health.Findings) {
	var found health.Findings
	e, err := database.Open(ctx, declared.Name, known)
	if found.Add("source", err) {
		checked, _, err := e.Checker.Check(ctx)
		if found = append(found, checked...); found.Add("source", err) {
			advice, err := e.Checker.Advise(ctx)
			found = append(found, advice...)
			found.Add("source", err)
		}
	}

	if e != nil && declared.Fetch.HTTP != nil {
		found.Add("fetch", rest.CheckURL(e.Entity))
	}
	if declared.Fetch.HTTP != nil {
		checkFetchEncryption(&found, declared.Fetch.HTTP)
	}
	return e, found
}

func examine(ctx context.Context, cfg *config.Config, database source.Database, declared config.Entity) health.Findings {
	known, _ := pipeline.Recall(ctx, cfg, declared.Name) // the checks of the topics meet the same error
	e, found := examineSource(ctx, database, declared, known)
	if e != nil {
		found = append(found, e.Drift...)
	}

	registry, err := schemas.NewRegistry(cfg.Registry)
	fit := found.Add("schemas", err) && e != nil && checkSchemas(ctx, &found, registry, e)

	cluster, err := kafka.New(cfg.Name, cfg.Kafka)
	if !found.Add("topics", err) {
		return found
	}
	defer cluster.Close()
	topics, err := cluster.Describe(ctx, declared.Topics)
	if !found.Add("topics", err) {
		return found
	}
	found = append(found, topics.Check()...)
	found = append(found, cluster.CheckSettings(ctx, kafka.EntitySpecs(cfg, declared))...)
	p := &pipeline.Pipeline{Entity: e, Kafka: cluster, Topics: topics, State: pipeline.NewState(cluster, topics, declared.Name)}
	defer p.State.Close()
	if e != nil {
		rights := cluster.CheckRights(ctx, topics,
			kafka.Writer{ID: p.RelayID(), Group: p.RelayID()}, kafka.Writer{ID: p.EnricherID(0), Group: p.EnricherGroup()})
		if found = append(found, rights...); rights.Err() != nil {
			return found
		}
	}
	found = append(found, cluster.CheckMarkerRight(ctx)...)
	if e != nil && !found.Add("origin", p.CheckOrigin(ctx)) {
		return found
	}
	if fit && !found.Add("keys", p.Prepare(ctx, registry)) {
		return found
	}
	switch missing := topics.Missing(); {
	case !found.Add("topics", checkMissing(cfg, topics)):
	case len(missing) > 0:
		found.Pass("topics", "`run` will create %q", missing)
	case fit && !found.Add("schemas", checkValueSchema(p)):
	case !fit || !p.Codec.Registered():
		found.Skip("keys", "run doctor again once the schemas are registered", "key schema ids are not known yet")
	default:
		found.Pass("topics", "all four exist")
		checkState(ctx, &found, p)
	}
	return found
}

// checkSchemas reports whether the entity's schemas are in the registry, or could be.
func checkSchemas(ctx context.Context, found *health.Findings, registry *schemas.Registry, e *source.Entity) bool {
	codec, err := schemas.Prepare(ctx, registry, e.Entity)
	if !found.Add("schemas", err) {
		return false
	}
	*found = append(*found, codec.Kept()...)
	if codec.Registered() {
		found.Pass("schemas", "registered and compatible")
	} else {
		found.Pass("schemas", "compatible; `run` will register them")
	}
	return true
}

// checkValueSchema finds a registry that has gone back since the last records were published.
func checkValueSchema(p *pipeline.Pipeline) error {
	last, err := p.State.Layout()
	if err != nil || last.Shape != p.Shape() || last.Schema == 0 || last.Schema == p.Codec.ValueSchemaID() {
		return err
	}
	return health.Stopf("the records carry the schema id %d, which the registry does not give their schema", last.Schema).
		WithFix("check registry.url; if the registry has been restored, `auditrelay run` republishes them")
}

func checkState(ctx context.Context, found *health.Findings, p *pipeline.Pipeline) {
	pins, _, err := p.CheckPins(ctx, false)
	if !found.Add("keys", err) {
		return
	}
	found.Pass("keys", "%s in %d partitions, as before", pins.Public.Keys, pins.Public.Partitions)

	if p.Audit.Existing != nil {
		cursor, _, err := p.State.Cursor()
		if found.Add("cursor", err) && found.Add("cursor", checkCursor(ctx, p, cursor)) {
			found.Pass("cursor", "after audit id %d, with %d open holes", cursor.Mark, len(cursor.Holes))
		}
	}

	letters, err := pipeline.DeadLetters(ctx, p.Kafka, p.Topics.DeadLetters.Name, nil)
	if found.Add("dead letters", err) && len(letters) > 0 {
		found.Warn("dead letters", fmt.Sprintf("auditrelay dead-letters list %s", p.Name), "%d entities are parked", len(letters))
	}
	found.Pass("dead letters", "none")
}

func checkCursor(ctx context.Context, p *pipeline.Pipeline, cursor pipeline.Cursor) error {
	page, err := p.Log.Poll(ctx, cursor.Mark, nil, 1)
	if err != nil {
		return err
	}
	if err := p.CheckMarkRow(cursor, page.Rows); err != nil {
		return err
	}
	return p.CheckSequence(ctx, cursor)
}
