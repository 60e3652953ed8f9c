package processor

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
)

const cursorKey = "cursor"

// publishCursor is stored in the state topic, in the transaction that has the records it covers.
type publishCursor struct {
	outboxPosition
	Generation string `json:"generation"`
	// A key's results must keep their bytes and their partition, or they would not replace one another.
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	KeySchema  int    `json:"keySchema,omitempty"`
	// Schemas are the ids that results on the topic may carry, those of earlier statements included.
	Schemas []usedSchema `json:"schemas,omitempty"`
}

// fits reports whether a key would still go to the partition that has its earlier results.
func (c publishCursor) fits(t kafka.Topic) bool {
	return c.Topic == t.ID && c.Partitions == t.Partitions
}

func (j *Job) stateIn(cluster *kafka.Cluster, topic kafka.Topic) *kafka.State {
	return cluster.State(topic, "processor/"+j.cfg.Name+"/")
}

// peekCursor returns the zero cursor if none is stored.
func (j *Job) peekCursor(ctx context.Context, cluster *kafka.Cluster, stateTopic kafka.Topic) (c publishCursor, err error) {
	if stateTopic.Partitions == 0 {
		return c, nil
	}
	state := j.stateIn(cluster, stateTopic)
	defer state.Close()
	err = state.Peek(ctx)
	if err == nil {
		_, err = state.Get(cursorKey, &c)
	}
	return c, err
}

// usedSchema is a schema that results on the topic may carry.
type usedSchema struct {
	registry.SchemaID
	// Until is where the topic ended when the schema went out of use, or nil while it is in use.
	Until kafka.Offsets `json:"until,omitempty"`
}

// withPresent adds the present schemas to the list, and notes that the others went out of use at the topic's ends.
func withPresent(earlier []usedSchema, present []registry.SchemaID, ends kafka.Offsets) []usedSchema {
	all := without(earlier, present)
	for i := range all {
		if all[i].Until == nil {
			all[i].Until = ends
		}
	}
	for _, id := range present {
		all = append(all, usedSchema{SchemaID: id})
	}
	return all
}

func without(used []usedSchema, ids []registry.SchemaID) []usedSchema {
	return slices.DeleteFunc(used, func(c usedSchema) bool { return slices.Contains(ids, c.SchemaID) })
}

// lostSchemas returns those that the registry has lost, unless retention has removed all their results.
func (j *Job) lostSchemas(ctx context.Context, cluster *kafka.Cluster, used []usedSchema) (_ []registry.SchemaID, err error) {
	var starts kafka.Offsets
	if slices.ContainsFunc(used, func(c usedSchema) bool { return c.Until != nil }) {
		if starts, err = cluster.Starts(ctx, j.Output.Name); err != nil {
			return nil, err
		}
	}
	var ids []registry.SchemaID
	for _, c := range used {
		if c.Until == nil || starts.Behind(c.Until) > 0 {
			ids = append(ids, c.SchemaID)
		}
	}
	return j.registry.Lost(ctx, ids)
}

// checkSchemas returns a Stop error if the registry has lost a schema that published results carry. It changes nothing.
func (j *Job) checkSchemas(ctx context.Context, cluster *kafka.Cluster) error {
	output, state, err := cluster.DescribeOutput(ctx, j.Output)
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
	return j.errLostSchema(lost)
}

func (j *Job) errLostSchema(lost []registry.SchemaID) error {
	if len(lost) == 0 {
		return nil
	}
	return health.Stopf("the schema registry has lost a schema: id %d no longer stands for what it did in subject %s, "+
		"so results on topic %s cannot be read", lost[0].ID, lost[0].Subject, j.Output.Name).
		WithFix("restore the registry with its ids, or start again with %s", j.rebuildCommand())
}

// LostSchema is checkSchemas for callers that can do without the registry. One that does not answer is no error here.
func (j *Job) LostSchema(ctx context.Context, cluster *kafka.Cluster) error {
	if err := j.checkSchemas(ctx, cluster); health.Halts(err) {
		return err
	}
	return nil
}
