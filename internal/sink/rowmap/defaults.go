package rowmap

import (
	"context"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/record"
)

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
	if m.cfg.Format != config.FormatAvro || value.Shape == nil || e.layout == nil || e.bad != nil {
		return nil
	}
	key := defaultsKey{e.layout, value.Shape}
	defaults, known := m.defaults[key]
	if !known || defaults.seen != len(m.defaults) {
		reader := record.Reader{Registry: m.registry, Column: m.values.Column}
		newest, err := reader.LatestShapeFor(ctx, m.values.Origin.Subject(), e.record.Value, value.Shape)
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
	e.bad = rb.bad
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
