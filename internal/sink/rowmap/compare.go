package rowmap

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// Comparer compares one table with records. It is a sink.Comparer but for Repair, in which the modes differ.
type Comparer struct {
	*Mapper
	opts   CompareOptions
	target *target
	batch  *Batch
	naming *naming // of the layout that was used last
}

// CompareOptions says what a Comparer works on.
type CompareOptions struct {
	Topic   string // one of those that go to the table
	Stored  sink.Cursors
	Search  record.SearchFunc
	Repair  bool        // it may make or widen the table, if the sink may
	Staging *dest.Table // of a merge, if it exists
}

// NewComparer describes and checks the table.
func (t *Tables) NewComparer(ctx context.Context, opts CompareOptions) (*Comparer, error) {
	c := &Comparer{opts: opts, batch: NewBatch()}
	return c, c.open(ctx, t)
}

func (c *Comparer) open(ctx context.Context, t *Tables) (err error) {
	c.Mapper = t.NewMapper(c.opts.Stored, c.opts.Search, nil)
	if c.target, err = c.tableTarget(ctx, c.opts.Topic); err != nil {
		return err
	}
	c.target.dry = !c.opts.Repair || !t.cfg.Create
	if table := c.target.table(); table != nil && hasDateInKey(table, c.opts.Staging) {
		return c.target.keyByDate()
	}
	return nil
}

// refresh starts again if a running instance has made or widened a table that lacked something.
func (c *Comparer) refresh(ctx context.Context) error {
	if c.target.actual != nil && c.target.lacking == nil {
		return nil
	}
	table, err := c.db.Describe(ctx, c.target.name)
	if err != nil || reflect.DeepEqual(table, c.target.actual) {
		return err
	}
	return c.open(ctx, c.Tables)
}

// read fills the batch anew, with one entry for each record.
func (c *Comparer) read(ctx context.Context, records ...*kgo.Record) error {
	c.batch.Reset()
	for _, r := range records {
		if err := c.Add(ctx, c.batch, r); err != nil {
			return err
		}
	}
	return nil
}

// Compare implements sink.Comparer.
func (c *Comparer) Compare(ctx context.Context, records []*kgo.Record) ([]sink.Difference, error) {
	if err := c.refresh(ctx); err != nil {
		return nil, err
	}
	if err := c.read(ctx, records...); err != nil {
		return nil, err
	}
	var good []*entry
	for i := range c.batch.entries {
		if e := &c.batch.entries[i]; e.Bad == nil && e.layout != nil {
			good = append(good, e)
		}
	}
	columns := c.comparedColumns(good)
	matches, err := c.match(ctx, columns, good)
	if err != nil {
		return nil, err
	}
	found := make([]sink.Difference, len(records))
	for i := range found {
		switch e := &c.batch.entries[i]; {
		case e.Bad != nil:
			found[i] = sink.Difference{Kind: sink.Failed, Reason: sink.LetterOf(e.Record, e.Bad).Reason}
		case e.layout != nil:
			found[i] = c.difference(e, columns, matches[e])
		}
	}
	return found, nil
}

// comparedColumns returns the key, and then the columns that exist and that some entry has a say in.
func (c *Comparer) comparedColumns(entries []*entry) []int {
	if c.target.actual == nil {
		return nil
	}
	columns := slices.Clone(c.target.layout.key)
	for column := range c.target.actual.Columns {
		if !slices.Contains(columns, column) && slices.ContainsFunc(entries, func(e *entry) bool { return c.decides(e, column) }) {
			columns = append(columns, column)
		}
	}
	return columns
}

// decides reports whether an entry says what a column must hold. One that lacks
// the field does if it would clear the column, and not if the database has a default.
func (c *Comparer) decides(e *entry, column int) bool {
	cell, described := c.batch.cell(e, column), &c.target.layout.Columns[column]
	switch {
	case e.op == opDelete, cell == unchanged(), described.Generated:
		return false
	case cell.present():
		return true
	default:
		return !described.HasDefault && slices.Contains(c.owned[c.target.layout.Name.String()], described.Name)
	}
}

