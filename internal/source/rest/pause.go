package rest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	defaultPause = time.Second
	maxPause     = 5 * time.Minute // a mistaken Retry-After must not stop an entity for a day
)

// pause is the time for which the backend has asked to be left alone.
type pause struct {
	mu    sync.Mutex
	until time.Time
	cause error
}

func (p *pause) extend(d time.Duration, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if until := time.Now().Add(d); until.After(p.until) {
		p.until, p.cause = until, cause
	}
}

func (p *pause) active() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Now().Before(p.until)
}

// wait sits out a pause of at most maxWait, and returns the cause of a longer one.
func (p *pause) wait(ctx context.Context, maxWait time.Duration) error {
	p.mu.Lock()
	left, cause := time.Until(p.until), p.cause
	p.mu.Unlock()
	if left > maxWait {
		return fmt.Errorf("%w; the next request is due in %s", cause, left.Round(100*time.Millisecond))
	}
	return retry.Sleep(ctx, left)
}

func retryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxPause)
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return defaultPause
	}
	if theirs, err := http.ParseTime(header.Get("Date")); err == nil {
		now = theirs // the date is by the backend's clock
	}
	return min(max(at.Sub(now), 0), maxPause)
}
