package query

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// lastRecords are the offsets, in order, that compaction would keep in one partition.
// The last of them is the last record that was there.
type lastRecords []int64

func findLastRecords(ctx context.Context, cluster *kafka.Cluster, topic string, ends kafka.Offsets) (map[int32]lastRecords, error) {
	type key struct {
		partition int32
		digest    [16]byte // It stands for the key, so that memory does not depend on the keys' length.
	}
	last, kept := map[key]int64{}, map[int32]lastRecords{}
	reader, err := cluster.NewReader(ctx, topic, nil)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	err = reader.ReadTo(ctx, ends, func(r *kgo.Record) error {
		if r.Key == nil {
			kept[r.Partition] = append(kept[r.Partition], r.Offset)
		} else {
			digest := sha256.Sum256(r.Key)
			last[key{r.Partition, [16]byte(digest[:16])}] = r.Offset
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for k, offset := range last {
		kept[k.partition] = append(kept[k.partition], offset)
	}
	for _, offsets := range kept {
		slices.Sort(offsets)
	}
	return kept, nil
}

// skips reports whether a record has been replaced. One that came after the search is
// for a follower only: in a query over history it would count its key twice.
func (l lastRecords) skips(offset int64, follow bool) bool {
	at, found := slices.BinarySearch(l, offset)
	return !found && (at < len(l) || !follow)
}

// transactionWait is how long a query waits for the transactions that are open at its start.
const transactionWait = 2 * time.Second

// readableEnds returns how far a topic can be read. An open transaction hides even what
// others have committed after its first record, so it also says where any such begins.
func readableEnds(ctx context.Context, cluster *kafka.Cluster, topic string) (stable kafka.Offsets, hidden []string, _ error) {
	ends, err := cluster.Ends(ctx, topic)
	for start := time.Now(); err == nil; {
		stable, err = cluster.StableEnds(ctx, topic)
		if err != nil || stable.Behind(ends) == 0 || time.Since(start) > transactionWait {
			break
		}
		err = retry.Sleep(ctx, transactionWait/20)
	}
	if err != nil {
		return nil, nil, err
	}
	for _, partition := range slices.Sorted(maps.Keys(ends)) {
		if stable[partition] < ends[partition] {
			hidden = append(hidden, fmt.Sprintf("%s partition %d from offset %d", topic, partition, stable[partition]))
		}
	}
	return stable, hidden, nil
}

// measure notes what open transactions hide, and under Compacted finds the stream's last records.
func (r *run) measure(ctx context.Context) (last map[int32]lastRecords, _ error) {
	for i, topic := range r.job.Topics {
		compacts := i == 0 && r.query.Compacted
		if r.query.Follow && !compacts {
			continue
		}
		ends, hidden, err := readableEnds(ctx, r.cluster, topic)
		if err == nil && compacts {
			last, err = findLastRecords(ctx, r.cluster, topic, ends)
		}
		if err != nil {
			return nil, fmt.Errorf("topic %s: %w", topic, err)
		}
		r.hidden = append(r.hidden, hidden...)
	}
	slices.Sort(r.hidden)
	r.hidden = slices.Compact(r.hidden) // A topic may be joined to itself.
	return last, nil
}
