package kafka

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

// policyInterval is how often an open journal looks whether its topic is still compacted.
const policyInterval = time.Minute

// Journal is a compacted topic of one partition, which a sink appends to and reads back. Unlike State it reads
// on request, with no long poll, so catching up takes one round trip. It is not safe for concurrent use.
//
// It has clients of its own, which know the topic by its id. After an error, close it and open another.
type Journal struct {
	cluster   *Cluster
	puller    *Puller
	spec      Spec
	place     Place
	checkedAt time.Time
}

// OpenJournal returns a sink's journal, to be read from its start. Without create, it returns nil if the topic does not exist.
func OpenJournal(ctx context.Context, cfg *config.Config, sink string, create bool) (*Journal, error) {
	cluster, err := New(cfg.Name, cfg.Kafka)
	if err != nil {
		return nil, err
	}
	puller, err := cluster.NewPuller()
	if err != nil {
		cluster.Close()
		return nil, err
	}
	j := &Journal{cluster: cluster, puller: puller, spec: JournalSpec(cfg, sink)}
	if exists, err := j.open(ctx, create); !exists || err != nil {
		j.Close()
		return nil, err
	}
	return j, nil
}

func (j *Journal) open(ctx context.Context, create bool) (exists bool, _ error) {
	find := j.cluster.describe
	if create {
		find = j.cluster.ensure
	}
	found, err := find(ctx, []Spec{j.spec})
	if err != nil || found[0].Partitions == 0 {
		return false, err
	}
	if err := j.checkPolicy(found[0].Topic); err != nil {
		return true, err
	}
	starts, err := j.cluster.Starts(ctx, j.spec.Name)
	j.place = Place{Next: starts[0], Epoch: -1}
	return true, err
}

func (j *Journal) checkPolicy(t Topic) error {
	if strings.Contains(t.Policy, "delete") {
		return health.Stopf("topic %s has cleanup.policy=%s, which drops the sink's offsets and dead letters", t.Name, t.Policy).
			WithFix("%s", health.Plain(t.AlterCommand(cleanupPolicy, "compact")))
	}
	j.checkedAt = time.Now()
	return nil
}

// Close releases the journal.
func (j *Journal) Close() {
	j.puller.Close()
	j.cluster.Close()
}

// Read hands over the records that have been appended since the last call. If the context cuts it short, the next goes on from there.
func (j *Journal) Read(ctx context.Context, each func(*kgo.Record) error) error {
	if time.Since(j.checkedAt) > policyInterval {
		found, err := j.cluster.describe(ctx, []Spec{j.spec})
		if err != nil {
			return err
		}
		if err := j.checkPolicy(found[0].Topic); err != nil {
			return err
		}
	}
	only := []Partition{{j.spec.Name, 0}}
	if err := j.puller.findLeaders(ctx, only); err != nil {
		return err
	}
	if j.place.TopicID == "" {
		j.place.TopicID = topicID(j.puller.route(only[0]).topicID)
	}
	for pull := (&Pull{Places: map[Partition]Place{only[0]: j.place}}); len(pull.Places) > 0; {
		records, err := j.puller.Pull(ctx, pull, only)
		if err != nil {
			return err
		}
		for _, r := range records {
			if !r.Skipped {
				if err := each(r.Record); err != nil {
					return err
				}
			}
			j.place.Next, j.place.Epoch = r.Offset+1, r.LeaderEpoch
		}
	}
	return nil
}

// Append writes records in order. After an error, some of them may have been written.
func (j *Journal) Append(ctx context.Context, records []*kgo.Record) error {
	for _, r := range records {
		r.Topic = j.spec.Name
	}
	return j.cluster.Produce(ctx, records...)
}

// CheckJournal reports on the settings and ACLs of a sink's journal. It changes nothing.
func CheckJournal(ctx context.Context, cfg *config.Config, sink string) (found health.Findings) {
	c, err := New(cfg.Name, cfg.Kafka)
	if !found.Add("offsets", err) {
		return found
	}
	defer c.Close()
	topics, err := c.describe(ctx, []Spec{JournalSpec(cfg, sink)})
	switch t := topics[0]; {
	case !found.Add("offsets", err):
	case t.Partitions > 0:
		found = append(checkSettings(topics), c.CheckMarkerRight(ctx)...)
		found.Add(rightsCheck, c.do(ctx, func(ctx context.Context) error { return c.checkTopic(ctx, &found, t.Name, true) }))
	case !cfg.Kafka.Topics.Create:
		found.Add("offsets", ErrNoTopic(t.Name))
	}
	return found
}
