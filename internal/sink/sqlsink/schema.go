package sqlsink

import (
	"context"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// Schema is a sink's tables: its own, which hold offsets and letters, and those that it fills.
// It is the part of dest.Replica and sink.Mode that a database and a warehouse have in common.
type Schema struct {
	dest.LetterStore
	Tables *rowmap.Tables
	// Staging is set by a warehouse, which has more tables than a database.
	Staging Staging

	cfg   config.Sink
	store dest.Store
	own   dest.Options
}

// Staging plans the table in which a target's rows are staged.
type Staging interface {
	// StagingScript returns the DDL for the fields of a plan. Unless describe is set, it assumes that there is no such table yet.
	StagingScript(ctx context.Context, p *rowmap.TablePlan, fields []string, describe bool) ([]string, error)
	// CheckStaging returns what would keep those fields from being staged.
	CheckStaging(ctx context.Context, p *rowmap.TablePlan, fields []string) error
}

// Open opens a sink's database or warehouse. It does no I/O.
func Open[S dest.Store](env *flow.Env, cfg config.Sink, open func(dest.Options) (S, error)) (store S, _ *Schema, err error) {
	var table dest.Name
	options := func() dest.Options {
		prefix := strings.ToLower(strings.ReplaceAll(env.Config.Name, "-", "_")) + "_sink_"
		own := func(name string) dest.Name { return dest.Name{Schema: table.Schema, Table: prefix + name} }
		return dest.Options{
			URL: cfg.URL, Sink: strings.ToLower(cfg.Name), Offsets: own("offsets"), Letters: own("dead_letters"),
			Merges: own("merges"), Staging: cfg.Staging.Schema, Workers: cfg.Merge.Loaders + cfg.Merge.Mergers,
		}
	}
	store, err = open(options())
	if err == nil && cfg.Table != "" {
		// The sink's own tables go beside the one that it fills, and only the destination can say how their schema is spelt.
		table, err = rowmap.SpellTable(store, cfg.Table)
		store.Close()
		if err == nil {
			store, err = open(options())
		}
	}
	return store, newSchema(cfg, store, env.Registry, options(), table), err
}

func newSchema(cfg config.Sink, store dest.Store, registry *registry.Client, own dest.Options, table dest.Name) *Schema {
	tables := rowmap.NewTables(cfg, store, registry, table, own.Offsets.Table, own.Letters.Table, own.Merges.Table)
	return &Schema{LetterStore: store, Tables: tables, cfg: cfg, store: store, own: own}
}

// Table implements sink.Mode.
func (s *Schema) Table(topic string) (string, error) {
	name, err := s.Tables.For(topic)
	return name.String(), err
}

// IsSetUp reports whether the sink's own tables exist.
func (s *Schema) IsSetUp(ctx context.Context) (bool, error) {
	own := []dest.Name{s.own.Offsets, s.own.Letters}
	if s.Staging != nil {
		own = append(own, s.own.Merges)
	}
	for _, name := range own {
		if table, err := s.store.Describe(ctx, name); table == nil {
			return false, err
		}
	}
	return true, nil
}

// SetUp makes the sink's own tables, if they are missing.
func (s *Schema) SetUp(ctx context.Context) error {
	switch done, err := s.IsSetUp(ctx); {
	case err != nil:
		return err
	case s.cfg.Create && (!done || s.Staging != nil): // Sinks share those tables, but not a staging schema.
		return rowmap.Apply(ctx, s.store, s.store.Setup())
	case !done:
		return s.errNotSetUp()
	default:
		return nil
	}
}

func (s *Schema) errNotSetUp() error {
	return health.Stopf("one of the sink's own tables, such as %s, does not exist, and create is false", s.own.Offsets).
		WithFix(rowmap.PrintFix)
}
