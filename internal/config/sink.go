package config

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Sink copies topics into SQL tables, an index or a cache, or posts them to a webhook.
type Sink struct {
	Name       string
	Topics     []string // nil if Pattern is set
	Pattern    string   // a regular expression, anchored at both ends
	Partitions []int32  // nil to share all of them through a group
	URL        string   // "" unless SinkURLs were asked for
	Table      string   // qualified and quoted as in SQL; "" for one named after each topic
	Mode       Mode
	Format     Format
	KeyFormat  Format   // "" to detect it
	Key        []string // fields; nil for the table's primary key, or the record's key
	Columns    []string // fields; nil for all
	Rename     []Pair   // field, column
	Create     bool     // the sink may run DDL
	Park       bool     // a bad record is set aside; otherwise it stops the sink
	Debezium   bool     // values are Debezium's change events
	Connector  Connector
	TimeUnits  []FieldSetting[TimeUnit]

	Merge       Merge
	Staging     Staging
	PartitionBy PartitionBy

	Replica

	// Mistake is nil unless SinkMistakes were asked for. If it is set, the other fields are only what could be read.
	Mistake *Error
}

// Reads reports whether the sink subscribes to a topic. One whose pattern is broken may be meant to.
func (s Sink) Reads(topic string) bool {
	if s.Pattern == "" {
		return slices.Contains(s.Topics, topic)
	}
	matches, err := regexp.MatchString(s.Pattern, topic)
	return matches || err != nil
}

// Mode is what a sink keeps.
type Mode string

// The modes.
const (
	ModeAppend Mode = "append" // every record
	ModeMirror Mode = "mirror" // the latest of each key
	ModeMerge  Mode = "merge"  // likewise, by way of a staging table
)

// FormatNone is the KeyFormat of a sink that leaves keys unread.
const FormatNone Format = "none"

func readSinks(v value, need Section) []Sink {
	const example = `sinks: {orders: {topics: [orders], url: "${ORDERS_URL}"}}`
	return readNamed(v, serviceName, "digits, _ and -", example, func(e entry) Sink {
		if need&SinkMistakes == 0 {
			return readSink(e.key, e.value, need&SinkURLs != 0)
		}
		own := *e.r
		e.r = &own
		s := readSink(e.key, e.value, need&SinkURLs != 0)
		s.Mistake = own.err
		return s
	})
}

func readSink(name string, v value, withURL bool) Sink {
	m := v.fields(append([]string{
		"topics", "pattern", "partitions", "url", "url_file", "table", "mode", "format", "key_format",
		"key", "columns", "rename", "time_units", "create", "on_error", "envelope", "connector", "merge", "staging", "partition_by",
	}, replicaKeys...)...)
	s := Sink{
		Name:       name,
		Partitions: readPartitions(m.get("partitions")),
		Table:      m.get("table").filled(""),
		Mode:       Mode(m.get("mode").choice("append", "mirror", "merge")),
		Format:     Format(m.get("format").choice("avro", "json")),
		Key:        readFieldNames(m.get("key")),
		Columns:    readFieldNames(m.get("columns")),
		Rename:     m.get("rename").pairs(),
		TimeUnits:  readEntries(m.get("time_units"), readTimeUnit),
		Create:     m.get("create").boolean(true),
		Park:       m.get("on_error").choice("park", "stop") == "park",
		Debezium:   m.get("envelope").choice("none", "debezium") == "debezium",
	}
	s.Connector = readConnector(m.get("connector"), s.Debezium)
	s.Topics, s.Pattern = readSubscription(m)
	s.KeyFormat = Format(m.get("key_format").optionalChoice("avro", "json", "string", "long", "int", "none"))
	destination := guessDestination(m)
	if withURL {
		s.URL, destination = readDestinationURL(m.orFile("url"))
	}
	if destination.Tableless && m.get("mode").node == nil {
		s.Mode = ModeMirror
	}
	if s.Key != nil && s.Mode == ModeAppend {
		m.get("key").fail("add mode: mirror, or remove the key", "is only for mode: mirror or merge")
	}
	s.Replica = readReplica(m, s, destination)
	readMerge(m, &s, destination)
	checkMode(m.get("mode"), s.Mode, destination)
	checkRowKeys(m, destination)
	return s
}

func readSubscription(m mapping) (topics []string, pattern string) {
	list, expression := m.get("topics"), m.get("pattern")
	if expression.node != nil {
		if list.node != nil {
			expression.fail("remove one of them", "cannot be used with topics")
		}
		text := expression.filled("")
		pattern = "^(?:" + text + ")$"
		for _, form := range []string{text, pattern} {
			if _, err := regexp.Compile(form); err != nil {
				expression.fail(`write it in single quotes, as in 'shop\..*'`, "is not a regular expression")
			}
		}
		return nil, pattern
	}
	topics = list.names()
	if len(topics) == 0 {
		list.fail(`add topics: [orders], or pattern: 'shop\..*'`, "is missing or empty")
	}
	if slices.ContainsFunc(topics, func(topic string) bool { return !topicName.MatchString(topic) }) {
		list.fail("use letters, digits, . _ and -; a regular expression goes in pattern", "holds something that is not a topic's name")
	}
	return slices.Compact(slices.Sorted(slices.Values(topics))), ""
}

