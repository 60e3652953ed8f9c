package registry

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Origin says where a key or value comes from, which decides where its schema is looked for.
type Origin struct {
	Topic  string
	Key    bool
	Time   time.Time // of its record
	Parked bool      // it is a dead letter, so it loses nothing by being refused
}

// Subject returns the subject that a topic has by default.
func (o Origin) Subject() string {
	if o.Key {
		return o.Topic + "-key"
	}
	return o.Topic + "-value"
}

// schemaRef names a schema by its id or else by its GUID. An id means something
// only within a context of the registry, which the subject picks.
type schemaRef struct {
	subject string
	id      int
	guid    string
}

func (s schemaRef) String() string {
	if s.guid != "" {
		return "GUID " + s.guid
	}
	return "id " + strconv.Itoa(s.id)
}

// Lookup returns the schema that another producer's record names.
func (r *Client) Lookup(ctx context.Context, prefix []byte, from Origin) (Cached, error) {
	id, guid, _, err := new(sr.ConfluentHeader).DecodeIDOrGUID(prefix)
	if err != nil || guid == "" && !isSchemaID(id) { // registries answer these in all sorts of ways
		return Cached{}, health.Parkf("cannot decode: %d is not a schema id", id)
	}
	if err := r.Require(); err != nil {
		return Cached{}, err
	}
	ref := schemaRef{from.Subject(), id, guid}
	if known, ok := r.foreignSchemas.load(ref); ok && !known.IsFresh() {
		r.renew(ctx, ref, known)
	}
	if known, ok := r.foreignSchemas.load(ref); ok {
		return known, nil
	}
	s, err := r.read(ctx, ref)
	if err != nil {
		return s, err
	}
	if s.Schema == nil {
		return s, r.missingError(ctx, ref, from)
	}
	r.misses.forget(ref.subject)
	return r.foreignSchemas.store(ref, s, r.foreignSchemas.lifetime), nil
}

// read asks the registry. The result has no Schema if the registry lacks the schema.
func (r *Client) read(ctx context.Context, ref schemaRef) (Cached, error) {
	s, found, err := r.fetch(ctx, ref, "the schema with "+ref.String())
	if !found {
		return Cached{}, err
	}
	// Where the subject lacks the id, Confluent answers from the default context. That is
	// right for subjects that are named after records, but not if the topic's is in another.
	if s.Subject != "" && s.Subject != contextOf(s.Subject)+ref.subject {
		own, exists, err := r.latest(ctx, ref.subject)
		if err != nil || exists && contextOf(own.Subject) != contextOf(s.Subject) {
			return Cached{}, err
		}
	}
	parsed, err := r.parse(ctx, inContext(s))
	if err != nil {
		return Cached{}, fmt.Errorf("the schema with %s: %w", ref, err)
	}
	return parsed, nil
}

// fetch asks what an id or a GUID stands for now.
func (r *Client) fetch(ctx context.Context, ref schemaRef, about string) (s sr.SubjectSchema, found bool, err error) {
	if ref.guid == "" {
		// SchemaByID would drop the subject from the answer, and with it the context.
		path := "/schemas/ids/" + strconv.Itoa(ref.id)
		err = r.client.Do(sr.WithParams(ctx, sr.Subject(ref.subject)), http.MethodGet, path, nil, &s)
	} else if s, err = r.client.SchemaByGUID(ctx, ref.guid); hasStatus(err, http.StatusNotFound) {
		return s, false, nil // older registries have no such path
	}
	return s, err == nil, r.unlessAbsent(about, err)
}

// Remember spares Open the request for a schema that is known to have an id.
func (r *Client) Remember(id int, n *avro.Schema) { r.ownSchemas.Store(id, n) }

// Open returns the schema that a key or value names, and the Avro bytes that follow its id.
// It is for our own topics, whose schemas are in the context of registry.url.
func (r *Client) Open(ctx context.Context, b []byte) (*avro.Schema, []byte, error) {
	id, body, err := new(sr.ConfluentHeader).DecodeID(b)
	if err != nil {
		return nil, nil, health.Parkf("cannot decode: %w", ErrWireFormat)
	}
	if err := r.Require(); err != nil {
		return nil, nil, err
	}
	cached, _ := r.ownSchemas.Load(id)
	if n, ok := cached.(*avro.Schema); ok {
		return n, body, nil
	}
	s, found, err := r.fetch(ctx, schemaRef{id: id}, "schema "+strconv.Itoa(id))
	if !found {
		return nil, nil, cmp.Or[error](err, health.Parkf("cannot decode: schema registry %s has no schema with id %d", r.Address, id))
	}
	parsed, err := r.parse(ctx, s.Schema)
	if err != nil {
		return nil, nil, fmt.Errorf("schema %d: %w", id, err)
	}
	r.Remember(id, parsed.Schema)
	return parsed.Schema, body, nil
}

const (
	// registryLag is how far behind a node of the registry may be. With the longest pause
	// between two tries, it must stay under the 30 seconds after which `--once` gives up.
	registryLag = 20 * time.Second
	// missMemory is far longer than a reader that waits takes to ask again.
	missMemory = 5 * time.Minute
)

// missingError decides what becomes of a record whose schema the registry does not give. A 404
// alone proves nothing: a node can lag, and Karapace answers so for a missing right. The
// record is bad only if the registry shows its topic's subject, and has had time to catch up.
func (r *Client) missingError(ctx context.Context, ref schemaRef, from Origin) error {
	what := "schema registry " + r.Address + " has no schema with " + ref.String()
	if from.Parked {
		return health.Parkf("cannot decode: %s", what)
	}
	_, shown, err := r.latest(ctx, ref.subject)
	if !shown {
		r.misses.forget(ref.subject)
	}
	switch {
	case err != nil:
		return err
	case !shown:
		return health.Waitf("%s, and shows no subject %s", what, ref.subject).
			WithFix("check that registry.url is the producers' registry, that auditrelay may read the topic's subjects, "+
				"and that the topic holds Avro; if the record is garbage, pass it with `auditrelay cursor set`, "+
				"or register a schema under %s to have such records parked", ref.subject)
	case r.misses.outlastLag(ref.subject, from.Time, time.Now()):
		return health.Parkf("cannot decode: %s", what)
	default:
		return health.Waitf("%s for topic %s", what, from.Topic).
			WithFix("wait: the registry may be lagging; if it still lacks the schema after %s, the record is bad", registryLag)
	}
}

// misses records since when each subject's records have named schemas that the registry
// lacks. They share that time, so that a flood of them costs one wait and not one each.
type misses struct {
	mu        sync.Mutex
	bySubject map[string]missRun
}

type missRun struct{ since, expires time.Time }

// outlastLag notes a miss, and reports whether lag cannot explain it. A schema is registered
// before its record is written, so a young record waits even in the midst of a flood.
func (m *misses) outlastLag(subject string, written, now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	run := m.bySubject[subject]
	if now.After(run.expires) {
		run.since = now
	}
	proven := now.Sub(run.since) >= registryLag && now.Sub(written).Abs() >= registryLag
	run.expires = now.Add(missMemory)
	if proven {
		run.expires = now.Add(registryLag)
	}
	if m.bySubject == nil {
		m.bySubject = map[string]missRun{}
	}
	m.bySubject[subject] = run
	return proven
}

// forget makes the next miss wait afresh.
func (m *misses) forget(subject string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.bySubject, subject)
}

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
