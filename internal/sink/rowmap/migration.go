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
	"github.com/auditrelay/auditrelay/internal/xslices"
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
	mig := &Migration{Tables: t, Table: dest.Table{Name: name}, Exists: existing != nil}
	if mig.Exists {
		mig.Table = *existing
		mig.Table.Columns = slices.Clone(existing.Columns)
		mig.had = len(existing.Columns)
	}
	return mig
}

// include adds the columns that a record needs. Its errors are Park errors.
func (mig *Migration) include(key, value record.Flat) error {
	keyFields, valueFields := mig.cfg.keyFields(mig.Table.Name, key), mig.cfg.valueFields(mig.Table.Name, value)
	if mig.cfg.mirror && !mig.Exists && mig.Table.Keys == nil {
		if err := mig.chooseKey(keyFields, valueFields); err != nil {
			return err
		}
	}
	var wanted []record.Field
	// A mirror's key has its columns by now.
	if !mig.cfg.keyedByRecord() && (key.Shape == nil || !key.Shape.Bare || !mig.cfg.mirror) {
		for _, f := range keyFields {
			wanted = append(wanted, mig.typedByValue(f, valueFields))
		}
	}
	for _, f := range append(wanted, valueFields...) {
		if mig.cfg.picks(f.Name) {
			if err := mig.add(f, f.Name != bareKey || mig.cfg.names(f.Name)); err != nil {
				return err
			}
		}
	}
	for i, f := range positions() {
		usual := i < 3 && !mig.cfg.mirror && mig.cfg.Columns == nil
		if usual || mig.cfg.names(f.Name) {
			if err := mig.add(f, mig.cfg.names(f.Name)); err != nil {
				return err
			}
		}
	}
	if mig.cfg.Debezium && !mig.cfg.mirror {
		for _, f := range marks() {
			if err := mig.add(f, true); err != nil {
				return err
			}
		}
	}
	return mig.partition()
}

// typedByValue prefers the value's field, if it goes to the same column.
func (mig *Migration) typedByValue(f record.Field, valueFields []record.Field) record.Field {
	columnOf := func(v *record.Field) string { return mig.cfg.columnName(v.Name) }
	if at := record.Match(valueFields, columnOf, columnOf(&f)); at >= 0 {
		f.Type = valueFields[at].Type
	}
	return f
}

func (mig *Migration) chooseKey(keyFields, valueFields []record.Field) error {
	chosen := keyFields
	if mig.cfg.Key != nil {
		chosen = nil
		envelope := positions()
		all := slices.Concat(valueFields, keyFields, envelope[:])
		for _, name := range mig.cfg.Key {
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
		if err := mig.add(mig.typedByValue(f, valueFields), true); err != nil {
			return err
		}
		if len(mig.Table.Columns) == len(key) {
			return health.Parkf("two fields of the key go to column %s; rename one", mig.cfg.columnName(f.Name))
		}
		column := &mig.Table.Columns[len(key)]
		column.NotNull = true
		key = append(key, column.Name)
	}
	mig.Table.Keys = [][]string{key}
	return nil
}

func (mig *Migration) add(f record.Field, needed bool) error {
	if mig.cfg.columnOf(mig.Table.Columns, f.Name, f.Aliases...) >= 0 {
		return nil
	}
	name, err := mig.db.Identifier(mig.newColumnName(f.Name))
	if err != nil {
		return fmt.Errorf("%w; rename the field, or leave it out of columns", err)
	}
	if len(mig.Table.Columns) >= maxColumns {
		return health.Parkf("table %s would have more than %d columns", mig.Table.Name, maxColumns)
	}
	mig.Table.Columns = append(mig.Table.Columns, dest.Column{Name: name, Type: f.Type})
	mig.blocked = mig.blocked || needed
	return nil
}

// newColumnName gives address.city the column address_city, which needs no quotes.
func (mig *Migration) newColumnName(field string) string {
	if mig.cfg.renameOf(field) >= 0 {
		return mig.cfg.columnName(field)
	}
	return strings.ReplaceAll(field, ".", "_")
}

// partition divides a new table by time, if it has the column. A pattern takes in
// all sorts of tables, so one without the column is simply not partitioned.
func (mig *Migration) partition() error {
	if mig.Exists || mig.cfg.PartitionBy.Field == "" {
		return nil
	}
	at := mig.cfg.columnOf(mig.Table.Columns, mig.cfg.PartitionBy.Field)
	if at < 0 {
		return nil
	}
	c := mig.Table.Columns[at]
	if kind := c.Type.Kind; kind != row.Date && kind != row.Timestamp && kind != row.LocalTimestamp {
		return health.Stopf("table %s cannot be partitioned by %s, which is a %s", mig.Table.Name, c.Name, kind).
			WithFix("name a date or a timestamp in partition_by, or make this table yourself")
	}
	mig.Table.Partition = &dest.Partitioning{Column: c.Name, Period: dest.Day}
	if mig.cfg.PartitionBy.Month {
		mig.Table.Partition.Period = dest.Month
	}
	return nil
}

// Statements returns the DDL that carries the migration out.
func (mig *Migration) Statements() []string {
	if !mig.Exists && len(mig.Table.Columns) > 0 {
		return []string{mig.db.Create(&mig.Table)}
	}
	return xslices.Map(mig.Table.Columns[mig.had:], func(c dest.Column) string { return mig.db.AddColumn(mig.Table.Name, c) })
}

// Refusal is the error of a sink that needs the migration and may not carry it out.
func (mig *Migration) Refusal() error {
	switch {
	case len(mig.Table.Columns) == mig.had || mig.Exists && !mig.blocked:
		return nil
	case !mig.Exists:
		return health.Stopf("table %s does not exist, and create is false", mig.Table.Name).WithFix(PrintFix)
	}
	return health.Stopf("table %s lacks the columns %q, and create is false", mig.Table.Name, namesOf(mig.Table.Columns[mig.had:])).
		WithFix(PrintFix + ", or list the fields that you want in the sink's columns")
}

// StagedColumns returns the key and the columns that a staging table needs, given the one that exists, if any. Of an existing
// target it takes the columns that fields go to, since the others are someone else's. JSON has no schema that would tell them apart.
func (mig *Migration) StagedColumns(staging *dest.Table) (key []string, columns []dest.Column, err error) {
	filled := func(column int) bool {
		if mig.cfg.Format == config.FormatJSON && mig.Fields == nil {
			return staging == nil && (mig.cfg.Columns == nil || mig.takes(mig.cfg.Columns, column))
		}
		return column >= mig.had || mig.takes(mig.Fields, column)
	}
	t := &target{Tables: mig.Tables, keyedByDate: !mig.Exists || hasDateInKey(&mig.Table, staging)}
	l := &layout{Table: &mig.Table}
	if l.key, err = t.keyOf(l.Table); err != nil {
		return nil, nil, err
	}
	for i, c := range mig.Table.Columns {
		if slices.Contains(l.key, i) || filled(i) && !c.Generated {
			columns = append(columns, c)
		}
	}
	return l.keyNames(), columns, nil
}

// takes reports whether one of some fields goes to a column.
func (mig *Migration) takes(fields []string, column int) bool {
	return slices.ContainsFunc(fields, func(f string) bool { return mig.cfg.picks(f) && mig.cfg.columnOf(mig.Table.Columns, f) == column })
}
