package kafka

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
)

// The names of topic settings.
const (
	cleanupPolicy    = "cleanup.policy"
	retentionMs      = "retention.ms"
	deleteRetention  = "delete.retention.ms"
	maxCompactionLag = "max.compaction.lag.ms"
	minInSync        = "min.insync.replicas"
	segmentBytes     = "segment.bytes"
)

// A week is our deadline for deleted data. Each deadline makes Kafka rewrite a
// partition, and three of them, which is what a key takes, fit within a month.
const (
	week   = 7 * 24 * time.Hour
	weekMs = "604800000"
)

// Spec is a topic as we would create it.
type Spec struct {
	Name       string            `json:"name"`
	Partitions int               `json:"partitions"`
	Config     map[string]string `json:"config"`
	Replicas   int               `json:"replicationFactor,omitempty"` // 0 for that of the Requirements

	dated     bool // its records bear times other than the present
	likeAudit bool // it needs as many partitions as the audit topic has; see Topics.Check
}

// specs returns an entity's audit, public and dead-letter topics, and the state topic.
func specs(name string, policy config.TopicPolicy, topics config.Topics) []Spec {
	spec := func(name string, partitions int, cleanup string, defaults map[string]string) Spec {
		s := Spec{Name: name, Partitions: partitions, Config: map[string]string{}}
		maps.Copy(s.Config, defaults)
		maps.Copy(s.Config, policy.Config)
		s.Config[cleanupPolicy] = cleanup // the promises rest on it
		return s
	}
	// Small segments let the log cleaner keep the state topic short, and every new
	// leader reads it whole. This is the least that Confluent Cloud takes.
	const smallSegment = "52428800"
	deadLetters := spec(topics.DeadLetters, topics.Partitions, "compact", settings{maxCompactionLag: weekMs})
	deadLetters.likeAudit = true
	return []Spec{
		spec(topics.Audit, topics.Partitions, "delete", settings{retentionMs: weekMs}),
		spec(topics.Public, topics.Partitions, "compact", settings{maxCompactionLag: weekMs, deleteRetention: weekMs}),
		deadLetters,
		spec(name+".state", 1, "compact", settings{maxCompactionLag: weekMs, segmentBytes: smallSegment}),
	}
}

// EntitySpecs returns the topics that an entity writes.
func EntitySpecs(cfg *config.Config, e config.Entity) []Spec {
	return specs(cfg.Name, cfg.Kafka.Topics, e.Topics)
}

// Output is the topic that a processor writes.
type Output struct {
	Name string
	config.Output
	Compacted bool
}

// OutputSpecs returns a processor's topic, and the state topic.
func OutputSpecs(name string, policy config.TopicPolicy, o Output) []Spec {
	all := specs(name, policy, config.Topics{Audit: o.Name, Public: o.Name, Partitions: o.Partitions})
	spec := all[1] // like a public topic
	if !o.Compacted {
		spec = all[0] // like an audit topic
		// Kafka counts retention from a record's own time, and a result has that of its
		// input. A retention that was chosen for other topics would drop results of old records.
		spec.Config[retentionMs] = RetentionMs(o.Retention)
		spec.dated = true
	}
	spec.Replicas = o.ReplicationFactor
	return []Spec{spec, all[3]}
}

// JournalSpec returns the topic in which a webhook's sink keeps its offsets and dead letters.
func JournalSpec(cfg *config.Config, sink string) Spec {
	spec := specs(cfg.Name, cfg.Kafka.Topics, config.Topics{})[3] // like the state topic
	spec.Name = cfg.Name + ".sink." + sink
	return spec
}

// JournalSpecs returns the topic of each sink that has one. Those are the sinks with a secret, which shows without their URLs.
func JournalSpecs(cfg *config.Config) (journals []Spec) {
	for _, s := range cfg.Sinks {
		if s.Secret.IsSet() {
			journals = append(journals, JournalSpec(cfg, s.Name))
		}
	}
	return journals
}

// writtenSpecs returns each topic that a config writes, once.
func writtenSpecs(cfg *config.Config, processors []Processing) (written []Spec) {
	var all []Spec
	for _, e := range cfg.Entities {
		all = append(all, EntitySpecs(cfg, e)...)
	}
	for _, p := range processors {
		all = append(all, OutputSpecs(cfg.Name, cfg.Kafka.Topics, p.Output)...)
	}
	for _, spec := range append(all, JournalSpecs(cfg)...) {
		if !slices.ContainsFunc(written, func(s Spec) bool { return s.Name == spec.Name }) {
			written = append(written, spec)
		}
	}
	return written
}

// CompactedSpecs returns the compacted topics that a config writes.
func CompactedSpecs(cfg *config.Config, processors ...Processing) []Spec {
	return slices.DeleteFunc(writtenSpecs(cfg, processors), func(s Spec) bool { return s.Config[cleanupPolicy] != "compact" })
}

