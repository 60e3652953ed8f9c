package config

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
)

const processorSections = KafkaSection | RegistrySection | ProcessorsSection | ProcessorURLs

func TestProcessors(t *testing.T) {
	c, err := Parse("a.yaml", []byte(`
kafka: {brokers: [localhost:9092]}
registry: {url: http://localhost:8081}
processors:
  plain: {url: "postgres://db/x", sql: S}
  strict: {url: host=db, sql: S, grace: 0, output: {retention: Forever}}
  Full-1:
    url: postgres://u:${PASSWORD}@db/x
    sql: |
      SELECT $$a$$ # not a comment
    start: Latest
    grace: 90s
    time: paidAt
    inputs:
      shop.orders: {format: json, key_format: long, columns: {id: bigint, card.limit: "numeric(12,2)"}}
      cards: {key_format: string}
    output: {partitions: 12, replication_factor: 3, retention: 2d}
    on_error: stop
`), processorSections, func(string) (string, bool) { return "p@ss", true }, Backends)

	if err != nil {
		t.Fatal(err)
	}
	want := []Processor{
		{Name: "plain", URL: "postgres://db/x", SQL: "S", Grace: 10 * time.Minute, Output: Output{Partitions: 6}, Park: true},
		{Name: "strict", URL: "host=db", SQL: "S", Output: Output{Partitions: 6}, Park: true},
		{
			Name: "Full-1", URL: "postgres://u:p%40ss@db/x", SQL: "SELECT $$a$$ # not a comment\n", Latest: true, Grace: 90 * time.Second, Time: "paidAt",
			Inputs: []Input{
				{Topic: "shop.orders", Format: FormatJSON, KeyFormat: FormatLong, Columns: []Pair{{"id", "bigint"}, {"card.limit", "numeric(12,2)"}}},
				{Topic: "cards", Format: FormatAvro, KeyFormat: FormatString},
			},
			Output: Output{Partitions: 12, ReplicationFactor: 3, Retention: 48 * time.Hour},
		},
	}
	if !reflect.DeepEqual(c.Processors, want) {
		t.Errorf("got  %+v\nwant %+v", c.Processors, want)
	}
	if p, err := c.Processor("FULL-1"); err != nil || p.Input("other").Format != FormatAvro {
		t.Errorf("got %+v, %v", p, err)
	}
	if _, err := c.Processor("none"); err == nil || !strings.Contains(err.Error(), "plain, strict, Full-1") {
		t.Errorf("got %v", err)
	}
}

func TestMistakesInProcessors(t *testing.T) {
	const valid = `url: "postgres://db/x", sql: S, `
	for processors, want := range map[string]string{
		"":                    "processors is missing or empty",
		"1p: {" + valid + "}": "cannot have one named",
		"a-b: {" + valid + "}, A_b: {" + valid + "}": "differ in more than case",
		"p: {sql: S}":                                                                "processors.p.url is missing",
		"p: {url: 'postgres://db/x'}":                                                "processors.p.sql is missing",
		"p: {sql: S, url: 'mysql://u:secret@db/x'}":                                  "must name a PostgreSQL database",
		"p: {" + valid + "starts: latest}":                                           `did you mean "start"`,
		"p: {" + valid + "start: now}":                                               "one of earliest, latest",
		"p: {" + valid + "grace: 10}":                                                "processors.p.grace",
		"p: {" + valid + "grace: -1m}":                                               "processors.p.grace",
		"p: {" + valid + "output: {partitions: 0}}":                                  "processors.p.output.partitions",
		"p: {" + valid + "output: {retention: 604800000}}":                           "forever, or a duration",
		"p: {" + valid + "output: {retention: 7s}}":                                  "a minute or longer",
		"p: {" + valid + "inputs: {t: {format: json}}}":                              "JSON has no schema",
		"p: {" + valid + "inputs: {t: {columns: {id: bigint}}}}":                     "only for format: json",
		"p: {" + valid + "inputs: {t: {format: json, columns: {id: ''}}}}":           "columns.id is empty",
		"p: {" + valid + "inputs: {t: {format: json, columns: {a: numeric(12,2)}}}}": "is cut short",
	} {
		_, err := Parse("a.yaml", []byte("kafka: {brokers: 'k:1'}\nregistry: {url: 'http://r'}\nprocessors: {"+processors+"}"), processorSections, nil, Backends)
		if e, ok := errors.AsType[*Error](err); !ok || !strings.Contains(e.Error()+e.Fix, want) || strings.Contains(e.Error(), "secret") {
			t.Errorf("%s: got %v, want %s", processors, err, want)
		}
	}
}
