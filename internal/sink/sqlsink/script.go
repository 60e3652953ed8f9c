package sqlsink

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// Script is the DDL that a sink needs.
type Script struct {
	Sink       string   `json:"sink"`
	Statements []string `json:"statements"`
	Notes      []string `json:"notes"` // on what the statements leave out
}

// Script covers every registered version of each topic's schema. For a table
// that exists, it has only the columns that are missing. It changes nothing.
func (s *Schema) Script(ctx context.Context, of *sink.Sink, cluster *kafka.Cluster) (Script, error) {
	script := Script{Sink: s.cfg.Name, Statements: s.store.Setup(), Notes: []string{}}
	note := func(format string, args ...any) { script.Notes = append(script.Notes, fmt.Sprintf(format, args...)) }
	found, err := of.Topics(ctx, cluster)
	if err != nil {
		return script, err
	}
	topics := s.cfg.Topics
	if topics == nil {
		topics = slices.Sorted(maps.Keys(found))
	}
	v := &sink.Snapshot{Cluster: cluster, Topics: found}
	isSetUp, unreachable := s.IsSetUp(ctx)
	if isSetUp {
		v.Cursors, _ = of.StoredCursors(ctx) // Without them, the topics show how their keys are written.
	}
	if unreachable != nil {
		note("this assumes that no table exists yet, because the destination could not be read: %v", unreachable)
	}

	var plans []*rowmap.TablePlan
	byName, filled := map[dest.Name]*rowmap.TablePlan{}, map[*rowmap.TablePlan][]string{}
	for _, topic := range topics {
		name, err := s.Tables.For(topic)
		if err != nil {
			return script, err
		}
		if byName[name] == nil {
			var existing *dest.Table
			if unreachable == nil {
				if existing, err = s.store.Describe(ctx, name); err != nil {
					return script, err
				}
			}
			byName[name] = s.Tables.NewPlan(name, existing)
			plans = append(plans, byName[name])
		}
		if !s.hasSchemas() {
			if !byName[name].Exists {
				note("write table %s yourself: JSON has no schema to make it from", name)
			}
			continue
		}
		switch fields, err := s.Tables.IncludeTopic(ctx, byName[name], v, topic); {
		case err != nil && health.KindOf(err) != health.Park:
			return script, err
		case err != nil:
			note("topic %s: %v", topic, err)
		case len(fields) == 0:
			note("topic %s has no schema and no record yet, so table %s is left out", topic, name)
		default:
			filled[byName[name]] = append(filled[byName[name]], fields...)
		}
	}
	for _, p := range plans {
		script.Statements = append(script.Statements, p.Statements()...)
		if s.Staging == nil {
			continue
		}
		staging, err := s.Staging.StagingScript(ctx, p, filled[p], unreachable == nil)
		if err != nil {
			note("%v", err)
		}
		script.Statements = append(script.Statements, staging...)
	}
	return script, nil
}
