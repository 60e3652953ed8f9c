package kafka

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// Output is the topic that a processor writes.
type Output struct {
	Name string
	config.Output
	Compacted bool
}

// OutputSpecs returns a processor's topic, and the state topic.
func OutputSpecs(name string, policy config.TopicPolicy, o Output) []Spec {
	all := specs(name, policy, config.Topics{Audit: o.Name, Public: o.Name, Partitions: o.Partitions})
	spec := all[0]
	if o.Compacted {
		spec = all[1]
	} else {
		// Kafka counts retention from a record's own time, and a result has that of its
		// input. A retention that was chosen for other topics would drop results of old records.
		spec.Config[retentionMs], spec.dated = RetentionMs(o.Retention), true
	}
	spec.Replicas = o.ReplicationFactor
	return []Spec{spec, all[3]}
}

// DescribeOutput looks up a processor's topic and the state topic.
func (c *Cluster) DescribeOutput(ctx context.Context, o Output) (output, state Topic, _ error) {
	found, err := c.describe(ctx, OutputSpecs(c.Name, c.cfg.Topics, o))
	return found[0], found[1], err
}

// EnsureOutput creates a processor's topic and the state topic, if they are missing
// and the config allows it, and describes them.
func (c *Cluster) EnsureOutput(ctx context.Context, o Output) (output, state Topic, _ error) {
	wanted := OutputSpecs(c.Name, c.cfg.Topics, o)
	for deadline := time.Now().Add(requestTimeout); ; {
		found, err := c.describe(ctx, wanted)
		if err != nil {
			return output, state, err
		}
		missing := false
		for i, t := range found {
			switch missing = missing || t.Partitions == 0; {
			case t.Partitions > 0:
			case !c.cfg.Topics.Create:
				err = health.Stopf("topic %s does not exist, and kafka.topics.create is false", t.Name).WithFix("create the topics that `auditrelay kafka print` lists")
			case time.Now().After(deadline):
				err = health.Waitf("kafka: topic %s was created but has not appeared", t.Name)
			default:
				err = c.do(ctx, func(ctx context.Context) error { return c.create(ctx, wanted[i]) })
			}
			if err != nil {
				return output, state, err
			}
		}
		if !missing {
			return found[0], found[1], nil
		}
		if err := retry.Sleep(ctx, topicDelay); err != nil {
			return output, state, err
		}
	}
}
