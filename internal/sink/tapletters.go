package sink

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// RetryTapped is Retry for a tap, of either its late letters or the others. The processor
// judges each as it would a new record, so none changes a window that has closed.
func (s *Sink) RetryTapped(ctx context.Context, cluster *kafka.Cluster, late bool, failed func(letter dest.Letter, reason string)) (Retried, error) {
	m := s.newMapper(func(string) {})
	m.search = cluster.First
	if slices.Contains(s.tap.Takes, dest.Take{From: dest.FromTimestamp}) {
		m.dater = &dater{cluster: cluster, seed: maphash.MakeSeed(), read: map[int32]map[int64]dated{}}
	}
	return s.retryLetters(ctx, m, func(l dest.Letter) bool { return l.Late() == late }, failed)
}

// dater finds the timestamps of one topic's parked records, which their letters lack.
type dater struct {
	cluster *kafka.Cluster
	seed    maphash.Seed
	read    map[int32]map[int64]dated // each partition's last fetch, since letters come in runs
}

type dated struct {
	at     time.Time
	digest uint64 // in a topic that was made again, the offset is another record's
	// A letter may have its schema's name in front of the key or value, so only so many last bytes are compared.
	keySize, valueSize int
}

func (d *dater) digest(r *kgo.Record, keySize, valueSize int) uint64 {
	key, value := r.Key[max(0, len(r.Key)-keySize):], r.Value[max(0, len(r.Value)-valueSize):]
	return maphash.Comparable(d.seed, [2]uint64{maphash.Bytes(d.seed, key), maphash.Bytes(d.seed, value)})
}

// date gives a letter's record its timestamp. A nil dater leaves it without.
func (d *dater) date(ctx context.Context, r *kgo.Record) error {
	if d == nil {
		return nil
	}
	if _, known := d.read[r.Partition][r.Offset]; !known {
		if err := d.fetch(ctx, r); err != nil {
			return err
		}
	}
	found, known := d.read[r.Partition][r.Offset]
	if !known || found.digest != d.digest(r, found.keySize, found.valueSize) {
		return health.Parkf("the statement needs the record's time, and the topic no longer has the record; produce it again")
	}
	r.Timestamp = found.at
	return nil
}

func (d *dater) fetch(ctx context.Context, r *kgo.Record) error {
	extents, err := d.cluster.Extents(ctx, []string{r.Topic})
	if extent := extents[kafka.Partition{Topic: r.Topic, Number: r.Partition}]; err != nil || r.Offset < extent.Start || r.Offset >= extent.Stable {
		return err
	}
	reader, err := d.cluster.NewReader(ctx, r.Topic, kafka.Offsets{r.Partition: r.Offset})
	if err != nil {
		return err
	}
	defer reader.Close()
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	read := map[int64]dated{}
	d.read[r.Partition] = read
	err = reader.Poll(bounded, func(r *kgo.Record) error {
		read[r.Offset] = dated{r.Timestamp, d.digest(r, len(r.Key), len(r.Value)), len(r.Key), len(r.Value)}
		return nil
	})
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return health.Waitf("kafka: reading topic %s made no progress for %s", r.Topic, patience).WithFix("check the brokers")
	}
	return err
}
