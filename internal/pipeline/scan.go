package pipeline

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
)

// stepPatience is how long one step of a long job is retried, so that a brief
// lock or a cut connection does not throw the whole job away.
const stepPatience = 2 * time.Minute

// Step runs one read of a long job, within the budget.
func (p *Pipeline) Step(ctx context.Context, units int, read func() error) error {
	var backoff retry.Backoff
	for deadline := time.Now().Add(stepPatience); ; {
		err := p.Budget.Background(ctx, units, read)
		if err == nil || health.KindOf(err) != health.Wait || time.Now().After(deadline) {
			return err
		}
		if err := retry.Sleep(ctx, backoff.Next()); err != nil {
			return err
		}
	}
}

// Keys reads the next page of the entity's keys. The position is nil after the last page.
func (p *Pipeline) Keys(ctx context.Context, after source.Position) (keys []row.Key, next source.Position, err error) {
	limit := p.Budget.Batch(SendBatch)
	err = p.Step(ctx, 1+limit/source.RowsPerUnit, func() error {
		keys, next, err = p.Scanner.Keys(ctx, after, limit)
		return err
	})
	return keys, next, err
}
