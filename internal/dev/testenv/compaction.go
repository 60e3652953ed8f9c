package testenv

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// CompactAway has the broker remove the tombstone at an offset of partition 0. The broker
// compacts only when a topic has grown, so this writes the records that filler makes.
// It leaves the topic compacted, with a delete.retention.ms of 0, and the cleaner at rest.
func CompactAway(t testing.TB, producer *kgo.Client, topic string, offset int64, filler func() *kgo.Record) {
	t.Helper()
	admin := kadm.NewClient(producer)
	SetTopicConfig(t, admin, topic, "delete.retention.ms", "0")
	SetTopicConfig(t, admin, topic, "min.cleanable.dirty.ratio", "0.0")
	SetTopicConfig(t, admin, topic, "segment.ms", "200")
	SetTopicConfig(t, admin, topic, "cleanup.policy", "compact")
	Eventually(t, "the tombstone is compacted away", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		r := filler()
		r.Topic = topic
		if err := producer.ProduceSync(ctx, r).FirstErr(); err != nil {
			return err
		}
		reader, err := kgo.NewClient(kgo.SeedBrokers(producer.OptValue(kgo.SeedBrokers).([]string)...),
			kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(offset)}}))
		if err != nil {
			return err
		}
		defer reader.Close()
		if records := reader.PollRecords(ctx, 1).Records(); len(records) == 0 || records[0].Offset == offset {
			return fmt.Errorf("offset %d is still there", offset)
		}
		return nil
	})
	SetTopicConfig(t, admin, topic, "min.compaction.lag.ms", "3600000")
}
