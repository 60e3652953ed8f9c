package retry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// Pause is the time for which a server has asked to be left alone. It is safe for concurrent use.
type Pause struct {
	mu    sync.Mutex
	until time.Time
	cause error
}

// Extend makes the pause last for at least d from now.
func (p *Pause) Extend(d time.Duration, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if until := time.Now().Add(d); until.After(p.until) {
		p.until, p.cause = until, cause
	}
}

// Wait sits out a pause of at most maxWait, and returns the cause of a longer one.
func (p *Pause) Wait(ctx context.Context, maxWait time.Duration) error {
	p.mu.Lock()
	left, cause := time.Until(p.until), p.cause
	p.mu.Unlock()
	if left > maxWait {
		return fmt.Errorf("%w; the next request is due in %s", cause, left.Round(100*time.Millisecond))
	}
	return Sleep(ctx, left)
}

// After returns how long a reply's Retry-After asks a client to wait, and whether it has one that can be read.
func After(header http.Header, now time.Time) (time.Duration, bool) {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second, true
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0, false
	}
	if theirs, err := http.ParseTime(header.Get("Date")); err == nil {
		now = theirs // The date is by the server's clock.
	}
	return max(at.Sub(now), 0), true
}
