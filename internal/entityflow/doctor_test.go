package entityflow

import (
	"context"
	"slices"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source"
)

// drifted is a database whose one entity has nothing wrong with it but its drift.
type drifted struct {
	source.Database
	entity entity.Entity
}

func (d *drifted) Open(context.Context, string, entity.Memory) (*source.Entity, error) {
	return &source.Entity{Entity: &d.entity, Checker: d}, nil
}

func (*drifted) Check(context.Context) (health.Findings, string, error) { return nil, "", nil }
func (*drifted) Advise(context.Context) (health.Findings, error)        { return nil, nil }

func TestDriftIsAProblemBeforeADeploy(t *testing.T) {
	d := &drifted{entity: entity.Entity{Name: "ad", Config: config.Entity{Format: config.FormatJSON}}}
	d.entity.Drift.Warn("config", "write headline", "title is now headline")
	want := health.Findings{{Check: "config", Level: health.Problem, Message: "title is now headline", Fix: "write headline"}}
	env := &flow.Env{OpenSource: func(*config.Config) (source.Database, error) { return d, nil }}
	if found := (&Entity{env, d.entity.Config}).CheckSource(t.Context(), ""); !slices.Equal(found, want) {
		t.Errorf("got %v, want %v", found, want)
	}
}
