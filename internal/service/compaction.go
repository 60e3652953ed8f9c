package service

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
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

// compactor has Kafka keep the deadlines of the compacted topics that the config writes, also while their
// flows are stopped. It marks idle partitions, and logs what is wrong with the topics' settings.
type compactor struct {
	env     *flow.Env
	topics  []kafka.Spec // with none, it does nothing
	erased  kafka.ErasedPartitions
	warned  map[string]bool // by message
	failing atomic.Bool
}

func newCompactor(env *flow.Env) compactor {
	processors, _ := processorflow.Topics(env.Config) // A processor reports the mistake in its own statement.
	topics := kafka.CompactedSpecs(env.Config, processors...)
	return compactor{env: env, topics: topics, erased: kafka.ErasedPartitions{}, warned: map[string]bool{}}
}

// MarkingFails reports whether the last attempt to mark idle partitions has failed.
func (r *Runner) MarkingFails() bool { return r.compactor.failing.Load() }

func (c *compactor) runOnce(ctx context.Context) {
	if len(c.topics) == 0 {
		return
	}
	if _, err := c.pass(ctx); err != nil && ctx.Err() == nil {
		c.logFailure(err)
	}
}

func (c *compactor) run(ctx context.Context) {
	quietUntil := time.Now().Add(compactionPatience)
	for len(c.topics) > 0 && ctx.Err() == nil {
		next, err := c.pass(ctx)
		c.failing.Store(err != nil)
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
	cluster, err := c.env.Kafka()
	if err != nil {
		return 0, err
	}
	defer cluster.Close()
	pass, err := cluster.MarkIdlePartitions(ctx, c.topics, c.erased)
	for _, f := range pass.Findings {
		if f.Level == health.Warning && !c.warned[f.Message] {
			c.warned[f.Message] = true
			c.env.Log.Warn(f.Message, "fix", f.Fix)
		}
	}
	return pass.Next, err
}

func (c *compactor) logFailure(err error) {
	c.env.Log.Warn("idle partitions cannot be marked, so deleted data may outlast its deadline",
		"reason", err.Error(), "fix", health.FixOf(err))
}
