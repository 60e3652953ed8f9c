package rowmap

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// inputMapper converts records for a processor's input, whose columns are fixed.
type inputMapper struct {
	decoder  *Mapper
	input    *dest.Input
	bindings map[*record.Shape]inputBinding
	scratch  []int
}

// SetInput makes the one table a processor's input, which mappers neither describe nor alter.
func (t *Tables) SetInput(input *dest.Input) {
	t.newConverter = func(m *Mapper) converter { return inputConverter(m, input) }
}

func inputConverter(m *Mapper, input *dest.Input) converter {
	in := &inputMapper{decoder: m, input: input, bindings: map[*record.Shape]inputBinding{}}
	table := &target{Tables: m.Tables, name: input.Table.Name, layout: &layout{Table: &input.Table, fixed: true}}
	keys := keyPolicy{column: in.keyColumn, madeFor: input.KeyFormat, refusesJSON: input.UnwrappedJSON}
	keys.fix = "set inputs." + m.cfg.Topics[0] + ".key_format, or --key-format, to " + record.KeyFormatChoices
	keys.unread = !slices.ContainsFunc(input.Takes, func(take dest.Take) bool { return take.From == dest.FromKey })
	if m.cfg.mirror {
		keys.unread = keys.unread && !input.KeyByValue
		table.layout.key = []int{slices.Index(input.Takes, dest.Take{From: dest.FromKeyBytes})}
	}
	return converter{func(context.Context, string) (*target, error) { return table, nil }, in.add, in.kindOf, keys}
}

// kindOf returns the type of the column that a field goes to, or 0.
func (in *inputMapper) kindOf(part dest.Part, field string) row.Kind {
	at := slices.IndexFunc(in.input.Takes, func(t dest.Take) bool { return t.From == part && strings.EqualFold(t.Field, field) })
	if at < 0 {
		return 0
	}
	return in.input.Table.Columns[at].Type.Kind
}

func (in *inputMapper) keyColumn() (row.Kind, keyUse) {
	if in.input.KeyFormat == record.FormatUnknown {
		return row.String, withProof
	}
	return useOf(in.kindOf(dest.FromKey, ""))
}

// add converts a record. In a stream, a tombstone only moves the offset.
func (in *inputMapper) add(ctx context.Context, b *Batch, t *target, rec *kgo.Record) error {
	var key, value record.Flat
	e := newEntry(rec, t)
	skipped := in.input.Skip != nil && in.input.Skip(rec.Partition, rec.Offset)
	if !skipped {
		e.Record, value, e.Bad = in.decoder.value(ctx, rec)
		if endsWork(e.Bad) {
			return e.Bad
		}
	}
	deletes := skipped || e.Record.Value == nil
	if deletes {
		e.op = opDelete
		if !t.cfg.mirror {
			b.add(e)
			return nil
		}
	}
	byValue := t.cfg.mirror && in.input.KeyByValue
	if byValue || !in.decoder.convert.keys.unread && !deletes || in.meetsAvroByBytes(ctx, t, rec) {
		var err error
		if key, err = in.decoder.key(ctx, rec); endsWork(err) {
			return err
		}
		e.Bad = cmp.Or(e.Bad, err)
	}
	keyBytes := rec.Key
	switch {
	case byValue && key.Shape != nil:
		keyBytes = in.keyDigest(key)
	case t.cfg.mirror: // A joined row goes by the key that the producer wrote, whatever schema a header names for it.
		isAvro, err := in.decoder.readsAvroKey(ctx, rec)
		if err != nil {
			return err
		}
		if isAvro {
			keyBytes = registry.WithoutGUID(keyBytes)
		}
	}
	rb := b.newRow(&e)
	if e.Bad == nil && !deletes {
		in.takeMembers(&rb, dest.FromKey, key)
		in.takeMembers(&rb, dest.FromValue, value)
	}
	for column, take := range in.input.Takes {
		if rb.row[column].present() {
			continue
		}
		member := envelopeMember(take.From, rec)
		if take.From == dest.FromKeyBytes && keyBytes != nil {
			member = record.Member{Kind: row.Bytes, Bytes: keyBytes}
		}
		rb.set(column, &member)
	}
	if t.cfg.mirror {
		e.key = b.joinKey(&e)
		if !e.key.filled() {
			rb.fail("a record of a joined topic needs a key")
		}
	}
	e.Bad = cmp.Or(e.Bad, rb.bad)
	b.add(e)
	return nil
}

// meetsAvroByBytes reports whether a table that was made before its topic showed a key
// format has met an Avro key. It would tell such rows apart by their bytes, so reading the key stops it.
func (in *inputMapper) meetsAvroByBytes(ctx context.Context, t *target, rec *kgo.Record) bool {
	return t.cfg.mirror && in.input.KeyFormat == record.FormatUnknown && record.KeyNamesSchema(t.registry, rec) &&
		record.ProvenKeyFormat(ctx, t.registry, rec) == config.FormatAvro
}

// inputBinding is how the keys or values of one shape go to an input's columns.
type inputBinding struct {
	columns  []int // of each member, or -1
	defaults []inputDefault
	bad      error
}

// takeMembers fills the columns that take from a record's key, or from its value.
func (in *inputMapper) takeMembers(rb *rowBuilder, part dest.Part, flat record.Flat) {
	var b inputBinding
	if flat.Shape != nil {
		b = in.bindingOf(part, flat.Shape)
	} else if len(flat.Members) > 0 {
		b = in.bindObject(part, flat.Members)
	}
	if b.bad != nil {
		rb.fail("%w", b.bad)
		return
	}
	for i, column := range b.columns {
		if column >= 0 {
			in.take(rb, column, &flat.Members[i])
		}
	}
	for i := range b.defaults {
		if d := &b.defaults[i]; d.column >= 0 {
			in.take(rb, d.column, &d.value)
		}
	}
}

