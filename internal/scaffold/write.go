package scaffold

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/sqltext"
)

var (
	plainScalar = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)
	yamlKeyword = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n)$`)
)

// yamlName writes a name as a YAML key, or in a comment. Go's escapes are all
// YAML's too, and leave nothing that could end the line.
func yamlName(name string) string {
	if plainScalar.MatchString(name) && !yamlKeyword.MatchString(name) {
		return name
	}
	// SQL's quotes are hard to read, and to edit, behind backslashes.
	quoted := strconv.Quote(name)
	if strings.Contains(name, `"`) && quoted == `"`+strings.ReplaceAll(name, `"`, `\"`)+`"` {
		return "'" + strings.ReplaceAll(name, "'", "''") + "'"
	}
	return quoted
}

// literal writes a value, where unlike in a key ${ would start a variable.
func literal(text string) string { return yamlName(strings.ReplaceAll(text, "${", "$${")) }

func list(names []string) string {
	return "[" + sqltext.Join(names, ", ", func(_ int, name string) string { return literal(name) }) + "]"
}

func (j join) String() string {
	var pairs []string
	for i, inner := range j.inner {
		if slices.Index(j.inner, inner) == i { // a key may not repeat
			pairs = append(pairs, yamlName(inner)+": "+literal(j.outer[i]))
		}
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

func (j join) is(pairs []config.Pair) bool {
	return slices.EqualFunc(pairs, j.inner, func(p config.Pair, name string) bool { return p.From == name }) &&
		slices.EqualFunc(pairs, j.outer, func(p config.Pair, name string) bool { return p.To == name })
}

// writer writes lines at one indentation, which may include a comment's #.
type writer struct {
	out    *strings.Builder
	prefix string
}

func (w writer) with(more string) writer { return writer{w.out, w.prefix + more} }

func (w writer) linef(format string, args ...any) {
	w.out.WriteString(w.prefix + fmt.Sprintf(format, args...) + "\n")
}

func write(drafts []*draft, opts Options) string {
	w := writer{out: new(strings.Builder)}
	w.linef("# Written by auditrelay init. Everything that is not commented out will be published, so read it first.")
	w.linef("# To switch on a column or a related table, remove the first # from each of its lines.")
	w.linef("# Next: auditrelay triggers print, auditrelay triggers install, auditrelay run.")
	addresses := map[string]string{
		databaseVariable: literal(opts.URL),
		registryVariable: literal(cmp.Or(opts.Registry, "http://localhost:8081")),
	}
	for _, export := range opts.Exports() {
		w.linef("# Export %s with %s. It is kept out of this file because it can hold a password.", export.Name, export.What)
		addresses[export.Name] = `"${` + export.Name + `}"`
	}
	if len(opts.Brokers) == 0 {
		opts.Brokers = []string{"localhost:9092"}
	}
	w.linef("\n# The name of the audit tables' schema, and the prefix of the state topic and the consumer groups.")
	w.linef("# Configs that share a database or a Kafka cluster need different names. Do not change it after the install.")
	w.linef("name: %s", literal(opts.Name))
	w.linef("source: {url: %s}", addresses[databaseVariable])
	w.linef("kafka: {brokers: %s}", list(opts.Brokers))
	w.linef("registry: {url: %s}", addresses[registryVariable])
	w.linef("\nentities:")
	for _, p := range drafts {
		p.write(w.with("  "))
	}
	return w.out.String()
}

func (p *draft) write(w writer) {
	w.linef("%s:", yamlName(p.name))
	w = w.with("  ")
	p.root.writeNotes(w)
	w.linef("table: %s", literal(p.root.table.Name.String()))
	if !slices.Equal(p.key, p.root.table.PrimaryKey) {
		w.linef("key: %s  # a unique index, for want of a usable primary key", list(p.key))
	}
	p.root.writeColumns(w, p.key)
	p.root.writeNested(w)
	p.writeAudit(w)
}

func (p *draft) writeAudit(w writer) {
	if p.adopted {
		w.linef("# The audit table exists and is used as it is. If auditrelay did not create its triggers, set:")
		w.linef("# triggers: external")
	}
	w.linef("audit:")
	w = w.with("  ")
	if p.auditTable != "" {
		w.linef("table: %s  # another table has the usual name", p.auditTable)
	}
	if p.auditKey != nil {
		w.linef("key: %s", list(p.auditKey))
	}
	if p.adopted {
		w = w.with("# ") // its history is not ours to delete
	}
	w.linef("keep: 7d  # how far back replay can reach; older audit rows are deleted")
}

func (n *node) writeNotes(w writer) {
	for _, note := range n.notes {
		w.linef("# %s", note)
	}
}

// leftOut says why a column is commented out, or is "".
func (n *node) leftOut(c *entity.Column) string {
	if n.shared && changesOften(c.Name) {
		return "each change would republish every entity that shares the row"
	}
	return sensitiveColumn(n.table, c)
}

// writeColumns lists them all, so that one added later is not published unseen.
func (n *node) writeColumns(w writer, key []string) {
	if slices.ContainsFunc(n.table.Columns, func(c *entity.Column) bool { return n.leftOut(c) == "" }) || key != nil {
		w.linef("columns:")
	} else {
		w.linef("columns: []")
	}
	for _, c := range n.table.Columns {
		switch why := n.leftOut(c); {
		case why == "":
			w.linef("  - %s", literal(c.Name))
		case slices.Contains(key, c.Name):
			w.linef("  - %s  # %s, but a key is always published", literal(c.Name), why)
		default:
			w.linef("  # - %s  # %s", literal(c.Name), why)
		}
	}
}

func (n *node) writeNested(w writer) {
	for _, heading := range []string{"children", "lookups"} {
		group := slices.DeleteFunc(slices.Clone(n.nested), func(r *node) bool { return r.many != (heading == "children") })
		if len(group) > 0 {
			w.linef("%s:", heading)
		}
		for _, nested := range group {
			nested.writeRelation(w.with("  "))
		}
	}
}

// writeRelation writes a comment. Only the user can tell whose rows a related table holds.
func (n *node) writeRelation(w writer) {
	w = w.with("# ")
	n.writeNotes(w)
	if n.caution != "" {
		w.linef("# Take care: %s.", n.caution)
	}
	w.linef("%s:", yamlName(n.name))
	w = w.with("  ")
	w.linef("table: %s", literal(n.table.Name.String()))
	outer, taken := n.parent.table, []string(nil)
	if n.link != nil {
		through := "table: " + literal(n.link.Name.String())
		if !n.linkJoin.is(entity.DefaultJoin(n.link, outer, true, nil)) {
			through += ", join: " + n.linkJoin.String()
		}
		w.linef("through: {%s}", through)
		outer, taken = n.link, n.linkJoin.inner
	}
	if !n.join.is(entity.DefaultJoin(n.table, outer, n.many, taken)) {
		w.linef("join: %s", n.join)
	}
	if column := n.position(); column != "" {
		w.linef("order_by: %s", list([]string{column}))
	}
	n.writeColumns(w, nil)
	n.writeNested(w)
}

// position returns the column that seems to order an array, or "".
func (n *node) position() string {
	ordered := cmp.Or(n.link, n.table)
	i := slices.IndexFunc(ordered.Columns, isPosition)
	if !n.many || i < 0 {
		return ""
	}
	name := ordered.Columns[i].Name
	if _, err := n.table.Column(name); n.link != nil && err == nil {
		return "" // order_by would take it for the linked table's column
	}
	return name
}
