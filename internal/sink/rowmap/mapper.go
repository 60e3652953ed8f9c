package rowmap

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// Mapper turns records into rows. It is not safe for concurrent use.
type Mapper struct {
	cfg      *settings
	registry *registry.Client
	tables   *Tables
	warn     func(string)
	// convert adds a record, once begin has seen it. There is one for plain records, change events and a processor's input.
	convert func(context.Context, *Batch, *target, *kgo.Record) error

	keys, values record.Reader
	events       events
	defaults     map[defaultsKey]shapeDefaults

	fixed   *target     // a processor's input, which is never described; or else nil
	known   *dest.Table // see MapperOptions
	byTopic map[string]*target
	byTable map[dest.Name]*target

	// These are of the record that is being read.
	current  *target
	topic    []byte
	isLetter bool

	keyPolicy  keyPolicy
	keyRules   map[string]keyRule // by topic
	keyFormats keyFormats
	search     record.SearchFunc
}

// MapperOptions is what a mapper begins with. Any of it may be left out.
type MapperOptions struct {
	Stored sink.Cursors // which say how keys have been read so far
	Warn   func(string)
	Search record.SearchFunc // finds a key that proves its topic's format
	Known  *dest.Table       // the one table that the mapper will fill, if that has been described already
}

// NewMapper returns a mapper that describes the tables as it meets them, and makes or widens them as records need.
func (t *Tables) NewMapper(opts MapperOptions) *Mapper {
	m := &Mapper{
		cfg: t.cfg, registry: t.registry, tables: t, warn: opts.Warn, known: opts.Known, search: opts.Search,
		keys:    record.Reader{Registry: t.registry},
		values:  record.Reader{Registry: t.registry, Skip: func(field string) bool { return !t.cfg.reads(field) }},
		byTopic: map[string]*target{}, byTable: map[dest.Name]*target{}, defaults: map[defaultsKey]shapeDefaults{},
		keyRules: map[string]keyRule{}, keyFormats: storedKeyFormats(opts.Stored),
	}
	if m.warn == nil {
		m.warn = func(string) {}
	}
	m.keys.Column, m.values.Column = m.keyFieldKind, m.valueFieldKind
	m.keyPolicy.column = m.keyColumn
	m.convert = m.addPlain
	if t.cfg.Debezium {
		m.events = events{keys: record.NewDebeziumReader(t.registry), values: record.NewDebeziumReader(t.registry)}
		m.convert = m.addEvent
	}
	return m
}

// Open checks a topic's table, and returns its name, or "" if it does not exist yet.
func (m *Mapper) Open(ctx context.Context, topic string) (table string, _ error) {
	t, err := m.target(ctx, topic)
	if err != nil || t.layout == nil {
		return "", err
	}
	return t.layout.Name.String(), nil
}

// Described returns a table as the mapper last saw it, or nil.
func (m *Mapper) Described(name dest.Name) *dest.Table {
	if t := m.byTable[name]; t != nil {
		return t.table()
	}
	return nil
}

// target returns a topic's table, once it has passed the checks.
func (m *Mapper) target(ctx context.Context, topic string) (*target, error) {
	if t := cmp.Or(m.fixed, m.byTopic[topic]); t != nil {
		return t, nil
	}
	name, err := m.tables.For(topic)
	if err != nil {
		return nil, err
	}
	if m.byTable[name] == nil {
		t := m.tables.target(name)
		found, err := t.check(ctx, m.known, m.warn)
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
	t, err := m.target(ctx, rec.Topic)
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
	return m.convert(ctx, b, t, rec)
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
	e := entry{record: rec, target: t, bad: cmp.Or(valueErr, keyErr)}
	if rec.Value == nil {
		e.op = opDelete
	}
	if e.bad != nil && m.cfg.Format == config.FormatAvro {
		value = record.Flat{} // its schema must not be bound without its columns
	}
	widen := e.bad == nil && m.cfg.Format == config.FormatAvro && (rec.Value != nil || !m.cfg.mirror)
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
	if e.bad != nil && !m.cfg.mirror {
		return nil
	}
	to, err := e.target.bind(ctx, key, value, widen)
	if err != nil && !endsWork(err) {
		e.bad = err
		value = record.Flat{}
		if m.cfg.mirror {
			to, err = e.target.bind(ctx, key, value, false)
		}
	}
	if endsWork(err) {
		return err
	}
	if err == nil && e.target.layout != nil {
		e.bad = cmp.Or(e.bad, m.fill(b, e, key, value, to, event))
	}
	return nil
}

// endsWork reports whether an error is about more than one record.
func endsWork(err error) bool { return err != nil && health.KindOf(err) != health.Park }
