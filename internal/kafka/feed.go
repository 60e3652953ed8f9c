package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	// fetchMemory is what one round of fetches may take up once it is unpacked.
	fetchMemory = 4 << 20
	// RecordOverhead is about what a fetched record takes beyond its bytes.
	RecordOverhead = 200
	smallestFetch  = 32 << 10
	// maxUnpacked bounds one batch of a producer's, however well it compresses.
	maxUnpacked = 128 << 20
)

// Place is where to go on reading a partition.
type Place struct {
	Next int64
	// Epoch is the leader epoch of the record before Next, or -1. With it, a log
	// that lost its end and has grown again is noticed.
	Epoch   int32
	TopicID string
}

// Feed reads committed records, and their markers, from exact places. It never
// skips: an offset that the log does not hold is an error.
type Feed struct {
	cluster *Cluster
	client  *kgo.Client
	from    map[Partition]Place
	// What has been fetched since the last poll, as sent and in memory.
	packed, unpacked atomic.Int64
}

// NewFeed starts to fetch at once.
func (c *Cluster) NewFeed(from map[Partition]Place) (*Feed, error) {
	offsets := map[string]map[int32]kgo.Offset{}
	for p, place := range from {
		put(offsets, p, kgo.NoResetOffset().At(place.Next).WithEpoch(place.Epoch))
	}
	f := &Feed{cluster: c, from: from}
	var err error
	f.client, err = c.newClient(append(consuming(),
		kgo.ConsumePartitions(offsets),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(smallestFetch),
		kgo.FetchMaxPartitionBytes(smallestFetch),
		kgo.MaxDecompressBatchBytes(maxUnpacked),
		kgo.WithHooks(f))...)
	return f, err
}

// Close releases the feed.
func (f *Feed) Close() { f.client.Close() }

// Pause stops fetching a partition.
func (f *Feed) Pause(p Partition) {
	f.client.PauseFetchPartitions(map[string][]int32{p.Topic: {p.Number}})
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (f *Feed) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	f.packed.Add(int64(m.CompressedBytes))
	f.unpacked.Add(int64(m.UncompressedBytes + m.NumRecords*RecordOverhead))
}

// resize bounds memory. Kafka limits a fetch by its compressed size, and small or
// repetitive records take a hundred times that.
func (f *Feed) resize() {
	if packed, unpacked := f.packed.Swap(0), f.unpacked.Swap(0); packed > 0 && unpacked > 0 {
		brokers := int64(max(1, len(f.client.DiscoveredBrokers())))
		size := int32(max(smallestFetch, fetchMemory*min(packed, unpacked)/unpacked/brokers))
		f.client.UpdateFetchMaxBytes(size, size)
	}
}

// Poll waits up to the given time for records. After an error, close the feed.
func (f *Feed) Poll(ctx context.Context, wait time.Duration) (kgo.Fetches, error) {
	timed, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	fetches := f.client.PollFetches(timed)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	f.resize()
	for _, fetch := range fetches {
		for _, t := range fetch.Topics {
			for _, part := range t.Partitions {
				p := Partition{t.Topic, part.Partition}
				if part.Err != nil && !errors.Is(part.Err, context.DeadlineExceeded) {
					return nil, f.cluster.explain(p, part.Err)
				}
				if want, got := f.from[p].TopicID, topicID(t.TopicID); want != "" && got != "" && got != want {
					return nil, f.cluster.explain(p, kerr.UnknownTopicID)
				}
			}
		}
	}
	return fetches, nil
}

// ErrLost means that a partition no longer holds records that were read from it.
var ErrLost = errors.New("the brokers have lost records that were read before")

func errLostFrom(p Partition, offset int64) error {
	return fmt.Errorf("%s: %w, from offset %d on", p, ErrLost, offset)
}

// explain classifies an error in reading a partition.
func (c *Cluster) explain(p Partition, err error) error {
	if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
		return errLostFrom(p, loss.ResetTo)
	}
	if errors.Is(err, kgo.ErrMaxDecompress) {
		return health.Stopf("%s: %w", p, err).
			WithFix("keep the producer's batches below %d MiB uncompressed, and skip this one with `auditrelay cursor set`",
				maxUnpacked>>20)
	}
	return c.classify(fmt.Errorf("%s: %w", p, err))
}
