// Package rest fetches entities from the HTTP backend that owns them. The
// database still decides whether an entity exists, so that neither a wrong URL
// nor a lagging replica can delete it from the topic, or keep it there.
package rest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
)

const (
	maxReplyBytes = 16 << 20
	// One call keeps to these, so that its caller can publish, commit and
	// rebalance however slow the backend is and however large its entities are.
	maxCallBytes = 4 * maxReplyBytes
	maxCallTime  = 10 * time.Second
)

type fetcher struct {
	entity   *entity.Entity
	database source.Fetcher
	url      *template
	header   http.Header
	token    config.Secret
	client   *http.Client
	timeout  time.Duration
	callTime time.Duration

	// These hold across calls, which may be concurrent.
	slots   *semaphore.Weighted
	limiter *rate.Limiter
	pause   retry.Pause
}

// New returns the fetcher of an entity with fetch.http. The database fetcher
// need only read the entity's key columns. The result also has a Close method,
// which drops its idle connections before they time out.
func New(e *entity.Entity, database source.Fetcher) (source.Fetcher, error) {
	cfg := e.Config.Fetch.HTTP
	url, err := parseTemplate(cfg.URL, e)
	if err != nil {
		return nil, err
	}
	return &fetcher{
		entity:   e,
		database: database,
		url:      url,
		header:   requestHeader(cfg.Headers, url.user),
		token:    cfg.Token,
		client:   newClient(cfg.Concurrency),
		timeout:  cfg.Timeout,
		callTime: maxCallTime,
		slots:    semaphore.NewWeighted(int64(cfg.Concurrency)),
		limiter:  rate.NewLimiter(cmp.Or(rate.Limit(cfg.Rate), rate.Inf), 1),
	}, nil
}

func (f *fetcher) Close() { f.client.CloseIdleConnections() }

func (f *fetcher) Fetch(ctx context.Context, keys []row.Key) ([]source.Result, error) {
	if err := f.pause.Wait(ctx, min(f.timeout, defaultPause)); err != nil {
		return nil, err
	}
	// The database goes first, so that the backend is asked for the key as it is
	// stored. A change in between has an audit row, and so a fetch, of its own.
	stored, err := f.database.Fetch(ctx, keys)
	if err != nil {
		return nil, err
	}
	c := &call{fetcher: f, results: make([]source.Result, len(keys))}
	c.run(ctx, keys, stored)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case health.Halts(c.outage), c.outage != nil && !c.answered:
		return nil, c.outage
	}
	// What arrived before an outage is kept. Otherwise a backend that allows
	// fewer requests at a time than a batch has keys would never see its end.
	return c.results, nil
}

// call is the state of one Fetch.
type call struct {
	*fetcher

	mu       sync.Mutex
	results  []source.Result
	held     int   // the bytes of all its replies
	answered bool  // some key got a result that is final
	outage   error // a failure that is not about one key
}

func (c *call) run(ctx context.Context, keys []row.Key, stored []source.Result) {
	// The margin lets the first requests end by their own timeout, so that a key
	// that always hangs is reported, and not asked for again at once.
	ctx, cancel := context.WithTimeout(ctx, max(c.callTime, c.timeout)+c.callTime/10)
	defer cancel()
	starting, stopStarting := context.WithCancel(ctx)
	defer stopStarting()
	defer time.AfterFunc(c.callTime/2, stopStarting).Stop()

	var requests sync.WaitGroup
	defer requests.Wait()
	for i, key := range keys {
		if stored[i].Err != nil {
			c.results[i].Err = stored[i].Err
			continue
		}
		exists := stored[i].Value != nil
		if exists {
			key = stored[i].Key
		}
		url, err := c.url.fill(key)
		if err != nil {
			c.results[i].Err = err
			continue
		}
		if !c.takeTurn(starting) {
			stopStarting()
			c.results[i].Err = source.ErrNotTried
			continue
		}
		requests.Go(func() {
			defer c.slots.Release(1)
			document, err := c.get(ctx, url, exists)
			if document != nil {
				if err = checkIdentity(c.entity, key, document); err != nil {
					c.resize(len(document), 0)
					document = nil
				}
			}
			if !c.record(i, key, document, err) {
				stopStarting()
			}
		})
	}
}

// takeTurn takes a slot, once the limits allow another request.
func (f *fetcher) takeTurn(ctx context.Context) bool {
	if f.slots.Acquire(ctx, 1) != nil {
		return false
	}
	if f.limiter.Wait(ctx) != nil || f.pause.Wait(ctx, 0) != nil {
		f.slots.Release(1)
		return false
	}
	return true
}

// record stores the outcome of a request, and reports whether to make more.
func (c *call) record(i int, key row.Key, document row.Document, err error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.results[i].Err = err
	if document != nil {
		c.results[i] = source.Result{Value: document, Key: key}
	}
	c.answered = c.answered || err == nil || health.KindOf(err) == health.Park
	if _, down := errors.AsType[outage](err); down && !health.Halts(c.outage) {
		c.outage = err
	}
	return c.outage == nil && !errors.Is(err, source.ErrNotTried)
}

// outage marks an error that any other key would meet too.
type outage struct{ error }

func (o outage) Unwrap() error { return o.error }

const (
	defaultPause = time.Second
	maxPause     = 5 * time.Minute // a mistaken Retry-After must not stop an entity for a day
)

func retryAfter(header http.Header, now time.Time) time.Duration {
	if asked, ok := retry.After(header, now); ok {
		return min(asked, maxPause)
	}
	return defaultPause
}
