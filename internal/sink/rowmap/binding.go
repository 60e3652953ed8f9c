package rowmap

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// maxBindings is for JSON, where every record can bring a schema of its own.
const maxBindings = 2000

// binding says where the fields of a record go, under one layout.
type binding struct{ key, value routes }

// routes are those of a key or of a value.
type routes struct {
	members []*route // one for each field of its schema; nil without one
	nested  []*route
}

// route says where one field goes, and how it is read.
type route struct {
	field    string
	column   int  // -1 for nowhere
	unplaced bool // the config wants it, and the table has no column that it can be written to
	nested   bool
	declared row.Type // of a nested field that has a schema
	unit     config.TimeUnit
	guide    record.Hints // for a change event without a schema
}

// bind returns where a record's fields go. With widen, the table is made to fit
// first. The layout may still be nil afterwards. It returns a Stop error rather
// than lose a field that the config wants.
func (t *target) bind(ctx context.Context, key, value record.Flat, widen bool) (binding, error) {
	for {
		b, err := t.bindShapes(ctx, key, value, widen)
		if err != nil || t.layout == nil {
			return b, err
		}
		unplaced := t.unplacedFields(b, key, value)
		if unplaced == nil {
			return b, nil
		}
		// Someone may have added the column a moment ago.
		old := t.layout
		if err := t.describe(ctx); err != nil {
			return b, err
		}
		if t.layout == old {
			return b, t.errUnplaced(unplaced)
		}
	}
}

func (t *target) bindShapes(ctx context.Context, key, value record.Flat, widen bool) (binding, error) {
	shapes := [2]*record.Shape{key.Shape, value.Shape}
	b, known := t.bindings[shapes]
	if known {
		return b, nil
	}
	if widen {
		if err := t.widen(ctx, key, value); err != nil {
			return b, err
		}
	}
	if t.layout == nil {
		return b, nil
	}
	if err := t.noteDateInKey(key); err != nil {
		return b, err
	}
	b.key = t.routesOf(key, bareKey, t.cfg.keyPaths(t.name))
	b.value = t.routesOf(value, bareValue, t.cfg.paths(t.name))
	if key.Shape != nil && key.Shape.Bare {
		// Like the record's position, a key that has no fields is stored only if the table asks for it.
		b.key.members[0].unplaced = false
		// Where the config names the key's fields, the record's may only pick a partition.
		if len(t.layout.key) == 1 && t.cfg.Key == nil {
			b.key.members[0] = t.bareKeyRoute(b.key.members[0])
		}
	}
	if len(t.bindings) >= maxBindings {
		clear(t.bindings)
	}
	t.bindings[shapes] = b
	return b, nil
}

// bareKeyRoute leads a key that has no fields to the table's one key column. Unless the
// config gives it a unit, it is read as the field that goes to that column is.
func (t *target) bareKeyRoute(own *route) *route {
	r := own
	if own.unit == "" {
		field := t.layout.Columns[t.layout.key[0]].Name
		if at := record.Match(t.cfg.Rename, func(p *config.Pair) string { return p.To }, field); at >= 0 {
			field = t.cfg.Rename[at].From
		}
		r = t.route(field)
	}
	r.column = t.layout.key[0]
	r.unplaced = false
	return r
}

func (t *target) routesOf(flat record.Flat, bare string, paths []string) (rs routes) {
	if flat.Shape != nil {
		rs.members = xslices.Map(fieldsOf(flat, bare), func(f record.Field) *route { return t.route(f.Name, f.Aliases...) })
	}
	for _, path := range paths {
		r, possible := t.route(path), true
		if flat.Shape != nil {
			r.declared, possible = flat.Shape.NestedType(path)
		}
		if possible {
			r.nested = true
			rs.nested = append(rs.nested, r)
		}
	}
	return rs
}

// route finds a field's column. A mirror's key is always wanted.
func (t *target) route(field string, aliases ...string) *route {
	r := &route{field: field, column: t.cfg.columnOf(t.layout.Columns, field, aliases...)}
	switch {
	case !t.cfg.picks(field) && !slices.Contains(t.layout.key, r.column):
		r.column = -1
	case r.column < 0 || t.layout.Columns[r.column].Generated:
		r.column, r.unplaced = -1, true
	}
	r.unit, _ = settingOf(t.cfg.TimeUnits, t.name, field)
	connector := t.cfg.Connector
	r.guide = record.Hints{Decimals: connector.Decimals, Times: connector.Times, Unit: r.unit}
	if scale, given := settingOf(connector.Scales, t.name, field); given {
		r.guide.Scale = &scale
	}
	_, r.guide.OthersAreText = settingOf(connector.Scales, t.name, config.OtherFields)
	return r
}

// routeOf returns the route of one member of a key or value.
func (t *target) routeOf(flat record.Flat, rs routes, member int) *route {
	const mostNames, longestName = 10_000, 200
	if flat.Shape != nil {
		return rs.members[member]
	}
	name := flat.Members[member].Name
	r := t.members[string(name)]
	if r == nil {
		r = t.route(string(name))
		if len(t.members) < mostNames && len(name) <= longestName {
			t.members[r.field] = r
		}
	}
	return r
}

