package registry

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/auditrelay/auditrelay/internal/avro"
)

const (
	// schemaLifetime is how long an id is trusted. A registry that is wiped or restored gives ids out again.
	schemaLifetime = time.Minute
	// renewalTimeout is how long a record waits for the registry to confirm a schema that is cached.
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
	slowAt   atomic.Pointer[time.Time] // when a renewal last took longer than renewalTimeout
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
	c := &r.foreignSchemas
	c.store(ref, known, min(c.lifetime, requestTimeout)) // other readers go on with it, and it stays if no answer comes
	done := make(chan struct{})
	go func() {
		defer close(done)
		switch s, err := r.read(context.WithoutCancel(ctx), ref); {
		case isNotAvro(err):
			c.entries.Delete(ref)
		case s.Schema == nil: // neither an outage nor a 404 proves that the id now stands for another schema
		case slices.Equal(s.texts, known.texts):
			c.store(ref, known, c.lifetime) // readers cache shapes by the address of the schema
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
