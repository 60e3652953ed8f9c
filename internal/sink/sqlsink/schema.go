package sqlsink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/sink"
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

// Staging lays out the table in which a target's rows are staged.
type Staging interface {
	// StagingScript returns the DDL for a migration. Unless describe is set, it assumes that there is no such table yet.
	StagingScript(ctx context.Context, m *rowmap.Migration, describe bool) ([]string, error)
	// CheckStaging returns what would keep its fields from being staged.
	CheckStaging(ctx context.Context, m *rowmap.Migration) error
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
		table, err = rowmap.ParseTableName(store, cfg.Table)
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

// Check implements dest.Replica.
func (s *Schema) Check(ctx context.Context) (found health.Findings) {
	switch isSetUp, err := s.IsSetUp(ctx); {
	case !found.Add("destination", err):
	case isSetUp:
		found.Pass("destination", "reachable, with the tables %s and %s", s.own.Offsets, s.own.Letters)
	case s.cfg.Create:
		found.Pass("destination", "reachable; `run` will create the tables %s and %s", s.own.Offsets, s.own.Letters)
	default:
		found.Add("destination", s.errNotSetUp())
	}
	return found
}

// CheckTopic implements sink.Mode.
func (s *Schema) CheckTopic(ctx context.Context, found *health.Findings, v *sink.Snapshot, topic string) {
	name, err := s.Tables.For(topic)
	if !found.Add("table", err) {
		return
	}
	m, more, err := s.Tables.Check(ctx, name, func(message string) {
		found.Warn("table", "add the columns _topic, _partition and _offset, or list the sink's columns", "%s", message)
	})
	*found = append(*found, more...)
	if !found.Add("table", err) {
		return
	}
	var existing string
	if m.Exists {
		existing = m.Table.Name.String()
	}
	v.CheckTopic(ctx, found, topic, existing)

	if s.hasSchemas() {
		err = m.IncludeTopic(ctx, v, topic)
	}
	switch {
	case errors.Is(err, rowmap.ErrSkipped):
		return
	case err != nil && health.KindOf(err) == health.Park:
		found.Warn("schemas", "check the sink's format, key and rename", "records of topic %s would be refused: %v", topic, err)
		return
	case !found.Add("schemas", err):
		return
	}
	if s.Staging != nil {
		found.Add("staging", s.Staging.CheckStaging(ctx, m))
	}
	if !s.cfg.Create {
		found.Add("table", m.Refusal())
	} else if len(m.Statements()) > 0 {
		found.Pass("table", "`run` will create or widen %s, as `sinks print` shows", name)
	}
	for _, field := range m.UnknownFields() {
		found.Warn("schemas", "correct the sink's columns or rename", "no schema of topic %s has a field %s", topic, field)
	}
}

// hasSchemas reports whether the records say what their table should look like.
func (s *Schema) hasSchemas() bool { return s.cfg.Format == config.FormatAvro || s.cfg.Debezium }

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

	var migrations []*rowmap.Migration
	byName := map[dest.Name]*rowmap.Migration{}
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
			byName[name] = s.Tables.NewMigration(name, existing)
			migrations = append(migrations, byName[name])
		}
		if !s.hasSchemas() {
			if !byName[name].Exists {
				note("write table %s yourself: JSON has no schema to make it from", name)
			}
			continue
		}
		known := len(byName[name].Fields)
		switch err := byName[name].IncludeTopic(ctx, v, topic); {
		case err != nil && health.KindOf(err) != health.Park:
			return script, err
		case err != nil:
			note("topic %s: %v", topic, err)
		case len(byName[name].Fields) == known:
			note("topic %s has no schema and no record yet, so table %s is left out", topic, name)
		}
	}
	for _, m := range migrations {
		script.Statements = append(script.Statements, m.Statements()...)
		if s.Staging == nil {
			continue
		}
		staging, err := s.Staging.StagingScript(ctx, m, unreachable == nil)
		if err != nil {
			note("%v", err)
		}
		script.Statements = append(script.Statements, staging...)
	}
	return script, nil
}
