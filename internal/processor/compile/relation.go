package compile

import (
	"fmt"
	"slices"
	"strings"
)

// relation is what an alias stands for: a topic, or an entry of WITH over one.
// It becomes a subquery that has the columns that were used.
type relation struct {
	alias   string // as the statement has it
	input   *Input
	columns []*column
	from    func() sql
	used    []*column
}

// column is something that a relation offers.
type column struct {
	name   string
	hidden bool       // * leaves it out
	value  func() sql // over the relation's source; nil if only its members have one
	// member finds a nested field, and lists those that there are. It may be nil.
	member func(name string) (*column, []string)
	// lookup is its value over the input's own table, if an index can have that.
	lookup func() string

	// These are set once it is used.
	sqlName    string
	definition sql
	members    map[string]*column
}

// match finds a name exactly, or else ignoring case.
func match(names []string, name string) int {
	if at := slices.Index(names, name); at >= 0 {
		return at
	}
	return slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

func namesOf(columns []*column) (names []string) {
	for _, c := range columns {
		names = append(names, c.name)
	}
	return names
}

func pick(columns []*column, name string) *column {
	if at := match(namesOf(columns), name); at >= 0 {
		return columns[at]
	}
	return nil
}

// child returns the same column each time that a member is asked for.
func (c *column) child(name string) (found *column, among []string) {
	if c.member != nil {
		found, among = c.member(name)
	}
	if found == nil {
		return nil, among
	}
	if c.members == nil {
		c.members = map[string]*column{}
	}
	if c.members[found.name] == nil {
		c.members[found.name] = found
	}
	return c.members[found.name], among
}

// use adds a column to the subquery, and returns how to refer to it. Where it can,
// it names the column so that PostgreSQL finds it by the user's own spelling.
func (r *relation) use(c *column) string {
	if c.sqlName == "" {
		const longest = 63
		c.sqlName = fold(c.name)
		twin := func(other *column) bool { return other != c && fold(other.name) == c.sqlName }
		unfit := len(c.name) > longest || strings.ContainsAny(c.name, "#\x00")
		if unfit || !slices.Contains(r.columns, c) || slices.ContainsFunc(r.columns, twin) {
			c.sqlName = fmt.Sprintf("#%d", len(r.used)+1)
		}
		c.definition = c.value()
		r.used = append(r.used, c)
	}
	return r.sqlAlias() + "." + quote(c.sqlName)
}

func (r *relation) sqlAlias() string { return quote(fold(r.alias)) }

func (r *relation) subquery() sql {
	var list []sql
	for _, c := range r.used {
		list = append(list, sqlf("%s AS %s", c.definition, quote(c.sqlName)))
	}
	return sqlf("(SELECT %s FROM %s) %s", list, r.from(), r.sqlAlias())
}

// pass offers a column of r to the relation that is built on it.
func (r *relation) pass(c *column, name string) *column {
	passed := &column{name: name, hidden: c.hidden, lookup: c.lookup, member: func(name string) (*column, []string) {
		found, among := c.child(name)
		if found != nil {
			found = r.pass(found, found.name)
		}
		return found, among
	}}
	if c.value != nil {
		passed.value = func() sql { return sqlf("%s", r.use(c)) }
	}
	return passed
}
