package sink

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

// mapper turns records into rows. It is not safe for concurrent use.
type mapper struct {
	*Sink
	warn    func(string)
	keys    record.Reader
	values  record.Reader
	events  events
	tapped  tapped
	dater   *dater      // of letters, or nil
	known   *dest.Table // a stager's one table, if that has been described already
	byTopic map[string]*target
	byTable map[dest.Name]*target
	topic   []byte // of the last record

	current    *target            // of the record that is being read
	keyRules   map[string]keyRule // by topic
	keyFormats keyFormats
	search     record.SearchFunc // for a key that proves its format, or nil
	defaults   map[defaultsKey]shapeDefaults
}

func (s *Sink) newMapper(warn func(string)) *mapper {
	m := &mapper{
		Sink: s, warn: warn, byTopic: map[string]*target{}, byTable: map[dest.Name]*target{},
		keys: record.Reader{Registry: s.registry}, keyRules: map[string]keyRule{},
		defaults: map[defaultsKey]shapeDefaults{},
		values:   record.Reader{Registry: s.registry, Skip: func(field string) bool { return !s.reads(field) }},
	}
	m.keys.Column = func(field string) row.Kind { return m.takenAs(dest.FromKey, field) }
	m.values.Column = func(field string) row.Kind { return m.takenAs(dest.FromValue, field) }
	if s.cfg.Debezium {
		m.events = events{keys: record.NewDebeziumReader(s.registry), values: record.NewDebeziumReader(s.registry)}
	}
	return m
}

// target returns a topic's table, once it has passed the checks.
func (m *mapper) target(ctx context.Context, topic string) (*target, error) {
	if t := m.byTopic[topic]; t != nil {
		return t, nil
	}
	name, err := m.tableFor(topic)
	if err != nil {
		return nil, err
	}
	if m.tap != nil {
		m.byTopic[topic] = m.tapTarget(name)
		return m.byTopic[topic], nil
	}
	if m.byTable[name] == nil {
		t := &target{Sink: m.Sink, name: name, warn: m.warn}
		found, err := t.check(ctx, m.known)
		if err = cmp.Or(err, found.Err()); err != nil {
			return nil, err
		}
		m.byTable[name] = t
	}
	m.byTopic[topic] = m.byTable[name]
	return m.byTopic[topic], nil
}

// recheck follows changes to the tables that no error would tell of.
func (m *mapper) recheck(ctx context.Context) error {
	for _, t := range m.byTable {
		if err := t.describe(ctx); err != nil {
			return err
		}
	}
	return nil
}

// add adds a record to a batch, as a row or as a bad record. After an error, it
// has added nothing.
func (m *mapper) add(ctx context.Context, b *batch, rec *kgo.Record) error {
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
	if m.cfg.Debezium {
		return m.addEvent(ctx, b, t, rec)
	}
	defer m.values.Release()
	if m.tap != nil {
		return m.addTapped(ctx, b, t, rec)
	}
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
	widen := e.bad == nil && m.cfg.Format == config.FormatAvro && (rec.Value != nil || !m.mirrors())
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
func (m *mapper) bindAndFill(ctx context.Context, b *batch, e *entry, key, value record.Flat, widen bool, event *record.ChangeEvent) error {
	if e.bad != nil && !m.mirrors() {
		return nil
	}
	to, err := e.target.bind(ctx, key, value, widen)
	if err != nil && !endsWork(err) {
		e.bad, value = err, record.Flat{}
		if m.mirrors() {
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
