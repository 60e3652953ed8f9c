package entity

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Resolve checks an entity's config against the catalog. Our own tables go in
// schema, or where the catalog says if that is "".
func Resolve(cfg config.Entity, schema string, catalog *Catalog) (*Entity, error) {
	r := newResolver(catalog)
	root, err := r.node(cfg.Table)
	if err != nil {
		return nil, err
	}
	root.Watch = true
	e := &Entity{Name: cfg.Name, Config: cfg, Root: root}
	if e.KeyColumns, err = keyOf(root, cfg.Key); err != nil {
		return nil, err
	}
	e.keyNames = r.keyNames(root, e.KeyColumns)
	if err := r.fill(root, cfg.Node, e.KeyColumns); err != nil {
		return nil, err
	}
	if err := e.resolveFetch(catalog); err != nil {
		return nil, err
	}
	e.Drift, e.Memory = r.drift, r.next
	if err := cmp.Or(e.checkWatched(), e.resolveRowTriggers()); err != nil {
		return nil, err
	}
	if err := e.resolveAudit(schema, catalog); err != nil {
		if was := catalog.Known.Key; was != nil && !slices.Equal(was, e.keyNames) {
			err = health.Stopf("the key of %s is now (%s), and was (%s)",
				root.Table.Name, strings.Join(e.keyNames, ", "), strings.Join(was, ", ")).
				WithFix("if the old key still has a unique index, set key: [%s] and restart; or %s", strings.Join(was, ", "), NewEntityFix)
		}
		return nil, err
	}
	if audit := e.Audit.Existing; audit != nil {
		e.Memory.AuditSchema, e.Memory.AuditID = audit.Name.Schema, audit.ID
	}
	return e, nil
}

// fill resolves what a node takes from its table, and the nodes below it.
func (r *resolver) fill(n *Node, cfg config.Node, key []*Column) (err error) {
	if n.Ignore, err = n.columns(cfg.Ignore); err != nil {
		return n.Table.inKey("ignore", err)
	}
	n.Where = n.followWhere(strings.TrimSpace(cfg.Where), r.Dialect)
	if n.inWhere, err = whereColumns(n.Where, n.Table, r.Dialect); err != nil {
		return err
	}
	for i, relation := range slices.Concat(cfg.Children, cfg.Lookups) {
		many := i < len(cfg.Children)
		nested, err := r.relate(n, relation, many)
		switch {
		case errors.Is(err, errDropped):
			r.dropRelation(n, relation.Name, many, err)
		case err != nil:
			return fmt.Errorf("%s: %w", relation.Name, err)
		default:
			n.Nested = append(n.Nested, nested)
		}
	}
	// This comes last, since any of the above may have found a column by a former name.
	if err := n.pickColumns(cfg, key); err != nil {
		return err
	}
	r.warnOfColumns(n, cfg)
	seen := map[string]bool{}
	for _, f := range n.Type().Fields {
		if seen[f.Name] {
			return health.Usagef("two fields of %s are named %q", n.Table.Name, f.Name).
				WithFix("give the child or lookup another name, or rename the column's field")
		}
		seen[f.Name] = true
	}
	n.dropped = slices.DeleteFunc(n.dropped, func(f row.Field) bool { return seen[f.Name] })
	return nil
}

