package source

import (
	"context"
	"math"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// RowsPerUnit is how many keys or audit rows can be read, written or deleted
// for the price of fetching one entity.
const RowsPerUnit = 10

// Budget is the load that one process may put on its source, in entities
// fetched. Live changes spend from it but never wait for it, so everything else
// gets what they leave.
type Budget struct {
	limiter *rate.Limiter
	slots   *semaphore.Weighted
}

// NewBudget keeps two connections, or one of two, free for live changes.
func NewBudget(cfg config.Source) *Budget {
	b := &Budget{rate.NewLimiter(rate.Inf, math.MaxInt), semaphore.NewWeighted(int64(max(1, cfg.MaxConnections-2)))}
	if cfg.Rate > 0 {
		b.limiter = rate.NewLimiter(rate.Limit(cfg.Rate), cfg.Rate)
	}
	return b
}

// Batch cuts a batch size down to one second's worth.
func (b *Budget) Batch(size int) int { return min(size, b.limiter.Burst()) }

// Spend records work that has been done. The debt stops growing at about two
// seconds' worth, so that a past flood does not block work now.
func (b *Budget) Spend(units int) {
	if b.Delay() < time.Second {
		b.limiter.ReserveN(time.Now(), b.Batch(units))
	}
}

// Delay returns how long work that can wait should wait.
func (b *Budget) Delay() time.Duration {
	debt := max(0, -b.limiter.Tokens())
	return time.Duration(debt / float64(b.limiter.Limit()) * float64(time.Second))
}

// Background runs work that can wait, once the budget allows it.
func (b *Budget) Background(ctx context.Context, units int, work func() error) error {
	if err := b.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.slots.Release(1)
	// One wait, not a loop: live changes slow this work but cannot starve it.
	if err := retry.Sleep(ctx, b.Delay()); err != nil {
		return err
	}
	defer b.Spend(units)
	return work()
}
