// Package scaffold writes a first config for some tables, from the keys and foreign
// keys in a catalog. It publishes only each table's own ordinary columns. The rest
// is written as comments, which work once the # is removed. It does no I/O.
package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/xslices"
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
	drafts, err := newDrafts(catalog, tables, opts.Entity)
	if err != nil {
		return "", nil, err
	}
	text := write(drafts, opts)
	if _, err := resolve(text, catalog, opts); err != nil {
		return "", nil, fmt.Errorf("cannot write a working config: %w", err)
	}
	return text, xslices.Map(drafts, (*draft).summary), nil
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
	if mistake, ok := errors.AsType[*config.Error](err); ok { // every error is one
		return nil, health.Usagef("%s", mistake.Message).WithFix("%s", mistake.Fix)
	}
	entities := make([]*entity.Entity, len(cfg.Entities))
	for i, declared := range cfg.Entities {
		if entities[i], err = entity.Resolve(declared, "", catalog); err != nil {
			return nil, fmt.Errorf("entity %s: %w", declared.Name, err)
		}
	}
	return entities, nil
}

// draft is what the config will say of its entity.
type draft struct {
	name       string
	root       *node
	key        []string
	auditTable string   // "" for the default
	auditKey   []string // nil for the default
	ownSchema  string   // see entity.Catalog
	adopted    bool     // the audit table exists already
}

func newDrafts(catalog *entity.Catalog, tableNames []string, entityFlag string) ([]*draft, error) {
	if entityFlag != "" && len(tableNames) > 1 {
		return nil, health.Usagef("--entity can name only one entity, and there are %d tables", len(tableNames)).
			WithFix("leave it out, and change the names in the config")
	}
	var drafts []*draft
	for _, text := range tableNames {
		table, err := catalog.Table(text)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(drafts, func(p *draft) bool { return p.root.table == table }) {
			return nil, health.Usagef("table %s is given twice", table.Name).WithFix("give each --table once")
		}
		name := cmp.Or(entityFlag, entityName(table.Name.Name))
		if slices.ContainsFunc(drafts, func(p *draft) bool { return strings.EqualFold(p.name, name) }) {
			name = entityName(table.Name.Schema + "_" + table.Name.Name)
		}
		p, err := newDraft(catalog, table, name)
		if err != nil {
			return nil, err
		}
		drafts = append(drafts, p)
	}
	return drafts, nil
}

func newDraft(catalog *entity.Catalog, table *entity.Table, name string) (*draft, error) {
	p := &draft{ownSchema: catalog.OwnSchema, name: name}
	if !legalEntityName.MatchString(p.name) {
		return nil, health.Usagef("%q cannot name an entity", p.name).
			WithFix("start with a letter, and use at most %d ASCII letters, digits and _", maxEntityName)
	}
	if table.View {
		return nil, health.Usagef("%s is not a table, so it cannot have audit triggers", table.Name).
			WithFix("name the main table behind it; fetch.sql can then read the view")
	}
	if err := p.chooseKey(table); err != nil {
		return nil, err
	}
	p.chooseAudit(catalog, table)
	p.root = &node{table: table}
	newExplorer(catalog).explore(p.root)
	return p, nil
}

func (p *draft) summary() Summary {
	s := Summary{Entity: p.name}
	for _, c := range p.root.table.Columns {
		private := p.root.leftOut(c) != ""
		if private && !slices.Contains(p.key, c.Name) {
			s.Columns = append(s.Columns, yamlName(c.Name))
			continue
		}
		s.Published = append(s.Published, yamlName(c.Name))
		if private {
			s.Exposed = append(s.Exposed, yamlName(c.Name))
		}
	}
	for _, nested := range p.root.nested {
		s.Relations = append(s.Relations, yamlName(nested.name))
	}
	return s
}

// try resolves the bare entity, which leaves the rules for keys and audit tables
// to package entity.
func (p *draft) try(table *entity.Table, others ...*entity.Table) (*entity.Entity, error) {
	return entity.Resolve(config.Entity{
		Name:  p.name,
		Node:  config.Node{Table: table.Name.String()},
		Key:   p.key,
		Audit: config.Audit{Table: cmp.Or(p.auditTable, p.name+"Audit"), ID: p.name + "AuditId", Key: p.auditKey, Date: "auditDate"},
	}, "", &entity.Catalog{Tables: append([]*entity.Table{table}, others...), OwnSchema: p.ownSchema})
}

// chooseKey takes the primary key, or else the narrowest unique index that can
// be a Kafka key.
func (p *draft) chooseKey(table *entity.Table) error {
	candidates := slices.SortedStableFunc(slices.Values(table.Unique), func(a, b []string) int { return len(a) - len(b) })
	if len(table.PrimaryKey) > 0 {
		candidates = slices.Insert(candidates, 0, table.PrimaryKey)
	}
	var first error
	for _, p.key = range candidates {
		// The audit table's columns are in lower case, where a composite key's own
		// names can collide with each other, or with the id and the date.
		numbered := make([]string, len(p.key))
		for i := range numbered {
			numbered[i] = fmt.Sprintf("key%d", i+1)
		}
		var err error
		for _, p.auditKey = range [][]string{nil, numbered} {
			if _, err = p.try(table); err == nil {
				return nil
			}
		}
		first = cmp.Or(first, err)
	}
	if len(table.PrimaryKey) > 0 {
		return first
	}
	return health.Usagef("table %s has no primary key, and no unique index on NOT NULL columns that could stand in for one", table.Name).
		WithFix("add a primary key, or such an index (it becomes key: [column, …] in the config), and run init again")
}

// chooseAudit finds a name that is free, or that an audit table of exactly our
// shape has. Triggers must not write to a table that merely has the name.
func (p *draft) chooseAudit(catalog *entity.Catalog, table *entity.Table) {
	named := func(name string) []*entity.Table {
		return slices.DeleteFunc(slices.Clone(catalog.Tables), func(t *entity.Table) bool {
			searched := strings.EqualFold(t.Name.Schema, table.Name.Schema) || strings.EqualFold(t.Name.Schema, catalog.OwnSchema)
			return !searched || !strings.EqualFold(t.Name.Name, name)
		})
	}
	for n := 2; ; n++ {
		name := cmp.Or(p.auditTable, p.name+"Audit")
		existing := named(name)
		if len(existing) == 0 && len(named(name+"queue")) == 0 {
			return
		}
		if e, err := p.try(table, existing...); err == nil && hasOurShape(e) {
			p.adopted = true
			return
		}
		p.auditTable = fmt.Sprintf("%sAudit%d", p.name, n)
	}
}

func hasOurShape(e *entity.Entity) bool {
	table := e.Audit.Existing
	if table == nil || table.View || len(table.Columns) != 2+len(e.KeyColumns) {
		return false
	}
	return slices.EqualFunc(e.Audit.Key, e.KeyColumns, func(name string, key *entity.Column) bool {
		return e.Audit.Column(name).Type.Kind == key.Type.Kind
	})
}
