package sink

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// NewTap returns a sink that feeds a processor, whose database has the sink's own
// tables already. Of cfg it reads the name, the one topic, the formats and Park.
func NewTap(service *config.Config, cfg config.Sink, registry *registry.Client, db dest.Database, own dest.Options, tap *dest.Tap, meter *flow.Meter) *Sink {
	if cfg.Mode = config.ModeAppend; tap.Process == nil {
		cfg.Mode = config.ModeMirror
	}
	cfg.Columns = []string{}
	for _, take := range tap.Takes {
		cfg.Columns = append(append(cfg.Columns, take.Field), tap.Aliases[take]...) // so that no other nested field is decoded
	}
	return &Sink{cfg: cfg, service: service, registry: registry, db: db, database: db, own: own, table: tap.Table.Name, tap: tap, meter: meter}
}

// tapped is a mapper's state for a tap.
type tapped struct {
	readsKey bool
	bindings map[*record.Shape]tapBinding
	scratch  []int
}

func (m *mapper) tapTarget(name dest.Name) *target {
	m.tapped = tapped{
		readsKey: slices.ContainsFunc(m.tap.Takes, func(take dest.Take) bool { return take.From == dest.FromKey }),
		bindings: map[*record.Shape]tapBinding{},
	}
	t := &target{Sink: m.Sink, name: name, warn: m.warn, layout: &layout{Table: &m.tap.Table}}
	if m.mirrors() {
		m.tapped.readsKey = m.tapped.readsKey || m.tap.KeyByValue
		t.layout.key = []int{slices.Index(m.tap.Takes, dest.Take{From: dest.FromKeyBytes})}
	}
	return t
}

// addTapped is add for a tap. In a stream, a tombstone only moves the offset.
func (m *mapper) addTapped(ctx context.Context, b *batch, t *target, rec *kgo.Record) error {
	var key, value record.Flat
	e := entry{record: rec, target: t}
	skipped := m.tap.Skip != nil && m.tap.Skip(rec.Partition, rec.Offset)
	if !skipped {
		if e.record, value, e.bad = m.value(ctx, rec); endsWork(e.bad) {
			return e.bad
		}
	}
	deletes := skipped || e.record.Value == nil
	if deletes {
		if e.op = opDelete; !m.mirrors() {
			b.add(e)
			return nil
		}
	}
	byValue := m.mirrors() && m.tap.KeyByValue
	if byValue || m.tapped.readsKey && !deletes || m.meetsAvroByBytes(ctx, rec) {
		var err error
		if key, err = m.key(ctx, rec); endsWork(err) {
			return err
		}
		e.bad = cmp.Or(e.bad, err)
	}
	keyBytes := rec.Key
	switch {
	case byValue && key.Shape != nil:
		keyBytes = m.keyDigest(key)
	case m.mirrors(): // a joined row goes by the key that the producer wrote, whatever schema a header names for it
		isAvro, err := m.readsAvroKey(ctx, rec)
		if err != nil {
			return err
		}
		if isAvro {
			keyBytes = registry.WithoutGUID(keyBytes)
		}
	}
	e.layout, e.first = t.layout, len(b.cells)
	b.cells = append(b.cells, make([]span, len(m.tap.Takes))...)
	f := filler{batch: b, target: t, row: b.cells[e.first:]}
	if e.bad == nil && !deletes {
		m.takeMembers(&f, dest.FromKey, key)
		m.takeMembers(&f, dest.FromValue, value)
	}
	for column, take := range m.tap.Takes {
		if !f.row[column].present() {
			f.row[column] = f.convert(column, envelopeMember(take.From, rec, keyBytes))
		}
	}
	if m.mirrors() {
		if e.key = b.joinKey(&e); !e.key.filled() {
			f.fail("a record of a joined topic needs a key")
		}
	}
	e.bad = cmp.Or(e.bad, f.bad)
	b.add(e)
	return nil
}

// meetsAvroByBytes reports whether a table that was made before its topic showed a key
// format has met an Avro key. It would tell such rows apart by their bytes, so reading the key stops it.
func (m *mapper) meetsAvroByBytes(ctx context.Context, rec *kgo.Record) bool {
	return m.mirrors() && m.tap.KeyFormat == record.FormatUnknown && record.KeyNamesSchema(m.registry, rec) &&
		record.ProvenKeyFormat(ctx, m.registry, rec) == config.FormatAvro
}

func envelopeMember(part dest.Part, r *kgo.Record, key []byte) *record.Member {
	var m record.Member
	switch {
	case part == dest.FromKeyBytes && key != nil:
		m.Kind, m.Bytes = row.Bytes, key
	case (part == dest.FromTimestamp || part == dest.FromProduced) && r.Timestamp.UnixMilli() >= 0:
		m.Kind, m.Int = row.Timestamp, r.Timestamp.UnixMicro()
	case part == dest.FromPartition:
		m.Kind, m.Int = row.Long, int64(r.Partition)
	case part == dest.FromOffset:
		m.Kind, m.Int = row.Long, r.Offset
	}
	return &m
}

// process hands a change to the processor, and returns letters for what it refuses.
func (s *Sink) process(ctx context.Context, tx dest.Tx, c *change) (letters []dest.Letter, _ error) {
	all := make([]int, len(c.layout.Columns))
	for i := range all {
		all[i] = i
	}
	refused, err := s.tap.Process(ctx, tx, c.batch.rows(c.layout, all, c.entries))
	for _, i := range slices.Sorted(maps.Keys(refused)) {
		letters = append(letters, letterOf(c.entries[i].record, refused[i]))
	}
	return letters, err
}

// Ends returns the offsets that would make a sink skip what its topics now hold.
func (s *Sink) Ends(ctx context.Context, cluster *kafka.Cluster) (moves []dest.Move, _ error) {
	var v survey
	if err := s.measure(ctx, cluster, &v); err != nil {
		return nil, err
	}
	for _, p := range v.partitions {
		moves = append(moves, newPlace(v.topics[p.Topic].ID, v.extents[p].Stable).move(p, dest.Nowhere))
	}
	return moves, nil
}

// Await waits until some copy has applied all that the sink's topics now hold.
func (s *Sink) Await(ctx context.Context, cluster *kafka.Cluster) error {
	topics, err := cluster.Find(ctx, s.subscription())
	if err = cmp.Or(err, s.missing(topics)); err != nil {
		return err
	}
	partitions := s.partitionsOf(topics)
	ends, err := committedEnds(ctx, cluster, partitions)
	for err == nil {
		var stored map[kafka.Partition]place
		if stored, err = s.places(ctx); err != nil {
			break
		}
		if !slices.ContainsFunc(partitions, func(p kafka.Partition) bool { return stored[p].Next < ends[p] }) {
			return nil
		}
		err = retry.Sleep(ctx, 100*time.Millisecond)
	}
	return err
}
