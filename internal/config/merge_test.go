package config

import (
	"strings"
	"testing"
	"time"
)

func parseSink(settings string) (Sink, error) {
	c, err := Parse("c.yaml", []byte("sinks: {s: {topics: [a], "+settings+"}}"), SinksSection|SinkURLs, func(string) (string, bool) { return "", false }, Backends)
	if err != nil {
		return Sink{}, err
	}
	return c.Sinks[0], nil
}

func TestMergeSettings(t *testing.T) {
	s, err := parseSink(`url: "postgres://h/d", mode: merge, partition_by: day`)
	if err != nil || s.Merge != (Merge{5 * time.Second, 4, 4}) || s.Staging != (Staging{Keep: 24 * time.Hour}) || s.PartitionBy != (PartitionBy{Field: "day"}) {
		t.Errorf("got %+v, %v", s, err)
	}
	s, err = parseSink(`url: "bigquery://p/d", mode: merge, merge: {interval: 10m}, staging: {schema: raw, keep: 7d}, partition_by: {column: at, by: month}`)
	if err != nil || s.Merge.Interval != 10*time.Minute || s.Merge.Mergers <= 4 || s.Staging != (Staging{"raw", 168 * time.Hour}) || s.PartitionBy != (PartitionBy{"at", true}) {
		t.Errorf("got %+v, %v", s, err)
	}
	for settings, want := range map[string]string{
		`url: "postgres://h/d", partition_by: day`:                               "only for mode: merge",
		`url: "bigquery://p/d"`:                                                  "must be merge",
		`url: "mysql://h/d", mode: merge`:                                        "PostgreSQL and BigQuery",
		`url: "postgres://h/d", mode: merge, merge: {loaders: 0}`:                "loaders",
		`url: "postgres://h/d", mode: merge, merge: {interval: 30}`:              "unit",
		`url: "postgres://h/d", mode: merge, partition_by: {by: month}`:          "column",
		`url: "postgres://h/d", mode: merge, partition_by: {column: a, by: fun}`: "month",
	} {
		if _, err := parseSink(settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
