package rowmap

import (
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
)

// maxColumns keeps a run of strange schemas from using up what a table may have.
const maxColumns = 1000

// PrintFix is the fix for DDL that a sink needs and may not run.
const PrintFix = "have a DBA run the script from `auditrelay sinks print`"

// Migration is a table on its way to holding some schemas. Making it does no I/O.
type Migration struct {
	*Tables
	Table  dest.Table // as it is to be
	Exists bool
	Fields []string // of the topics that it includes

	had     int  // how many of the columns exist
	blocked bool // some new column is more than a nicety
}

// NewMigration begins with a table as it exists, or with nil if it does not.
func (t *Tables) NewMigration(name dest.Name, existing *dest.Table) *Migration {
	p := &Migration{Tables: t, Table: dest.Table{Name: name}, Exists: existing != nil}
	if p.Exists {
		p.Table = *existing
		p.Table.Columns = slices.Clone(existing.Columns)
		p.had = len(existing.Columns)
	}
	return p
}

// include adds the columns that a record needs. Its errors are Park errors.
func (p *Migration) include(key, value record.Flat) error {
	keyFields, valueFields := p.cfg.keyFields(p.Table.Name, key), p.cfg.valueFields(p.Table.Name, value)
	if p.cfg.mirror && !p.Exists && p.Table.Keys == nil {
		if err := p.chooseKey(keyFields, valueFields); err != nil {
			return err
		}
	}
	var wanted []record.Field
	// A mirror's key has its columns by now.
	if !p.cfg.keyedByRecord() && (key.Shape == nil || !key.Shape.Bare || !p.cfg.mirror) {
		for _, f := range keyFields {
			wanted = append(wanted, p.typedByValue(f, valueFields))
		}
	}
	for _, f := range append(wanted, valueFields...) {
		if p.cfg.picks(f.Name) {
			if err := p.add(f, f.Name != bareKey || p.cfg.names(f.Name)); err != nil {
				return err
			}
		}
	}
	for i, f := range positions() {
		usual := i < 3 && !p.cfg.mirror && p.cfg.Columns == nil
		if usual || p.cfg.names(f.Name) {
			if err := p.add(f, p.cfg.names(f.Name)); err != nil {
				return err
			}
		}
	}
	if p.cfg.Debezium && !p.cfg.mirror {
		for _, f := range marks() {
			if err := p.add(f, true); err != nil {
				return err
			}
		}
	}
	return p.partition()
}

// typedByValue prefers the value's field, if it goes to the same column.
func (p *Migration) typedByValue(f record.Field, valueFields []record.Field) record.Field {
	columnOf := func(v *record.Field) string { return p.cfg.columnName(v.Name) }
	if at := record.Match(valueFields, columnOf, columnOf(&f)); at >= 0 {
		f.Type = valueFields[at].Type
	}
	return f
}

