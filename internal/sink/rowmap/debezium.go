package rowmap

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
)

// ErrSkipped ends what is said of a topic that a pattern took in beside the tables.
var ErrSkipped = errors.New("which are skipped")

const schemalessFix = "create it with the source's primary key and column types; " +
	"for new topics, schemas.enable=true on the converter spares you that"

// marks returns the fields that tell, in mode append, what an event did.
func marks() [2]record.Field {
	text := row.Type{Kind: row.String}
	return [2]record.Field{{Name: dest.StagedOperation, Type: text}, {Name: dest.StagedUnchanged, Type: text}}
}

// addEvent converts a change event.
func (m *Mapper) addEvent(ctx context.Context, b *Batch, t *target, rec *kgo.Record) error {
	defer m.eventKeys.Release()
	defer m.eventValues.Release()
	// Only the row before a change tells which row it was, if the record's key does not.
	keyless := rec.Key == nil || m.cfg.KeyFormat == config.FormatNone
	event, valueErr := m.eventValues.Event(ctx, m.cfg.Format, rec.Value, keyless || m.cfg.Key != nil)
	if endsWork(valueErr) {
		return valueErr
	}
	if event.Notices != "" {
		m.warn(fmt.Sprintf("topic %s holds Debezium's %s, %v", rec.Topic, event.Notices, ErrSkipped))
		b.add(newEntry(rec, t))
		return nil
	}
	tombstone := valueErr == nil && event.Op == ""
	event.Documents = event.Documents || event.Op == "" && t.holdsDocuments()
	key, keyErr := m.eventKey(ctx, rec, &event)
	if endsWork(keyErr) {
		return keyErr
	}
	e := newEntry(rec, t)
	e.op, e.Bad = operationOf(&event)
	e.Bad = cmp.Or(valueErr, e.Bad, keyErr)
	e.whole = e.op == opDelete && valueErr == nil // checkEvent tells for the others, if their values can be read

	if e.Bad == nil && event.Documents && !tombstone {
		e.Bad = t.prepareDocument(ctx, key, event.After)
		if endsWork(e.Bad) {
			return e.Bad
		}
	}
	if err := t.checkDocumentID(key, &event); err != nil {
		return err
	}
	value := event.After
	if e.op == opDelete {
		value = event.Before
	}
	switch {
	case e.Bad != nil:
		value = record.Flat{}
	case tombstone && (!m.cfg.mirror || !t.isKeyedBy(key)): // the delete before it has done the work
		b.add(e)
		return nil
	case e.op != opDelete && value.Shape == nil && t.layout == nil:
		return t.errNoSchema()
	case e.op == opDelete && m.cfg.mirror && value.Members == nil:
		value = record.Flat{}
	}
	if err := m.bindAndFill(ctx, b, &e, key, value, value.Shape != nil, &event); err != nil {
		return err
	}
	if endsWork(e.Bad) {
		return e.Bad
	}
	if e.Bad == nil && t.layout == nil && !m.cfg.mirror {
		return t.errNoSchema()
	}
	b.add(e)
	return nil
}

// eventKey also notes the type of a document's id in the event, since a delete has it only in its key.
func (m *Mapper) eventKey(ctx context.Context, rec *kgo.Record, event *record.ChangeEvent) (key record.Flat, err error) {
	if rec.Key == nil {
		return key, nil
	}
	format, err := m.keyFormat(ctx, rec)
	if err == nil && format != config.FormatJSON && format != config.FormatAvro {
		return m.key(ctx, rec)
	}
	if err == nil {
		key, err = m.eventKeys.Key(ctx, format, rec.Key)
	}
	if err == nil && event.Documents {
		var idType string
		key, idType, err = m.eventKeys.DocumentKey(key)
		event.IDType = cmp.Or(idType, event.IDType)
	}
	if err != nil {
		return record.Flat{}, fmt.Errorf("key: %w", err)
	}
	return key, nil
}

func operationOf(event *record.ChangeEvent) (operation, error) {
	var op operation
	switch event.Op {
	case "d", "":
		return opDelete, nil
	case "r":
		op = opRead
	case "c":
		op = opInsert
	case "u":
		op = opUpdate
	case "t":
		// It comes in one partition, in no order with the rows in the others.
		return op, health.Parkf("the source table was truncated, and the sink keeps its rows; " +
			"empty the table and have the connector take a snapshot")
	default:
		return op, health.Parkf("the event has the unknown op %.20q", event.Op)
	}
	switch {
	case len(event.After.Members) > 0:
		return op, nil
	case event.Documents:
		return op, health.Parkf("the event lacks the full document; " +
			"set capture.mode=change_streams_update_full, unless the document was deleted just after")
	default:
		return op, health.Parkf("the event has no row in after")
	}
}

