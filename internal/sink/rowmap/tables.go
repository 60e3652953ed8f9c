// Package rowmap turns records into the rows of SQL tables, for every mode that has such tables.
//
// A record moves through it like this:
//
//  1. Tables (this file) makes a Mapper (mapper.go), which finds the target: the table that the record's topic goes to (target.go).
//  2. It decodes the key and the value (mapper.go, keyformat.go), or the change event that they hold (debezium.go).
//  3. If the record's schema has fields that the table lacks, a Migration makes or widens the table (migration.go).
//  4. A binding says which column each field goes to (binding.go), by the sink's config (settings.go).
//  5. A rowBuilder (builder.go) has package cell write each value, and adds the row to a Batch (batch.go).
//     A record that fails on the way is added too, with the reason, and becomes a dead letter (letters.go).
//  6. The entries of one write are sorted into a Change for each table (change.go), which hands out their rows.
//
// A Comparer (compare.go, ids.go) takes the same steps to find out how a table differs from its records.
//
// A processor's input has fixed columns, and its converter (input.go) takes the place of steps 3 and 4.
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

	newConverter func(*Mapper) converter
}

// NewTables takes the table that all topics go to, if there is one, and the names of the sink's own tables.
func NewTables(cfg config.Sink, db dest.Store, registry *registry.Client, only dest.Name, reserved ...string) *Tables {
	return &Tables{&settings{cfg, cfg.Mode != config.ModeAppend}, db, registry, only, reserved, tableConverter}
}

// For names the table that a topic goes to.
func (t *Tables) For(topic string) (name dest.Name, err error) {
	name = t.only
	if name.Table == "" {
		if name, err = ParseTableName(t.db, strings.NewReplacer(".", "_", "-", "_").Replace(topic)); err != nil {
			return name, err
		}
	}
	if listed(t.reserved, name.Table) {
		return name, health.Usagef("table %s is the sink's own", name).WithFix("give the sink another table")
	}
	return name, nil
}

// ParseTableName reads a table's name as SQL has it, and gives the parts without quotes the case that the destination would.
func ParseTableName(dialect dest.Dialect, text string) (dest.Name, error) {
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

// Check describes a table, finds what would stop the sink, and begins its migration.
func (t *Tables) Check(ctx context.Context, name dest.Name, warn func(string)) (*Migration, health.Findings, error) {
	checked := t.newTarget(name)
	found, err := checked.check(ctx, nil, warn)
	return t.NewMigration(name, checked.table()), found, err
}

func (t *Tables) newTarget(name dest.Name) *target { return &target{Tables: t, name: name} }

// Apply runs statements of DDL, one after another.
func Apply(ctx context.Context, db dest.Store, statements []string) error {
	for _, statement := range statements {
		if err := db.Apply(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