func readPartitions(v value) []int32 {
	var partitions []int32
	for _, item := range v.items() {
		partitions = append(partitions, int32(item.integer(0, 0, math.MaxInt32)))
	}
	if v.node != nil && len(partitions) == 0 {
		v.fail("list some, as in [0, 1, 2], or remove the key to read all", "is empty")
	}
	return slices.Compact(slices.Sorted(slices.Values(partitions)))
}

func readFieldNames(v value) []string {
	names := v.someNames()
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			v.fail("remove one", "lists a field twice")
		}
	}
	return names
}

// Merge paces a sink whose Mode is ModeMerge.
type Merge struct {
	Interval         time.Duration // the least time between two merges of a table that keeps up
	Loaders, Mergers int
}

// Staging says where such a sink stages records, and for how long.
type Staging struct {
	Schema string // "" for the destination's default
	Keep   time.Duration
}

// PartitionBy partitions the tables that have a field.
type PartitionBy struct {
	Field string // "" for none
	Month bool   // or else by day
}

func readMerge(m mapping, s *Sink, destination Backend) {
	const maxWorkers = 500
	for _, key := range []string{"merge", "staging", "partition_by"} {
		if v := m.get(key); v.node != nil && s.Mode != ModeMerge {
			v.fail("add mode: merge, or remove the key", "is only for mode: merge")
		}
	}
	pace := cmp.Or(destination.Merge, Merge{Interval: 5 * time.Second, Loaders: 4, Mergers: 4})
	merge := m.get("merge").fields("interval", "loaders", "mergers")
	pace = Merge{
		Interval: merge.get("interval").duration(pace.Interval),
		Loaders:  merge.get("loaders").integer(pace.Loaders, 1, maxWorkers),
		Mergers:  merge.get("mergers").integer(pace.Mergers, 1, maxWorkers),
	}
	fields := m.get("staging").fields("schema", "keep")
	staging := Staging{Schema: fields.get("schema").filled(""), Keep: fields.get("keep").duration(24 * time.Hour)}
	partitionBy := readPartitionBy(m.get("partition_by"))
	if s.Mode == ModeMerge {
		s.Merge, s.Staging, s.PartitionBy = pace, staging, partitionBy
	}
}

func readPartitionBy(v value) PartitionBy {
	if v.node == nil || v.node.Kind == yaml.ScalarNode {
		return PartitionBy{Field: v.filled("")}
	}
	m := v.fields("column", "by")
	return PartitionBy{
		Field: m.get("column").required("name a date or timestamp field, as in {column: created_at, by: month}"),
		Month: m.get("by").choice("day", "month") == "month",
	}
}

// FieldSetting is what a sink's config says of one field.
type FieldSetting[T any] struct {
	Name  string // the field, or TABLE:field if it holds for one of the sink's tables
	Value T
}

// OtherFields stands, in a Connector's Scales, for every field that is not named.
const OtherFields = "*"

// NoDecimal is the scale of a field whose strings are not decimals in base64.
const NoDecimal = math.MinInt

// Connector says what Debezium's records do not show.
type Connector struct {
	// These repeat the connector's settings. Each is "" unless it is given.
	Decimals string // decimal.handling.mode
	Times    string // time.precision.mode

	Scales    []FieldSetting[int] // of the decimals in JSON without a schema
	StringIDs []string            // the tables of collections in which every id is a string
}

func readConnector(v value, debezium bool) (c Connector) {
	if v.node != nil && !debezium {
		v.fail("add envelope: debezium, or remove the key", "is only for Debezium's records")
	}
	m := v.fields("decimal_handling_mode", "time_precision_mode", "decimal_scales", "string_ids")
	c.Decimals = m.get("decimal_handling_mode").optionalChoice("precise", "string", "double")
	c.Times = m.get("time_precision_mode").
		optionalChoice("adaptive", "adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds")
	c.Scales = readScales(m.get("decimal_scales"))
	c.StringIDs = m.get("string_ids").names()
	return c
}

func readScales(v value) []FieldSetting[int] {
	const most = 1000 // PostgreSQL's limit, which is the highest among the sources
	return readEntries(v, func(e entry) FieldSetting[int] {
		if e.word("") == "none" {
			return FieldSetting[int]{e.key, NoDecimal}
		}
		if e.key == OtherFields || strings.HasSuffix(e.key, ":"+OtherFields) {
			v.fail(`name each decimal with its scale, and write "*": none`, "cannot give one scale to all fields")
		}
		return FieldSetting[int]{e.key, e.integer(0, -most, most)}
	})
}

func readTimeUnit(e entry) FieldSetting[TimeUnit] { return FieldSetting[TimeUnit]{e.key, e.timeUnit()} }
