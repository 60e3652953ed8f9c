package rowmap

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// target is a table that records go to. Whoever writes a batch may read only its Tables and its name.
type target struct {
	*Tables
	name   dest.Name
	layout *layout // nil until the table exists

	// Which column each field goes to, under the present layout.
	bindings map[[2]*record.Shape]binding
	members  map[string]*route // of JSON objects

	keyedByDate bool // the records' key has the column that the table is partitioned by

	// A dry target runs no DDL. Its layout gains the columns that records need all the same, and lacking then says so.
	dry     bool
	actual  *dest.Table // as it was last described
	lacking error
}

// layout is a table at one moment. A later one only has more columns at its end.
type layout struct {
	*dest.Table
	fixed     bool   // it is a processor's input, which nobody else alters
	key       []int  // of a mirror
	positions [4]int // the columns of positions(), or -1
	marks     [2]int // likewise, of marks()
	document  int    // likewise, of wholeDocument
	idType    int    // likewise, of documentIDType
}

func (l *layout) pick(columns []int) []dest.Column {
	return xslices.Map(columns, func(column int) dest.Column { return l.Columns[column] })
}

func (l *layout) keyNames() []string { return namesOf(l.pick(l.key)) }

func namesOf(columns []dest.Column) []string {
	return xslices.Map(columns, func(c dest.Column) string { return c.Name })
}

func (t *target) table() *dest.Table {
	if t == nil || t.layout == nil {
		return nil
	}
	return t.layout.Table
}

// check describes a table for the first time, unless it is known, and finds what would stop the sink.
func (t *target) check(ctx context.Context, known *dest.Table, warn func(string)) (_ health.Findings, err error) {
	if known != nil {
		err = t.adopt(known)
	} else {
		err = t.describe(ctx)
	}
	if err == nil {
		err = t.checkJSON(warn)
	}
	if err != nil {
		return nil, err
	}
	return t.db.Check(ctx, cmp.Or(t.table(), &dest.Table{Name: t.name}), t.cfg.mirror)
}

// describe reads the table again. It returns ErrChanged if rows that were made
// for it before may not fit it now.
func (t *target) describe(ctx context.Context) error {
	if t.lacking != nil { // The layout is ahead of the table.
		return nil
	}
	table, err := t.db.Describe(ctx, t.name)
	if err == nil {
		err = t.adopt(table)
	}
	t.actual = t.table()
	return err
}

func (t *target) adopt(table *dest.Table) (err error) {
	old := t.table()
	if reflect.DeepEqual(table, old) {
		return nil
	}
	if old != nil {
		if table == nil || len(table.Columns) < len(old.Columns) {
			return dest.ErrChanged
		}
		former := dest.Table{Name: table.Name, Columns: table.Columns[:len(old.Columns)], Keys: table.Keys, Partition: table.Partition}
		if !reflect.DeepEqual(*old, former) {
			return dest.ErrChanged
		}
	}
	l := &layout{Table: table, document: -1}
	if t.cfg.mirror {
		if l.key, err = t.keyOf(table); err != nil {
			return err
		}
	}
	for i, f := range positions() {
		at := t.cfg.columnOf(table.Columns, f.Name)
		if at >= 0 && table.Columns[at].Generated {
			at = -1
		}
		l.positions[i] = at
	}
	for i, f := range marks() {
		l.marks[i] = t.cfg.columnOf(table.Columns, f.Name)
	}
	if t.cfg.Debezium && t.cfg.picks(wholeDocument) {
		l.document = t.cfg.columnOf(table.Columns, wholeDocument)
	}
	l.idType = t.cfg.columnOf(table.Columns, documentIDType)
	t.layout = l
	t.bindings = map[[2]*record.Shape]binding{}
	t.members = map[string]*route{}
	return nil
}

// keyOf returns the columns that identify a row: those of key, or the primary key.
func (t *target) keyOf(table *dest.Table) ([]int, error) {
	wanted := xslices.Map(t.cfg.Key, func(field string) int { return t.cfg.columnOf(table.Columns, field) })
	slices.Sort(wanted)
	for _, names := range t.keysOf(table) {
		key := xslices.Map(names, func(name string) int { return slices.Index(namesOf(table.Columns), name) })
		writable := !slices.ContainsFunc(key, func(column int) bool { return table.Columns[column].Generated })
		if writable && (len(wanted) == 0 || slices.Equal(wanted, slices.Sorted(slices.Values(key)))) {
			return key, nil
		}
	}
	if len(wanted) > 0 {
		return nil, health.Stopf("table %s has no unique key on the columns for %s", table.Name, strings.Join(t.cfg.Key, ", ")).
			WithFix("add one, or correct the sink's key")
	}
	return nil, health.Stopf("table %s has no primary key that the sink can write, and a mirror needs one", table.Name).
		WithFix("add one on the fields of the records' key, or use mode: append")
}

