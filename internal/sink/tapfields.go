package sink

import (
	"errors"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/record"
)

// tapBinding is how the keys or values of one shape go to a tap's columns.
type tapBinding struct {
	columns  []int // of each member, or -1
	defaults []tapDefault
	bad      error
}

// takeMembers fills the columns that take from a record's key, or from its value.
func (m *mapper) takeMembers(f *filler, part dest.Part, flat record.Flat) {
	if flat.Shape == nil && len(flat.Members) == 0 {
		return
	}
	var b tapBinding
	if flat.Shape == nil {
		b = m.bindObject(part, flat.Members)
	} else {
		b = m.tapBindingOf(part, flat.Shape)
	}
	if b.bad != nil {
		f.fail("%w", b.bad)
		return
	}
	for i, column := range b.columns {
		if column >= 0 {
			m.take(f, column, &flat.Members[i])
		}
	}
	for i := range b.defaults {
		if d := &b.defaults[i]; d.column >= 0 {
			m.take(f, d.column, &d.value)
		}
	}
}

func (m *mapper) tapBindingOf(part dest.Part, shape *record.Shape) tapBinding {
	b, known := m.tapped.bindings[shape]
	if !known {
		if b = m.bindTap(part, shape); b.bad == nil {
			b.defaults, b.bad = m.tapDefaults(part, shape, b.columns)
		}
		m.tapped.bindings[shape] = b
	}
	return b
}

// take is filler.set with the field's name in its errors, since the column's is made up.
func (m *mapper) take(f *filler, column int, member *record.Member) {
	err := errTwice
	switch {
	case f.row[column].present():
	case member.Kind == 0:
		f.row[column] = null()
		return
	default:
		var text []byte
		if text, err = appendCell(f.text, &f.layout.Columns[column].Type, member); err == nil {
			f.row[column] = f.extend(text)
			return
		}
	}
	take := m.tap.Takes[column]
	f.fail("%s: %w", strings.TrimSuffix(string(take.From)+"."+take.Field, "."), err)
}

var errTwice = errors.New("the record has it twice")

// bindTap gives a column the field of its exact name, and only failing that another.
func (m *mapper) bindTap(part dest.Part, shape *record.Shape) tapBinding {
	columns := slices.Repeat([]int{-1}, len(shape.Fields))
	for _, fits := range []func(dest.Take, record.Field) bool{
		func(t dest.Take, f record.Field) bool { return t.Field == f.Name },
		func(t dest.Take, f record.Field) bool { return strings.EqualFold(t.Field, f.Name) },
		func(t dest.Take, f record.Field) bool {
			return slices.Contains(f.Aliases, t.Field) || slices.Contains(m.tap.Aliases[t], f.Name)
		},
	} {
		for column, take := range m.tap.Takes {
			for i, field := range shape.Fields {
				if take.From == part && columns[i] < 0 && fits(take, field) && !slices.Contains(columns, column) {
					columns[i] = column
				}
			}
		}
	}
	return m.checkForm(part, shape.Bare, columns)
}

// bindObject is bindTap for a JSON object. Its result is valid until the next call.
func (m *mapper) bindObject(part dest.Part, members []record.Member) tapBinding {
	columns := m.tapped.scratch[:0]
	for i := range members {
		name := string(members[i].Name)
		column := slices.Index(m.tap.Takes, dest.Take{From: part, Field: name})
		if column < 0 {
			column = slices.IndexFunc(m.tap.Takes, func(t dest.Take) bool {
				return t.From == part && strings.EqualFold(t.Field, name) &&
					!slices.ContainsFunc(members, func(other record.Member) bool { return string(other.Name) == t.Field })
			})
		}
		columns = append(columns, column)
	}
	m.tapped.scratch = columns
	return m.checkForm(part, false, columns)
}

// checkForm refuses a record where the tap takes a single value, and the reverse. All
// its columns would be NULL, and a join on such keys would silently match nothing.
func (m *mapper) checkForm(part dest.Part, bare bool, columns []int) tapBinding {
	whole := slices.Index(m.tap.Takes, dest.Take{From: part})
	named := slices.ContainsFunc(m.tap.Takes, func(t dest.Take) bool { return t.From == part && t.Field != "" })
	switch {
	case bare && named && whole < 0:
		return tapBinding{bad: errors.New("the " + string(part) + " is not a record or an object, so it has no fields")}
	case bare || named || whole < 0:
	case part == dest.FromKey && len(columns) == 1: // a key with one field is that field
		columns[0] = whole
	default:
		return tapBinding{bad: errors.New("the " + string(part) + " has fields, and the processor takes it as a single value")}
	}
	return tapBinding{columns: columns}
}