func (n *Node) pickColumns(cfg config.Node, key []*Column) error {
	n.Columns = n.Table.Columns
	n.selected = cfg.Columns != nil
	if n.selected {
		listed, err := n.columns(cfg.Columns)
		if err != nil {
			return n.Table.inKey("columns", err)
		}
		unlisted := slices.DeleteFunc(slices.Clone(key), func(c *Column) bool { return slices.Contains(listed, c) })
		n.Columns = slices.Concat(unlisted, listed)
	}
	renamed, renamedGone := map[*Column]string{}, map[string]string{}
	for _, p := range cfg.Rename {
		c, err := n.column(p.From)
		if errors.Is(err, errDropped) {
			renamedGone[n.formerName(p.From)] = p.To
		} else if err != nil {
			return n.Table.inKey("rename", err)
		}
		renamed[c] = p.To
	}
	for _, c := range n.Columns {
		name := cmp.Or(renamed[c], n.fieldNames[c], c.Name)
		field := row.Field{Name: name, Type: c.Type, Required: slices.Contains(key, c), Ignored: slices.Contains(n.Ignore, c)}
		n.fields = append(n.fields, field)
	}
	for _, former := range n.gone {
		if !n.selected || slices.ContainsFunc(cfg.Columns, func(name string) bool { return n.formerName(name) == former }) {
			n.dropped = append(n.dropped, row.Field{Name: cmp.Or(renamedGone[former], former)})
		}
	}
	return nil
}

// resolveFetch decides what is read, and so the entity's key and value types.
func (e *Entity) resolveFetch(catalog *Catalog) error {
	e.Fetched = e.Root
	key := e.KeyColumns
	switch fetch := e.Config.Fetch; {
	case fetch.HTTP != nil:
		e.Fetched = &Node{Table: e.Root.Table, Columns: key}
		for _, c := range key {
			e.Fetched.fields = append(e.Fetched.fields, e.Root.fields[slices.Index(e.Root.Columns, c)])
		}
	case fetch.SQL != "":
		var err error
		if key, err = queryKey(catalog.Query, e.KeyColumns, e.keyNames); err != nil {
			return err
		}
		e.Fetched = &Node{Table: catalog.Query}
		for _, ignored := range e.Root.Ignore {
			if c, err := catalog.Query.Column(ignored.Name); err == nil {
				e.Fetched.Ignore = append(e.Fetched.Ignore, c)
			}
		}
		if err := e.Fetched.pickColumns(config.Node{}, key); err != nil {
			return err
		}
	}
	e.Type = e.Fetched.Type()
	for _, c := range key {
		at := slices.Index(e.Fetched.Columns, c)
		e.Key = append(e.Key, e.Type.Fields[at])
		e.KeyAt = append(e.KeyAt, at)
	}
	return nil
}

// checkWatched refuses what triggers could not keep up to date.
func (e *Entity) checkWatched() error {
	paths := map[string]bool{}
	for _, n := range e.Root.All() {
		// Queue entries find their node by its path.
		if paths[n.Path] {
			return health.Usagef("two children or lookups have the same path, %s", n.Path).
				WithFix("take the dot or colon out of the name of one")
		}
		paths[n.Path] = true
		if n.Table.View && n.Watch && !e.Config.ExternalTriggers {
			return health.Usagef("%s is not a table, so it cannot have audit triggers", n.Table.Name).
				WithFix("name the tables behind it and read it with fetch.sql, or set watch: false")
		}
		for _, c := range n.Ignore {
			if slices.Contains(e.structural(n), c) {
				return health.Usagef("column %q of %s is ignored, but a key, join, where or order_by depends on it, "+
					"so the topic could never converge", c.Name, n.Table.Name).
					WithFix("take it out of ignore")
			}
			if c.Constrained {
				return health.Usagef("column %q of %s cannot be ignored, "+
					"because its domain may refuse the NULL that the trigger masks it with", c.Name, n.Table.Name).
					WithFix("take it out of ignore")
			}
		}
	}
	return nil
}

// resolveRowTriggers marks the tables that the config lists in row_triggers.
func (e *Entity) resolveRowTriggers() error {
	for _, text := range e.Config.RowTriggers {
		nodes := e.Root.All()
		i := slices.IndexFunc(nodes, func(n *Node) bool { return strings.EqualFold(n.configured, text) })
		if _, dropped := e.Memory.Tables[text]; i >= 0 {
			e.RowTriggers = append(e.RowTriggers, nodes[i].Table)
		} else if !dropped {
			return health.Usagef("row_triggers names %s, which is not a table of the entity", text).
				WithFix("spell it as in the entity's table, children or lookups")
		}
	}
	return nil
}

