package service

import (
	"context"
	"sync"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processorflow"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	compactionRetry = 5 * time.Second
	// compactionPatience keeps the log quiet through an outage, which the stages report.
	compactionPatience = 10 * time.Minute
)

// KeepCompacting has Kafka keep the deadlines of the compacted topics that the config
// writes, also while their entities are stopped. It works until finish is called.
// With once, finish makes the only pass, when the topics have been created.
func (s *Service) KeepCompacting(ctx context.Context, once bool) (finish func()) {
	processors, _ := processorflow.Topics(s.Config) // A processor reports the mistake in its own statement.
	topics := kafka.CompactedSpecs(s.Config, processors...)
	c := &compactor{service: s, topics: topics, warned: map[string]bool{}, erased: kafka.ErasedPartitions{}}
	if len(c.topics) == 0 {
		return func() {}
	}
	if once {
		return func() {
			if _, err := c.pass(ctx); err != nil && ctx.Err() == nil {
				c.logFailure(err)
			}
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { c.run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// MarkingFails reports whether the last pass of KeepCompacting has failed.
func (s *Service) MarkingFails() bool { return s.markingFails.Load() }

// compactor marks idle partitions, and logs what is wrong with the topics' settings.
type compactor struct {
	service *Service
	topics  []kafka.Spec
	erased  kafka.ErasedPartitions
	warned  map[string]bool // by message
}

func (c *compactor) run(ctx context.Context) {
	quietUntil := time.Now().Add(compactionPatience)
	for ctx.Err() == nil {
		next, err := c.pass(ctx)
		c.service.markingFails.Store(err != nil)
		switch {
		case err == nil:
			quietUntil = time.Now().Add(next + compactionPatience)
		case ctx.Err() == nil && time.Now().After(quietUntil):
			c.logFailure(err)
			quietUntil = time.Now().Add(time.Hour)
		}
		if err != nil {
			next = compactionRetry
		}
		_ = retry.Sleep(ctx, next) // the loop sees why it was cut short
	}
}

// pass connects afresh, since passes are as a rule an hour apart.
func (c *compactor) pass(ctx context.Context) (next time.Duration, _ error) {
	cluster, err := c.service.Kafka()
	if err != nil {
		return 0, err
	}
	defer cluster.Close()
	pass, err := cluster.MarkIdlePartitions(ctx, c.topics, c.erased)
	for _, f := range pass.Findings {
		if f.Level == health.Warning && !c.warned[f.Message] {
			c.warned[f.Message] = true
			c.service.Log.Warn(f.Message, "fix", f.Fix)
		}
	}
	return pass.Next, err
}

func (c *compactor) logFailure(err error) {
	c.service.Log.Warn("idle partitions cannot be marked, so deleted data may outlast its deadline",
		"reason", err.Error(), "fix", health.FixOf(err))
}
