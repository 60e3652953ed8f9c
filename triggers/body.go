package triggers

import (
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
)

// body is what the function template sees.
type body struct {
	*entity.Entity
	Own   Objects
	Table *entity.Table
	ByRow bool
	Logs  []log
}

// Undefined is the value of Objects.NoLastval.
func (*body) Undefined() string { return "'-9223372036854775808'::bigint" }

// name is the table's name, in the form that Objects.Columns takes.
func (b *body) name() string { return literals([]string{b.Table.Name.Schema, b.Table.Name.Name}) }

// present asks Objects.Columns for the columns' present names, when the statement is planned.
func (b *body) present(columns []*entity.Column) string {
	return fmt.Sprintf("%s(%s, %s)", qualified(b.Own.Columns), b.name(), literals(entity.Names(columns)))
}

// Subscribed is true if logical replication fills the audit table.
func (b *body) Subscribed() string {
	return fmt.Sprintf("EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = to_regclass(%s))", literal(qualified(b.Audit.Table)))
}

// Read returns the query that fills the function's variables; see log.touched for the event.
//
// All of its check is done when it is planned, and costs nothing after that. A
// regclass constant makes the server plan it again after DDL on that relation.
func (b *body) Read(event string) string {
	var withs, arrays, variables, checks, relations []string
	for _, l := range b.Logs {
		with, array := l.collect(l.touched(event))
		withs = append(withs, with)
		arrays = append(arrays, array)
		variables = append(variables, l.Arrays())
		checks = append(checks, b.present(l.route.Columns)+" = "+l.Names(), l.writable())
	}
	for _, name := range []entity.TableName{b.Table.Name, b.Audit.Table, b.Audit.Queue, sequenceOf(b.Entity)} {
		if name.Name != "" {
			relations = append(relations, literal(qualified(name))+"::regclass")
		}
	}
	return fmt.Sprintf(`WITH %s
      SELECT %s, lastval(),
        %s
        AND num_nulls(%s) = 0
      INTO %s, previous, as_installed`, strings.Join(withs, ", "), strings.Join(arrays, ", "),
		strings.Join(checks, "\n        AND "), strings.Join(relations, ", "), strings.Join(variables, ", "))
}

// settings returns only those that the function needs, since each costs every write.
func (b *body) settings() []string {
	var joins, formats bool
	for _, l := range b.Logs {
		joins = joins || len(l.route.Ignore) > 0
		formats = formats || slices.ContainsFunc(l.route.Columns, func(c *entity.Column) bool {
			return c.Type.Kind != row.Long && c.Type.Kind != row.UUID && !c.IsText()
		})
	}
	var settings []string
	if joins {
		// A session keeps the plan of its first statement. After a huge one, JIT would compile for each small one.
		settings = append(settings, "jit = off")
	}
	if formats {
		// The text of a value must not depend on the writer's session.
		settings = append(settings, "DateStyle = 'ISO'", "IntervalStyle = 'iso_8601'", "extra_float_digits = 3")
	}
	return settings
}