// match looks up the rows of some entries. It halves its way to those that the database refuses, and marks them as bad.
func (c *Comparer) match(ctx context.Context, columns []int, entries []*entry) (map[*entry]dest.Match, error) {
	found := make(map[*entry]dest.Match, len(entries))
	if len(entries) == 0 || c.target.actual == nil {
		return found, nil
	}
	l := c.target.layout
	for todo := [][]*entry{entries}; len(todo) > 0; todo = todo[1:] {
		some := todo[0]
		matches, err := c.db.Compare(ctx, c.target.actual, c.batch.rows(l, columns, some), len(l.key))
		switch {
		case err == nil:
			for i, e := range some {
				found[e] = matches[i]
			}
		case endsWork(err):
			return nil, err
		case len(some) == 1:
			some[0].Bad = err
		default:
			todo = append(todo, some[:len(some)/2], some[len(some)/2:])
		}
	}
	return found, nil
}

func (c *Comparer) difference(e *entry, columns []int, match dest.Match) sink.Difference {
	switch {
	case e.op == opDelete && match == "":
		return sink.Difference{}
	case e.op == opDelete:
		return sink.Difference{Kind: sink.Extra}
	case match == "":
		return sink.Difference{Kind: sink.Missing}
	}
	l := c.target.layout
	var stale []int
	for at, column := range columns {
		retried := match[at] == dest.Null && column == l.positions[timestampPosition] // A dead letter keeps no timestamp.
		if match[at] != dest.Same && !retried && c.decides(e, column) {
			stale = append(stale, column)
		}
	}
	for column := len(c.target.actual.Columns); column < len(l.Columns); column++ {
		if c.batch.cell(e, column).present() {
			stale = append(stale, column)
		}
	}
	if stale == nil {
		return sink.Difference{}
	}
	return sink.Difference{Kind: sink.Stale, Reason: "differs in " + strings.Join(namesOf(l.pick(stale)), ", ")}
}

// ErrNotRun refuses a repair that has no moves, since nothing would put it in order with the sink's first writes.
var ErrNotRun = health.Stopf("the sink has stored no offset for the table yet").WithFix("run `auditrelay run --once` first")

// RepairChange returns the change that deletes the rows with some IDs and applies some
// records, or nil if there is nothing to do. It is valid until the comparer is used again.
func (c *Comparer) RepairChange(ctx context.Context, records []*kgo.Record, extra []string) (*Change, error) {
	c.batch.Reset()
	for _, id := range extra {
		if err := c.addDelete(ctx, id); err != nil {
			return nil, err
		}
	}
	var partial []*entry
	for _, r := range records {
		if err := c.Add(ctx, c.batch, r); err != nil {
			return nil, err
		}
		if e := c.batch.entries[c.batch.Len()-1]; e.Bad != nil {
			return nil, e.Bad
		} else if c.batch.isPartial(&e) {
			partial = append(partial, &e)
		}
	}
	if c.target.lacking != nil {
		return nil, c.target.lacking
	}
	if err := c.refuseNewPartial(ctx, partial); err != nil {
		return nil, err
	}
	if changes := c.Changes(c.batch.Part(0, c.batch.Len())); len(changes) > 0 {
		return changes[0], nil
	}
	return nil, nil
}

// refuseNewPartial refuses to make a row from an update that leaves out values. It would look right from then on, and not be.
func (c *Comparer) refuseNewPartial(ctx context.Context, partial []*entry) error {
	matches, err := c.match(ctx, c.comparedColumns(nil), partial)
	if err == nil && slices.ContainsFunc(partial, func(e *entry) bool { return matches[e] == "" }) {
		return health.Parkf("the row is missing, and its last event leaves out a large value that did not change; " +
			"have the connector take a snapshot of the row, or rewind with `cursor set`")
	}
	return err
}

// Table returns the table as it was last described, or nil if there is none.
func (c *Comparer) Table() *dest.Table { return c.target.actual }
