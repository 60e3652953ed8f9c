package rowmap

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink"
)

const (
	formatBytes  config.Format = "bytes"  // of a key which is taken as it is
	formatFields config.Format = "fields" // no key fits it, which leaves the JSON objects
)

// keyPolicy is what a destination asks of the keys of all its topics.
type keyPolicy struct {
	column      func() (row.Kind, keyUse) // returns the type of the one column that a key without fields would go to, or 0, and its use
	fix         string                    // says how to state a format
	madeFor     config.Format             // the format that its columns were made for, or "" if they alone say how keys are read
	unread      bool                      // it takes nothing from a key but its bytes
	refusesJSON bool                      // the config calls keys text, but it has taken their JSON strings and objects apart
}

// keyRule is how one topic's keys are read. A key that does not fit is never read
// in another way: the sink stops and asks.
type keyRule struct {
	format config.Format
	stated bool // by the config, so every key fits
	use    keyUse
	column row.Kind // of the one column that a key without fields goes to, or 0
	layout *layout  // that use and column hold for
	// harmless is the size of keys that only seem to name a schema, as large longs do.
	harmless int
}

// keyUse is what the destination makes of a key without fields.
type keyUse uint8

const (
	unstored   keyUse = iota
	refused           // it takes only a key with fields
	withProof         // its column is still to be made, or holds numbers, which can be written in several ways
	asItStands        // its column says that it is text, or bytes
)

// statedKeyFormat returns the format that the config gives, or "".
func (s *settings) statedKeyFormat() config.Format {
	if s.KeyFormat == "" && s.Debezium && s.Format == config.FormatJSON {
		return config.FormatJSON
	}
	return s.KeyFormat
}

// keyFormats holds, by topic, the format that keys have been read in without the config's word.
// It is stored with the offsets, so that a restart cannot decide otherwise. A map is never
// changed once it is made, since batches carry it from the mapper to whoever writes them.
type keyFormats map[string]config.Format

// keyFormat returns how to read a key that is not nil.
func (m *Mapper) keyFormat(ctx context.Context, rec *kgo.Record) (config.Format, error) {
	if m.convert.keys.refusesJSON && (record.IsJSONString(rec.Key) || record.IsJSONObject(rec.Key)) {
		return "", sink.CommandError{Err: record.KeyFormatError(rec, "is JSON, which the state has not been taking for text").
			WithFix("set its key_format to json, or run `auditrelay processors rebuild %s`", health.Plain(m.cfg.Name))}
	}
	var now *layout
	if m.current != nil {
		now = m.current.layout
	}
	if rule, known := m.keyRules[rec.Topic]; known && rule.layout == now {
		if format := m.formatUnder(rule, rec); format != "" {
			return format, nil
		}
	}
	rule := keyRule{format: m.cfg.statedKeyFormat(), stated: m.cfg.statedKeyFormat() != "", layout: now}
	rule.column, rule.use = m.convert.keys.column()
	if !rule.stated {
		if err := m.findKeyFormat(ctx, &rule, rec); err != nil {
			return "", err
		}
	}
	format := m.formatUnder(rule, rec)
	if format == "" {
		return "", m.errKeyFormat(rec, rule)
	}
	m.keyRules[rec.Topic] = rule
	if !rule.stated && rule.format != config.FormatNone {
		m.keyFormats = maps.Clone(m.keyFormats)
		m.keyFormats[rec.Topic] = rule.format
	}
	return format, nil
}

// formatUnder returns how a rule reads a key, or "" if the key does not fit it.
func (m *Mapper) formatUnder(rule keyRule, rec *kgo.Record) config.Format {
	switch key := rec.Key; {
	case rule.format == config.FormatString && (rule.column == row.Bytes || rule.column == row.UUID && len(key) == 16):
		return formatBytes
	case rule.stated:
		return rule.format
	case record.IsJSONObject(key):
		if rule.format == config.FormatString || rule.format == config.FormatLong {
			return "" // {"id":7} would share a row with 7
		}
		return config.FormatJSON
	case rule.format == config.FormatNone && (len(key) == rule.harmless || !record.KeyNamesSchema(m.registry, rec)),
		record.KeyFits(m.registry, rule.format, rec):
		return rule.format
	default:
		return ""
	}
}

// findKeyFormat joins how the topic's keys have been read so far, or else what the topic shows,
// to what the destination says.
func (m *Mapper) findKeyFormat(ctx context.Context, rule *keyRule, rec *kgo.Record) (err error) {
	madeFor := m.convert.keys.madeFor
	if madeFor != "" && madeFor != record.FormatUnknown {
		rule.format = madeFor
		return nil
	}
	isObject, namesSchema := record.IsJSONObject(rec.Key), record.KeyNamesSchema(m.registry, rec)
	found := m.keyFormats[rec.Topic]
	switch {
	case found == "" && isObject && rule.use != unstored:
		found = config.FormatJSON
	case found == "":
		found, err = m.shownKeyFormat(ctx, *rule, rec)
	case found == config.FormatJSON && namesSchema: // both have fields, so a producer may go from one to the other
		var shown config.Format
		if shown, err = m.shownKeyFormat(ctx, *rule, rec); shown == config.FormatAvro {
			found = shown
		}
	}
	switch {
	case madeFor == record.FormatUnknown && found != config.FormatString && !isObject:
		rule.format = record.FormatUnknown // the state has made the key a column of text
	case found == config.FormatAvro, found == config.FormatJSON, found == record.FormatUnknown, rule.use == withProof:
		rule.format = found
	case rule.use == refused:
		rule.format = formatFields
	case rule.use == asItStands:
		rule.format = config.FormatString
	default:
		rule.format = config.FormatNone
		if namesSchema {
			rule.harmless = len(rec.Key)
		}
	}
	return err
}

