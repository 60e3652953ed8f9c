package config

import (
	"cmp"
	"time"

	"go.yaml.in/yaml/v3"
)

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

const maxWorkers = 500

func readMerge(m mapping, s *Sink, destination Backend) {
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
	if partitionBy := readPartitionBy(m.get("partition_by")); s.Mode == ModeMerge {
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