// isKeyedBy reports whether a record's key is meant to name a row.
func (t *target) isKeyedBy(key record.Flat) bool {
	if t.layout == nil || t.cfg.keyedByRecord() {
		return len(fieldsOf(key, bareKey)) > 0
	}
	fields := t.cfg.keyFields(t.name, key)
	return !slices.ContainsFunc(t.layout.key, func(column int) bool {
		goesThere := func(f record.Field) bool { return t.cfg.columnOf(t.layout.Columns, f.Name) == column }
		return column != t.layout.idType && !slices.ContainsFunc(fields, goesThere)
	})
}

// errNeedsSettings stops the sink at values that only the config can give a meaning. Parking them
// would not do, since every record of the topic is likely to have one.
func (rb *rowBuilder) errNeedsSettings() error {
	if rb.needUnits == nil && rb.needScales == nil {
		return nil
	}
	list := func(fields []string, value string) string {
		return sqltext.Join(fields, ", ", func(_ int, field string) string {
			return fmt.Sprintf("%.200q: %s", rb.cfg.settingName(rb.name, field), value)
		})
	}
	var causes, fixes []string
	if rb.needUnits != nil {
		causes = append(causes, fmt.Sprintf("which unit the numbers in %.80q count", rb.needUnits))
		fixes = append(fixes, fmt.Sprintf("time_units: {%s}, which by default is milliseconds for a source column "+
			"with up to 3 digits after the point, and else microseconds", list(rb.needUnits, "UNIT")))
	}
	if rb.needScales != nil {
		causes = append(causes, fmt.Sprintf("whether %.80q hold decimals in base64, or of which scale", rb.needScales))
		fixes = append(fixes, fmt.Sprintf(`connector.decimal_scales: {%s}, with the scale in the source, or none for text; `+
			`"*": none says that all other strings are text`, list(rb.needScales, "SCALE")))
	}
	// Each field that is named has a column, so its name is no data.
	return health.Stopf("table %s: the records have no schema to say %s",
		rb.layout.Name, health.Plain(strings.Join(causes, ", nor "))).
		WithFix("give the sink %s", health.Plain(strings.Join(fixes, "; and ")))
}

// isLogged reports whether a value in the row before a change is surely real.
// PostgreSQL lets no table without a key change unless it logs whole rows.
func isLogged(m *record.Member, record *kgo.Record) bool {
	return !m.Unchanged && (!m.Doubtful || record.Key == nil)
}

// checkEvent notes whether an event is whole, and refuses one that would leave a mirror unlike its source.
func (rb *rowBuilder) checkEvent(e *entry, to binding) {
	at := slices.Index(rb.row, unchanged())
	e.whole = at < 0
	if at >= 0 && e.op != opUpdate {
		rb.fail("the new row lacks its large value for column %s, as happens when a primary key changes; "+
			"set REPLICA IDENTITY FULL on the source table, and have the connector take a snapshot of the row",
			rb.layout.Columns[at].Name)
	}
	if e.op != opUpdate {
		return
	}
	rb.eachField(rb.event.Before, to.value, func(r *route, m *record.Member) {
		if m.Kind == 0 || !isLogged(m, e.Record) || !slices.Contains(rb.layout.key, r.column) {
			return
		}
		if old := rb.cellOf(r, m); !bytes.Equal(rb.bytes(old), rb.bytes(rb.row[r.column])) {
			rb.fail("the update changes the key column %s from %.80q, which would leave the old row behind; "+
				"name the key in the connector's message.key.columns", rb.layout.Columns[r.column].Name, rb.bytes(old))
		}
	})
}

// setMarks says, in an appended row, what the event did and what it left out.
func (rb *rowBuilder) setMarks(op operation) {
	var names []string
	for column, cell := range rb.row {
		if cell == unchanged() {
			names = append(names, rb.layout.Columns[column].Name)
			rb.row[column] = null()
		}
	}
	mark := func(i int, text []byte, needed bool) {
		if column := rb.layout.marks[i]; column >= 0 {
			rb.set(column, &record.Member{Kind: row.String, Bytes: text})
		} else if needed {
			rb.fail("table %s needs a text column %s to show what this event did", rb.layout.Name, marks()[i].Name)
		}
	}
	mark(0, []byte(op.String()), op == opDelete)
	if names != nil {
		list, _ := json.Marshal(names) // it holds only text
		mark(1, list, true)
	}
}
