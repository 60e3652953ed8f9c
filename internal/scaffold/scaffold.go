// Package scaffold writes a first config for some tables, from the keys and foreign
// keys in a catalog. It publishes only each table's own ordinary columns. The rest
// is written as comments, which work once the # is removed. It does no I/O.
package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Options is what the catalog cannot tell.
type Options struct {
	Name     string   // of the config
	URL      string   // of the database
	Brokers  []string // localhost:9092 if empty
	Registry string   // http://localhost:8081 if empty
	Entity   string   // made from the table's name if empty; only for a single table
}

const (
	databaseVariable = "DATABASE_URL"
	registryVariable = "REGISTRY_URL"
)

// mayHoldSecret matches too much rather than too little: an address that is
// kept out of the file costs one export.
var mayHoldSecret = regexp.MustCompile(`(?is)://.*:.*@|pass|secret|token|key|%`)

// Export is an environment variable that the written config refers to.
type Export struct {
	Name  string
	Value string // a secret: tell the user what it is, rather than print it
	What  string // as in "the database URL"
}

// Exports returns what must be in the environment for the config to load.
func (o Options) Exports() []Export {
	var exports []Export
	if o.URL == "" || mayHoldSecret.MatchString(o.URL) {
		exports = append(exports, Export{databaseVariable, o.URL, "the database URL"})
	}
	if strings.ContainsAny(o.Registry, "@?") {
		exports = append(exports, Export{registryVariable, o.Registry, "the registry URL"})
	}
	return exports
}

// Summary says what a config publishes of one table, and what it leaves out.
type Summary struct {
	Entity    string
	Published []string // columns
	Exposed   []string // of those, the key's columns that would otherwise be left out
	Columns   []string // that are left out
	Relations []string // the children and lookups, all of which are left out
}

// Config returns the text of a config with an entity for each table. The catalog
// must hold all tables. The text holds no password; see Options.Exports.
func Config(catalog *entity.Catalog, tables []string, opts Options) (string, []Summary, error) {
	plans, err := newPlans(catalog, tables, opts.Entity)
	if err != nil {
		return "", nil, err
	}
	text := write(plans, opts)
	if _, err := resolve(text, catalog, opts); err != nil {
		return "", nil, fmt.Errorf("cannot write a working config: %w", err)
	}
	var summaries []Summary
	for _, p := range plans {
		summaries = append(summaries, p.summary())
	}
	return text, summaries, nil
}

// resolve reads a config as `run` would, so that init never writes a broken one.
func resolve(text string, catalog *entity.Catalog, opts Options) ([]*entity.Entity, error) {
	const sections = config.SourceSection | config.KafkaSection | config.RegistrySection | config.EntitiesSection
	cfg, err := config.Parse("", []byte(text), sections, func(name string) (string, bool) {
		if name == registryVariable {
			return opts.Registry, true
		}
		return cmp.Or(opts.URL, "postgres://"), name == databaseVariable
	}, nil)
	if mistake, ok := errors.AsType[*config.Error](err); ok {
		return nil, health.Usagef("%s", mistake.Message).WithFix("%s", mistake.Fix)
	}
	if err != nil {
		return nil, err
	}
	entities := make([]*entity.Entity, len(cfg.Entities))
	for i, declared := range cfg.Entities {
		if entities[i], err = entity.Resolve(declared, "", catalog); err != nil {
			return nil, fmt.Errorf("entity %s: %w", declared.Name, err)
		}
	}
	return entities, nil
}