func (in *inputMapper) bindingOf(part dest.Part, shape *record.Shape) inputBinding {
	b, known := in.bindings[shape]
	if !known {
		b = in.bindShape(part, shape)
		if b.bad == nil {
			b.defaults, b.bad = in.defaultsOf(part, shape, b.columns)
		}
		in.bindings[shape] = b
	}
	return b
}

// take is rowBuilder.set with the field's name in its errors, since the column's is made up.
func (in *inputMapper) take(rb *rowBuilder, column int, member *record.Member) {
	err := errTwice
	if !rb.row[column].present() {
		rb.row[column], err = rb.write(column, member)
	}
	if err != nil {
		take := in.input.Takes[column]
		rb.fail("%s: %w", strings.TrimSuffix(string(take.From)+"."+take.Field, "."), err)
	}
}

var errTwice = errors.New("the record has it twice")

// bindShape gives a column the field of its exact name, and only failing that another.
func (in *inputMapper) bindShape(part dest.Part, shape *record.Shape) inputBinding {
	columns := slices.Repeat([]int{-1}, len(shape.Fields))
	for _, fits := range []func(dest.Take, record.Field) bool{
		func(t dest.Take, f record.Field) bool { return t.Field == f.Name },
		func(t dest.Take, f record.Field) bool { return strings.EqualFold(t.Field, f.Name) },
		func(t dest.Take, f record.Field) bool {
			return slices.Contains(f.Aliases, t.Field) || slices.Contains(in.input.Aliases[t], f.Name)
		},
	} {
		for column, take := range in.input.Takes {
			for i, field := range shape.Fields {
				if take.From == part && columns[i] < 0 && fits(take, field) && !slices.Contains(columns, column) {
					columns[i] = column
				}
			}
		}
	}
	return in.checkForm(part, shape.Bare, columns)
}

// bindObject is bindShape for a JSON object. Its result is valid until the next call.
func (in *inputMapper) bindObject(part dest.Part, members []record.Member) inputBinding {
	columns := in.scratch[:0]
	for i := range members {
		name := string(members[i].Name)
		column := slices.Index(in.input.Takes, dest.Take{From: part, Field: name})
		if column < 0 {
			column = slices.IndexFunc(in.input.Takes, func(t dest.Take) bool {
				return t.From == part && strings.EqualFold(t.Field, name) &&
					!slices.ContainsFunc(members, func(other record.Member) bool { return string(other.Name) == t.Field })
			})
		}
		columns = append(columns, column)
	}
	in.scratch = columns
	return in.checkForm(part, false, columns)
}

// checkForm refuses a record where the input takes a single value, and the reverse. All
// its columns would be NULL, and a join on such keys would silently match nothing.
func (in *inputMapper) checkForm(part dest.Part, bare bool, columns []int) inputBinding {
	whole := slices.Index(in.input.Takes, dest.Take{From: part})
	named := slices.ContainsFunc(in.input.Takes, func(t dest.Take) bool { return t.From == part && t.Field != "" })
	switch {
	case bare && named && whole < 0:
		return inputBinding{bad: errors.New("the " + string(part) + " is not a record or an object, so it has no fields")}
	case bare || named || whole < 0:
	case part == dest.FromKey && len(columns) == 1: // a key with one field is that field
		columns[0] = whole
	default:
		return inputBinding{bad: errors.New("the " + string(part) + " has fields, and the processor takes it as a single value")}
	}
	return inputBinding{columns: columns}
}

// inputDefault is the value of a field that a shape lacks.
type inputDefault struct {
	field  string
	json   string
	value  record.Member
	column int // -1 if the input does not take it
}

// defaultsOf returns the defaults that a shape needs, given the columns that its fields fill.
func (in *inputMapper) defaultsOf(part dest.Part, shape *record.Shape, filled []int) (defaults []inputDefault, _ error) {
	names := shape.Names()
	if names == nil {
		return nil, nil
	}
	for take, byRecord := range in.input.Defaults {
		text, column := byRecord[names[0]], slices.Index(in.input.Takes, take)
		written := shape.Has(take.Field) || shape.Has(in.input.Aliases[take]...) || column >= 0 && slices.Contains(filled, column)
		if take.From != part || text == "" || written {
			continue
		}
		object, err := new(record.Reader).ConnectJSON([]byte(`{"default":` + text + `}`))
		if err != nil {
			return nil, fmt.Errorf("the default of %s: %w", take.Field, err)
		}
		defaults = append(defaults, inputDefault{take.Field, text, object.Members[0], column})
	}
	return defaults, nil
}

// keyDigest is the same for one key under any version of its schema.
// Digests are stored, so how they are made may never change.
func (in *inputMapper) keyDigest(key record.Flat) []byte {
	var parts []string
	for i, field := range key.Shape.Fields {
		name := field.Name
		for take, aliases := range in.input.Aliases {
			if take.From == dest.FromKey && slices.Contains(aliases, field.Name) && !key.Shape.Has(take.Field) {
				name = take.Field
			}
		}
		if member := &key.Members[i]; member.Kind != 0 {
			parts = append(parts, name+":"+string(member.AppendJSON(nil)))
		}
	}
	for _, d := range in.bindingOf(dest.FromKey, key.Shape).defaults {
		parts = append(parts, d.field+":"+d.json)
	}
	slices.Sort(parts)
	if names := key.Shape.Names(); names != nil {
		parts = append(parts, names[0])
	}
	digest := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return digest[:]
}
