package kafka

import (
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestOnlyATimestampThatCannotLieShowsWhatIsRecent(t *testing.T) {
	t.Parallel()
	cluster, err := New("test", config.Kafka{Brokers: testenv.Brokers(t)})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	producer, err := kgo.NewClient(kgo.SeedBrokers(testenv.Brokers(t)...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(producer.Close)
	const ahead, unlimited = "message.timestamp.after.max.ms", "9223372036854775807"
	for _, test := range []struct {
		setting, value string
		vouched        bool
		want           int64
	}{
		{"message.timestamp.type", "LogAppendTime", false, 0},
		{ahead, "3600000", false, 2},
		{ahead, "86400000", false, math.MaxInt64},
		{ahead, unlimited, false, math.MaxInt64},
		{ahead, unlimited, true, 1},
	} {
		topic, now := testenv.Name(t), time.Now()
		testenv.CreateTopics(t, kadm.NewClient(producer), 1, map[string]*string{test.setting: &test.value}, topic)
		for _, age := range []time.Duration{3 * time.Hour, 90 * time.Minute, 0} {
			record := &kgo.Record{Topic: topic, Timestamp: now.Add(-age)}
			if err := producer.ProduceSync(t.Context(), record).FirstErr(); err != nil {
				t.Fatal(err)
			}
		}
		vouch := func(*kgo.Record) bool { return test.vouched }
		got, err := cluster.WrittenSince(t.Context(), Partition{Topic: topic}, now.Add(-2*time.Hour), vouch)
		if got != test.want || err != nil {
			t.Errorf("%+v: got %d, %v", test, got, err)
		}
	}
}
