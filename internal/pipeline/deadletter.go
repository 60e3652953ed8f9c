package pipeline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/row"
)

// DeadLetter says why an entity's current state is not on the public topic. It
// is a stored format.
type DeadLetter struct {
	Key     string    `json:"key"` // see row.FormatKey
	Reason  string    `json:"reason"`
	At      time.Time `json:"at"`
	AuditID int64     `json:"auditId"`
	// Transient letters may clear without anyone's help, so the relay retries them.
	Transient bool `json:"transient"`
	Tries     int  `json:"tries"` // how many times in a row it has been parked
}

// Due reports whether it is time to retry a letter unasked. The waits double,
// since an entity that times out holds up its neighbours while it does.
func (l DeadLetter) Due(now time.Time) bool {
	return l.Transient && now.Sub(l.At) >= 15*time.Second<<min(l.Tries, 8)
}

// Brief returns an error's text, cut short. A database quotes the value at fault,
// whatever its size.
func Brief(err error) string { return Clip(err.Error(), briefBytes) }

// briefBytes is the length of a brief text. A cursor's MarkKey is stored at this length, so it may never change.
const briefBytes = 500

// Clip cuts a text that is longer than limit bytes between two characters, and marks the cut.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// DeadLetterRecord returns the record that parks a key, or with nil clears it.
// It goes to the partition of the same number as the key's audit records, which
// then has one writer, whose open transaction ends when it is fenced.
func (p *Pipeline) DeadLetterRecord(auditPartition int32, key string, letter *DeadLetter) (*kgo.Record, error) {
	r := &kgo.Record{Topic: p.Topics.DeadLetters.Name, Partition: auditPartition, Key: append([]byte{}, key...)}
	var err error
	if letter != nil {
		r.Value, err = kafka.Marshal(letter)
	}
	return r, err
}

// DeadLetters returns the keys that are parked now in some partitions of a
// dead-letter topic, or with nil in all, oldest first.
func DeadLetters(ctx context.Context, cluster *kafka.Cluster, topic string, from kafka.Offsets) ([]DeadLetter, error) {
	parked := map[string]DeadLetter{}
	err := cluster.Read(ctx, topic, from, func(r *kgo.Record) error {
		if r.Value == nil {
			delete(parked, string(r.Key))
			return nil
		}
		var letter DeadLetter
		err := kafka.Unmarshal("a record of topic "+topic, r.Value, &letter)
		parked[string(r.Key)] = letter
		return err
	})
	return slices.SortedFunc(maps.Values(parked), func(a, b DeadLetter) int {
		return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Key, b.Key))
	}), err
}

// RetryDeadLetters sends the parked keys that pick accepts through the audit
// topic again, and returns how many there were.
func (p *Pipeline) RetryDeadLetters(ctx context.Context, pick func(DeadLetter) bool) (int, error) {
	letters, err := DeadLetters(ctx, p.Kafka, p.Topics.DeadLetters.Name, nil)
	if err != nil {
		return 0, err
	}
	var keys []row.Key
	for _, letter := range letters {
		if !pick(letter) {
			continue
		}
		key, err := row.ParseKey(p.Key, letter.Key)
		if err != nil {
			return 0, err
		}
		keys = append(keys, key)
	}
	return len(keys), p.NewSender(Retry).SendKeys(ctx, keys)
}
