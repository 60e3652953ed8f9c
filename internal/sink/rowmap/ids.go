package rowmap

import (
	"context"
	"encoding/hex"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink/cell"
)

// keysPage is how many keys are read at once.
const keysPage = 10_000

// naming writes the keys of one layout as IDs, such as 7 or shop=3,sku=A7.
type naming struct {
	layout  *layout
	columns []dest.Column
	forms   []dest.KeyForm
	fields  []row.Field // all of text, since a cell is text already
}

// names returns the naming of the table as it is now, which must have a layout.
func (c *Comparer) names(ctx context.Context) (*naming, error) {
	l := c.target.layout
	if c.naming != nil && c.naming.layout == l {
		return c.naming, nil
	}
	n := &naming{layout: l, columns: l.pick(l.key), forms: make([]dest.KeyForm, len(l.key))}
	for i, column := range n.columns {
		n.fields = append(n.fields, row.Field{Name: column.Name, Type: row.Type{Kind: row.String}})
		if c.target.actual == nil {
			continue
		}
		var err error
		if n.forms[i], err = c.db.KeyForm(ctx, column); err != nil {
			return nil, err
		}
	}
	c.naming = n
	return n, nil
}

func (n *naming) id(cells [][]byte) string {
	key := make(row.Key, len(cells))
	for i, cell := range cells {
		key[i] = keyText(n.columns[i].Type.Kind, cell)
	}
	return row.FormatKey(n.fields, key)
}

// keyText writes a cell as row.Parse reads it.
func keyText(kind row.Kind, cell []byte) string {
	switch text := string(cell); kind {
	case row.Bytes:
		return hex.EncodeToString(cell)
	case row.Timestamp:
		return strings.Replace(text, " ", "T", 1) + "Z"
	case row.LocalTimestamp:
		return strings.Replace(text, " ", "T", 1)
	default:
		return text
	}
}

// cells undoes id. It refuses a key that no record could have, rather than return that of another row.
func (n *naming) cells(id string) ([][]byte, error) {
	refusal := health.Parkf("no record could have the key %.80q, so the sink cannot delete its row; delete it by hand", id)
	key, err := row.ParseKey(n.fields, id)
	if err != nil {
		return nil, refusal
	}
	cells := make([][]byte, len(key))
	for i, value := range key {
		text, _ := value.(string) // Every field is text.
		if t := &n.columns[i].Type; t.Kind == row.Bytes {
			cells[i], err = hex.DecodeString(text)
		} else {
			cells[i], err = cell.Append(nil, t, &record.Member{Kind: row.String, Bytes: []byte(text)})
		}
		if err != nil {
			return nil, refusal
		}
	}
	if n.id(cells) != id {
		return nil, refusal
	}
	return cells, nil
}

// ID implements sink.Comparer. A record whose value is bad has an ID if its key can be read.
func (c *Comparer) ID(ctx context.Context, r *kgo.Record) (id string, ok bool, _ error) {
	if err := c.read(ctx, r); err != nil {
		return "", false, err
	}
	e := &c.batch.entries[0]
	if !e.key.filled() {
		return "", false, e.Bad
	}
	n, err := c.names(ctx)
	if err != nil {
		return "", false, err
	}
	cells := make([][]byte, len(n.columns))
	for i, column := range n.layout.key {
		cells[i] = c.batch.bytes(c.batch.cell(e, column))
		if n.forms[i] == nil {
			continue
		}
		if cells[i], err = n.forms[i](ctx, cells[i]); err != nil {
			return "", false, err
		}
	}
	return n.id(cells), true, nil
}

// IDs implements sink.Comparer. It passes over rows that have a NULL in their key, which cannot be the sink's.
func (c *Comparer) IDs(ctx context.Context, each func(id string) error) error {
	table := c.target.actual
	if table == nil {
		return nil
	}
	n, err := c.names(ctx)
	if err != nil {
		return err
	}
	for after := [][]byte(nil); ; {
		page, err := c.db.Keys(ctx, table, n.columns, after, keysPage)
		if err != nil {
			return err
		}
		for _, after = range page {
			if err := each(n.id(after)); err != nil {
				return err
			}
		}
		if len(page) < keysPage {
			return nil
		}
	}
}

// addDelete adds an entry that deletes a row, as if from a record before the first of partition 0.
func (c *Comparer) addDelete(ctx context.Context, id string) error {
	if c.target.actual == nil {
		return nil
	}
	n, err := c.names(ctx)
	if err != nil {
		return err
	}
	cells, err := n.cells(id)
	if err != nil {
		return err
	}
	b, e := c.batch, newEntry(&kgo.Record{Topic: c.opts.Topic, Offset: -1}, c.target)
	e.op = opDelete
	rb := b.newRow(&e)
	for i, column := range n.layout.key {
		rb.row[column] = b.extend(append(b.text, cells[i]...))
	}
	e.key = b.joinKey(&e)
	b.add(e)
	return nil
}