// shownKeyFormat asks the registry and the topic, as far as the destination needs them.
// It returns "" if the destination may decide, and FormatUnknown if only the config can.
func (m *Mapper) shownKeyFormat(ctx context.Context, rule keyRule, rec *kgo.Record) (config.Format, error) {
	if m.cfg.Format == config.FormatAvro && rule.use != unstored { // JSON may do without the registry
		if found, err := m.registry.SubjectFormat(ctx, rec.Topic+"-key", nil); found != "" || err != nil {
			return found, err
		}
	}
	if rule.use != withProof && !record.KeyNamesSchema(m.registry, rec) {
		return "", nil
	}
	found, _, err := record.FindKeyFormat(ctx, m.registry, rec.Topic, rec, m.search)
	if found != record.FormatUnknown || err != nil || rule.use == withProof {
		return found, err
	}
	if rule.use != unstored && rule.column != row.Bytes {
		return "", nil
	}
	// Here any key would do, and an Avro key would lose its fields in silence. So that does not rest on one 404.
	key := slices.Concat(registry.SchemaHeader(rec, registry.KeySchemaHeader), rec.Key)
	if found, err := m.registry.SubjectFormat(ctx, rec.Topic+"-key", key); found != "" || err != nil {
		return found, err
	}
	if may, err := record.KeysMayBeAvro(ctx, m.registry, rec, m.search); !may || err != nil {
		return "", err
	}
	return record.FormatUnknown, nil
}

// tableKeyColumn is keyPolicy.column for a sink's table.
func (m *Mapper) tableKeyColumn() (row.Kind, keyUse) {
	var kind row.Kind
	switch t := m.current; {
	case t == nil || t.layout == nil && (m.cfg.keyedByRecord() || listed(m.cfg.Key, bareKey)):
		return row.String, withProof
	case m.cfg.keyedByRecord() && len(t.layout.key) == 1:
		kind = t.layout.Columns[t.layout.key[0]].Type.Kind
	case m.cfg.keyedByRecord():
	case t.columnKind(bareKey) != 0:
		kind = t.columnKind(bareKey)
	case m.cfg.Format == config.FormatAvro && m.cfg.Create &&
		(!m.cfg.mirror && m.cfg.picks(bareKey) || t.layout == nil && m.cfg.renameOf(bareKey) >= 0):
		return row.String, withProof
	default:
		return 0, unstored
	}
	return useOf(kind)
}

func useOf(kind row.Kind) (row.Kind, keyUse) {
	switch kind {
	case 0, row.Record:
		return kind, refused
	case row.Long, row.Decimal, row.Float, row.Double:
		return kind, withProof
	default:
		return kind, asItStands
	}
}

func (m *Mapper) errKeyFormat(rec *kgo.Record, rule keyRule) error {
	why := map[config.Format]health.Plain{
		config.FormatAvro:    "is not Avro, unlike the topic's other keys",
		config.FormatLong:    "is not a long, unlike the topic's other keys",
		config.FormatJSON:    "is not a JSON object, unlike the topic's other keys",
		formatFields:         "has no fields that can be read, and a key with fields is expected",
		config.FormatString:  "is not plain text, which the topic's keys are read as",
		record.FormatUnknown: record.ReasonUnknownFormat,
	}[rule.format]
	fix := m.convert.keys.fix
	if record.IsJSONString(rec.Key) {
		fix += "; json takes the quotes off, and string keeps them"
	}
	switch {
	case m.convert.keys.madeFor == record.FormatUnknown:
		why = "may not be text, which keys were taken for because the topic had shown no format when the state was made"
		fallthrough
	case m.convert.keys.madeFor != "":
		fix = "run `auditrelay processors rebuild " + m.cfg.Name + "` to have the format found again, or " + fix
		return sink.CommandError{Err: record.KeyFormatError(rec, why).WithFix("%s", health.Plain(fix))}
	case m.keyFormats[rec.Topic] == "" && record.KeyNamesSchema(m.registry, rec) && !m.keys.Origin.Parked:
		// The registry may be lagging.
		return health.Waitf("%w", record.KeyFormatError(rec, why)).
			WithFix("let auditrelay read subject %s-key if there is one, or %s", rec.Topic, health.Plain(fix))
	}
	return record.KeyFormatError(rec, why).WithFix("%s", health.Plain(fix))
}
