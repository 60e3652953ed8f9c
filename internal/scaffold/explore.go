package scaffold

import (
	"fmt"
	"slices"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// A table such as users is referred to from everywhere. These keep its config
// readable, and its fetch affordable.
const (
	maxRootRelations   = 40
	maxNestedRelations = 10
	maxDepth           = 2
)

// node is a table in the config: the root, a child or a lookup.
type node struct {
	name   string
	table  *entity.Table
	parent *node
	many   bool
	shared bool // its rows are common to many entities

	join     join // to the link table if there is one, or else to the parent
	link     *entity.Table
	linkJoin join

	caution string // why the user should think twice before switching it on, or ""
	notes   []string
	nested  []*node
}

// join equates the columns of a table with those of the next one outwards.
type join struct{ inner, outer []string }

// reference is a foreign key with the tables at both ends.
type reference struct {
	from, to   *entity.Table
	columns    []string
	references []string
}

func (r reference) inwards() join  { return join{inner: r.columns, outer: r.references} }
func (r reference) outwards() join { return join{inner: r.references, outer: r.columns} }

func (r reference) same(other reference) bool {
	return r.from == other.from && r.to == other.to && slices.Equal(r.columns, other.columns) &&
		slices.Equal(r.references, other.references)
}

// explorer follows foreign keys in both directions.
type explorer struct {
	incoming, outgoing map[*entity.Table][]reference
}

func newExplorer(catalog *entity.Catalog) *explorer {
	x := &explorer{incoming: map[*entity.Table][]reference{}, outgoing: map[*entity.Table][]reference{}}
	byName := map[entity.TableName]*entity.Table{}
	for _, t := range catalog.Tables {
		byName[t.Name] = t
	}
	for _, t := range catalog.Tables {
		for _, fk := range t.ForeignKeys {
			r := reference{from: t, to: byName[fk.Table], columns: fk.Columns, references: fk.References}
			if r.to == nil || slices.ContainsFunc(x.outgoing[t], r.same) {
				continue
			}
			if usable(r.to) && r.to.IsUnique(r.references) {
				x.outgoing[t] = append(x.outgoing[t], r)
			}
			if usable(t) && !slices.ContainsFunc(x.incoming[r.to], r.same) {
				x.incoming[r.to] = append(x.incoming[r.to], r)
			}
		}
	}
	return x
}

func usable(t *entity.Table) bool { return !t.View && !t.Partition && !isOurs(t) }

// path returns the tables from n up to the root.
func (n *node) path() []*entity.Table {
	if n == nil {
		return nil
	}
	return append([]*entity.Table{n.table}, n.parent.path()...)
}

// explore finds the children and lookups of n, and theirs.
func (x *explorer) explore(n *node) {
	depth := len(n.path()) - 1
	if depth == maxDepth {
		if deeper := x.incoming[n.table]; len(deeper) > 0 {
			n.notes = append(n.notes, fmt.Sprintf("Deeper tables such as %s refer to it and are left out.",
				yamlName(deeper[0].from.Name.String())))
		}
		return
	}
	found := xslices.Map(x.incoming[n.table], func(r reference) *node { return x.child(n, r) })
	for _, r := range x.outgoing[n.table] {
		if n.parent == nil || r.to != n.parent.table || !slices.Equal(r.columns, n.join.inner) {
			found = append(found, lookup(n, r))
		}
	}
	slices.SortStableFunc(found, func(a, b *node) int { return min(len(a.caution), 1) - min(len(b.caution), 1) })
	limit := maxRootRelations
	if depth > 0 {
		limit = maxNestedRelations
	}
	if len(found) > limit {
		n.notes = append(n.notes, fmt.Sprintf("%d more foreign keys lead to or from it and are left out.", len(found)-limit))
		found = found[:limit]
	}
	taken := entity.Names(n.table.Columns)
	for _, nested := range found {
		nested.name = freeName(nested.name, nested.many, taken)
		taken = append(taken, nested.name)
		if nested.caution == "" && !nested.shared {
			x.explore(nested)
		}
	}
	n.nested = found
}

const leadsBack = "it leads back to a table that is already further out"

func lookup(parent *node, r reference) *node {
	n := &node{name: lookupName(r), table: r.to, parent: parent, shared: true, join: r.outwards()}
	n.caution = sensitiveTable(r.to)
	if slices.Contains(parent.parent.path(), r.to) {
		n.caution = leadsBack
	}
	return n
}

// child makes a node of the table that r comes from: an array of its rows, one
// row if there can be no more, or the rows that it links to.
func (x *explorer) child(parent *node, r reference) *node {
	n := &node{table: r.from, parent: parent, many: !r.from.IsUnique(r.columns), join: r.inwards()}
	onwards, isLink := x.linkedBy(r)
	if isLink && n.many {
		n.link, n.linkJoin = r.from, r.inwards()
		n.table, n.join = onwards.to, onwards.outwards()
		n.shared = true
	}
	n.name = childName(n.table.Name.Name, parent.table.Name.Name)
	isAlternative := func(other reference) bool { return other.to == r.to && !other.same(r) }
	if n.link != nil && n.table == parent.table {
		n.name = lookupName(onwards)
	} else if n.link == nil && slices.ContainsFunc(x.outgoing[r.from], isAlternative) {
		n.name += "_by_" + fieldName(withoutID(r.columns[0]))
	}
	n.caution = caution(n, r)
	if !r.from.HasIndex(r.columns) {
		n.notes = append(n.notes, fmt.Sprintf("No index on %s starts with %s, so every fetch would scan that table. Create one first.",
			yamlName(r.from.Name.String()), yamlName(r.columns[0])))
	}
	return n
}

// linkedBy returns the other foreign key of a table that does nothing but link
// two rows. One that says more, such as a quantity, is a child in its own right.
func (x *explorer) linkedBy(r reference) (onwards reference, ok bool) {
	others := slices.DeleteFunc(slices.Clone(x.outgoing[r.from]), r.same)
	if len(others) != 1 || len(x.incoming[r.from]) > 0 || containsAll(r.columns, others[0].columns) {
		return reference{}, false
	}
	both := slices.Concat(r.columns, others[0].columns)
	for _, c := range r.from.Columns {
		surrogate := slices.Equal(r.from.PrimaryKey, []string{c.Name})
		incidental := r.from.IsUnique(both) && (surrogate || isBookkeeping(c.Name) || isPosition(c))
		if !incidental && !slices.Contains(both, c.Name) {
			return reference{}, false
		}
	}
	return others[0], true
}

// caution says why the rows that r comes from may not be fit to publish.
func caution(n *node, r reference) string {
	switch {
	case r.from == r.to:
		return "the table refers to itself, and such rows are usually entities of their own"
	case slices.Contains(n.parent.path(), n.table) || slices.Contains(n.parent.parent.path(), r.from):
		return leadsBack
	case looksLikeLog(r.from.Name.Name):
		return "its name suggests a log, which grows without end"
	default:
		return sensitiveTable(n.table)
	}
}

func containsAll(set, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(set, name) })
}
