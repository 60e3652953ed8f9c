package rowmap

import (
	"context"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
)

// Tables is the tables that one sink fills. It is safe for concurrent use.
type Tables struct {
	cfg      *settings
	db       dest.Store
	registry *registry.Client
	only     dest.Name // zero for one table for each topic
	reserved []string
}

// NewTables takes the table that all topics go to, if there is one, and the names of the sink's own tables.
func NewTables(cfg config.Sink, db dest.Store, registry *registry.Client, only dest.Name, reserved ...string) *Tables {
	return &Tables{&settings{cfg, cfg.Mode != config.ModeAppend}, db, registry, only, reserved}
}

// For names the table that a topic goes to.
func (t *Tables) For(topic string) (name dest.Name, err error) {
	name = t.only
	if name.Table == "" {
		if name, err = SpellTable(t.db, strings.NewReplacer(".", "_", "-", "_").Replace(topic)); err != nil {
			return name, err
		}
	}
	if listed(t.reserved, name.Table) {
		return name, health.Usagef("table %s is the sink's own", name).WithFix("give the sink another table")
	}
	return name, nil
}

// SpellTable reads a table's name as SQL has it, and spells the parts without quotes as the destination would.
func SpellTable(dialect dest.Dialect, text string) (dest.Name, error) {
	parsed, err := entity.ParseTableName(text)
	if err != nil {
		return dest.Name{}, err
	}
	name := dest.Name{Schema: parsed.Schema, Table: parsed.Name}
	for _, part := range []*string{&name.Schema, &name.Table} {
		if *part == "" {
			continue
		}
		spelt, err := dialect.Identifier(*part)
		if err != nil {
			return dest.Name{}, health.Usagef("%w", err).WithFix("give the sink another table")
		}
		if !strings.Contains(text, `"`+strings.ReplaceAll(*part, `"`, `""`)+`"`) {
			*part = spelt
		}
	}
	return name, nil
}

// Check describes a table, and finds what would stop the sink. The table is nil if it does not exist.
func (t *Tables) Check(ctx context.Context, name dest.Name, warn func(string)) (*dest.Table, health.Findings, error) {
	checked := t.target(name)
	found, err := checked.check(ctx, nil, warn)
	return checked.table(), found, err
}

func (t *Tables) target(name dest.Name) *target { return &target{cfg: t.cfg, db: t.db, name: name} }

// Apply runs statements of DDL, one after another.
func Apply(ctx context.Context, db dest.Store, statements []string) error {
	for _, statement := range statements {
		if err := db.Apply(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
