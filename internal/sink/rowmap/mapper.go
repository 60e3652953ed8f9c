package rowmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// Mapper turns records into rows. One goroutine may add records, while another observes
// cursors and prepares the changes of a batch that is full.
type Mapper struct {
	*Tables
	Known *dest.Table // may be set to the one table that the mapper will fill, if that has been described already

	warn    func(string)
	convert converter

	keys, values           record.Reader
	eventKeys, eventValues *record.DebeziumReader
	defaults               map[defaultsKey]shapeDefaults

	byTopic map[string]*target
	byTable map[dest.Name]*target

	// These are of the record that is being read.
	current  *target
	topic    []byte
	isLetter bool

	keyRules   map[string]keyRule // by topic
	keyFormats keyFormats
	search     record.SearchFunc

	// These belong to the goroutine that writes.
	owned   map[string][]string // by table: the Columns of all its cursors
	letters *Mapper             // reads the letters that partial updates follow; nil until one does
}

// converter is what differs between a sink's tables and a processor's input. A mapper is given one as it is made.
type converter struct {
	target func(ctx context.Context, topic string) (*target, error)
	add    func(context.Context, *Batch, *target, *kgo.Record) error // takes a record that begin has seen
	// fieldKind returns the type of the column that a field of the present record goes to, or 0.
	fieldKind func(part dest.Part, field string) row.Kind
	keys      keyPolicy
}

// tableConverter describes a sink's tables as it meets them, and makes or widens them as records need.
func tableConverter(m *Mapper) converter {
	add := m.addPlain
	if m.cfg.Debezium {
		add = m.addEvent
		m.eventKeys, m.eventValues = record.NewDebeziumReader(m.registry), record.NewDebeziumReader(m.registry)
	}
	const fix = "set the sink's key_format to " + record.KeyFormatChoices + ", or to none to leave them unread"
	return converter{m.tableTarget, add, m.tableFieldKind, keyPolicy{column: m.tableKeyColumn, fix: fix}}
}

// NewMapper goes on from the stored cursors, and uses search to find a key that proves its topic's format. Any argument may be nil.
func (t *Tables) NewMapper(stored sink.Cursors, search record.SearchFunc, warn func(string)) *Mapper {
	m := &Mapper{
		Tables: t, warn: warn, search: search, owned: map[string][]string{},
		keys:    record.Reader{Registry: t.registry},
		values:  record.Reader{Registry: t.registry, Skip: func(field string) bool { return !t.cfg.reads(field) }},
		byTopic: map[string]*target{}, byTable: map[dest.Name]*target{}, defaults: map[defaultsKey]shapeDefaults{},
		keyRules: map[string]keyRule{}, keyFormats: stored.KeyFormats(),
	}
	if m.warn == nil {
		m.warn = func(string) {}
	}
	m.Observe(stored)
	m.convert = t.newConverter(m)
	m.keys.Column = func(field string) row.Kind { return m.convert.fieldKind(dest.FromKey, field) }
	m.values.Column = func(field string) row.Kind { return m.convert.fieldKind(dest.FromValue, field) }
	return m
}

// NewBatch implements sink.Writer.
func (*Mapper) NewBatch() *Batch { return NewBatch() }

// Open checks a topic's table, and returns its name, or "" if it does not exist yet.
func (m *Mapper) Open(ctx context.Context, topic string) (table string, _ error) {
	t, err := m.convert.target(ctx, topic)
	if err != nil || t.layout == nil {
		return "", err
	}
	return t.layout.Name.String(), nil
}

// Described returns a table as the mapper last saw it, or nil.
func (m *Mapper) Described(name dest.Name) *dest.Table { return m.byTable[name].table() }

// tableTarget returns a topic's table, once it has passed the checks.
func (m *Mapper) tableTarget(ctx context.Context, topic string) (*target, error) {
	if t := m.byTopic[topic]; t != nil {
		return t, nil
	}
	name, err := m.For(topic)
	if err != nil {
		return nil, err
	}
	if m.byTable[name] == nil {
		t := m.newTarget(name)
		found, err := t.check(ctx, m.Known, m.warn)
		if err = cmp.Or(err, found.Err()); err != nil {
			return nil, err
		}
		m.byTable[name] = t
	}
	m.byTopic[topic] = m.byTable[name]
	return m.byTopic[topic], nil
}

