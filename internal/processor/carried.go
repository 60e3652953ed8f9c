package processor

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
)

// carriedSchema is a schema that results on the topic may carry. It is stored in the cursor.
type carriedSchema struct {
	registry.SchemaID
	// Until is where the topic ended when the schema went out of use, or nil while it is in use.
	Until kafka.Offsets `json:"until,omitempty"`
}

// succeed returns the list for results that have the present schemas from the topic's ends on.
func succeed(earlier []carriedSchema, present []registry.SchemaID, ends kafka.Offsets) []carriedSchema {
	all := without(earlier, present)
	for i := range all {
		if all[i].Until == nil {
			all[i].Until = ends
		}
	}
	for _, id := range present {
		all = append(all, carriedSchema{SchemaID: id})
	}
	return all
}

func without(carried []carriedSchema, ids []registry.SchemaID) []carriedSchema {
	return slices.DeleteFunc(carried, func(c carriedSchema) bool { return slices.Contains(ids, c.SchemaID) })
}

// lostSchemas returns those that the registry has lost, unless retention has removed all their results.
func (j *Job) lostSchemas(ctx context.Context, cluster *kafka.Cluster, carried []carriedSchema) (_ []registry.SchemaID, err error) {
	var starts kafka.Offsets
	if slices.ContainsFunc(carried, func(c carriedSchema) bool { return c.Until != nil }) {
		if starts, err = cluster.Starts(ctx, j.Output().Name); err != nil {
			return nil, err
		}
	}
	var ids []registry.SchemaID
	for _, c := range carried {
		if c.Until == nil || starts.Behind(c.Until) > 0 {
			ids = append(ids, c.SchemaID)
		}
	}
	return j.registry.Lost(ctx, ids)
}
