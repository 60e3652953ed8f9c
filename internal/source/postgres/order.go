package postgres

import (
	"cmp"
	"slices"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Starting a sort for each array of children takes the server longer than reading
// them. So where an order rests on published integers alone, we sort instead.

// term is one step of an order, by position in the record.
type term struct {
	field      int
	descending bool
}

// ownOrder returns the order of a node's rows, or nil if only the server knows it.
func ownOrder(n *entity.Node) []term {
	if len(n.Table.PrimaryKey) == 0 {
		return nil
	}
	var terms []term
	for _, o := range n.Order {
		field := slices.Index(n.Columns, o.Column)
		if o.OfLink || field < 0 || o.Column.Type.Kind != row.Long {
			return nil
		}
		terms = append(terms, term{field, o.Descending})
	}
	return terms
}

// sorter puts in order the arrays that the server has left unsorted.
type sorter struct {
	order  []term   // of the node's own rows
	nested []sorter // one for each of the record's last fields
	many   bool
}

func newSorter(n *entity.Node) sorter {
	s := sorter{many: n.Many}
	if n.Many {
		s.order = ownOrder(n)
	}
	for _, nested := range n.Nested {
		s.nested = append(s.nested, newSorter(nested))
	}
	return s
}

// sort puts in order the arrays within a record. It passes over NULL and row.Unfit.
func (s *sorter) sort(record any) {
	fields, ok := record.([]any)
	for i := 0; ok && i < len(s.nested); i++ {
		nested, field := &s.nested[i], fields[len(fields)-len(s.nested)+i]
		if !nested.many {
			nested.sort(field)
			continue
		}
		children, _ := field.([]any)
		for _, child := range children {
			nested.sort(child)
		}
		if nested.order != nil {
			slices.SortFunc(children, nested.compare)
		}
	}
}

func (s *sorter) compare(a, b any) int {
	for _, t := range s.order {
		x, y := a.([]any)[t.field], b.([]any)[t.field]
		if t.descending {
			x, y = y, x
		}
		switch { // NULL is above every number, as it is for the server
		case x == y:
		case x == nil:
			return 1
		case y == nil:
			return -1
		default:
			return cmp.Compare(x.(int64), y.(int64))
		}
	}
	return 0
}