// structural returns the columns of a node that decide which rows belong to an
// entity, and in what order.
func (e *Entity) structural(n *Node) []*Column {
	columns := slices.Concat(n.inWhere, n.Inner())
	if n == e.Root {
		columns = append(columns, e.KeyColumns...)
	}
	for _, o := range n.Order {
		columns = append(columns, o.Column)
	}
	for _, below := range e.Root.All() {
		if below.Parent == n {
			columns = append(columns, below.Outer()...)
		}
	}
	return columns
}

func sameType(a, b row.Type) bool { return a.Kind == b.Kind && a.Scale == b.Scale }

// NewEntityFix is the fix for a change to the key's columns or their types. New topics
// alone are not enough, because the audit table holds keys too.
const NewEntityFix health.Plain = "give the entity a new name in the config (with new topics.public, topics.audit, " +
	"topics.dead_letters and audit.table if the config names them), run `auditrelay triggers install --prune`, and restart"

// keyOf returns the named columns, or else the primary key, if they can serve as a Kafka key.
func keyOf(root *Node, names []string) ([]*Column, error) {
	table := root.Table
	if len(names) == 0 {
		names = table.PrimaryKey
	}
	if len(names) == 0 {
		return nil, health.Usagef("table %s has no primary key", table.Name).
			WithFix("set key: [column, …] to NOT NULL columns that have a unique index, or add a primary key")
	}
	var key []*Column
	for _, name := range names {
		c, err := root.keyColumn(name)
		if err != nil {
			return nil, err
		}
		key = append(key, c)
	}
	key = distinct(key)
	if !table.IsUnique(Names(key)) {
		return nil, health.Usagef("key (%s) of %s has no unique index", strings.Join(Names(key), ", "), table.Name).
			WithFix("create a unique index on those columns, or choose another key")
	}
	for _, c := range key {
		if !c.NotNull {
			return nil, health.Usagef("key column %q of %s can be NULL, and such a row would have no Kafka key", c.Name, table.Name).
				WithFix("make the column NOT NULL, or choose another key")
		}
		if k := c.Type.Kind; c.Unstable || k == row.Array || k == row.Float || k == row.Double {
			return nil,
				health.Usagef("key column %q of %s is of type %s, which has no stable form as a Kafka key", c.Name, table.Name, c.SQLType).
					WithFix("choose another key")
		}
	}
	return key, nil
}

// queryKey finds the entity's key among the columns of fetch.sql.
func queryKey(query *Table, tableKey []*Column, names []string) ([]*Column, error) {
	if query == nil {
		return nil, health.Usagef("the columns of fetch.sql are not known").WithFix("write one SELECT that the database can describe")
	}
	for i, c := range query.Columns {
		if slices.Index(Names(query.Columns), c.Name) != i {
			return nil, health.Usagef("fetch.sql returns two columns named %q", c.Name).WithFix("name one of them with AS")
		}
	}
	key := make([]*Column, len(tableKey))
	for i, want := range tableKey {
		c, err := query.Column(names[i])
		if err != nil || !sameType(c.Type, want.Type) {
			return nil, health.Usagef("fetch.sql does not return the key column %q as it is in the table", names[i]).
				WithFix("add it to the select list, with no cast")
		}
		key[i] = c
	}
	return key, nil
}

// ParseKey reads a key as an operator types it, naming either its fields or its
// columns.
func (e *Entity) ParseKey(text string) (row.Key, error) {
	key, err := row.ParseKey(e.Key, text)
	if err == nil {
		return key, nil
	}
	byColumn := slices.Clone(e.Key)
	for i, c := range e.KeyColumns {
		byColumn[i].Name = c.Name
	}
	if key, columnErr := row.ParseKey(byColumn, text); columnErr == nil {
		return key, nil
	}
	return nil, health.Usagef("%w", err).
		WithFix("give the value of %q, as column=value,column=value if there are several", Names(e.KeyColumns))
}