func (p *Migration) chooseKey(keyFields, valueFields []record.Field) error {
	chosen := keyFields
	if p.cfg.Key != nil {
		chosen = nil
		envelope := positions()
		all := slices.Concat(valueFields, keyFields, envelope[:])
		for _, name := range p.cfg.Key {
			at := record.Match(all, func(f *record.Field) string { return f.Name }, name)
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
		if len(p.Table.Columns) == len(key) {
			return health.Parkf("two fields of the key go to column %s; rename one", p.cfg.columnName(f.Name))
		}
		column := &p.Table.Columns[len(key)]
		column.NotNull = true
		key = append(key, column.Name)
	}
	p.Table.Keys = [][]string{key}
	return nil
}

func (p *Migration) add(f record.Field, needed bool) error {
	if p.cfg.columnOf(p.Table.Columns, f.Name, f.Aliases...) >= 0 {
		return nil
	}
	name, err := p.db.Identifier(p.newColumnName(f.Name))
	if err != nil {
		return fmt.Errorf("%w; rename the field, or leave it out of columns", err)
	}
	if len(p.Table.Columns) >= maxColumns {
		return health.Parkf("table %s would have more than %d columns", p.Table.Name, maxColumns)
	}
	p.Table.Columns = append(p.Table.Columns, dest.Column{Name: name, Type: f.Type})
	p.blocked = p.blocked || needed
	return nil
}

// newColumnName gives address.city the column address_city, which needs no quotes.
func (p *Migration) newColumnName(field string) string {
	if p.cfg.renameOf(field) >= 0 {
		return p.cfg.columnName(field)
	}
	return strings.ReplaceAll(field, ".", "_")
}

// partition divides a new table by time, if it has the column. A pattern takes in
// all sorts of tables, so one without the column is simply not partitioned.
func (p *Migration) partition() error {
	if p.Exists || p.cfg.PartitionBy.Field == "" {
		return nil
	}
	at := p.cfg.columnOf(p.Table.Columns, p.cfg.PartitionBy.Field)
	if at < 0 {
		return nil
	}
	c := p.Table.Columns[at]
	if kind := c.Type.Kind; kind != row.Date && kind != row.Timestamp && kind != row.LocalTimestamp {
		return health.Stopf("table %s cannot be partitioned by %s, which is a %s", p.Table.Name, c.Name, kind).
			WithFix("name a date or a timestamp in partition_by, or make this table yourself")
	}
	p.Table.Partition = &dest.Partitioning{Column: c.Name, Period: dest.Day}
	if p.cfg.PartitionBy.Month {
		p.Table.Partition.Period = dest.Month
	}
	return nil
}

// Statements returns the DDL that carries the migration out.
func (p *Migration) Statements() []string {
	if !p.Exists && len(p.Table.Columns) > 0 {
		return []string{p.db.Create(&p.Table)}
	}
	return sqltext.Map(p.Table.Columns[p.had:], func(c dest.Column) string { return p.db.AddColumn(p.Table.Name, c) })
}

// Refusal is the error of a sink that needs the migration and may not carry it out.
func (p *Migration) Refusal() error {
	switch {
	case len(p.Table.Columns) == p.had || p.Exists && !p.blocked:
		return nil
	case !p.Exists:
		return health.Stopf("table %s does not exist, and create is false", p.Table.Name).WithFix(PrintFix)
	}
	return health.Stopf("table %s lacks the columns %q, and create is false", p.Table.Name, namesOf(p.Table.Columns[p.had:])).
		WithFix(PrintFix + ", or list the fields that you want in the sink's columns")
}

// StagedColumns returns the key and the columns that a staging table needs, given the one that exists, if any. Of an existing
// target it takes the columns that fields go to, since the others are someone else's. JSON has no schema that would tell them apart.
func (p *Migration) StagedColumns(staging *dest.Table) (key []string, columns []dest.Column, err error) {
	filled := func(column int) bool {
		if p.cfg.Format == config.FormatJSON && p.Fields == nil {
			return staging == nil && (p.cfg.Columns == nil || p.takes(p.cfg.Columns, column))
		}
		return column >= p.had || p.takes(p.Fields, column)
	}
	isDateInKey := func(c dest.Column) bool {
		return p.Table.Partition != nil && c.NotNull && c.Name == p.Table.Partition.Column
	}
	t := &target{Tables: p.Tables, keyedByDate: !p.Exists || staging != nil && slices.ContainsFunc(staging.Columns, isDateInKey)}
	l := &layout{Table: &p.Table}
	if l.key, err = t.keyOf(l.Table); err != nil {
		return nil, nil, err
	}
	for i, c := range p.Table.Columns {
		if slices.Contains(l.key, i) || filled(i) && !c.Generated {
			columns = append(columns, c)
		}
	}
	return l.keyNames(), columns, nil
}

// takes reports whether one of some fields goes to a column.
func (p *Migration) takes(fields []string, column int) bool {
	return slices.ContainsFunc(fields, func(f string) bool { return p.cfg.picks(f) && p.cfg.columnOf(p.Table.Columns, f) == column })
}