// unplacedFields names the fields that writing a record would lose.
func (t *target) unplacedFields(b binding, key, value record.Flat) []string {
	if t.cfg.mirror && len(value.Members) == 0 { // it writes nothing
		return nil
	}
	fields, anyPlaced := t.unplacedIn(value, b.value)
	switch {
	case value.Shape == nil && t.layout.document >= 0: // the whole document is stored
		fields = nil
	case fields != nil && !anyPlaced && t.parksUnmatched(value):
		return nil
	}
	if !t.cfg.keyedByRecord() { // there, a key that does not fit the table's makes a bad record
		ofKey, _ := t.unplacedIn(key, b.key)
		fields = append(fields, ofKey...)
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

// parksUnmatched reports whether a value is a bad record if none of its fields has a column.
func (t *target) parksUnmatched(value record.Flat) bool {
	return t.cfg.Format == config.FormatJSON && (t.cfg.Columns == nil || value.Shape != nil)
}

func (t *target) unplacedIn(flat record.Flat, rs routes) (fields []string, anyPlaced bool) {
	note := func(r *route) {
		if r.unplaced {
			fields = append(fields, r.field)
		}
		anyPlaced = anyPlaced || r.column >= 0
	}
	for i := range flat.Members {
		note(t.routeOf(flat, rs, i))
	}
	for _, r := range rs.nested {
		if !r.unplaced && fields == nil { // the usual case is spared the search
			continue
		}
		if _, found, _ := flat.Nested(r.field, r.declared); found { // filling the row reports the error
			note(r)
		}
	}
	return fields, anyPlaced
}

func (t *target) errUnplaced(fields []string) error {
	const orChoose = ", or list the fields that you want in the sink's columns"
	for _, field := range fields {
		if at := t.cfg.columnOf(t.layout.Columns, field); at >= 0 {
			return health.Stopf("table %s generates its column %s, so it cannot take the field %.80q",
				t.layout.Name, t.layout.Columns[at].Name, field).WithFix("rename the field to a column that can be written" + orChoose)
		}
	}
	return health.Stopf("table %s has no column for the fields %.80q", t.layout.Name, fields[:min(len(fields), 20)]).
		WithFix("add the columns" + orChoose)
}

type defaultsKey struct {
	layout *layout
	shape  *record.Shape
}

// shapeDefaults are the values of the fields that a shape lacks.
type shapeDefaults struct {
	columns []columnDefault
	// seen is how many shapes and layouts the mapper had seen. One more may mean a newer schema.
	seen int
}

type columnDefault struct {
	route  *route
	value  record.Member
	parent string // the path of the record that a nested field belongs to
}

// fillDefaults gives the columns that an Avro record has left empty the defaults of the newest schema.
func (m *Mapper) fillDefaults(ctx context.Context, b *Batch, e *entry, value record.Flat) error {
	if m.cfg.Format != config.FormatAvro || value.Shape == nil || e.layout == nil || e.Bad != nil {
		return nil
	}
	key := defaultsKey{e.layout, value.Shape}
	defaults, known := m.defaults[key]
	if !known || defaults.seen != len(m.defaults) {
		reader := record.Reader{Registry: m.registry, Column: m.values.Column}
		newest, err := reader.LatestShapeFor(ctx, m.values.Origin.Subject(), e.Record.Value, value.Shape)
		if err != nil {
			return err
		}
		if len(m.defaults) >= maxBindings {
			clear(m.defaults)
		}
		m.defaults[key] = defaults // so that it is counted
		defaults = shapeDefaults{e.target.defaultsOf(newest, value.Shape), len(m.defaults)}
		m.defaults[key] = defaults
	}
	rb := rowBuilder{Batch: b, target: e.target, row: b.cellsOf(e)}
	for i := range defaults.columns {
		d := &defaults.columns[i]
		if !rb.row[d.route.column].present() && (d.parent == "" || !value.IsNull(d.parent)) {
			rb.row[d.route.column] = rb.cellOf(d.route, &d.value)
		}
	}
	e.Bad = rb.bad
	return nil
}

// defaultsOf leaves out a column that has a default of its own, since the table's owner chose that.
func (t *target) defaultsOf(newest, written *record.Shape) (defaults []columnDefault) {
	if newest == nil {
		return nil
	}
	add := func(r *route) {
		value, parent := newest.DefaultAt(r.field, written)
		if value.Kind != 0 && r.column >= 0 && !t.layout.Columns[r.column].HasDefault {
			defaults = append(defaults, columnDefault{r, value, parent})
		}
	}
	for _, field := range newest.Fields {
		add(t.route(field.Name, field.Aliases...))
	}
	for _, path := range t.cfg.paths(t.name) {
		add(t.route(path))
	}
	return defaults
}

// columnKind returns the type of the column that a field goes to, or 0. One
// of which the config takes only nested fields counts as a record.
func (t *target) columnKind(field string) row.Kind {
	if !t.cfg.picks(field) && t.cfg.reads(field) {
		return row.Record
	}
	if t.layout == nil {
		return 0
	}
	column := t.cfg.columnOf(t.layout.Columns, field)
	if column < 0 || !t.cfg.picks(field) && !slices.Contains(t.layout.key, column) {
		return 0
	}
	return t.layout.Columns[column].Type.Kind
}
