package service

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// transactionWait is how long a query waits for the transactions that are open at its start.
const transactionWait = 2 * time.Second

// readableEnds returns how far a topic can be read. An open transaction hides even what
// others have committed after its first record, so it also says where any such begins.
func readableEnds(ctx context.Context, cluster *kafka.Cluster, topic string) (stable kafka.Offsets, hidden []string, _ error) {
	ends, err := cluster.Ends(ctx, topic)
	for start := time.Now(); err == nil; {
		if stable, err = cluster.StableEnds(ctx, topic); err != nil || stable.Behind(ends) == 0 || time.Since(start) > transactionWait {
			break
		}
		err = retry.Sleep(ctx, transactionWait/20)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("topic %s: %w", topic, err)
	}
	for _, partition := range slices.Sorted(maps.Keys(ends)) {
		if stable[partition] < ends[partition] {
			hidden = append(hidden, fmt.Sprintf("%s partition %d from offset %d", topic, partition, stable[partition]))
		}
	}
	return stable, hidden, nil
}
