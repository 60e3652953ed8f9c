package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

const everySection = SourceSection | KafkaSection | RegistrySection | EntitiesSection | SinksSection | SinkURLs

func TestSinksNeedNoSourceAndNoEntities(t *testing.T) {
	c, err := Parse("a.yaml", []byte(`
kafka: {brokers: [localhost:9092]}
sinks:
  plain: {topics: [b, a, b], url: "postgres://db/x", format: json}
  Full-1:
    pattern: 'shop\..*|x'
    partitions: [2, 0]
    url: mysql://u:${PASSWORD}@db/x
    table: '"Old Shop".ad'
    mode: Mirror
    format: json
    key_format: long
    key: id
    columns: [id, _offset]
    rename: {_offset: at}
    create: false
    on_error: stop
`), everySection, func(string) (string, bool) { return "p@ss", true }, Backends)

	if err != nil {
		t.Fatal(err)
	}
	want := []Sink{
		{Name: "plain", Topics: []string{"a", "b"}, URL: "postgres://db/x", Mode: ModeAppend, Format: FormatJSON, Create: true, Park: true},
		{
			Name: "Full-1", Pattern: `^(?:shop\..*|x)$`, Partitions: []int32{0, 2}, URL: "mysql://u:p%40ss@db/x", Table: `"Old Shop".ad`, Mode: ModeMirror,
			Format: FormatJSON, KeyFormat: FormatLong, Key: []string{"id"}, Columns: []string{"id", "_offset"}, Rename: []Pair{{"_offset", "at"}},
		},
	}
	if !reflect.DeepEqual(c.Sinks, want) {
		t.Errorf("got  %+v\nwant %+v", c.Sinks, want)
	}
}

func TestASinksVariablesAreNeededOnlyToReachIt(t *testing.T) {
	const text = `{entities: {ad: {table: ad}}, sinks: {s: {topics: ad, url: "${UNSET}"}}}`
	for need, fails := range map[Section]bool{EntitiesSection: false, SinksSection: false, SinksSection | SinkURLs: true} {
		if _, err := Parse("a.yaml", []byte(text), need, nil, Backends); (err != nil) != fails {
			t.Errorf("sections %b: %v", need, err)
		}
	}
}

func TestMistakesInSinks(t *testing.T) {
	const url = `url: "postgres://db/x", `
	for settings, want := range map[string]string{
		url:                                     "sinks.s.topics is missing",
		url + "topic: a":                        `did you mean "topics"`,
		url + "topics: 'shop.*'":                "not a topic's name",
		url + "topics: a, pattern: a":           "cannot be used with topics",
		url + "pattern: 'a)|(b'":                "not a regular expression",
		url + "topics: a, mode: upsert":         "one of append, mirror",
		url + "topics: a, key: [id]":            "only for mode: mirror",
		url + "topics: a, columns: []":          "columns is empty",
		url + "topics: a, columns: [a, a]":      "twice",
		url + "topics: a, partitions: []":       "partitions is empty",
		url + "topics: a, partitions: [-1]":     "a whole number",
		url + "topics: a":                       "registry.url is missing",
		"topics: a":                             "sinks.s.url is missing",
		"topics: a, url: 'oracle://u:secret@x'": "must start with postgres://",
		"topics: a, url: 'jdbc:mysql://secret'": "JDBC",
	} {
		_, err := Parse("a.yaml", []byte("kafka: {brokers: 'k:1'}\nsinks: {s: {"+settings+"}}"), everySection, nil, Backends)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

func TestADestinationWithoutTablesRefusesWhatShapesRows(t *testing.T) {
	backends := []Backend{{Name: "Cache", Schemes: []string{"cache"}, Modes: []Mode{ModeMirror}, Tableless: true}}
	for settings, want := range map[string]string{
		"mode: mirror, format: json":   "<nil>",
		"mode: append":                 "must be mirror for Cache",
		"mode: mirror, columns: [id]":  "sinks.s.columns is only for destinations that have tables",
		"mode: mirror, rename: {a: b}": "sinks.s.rename is only for destinations that have tables",
	} {
		text := "sinks: {s: {topics: [a], url: 'cache://host', " + settings + "}}"
		if _, err := Parse("a.yaml", []byte(text), SinksSection|SinkURLs, nil, backends); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", settings, err)
		}
	}
}
