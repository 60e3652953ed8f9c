package enricher

import (
	"context"
	"maps"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	commitPause     = 100 * time.Millisecond
	recheckInterval = 10 * time.Second
)

// committer stores the group's offsets beside the enricher's loop, since a
// commit waits for any rebalance in progress.
//
// Offsets are not part of the transactions. Every offset that is offered has
// everything before it published, so a late or stale commit costs only repeats.
type committer struct {
	pipeline *pipeline.Pipeline
	consumer *kafka.Consumer
	latest   chan kafka.Offsets
}

func newCommitter(p *pipeline.Pipeline, consumer *kafka.Consumer) *committer {
	return &committer{pipeline: p, consumer: consumer, latest: make(chan kafka.Offsets, 1)}
}

// offer replaces the offsets that wait to be committed. Only one goroutine may
// call it, and not after finish.
func (c *committer) offer(offsets kafka.Offsets) {
	select {
	case <-c.latest:
	default:
	}
	c.latest <- offsets
}

// finish makes run return once it has tried the last offer.
func (c *committer) finish() { close(c.latest) }

func (c *committer) run(ctx context.Context) error {
	var stored kafka.Offsets // by us, and so with our mark
	var checked time.Time
	for offsets := range c.latest {
		if time.Since(checked) > recheckInterval {
			// A former owner's late commit may have moved them back.
			actual, _ := c.pipeline.Kafka.Committed(ctx, c.pipeline.EnricherGroup(), c.pipeline.Topics.Audit.Name) // on failure we commit
			maps.DeleteFunc(stored, func(partition int32, offset int64) bool {
				at, ok := actual[partition]
				return !ok || at != offset
			})
			checked = time.Now()
		}
		if maps.Equal(offsets, stored) {
			continue
		}
		err := c.consumer.Commit(ctx, offsets)
		if health.Halts(err) {
			return err
		}
		stored = offsets
		if err != nil {
			stored = nil // as during a rebalance; the next offer tries again
		}
		if err := retry.Sleep(ctx, commitPause); err != nil {
			return err
		}
	}
	return nil
}
