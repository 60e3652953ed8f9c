package webhook

import (
	"sync"
	"time"
)

const (
	maxRecords = 500
	// slowStreak is how many slow successes count as one quick one. A receiver may be slow whatever the size of a request.
	slowStreak = 20
)

// pace limits the records of a request to what the receiver handles in time. It is safe for concurrent use.
type pace struct {
	mu    sync.Mutex
	limit int
	quick time.Duration // a request that takes less could have been twice as large
	slow  int           // the slow successes since the limit last changed
}

func (p *pace) records() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.limit
}

// timedOut goes straight to one record, since each size that is still too large would cost another timeout.
// A gateway may give up sooner than we do, so the time that the request was given decides what is quick from now on.
func (p *pace) timedOut(after time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit, p.quick, p.slow = 1, max(after/3, time.Second), 0
}

func (p *pace) succeeded(records int, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	larger := min(2*records, maxRecords)
	if larger <= p.limit {
		return
	}
	p.slow++
	if took < p.quick || p.slow >= slowStreak {
		p.limit, p.slow = larger, 0
	}
}
