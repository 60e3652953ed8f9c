package triggers

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Function is the trigger function that watches one table for one entity. On
// SQL Server it is the trigger itself, and Body is its CREATE TRIGGER.
type Function struct {
	Name     entity.TableName
	Table    *entity.Table
	Triggers []Trigger
	Body     string
	Settings []string // as SET takes them
	// Moved is for Accepts: the new names under which the installed function finds some columns, from entity.KnownTable.Moved.
	Moved map[string]string

	manifest manifest
	marker   string
}

// Trigger is one trigger that calls a Function. Its name decides its definition.
type Trigger struct {
	Name    string
	Table   entity.TableName
	Events  string
	Level   string // the rest of the definition
	Enable  string // "", "ALWAYS" or "REPLICA"
	Enabled string // the same, as pg_trigger.tgenabled has it
	Type    int    // the events and the level, as pg_trigger.tgtype has them
}

func typeOf(events, level string) int {
	var bits int
	for word, bit := range map[string]int{"EACH ROW": 1, "INSERT": 4, "DELETE": 8, "UPDATE": 16, "TRUNCATE": 32} {
		if strings.Contains(events+level, word) {
			bits |= bit
		}
	}
	return bits
}

// Watch returns the functions and triggers that an entity needs.
func (p Postgres) Watch(e *entity.Entity) ([]Function, error) {
	return eachWatched(e, func(table *entity.Table, routes []entity.Route) (Function, error) {
		b := &body{Entity: e, Own: p.Objects(e), Table: table, ByRow: table.InTree || slices.Contains(e.RowTriggers, table)}
		f := Function{Table: table, Triggers: p.TriggersOn(e, table, b.ByRow), marker: marker(p.Name)}
		for _, r := range routes {
			l := newLog(b, r)
			b.Logs = append(b.Logs, l)
			f.manifest.Logs = append(f.manifest.Logs, l.manifest())
		}
		f.Name = entity.TableName{Schema: e.Audit.Table.Schema, Name: functionName(p.Name, e, table)}
		f.Settings = b.settings()
		code, err := execute(templates(), "function.sql", b)
		if err == nil {
			f.Body, err = f.sign(code)
		}
		return f, err
	})
}

// eachWatched builds something for each table that needs our triggers, given the routes that start there.
func eachWatched[T any](e *entity.Entity, build func(*entity.Table, []entity.Route) (T, error)) ([]T, error) {
	if e.Config.ExternalTriggers {
		return nil, nil
	}
	if err := checkAdopted(e); err != nil {
		return nil, err
	}
	var all []T
	for _, table := range e.Tables() {
		routes := slices.DeleteFunc(e.Routes(), func(r entity.Route) bool { return r.Node.Table != table })
		if len(routes) == 0 {
			continue
		}
		one, err := build(table, routes)
		if err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, nil
}

// functionName has a digest that keeps apart tables that differ only in schema,
// or in where the underscores fall.
func functionName(prefix string, e *entity.Entity, table *entity.Table) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", prefix, e.Name, qualified(table.Name)))
	return entity.Shorten(strings.ToLower(fmt.Sprintf("%s_%s_%s_%x", prefix, e.Name, table.Name.Name, digest[:3])))
}

// checkAdopted refuses an audit table that our INSERT would fail on, since it
// would take the application's write down with it.
func checkAdopted(e *entity.Entity) error {
	a := e.Audit
	if a.Existing == nil {
		return nil
	}
	for _, c := range a.Existing.Columns {
		if c.NotNull && !c.Defaulted && c.Name != a.Date && !slices.Contains(a.Key, c.Name) {
			return health.Usagef("column %q of the audit table %s is NOT NULL and has no default, so our triggers could not write to it",
				c.Name, a.Table).
				WithFix("set triggers: external if something else fills the table, or give the column a default")
		}
	}
	return nil
}

// TriggerNames returns the names that an entity's triggers can have.
func (p Postgres) TriggerNames(entityName string) []string {
	var names []string
	for _, suffix := range []string{"insert", "update", "delete", "replica", "row", "truncate"} {
		names = append(names, p.nameOf(entityName, suffix))
	}
	return names
}

// EntityOf returns the entity, in lower case, whose TRUNCATE trigger has this name.
func (p Postgres) EntityOf(trigger string) string {
	return strings.TrimSuffix(strings.TrimPrefix(trigger, strings.ToLower(p.Name)+"_"), "_truncate")
}

func (p Postgres) nameOf(entityName, suffix string) string {
	return entity.Shorten(strings.ToLower(p.Name + "_" + entityName + "_" + suffix))
}

// TriggersOn returns the triggers of a table and its heirs. A table in a tree must
// be watched by row, since a statement trigger fires only for the table that the
// statement names.
func (p Postgres) TriggersOn(e *entity.Entity, table *entity.Table, byRow bool) []Trigger {
	const writes, perRow, perStatement = "INSERT OR UPDATE OR DELETE", "FOR EACH ROW", "FOR EACH STATEMENT"
	var triggers []Trigger
	for _, on := range append([]entity.TableName{table.Name}, table.Heirs...) {
		add := func(suffix, events, level, enable string) {
			enabled := cmp.Or(enable, "ORIGIN")[:1]
			triggers = append(triggers, Trigger{p.nameOf(e.Name, suffix), on, events, level, enable, enabled, typeOf(events, level)})
		}
		if byRow {
			add("row", writes, perRow, "ALWAYS")
		} else {
			add("insert", "INSERT", "REFERENCING NEW TABLE AS new_rows "+perStatement, "")
			add("update", "UPDATE", "REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows "+perStatement, "")
			add("delete", "DELETE", "REFERENCING OLD TABLE AS old_rows "+perStatement, "")
			// Logical replication fires row triggers only.
			add("replica", writes, perRow, "REPLICA")
		}
		add("truncate", "TRUNCATE", perStatement, "ALWAYS")
	}
	return triggers
}

// Objects are what an entity's trigger functions share, beside its tables.
type Objects struct {
	Columns entity.TableName // a function; see columns.sql
	// Lastval holds a session's lastval() after a write. NoLastval stands for none:
	// the application's role may not read it, so lastval() goes on failing.
	Lastval, NoLastval entity.TableName
	// Missed holds the time of the last change that could not be logged, in
	// microseconds. Its comment holds the entity.Memory of the install.
	Missed entity.TableName
}

// Objects returns the names of an entity's shared objects.
func (p Postgres) Objects(e *entity.Entity) Objects {
	name := func(suffix string) entity.TableName {
		return entity.TableName{Schema: e.Audit.Table.Schema, Name: p.nameOf(e.Name, suffix)}
	}
	return Objects{Columns: name("columns"), Lastval: name("lastval"), NoLastval: name("nolastval"), Missed: name("missed")}
}

// MissedName is the name of Objects.Missed, for when its schema is not known yet.
func (p Postgres) MissedName(entityName string) string { return p.nameOf(entityName, "missed") }

// Sequences returns the objects that are sequences.
func (o Objects) Sequences() []entity.TableName {
	return []entity.TableName{o.Lastval, o.NoLastval, o.Missed}
}