// replicated returns the spec for a topic with so many replicas.
func (s Spec) replicated(replicas int) Spec {
	if _, set := s.Config[minInSync]; !set && replicas >= 3 {
		s.Config = maps.Clone(s.Config)
		s.Config[minInSync] = "2" // or acks=all can mean one replica
	}
	return s
}

// optional returns the settings that may be left out if the cluster refuses them, the
// least important first. They are our defaults, and never what the config asks for.
func (s Spec) optional(policy config.TopicPolicy) []string {
	names := []string{segmentBytes, retentionMs, deleteRetention, maxCompactionLag, minInSync}
	return slices.DeleteFunc(names, func(name string) bool {
		_, set := s.Config[name]
		_, chosen := policy.Config[name]
		return !set || chosen || name == retentionMs && s.dated // which is a processor's output.retention
	})
}

func (s Spec) without(names []string) Spec {
	s.Config = maps.Clone(s.Config)
	maps.DeleteFunc(s.Config, func(name, _ string) bool { return slices.Contains(names, name) })
	return s
}

// isMSKServerless goes by the form of that service's broker names.
func isMSKServerless(broker string) bool {
	return strings.Contains(strings.ToLower(broker), ".kafka-serverless.")
}

// ACL is a set of operations on a resource, named as kafka-acls.sh names them.
type ACL struct {
	Resource   string   `json:"resource"`
	Name       string   `json:"name"`
	Pattern    string   `json:"pattern"`
	Operations []string `json:"operations"`
}

// Requirements is everything that a config needs of a cluster.
type Requirements struct {
	Topics            []Spec `json:"topics"`
	ReplicationFactor int    `json:"replicationFactor,omitempty"`
	ACLs              []ACL  `json:"acls"`
	// Omitted names the default settings that are left out because MSK Serverless refuses them.
	Omitted []string `json:"omitted,omitempty"`
}

// Processing is the topics of one processor, which only its statement names.
type Processing struct {
	Inputs []string
	Output Output
}

// RequirementsOf does no I/O.
func RequirementsOf(cfg *config.Config, processors ...Processing) Requirements {
	needs := Requirements{ReplicationFactor: cfg.Kafka.Topics.ReplicationFactor}
	operations := []string{"Read", "Write", "DescribeConfigs"}
	if cfg.Kafka.Topics.Create {
		operations = append(operations, "Create")
	}
	written := writtenSpecs(cfg, processors)
	for _, spec := range written {
		spec = spec.replicated(cmp.Or(spec.Replicas, needs.ReplicationFactor))
		// A script cannot find out what the cluster takes, as create does.
		if slices.ContainsFunc(cfg.Kafka.Brokers, isMSKServerless) {
			refused := slices.DeleteFunc(spec.optional(cfg.Kafka.Topics), func(name string) bool { return name == retentionMs })
			spec = spec.without(refused)
			needs.Omitted = append(needs.Omitted, refused...)
		}
		needs.Topics = append(needs.Topics, spec)
		needs.ACLs = append(needs.ACLs, ACL{"topic", spec.Name, "literal", operations})
	}
	slices.Sort(needs.Omitted)
	needs.Omitted = slices.Compact(needs.Omitted)
	readers := slices.Clone(cfg.Sinks)
	for _, p := range processors {
		readers = append(readers, config.Sink{Topics: p.Inputs})
	}
	needs.ACLs = append(withSinkACLs(needs.ACLs, readers), ACL{"group", cfg.Name + ".", "prefixed", []string{"Read"}})
	if len(written) > 0 {
		needs.ACLs = append(needs.ACLs, ACL{"transactional-id", cfg.Name + ".", "prefixed", []string{"Write"}})
	}
	return needs
}

// withSinkACLs adds the right to read what sinks subscribe to, and for all but those that
// append, to learn how long tombstones are kept. An ACL knows no patterns, so a pattern
// gets its literal prefix.
func withSinkACLs(acls []ACL, sinks []config.Sink) []ACL {
	for _, s := range sinks {
		operations := []string{"Read"}
		if s.Mode != config.ModeAppend {
			operations = append(operations, "DescribeConfigs")
		}
		add := func(name, pattern string) {
			at := slices.IndexFunc(acls, func(a ACL) bool { return a.Resource == "topic" && a.Name == name && a.Pattern == pattern })
			if at < 0 {
				acls = append(acls, ACL{"topic", name, pattern, operations})
			} else if len(acls[at].Operations) < len(operations) {
				acls[at].Operations = operations
			}
		}
		for _, topic := range s.Topics {
			add(topic, "literal")
		}
		if s.Pattern == "" {
			continue
		}
		if prefix := literalPrefix(s.Pattern); prefix != "" {
			add(prefix, "prefixed")
		} else {
			add("*", "literal")
		}
	}
	return acls
}

var topicStart = regexp.MustCompile(`^[A-Za-z0-9._-]*`)

// literalPrefix takes a pattern that the config has checked.
func literalPrefix(anchored string) string {
	prefix, _ := regexp.MustCompile(strings.TrimPrefix(anchored, "^")).LiteralPrefix()
	return topicStart.FindString(prefix)
}