// checkJSON refuses a table that JSON cannot be written to. JSON has no schema to
// make one from, unless it is a change event.
func (t *target) checkJSON(warn func(string)) error {
	if t.cfg.Format != config.FormatJSON || t.cfg.Debezium {
		return nil
	}
	if t.layout == nil {
		return t.errNoSchema()
	}
	for _, field := range t.cfg.Columns {
		// Among several tables, a field may be meant for another.
		if t.cfg.hasOneTable() && t.cfg.columnOf(t.layout.Columns, field) < 0 {
			return health.Stopf("table %s has no column %s", t.layout.Name, t.cfg.columnName(field)).
				WithFix("add it, or correct the sink's columns")
		}
	}
	if !t.cfg.mirror && t.cfg.Columns == nil && t.layout.positions[offsetPosition] < 0 {
		warn(fmt.Sprintf("table %s has no column _offset, so its rows will not show which record they came from", t.layout.Name))
	}
	return nil
}

func (t *target) errNoSchema() error {
	what, fix := "JSON has no schema", "create it, with a column for each field that you want"
	if t.cfg.Debezium {
		what, fix = "the records have no schema of their rows", schemalessFix
	}
	return health.Stopf("table %s does not exist, and %s to create it from", t.name, health.Plain(what)).
		WithFix("%s", health.Plain(fix))
}

// widen makes the table, or adds the columns that a record needs.
func (t *target) widen(ctx context.Context, key, value record.Flat) error {
	// Another instance may make the table first, and from another schema.
	for range 3 {
		migration := t.NewMigration(t.name, t.table())
		if err := migration.include(key, value); err != nil {
			return err
		}
		statements := migration.Statements()
		if t.dry && len(statements) > 0 {
			t.lacking = cmp.Or(t.lacking, migration.Refusal())
			return t.adopt(&migration.Table)
		}
		if !t.cfg.Create || len(statements) == 0 {
			return migration.Refusal()
		}
		if err := Apply(ctx, t.db, statements); err != nil {
			return err
		}
		if err := t.describe(ctx); err != nil {
			return err
		}
	}
	return dest.ErrChanged
}

// keysOf returns what could identify a row, the likeliest first. PostgreSQL wants
// the partitioning column in every unique key, whether or not it identifies anything.
func (t *target) keysOf(table *dest.Table) [][]string {
	if table.Partition == nil || t.keyedByDate {
		return table.Keys
	}
	var keys [][]string
	for _, key := range table.Keys {
		key = slices.DeleteFunc(slices.Clone(key), func(name string) bool { return name == table.Partition.Column })
		if len(key) > 0 {
			keys = append(keys, key)
		}
	}
	return append(keys, table.Keys...)
}

// noteDateInKey puts the partitioning column back into the table's key, if a
// record shows that it belongs there.
func (t *target) noteDateInKey(key record.Flat) error {
	if t.layout.Partition == nil || t.keyedByDate || !t.cfg.keyedByRecord() {
		return nil
	}
	isDate := func(f record.Field) bool {
		at := t.cfg.columnOf(t.layout.Columns, f.Name, f.Aliases...)
		return at >= 0 && t.layout.Columns[at].Name == t.layout.Partition.Column
	}
	if slices.ContainsFunc(fieldsOf(key, bareKey), isDate) {
		return t.keyByDate()
	}
	return nil
}

func (t *target) keyByDate() (err error) {
	t.keyedByDate = true
	l := *t.layout
	l.key, err = t.keyOf(l.Table)
	t.layout = &l
	return err
}

// hasDateInKey reports whether a staging table, which may be nil, has the partitioning column of its target in the key.
func hasDateInKey(target, staging *dest.Table) bool {
	return target.Partition != nil && staging != nil &&
		slices.ContainsFunc(staging.Columns, func(c dest.Column) bool { return c.NotNull && c.Name == target.Partition.Column })
}
