package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// topicDelay lets brokers learn of a new topic, which they do a moment after the controller has answered.
const topicDelay = 260 * time.Millisecond

// Ensure creates those of an entity's topics that are missing, and describes them all.
func (c *Cluster) Ensure(ctx context.Context, topics config.Topics) (Topics, error) {
	found, err := c.ensure(ctx, specs(c.Name, c.cfg.Topics, topics))
	return Topics{found[0].Topic, found[1].Topic, found[2].Topic, found[3].Topic}, err
}

// EnsureOutput is Ensure for a processor's topic and the state topic.
func (c *Cluster) EnsureOutput(ctx context.Context, o Output) (output, state Topic, _ error) {
	found, err := c.ensure(ctx, OutputSpecs(c.Name, c.cfg.Topics, o))
	return found[0].Topic, found[1].Topic, err
}

// ErrNoTopic is the error for a topic that we may not create.
func ErrNoTopic(name string) error {
	return health.Stopf("topic %s does not exist, and kafka.topics.create is false", name).
		WithFix("create the topics that `auditrelay kafka print` lists")
}

// ensure returns one description for each spec, even with an error.
func (c *Cluster) ensure(ctx context.Context, wanted []Spec) ([]description, error) {
	for deadline := time.Now().Add(requestTimeout); ; {
		found, err := c.describe(ctx, wanted)
		missing := slices.IndexFunc(found, func(t description) bool { return t.Partitions == 0 })
		switch {
		case err != nil || missing < 0:
			return found, err
		case !c.cfg.Topics.Create:
			return found, ErrNoTopic(found[missing].Name)
		case time.Now().After(deadline):
			return found, health.Waitf("kafka: topic %s was created but has not appeared", found[missing].Name)
		}
		for i, spec := range wanted {
			if found[i].Partitions > 0 {
				continue
			}
			if spec.likeAudit {
				spec.Partitions = cmp.Or(found[0].Partitions, spec.Partitions)
			}
			if err := c.do(ctx, func(ctx context.Context) error { return c.create(ctx, spec) }); err != nil {
				return found, err
			}
		}
		if err := retry.Sleep(ctx, topicDelay); err != nil {
			return found, err
		}
	}
}

// create makes a topic with as many of our default settings as the cluster takes.
// A managed service fixes some settings itself, and refuses a request that names
// them. Only the text of its error says which, so each choice is tried, the best
// first. CheckSettings reports what the topic lacks afterwards.
func (c *Cluster) create(ctx context.Context, spec Spec) error {
	replicas := cmp.Or(spec.Replicas, c.cfg.Topics.ReplicationFactor)
	if replicas == 0 {
		brokers, err := c.admin.ListBrokers(ctx)
		if err != nil {
			return err
		}
		replicas = min(3, len(brokers))
	}
	spec = spec.replicated(replicas)
	var err error
	for _, omitted := range subsets(spec.optional(c.cfg.Topics)) {
		err = c.createExactly(ctx, spec.without(omitted), replicas)
		if !errors.Is(err, kerr.InvalidConfig) && !errors.Is(err, kerr.PolicyViolation) {
			break
		}
	}
	return err
}

// subsets returns every subset, beginning with the empty one. Those that hold a
// later name come after all that do without it.
func subsets(names []string) [][]string {
	all := [][]string{nil}
	for _, name := range names {
		for _, earlier := range all {
			all = append(all, append(slices.Clone(earlier), name))
		}
	}
	return all
}

func (c *Cluster) createExactly(ctx context.Context, spec Spec, replicas int) error {
	settings := map[string]*string{}
	for name, value := range spec.Config {
		settings[name] = &value
	}
	reply, err := c.admin.CreateTopic(ctx, int32(spec.Partitions), int16(replicas), settings, spec.Name)
	if err == nil || errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return health.Stopf("kafka: Create on topic %s is not allowed: %w", spec.Name, err).
			WithFix("create the topics beforehand, or %s", c.grantFix())
	}
	return fmt.Errorf("creating topic %s: %w %s", spec.Name, err, reply.ErrMessage)
}
