package rowmap

import (
	"cmp"
	"context"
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
	*dest.Input
	mapper   *Mapper // which decodes them
	bindings map[*record.Shape]inputBinding
	scratch  []int
}

// NewInputMapper returns a mapper for a processor's input. It neither describes nor alters a table.
func (t *Tables) NewInputMapper(input *dest.Input, opts MapperOptions) *Mapper {
	m := t.NewMapper(opts)
	in := &inputMapper{Input: input, mapper: m, bindings: map[*record.Shape]inputBinding{}}
	m.convert = in.add
	m.fixed = t.target(input.Table.Name)
	m.fixed.layout = &layout{Table: &input.Table}
	readsKey := slices.ContainsFunc(input.Takes, func(take dest.Take) bool { return take.From == dest.FromKey })
	if t.cfg.mirror {
		readsKey = readsKey || input.KeyByValue
		m.fixed.layout.key = []int{slices.Index(input.Takes, dest.Take{From: dest.FromKeyBytes})}
	}
	m.keyPolicy = keyPolicy{
		column: in.keyColumn, processor: t.cfg.Name, format: input.KeyFormat, unwrappedJSON: input.UnwrappedJSON,
		unread: !readsKey, keepsSchemaName: !readsKey && !t.cfg.mirror,
	}
	m.keys.Column = func(field string) row.Kind { return in.kindOf(dest.FromKey, field) }
	m.values.Column = func(field string) row.Kind { return in.kindOf(dest.FromValue, field) }
	return m
}

// kindOf returns the type of the column that a field goes to, or 0.
func (in *inputMapper) kindOf(part dest.Part, field string) row.Kind {
	at := slices.IndexFunc(in.Takes, func(t dest.Take) bool { return t.From == part && strings.EqualFold(t.Field, field) })
	if at < 0 {
		return 0
	}
	return in.Table.Columns[at].Type.Kind
}

func (in *inputMapper) keyColumn() (row.Kind, keyUse) {
	if in.KeyFormat == record.FormatUnknown {
		return row.String, withProof
	}
	return useOf(in.kindOf(dest.FromKey, ""))
}

// add converts a record. In a stream, a tombstone only moves the offset.
func (in *inputMapper) add(ctx context.Context, b *Batch, t *target, rec *kgo.Record) error {
	m := in.mapper
	var key, value record.Flat
	e := entry{record: rec, target: t}
	skipped := in.Skip != nil && in.Skip(rec.Partition, rec.Offset)
	if !skipped {
		e.record, value, e.bad = m.value(ctx, rec)
		if endsWork(e.bad) {
			return e.bad
		}
	}
	deletes := skipped || e.record.Value == nil
	if deletes {
		e.op = opDelete
		if !m.cfg.mirror {
			b.add(e)
			return nil
		}
	}
	byValue := m.cfg.mirror && in.KeyByValue
	if byValue || !m.keyPolicy.unread && !deletes || in.meetsAvroByBytes(ctx, rec) {
		var err error
		if key, err = m.key(ctx, rec); endsWork(err) {
			return err
		}
		e.bad = cmp.Or(e.bad, err)
	}
	keyBytes := rec.Key
	switch {
	case byValue && key.Shape != nil:
		keyBytes = in.keyDigest(key)
	case m.cfg.mirror: // A joined row goes by the key that the producer wrote, whatever schema a header names for it.
		isAvro, err := m.readsAvroKey(ctx, rec)
		if err != nil {
			return err
		}
		if isAvro {
			keyBytes = registry.WithoutGUID(keyBytes)
		}
	}
	rb := b.newRow(&e)
	if e.bad == nil && !deletes {
		in.takeMembers(&rb, dest.FromKey, key)
		in.takeMembers(&rb, dest.FromValue, value)
	}
	for column, take := range in.Takes {
		if rb.row[column].present() {
			continue
		}
		member := envelopeMember(take.From, rec)
		if take.From == dest.FromKeyBytes && keyBytes != nil {
			member = record.Member{Kind: row.Bytes, Bytes: keyBytes}
		}
		rb.row[column] = rb.convert(column, &member)
	}
	if m.cfg.mirror {
		e.key = b.joinKey(&e)
		if !e.key.filled() {
			rb.fail("a record of a joined topic needs a key")
		}
	}
	e.bad = cmp.Or(e.bad, rb.bad)
	b.add(e)
	return nil
}

// meetsAvroByBytes reports whether a table that was made before its topic showed a key
// format has met an Avro key. It would tell such rows apart by their bytes, so reading the key stops it.
func (in *inputMapper) meetsAvroByBytes(ctx context.Context, rec *kgo.Record) bool {
	m := in.mapper
	return m.cfg.mirror && in.KeyFormat == record.FormatUnknown && record.KeyNamesSchema(m.registry, rec) &&
		record.ProvenKeyFormat(ctx, m.registry, rec) == config.FormatAvro
}
