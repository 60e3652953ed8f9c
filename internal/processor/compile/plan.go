package compile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Plan is a statement, as tables and the SQL that each batch runs.
type Plan struct {
	Inputs []*Input // the stream, and then the joined tables
	// Key is nil without GROUP BY, when each result has its record's key.
	Key, Value []row.Field
	ValueOIDs  []uint32 // the types that the values had in PostgreSQL, before some were made text
	Selected   int      // how many of Value the statement asks for; a query has the rest only to sort by
	OrderBy    []int    // the position in Value of each entry of ORDER BY

	Window *streamsql.Window
	// With a Window, these are the positions of the stream's columns that hold a record's
	// partition, the time that windows go by, and the time at which the record was produced.
	PartitionColumn, TimeColumn, ProducedColumn int

	Tables []string      // DDL
	Outbox []dest.Column // what a batch writes for each result: where it goes, and then its value
	Batch  string        // reads the stream's rows as the table input, and adds results to the outbox
}

// Input is one use of a topic: the stream, or a table that it is joined to.
type Input struct {
	Name, Topic string
	// Sink tells the input's sink to take only what the statement uses, into the columns c1, c2 and so on.
	Sink    dest.Input
	Indexes []string // the expressions that a join looks up
	fields  []Field  // of the topic's values
}

// InputName returns "stream", "table1", "table2" and so on. It names an input's table, its offsets and its group.
func InputName(position int) string {
	if position == 0 {
		return "stream"
	}
	return fmt.Sprintf("table%d", position)
}

// Topics returns the topic of each input. It follows the entries of WITH, and needs no server.
func Topics(stmt *streamsql.Statement) []string {
	topics := []string{stmt.From.Name.Text}
	for _, j := range stmt.Joins {
		topics = append(topics, j.Name.Text)
	}
	for i := range topics {
		for _, named := range slices.Backward(stmt.With) {
			if strings.EqualFold(named.Name.Text, topics[i]) {
				topics[i] = named.From.Name.Text
			}
		}
	}
	return topics
}

// OutboxNames lists the columns of Outbox, for use in SQL.
func (p *Plan) OutboxNames() string {
	return sqltext.Join(p.Outbox, ", ", func(_ int, column dest.Column) string { return column.Name })
}

// addValues adds the select list to the result, with the types that it has in a query.
func (c *compiler) addValues(ctx context.Context, items []item, values []sql, query sql) error {
	types, err := c.check(ctx, query)
	if err != nil {
		return err
	}
	for i, it := range items {
		c.plan.Value = append(c.plan.Value, row.Field{Name: it.name, Type: types[i].Type})
		c.plan.ValueOIDs = append(c.plan.ValueOIDs, types[i].oid)
		c.values = append(c.values, types[i].published(values[i]))
	}
	return nil
}

func (c *compiler) table(name string) string { return quote(c.opts.Schema) + "." + name }

func (c *compiler) create(format string, args ...any) {
	c.plan.Tables = append(c.plan.Tables, sqlf(format, args...).String())
}

func (c *compiler) createTable(in *Input) {
	c.create("CREATE TABLE %s (%s, PRIMARY KEY (c1))", c.table(in.Name), definitions(in.Sink.Table.Columns))
	for _, lookup := range in.Indexes {
		c.create("CREATE INDEX ON %s ((%s))", c.table(in.Name), lookup)
	}
}

// createOutbox returns the names of the columns that a batch fills.
func (c *compiler) createOutbox() string {
	add := func(name string, t row.Type) { c.plan.Outbox = append(c.plan.Outbox, dest.Column{Name: name, Type: t}) }
	if c.plan.Key == nil {
		add("record_key", row.Type{Kind: row.Bytes})
		add("record_time", row.Type{Kind: row.Timestamp})
		add("record_partition", row.Type{Kind: row.Long})
	} else {
		add("retracted", row.Type{Kind: row.Bool})
	}
	for i, f := range c.plan.Key {
		add(fmt.Sprintf("k%d", i+1), f.Type)
	}
	for i, f := range c.plan.Value {
		add(fmt.Sprintf("v%d", i+1), f.Type)
	}
	// Its rows are deleted within a second, so the default settings of autovacuum would let it bloat.
	c.create("CREATE TABLE %s (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "+
		"made_at timestamptz NOT NULL DEFAULT clock_timestamp(), %s)\n  WITH (autovacuum_vacuum_scale_factor = 0, "+
		"autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)",
		c.table("outbox"), definitions(c.plan.Outbox))
	return c.plan.OutboxNames()
}

func definitions(columns []dest.Column) string {
	return sqltext.Join(columns, ", ", func(_ int, column dest.Column) string { return column.Name + " " + SQLType(column.Type) })
}
