package registry

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	// schemaLifetime is how long an id is trusted. A registry that is wiped or restored gives ids out again.
	schemaLifetime = time.Minute
	// renewalTimeout is how long a record waits for news of a schema that is known already.
	renewalTimeout = time.Second
)

// Cached is what an id or a GUID stands for.
type Cached struct {
	Schema *avro.Schema
	texts  []string     // of the schema, and of those that it refers to
	fresh  *atomic.Bool // A timer clears it, which spares every record a look at the clock.
}

// IsFresh reports whether the schema may still be used without another Lookup.
func (s Cached) IsFresh() bool { return s.fresh != nil && s.fresh.Load() }

// schemaCache is safe for concurrent use.
type schemaCache struct {
	lifetime time.Duration
	entries  sync.Map                  // schemaRef → Cached
	slowAt   atomic.Pointer[time.Time] // when a record last ran out of patience
}

func (c *schemaCache) load(ref schemaRef) (Cached, bool) {
	entry, _ := c.entries.Load(ref)
	s, ok := entry.(Cached)
	return s, ok
}

func (c *schemaCache) store(ref schemaRef, s Cached, lifetime time.Duration) Cached {
	fresh := new(atomic.Bool)
	fresh.Store(lifetime > 0)
	time.AfterFunc(lifetime, func() { fresh.Store(false) })
	s.fresh = fresh
	c.entries.Store(ref, s)
	return s
}

// renew asks for a known schema again. It waits briefly for the answer, since the first record after
// a quiet time may already be of another schema. A slow answer is stored whenever it comes.
func (r *Client) renew(ctx context.Context, ref schemaRef, known Cached) {
	c := &r.bySubject
	c.store(ref, known, min(c.lifetime, requestTimeout)) // for other readers, and for when no answer comes
	done := make(chan struct{})
	go func() {
		defer close(done)
		switch s, err := r.read(context.WithoutCancel(ctx), ref); {
		case err != nil && health.KindOf(err) == health.Park: // the id stands for something that is not Avro
			c.entries.Delete(ref)
		case s.Schema == nil: // neither an outage nor a 404 says that the id has another meaning
		case slices.Equal(s.texts, known.texts):
			c.store(ref, known, c.lifetime) // shapes go by the address of the schema, so they stay the same
		default:
			c.store(ref, s, c.lifetime)
		}
	}()
	if at := c.slowAt.Load(); at != nil && time.Since(*at) < schemaLifetime {
		return
	}
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(renewalTimeout):
		c.slowAt.Store(new(time.Now()))
	}
}