// Recheck follows changes to the tables that no error would tell of.
func (m *Mapper) Recheck(ctx context.Context) error {
	for _, t := range m.byTable {
		if err := t.describe(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Add adds a record to a batch, as a row or as a bad record. After an error, it
// has added nothing.
func (m *Mapper) Add(ctx context.Context, b *Batch, rec *kgo.Record) error {
	t, err := m.convert.target(ctx, rec.Topic)
	if err != nil {
		return err
	}
	m.current = t
	defer func() { b.keyFormats = m.keyFormats }()
	if rec, err = m.begin(ctx, rec); err != nil {
		return err
	}
	defer m.keys.Release()
	defer m.values.Release()
	return m.convert.add(ctx, b, t, rec)
}

func (m *Mapper) addPlain(ctx context.Context, b *Batch, t *target, rec *kgo.Record) error {
	rec, value, valueErr := m.value(ctx, rec)
	if endsWork(valueErr) {
		return valueErr
	}
	key, keyErr := m.key(ctx, rec)
	if endsWork(keyErr) {
		return keyErr
	}
	e := newEntry(rec, t)
	e.Bad = cmp.Or(valueErr, keyErr)
	if rec.Value == nil {
		e.op = opDelete
	}
	if e.Bad != nil && m.cfg.Format == config.FormatAvro {
		value = record.Flat{} // its schema must not be bound without its columns
	}
	widen := e.Bad == nil && m.cfg.Format == config.FormatAvro && (rec.Value != nil || !m.cfg.mirror)
	if err := m.bindAndFill(ctx, b, &e, key, value, widen, nil); err != nil {
		return err
	}
	if err := m.fillDefaults(ctx, b, &e, value); err != nil {
		return err
	}
	b.add(e)
	return nil
}

// bindAndFill gives an entry its cells, or the reason why it is bad. A bad record
// is still taken as far as its key, so that a later one can supersede it.
func (m *Mapper) bindAndFill(ctx context.Context, b *Batch, e *entry, key, value record.Flat, widen bool, event *record.ChangeEvent) error {
	if e.Bad != nil && !m.cfg.mirror {
		return nil
	}
	to, err := e.target.bind(ctx, key, value, widen)
	if err != nil && !endsWork(err) {
		e.Bad = err
		value = record.Flat{}
		if m.cfg.mirror {
			to, err = e.target.bind(ctx, key, value, false)
		}
	}
	if endsWork(err) {
		return err
	}
	if err == nil && e.target.layout != nil {
		e.Bad = cmp.Or(e.Bad, m.fill(b, e, key, value, to, event))
	}
	return nil
}

// endsWork reports whether an error is about more than one record.
func endsWork(err error) bool { return err != nil && health.KindOf(err) != health.Park }

// begin readies the mapper for a record. If headers name the record's Avro schemas, it returns
// a copy with those names in front of key and value, since a dead letter keeps no headers.
func (m *Mapper) begin(ctx context.Context, record *kgo.Record) (*kgo.Record, error) {
	m.values.Origin = registry.Origin{Topic: record.Topic, Time: record.Timestamp, Parked: m.isLetter || record.Timestamp.IsZero()}
	m.keys.Origin = m.values.Origin
	m.keys.Origin.Key = true
	if m.cfg.Debezium {
		m.eventKeys.SetOrigin(m.keys.Origin)
		m.eventValues.SetOrigin(m.values.Origin)
	}
	keyPrefix := registry.SchemaHeader(record, registry.KeySchemaHeader)
	valuePrefix := registry.SchemaHeader(record, registry.ValueSchemaHeader)
	if keyPrefix == nil && valuePrefix == nil {
		return record, nil
	}
	prefixed := *record
	if valuePrefix != nil && record.Value != nil && m.cfg.Format == config.FormatAvro {
		prefixed.Value = slices.Concat(valuePrefix, record.Value)
	}
	if keyPrefix == nil {
		return &prefixed, nil
	}
	isAvro, err := m.readsAvroKey(ctx, record)
	// A stream's results may repeat an unread key, and they have no headers that could name its schema.
	if isAvro || m.convert.keys.unread && !m.cfg.mirror && record.Key != nil {
		prefixed.Key = slices.Concat(keyPrefix, record.Key)
	}
	return &prefixed, err
}

func (m *Mapper) readsAvroKey(ctx context.Context, rec *kgo.Record) (bool, error) {
	if rec.Key == nil || m.convert.keys.unread {
		return false, nil
	}
	if stated := m.cfg.statedKeyFormat(); stated != "" || !record.KeyNamesSchema(m.registry, rec) {
		return stated == config.FormatAvro, nil
	}
	format, err := m.keyFormat(ctx, rec)
	return format == config.FormatAvro, err
}

// key reads the key of the record that begin has returned.
func (m *Mapper) key(ctx context.Context, rec *kgo.Record) (key record.Flat, err error) {
	if rec.Key == nil {
		return key, nil
	}
	format, err := m.keyFormat(ctx, rec)
	switch {
	case err != nil:
	case format == formatBytes:
		key = m.keys.Bare(record.Member{Kind: row.Bytes, Bytes: rec.Key})
	case format == config.FormatNone && m.cfg.statedKeyFormat() == "":
		// The key has no column and stays unread, but a record that lacks a row key can be told of it.
		key = m.keys.Bare(record.Member{Kind: row.String})
		key.Members[0] = record.Member{}
	default:
		key, err = m.keys.Key(ctx, format, rec.Key)
	}
	if err != nil {
		return record.Flat{}, fmt.Errorf("key: %w", err)
	}
	return key, nil
}

// value reads the value of the record that begin has returned. Connect's JSON
// can wrap a null, and the record then comes back as the tombstone that it means.
func (m *Mapper) value(ctx context.Context, rec *kgo.Record) (_ *kgo.Record, value record.Flat, err error) {
	switch {
	case rec.Value == nil:
	case m.cfg.Format == config.FormatJSON:
		value, err = m.values.ConnectJSON(rec.Value)
	default:
		value, err = m.values.Avro(ctx, rec.Value)
	}
	if errors.Is(err, record.ErrNullPayload) {
		tombstone := *rec
		tombstone.Value = nil
		return &tombstone, value, nil
	}
	return rec, value, err
}

func (m *Mapper) tableFieldKind(part dest.Part, field string) row.Kind {
	switch {
	case part == dest.FromValue:
		return m.current.columnKind(cmp.Or(field, bareValue))
	case m.current == nil, field == "payload": // A table's column of that name is for the value's field.
		return 0
	case field == "":
		kind, _ := m.tableKeyColumn()
		return kind
	default:
		return m.current.columnKind(field)
	}
}
