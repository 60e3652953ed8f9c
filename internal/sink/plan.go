package sink

import (
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
)

// maxColumns keeps a run of strange schemas from using up what a table may have.
const maxColumns = 1000

// plan is a table on its way to holding some schemas. Making it does no I/O.
type plan struct {
	*Sink
	table   dest.Table
	exists  bool
	had     int  // how many of the columns exist
	blocked bool // some new column is more than a nicety

	keyFormats keyFormats // as stored, for reading a sample
}

func (s *Sink) newPlan(name dest.Name, existing *dest.Table) *plan {
	p := &plan{Sink: s, table: dest.Table{Name: name}}
	if existing != nil {
		p.table, p.exists, p.had = *existing, true, len(existing.Columns)
		p.table.Columns = slices.Clone(existing.Columns)
	}
	return p
}

// include adds the columns that a record needs. Its errors are Park errors.
func (p *plan) include(key, value record.Flat) error {
	keyFields, valueFields := p.keyFields(p.table.Name, key), p.valueFields(p.table.Name, value)
	if p.mirrors() && !p.exists && p.table.Keys == nil {
		if err := p.chooseKey(keyFields, valueFields); err != nil {
			return err
		}
	}
	var wanted []record.Field
	// A mirror's key has its columns by now.
	if !p.keyedByRecord() && (key.Shape == nil || !key.Shape.Bare || !p.mirrors()) {
		for _, f := range keyFields {
			wanted = append(wanted, p.typedByValue(f, valueFields))
		}
	}
	for _, f := range append(wanted, valueFields...) {
		if p.picks(f.Name) {
			if err := p.add(f, f.Name != bareKey || p.names(f.Name)); err != nil {
				return err
			}
		}
	}
	for i, f := range positions() {
		usual := i < 3 && !p.mirrors() && p.cfg.Columns == nil
		if usual || p.names(f.Name) {
			if err := p.add(f, p.names(f.Name)); err != nil {
				return err
			}
		}
	}
	if p.cfg.Debezium && !p.mirrors() {
		for _, f := range marks() {
			if err := p.add(f, true); err != nil {
				return err
			}
		}
	}
	return p.partition()
}

// typedByValue prefers the value's field, if it goes to the same column.
func (p *plan) typedByValue(f record.Field, valueFields []record.Field) record.Field {
	if at := match(valueFields, func(v record.Field) string { return p.columnName(v.Name) }, p.columnName(f.Name)); at >= 0 {
		f.Type = valueFields[at].Type
	}
	return f
}

func (p *plan) chooseKey(keyFields, valueFields []record.Field) error {
	chosen := keyFields
	if p.cfg.Key != nil {
		chosen = nil
		envelope := positions()
		all := slices.Concat(valueFields, keyFields, envelope[:])
		for _, name := range p.cfg.Key {
			at := match(all, func(f record.Field) string { return f.Name }, name)
			if at < 0 {
				return health.Parkf("the record has no field %s, which key names", name)
			}
			chosen = append(chosen, all[at])
		}
	}
	if len(chosen) == 0 {
		return health.Parkf("the record has no key; name the fields that identify a row in the sink's key")
	}
	var key []string
	for _, f := range chosen {
		if err := p.add(p.typedByValue(f, valueFields), true); err != nil {
			return err
		}
		if len(p.table.Columns) == len(key) {
			return health.Parkf("two fields of the key go to column %s; rename one", p.columnName(f.Name))
		}
		column := &p.table.Columns[len(key)]
		column.NotNull, key = true, append(key, column.Name)
	}
	p.table.Keys = [][]string{key}
	return nil
}

func (p *plan) add(f record.Field, needed bool) error {
	if p.columnOf(p.table.Columns, f.Name, f.Aliases...) >= 0 {
		return nil
	}
	name, err := p.db.Identifier(p.newColumnName(f.Name))
	if err != nil {
		return fmt.Errorf("%w; rename the field, or leave it out of columns", err)
	}
	if len(p.table.Columns) >= maxColumns {
		return health.Parkf("table %s would have more than %d columns", p.table.Name, maxColumns)
	}
	p.table.Columns, p.blocked = append(p.table.Columns, dest.Column{Name: name, Type: f.Type}), p.blocked || needed
	return nil
}

// newColumnName gives address.city the column address_city, which needs no quotes.
func (p *plan) newColumnName(field string) string {
	if p.renameOf(field) >= 0 {
		return p.columnName(field)
	}
	return strings.ReplaceAll(field, ".", "_")
}

// statements returns the DDL that carries the plan out.
func (p *plan) statements() []string {
	if !p.exists && len(p.table.Columns) > 0 {
		return []string{p.db.Create(&p.table)}
	}
	var statements []string
	for _, column := range p.table.Columns[p.had:] {
		statements = append(statements, p.db.AddColumn(p.table.Name, column))
	}
	return statements
}

// refusal is the error of a sink that needs the plan and may not carry it out.
func (p *plan) refusal() error {
	switch {
	case len(p.table.Columns) == p.had || p.exists && !p.blocked:
		return nil
	case !p.exists:
		return health.Stopf("table %s does not exist, and create is false", p.table.Name).WithFix(printFix)
	}
	var names []string
	for _, column := range p.table.Columns[p.had:] {
		names = append(names, column.Name)
	}
	return health.Stopf("table %s lacks the columns %q, and create is false", p.table.Name, names).
		WithFix(printFix + ", or list the fields that you want in the sink's columns")
}
