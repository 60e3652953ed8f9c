package config

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

// Sink copies topics into SQL tables.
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

// Sink finds a sink by name, ignoring case.
func (c *Config) Sink(name string) (Sink, error) {
	var names []string
	for _, s := range c.Sinks {
		if strings.EqualFold(s.Name, name) {
			return s, nil
		}
		names = append(names, s.Name)
	}
	return Sink{}, &Error{
		File:    c.File,
		Message: fmt.Sprintf("no sink is named %q; the sinks are: %s", name, strings.Join(names, ", ")),
		Fix:     "use one of those names, or add it under sinks",
	}
}

func readSinks(v value, withURLs bool) []Sink {
	taken := claims{}
	var sinks []Sink
	for _, e := range v.entries() {
		if !serviceName.MatchString(e.key) || len(e.key) > maxNameLength {
			at := v
			at.line = e.line
			at.fail("start with a letter, and use at most 40 letters, digits, _ and -", "cannot have one named %s", e.shownKey())
		}
		taken.claim(e.value, "name", strings.ToLower(e.key), "make the names differ in more than case")
		sinks = append(sinks, readSink(e.key, e.value, withURLs))
	}
	if len(sinks) == 0 {
		v.fail(`add one, as in sinks: {orders: {topics: [orders], url: "${ORDERS_URL}"}}`, "is missing or empty")
	}
	return sinks
}

func readSink(name string, v value, withURL bool) Sink {
	m := v.fields("topics", "pattern", "partitions", "url", "url_file", "table", "mode", "format", "key_format",
		"key", "columns", "rename", "time_units", "create", "on_error", "envelope", "connector", "merge", "staging", "partition_by")
	s := Sink{
		Name:       name,
		Partitions: readPartitions(m.get("partitions")),
		Table:      m.get("table").filled(""),
		Mode:       Mode(m.get("mode").choice("append", "mirror", "merge")),
		Format:     Format(m.get("format").choice("avro", "json")),
		Key:        readFieldNames(m.get("key")),
		Columns:    readFieldNames(m.get("columns")),
		Rename:     m.get("rename").pairs(),
		TimeUnits:  readTimeUnits(m.get("time_units")),
		Create:     m.get("create").boolean(true),
		Park:       m.get("on_error").choice("park", "stop") == "park",
		Debezium:   m.get("envelope").choice("none", "debezium") == "debezium",
	}
	s.Connector = readConnector(m.get("connector"), s.Debezium)
	s.Topics, s.Pattern = readSubscription(m)
	if keyFormat := m.get("key_format"); keyFormat.node != nil {
		s.KeyFormat = Format(keyFormat.choice("avro", "json", "string", "long", "int", "none"))
	}
	if s.Key != nil && s.Mode == ModeAppend {
		m.get("key").fail("add mode: mirror, or remove the key", "is only for mode: mirror or merge")
	}
	var destination Backend
	if withURL {
		s.URL, destination = readDestinationURL(m.orFile("url"))
	}
	readMerge(m, &s, destination)
	checkMode(m.get("mode"), s.Mode, destination)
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
	names := v.names()
	if v.node != nil && len(names) == 0 {
		v.fail("list some fields, or remove the key", "is empty")
	}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			v.fail("remove one", "lists a field twice")
		}
	}
	return names
}
