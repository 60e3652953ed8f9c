package entityflow

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
)

// meterSource times the operations that make up the load on any kind of source.
func meterSource(e *source.Entity, relay, enricher *flow.Meter) {
	e.Log = meteredLog{e.Log, relay}
	e.Queue = meteredQueue{e.Queue, relay}
	e.History = meteredHistory{e.History, relay}
	e.Scanner = meteredScanner{e.Scanner, relay}
	e.Fetcher = meteredFetcher{e.Fetcher, enricher}
}

type meteredLog struct {
	source.AuditLog
	*flow.Meter
}

func (m meteredLog) Poll(ctx context.Context, mark int64, holes []source.Range, limit int) (source.Page, error) {
	defer m.Since(time.Now())
	return m.AuditLog.Poll(ctx, mark, holes, limit)
}

func (m meteredLog) Holders(ctx context.Context) (source.Holders, error) {
	defer m.Since(time.Now())
	return m.AuditLog.Holders(ctx)
}

type meteredQueue struct {
	source.Queue
	*flow.Meter
}

func (m meteredQueue) Resolve(ctx context.Context) (source.Unresolved, error) {
	defer m.Since(time.Now())
	return m.Queue.Resolve(ctx)
}

func (m meteredQueue) FanOut(ctx context.Context, limit int) (int, bool, error) {
	defer m.Since(time.Now())
	return m.Queue.FanOut(ctx, limit)
}

type meteredHistory struct {
	source.History
	*flow.Meter
}

func (m meteredHistory) Prune(ctx context.Context, below int64, keep time.Duration, limit int) (int, error) {
	defer m.Since(time.Now())
	return m.History.Prune(ctx, below, keep, limit)
}

type meteredScanner struct {
	source.Scanner
	*flow.Meter
}

func (m meteredScanner) Keys(ctx context.Context, after source.Position, limit int) ([]row.Key, source.Position, error) {
	defer m.Since(time.Now())
	return m.Scanner.Keys(ctx, after, limit)
}

type meteredFetcher struct {
	source.Fetcher
	*flow.Meter
}

func (m meteredFetcher) Fetch(ctx context.Context, keys []row.Key) ([]source.Result, error) {
	defer m.Since(time.Now())
	return m.Fetcher.Fetch(ctx, keys)
}
